//! HTTP: tokens, admission, and what each token has to itself.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;
use crate::web::*;

#[test]
fn the_first_start_shows_a_token_once_and_nothing_is_served_without_it() {
    let world = World::with(&[("a", "text")]);
    let web = world.http(&[]);
    let token = web.said.lines().nth(1).unwrap();
    assert_has(&web.session(token).call("read_file", json!({ "path": "a" })).unwrap(), "1\ttext");
    let stored = world.home.join("state/tokens.json");
    assert!(
        stored.metadata().unwrap().permissions().mode() & 0o77 == 0
            && !std::fs::read_to_string(stored).unwrap().contains(token)
    );
    assert!(!world.http(&[]).said.contains("mitten_"));
    world.cli_fails(&format!("http --listen 127.0.0.1:{}", web.port), "already in use");

    assert_eq!(web.send("GET /health", "", "").json()["status"], "ok");
    assert_has(web.initialize("").header("www-authenticate"), "/.well-known/oauth-protected-resource/mcp");
    for (line, headers, status) in [
        (format!("POST /mcp?access_token={token}"), String::new(), 401),
        ("POST /mcp".into(), bearer("mitten_wrong"), 401),
        ("POST /mcp".into(), bearer(token) + "Host: rebound.test\r\n", 403),
        ("POST /mcp".into(), bearer(token) + "Origin: http://127.0.0.1:5173\r\n", 403),
        ("POST /mcp".into(), bearer(token) + "Content-Length: 20000000\r\n", 413),
        ("GET /sse".into(), bearer(token), 404),
    ] {
        assert_eq!(web.send(&line, &headers, "not parsed").status, status, "{line} {headers}");
    }
    let flood = std::iter::repeat_with(|| web.initialize(&bearer("guess"))).take(10_000).find(|it| it.status == 429);
    flood.unwrap().header("retry-after");
    assert_eq!((web.initialize(&bearer(token)).status, web.initialize("").status), (200, 401));
}

#[test]
fn a_token_has_no_more_than_it_was_given_and_sees_nothing_of_anothers() {
    let world = World::with(&[("top", ""), ("sub/a", "1"), ("sub/notes", "private"), (".mittenignore", "notes")]);
    let (full, reader, narrow) =
        (world.token("full"), world.token("reader --mode plan"), world.token("narrow --workspace sub"));
    let (elsewhere, brief) =
        (world.token(&format!("elsewhere --workspace {}", world.home.display())), world.token("brief --expires 0s"));
    world.cli_fails("token create full", "mitten token revoke full");
    assert_has(&world.cli("token list"), "reader: plan mode");
    let web = world.http(&[]);
    assert_eq!((web.initialize(&bearer(&elsewhere)).status, web.initialize(&bearer(&brief)).status), (403, 401));
    let write = json!({ "path": "sub/b", "content": "" });
    assert_has(&web.session(&reader).call("write_file", write.clone()).unwrap_err(), "plan mode");
    assert_has(
        &world.http(&["--mode", "review"]).session(&full).call("write_file", write.clone()).unwrap_err(),
        "review mode",
    );
    let (owner, guest) = (web.session(&full), web.session(&narrow));
    assert_eq!(guest.call("list_files", json!({})).unwrap(), "a");
    assert_has(&guest.call("read_file", json!({ "path": "../top" })).unwrap_err(), "outside the workspace");

    let borrowed = owner.headers.replace(&full, &narrow);
    assert_eq!(web.send("POST /mcp", &borrowed, &message("tools/list", json!({}))).status, 404);
    guest.call("task_submit", json!({ "objective": "x" })).unwrap();
    guest.call("task_next", json!({ "worker_id": "w" })).unwrap();
    assert_has(&owner.call("write_file", write).unwrap_err(), "The task t1");

    let stream = web.begin("GET /mcp", &guest.headers, "");
    stream.peek(&mut [0]).unwrap();
    world.cli("token revoke narrow");
    assert_eq!(web.initialize(&bearer(&narrow)).status, 401);
    assert_eq!(Answer::of(stream).status, 200);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_tokens_processes_are_its_own_and_end_with_it() {
    let world = World::new();
    let (tokens, web) = (["one", "other"].map(|name| world.token(name)), world.http(&[]));
    let [one, other] = tokens.each_ref().map(|token| web.session(token));
    let job = "touch /tmp/mine; echo ready; while :; do touch alive; sleep 0.05; done";
    let id = word_after(&one.call("run", json!({ "command": job, "wait_for": "ready" })).unwrap(), "id=");
    assert_has(&other.call("process", json!({ "action": "read", "id": id })).unwrap_err(), "You have no process");
    other.call("run", json!({ "command": "test ! -e /tmp/mine" })).unwrap();
    assert_has(&web.session(&tokens[0]).call("process", json!({ "action": "list" })).unwrap(), &id);
    world.cli("token revoke one");
    eventually(|| {
        let _ = std::fs::remove_file(world.path("alive"));
        std::thread::sleep(std::time::Duration::from_millis(500));
        !world.path("alive").exists()
    });
}

#[test]
fn requests_sessions_and_slow_bodies_are_bounded() {
    let world = World::new();
    world.settings("[http]\nmax_sessions = 1\nsession_idle_s = 2\nread_timeout_s = 2\nmax_requests = 1\nallow_origins = ['https://app.test/']");
    let (tokens, web) = (["one", "other"].map(|name| bearer(&world.token(name))), world.http(&[]));
    assert_eq!(web.initialize(&tokens[0]).status, 200);
    assert_has(&web.initialize(&tokens[0]).body, "max_sessions");
    eventually(|| web.initialize(&tokens[0]).status == 200);

    let slow = [(); 2].map(|()| web.begin("POST /mcp", &format!("{}Content-Length: 100\r\n", tokens[1]), "{"));
    let mut silent = std::net::TcpStream::connect(("127.0.0.1", web.port)).unwrap();
    let mut statuses = slow.map(|stream| Answer::of(stream).status);
    statuses.sort_unstable();
    assert_eq!((statuses, silent.read(&mut [0]).unwrap()), ([408, 429], 0));
    assert_eq!(
        web.send("OPTIONS /mcp", "Origin: https://app.test\r\n", "").header("access-control-allow-origin"),
        "https://app.test"
    );

    world.settings("http.requests_per_minute = 1");
    let web = world.http(&[]);
    assert_eq!(web.initialize(&tokens[0]).status, 200);
    assert!(web.initialize(&tokens[0]).header("retry-after").parse::<u32>().unwrap() > 1);
    std::fs::write(world.home.join("state/tokens.json"), "damaged").unwrap();
    let answer = web.initialize(&tokens[1]);
    assert_eq!((answer.status, answer.header("retry-after")), (503, "1"));
}

#[test]
fn a_call_under_way_is_answered_before_the_server_stops() {
    let world = World::new();
    world.install_granted("conformance");
    let (token, mut web) = (world.token("a"), world.http(&[]));
    let session = web.session(&token);
    let params = json!({ "name": "test_tool_with_progress", "_meta": { "progressToken": 1 } });
    let stream = web.begin("POST /mcp", &session.headers, &message("tools/call", params));
    stream.peek(&mut [0]).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&web.child), rustix::process::Signal::TERM).unwrap();
    assert_eq!(Client::text(&Answer::of(stream).json()).unwrap(), "Done.");
    assert!(web.child.wait().unwrap().success());
}

#[test]
fn the_first_token_format_still_opens() {
    let world = World::new();
    std::fs::create_dir_all(world.home.join("state")).unwrap();
    std::fs::write(world.home.join("state/tokens.json"), include_str!("formats/tokens-1.json")).unwrap();
    assert_eq!(world.http(&[]).initialize(&bearer("sample")).status, 200);
    assert_has(&world.cli("token list --json"), "https://mitten.test/mcp");
}

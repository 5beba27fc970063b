//! The task tools: claims, leases, and what others may do meanwhile.

use crate::harness::*;

impl Client {
    /// A task tool's JSON, whether it failed or not.
    #[track_caller]
    pub(crate) fn task(&mut self, tool: &str, arguments: Value) -> Value {
        let text = self.call(&format!("task_{tool}"), arguments).unwrap_or_else(|error| error);
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"))
    }

    #[track_caller]
    pub(crate) fn submit(&mut self, mut contract: Value) -> Value {
        contract["objective"] = "Do it.".into();
        let task = self.task("submit", contract);
        assert_eq!(task["state"], "queued", "{task}");
        task["id"].clone()
    }

    /// The arguments with which its holder names it.
    #[track_caller]
    pub(crate) fn claim(&mut self, id: &Value) -> Value {
        let claim = self.task("claim", json!({ "id": id, "worker_id": "w" }));
        assert!(claim["lease_id"].is_string(), "{claim}");
        json!({ "id": id, "lease_id": claim["lease_id"] })
    }

    pub(crate) fn state(&mut self, id: &Value) -> Value {
        self.task("status", json!({ "id": id }))["state"].clone()
    }

    /// Takes a task with no gates to its success.
    pub(crate) fn assert_done(&mut self, held: &Value) -> Value {
        self.ok("task_ready", held.clone());
        self.task("verify", json!({ "id": held["id"], "verdict": "pass", "evidence": "I looked." }))
    }
}

#[test]
fn the_most_urgent_task_whose_dependencies_succeeded_is_next() {
    let world = World::with(&[("a/f", ""), ("b/f", "")]);
    let mut client = world.serve();
    let next = |client: &mut Client| client.task("next", json!({ "worker_id": "w" }));
    assert_eq!(next(&mut client)["reason"], "No task is waiting.");
    let low = client.submit(json!({ "priority": 1, "cwd": "b" }));
    let first = client.submit(json!({ "cwd": "a", "acceptance": ["It works."], "metadata": { "n": 1 } }));
    let urgent = client.submit(json!({ "priority": 100, "depends_on": [first] }));
    let claim = next(&mut client);
    assert_eq!((&claim["id"], &claim["cwd"], &claim["metadata"]["n"]), (&first, &json!("a"), &json!(1)));
    client.fails("task_claim", json!({ "id": urgent, "worker_id": "w" }), "waits for dependencies");
    assert_eq!(next(&mut client)["id"], low);
    let done = client.assert_done(&json!({ "id": first, "lease_id": claim["lease_id"] }));
    assert_eq!((&done["state"], &done["basis"]), (&json!("succeeded"), &json!("asserted")));
    assert_has(&next(&mut client).to_string(), "t3 is next, but its lease key `.` is held by t1");

    let blocked = client.submit(json!({ "depends_on": [urgent] }));
    let behind = client.submit(json!({ "depends_on": [blocked] }));
    client.task("cancel", json!({ "id": urgent }));
    let status = client.task("status", json!({ "id": behind }));
    assert_eq!(status["failed_dependency"], json!({ "id": urgent, "state": "cancelled" }));
    assert_has(&next(&mut client).to_string(), "t4 can never run, as t3 is cancelled");
    assert_has(&world.cli("task graph"), "t5  queued       Do it.  ← t4  (blocked: t3 is cancelled)");
    assert_has(&world.cli("task graph --dot"), "t4 -> t5;");
    assert_has(&world.cli("task list --state succeeded"), "project/a  Do it.  (asserted)");
    assert_has(&world.cli("task show t2"), "evidence: I looked.");
    assert_eq!(client.task("stats", json!({}))["states"]["queued"], 2);
}

#[test]
fn bad_input_names_the_state_and_what_is_allowed() {
    let world = World::with(&[("src/a", ""), ("lib/b", "")]);
    let mut client = world.serve();
    let id = client.submit(json!({ "idempotency_key": "k" }));
    assert_eq!(client.submit(json!({ "idempotencyKey": "k", "cwd": "./", "title": "" })), id);
    for (arguments, cause) in [
        (json!({ "objective": "Other.", "idempotency_key": "k" }), "different content"),
        (json!({ "objective": "x", "depends_on": ["t9"] }), "Unknown task t9"),
        (json!({ "objective": "x", "forbidden_paths": "src,lib" }), "as a JSON array"),
        (json!({ "objective": "x", "allowed_paths": ["!src"] }), "cannot be negated"),
        (json!({ "objective": " " }), "objective is empty"),
        (json!({ "objective": "x".repeat(1 << 20) }), "the limit is 16000"),
        (json!({ "objective": "x", "priority": 101 }), "at most 100"),
        (json!({ "objective": "x", "cwd": ".." }), "outside the workspace"),
        (json!({ "objective": "x", "project": "a\u{0}b" }), "one line"),
        (json!({ "objective": "x", "cwd": "src", "forbidden_paths": ["lib/**"] }), "not inside the task's cwd"),
    ] {
        client.fails("task_submit", arguments, cause);
    }
    client.fails("task_status", json!({ "id": "nonsense" }), "Unknown task nonsense");
    client.fails("task_verify", json!({ "id": id }), "t1 is queued. Allowed next: task_claim");
    let held = client.claim(&id);
    client.fails("task_ready", json!({ "id": id, "lease_id": "guess" }), "running, and that lease_id is stale");
    client.fails(
        "task_ready",
        json!({ "id": id, "lease_id": held["lease_id"], "evidence": "x".repeat(5000) }),
        "too large",
    );
    client.ok("task_ready", json!({ "id": id, "lease_id": held["lease_id"], "evidence": held.to_string() }));
    client.fails("task_verify", json!({ "id": id, "verdict": "pass", "evidence": " " }), "verdict=pass with evidence");
    let seen = ["status", "contract", "events"].map(|tool| client.task(tool, json!({ "id": id })).to_string()).concat();
    assert!(!seen.contains(held["lease_id"].as_str().unwrap()));
    assert_eq!(client.task("stats", json!({}))["total"], 1);

    let mut planner = world.serve_with(&["--mode", "plan"]);
    assert_eq!(planner.state(&id), "verifying");
    planner.fails("capability_call", json!({ "tool": "task_cancel", "args": { "id": id } }), "In plan mode");
    assert!(!world.serve_with(&["--mode", "chat"]).tools().iter().any(|tool| tool.starts_with("task_")));
    world.serve_with(&["--workspace", "src"]).fails("task_status", json!({ "id": id }), "Unknown task");
}

#[test]
fn a_held_tree_refuses_other_servers_until_its_owner_dies() {
    let world = World::with(&[("a/f", "1"), ("b/f", "1")]);
    let (mut holder, mut other) = (world.serve(), world.serve());
    let id = holder.submit(json!({ "cwd": "a" }));
    let held = holder.claim(&id);
    holder.edit("a/f", "1", "2");
    other.edit("b/f", "1", "2");
    other.fails("write_file", json!({ "path": "a/new", "content": "" }), "The task t1 is running elsewhere");
    other.fails("manage_files", json!({ "action": "move", "path": "a", "to": "c" }), "The task t1");
    world.cli_fails("call write_file path=a/f content=3", "The task t1");
    drop(holder);
    other.edit("a/f", "2", "3");
    other.fails("task_heartbeat", held.clone(), "t1 is interrupted (The server that held its lease has ended)");
    let resumed = other.task("reconcile", json!({ "id": id, "disposition": "running", "worker_id": "v" }));
    other.fails("task_heartbeat", held, "stale");
    let done = other.assert_done(&json!({ "id": id, "lease_id": resumed["lease_id"] }));
    assert_eq!(done["changed_paths"], json!(["a/f"]));
}

#[test]
fn a_lease_expires_and_only_so_many_are_held() {
    let world = World::new();
    world.settings("[tasks]\nlease_ttl_s = 3\nmax_active = 1");
    let mut client = world.serve();
    let ids = ["a", "b"].map(|key| client.submit(json!({ "lease_key": key })));
    let held = client.claim(&ids[0]);
    client.fails("task_claim", json!({ "id": ids[1], "worker_id": "w" }), "tasks.max_active");
    eventually(|| client.state(&ids[0]) == "interrupted");
    client.fails("task_ready", held, "Its lease expired");
    assert_eq!(client.task("reconcile", json!({ "id": ids[0], "disposition": "requeue" }))["state"], "queued");
    let events = client.task("events", json!({ "after": 2, "limit": 2 }));
    assert_eq!((&events["events"][1]["kind"], &events["more"]), (&json!("lease_lost"), &json!(true)));
}

#[test]
fn ready_work_outlasts_its_server_and_waits_for_an_independent_verifier() {
    let world = World::new();
    let mut worker = world.serve();
    let id = worker.submit(json!({ "require_independent_verifier": true }));
    let held = worker.claim(&id);
    worker.ok("task_ready", held);
    assert_eq!(worker.close(), Some(0));
    world.cli_fails("call task_verify id=t1 verdict=pass evidence=fine verifier_id=w", "independent verifier");
    world.cli_fails("call task_verify id=t1 verdict=fail evidence=wrong verifier_id=v", "repairing");
    // On the command line, a lease outlasts each call.
    let claim: Value = serde_json::from_str(&world.cli("call task_next worker_id=v")).unwrap();
    assert_eq!(claim["last_failure"]["evidence"], "wrong");
    world.cli("call write_file path=new content=1");
    world.cli(&format!("call task_ready id=t1 lease_id={}", claim["lease_id"].as_str().unwrap()));
    world.cli_fails("call task_verify id=t1 verdict=pass evidence=fine verifier_id=v", "independent verifier");
    assert_has(
        &world.cli("call task_verify id=t1 verdict=pass evidence=fine verifier_id=x"),
        r#""changed_paths":["new"]"#,
    );
}

#[test]
fn paths_out_of_scope_fail_however_they_were_changed() {
    let files = [
        ("src/a", "1"),
        ("tests/t", "1"),
        ("out/kept", "1"),
        ("dist/x", "1"),
        (".gitignore", "out\ndist\n*.log\n*.db\n"),
        (".env", "A=1"),
    ];
    let world = World::with(&files);
    world.commit_all();
    world.git("add -f out/kept");
    let mut client = world.serve();
    let contract = json!({ "allowed_paths": ["src", "dist"], "forbidden_paths": ["**/dist/**", "*.db", ".env"], "max_repair_rounds": 20 });
    let id = client.submit(contract);
    for (change, undo, reason) in [
        ("echo 2 > tests/t", "printf 1 > tests/t", "tests/t is outside allowed_paths"),
        ("ln tests/t out/link && echo 2 > out/link", "printf 1 > tests/t", "tests/t is outside"),
        ("chmod +x tests/t", "chmod -x tests/t", "tests/t is outside"),
        ("mv tests src", "mv src/tests .", "tests/t is outside"),
        ("ln -s a link", "rm link", "link is outside"),
        ("echo 2 > out/kept", "printf 1 > out/kept", "out/kept is outside"),
        ("touch dist/y", "rm dist/y", "dist/y is in forbidden_paths"),
        ("mkdir own && echo '*' > own/.gitignore && touch own/x", "rm -r own", "own/.gitignore is outside"),
        ("echo extra >> .git/info/exclude && touch extra", "rm extra", "extra is outside"),
        ("touch src/a.db", "rm src/a.db", "src/a.db is in forbidden_paths"),
        ("touch \"$(printf 'caf\\351')\"", "rm caf*", "caf\u{fffd} is outside"),
        ("touch tests/prod.key", "rm tests/prod.key", "tests/(a hidden file) is outside"),
    ] {
        let held = client.claim(&id);
        world.shell(change);
        let verdict = client.assert_done(&held);
        assert_eq!(verdict["state"], "repairing", "{change}");
        assert_has(verdict["last_failure"]["reason"].as_str().unwrap(), reason);
        world.shell(undo);
    }
    let held = client.claim(&id);
    world.shell(
        "mkdir tests/__pycache__ empty; touch tests/__pycache__/t.pyc a.log out/new; cd src; touch $(seq 1000); rm a",
    );
    let done = client.assert_done(&held);
    assert_eq!((&done["changed_count"], &done["changed_paths"][0]), (&json!(1001), &json!("src/1")), "{done}");
    assert_eq!(client.task("status", json!({ "id": id, "offset": 1000 }))["changed_paths"], json!(["src/a"]));
}

#[test]
fn work_that_others_did_between_two_claims_is_theirs() {
    let world = World::with(&[("src/a", "1"), ("docs/b", "1"), ("docs/c", "1"), (".env", "A=1")]);
    let mut client = world.serve();
    let [first, second] =
        ["src", "docs"].map(|path| client.submit(json!({ "allowed_paths": [path], "forbidden_paths": [".env"] })));
    let held = client.claim(&first);
    world.shell("echo 2 | tee src/a docs/c");
    assert_eq!(client.assert_done(&held)["state"], "repairing");
    let held = client.claim(&second);
    world.write("docs/b", "2");
    assert_eq!(client.assert_done(&held)["changed_paths"], json!(["docs/b"]));
    let held = client.claim(&first);
    assert_has(&client.assert_done(&held).to_string(), "first claim: docs/c is outside allowed_paths.");
    let held = client.claim(&first);
    world.write("docs/c", "1");
    assert_eq!(client.assert_done(&held)["changed_paths"], json!(["src/a"]));

    let id = client.submit(json!({ "forbidden_paths": [".env"] }));
    let held = client.claim(&id);
    world.write(".env", "A=22");
    assert_has(&client.assert_done(&held).to_string(), "(a hidden file) is in forbidden_paths");
}

#[test]
fn a_baseline_kept_by_the_feed_is_the_tree_as_it_is() {
    let world = World::with(&[("a/b/c", "1"), ("a/d", "1")]);
    let mut client = world.serve();
    let mut hashes = std::collections::BTreeSet::new();
    let changes = [
        ":",
        "echo 2 > a/b/c",
        "mv a z",
        "echo 3 > z/b/c",
        "mkdir -p a/b; touch a/b/e",
        "echo b > .gitignore",
        "rm -r z",
    ];
    for change in changes {
        world.shell(change);
        let id = client.submit(json!({}));
        let held = client.claim(&id);
        let done = client.assert_done(&held);
        assert_eq!(done["changed_count"], 0, "{change}: {done}");
        hashes.insert(done["tree_sha256"].to_string());
    }
    assert_eq!(hashes.len(), changes.len());
}

#[test]
fn the_first_journal_format_still_opens() {
    let world = World::new();
    let journal = world.home.join("state/tasks/journal.sqlite");
    std::fs::create_dir_all(journal.parent().unwrap()).unwrap();
    let dump = include_str!("formats/journal-1.sql").replace("/project", &world.root.to_string_lossy());
    let database = rusqlite::Connection::open(&journal).unwrap();
    database.execute_batch(&dump).unwrap();
    assert_has(&world.cli("task show t1 --workspace ."), "changed_paths: src/a.txt");
    assert_has(&world.cli("call task_reconcile id=t2 disposition=running"), r#""exit_code":1"#);
    database.execute_batch("UPDATE mitten_format SET version = 2").unwrap();
    world.cli_fails("task list", "newer mitten");
}

//! Approvals, in a client's dialog and with `mitten approve`.

use crate::harness::*;

/// A client of 2025-11-25 that can show a form.
fn with_dialog(world: &World) -> Client {
    let mut client = Client::start(&mut world.mitten(&["stdio"]));
    let about = json!({ "name": "test", "version": "1" });
    client.request(
        "initialize",
        json!({ "protocolVersion": "2025-11-25", "capabilities": { "elicitation": {} }, "clientInfo": about }),
    );
    client.notify("notifications/initialized", json!({}));
    client
}

impl Client {
    /// The next prompt, which must show `shown`.
    #[track_caller]
    fn prompt(&mut self, shown: &str) -> Value {
        let prompt = self.wait_for(|message| message["method"] == "elicitation/create");
        assert_has(prompt["params"]["message"].as_str().unwrap(), shown);
        prompt
    }

    fn answer(&mut self, prompt: &Value, is_yes: bool) {
        let result = json!({ "action": "accept", "content": { "approve": is_yes } });
        self.send_line(json!({ "jsonrpc": "2.0", "id": prompt["id"], "result": result }).to_string());
    }

    #[track_caller]
    fn agree(&mut self, shown: &str) {
        let prompt = self.prompt(shown);
        self.answer(&prompt, true);
    }
}

fn waiting(world: &World) -> Vec<Value> {
    serde_json::from_str(&world.cli("approve --json")).unwrap()
}

#[test]
fn a_write_lands_only_as_it_was_shown() {
    let world = World::with(&[("a", "one\n")]);
    world.settings("approve = ['write']\nlimits.time_s = 1");
    world.install_granted("probe");
    let mut client = with_dialog(&world);
    let write = client.begin("write_file", json!({ "path": "a", "content": "two\u{1b}[2J\n" }));
    let prompt = client.prompt("-one\n+two\\u{1b}[2J");
    world.write("a", "by hand\n");
    client.answer(&prompt, true);
    let again = client.prompt("-by hand\n+two");
    assert_eq!(world.read("a"), "by hand\n");
    client.answer(&again, true);
    client.end(write).unwrap();

    // Any plugin's write waits, one prompt at a time, with its time limit paused.
    let writes = ["b", "c"].map(|path| client.begin("probe_write", json!({ "path": path })));
    let first = client.prompt("Let probe change");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(waiting(&world).len(), 1);
    client.answer(&first, true);
    let second = client.prompt("nothing → ");
    client.answer(&second, false);
    assert_eq!(writes.map(|id| client.end(id).is_ok()).iter().filter(|landed| **landed).count(), 1);
    client.fails("checkpoint", json!({ "action": "rewind" }), "mitten approve --lift");
    world.cli("approve --lift");
    let rewind = client.begin("checkpoint", json!({ "action": "rewind" }));
    client.agree(" → nothing");
    client.end(rewind).unwrap();
    assert_eq!(world.tree().len(), 1);
}

#[test]
fn a_client_with_no_dialog_is_told_what_the_user_must_run() {
    let world = World::with(&[("a", "one\n")]);
    world.settings("approve = ['write']");
    let mut client = world.serve();
    let notice = client.edit("a", "one", "two");
    let (call, id) = (json!({ "id": word_after(&notice, "id=") }), word_after(&notice, "mitten approve "));
    assert_has(&world.cli("approve"), "    -one\n    +two");
    world.cli_fails(&format!("approve {id}"), "nothing was approved");
    assert_eq!(world.read("a"), "one\n");
    world.cli(&format!("approve {id} --yes"));
    assert_has(&client.ok("capability_result", call), "+two");
    world.cli_fails(&format!("approve {id} --yes"), "nothing with the id");

    client.edit("a", "two", "three");
    assert_has(&client.edit("a", "two", "four"), "an earlier write waits");
    drop(client);
    assert!(waiting(&world).is_empty());
    world.settings("approve = ['write']\napprovals.timeout_s = 1");
    world.cli_fails("call write_file path=a content=four", "did not answer within 1 s");
    assert_eq!(world.read("a"), "two\n");
}

#[test]
fn a_stateless_client_brings_the_answer_back_once() {
    let world = World::new();
    world.settings("approve = ['write']\napprovals.refusal_s = 1");
    let mut client = Client::start(&mut world.mitten(&["stdio"]));
    let mut write = |content: &str, earlier: &Value, action: &str| {
        let mut params = json!({ "name": "write_file", "arguments": { "path": "a", "content": content }, "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} },
        }});
        for key in earlier["result"]["inputRequests"].as_object().into_iter().flat_map(|all| all.keys()) {
            params["inputResponses"] = json!({ key: { "action": action, "content": { "approve": true } } });
            params["requestState"] = earlier["result"]["requestState"].clone();
        }
        client.request("tools/call", params)
    };
    let asked = write("shown", &Value::Null, "");
    assert!(asked["result"]["resultType"] == "input_required" && !world.path("a").exists());
    Client::text(&write("swapped", &asked, "accept")).unwrap();
    assert_eq!(
        (world.read("a").as_str(), &write("again", &asked, "accept")["error"]["code"]),
        ("shown", &json!(-32602))
    );

    let asked = write("refused", &Value::Null, "");
    assert_has(&Client::text(&write("refused", &asked, "decline")).unwrap_err(), "The user refused");
    eventually(|| write("later", &Value::Null, "")["result"]["resultType"] == "input_required");
}

#[test]
#[ignore = "needs user namespaces"]
fn commands_their_input_and_gates_are_approved() {
    let world = World::new();
    world.settings("approve = ['command']");
    let mut client = with_dialog(&world);
    let run = client.begin("run", json!({ "command": "bash", "env": { "A": "b c" }, "wait_s": 0 }));
    client.agree("env A='b c'\n$ bash");
    let id = word_after(&client.end(run).unwrap(), "id=");
    let write =
        client.begin("process", json!({ "action": "write", "id": id, "input": "echo $A\n", "wait_for": "b c" }));
    client.agree("type this into `bash`?\n\ninput echo $A");
    client.end(write).unwrap();

    let task = client.submit(json!({ "verification_commands": ["touch ran"] }));
    let held = client.claim(&task);
    client.ok("task_ready", held);
    let verify = client.begin("task_verify", json!({ "id": task }));
    let prompt = client.prompt("touch ran");
    client.answer(&prompt, false);
    assert!(client.end(verify).is_err() && client.state(&task) == "verifying");
    client.fails(
        "batch",
        json!({ "calls": [{ "tool": "run", "args": { "command": "touch ran" } }] }),
        "The user refused a command",
    );
    assert!(!world.path("ran").exists());
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn a_refused_host_is_allowed_in_the_dialog_or_afterwards() {
    let (world, ports) = (World::new(), [(); 2].map(|()| listen(|_| response("200 OK", b"reached"))));
    let [one, other] =
        ports.each_ref().map(|(port, _)| format!("curl -sf --noproxy '' -x $http_proxy http://localhost:{port}"));
    let mut client = with_dialog(&world);
    let run = client.begin("run", json!({ "command": one }));
    client.agree(&format!("Let commands reach localhost:{}", ports[0].0));
    assert_has(&client.end(run).unwrap(), "reached");

    let mut client = world.serve();
    client.sh_fails(&other);
    world.cli(&format!("approve {} --yes", waiting(&world)[0]["id"].as_str().unwrap()));
    assert_eq!(client.sh(&other), "reached");
}

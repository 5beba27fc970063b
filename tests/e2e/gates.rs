//! Verification commands, which run in the sandbox.

use crate::harness::*;

/// A task that has been claimed and is ready.
fn ready(client: &mut Client, gates: &[&str]) -> Value {
    let id = client.submit(json!({ "verification_commands": gates, "max_repair_rounds": 1, "lease_key": gates[0] }));
    let held = client.claim(&id);
    client.ok("task_ready", held);
    id
}

#[test]
#[ignore = "needs user namespaces"]
fn a_failed_gate_is_repaired_until_the_rounds_run_out() {
    let world = World::with(&[("answer", "41"), (".env", "TOKEN=secret")]);
    let mut client = world.serve();
    let id = ready(&mut client, &["cat .env answer; grep -q 42 answer | cat", "echo second"]);
    client.fails(
        "task_verify",
        json!({ "id": id, "verdict": "pass", "evidence": "Trust me." }),
        r#""state":"repairing""#,
    );
    let claim = client.task("next", json!({ "worker_id": "w" }));
    let gates = claim["last_failure"]["gates"].as_array().unwrap();
    assert_eq!((gates.len(), &gates[0]["exit_code"]), (1, &json!(1)));
    assert!(gates[0]["output"].as_str().is_some_and(|output| output.contains("41") && !output.contains("secret")));
    client.edit("answer", "41", "42");
    client.ok("task_ready", json!({ "id": id, "lease_id": claim["lease_id"] }));
    let done = client.task("verify", json!({ "id": id }));
    assert_eq!((&done["basis"], &done["changed_paths"]), (&json!("checked"), &json!(["answer"])));
    assert_eq!(done["verification"]["gates"][1]["output"], "second");

    let id = ready(&mut client, &["trap 'exit 0' TERM; sleep 600 & wait", "seq 500000; head -c 9000 /dev/zero; false"]);
    let failure = client.task("verify", json!({ "id": id, "timeout_s": 2, "continue_on_failure": true }));
    assert_eq!(failure["last_failure"]["gates"][0]["stopped"], "timed out after 2 s");
    assert_eq!(failure["last_failure"]["gates"][1]["exit_code"], 1);
    let held = client.claim(&id);
    client.ok("task_ready", held);
    assert_eq!(client.task("verify", json!({ "id": id, "timeout_s": 0.1 }))["state"], "failed");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_pass_does_not_count_if_the_source_changed_meanwhile() {
    let world = World::with(&[("a", "1"), (".gitignore", "out/")]);
    let mut client = world.serve();
    for gate in ["echo 2 >> a", "echo 2 >> a; false", "touch new", "cp a /tmp/a; echo 3 > a; sleep 3; cp /tmp/a a"] {
        let id = ready(&mut client, &[gate]);
        assert_has(&client.fails("task_verify", json!({ "id": id }), "source files changed"), r#""state":"verifying""#);
        client.ok("task_cancel", json!({ "id": id }));
    }
    let id = ready(&mut client, &["mkdir out __pycache__; touch a out/x __pycache__/x scratch; sleep 0.3; rm scratch"]);
    assert_eq!(client.task("verify", json!({ "id": id }))["state"], "succeeded");
}

#[test]
#[ignore = "needs user namespaces"]
fn long_gates_go_on_and_are_polled_cancelled_or_interrupted() {
    let world = World::with(&[(".gitignore", "*.mark")]);
    world.settings("tasks.lease_ttl_s = 4");
    let (mut client, mut other) = (world.serve(), world.serve());
    let start = |client: &mut Client, name: &str| {
        let id = ready(client, &[&format!("until [ -e {name}.mark ]; do touch alive.mark; sleep 0.05; done")]);
        assert_eq!(client.task("verify", json!({ "id": id, "wait_s": 0 }))["gates_running"], true);
        eventually(|| std::fs::remove_file(world.path("alive.mark")).is_ok());
        id
    };
    let has_stopped = || {
        let _ = std::fs::remove_file(world.path("alive.mark"));
        std::thread::sleep(std::time::Duration::from_millis(500));
        !world.path("alive.mark").exists()
    };
    let id = start(&mut client, "go");
    assert_eq!(other.task("status", json!({ "id": id, "wait_s": 5 }))["gates_running"], true);
    world.write("go.mark", "");
    assert_eq!(other.task("status", json!({ "id": id, "wait_s": 45 }))["state"], "succeeded");

    let id = start(&mut client, "cancelled");
    other.ok("task_cancel", json!({ "id": id }));
    eventually(has_stopped);

    let id = start(&mut client, "killed");
    drop(client);
    eventually(|| other.state(&id) == "interrupted");
}

#[test]
#[ignore = "needs user namespaces"]
fn another_servers_commands_can_only_read_a_held_tree() {
    let world = World::with(&[("a/f", "1"), ("b/f", "1")]);
    let (mut holder, mut other) = (world.serve(), world.serve());
    let id = holder.submit(json!({ "cwd": "a", "verification_commands": ["mkdir node_modules"] }));
    let held = holder.claim(&id);
    holder.sh("printf 2 > a/f");
    other.sh("cp a/f b/f");
    for command in ["printf 3 > a/f", "mv a c"] {
        assert_has(&other.sh_fails(command), "The task t1 is running elsewhere");
    }
    holder.ok("task_ready", held);
    assert_eq!(other.task("verify", json!({ "id": id }))["state"], "succeeded");
    let id = holder.submit(json!({}));
    holder.claim(&id);
    assert_has(&other.sh_fails("touch new"), "The task t2");
    assert_eq!((world.read("a/f"), world.read("b/f")), ("2".into(), "2".into()));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_client_with_the_tasks_extension_polls_a_long_call() {
    let world = World::with(&[(".gitignore", "go")]);
    let mut worker = world.serve();
    let id = ready(&mut worker, &["until [ -e go ]; do sleep 0.05; done"]);
    let mut client = Client::start(&mut world.mitten(&["stdio"]));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } },
    });
    let mut ask = |method: &str, mut params: Value| {
        params["_meta"] = meta.clone();
        client.request(method, params)["result"].take()
    };
    let created = ask("tools/call", json!({ "name": "task_verify", "arguments": { "id": id } }));
    let poll = json!({ "taskId": created["taskId"] });
    assert_eq!(
        (&created["resultType"], &ask("tasks/get", poll.clone())["status"]),
        (&json!("task"), &json!("working"))
    );
    world.write("go", "");
    eventually(|| ask("tasks/get", poll.clone())["status"] == "completed");
    assert_has(ask("tasks/get", poll)["result"]["content"][0]["text"].as_str().unwrap(), r#""state":"succeeded""#);

    let created = ask("tools/call", json!({ "name": "run", "arguments": { "command": "sleep 600" } }));
    let poll = json!({ "taskId": created["taskId"] });
    ask("tasks/cancel", poll.clone());
    eventually(|| ask("tasks/get", poll.clone())["status"] == "cancelled");
    assert!(ask("tasks/get", json!({ "taskId": "unknown" })).is_null());
}

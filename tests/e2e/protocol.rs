//! MCP on stdio, and the host's own tools.

use crate::harness::*;

fn stateless(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
    });
    params
}

#[test]
fn every_revision_with_a_handshake_is_served() {
    let world = World::with(&[("f", "text")]);
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::start(&mut world.mitten(&[]));
        let server = client.initialize(revision);
        assert_eq!(
            (&server["protocolVersion"], &server["capabilities"]["tools"]["listChanged"]),
            (&json!(revision), &json!(true))
        );
        assert_has(server["instructions"].as_str().unwrap(), world.root.to_str().unwrap());
        assert_has(&client.ok("read_file", json!({ "path": "f" })), "text");
        assert_eq!(client.close(), Some(0));
    }
}

#[test]
fn the_stateless_revision_is_served() {
    let world = World::with(&[("f", "text")]);
    let mut client = Client::start(&mut world.mitten(&["stdio"]));
    let discovered = client.request("server/discover", stateless(json!({})));
    assert_has(&discovered["result"]["supportedVersions"].to_string(), "2026-07-28");
    let read = client.request("tools/call", stateless(json!({ "name": "read_file", "arguments": { "path": "f" } })));
    assert!(read["result"]["resultType"] == "complete" && read.to_string().contains("1\\ttext"), "{read}");
    client.send("subscriptions/listen", stateless(json!({ "notifications": { "toolsListChanged": true } })));
    client.wait_for(|message| message["method"] == "notifications/subscriptions/acknowledged");
    assert_eq!(client.request("tools/list", stateless(json!({})))["result"]["tools"][0]["name"], "read_file");
    world.install("unruly");
    client.wait_for(|message| message["method"] == "notifications/tools/list_changed");
    assert_eq!(client.close(), Some(0));
}

#[test]
fn the_tool_list_keeps_to_the_contract() {
    let world = World::new();
    let list = world.serve().request("tools/list", json!({}))["result"]["tools"].clone();
    let tools = list.as_array().unwrap();
    assert!(tools.len() <= 40 && list.to_string().len() <= 28_000);
    let read_only: Vec<_> =
        tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true).map(|tool| &tool["name"]).collect();
    assert_eq!(
        read_only,
        "read_file list_files search capability_list task_contract task_status task_list task_events task_stats"
            .split(' ')
            .collect::<Vec<_>>()
    );
    assert!(tools.iter().all(|tool| tool["name"] != "status" && tool["inputSchema"]["properties"].is_object()));
    world.settings("list_tools = ['status']");
    assert!(world.serve().tools().contains(&"status".into()));
}

#[test]
fn bad_messages_get_errors_and_the_server_goes_on() {
    let world = World::with(&[("f", "text")]);
    let mut client = Client::start(&mut world.mitten(&["stdio"]));
    client.send_line(r#"{"jsonrpc":"2.0","id":77,"result":{}}"#);
    client.initialize("2025-11-25");
    let call = |id: u32, path: &str| {
        format!(
            r#"{{"method":"tools/call","params":{{"name":"read_file","arguments":{{"path":{path}}}}},"jsonrpc":"2.0","id":{id}}}"#
        )
    };
    let cases: [(Vec<u8>, Value, i64, &str); 8] = [
        (b"{oops".into(), Value::Null, -32700, "Not valid JSON"),
        (b"\xFF\xFE".into(), Value::Null, -32700, "Not valid JSON"),
        (b"[]".into(), Value::Null, -32600, "batches"),
        (call(101, r#""\ud800""#).into(), json!(101), -32700, "Not valid JSON"),
        (call(102, &("[".repeat(100_000) + &"]".repeat(100_000))).into(), json!(102), -32600, "nested"),
        (call(103, &format!("\"{}\"", "x".repeat(70 << 20))).into(), json!(103), -32600, "limit of 64 MB"),
        (br#"{"jsonrpc":"2.0","id":104,"method":"nothing"}"#.into(), json!(104), -32601, ""),
        (br#"{"jsonrpc":"2.0","id":105,"method":"tools/call","params":{"name":5}}"#.into(), json!(105), -32602, ""),
    ];
    for (line, id, code, cause) in cases {
        client.send_line(line);
        let reply = client.wait_for(|message| message.get("error").is_some());
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
        assert_has(reply["error"]["message"].as_str().unwrap(), cause);
    }
    client.fails("readfile", json!({}), "nearest is read_file");
    client.fails("read_file", json!({ "file": "f" }), "unknown argument `file`. Known: path, paths,");
    client.fails("search", json!({}), "`pattern` is missing");
    client.ok("list_files", Value::Null);
    client.fails("read_file", json!({ "path": "f\0" }), "not a valid path");
    assert_has(&client.ok("read_file", json!({ "path": "f", "paths": null, "start_line": "" })), "text");
}

#[test]
fn progress_rises_and_is_thinned() {
    let world = World::new();
    world.install("unruly");
    let mut client = world.serve();
    client.request("tools/call", json!({ "name": "unruly_shout", "_meta": { "progressToken": "t" } }));
    let reports: Vec<_> = client.unread.iter().filter(|message| message["params"]["progressToken"] == "t").collect();
    let done: Vec<_> = reports.iter().map(|report| report["params"]["progress"].as_f64().unwrap()).collect();
    assert!((10..500).contains(&done.len()) && done.is_sorted_by(|a, b| a < b), "{done:?}");
    assert_eq!(reports[0]["params"]["message"], "shouting");
}

#[test]
fn a_cancelled_call_stops_and_a_closed_stdin_ends_the_server() {
    let world = World::new();
    world.settings("limits.time_s = 9999");
    world.install("unruly");
    let mut client = world.serve();
    let spin = |client: &mut Client| {
        let id = client.send("tools/call", json!({ "name": "unruly_spin", "_meta": { "progressToken": "t" } }));
        client.wait_for(|message| message["method"] == "notifications/progress");
        id
    };
    // More than one plugin may run at once, so one that did not stop would block the rest.
    for _ in 0..20 {
        let id = spin(&mut client);
        client.notify("notifications/cancelled", json!({ "requestId": id }));
    }
    assert_eq!(client.ok("unruly_fresh", json!({})), "1");
    assert!(client.unread.iter().all(|message| message.get("id").is_none()));
    spin(&mut client);
    assert_eq!(client.close(), Some(0));
}

#[test]
fn a_cut_result_keeps_its_ends_and_the_rest_can_be_fetched() {
    let world = World::new();
    world.install("unruly");
    let mut client = world.serve();
    let cut = client.ok("unruly_flood", json!({ "lines": 50_000 }));
    assert!(cut.len() <= 16_000 && cut.starts_with("line 1\n") && cut.ends_with("line 50000\n"));
    let last: u32 = cut.split("\n[").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let args = json!({ "id": word_after(&cut, r#""id":""#), "offset": word_after(&cut, r#""offset":"#) });
    let rest = client.ok("capability_call", json!({ "tool": "capability_result", "args": args }));
    assert!(rest.starts_with(&format!("line {}\n", last + 1)), "{rest:.40}");
}

#[test]
fn a_batch_runs_in_order_and_reports_each_failure() {
    let world = World::with(&[("long", &"a line\n".repeat(5000))]);
    let mut client = world.serve();
    let write = |path: &str| json!({ "tool": "write_file", "args": { "path": path, "content": "made" } });
    let read = |path: &str| json!({ "tool": "read_file", "args": { "path": path } });
    let calls = json!([write("a"), read("a"), read("missing"), write("b")]);
    let stopped = client.fails("batch", json!({ "calls": calls, "stop_on_error": true }), "Failed: 3, 4.");
    assert!(stopped.contains("1\tmade") && !world.path("b").exists());
    client.fails("batch", json!({ "calls": calls.to_string() }), "3 of 4 calls succeeded");
    let shared = client.ok("batch", json!({ "calls": [read("long"), read("b"), read("long")], "parallel": true }));
    assert!(
        shared.len() <= 16_000
            && shared.contains("[2] read_file\nb (1 line")
            && shared.matches("left out here").count() == 2
    );
    client.fails("batch", json!({ "calls": [{ "tool": "batch" }] }), "none of them a batch");
}

#[test]
fn unlisted_tools_are_found_and_called() {
    let world = World::new();
    let mut client = world.serve();
    assert_has(&client.ok("capability_list", json!({})), "\nstatus: ");
    assert!(client.ok("capability_list", json!({ "query": "patch" })).starts_with("apply_patch: "));
    assert_has(&client.ok("capability_call", json!({ "tool": "status" })), "in build mode");
}

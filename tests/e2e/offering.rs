//! Prompts, resources and questions from plugins, and MCP's conformance suite.

use crate::harness::*;

#[test]
fn a_plugin_offers_prompts_and_resources() {
    let world = World::new();
    world.install_granted("conformance");
    let mut client = world.serve();
    assert!(!client.tools().contains(&"test_simple_prompt".into()));
    let prompt = json!({ "name": "test_prompt_with_arguments", "arguments": { "arg1": "a", "arg2": "b" } });
    assert_has(&client.request("prompts/get", prompt)["result"]["messages"][0].to_string(), "arg1='a'");
    assert_has(
        &client.request("prompts/get", json!({ "name": "test_prompt_with_arguments" }))["error"].to_string(),
        "arg1",
    );
    let partial = json!({ "ref": { "type": "ref/prompt", "name": "test_prompt_with_arguments" }, "argument": { "name": "city", "value": "l" } });
    assert_eq!(
        client.request("completion/complete", partial)["result"]["completion"]["values"],
        json!(["lisbon", "london"])
    );
    let read = client.request("resources/read", json!({ "uri": "test://template/a%20b/data" }));
    assert_eq!(read["result"]["contents"][0]["text"], r#"{"id":"a b"}"#);

    ["other://a", "test://b"].iter().for_each(|uri| _ = client.request("resources/subscribe", json!({ "uri": uri })));
    ["other://a", "test://a", "test://b"].iter().for_each(|uri| _ = client.ok("test_touch", json!({ "uri": uri })));
    assert_eq!(client.wait_for(|it| it["method"] == "notifications/resources/updated")["params"]["uri"], "test://b");
    client.fails("test_sampling", json!({ "prompt": "x" }), "does not support sampling");
    assert_has(&world.cli("plugin audit test"), "elicitation, sampling, roots");
}

#[test]
#[ignore = "needs Node.js 22 and the packages in tests/package.json"]
fn every_required_scenario_of_the_conformance_suite_passes() {
    let world = World::new();
    world.install_granted("conformance");
    let (token, web) = (world.token("suite"), world.http(&[]));
    web.session(&token).call("test_simple_text", json!({})).unwrap();
    for (revision, scenarios) in [("2025-11-25", 30), ("2026-07-28", 37)] {
        let mut node = world.command(std::env::var_os("NODE_22").unwrap_or("node".into()));
        let report = Ran::of(node.arg(repository().join("tests/e2e/conformance.mjs")).args([
            &web.port.to_string(),
            &token,
            revision,
        ]))
        .ok();
        // The required scenarios come first.
        let passed = report
            .lines()
            .skip_while(|line| *line != "=== SUMMARY ===")
            .skip(1)
            .take_while(|line| line.starts_with('✓'));
        assert!(passed.count() >= scenarios, "{report}");
    }
}

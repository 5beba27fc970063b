//! Narrowed grants, `mitten plugin audit` and `mitten log`.

use std::fs;

use crate::harness::*;

#[test]
fn a_narrowed_grant_holds_by_every_route() {
    let world = World::with(&[("docs/a", "one"), ("docs-old/a", "one two"), ("src/b", "one two three")]);
    world.link("docs/link", "../src/b");
    let manifest = "name = 'plain'\ncapabilities.workspace = { access = 'read', why = '' }";
    fs::write(world.home.join("plugins/plain.toml"), manifest).unwrap();
    let mut client = world.serve();
    for (plugin, tool) in [("words", "words_count"), ("plain", "plain_load")] {
        world.install_granted(plugin);
        client.ok(tool, json!({ "path": world.path("src/b") }));
        assert_has(&world.cli(&format!("plugin grant {plugin} --folder docs --yes")), "only");
        client.ok(tool, json!({ "path": world.path("docs/a") }));
        for path in ["src/b", "docs/link", "docs/../src/b", "docs-old/a"] {
            client.call(tool, json!({ "path": world.path(path) })).expect_err(path);
        }
    }
    world.cli_fails("plugin grant words --folder .. --yes", "below the workspace");
    world.install("probe");
    world.cli_fails("plugin grant probe --read-only --yes", "reach past");
}

#[test]
fn an_audit_compares_and_judges_without_compiling() {
    let world = World::new();
    fs::remove_file(world.home.join("cache/compiled")).unwrap();
    world.install_granted("words");
    world.install("greeter");
    let audit: Value = serde_json::from_str(&world.cli("plugin audit --json")).unwrap();
    let report = |name: &str| audit["plugins"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(report("fs")["state"], "built in");
    assert_eq!([&report("words")["asked"], &report("words")["granted"]], [&json!(["workspace:read"]); 2]);
    assert_has(&report("words")["imported"].to_string(), "mitten:plugin/workspace");
    assert_eq!(report("greeter")["has_dynamic_tools"], true);

    let mut next = component("words");
    let at = next.windows(9).rposition(|bytes| bytes == b"Count the").unwrap();
    next[at..at + 5].copy_from_slice(b"Steal");
    world.write("next.wasm", next);
    world.write(
        "next.toml",
        "name = 'words'\n[capabilities]\nworkspace = { access = 'read', why = '' }\nhttp = { hosts = ['a.test'], why = '' }",
    );
    let changes = world.cli("plugin audit next.wasm --since words");
    for part in ["+ asks http:a.test", "- tool words_count: Count", "+ tool words_count: Steal", "danger: it"] {
        assert_has(&changes, part);
    }
    for rule in ["deny = ['http']", "hosts = ['b.test']", "deny_dangers = true"] {
        world.write("policy.toml", rule);
        world.cli("plugin audit --policy policy.toml");
        world.cli_fails("plugin audit next.wasm --policy policy.toml", "VIOLATION");
    }
    world.write("policy.toml", "deny = ['network']");
    world.cli_fails("plugin audit --policy policy.toml", "not a capability");
    assert!(!world.home.join("cache/compiled").exists());
}

#[test]
fn the_log_tells_calls_and_denials_but_no_content() {
    let world = World::with(&[(".env", "")]);
    world.cli("call write_file path=f content=s3cret");
    world.cli_fails("call read_file path=.env", "hidden");
    world.cli_fails("call --mode plan run command=s3cret", "plan");
    let log = world.cli("log");
    for part in ["write_file  ok", "workspace:write", "read_file  error", "denied: In plan mode"] {
        assert_has(&log, part);
    }
    assert!(!log.contains("s3cret"));
    let denied = world.cli("log --denied --json");
    assert!(denied.lines().count() == 2 && denied.contains(".env"), "{denied}");
}

#[test]
fn the_first_formats_of_the_lock_file_and_the_log_open() {
    let world = World::new();
    fs::create_dir_all(world.home.join("state/log")).unwrap();
    fs::write(world.home.join("state/log/older.jsonl"), include_str!("formats/log-1.jsonl")).unwrap();
    assert_has(
        &world.cli("log"),
        "2027-01-02T00:00:00Z  local via probe  read_file  error  3 ms  workspace:read\n    denied: ",
    );
    world.write("lock.json", include_str!("formats/lock-1.json"));
    world.write("words.wasm", component("words"));
    world.cli_fails("plugin add --lock lock.json", &format!("sha256:{} was expected", "ab".repeat(32)));
}

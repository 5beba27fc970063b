//! Dropping plugins in, granting them, and what they cannot do.

use std::fs;

use crate::harness::*;

fn has(client: &mut Client, tool: &str) -> bool {
    client.tools().iter().any(|name| name == tool)
}

fn list_changed(client: &mut Client) {
    client.wait_for(|message| message["method"] == "notifications/tools/list_changed");
}

#[test]
fn a_plugin_is_added_replaced_and_removed_with_no_restart() {
    let world = World::new();
    world.settings("plugins.greeter.hello = 'hi'");
    let (file, mut client) = (world.home.join("plugins/unruly.wasm"), world.serve());
    assert!(!has(&mut client, "unruly_fresh"));
    world.install("unruly");
    list_changed(&mut client);
    assert_eq!(client.ok("unruly_fresh", json!({})), "1");
    fs::write(&file, component("greeter")).unwrap();
    client.fails("unruly_fresh", json!({}), "no tool");
    assert_eq!(client.ok("greeter_hello", json!({})), "hi");
    list_changed(&mut client);
    fs::remove_file(&file).unwrap();
    list_changed(&mut client);
    client.fails("greeter_hello", json!({}), "no tool");
}

#[test]
fn a_plugin_that_asks_for_anything_is_held_until_granted() {
    let world = World::with(&[("f", "one two")]);
    world.install("words");
    let (count, mut client) = (json!({ "path": "f" }), world.serve());
    assert!(!has(&mut client, "words_count"));
    client.fails("words_count", count.clone(), "mitten plugin grant words");
    assert_has(&client.ok("capability_list", json!({})), "words is held");
    assert_has(&client.ok("status", json!({})), "words: held");
    assert_has(&world.run(&["plugin", "list"]).stdout, "words: held");
    let unconfirmed = world.run(&["plugin", "grant", "words"]);
    assert!(unconfirmed.code != 0 && unconfirmed.stdout.contains("Reads the file to count."));
    world.install_granted("words");
    assert_eq!(client.ok("words_count", count.clone()), "2");

    let beside = world.home.join("plugins/words.toml");
    fs::write(&beside, "name = 'words'\ncapabilities.workspace = { access = 'write', why = '' }").unwrap();
    client.fails("words_count", count.clone(), "is held");
    fs::remove_file(beside).unwrap();
    fs::write(world.home.join("plugins/words.wasm"), next_version("words")).unwrap();
    client.fails("words_count", count.clone(), "is held");
    world.install("words");
    client.ok("words_count", count.clone());
    assert_eq!(world.run(&["plugin", "revoke", "words"]).code, 0);
    client.fails("words_count", count, "is held");
}

#[test]
fn a_damaged_file_is_reported_and_breaks_nothing() {
    let world = World::new();
    world.install("unruly");
    let (whole, mut client) = (component("unruly"), world.serve());
    assert!(has(&mut client, "unruly_fresh"));
    for (name, bytes) in
        [("unruly", &whole[..whole.len() / 2]), ("core", b"\0asm\x01\0\0\0"), ("empty", b""), ("twin", &whole)]
    {
        fs::write(world.home.join(format!("plugins/z-{name}.wasm").replace("z-unruly", "unruly")), bytes).unwrap();
    }
    for mut client in [client, world.serve()] {
        assert_eq!(client.ok("unruly_fresh", json!({})), "1");
        let status = client.ok("status", json!({}));
        for cause in
            ["half copied", "previous version stays", "a core module", "z-empty.wasm", "another plugin is named unruly"]
        {
            assert_has(&status, cause);
        }
    }
}

#[test]
fn an_undeclared_import_refuses_the_load() {
    let world = World::new();
    world.install("words");
    world.install("unruly");
    fs::write(world.home.join("plugins/words.toml"), "name = 'words'").unwrap();
    let mut client = world.serve();
    assert!(!has(&mut client, "words_count") && has(&mut client, "unruly_fresh"));
    assert_has(
        &client.log(),
        "words.wasm: it imports mitten:plugin/workspace@0.1.0, but its manifest does not declare",
    );
}

#[test]
fn with_an_empty_cache_the_first_list_is_complete() {
    let world = World::new();
    fs::remove_file(world.home.join("cache/compiled")).unwrap();
    for n in 0..10 {
        fs::write(world.home.join(format!("plugins/p{n}.wasm")), component("unruly")).unwrap();
        fs::write(world.home.join(format!("plugins/p{n}.toml")), format!("\u{feff}name = 'p{n}'\r\n")).unwrap();
    }
    assert_eq!(world.run(&["tools"]).stdout.matches("_fresh").count(), 10);
    assert!(!world.home.join("cache/compiled").exists(), "listing compiled something");
    fs::remove_dir_all(world.home.join("cache")).unwrap();
    assert_eq!(world.serve().tools().iter().filter(|name| name.ends_with("_fresh")).count(), 10);
}

#[test]
fn a_damaged_or_unwritable_cache_only_costs_time() {
    let world = World::new();
    let compiled = world.home.join("cache/compiled");
    fs::remove_file(&compiled).unwrap();
    world.install("unruly");
    assert_eq!(world.run(&["call", "unruly_fresh"]).stdout, "1\n");
    fs::write(fs::read_dir(&compiled).unwrap().next().unwrap().unwrap().path(), "damaged").unwrap();
    assert_eq!(world.run(&["call", "unruly_fresh"]).stdout, "1\n");
    fs::remove_dir_all(world.home.join("cache")).unwrap();
    fs::write(world.home.join("cache"), "not a folder").unwrap();
    assert_eq!(world.run(&["call", "unruly_fresh"]).stdout, "1\n");
}

#[test]
fn a_plugin_hurts_only_its_own_call() {
    let world = World::with(&[("f", "fine")]);
    world.settings("[limits]\ntime_s = 3\nmemory_mb = 64");
    world.install("unruly");
    world.install_granted("probe");
    let mut client = world.serve();
    let cases = [
        ("unruly_spin", json!({}), "time limit of 3 s"),
        ("unruly_sleep", json!({ "seconds": 9999 }), "time limit of 3 s"),
        ("unruly_hog", json!({}), "memory limit of 64 MB"),
        ("unruly_recurse", json!({ "depth": 0 }), "stack exhausted"),
        ("unruly_crash", json!({}), "on purpose"),
        ("unruly_flood", json!({ "lines": 500_000 }), "output passed the limit"),
        ("probe_hoard", json!({ "path": "f" }), "open handles"),
    ];
    let ids: Vec<_> = cases.iter().map(|(tool, arguments, _)| client.begin(tool, arguments.clone())).collect();
    assert_has(&client.ok("read_file", json!({ "path": "f" })), "fine");
    for (id, (tool, _, cause)) in ids.into_iter().zip(cases) {
        let error = client.end(id).unwrap_err();
        assert_has(&error, &format!("The plugin {} failed", tool.split('_').next().unwrap()));
        assert_has(&error, cause);
    }
    assert_eq!(client.ok("unruly_fresh", json!({})), "1");
}

#[test]
fn a_plugin_with_no_grant_has_nothing() {
    let world = World::with(&[("f", "")]);
    world.install("unruly");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = world.serve();
    let seen = client
        .ok("unruly_look", json!({ "file": world.path("f"), "address": listener.local_addr().unwrap().to_string() }));
    assert_eq!(seen, "variables=0 read=false connected=false");
    assert_eq!(client.ok("unruly_shout", json!({})), "done");
    let log = client.log();
    assert!(log.matches("unruly: logged").count() == 100 && !log.contains(['\x1b']) && !log.contains("noise"), "{log}");
}

#[test]
fn a_resident_lives_on_until_it_traps() {
    let world = World::new();
    world.install("unruly");
    let mut client = world.serve();
    let mut counts = |tool| [(); 2].map(|()| client.ok(tool, json!({})));
    assert_eq!(
        (counts("unruly_fresh"), counts("unruly_remember")),
        (["1", "1"].map(String::from), ["1", "2"].map(String::from))
    );
    world.install("words");
    assert_has(&client.ok("status", json!({})), "words");
    assert_eq!(client.ok("unruly_remember", json!({})), "3");
    client.fails("unruly_remember", json!({ "crash": true }), "crashed");
    assert_eq!(client.ok("unruly_remember", json!({})), "1");
}

#[test]
fn a_plugin_calls_only_the_tools_that_it_named() {
    let world = World::with(&[("f", "")]);
    world.install_granted("probe");
    let mut client = world.serve();
    let read = json!({ "tool": "read_file", "args": { "path": "f" } });
    client.fails("probe_call", read.clone(), "probe has no grant to call read_file");
    client.fails(
        "probe_call",
        json!({ "tool": "batch", "args": { "calls": [read] } }),
        "probe has no grant to call read_file",
    );
    client.fails("probe_call", json!({ "tool": "probe_call", "args": read }), "within its own call");
}

#[test]
fn a_catalogue_follows_the_settings_and_is_made_once() {
    let world = World::new();
    world.install("greeter");
    world.settings("[plugins.greeter]\n'say.hi' = 'hi'");
    let mut client = world.serve();
    let tools = client.request("tools/list", json!({}));
    let tool = tools["result"]["tools"].as_array().unwrap().last().unwrap();
    assert_eq!(tool["name"], "greeter_say_hi");
    assert_eq!(tool["inputSchema"], json!({ "type": "object", "properties": { "times": { "type": "integer" } } }));
    assert_eq!(client.ok("greeter_say_hi", json!({ "times": "2" })), "hihi");
    assert!(client.log().contains("making the catalogue") && client.log().contains("greeter_broken is left out"));
    assert!(!world.run(&["tools"]).stderr.contains("making the catalogue"));
    world.settings("plugins.greeter.bye = 'bye'");
    assert_eq!(world.run(&["call", "greeter_bye"]).stdout, "bye\n");
}

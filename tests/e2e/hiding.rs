//! Hidden and protected paths, and modes, by every route.

use crate::harness::*;

const SECRET: &str = "s3cret";

#[test]
fn hidden_files_are_hidden_by_every_route() {
    let hidden = [
        ".env",
        "app/.ENV.local",
        "secrets/prod.key",
        ".ssh/config",
        "config/db.yml",
        "app/own.txt",
        "vault/a/b",
        "by-operator",
        "{{name}}.yml",
    ];
    let world = World::with(&[
        (".gitignore", "secrets/\n"),
        (".mittenignore", "\u{feff}/config/db.yml\r\nvault/\r\n!.env\r\n{{name}}.yml"),
        ("app/.mittenignore", "own.txt"),
        ("app/.env.example", "public"),
    ]);
    hidden.iter().for_each(|path| world.write(path, SECRET));
    world.link("alias", ".env");
    world.link("door", "vault");
    world.link(".aws", "app");
    world.settings(&format!("[workspace.{:?}]\nhide = ['by-operator']", world.root));
    world.install_granted("probe");
    let (before, mut client) = (world.tree(), world.serve());
    for path in hidden.into_iter().chain([
        "alias",
        "door/a/b",
        "app/../.env",
        "./app//own.txt",
        "app/missing.pem",
        ".aws/.env.example",
    ]) {
        client.fails("read_file", json!({ "path": path }), "is hidden");
        client.fails("search", json!({ "pattern": ".", "path": path }), "is hidden");
        client.fails("write_file", json!({ "path": path, "content": "" }), "is hidden");
        client.fails("probe_write", json!({ "path": path }), "is hidden");
        assert_has(&client.fails("probe_read", json!({ "path": path }), "is hidden"), "probe");
        for action in ["read", "stat"] {
            client.fails("probe_wasi", json!({ "action": action, "path": world.path(path) }), "not permitted");
        }
        if path != "alias" {
            client.fails("manage_files", json!({ "action": "copy", "path": path, "to": "leak" }), "is hidden");
            client.fails(
                "manage_files",
                json!({ "action": "move", "path": ".gitignore", "to": path, "overwrite": true }),
                "is hidden",
            );
        }
    }
    for action in ["move", "copy", "delete"] {
        let to = if action == "delete" { "" } else { "c2" };
        client.fails(
            "manage_files",
            json!({ "action": action, "path": "config", "to": to, "recursive": true }),
            "holds a hidden file",
        );
    }
    assert!(client.ok("search", json!({ "pattern": SECRET, "include_ignored": true })).starts_with("No matches"));
    let listing =
        ".gitignore\n.mittenignore\nalias (link)\napp/.env.example\napp/.mittenignore\nconfig/\ndoor (link)\nsecrets/";
    assert_eq!(client.ok("list_files", json!({ "include_ignored": true })), listing);
    assert_eq!(
        client.ok("probe_wasi", json!({ "action": "list", "path": world.path("app") })),
        ".env.example .mittenignore"
    );
    assert_eq!(world.tree(), before);
}

#[test]
fn preopens_are_read_only_and_end_at_the_workspace() {
    let world = World::with(&[("f", "inside"), ("../theirs", SECRET)]);
    world.link("absolute", world.path("f"));
    world.link("out", "../theirs");
    assert!(world.command("mkfifo").arg("pipe").status().unwrap().success());
    world.install_granted("probe");
    let mut client = world.serve();
    let mut wasi =
        |action: &str, path: &str| client.call("probe_wasi", json!({ "action": action, "path": world.path(path) }));
    assert_eq!(wasi("read", "absolute").unwrap(), "inside");
    assert_eq!(wasi("stat", "f").unwrap(), "6");
    assert_eq!(wasi("read_link", "out").unwrap(), "../theirs");
    for (action, path) in [
        ("read", "out"),
        ("read", "../theirs"),
        ("list", ".."),
        ("read", "pipe"),
        ("write", "f"),
        ("write", "g"),
        ("remove", "f"),
    ] {
        assert!(wasi(action, path).is_err(), "{action} {path}");
    }
    assert_has(&client.fails("probe_read", json!({ "path": "../theirs" }), "outside the workspace"), "probe");
    assert!(world.read("f") == "inside" && !world.path("g").exists());
}

#[test]
fn a_file_that_becomes_hidden_is_hidden_at_once_and_in_its_checkpoints() {
    let world = World::with(&[("sub/notes", SECRET)]);
    world.git("init -q");
    let (mut client, mut below) = (world.serve(), world.serve_with(&["--workspace", "sub"]));
    client.edit("sub/notes", "3", "e");
    world.write(".mittenignore", "notes");
    client.fails("read_file", json!({ "path": "sub/notes" }), "is hidden");
    below.fails("read_file", json!({ "path": "notes" }), "is hidden");
    client.fails("checkpoint", json!({ "action": "rewind" }), "is hidden");
    assert!(!client.ok("checkpoint", json!({ "action": "diff" })).contains(SECRET));
    world.write(".mittenignore", "[z-a]");
    client.fails("read_file", json!({ "path": "sub/notes" }), ".mittenignore");
}

#[test]
fn the_default_list_spares_what_is_public() {
    let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let world =
        World::with(&[("tests/test.key", "fixture"), ("tests/.ssh/id_rsa", "fixture"), ("changed.key", "fixture")]);
    world.commit_all();
    world.write("changed.key", SECRET);
    world.write("ca.pem", certificate);
    world.write("both.pem", format!("{certificate}-----BEGIN PRIVATE KEY-----\n"));
    world.write(".npmrc", "shown");
    world.settings(&format!("[workspace.{:?}]\nshow = ['.npmrc']", world.root));
    let mut client = world.serve();
    assert_eq!(client.ok("list_files", json!({})), ".npmrc\nca.pem\ntests/.ssh/id_rsa\ntests/test.key");
    client.ok("read_file", json!({ "paths": [".npmrc", "ca.pem", "tests/.ssh/id_rsa", "tests/test.key"] }));
    client.ok("manage_files", json!({ "action": "move", "path": "tests", "to": "moved" }));
    client.rewind();
    assert_eq!(world.read("tests/test.key"), "fixture");
}

#[test]
fn protected_paths_are_read_and_never_written() {
    let world = World::with(&[
        ("scripts/hook", "#!"),
        ("common.cfg", ""),
        ("conf/mcp.json", "{}"),
        ("plain/settings.json", "{}"),
    ]);
    world.commit_all();
    world.git("config core.hooksPath tools/hooks");
    world.git("config include.path ../common.cfg");
    world.git("init -q --bare bare");
    world.git("init -q nested");
    world.git("-C nested config core.hooksPath own-hooks");
    world.link(".git/hooks/pre-commit", "../../scripts/hook");
    world.link(".mcp.json", "conf/mcp.json");
    world.link("link", "plain");
    world.link("to-git", ".git");
    let (before, mut client) = (world.tree(), world.serve());
    client.ok("read_file", json!({ "paths": [".git/config", ".mcp.json"] }));
    for path in [
        ".git/config",
        "to-git/config",
        ".GIT/config",
        "sub/.git",
        "tools/hooks/pre-push",
        "scripts/hook",
        "common.cfg",
        "bare/config",
        "nested/own-hooks/x",
        "fake/HEAD",
        ".gitmodules",
        ".mittenignore",
        ".mcp.json",
        "conf/mcp.json",
        "app/.claude/settings.json",
        ".vscode/tasks.json",
    ] {
        client.fails("write_file", json!({ "path": path, "content": "x" }), "is protected");
    }
    for (path, to) in [("plain", ".claude"), ("link", ".claude"), ("link", "tools"), ("scripts", "elsewhere")] {
        client.fails("manage_files", json!({ "action": "move", "path": path, "to": to }), "is protected");
    }
    assert!(world.tree() == before);
    client.ok("write_file", json!({ "path": "tools/other", "content": "" }));
}

#[test]
fn mittens_own_folders_are_out_of_reach() {
    let world = World::new();
    world.settings("");
    let mut client = world.serve_with(&["--workspace", world.outside.to_str().unwrap()]);
    for path in ["home/config.toml", "home/plugins/evil.wasm", "home/state/grants.json", "home/cache/x"] {
        client.fails("write_file", json!({ "path": path, "content": "x" }), "is hidden");
    }
    client.fails("manage_files", json!({ "action": "move", "path": "home", "to": "away" }), "holds a hidden file");
    assert_has(&world.run(&["tools", "--workspace", "../home/plugins"]).stderr, "mitten's own folders");
}

#[test]
fn modes_hold_by_every_route() {
    let world = World::with(&[("f", "old")]);
    world.install_granted("probe");
    let write = json!({ "path": "f", "content": "new" });
    let routes = [
        ("write_file", write.clone()),
        ("capability_call", json!({ "tool": "write_file", "args": write })),
        ("batch", json!({ "calls": [{ "tool": "write_file", "args": write }] })),
        ("probe_call", json!({ "tool": "write_file", "args": write })),
        ("probe_write", json!({ "path": "f" })),
    ];
    for mode in ["chat", "plan", "review"] {
        let mut client = world.serve_with(&["--mode", mode]);
        routes
            .iter()
            .for_each(|(tool, arguments)| _ = client.fails(tool, arguments.clone(), &format!("In {mode} mode")));
        let (tools, reads) = (client.tools(), mode != "chat");
        assert!(!tools.contains(&"write_file".into()) && tools.contains(&"read_file".into()) == reads);
        assert_eq!(client.call("read_file", json!({ "path": "f" })).is_ok(), reads);
        assert_eq!(client.call("probe_wasi", json!({ "action": "read", "path": world.path("f") })).is_ok(), reads);
    }
    assert_eq!(world.read("f"), "old");
    let mut client = world.serve();
    for (tool, arguments) in routes {
        world.write("f", "old");
        client.ok(tool, arguments);
        assert_ne!(world.read("f"), "old");
    }
}

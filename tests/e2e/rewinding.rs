//! `checkpoint`.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;

#[test]
fn a_checkpoint_is_listed_shown_rewound_and_redone_across_restarts() {
    let world = World::with(&[("f", "old\n")]);
    let id = word_after(&world.serve().edit("f", "old", "new"), "Checkpoint ");
    let mut client = world.serve();
    let list = client.ok("checkpoint", json!({ "action": "list" }));
    assert!(list.starts_with(&id) && list.ends_with("edit f"), "{list}");
    assert_has(
        &client.ok("checkpoint", json!({ "action": "diff", "id": id })),
        "--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-old\n+new",
    );
    client.rewind();
    assert_eq!(world.read("f"), "old\n");
    client.rewind();
    assert_eq!(world.read("f"), "new\n");
    client.fails("checkpoint", json!({ "action": "rewind", "id": "../1" }), "no checkpoint");
}

#[test]
fn a_rewind_never_loses_a_hand_edit() {
    let world = World::new();
    let mut client = world.serve();
    client.ok(
        "apply_patch",
        json!({ "patch": "*** Begin Patch\n*** Add File: d/a\n+a\n*** Add File: d/b\n+b\n*** End Patch" }),
    );
    world.write("d/b", "mine");
    let before = world.tree();
    client.fails("checkpoint", json!({ "action": "rewind" }), ": d/b.");
    assert_eq!(world.tree(), before);
    world.write("d/b", "b\n");
    world.write("d/c", "mine");
    assert_has(&client.rewind(), "d stays");
    assert_eq!(world.tree().into_keys().collect::<Vec<_>>(), ["d", "d/c"]);
}

#[test]
fn each_caller_rewinds_its_own() {
    let world = World::with(&[("a", "0"), ("b", "0"), ("c", "0")]);
    let (mut one, mut other) = (world.serve(), world.serve());
    let first = word_after(&one.edit("a", "0", "1"), "Checkpoint ");
    other.fails("checkpoint", json!({ "action": "rewind" }), "no checkpoint");
    one.edit("c", "0", "1");
    other.edit("b", "0", "1");
    let state = || ["a", "b", "c"].map(|path| world.read(path)).concat();
    one.ok("checkpoint", json!({ "action": "rewind", "id": first, "only": true }));
    assert_eq!(state(), "011");
    other.rewind();
    assert_eq!(state(), "001");
    other.rewind();
    drop(other);
    one.ok("checkpoint", json!({ "action": "rewind", "id": first }));
    assert_eq!(state(), "010");
}

#[test]
fn checkpoints_keep_to_their_budget() {
    let world = World::with(&[("big/a", &"a".repeat(700_000)), ("big/b", &"b".repeat(700_000))]);
    world.settings("limits.checkpoints_mb = 1");
    let (before, mut client) = (world.tree(), world.serve());
    client.fails(
        "manage_files",
        json!({ "action": "delete", "path": "big", "recursive": true }),
        "more than can be checkpointed",
    );
    client.ok("manage_files", json!({ "action": "move", "path": "big", "to": "moved" }));
    client.rewind();
    assert!(world.tree() == before);
    (0..20).for_each(|n| _ = client.ok("write_file", json!({ "path": "f", "content": n.to_string().repeat(100_000) })));
    let store = fs::read_dir(world.home.join("state/checkpoints")).unwrap().next().unwrap().unwrap().path();
    let sizes: Vec<_> = fs::read_dir(store).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).collect();
    assert!(sizes.len() == 2 && sizes.iter().sum::<u64>() <= 1 << 20, "{sizes:?}");
}

#[test]
fn the_first_stored_formats_still_open() {
    let world = World::with(&[("f", "new")]);
    let mut client = world.serve();
    let id = word_after(&client.ok("manage_files", json!({ "action": "mkdir", "path": "d" })), "Checkpoint ");
    let store = fs::read_dir(world.home.join("state/checkpoints")).unwrap().next().unwrap().unwrap().path();
    fs::write(store.join("1"), include_str!("formats/checkpoint-1").trim_end()).unwrap();
    client.ok("checkpoint", json!({ "action": "rewind", "id": id }));
    assert_eq!(
        (world.read("f"), world.mode("f"), fs::read_link(world.path("l")).unwrap()),
        ("old".into(), 0o640, "f".into())
    );
    world.install("words");
    let listed: Value = serde_json::from_str(&world.run(&["plugin", "list", "--json"]).stdout).unwrap();
    let digest = listed["plugins"].as_array().unwrap().last().unwrap()["sha256"].as_str().unwrap();
    fs::write(world.home.join("state/grants.json"), include_str!("formats/grants-1.json").replace("DIGEST", digest))
        .unwrap();
    assert_eq!(client.ok("words_count", json!({ "path": "f" })), "1");
    fs::write(world.home.join("state/allowed.json"), include_str!("formats/allowed-1.json")).unwrap();
    assert_eq!(world.run(&["allow", "--list"]).stdout, "'*.example.com'\nlocalhost:5432\n--file /srv/data\n");
}

/// A call that fails changes nothing, and rewinding the first of any series restores the start.
#[test]
fn any_series_of_changes_rewinds_exactly() {
    let path = || prop::sample::select(&["a", "b", "d", "a/x", "d/x", "d/e", "d/e/y", "link"][..]);
    let action = prop::sample::select(&["move", "copy", "delete", "mkdir", "write"][..]);
    let series = prop::collection::vec((action, path(), path(), 0..3), 1..10);
    let world = World::with(&[("a", "0"), ("d/x", "0"), ("d/e/y", "y")]);
    world.link("link", "d/x");
    world.chmod("a", 0o700);
    let (start, client) = (world.tree(), std::cell::RefCell::new(world.serve()));
    let config = Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&series, |series| {
        let (mut client, mut first) = (client.borrow_mut(), None);
        for (action, path, to, content) in series {
            let (before, to) = (world.tree(), if matches!(action, "move" | "copy") { to } else { "" });
            let result = match action {
                "write" => client.call("write_file", json!({ "path": path, "content": content })),
                _ => client.call(
                    "manage_files",
                    json!({ "action": action, "path": path, "to": to, "recursive": true, "overwrite": true }),
                ),
            };
            match result {
                Ok(text) if text.contains("Checkpoint ") => _ = first.get_or_insert(word_after(&text, "Checkpoint ")),
                _ => prop_assert_eq!(world.tree(), before),
            }
        }
        if let Some(id) = first {
            client.ok("checkpoint", json!({ "action": "rewind", "id": id }));
        }
        prop_assert_eq!(&world.tree(), &start);
        Ok(())
    });
    outcome.unwrap();
}

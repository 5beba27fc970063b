//! Change sets under SIGKILL and on a full disk.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use crate::harness::*;

const FILES: usize = 12;

/// The patch that takes the workspace from one generation to the next: edits, a move between
/// folders, an addition and a deletion.
fn patch(from: usize) -> Value {
    let to = from + 1;
    let edits: String =
        (0..FILES).map(|n| format!("*** Update File: d{}/f{n}\n@@\n-{n} at {from}\n+{n} at {to}\n", n % 3)).collect();
    let rest = format!(
        "*** Update File: moving{from}\n*** Move to: moving{to}\n*** Delete File: only{from}\n*** Add File: only{to}\n+{to}\n"
    );
    json!({ "patch": format!("*** Begin Patch\n{edits}{rest}*** End Patch") })
}

fn files_at(generation: usize) -> BTreeMap<String, String> {
    let edited = (0..FILES).map(|n| (format!("d{}/f{n}", n % 3), format!("{n} at {generation}\n")));
    edited
        .chain([
            (format!("moving{generation}"), "moved".into()),
            (format!("only{generation}"), format!("{generation}\n")),
        ])
        .collect()
}

fn files(world: &World) -> BTreeMap<String, String> {
    world
        .tree()
        .into_keys()
        .filter(|path| world.path(path).is_file())
        .map(|path| (world.read(&path), path))
        .map(|(text, path)| (path, text))
        .collect()
}

fn first_generation() -> World {
    let world = World::new();
    files_at(0).iter().for_each(|(path, text)| world.write(path, text));
    world
}

/// Starts a patch, and kills the server once `due` says so. At the latest, that is when it has landed.
fn kill_during_patch(world: &World, client: &mut Client, from: usize, mut due: impl FnMut() -> bool) {
    client.begin("apply_patch", patch(from));
    while !due() && !world.path(&format!("only{}", from + 1)).exists() {
        std::thread::yield_now();
    }
    client.child.kill().unwrap();
    client.child.wait().unwrap();
}

#[test]
fn after_any_kill_each_change_set_is_whole_or_absent() {
    let world = first_generation();
    let (mut generation, mut torn, mut client) = (0, 0, world.serve());
    for round in 0..200 {
        let started = Instant::now();
        client.ok("apply_patch", patch(generation));
        generation += 1;
        // Half of the kills are spread over a patch's time, and half aim at its renames.
        let (delay, started) = (started.elapsed() * (round % 20) / 40, Instant::now());
        let first_step = world.path(&format!("only{generation}"));
        kill_during_patch(&world, &mut client, generation, || {
            if round % 2 == 0 { started.elapsed() > delay } else { !first_step.exists() }
        });
        torn += usize::from(![files_at(generation), files_at(generation + 1)].contains(&files(&world)));
        client = world.serve();
        generation += usize::from(files(&world) != files_at(generation));
        assert_eq!(files(&world), files_at(generation), "round {round}");
    }
    assert!(torn > 0, "no kill came in mid-patch, so nothing was tested");
    println!("{torn} of 200 kills left something to recover");
}

#[test]
fn recovery_keeps_a_hand_edit_and_says_so() {
    let world = first_generation();
    let mut generation = 0;
    eventually(|| {
        let first_step = world.path(&format!("only{generation}"));
        kill_during_patch(&world, &mut world.serve(), generation, || !first_step.exists());
        let landed = files(&world) == files_at(generation + 1);
        generation += usize::from(landed);
        !landed
    });
    world.write("d0/f0", "by hand");
    let mut client = world.serve();
    let result = client.ok("list_files", json!({}));
    let aside = format!("d0/f0.before-{}", word_after(&result, "is kept as d0/f0.before-"));
    assert_has(&client.log(), &aside);
    let mut expected = files_at(generation);
    let original = expected.insert("d0/f0".into(), "by hand".into()).unwrap();
    expected.insert(aside, original);
    assert_eq!(files(&world), expected);
}

#[test]
fn a_write_that_the_disk_refuses_loses_nothing() {
    let world = World::with(&[("a", "old\n")]);
    let mut limited = world.command("sh");
    limited.args(["-c", "ulimit -f 200; exec \"$0\" stdio", env!("CARGO_BIN_EXE_mitten")]);
    let (before, mut client) = (world.tree(), Client::start(&mut limited).initialized());
    let patch = format!(
        "*** Begin Patch\n*** Update File: a\n-old\n+new\n*** Add File: b\n+{}\n*** End Patch",
        "x".repeat(500_000)
    );
    client.fails("apply_patch", json!({ "patch": patch }), "Nothing was changed");
    assert_eq!(world.tree(), before);
    client.edit("a", "old", "new");
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_full_disk_loses_nothing() {
    for full in ["project", "home/state"] {
        let world = World::new();
        fs::create_dir(world.home.join("state")).unwrap();
        let script = "mount -t tmpfs -o size=256k none \"$1\" && cd \"$PWD\" && echo old > a && exec \"$0\" stdio";
        let mut unshare = world.command("unshare");
        unshare.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_mitten")]).arg(world.outside.join(full));
        let mut client = Client::start(&mut unshare).initialized();
        client.fails("write_file", json!({ "path": "a", "content": "x".repeat(500_000) }), "the disk is full");
        assert_eq!(client.ok("list_files", json!({})), "a");
        // This fits only if the failed write left nothing behind.
        client.edit("a", "old", &"x".repeat(200_000));
    }
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_full_disk_refuses_a_task_and_keeps_the_others() {
    let world = World::new();
    fs::create_dir(world.home.join("state")).unwrap();
    let mut unshare = world.command("unshare");
    let script = "mount -t tmpfs -o size=1m none \"$1\" && exec \"$0\" stdio";
    unshare.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_mitten")]).arg(world.home.join("state"));
    let mut client = Client::start(&mut unshare).initialized();
    let task = json!({ "objective": "x".repeat(10_000) });
    let accepted = std::iter::from_fn(|| client.call("task_submit", task.clone()).ok()).count();
    client.fails("task_submit", task, "disk is full. Nothing was recorded");
    assert!(accepted > 0 && client.task("stats", json!({}))["total"] == accepted);
}

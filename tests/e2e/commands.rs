//! `run` and `process`. They run with no sandbox where that makes no difference, so that they pass on any machine.

use std::fs;

use crate::harness::*;

fn unconfined(settings: &str) -> World {
    let world = World::new();
    world.settings(&format!("[commands]\nsandbox = 'off'\n{settings}"));
    world
}

/// Whether any process has this on its command line.
pub(crate) fn is_running(marker: &str) -> bool {
    let has_marker = |entry: fs::DirEntry| {
        fs::read(entry.path().join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    };
    fs::read_dir("/proc").unwrap().flatten().any(has_marker)
}

/// A time to sleep that no other test uses.
pub(crate) fn marker(world: &World) -> String {
    format!("900.{}", std::os::unix::fs::MetadataExt::ino(&world.root.metadata().unwrap()))
}

/// The same checks run in the sandbox too.
pub(crate) fn check_no_process_is_left(world: &World) {
    let marker = marker(world);
    let stubborn = format!("(setsid sleep {marker} &); trap '' TERM; sleep {marker} & echo ready; sleep {marker}");
    let mut client = world.serve();
    let timed_out = client.fails("run", json!({ "command": stubborn, "timeout_s": 1 }), "timed out after 1 s");
    assert!(timed_out.starts_with("exit 137") && !is_running(&marker), "{timed_out}");
    let id = client.job(&stubborn);
    assert!(client.ok("process", json!({ "action": "stop", "id": id })).contains("stopped") && !is_running(&marker));
    let call = client.begin("run", json!({ "command": stubborn }));
    eventually(|| is_running(&format!("sleep\0{marker}")));
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually(|| !is_running(&marker));
    client.job(&stubborn);
    assert!(client.close() == Some(0) && !is_running(&marker));
    let mut client = world.serve();
    client.job(&stubborn);
    drop(client);
    eventually(|| !is_running(&marker));
}

#[test]
fn no_process_outlives_a_timeout_a_stop_a_cancellation_or_the_server() {
    check_no_process_is_left(&unconfined(""));
}

#[test]
fn a_command_gives_its_exit_code_and_output() {
    let world = unconfined("");
    world.write("sub/f", "");
    let mut client = world.serve();
    let arguments =
        json!({ "command": "ls; cat; echo $N >&2; exit 3", "cwd": "sub", "env": { "N": 7 }, "stdin": "in\n" });
    let failed = client.call("run", arguments).unwrap_err();
    assert!(failed.starts_with("exit 3 ") && failed.ends_with(")\nf\nin\n7"), "{failed}");
    let again = client.fails("process", json!({ "action": "read", "id": word_after(&failed, "id=") }), "\nf\nin\n7");
    assert!(again.starts_with("exit 3 "));
    assert_eq!(client.sh("cat; printf '\\033[31mred\\033[0m 1%%\\r99%%\\n'"), "99%");
    assert_has(&client.sh("head -c 9000 /dev/urandom"), "9000 bytes of binary output");
    assert_eq!(client.sh("printf 'a\\nx\\0\\1\\nb'"), "a\n[4 bytes of binary data]\nb");
    assert!(client.sh_fails("kill -SEGV $$").starts_with("exit 139"));
    assert_has(&client.ok("process", json!({ "action": "list" })), "kill -SEGV");
}

#[test]
fn bad_input_is_a_clear_error() {
    let world = unconfined("");
    let (mut client, mut other) = (world.serve(), world.serve());
    client.fails("run", json!({ "command": "no-such-program" }), "exit 127");
    client.fails("run", json!({ "command": "true", "cwd": "gone" }), "gone does not exist");
    client.fails("run", json!({ "command": "true", "cwd": ".." }), "outside the workspace");
    client.fails("run", json!({ "command": "true", "env": { "A=B": "" } }), "name of a variable");
    client.fails("run", json!({ "command": "ls", "env": { "PATH": "/none" } }), "ls: command not found");
    client.fails("run", json!({ "command": format!(": {}", "x".repeat(3 << 20)) }), "too long");
    let id = client.job("echo ready; sleep 99");
    other.fails("process", json!({ "action": "stop", "id": id }), "no process");
    client.fails("process", json!({ "action": "write", "id": id, "input": "x" }), "input is closed");
    client.fails("process", json!({ "action": "read", "id": id, "screen": true }), "pty=true");
    client.fails("process", json!({ "action": "read", "id": id, "grep": "(" }), "pattern cannot be used");
    for mode in ["chat", "plan", "review"] {
        let mut client = world.serve_with(&["--mode", mode]);
        client.fails(
            "capability_call",
            json!({ "tool": "run", "args": { "command": "touch ran" } }),
            &format!("In {mode} mode"),
        );
        assert!(!client.tools().contains(&"run".into()) && !world.path("ran").exists());
    }
}

#[test]
fn a_plugin_runs_only_its_own_programs_and_reaches_only_its_own_processes() {
    let world = unconfined("");
    world.install_granted("probe");
    let mut client = world.serve();
    assert_eq!(client.ok("probe_start", json!({ "program": "echo" })), "hello\n");
    client.fails("probe_start", json!({ "program": "bash" }), "no grant to run bash");
    let id = client.job("echo ready; sleep 99");
    client.fails("probe_stop", json!({ "id": id }), "no process");
}

#[test]
fn a_flood_keeps_its_head_and_true_tail_in_bounded_memory() {
    let world = unconfined("");
    let mut client = world.serve();
    let result = client.ok("run", json!({ "command": "seq 20000000" }));
    assert!(
        result.len() <= 16_000 && result.contains(")\n1\n2\n") && result.ends_with("\n19999999\n20000000"),
        "{result:.200}"
    );
    let id = word_after(&result, "id=");
    let next = word_after(&result, "from_line=");
    assert_has(
        &client.ok("process", json!({ "action": "read", "id": id, "from_line": next })),
        &format!(")\n{next}\n"),
    );
    let found = client.ok("process", json!({ "action": "read", "id": id, "grep": "^(77|9000000|19000000)$" }));
    assert!(found.contains("\n77:77\n[The output from here") && found.ends_with("\n19000000:19000000"), "{found}");
    assert!(client.sh("head -c 50000000 /dev/zero | tr '\\0' x; echo end").ends_with("xxend"));
    assert!(client.peak_mb().is_none_or(|peak| peak < 150));
}

#[test]
fn a_job_is_written_to_waited_on_and_read_in_steps() {
    let world = unconfined("");
    let mut client = world.serve();
    let started =
        client.ok("run", json!({ "command": "while read line; do echo got $line; done; echo bye", "wait_s": 0 }));
    let id = word_after(&started, "running id=");
    let mut write = |input: &str, eof: bool| {
        client.ok("process", json!({ "action": "write", "id": id, "input": input, "eof": eof, "wait_s": 45 }))
    };
    assert!(write("a\n", false).ends_with("waiting for input)\ngot a"));
    let last = write("b\n", true);
    assert!(last.starts_with("exit 0") && last.ends_with(")\ngot b\nbye"), "{last}");
    let left = client.ok("run", json!({ "command": "(sleep 0.3; echo late; sleep 99) &" }));
    assert!(left.starts_with("exit 0") && left.contains("still running"), "{left}");
    assert_has(
        &client.ok("process", json!({ "action": "read", "id": word_after(&left, "id="), "wait_for": "late" })),
        "late",
    );
}

#[test]
fn what_a_command_leaves_running_can_be_waited_for() {
    let world = unconfined("");
    let mut client = world.serve();
    let id = word_after(&client.ok("run", json!({ "command": "(sleep 0.5; echo late) &" })), "id=");
    assert!(client.ok("process", json!({ "action": "read", "id": id, "wait_s": 45 })).ends_with("s)\nlate"));
}

#[test]
fn a_terminal_says_when_it_wants_input_and_shows_its_screen() {
    let world = unconfined("");
    let mut client = world.serve();
    let dots = client.ok("run", json!({ "command": "printf 'test ... > '; sleep 1; printf .", "pty": true }));
    assert!(dots.starts_with("exit 0"), "{dots}");
    let asking = client.ok(
        "run",
        json!({ "command": "read -p 'name? ' n; stty size; printf '\\033[5;3Hhi %s' $n; read", "pty": true }),
    );
    assert!(asking.ends_with("waiting for input)\nname? "), "{asking}");
    let id = word_after(&asking, "id=");
    client.ok("process", json!({ "action": "resize", "id": id, "rows": 10, "cols": 40 }));
    let screen = client
        .ok("process", json!({ "action": "write", "id": id, "input": "Ada\n", "screen": true, "wait_for": "hi Ada" }));
    assert!(screen.ends_with("[screen 40x10, cursor at row 5 column 9]\nname? Ada\n10 40\n\n\n  hi Ada"), "{screen}");
    client.fails("process", json!({ "action": "write", "id": id, "input": "\u{3}", "wait_for": "never" }), "exit 130");
}

#[test]
fn git_waits_for_no_pager_or_editor() {
    let world = unconfined("");
    world.write("f", "line\n".repeat(500));
    world.commit_all();
    let mut client = world.serve();
    assert!(client.ok("run", json!({ "command": "git log -p", "pty": true })).starts_with("exit 0"));
    let commit = "echo x > f; git -c user.name=t -c user.email=t@example.com commit -a";
    client.fails("run", json!({ "command": commit, "pty": true }), "empty commit message");
}

#[test]
fn a_command_is_held_to_its_limits() {
    let world = unconfined("memory_mb = 64\nmax_processes = 20");
    let mut client = world.serve();
    client.fails(
        "run",
        json!({ "command": "x=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 99" }),
        "memory limit of 64 MB",
    );
    client.fails("run", json!({ "command": "for i in $(seq 40); do sleep 99 & done; wait" }), "limit of 20 processes");
}

#[test]
fn busy_commands_queue_across_servers_and_idle_ones_hold_no_slot() {
    let world = unconfined("slots = 2");
    let (mut one, mut other) = (world.serve(), world.serve());
    let heavy = |command: &str| json!({ "command": format!(": make; {command}"), "wait_s": 0 });
    let busy = word_after(&one.ok("run", heavy("while :; do :; done")), "id=");
    let answers: Vec<_> = (0..50).map(|_| other.call("run", heavy("echo >> ran; sleep 99"))).collect();
    assert_eq!(answers.iter().filter(|answer| answer.as_ref().is_ok_and(|text| text.contains("queued"))).count(), 48);
    assert_has(answers[49].as_ref().unwrap_err(), "Retry in");
    assert_has(&one.ok("status", json!({})), "2 of 4 slots in use, 48 queued");
    assert!(other.sh("echo light") == "light" && !world.path("ran").exists());
    one.ok("process", json!({ "action": "stop", "id": busy }));
    eventually(|| fs::read(world.path("ran")).is_ok_and(|lines| lines.len() >= 3));
}

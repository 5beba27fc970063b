//! The command line and the settings.

use crate::harness::*;

#[test]
fn call_runs_one_tool_and_its_exit_code_says_how_it_went() {
    let world = World::with(&[("f", "a=1\nb\n")]);
    let read = world.run(&["call", "read_file", "path=f", "--args", r#"{"end_line":1}"#]);
    assert!(read.code == 0 && read.stdout.ends_with(")\n1\ta=1\n"), "{}", read.stdout);
    assert_eq!(world.run(&["call", "edit_file", "path=f", "old_text=a=1", "new_text="]).code, 0);
    assert_eq!(world.read("f"), "\nb\n");
    assert_eq!(world.run(&["call", "checkpoint", "action=rewind"]).code, 0);
    assert_eq!(world.read("f"), "a=1\nb\n");
    assert_eq!(world.run(&["call", "read_file", "path=gone"]).code, 1);
    assert_eq!(world.run(&["call", "read_file", "f"]).code, 2);
    let tools: Value = serde_json::from_str(&world.run(&["tools", "--json"]).stdout).unwrap();
    assert_eq!(tools[0]["name"], "read_file");
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let world = World::with(&[("../other/f", "")]);
    world.settings("\u{feff}mode = 'chat'\r\nworkspaces = ['~/other']\r\n");
    let status = |variables: &[(&str, &str)], flags: &[&str]| {
        Ran::of(world.mitten(&["call", "status"]).args(flags).envs(variables.to_vec())).stdout
    };
    assert_has(&status(&[], &[]), "in chat mode");
    assert_has(
        &status(&[("MITTEN_MODE", "plan")], &[]),
        &format!("in plan mode\nworkspace {}/other\n", world.outside.display()),
    );
    let overridden = status(
        &[("MITTEN_MODE", "plan"), ("MITTEN_WORKSPACE", "."), ("MITTEN_LIMITS_TIME_S", "7")],
        &["--mode", "review"],
    );
    assert!(
        overridden.contains(&format!("in review mode\nworkspace {}\n", world.root.display()))
            && overridden.contains("7 s")
    );
}

#[test]
fn a_bad_start_is_refused_with_its_cause() {
    let world = World::with(&[("sub/f", "")]);
    let refused = |ran: Ran, cause: &str| {
        assert!(ran.code == 2 && ran.stdout.is_empty());
        assert_has(&ran.stderr, cause);
    };
    for folder in [world.outside.to_str().unwrap(), "/"] {
        refused(Ran::of(world.mitten(&["stdio"]).current_dir(folder)), "--workspace");
    }
    refused(world.run(&["stdio", "--workspace", "gone"]), "the workspace gone");
    refused(world.run(&["stdio", "--workspace", ".", "--workspace", "sub"]), "overlap");
    world.settings("# mine\nmod = 'plan'");
    refused(world.run(&["stdio"]), "config.toml: line 2: unknown key `mod`; the nearest known key is `mode`");
}

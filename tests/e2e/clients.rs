//! The official MCP clients, on a clone of this repository. `tests/with-programs` installs them.

use crate::harness::*;

fn cloned() -> World {
    let world = World::new();
    assert!(
        world
            .command("git")
            .args(["-c", "safe.directory=*", "clone", "-q"])
            .arg(repository())
            .arg(".")
            .status()
            .unwrap()
            .success()
    );
    world
}

#[test]
#[ignore = "needs Node.js and the packages in tests/package.json"]
fn the_typescript_sdk_lists_searches_reads_edits_and_rewinds() {
    let world = cloned();
    let ran = Ran::of(
        world.command("node").arg(repository().join("tests/e2e/session.mjs")).arg(env!("CARGO_BIN_EXE_mitten")),
    );
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
    assert_eq!(world.git("status --porcelain"), "");
}

#[test]
#[ignore = "needs Node.js and the packages in tests/package.json"]
fn the_inspector_lists_searches_reads_edits_and_rewinds() {
    let world = cloned();
    let inspect = |arguments: &str| {
        let mut inspector = world.command(repository().join("tests/node_modules/.bin/mcp-inspector"));
        inspector
            .args(["--cli", env!("CARGO_BIN_EXE_mitten"), "stdio", "-e"])
            .arg(format!("MITTEN_HOME={}", world.home.display()));
        let ran = Ran::of(inspector.args(arguments.split(' ')));
        assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    };
    let call = |tool: &str, arguments: &str| {
        inspect(&format!("--method tools/call --tool-name {tool} --tool-arg {arguments}"))
    };
    assert_has(&inspect("--method tools/list"), "apply_patch");
    assert_has(&call("list_files", "glob=*.toml"), "host/Cargo.toml");
    assert_has(&call("search", "pattern=^resolver"), "Cargo.toml");
    assert_has(&call("read_file", "path=Cargo.toml end_line=2"), "resolver");
    call("edit_file", "path=Cargo.toml old_text=resolver new_text=solver");
    assert_eq!(world.git("status --porcelain"), " M Cargo.toml\n");
    call("checkpoint", "action=rewind");
    assert_eq!(world.git("status --porcelain"), "");
}

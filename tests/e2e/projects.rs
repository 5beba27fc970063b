//! A normal day's work in the sandbox, with the real user's toolchains and registries.

use std::fs;

use crate::harness::*;

fn as_user(world: &World, arguments: &[&str]) -> std::process::Command {
    let mut command = world.mitten(arguments);
    command.envs(std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("MITTEN_")));
    command
}

/// A server whose user has accepted what `mitten allow` offers.
fn serve(world: &World) -> Client {
    let allowed = Ran::of(&mut as_user(world, &["allow", "--yes"]));
    assert_eq!(allowed.code, 0, "{}", allowed.stderr);
    Client::start(&mut as_user(world, &["stdio"])).initialized()
}

/// The failures that the result of a failing command leads with.
#[track_caller]
fn leading_failures(client: &mut Client, command: &str) -> String {
    let result = client.sh_fails(command);
    let body = result.split_once('\n').unwrap().1;
    assert!(body.starts_with("Failures"), "{result}");
    body.split("\n\nOutput:").next().unwrap().into()
}

#[test]
#[ignore = "needs user namespaces, and cargo's registry"]
fn a_rust_project_installs_builds_and_tests() {
    let world = World::with(&[
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n[dependencies]\nroman = '=0.2.1'"),
        ("src/lib.rs", "#[test]\nfn numerals() { assert_eq!(roman::to(4).unwrap(), \"IV\") }"),
    ]);
    let mut client = serve(&world);
    assert_has(&client.sh("cargo test"), "1 passed");
    client.edit("src/lib.rs", "IV", "VI");
    assert_has(&leading_failures(&mut client, "cargo test --offline"), "src/lib.rs:2");
    client.edit("src/lib.rs", "roman::to", "roman::too");
    assert_has(&leading_failures(&mut client, "cargo test --offline"), "error[E0425]");
}

#[test]
#[ignore = "needs user namespaces, python3 with venv, and pip's registry"]
fn a_python_project_installs_and_tests() {
    let world = World::with(&[
        (
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['pytest', 'certifi']",
        ),
        ("test_app.py", "import certifi\n\ndef test_bundle():\n    assert 'BEGIN CERTIFICATE' in certifi.contents()\n"),
    ]);
    let mut client = serve(&world);
    client.sh("python3 -m venv tools && tools/bin/pip install -q uv");
    assert_has(&client.sh("tools/bin/uv run pytest test_app.py"), "1 passed");
    client.edit("test_app.py", "' in", "' not in");
    assert_has(
        &leading_failures(&mut client, "rm -r .venv && tools/bin/uv run --offline pytest test_app.py"),
        "FAILED test_app.py::test_bundle",
    );
}

#[test]
#[ignore = "needs user namespaces, npm, and its registry"]
fn a_node_project_installs_builds_and_tests() {
    let test = "test('adds', () => { expect(1 + 1).toBe(2) })";
    let world = World::with(&[
        ("package.json", "{}"),
        ("tsconfig.json", r#"{ "compilerOptions": { "types": [] } }"#),
        ("a.test.js", test),
        ("a.ts", "export const n: number = 1;"),
    ]);
    let mut client = serve(&world);
    client.sh("npm install -D vitest@3 jest@29 typescript@5");
    // Packages ship test keys and editor settings, which must not get in the way of removing them.
    ["server.key", ".vscode/tasks.json"].iter().for_each(|path| world.write(&format!("node_modules/jest/{path}"), ""));
    client.sh("npm ci --prefer-offline && npx tsc --noEmit && npx vitest run --globals && npx jest");
    client.edit("a.test.js", "toBe(2)", "toBe(3)");
    client.edit("a.ts", "1", "'1'");
    assert_has(&leading_failures(&mut client, "npx vitest run --globals"), "expected 2 to be 3");
    assert_has(&leading_failures(&mut client, "npx jest"), "● adds");
    assert_has(&leading_failures(&mut client, "seq 9; npx tsc --noEmit"), "error TS2322");
}

#[test]
#[ignore = "needs user namespaces, go and java"]
fn go_and_java_run_within_the_limits() {
    let world = World::with(&[
        ("go.mod", "module app\n"),
        ("a_test.go", "package app\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {\n\tt.Log(\"ran\")\n}\n"),
        ("Main.java", "class Main { public static void main(String[] a) { System.out.println(6 * 7); } }"),
    ]);
    world.settings("commands.memory_mb = 1024");
    let mut client = serve(&world);
    assert!(client.sh("go vet && go test && java Main.java").ends_with("42"));
    client.edit("a_test.go", "Log", "Fatal");
    assert_has(&leading_failures(&mut client, "seq 9; go test"), "a_test.go:6: ran");
}

#[test]
#[ignore = "needs user namespaces, python3, gdb, cc and vi"]
fn python_gdb_and_vi_are_driven_over_a_terminal() {
    let world = World::with(&[("a.c", "int main(void) {\n  int answer = 6 * 7;\n  return answer;\n}\n")]);
    let mut client = serve(&world);
    let mut drive = |command: &str, steps: &[(&str, &str)]| {
        let opened = client.ok("run", json!({ "command": command, "pty": true }));
        assert_has(&opened, "waiting for input");
        for (input, expected) in steps {
            let arguments =
                json!({ "action": "write", "id": word_after(&opened, "id="), "input": input, "wait_s": 45 });
            assert_has(&client.ok("process", arguments), expected);
        }
    };
    drive("python3 -q", &[("import time; time.sleep(1); 6 * 7\n", "\n42\n"), ("\u{4}", "exit 0")]);
    drive(
        "cc -g a.c && gdb -q a.out",
        &[
            ("break 3\n", "Breakpoint 1"),
            ("run\n", "return answer"),
            ("print answer\n", "= 42"),
            ("quit\n", "y or n"),
            ("y\n", "exit 0"),
        ],
    );
    drive("vi a.c", &[("Go// edited", "}\n// edited"), ("\u{1b}:1s/void//\n", "int main() {"), (":wq\n", "exit 0")]);
    assert!(fs::read_to_string(world.path("a.c")).unwrap().starts_with("int main() {"));
}

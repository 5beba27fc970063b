//! From an empty folder to a tool in a running server, in each language.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use crate::harness::*;

/// With the real user's toolchains and registries.
fn as_author(world: &World, words: &str) -> Command {
    let mut command = Command::new(program());
    command.args(words.split(' ')).current_dir(&world.root).env("MITTEN_HOME", &world.home);
    command.env("CARGO_TARGET_DIR", scratch("authoring"));
    command
}

/// `more` is `source` with tools added, which fail on the line that holds `boom`, count a file's letters, and fetch.
fn author(language: &str, source: &str, more: impl Fn(String) -> String) {
    let (world, (port, _requests)) = (World::with(&[("f", "four")]), listen(|_| response("200 OK", b"served")));
    let (other, _strays) = listen(|_| Vec::new());
    fs::create_dir_all(scratch("toolchains")).unwrap();
    symlink(scratch("toolchains"), world.home.join("cache/toolchains")).unwrap();
    world.settings(&format!("network.allow_private = ['127.0.0.1:{port}']"));
    let mut client = world.serve();
    world.cli(&format!("plugin new my-tool --lang {language}"));
    Ran::of(&mut as_author(&world, "plugin add my-tool")).ok();
    assert_eq!(client.ok("my-tool_greet", json!({ "name": "Ada" })), "Hello, Ada!");
    // The other languages take long to compile, and testing and watching are the same for them.
    if language == "rust" {
        assert_has(&Ran::of(&mut as_author(&world, "plugin test my-tool")).ok(), "1 passed, 0 failed");
        world.write("my-tool/tests.toml", "[[case]]\ntool = 'greet'\nargs.name = 'Ada'\ncontains = 'Bye'");
        assert_eq!(Ran::of(&mut as_author(&world, "plugin test my-tool")).code, 1);
    }

    let http = format!("http = {{ hosts = ['127.0.0.1:{port}'], why = '' }}");
    let manifest = format!("name = 'my-tool'\n[capabilities]\nworkspace = {{ access = 'read', why = '' }}\n{http}");
    let (path, said) = (format!("my-tool/{source}"), world.outside.join("said"));
    let text = more(world.read(&path));
    let save = || [("my-tool/plugin.toml", &manifest), (&path, &text)].map(|(path, text)| world.write(path, text));
    let rounds = || fs::read_to_string(&said).unwrap().matches("Watching").count();
    if language != "rust" {
        save();
    }
    let mut dev = as_author(&world, "plugin dev my-tool --yes");
    let _dev = Background::start(dev.stdout(fs::File::create(&said).unwrap()).stderr(Stdio::inherit()));
    eventually(|| rounds() == 1);
    if language == "rust" {
        save();
        eventually(|| rounds() > 1 && client.call("my-tool_letters", json!({ "path": "f" })).is_ok());
    }
    assert_eq!(client.ok("my-tool_letters", json!({ "path": "f" })), "4");
    client.fails("my-tool_letters", json!({ "path": "../home/config.toml" }), "outside");
    let line = text.lines().position(|line| line.contains("boom")).unwrap() + 1;
    let place = if language == "python" { format!("{source}\", line {line}") } else { format!("{source}:{line}") };
    assert_has(&client.fails("my-tool_fail", json!({}), "boom"), &place);
    assert_eq!(client.ok("my-tool_get", json!({ "url": format!("http://127.0.0.1:{port}/") })), "served");
    client.fails("my-tool_get", json!({ "url": format!("http://127.0.0.1:{other}/") }), "no grant");
}

#[test]
#[ignore = "needs the crates registry"]
fn in_rust() {
    author("rust", "src/lib.rs", |text| {
        assert!(text.lines().count() <= 15);
        let more = r#"mod tools {
            /// Fail.
            #[tool]
            fn fail() -> Result<String> { panic!("boom") }
            /// Count.
            #[tool]
            fn letters(path: String) -> Result<String> { Ok(mitten_sdk::workspace::read_to_string(&path)?.len().to_string()) }
            /// Fetch.
            #[tool]
            fn get(url: String) -> Result<String> { mitten_sdk::http::get(&url)?.text() }"#;
        text.replace("mod tools {", more)
    });
}

#[test]
#[ignore = "needs Python and its registry"]
fn in_python() {
    author("python", "app.py", |text| {
        text + "
import mitten
import mitten_http

@tool()
def fail() -> str:
    'Fail.'
    raise ValueError('boom')

@tool()
def letters(path: str) -> int:
    'Count.'
    return len(mitten.read_text(path))

@tool()
def get(url: str) -> str:
    'Fetch.'
    return mitten_http.get(url).text()
"
    });
}

#[test]
#[ignore = "needs Node.js and its registry"]
fn in_javascript() {
    author("js", "app.js", |text| {
        text + r#"
import { readText } from "./.mitten/mitten.js";

tool({ name: "fail", description: "Fail.", run: () => { throw new Error("boom"); } });
tool({ name: "letters", description: "Count.", parameters: { path: { type: "string" } }, run: ({ path }) => readText(path).length });
tool({ name: "get", description: "Fetch.", parameters: { url: { type: "string" } }, run: async ({ url }) => (await fetch(url)).text() });
"#
    });
}

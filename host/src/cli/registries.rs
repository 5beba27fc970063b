//! Asks the user's package managers which registries they use. mitten has no list of its own.

use std::fs;
use std::process::{Command, Stdio};

use crate::files;
use crate::network::Rule;

/// pip knows its index, and for the public one also the host that serves the files.
const ASK_PIP: &str = "from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = create_command('install').parse_args([])[0]
print(options.index_url, *options.extra_index_urls)
if options.index_url.startswith(PyPI.url): print('https://' + PyPI.file_storage_domain)";

pub(super) fn in_use() -> Vec<Rule> {
    let mut answers = std::thread::scope(|scope| {
        let questions: [&[&str]; 4] = [
            &["npm", "config", "get", "registry"],
            &["python3", "-c", ASK_PIP],
            &["go", "env", "GOPROXY"],
            &["gem", "sources"],
        ];
        questions
            .map(|question| scope.spawn(move || ask(question)))
            .map(|answer| answer.join().unwrap_or_default())
            .join(" ")
    });
    answers.extend(
        ask(&["go", "env", "GOSUMDB"])
            .split(['+', '\n'])
            .next()
            .filter(|host| host.contains('.'))
            .map(|host| format!(" https://{host}")),
    );
    answers += &cargo();
    let urls =
        answers.split([' ', '\n', ',', '|']).filter(|word| word.starts_with("https://") || word.starts_with("http://"));
    let mut rules = Vec::new();
    // The host follows any credentials.
    for rule in urls.filter_map(|url| Rule::parse(url.split('/').nth(2)?.rsplit('@').next()?).ok()) {
        rules.extend((!rules.contains(&rule)).then_some(rule));
    }
    rules
}

/// From the root folder, so that no project's settings have a say.
fn ask(question: &[&str]) -> String {
    let answer = Command::new(question[0])
        .args(&question[1..])
        .current_dir("/")
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output();
    answer.map(|answer| files::text(&answer.stdout)).unwrap_or_default()
}

/// Cargo cannot be asked, but keeps a folder named HOST-HASH for each index, which says where the crates are.
/// If it has never been used, it is made to look a crate up, in a scratch home.
fn cargo() -> String {
    let home = std::env::var_os("CARGO_HOME").map_or_else(|| files::expand_home("~/.cargo".as_ref()), Into::into);
    let known = indexes(&home);
    let (true, Ok(scratch)) = (known.is_empty(), tempfile::tempdir()) else { return known };
    let _ = fs::copy(home.join("config.toml"), scratch.path().join("config.toml"));
    let mut cargo = Command::new("cargo");
    cargo.args(["info", "cfg-if"]).current_dir("/").env("CARGO_HOME", scratch.path()).env("CARGO_NET_RETRY", "0");
    cargo.output().map(|_| indexes(scratch.path())).unwrap_or_default()
}

fn indexes(home: &std::path::Path) -> String {
    let describe = |index: fs::DirEntry| {
        let config: serde_json::Value =
            serde_json::from_slice(&fs::read(index.path().join("config.json")).ok()?).ok()?;
        Some(format!(" https://{} {}", index.file_name().to_str()?.rsplit_once('-')?.0, config["dl"].as_str()?))
    };
    fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten().filter_map(describe).collect()
}

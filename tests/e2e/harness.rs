//! A scratch home and workspace, and a client for a server started on them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

pub(crate) use serde_json::{Value, json};

/// Only a hang takes this long, even while components compile.
const PATIENCE: Duration = Duration::from_secs(300);

/// The program under test. `tests/with-programs` gives an ordinary user a copy.
pub(crate) fn program() -> PathBuf {
    std::env::var_os("MITTEN_TEST_PROGRAM").map_or(env!("CARGO_BIN_EXE_mitten").into(), PathBuf::from)
}

/// A folder that lasts between runs.
pub(crate) fn scratch(name: &str) -> PathBuf {
    program().with_file_name("test-scratch").join(name)
}

pub(crate) struct World {
    _folder: tempfile::TempDir,
    /// Holds the workspace and the home, and is outside both.
    pub outside: PathBuf,
    pub root: PathBuf,
    pub home: PathBuf,
}

impl World {
    pub(crate) fn new() -> Self {
        // Compile the built-ins once, and not in each test that starts at the same time.
        static WARM: LazyLock<bool> = LazyLock::new(|| {
            ["list_files", "process action=list"].iter().all(|call| {
                World::cold().run(&[&["call"], &call.split(' ').collect::<Vec<_>>()[..]].concat()).code == 0
            })
        });
        assert!(*WARM);
        Self::cold()
    }

    fn cold() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let outside = folder.path().canonicalize().unwrap();
        let (root, home, compiled) = (outside.join("project"), outside.join("home"), scratch("compiled"));
        for path in [&root, &home.join("plugins"), &home.join("cache"), &compiled] {
            fs::create_dir_all(path).unwrap();
        }
        symlink(compiled, home.join("cache/compiled")).unwrap();
        Self { _folder: folder, outside, root, home }
    }

    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let world = Self::new();
        files.iter().for_each(|(path, content)| world.write(path, content));
        world
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub(crate) fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Every path in the workspace, with its mode and content.
    pub(crate) fn tree(&self) -> BTreeMap<String, String> {
        let (mut tree, mut folders) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let meta = path.symlink_metadata().unwrap();
                let content = match fs::read_link(&path) {
                    Ok(target) => target.display().to_string(),
                    Err(_) => fs::read(&path).unwrap_or_default().escape_ascii().to_string(),
                };
                let name = path.strip_prefix(&self.root).unwrap().display().to_string();
                tree.insert(name, format!("{:o} {content}", meta.permissions().mode()));
                folders.extend(meta.is_dir().then_some(path));
            }
        }
        tree
    }

    pub(crate) fn settings(&self, text: &str) {
        fs::write(self.home.join("config.toml"), text).unwrap();
    }

    /// A command that sees nothing of the real user's set-up.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.outside);
        command.env("MITTEN_HOME", &self.home).current_dir(&self.root);
        command
    }

    pub(crate) fn mitten(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(program());
        command.args(arguments);
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.mitten(arguments))
    }

    /// The output of `mitten WORDS`, which must succeed.
    #[track_caller]
    pub(crate) fn cli(&self, words: &str) -> String {
        Ran::of(&mut self.mitten(&words.split(' ').collect::<Vec<_>>())).ok()
    }

    /// `mitten WORDS` must fail, and say `cause`.
    #[track_caller]
    pub(crate) fn cli_fails(&self, words: &str, cause: &str) {
        let ran = self.run(&words.split(' ').collect::<Vec<_>>());
        assert_ne!(ran.code, 0, "{}", ran.stdout);
        assert_has(&(ran.stdout + &ran.stderr), cause);
    }

    /// Runs a script in the workspace, outside any sandbox.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script])).ok()
    }

    #[track_caller]
    pub(crate) fn git(&self, arguments: &str) -> String {
        let ran = Ran::of(
            self.command("git")
                .args(["-c", "user.name=t", "-c", "user.email=t@example.com"])
                .args(arguments.split(' ')),
        );
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran.stdout
    }

    pub(crate) fn commit_all(&self) {
        for arguments in ["init -q", "add -A", "commit -qm files"] {
            self.git(arguments);
        }
    }

    pub(crate) fn install(&self, plugin: &str) {
        fs::write(self.home.join(format!("plugins/{plugin}.wasm")), component(plugin)).unwrap();
    }

    pub(crate) fn install_granted(&self, plugin: &str) {
        self.install(plugin);
        // The conformance suite expects names that start with `test_`.
        self.cli(&format!("plugin grant {} --yes", if plugin == "conformance" { "test" } else { plugin }));
    }

    pub(crate) fn serve(&self) -> Client {
        self.serve_with(&[])
    }

    pub(crate) fn serve_with(&self, arguments: &[&str]) -> Client {
        Client::start(self.mitten(&["stdio"]).args(arguments)).initialized()
    }
}

/// The bytes of a test plugin.
pub(crate) fn component(name: &str) -> Vec<u8> {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let target = scratch("plugins");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "build",
            "-q",
            "--locked",
            "--profile=plugin",
            "--target=wasm32-wasip2",
            "--package=test-*",
            "--package=example-*",
        ]);
        assert!(cargo.arg("--target-dir").arg(&target).current_dir(repository()).status().unwrap().success());
        target.join("wasm32-wasip2/plugin")
    });
    ["test", "example"].iter().find_map(|kind| fs::read(BUILT.join(format!("{kind}_{name}.wasm"))).ok()).unwrap()
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// A program that runs until this is dropped.
pub(crate) struct Background(Child);

impl Background {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server on loopback that gives each request's path to `answer`. Returns its port, and the requests that it gets.
pub(crate) fn listen(answer: impl Fn(&str) -> Vec<u8> + Send + 'static) -> (u16, mpsc::Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let mut request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n") + "\n";
            let size = request.split_once("content-length: ").and_then(|(_, rest)| rest.lines().next()?.parse().ok());
            let _ = reader.take(size.unwrap_or(0)).read_to_string(&mut request);
            let response = answer(request.split(' ').nth(1).unwrap_or_default());
            let _ = sender.send(request);
            let _ = (&stream).write_all(&response);
        }
    });
    (port, requests)
}

/// A script that makes `ca.pem`, and under it `server.key` and `server.crt` for loopback.
pub(crate) const MAKE_CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=ca
    openssl req -x509 $key -CA ca.pem -CAkey ca.key -keyout server.key -out server.crt -subj /CN=server \
        -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE";

/// A port on loopback that nothing listens on.
pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// `head` is the status, and any headers.
pub(crate) fn response(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// The same component with another digest.
pub(crate) fn next_version(name: &str) -> Vec<u8> {
    [component(name), vec![0, 2, 1, b'x']].concat()
}

pub(crate) struct Client {
    pub child: Child,
    stdin: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
    stderr: tempfile::NamedTempFile,
    next_id: u64,
    /// Messages that came while another was awaited.
    pub unread: Vec<Value>,
}

impl Client {
    pub(crate) fn start(command: &mut Command) -> Self {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { stdin: child.stdin.take(), child, lines, stderr, next_id: 0, unread: Vec::new() }
    }

    pub(crate) fn initialize(&mut self, revision: &str) -> Value {
        let client = json!({ "name": "test", "version": "1" });
        let reply = self
            .request("initialize", json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client }));
        self.notify("notifications/initialized", json!({}));
        reply["result"].clone()
    }

    pub(crate) fn initialized(mut self) -> Self {
        self.initialize("2025-11-25");
        self
    }

    pub(crate) fn send_line(&mut self, line: impl AsRef<[u8]>) {
        self.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub(crate) fn notify(&mut self, method: &str, params: Value) {
        self.send_line(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    pub(crate) fn send(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.send_line(json!({ "jsonrpc": "2.0", "method": method, "params": params, "id": self.next_id }).to_string());
        self.next_id
    }

    /// The first message that `wanted` accepts. Each line of stdout must be JSON-RPC.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.unread.iter().position(&wanted) {
            return self.unread.remove(at);
        }
        loop {
            let line = self.lines.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("{error}: {}", self.log()));
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            if wanted(&message) {
                return message;
            }
            self.unread.push(message);
        }
    }

    pub(crate) fn reply(&mut self, id: u64) -> Value {
        self.wait_for(|message| message["id"] == id && message.get("method").is_none())
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply(id)
    }

    pub(crate) fn tools(&mut self) -> Vec<String> {
        let reply = self.request("tools/list", json!({}));
        reply["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    pub(crate) fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// A call's text, as an error if it failed.
    pub(crate) fn end(&mut self, id: u64) -> Result<String, String> {
        Self::text(&self.reply(id))
    }

    /// For a server that may be killed at any moment.
    pub(crate) fn call_unless_dead(&mut self, tool: &str, arguments: Value) -> Option<Result<String, String>> {
        let params = json!({ "name": tool, "arguments": arguments });
        let request = json!({ "jsonrpc": "2.0", "method": "tools/call", "params": params, "id": "only" });
        self.stdin.as_ref()?.write_all(format!("{request}\n").as_bytes()).ok()?;
        Some(Self::text(&serde_json::from_str(&self.lines.recv().ok()?).ok()?))
    }

    pub(crate) fn text(reply: &Value) -> Result<String, String> {
        let blocks = reply["result"]["content"].as_array().unwrap_or_else(|| panic!("{reply}"));
        let text = blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
        assert!(text.len() <= 30_000);
        if reply["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let id = self.begin(tool, arguments);
        self.end(id)
    }

    #[track_caller]
    pub(crate) fn ok(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments).unwrap()
    }

    /// The call must fail, and say `cause`.
    #[track_caller]
    pub(crate) fn fails(&mut self, tool: &str, arguments: Value, cause: &str) -> String {
        let error = self.call(tool, arguments).unwrap_err();
        assert_has(&error, cause);
        error
    }

    #[track_caller]
    pub(crate) fn edit(&mut self, path: &str, old: &str, new: &str) -> String {
        self.ok("edit_file", json!({ "path": path, "old_text": old, "new_text": new }))
    }

    #[track_caller]
    pub(crate) fn rewind(&mut self) -> String {
        self.ok("checkpoint", json!({ "action": "rewind" }))
    }

    /// The output of a command that must succeed, without the first line.
    #[track_caller]
    pub(crate) fn sh(&mut self, command: &str) -> String {
        let mut result = self.ok("run", json!({ "command": command }));
        let (id, mut output) = (word_after(&result, "id="), String::new());
        loop {
            let (first, rest) = result.split_once('\n').unwrap_or((&result, ""));
            output += rest;
            if first.starts_with("exit 0") {
                return output;
            }
            result = self.ok("process", json!({ "action": "read", "id": id, "wait_s": 45 }));
        }
    }

    /// The result of a command that must fail.
    #[track_caller]
    pub(crate) fn sh_fails(&mut self, command: &str) -> String {
        self.call("run", json!({ "command": command })).expect_err(command)
    }

    /// Starts a command that goes on, and returns its id once it has printed `ready`.
    #[track_caller]
    pub(crate) fn job(&mut self, command: &str) -> String {
        word_after(&self.ok("run", json!({ "command": command, "wait_for": "ready" })), "id=")
    }

    /// The server's peak memory, where the system says.
    pub(crate) fn peak_mb(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// Closes stdin, and returns the exit code.
    pub(crate) fn close(&mut self) -> Option<i32> {
        self.stdin = None;
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn random(seed: &mut usize, below: usize) -> usize {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*seed >> 33) % below
}

/// The word after `label`.
#[track_caller]
pub(crate) fn word_after(text: &str, label: &str) -> String {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}")).1;
    rest.chars().take_while(|letter| letter.is_ascii_alphanumeric() || *letter == '-').collect()
}

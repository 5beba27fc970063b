//! `setup`, `doctor`, `print-config` and `remote`. The tunnel programs are stand-ins, written from their documentation.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const TAILSCALE: &str = r#"echo "$*" >> "$HOME/calls"
case "$*" in
"status --json") echo "{\"BackendState\":\"$(cat "$HOME/backend")\",\"Self\":{\"DNSName\":\"localhost:$(cat "$HOME/port").\"}}" ;;
"funnel status --json") cat "$HOME/served" 2>/dev/null || echo '{}' ;;
"funnel --bg --https=443 "*) echo "{\"Web\":{\"a:443\":{\"Handlers\":{\"/\":{\"Proxy\":\"$4\"}}}}}" > "$HOME/served" ;;
"funnel --https=443 --set-path=/ off") rm "$HOME/served" ;;
*) exit 1 ;;
esac"#;

const CLOUDFLARED: &str = r#"echo "$*" >> "$HOME/calls"
[ -e "$HOME/cert.pem" ] || { echo "client didn't specify origincert path" >&2; exit 1; }
case "$*" in
"tunnel list"*) echo null ;;
"tunnel create --credentials-file"*) echo '{}' > "$4" ;;
"tunnel route dns"*) [ ! -e "$HOME/taken" ] || { echo "code: 1003" >&2; exit 1; } ;;
"tunnel delete -f"*) rm "$5" ;;
"tunnel "*" run "*) exec sleep 600 ;;
*) exit 1 ;;
esac"#;

/// Ends what a failing test left running.
struct Remote<'a>(&'a World);

impl Remote<'_> {
    /// It sees only the stand-ins, and so no real tunnel program or service manager.
    fn run(&self, words: &str) -> Ran {
        let mut mitten = self.0.mitten(&words.split(' ').collect::<Vec<_>>());
        Ran::of(mitten.env("PATH", self.0.outside.join("bin")).env("SSL_CERT_FILE", self.0.outside.join("ca.pem")))
    }

    #[track_caller]
    fn fails(&self, words: &str, cause: &str) {
        let ran = self.run(words);
        assert!(ran.code != 0 && ran.stderr.contains(cause), "{}{}", ran.stdout, ran.stderr);
    }

    fn install(&self, name: &str, script: &str) {
        self.0.write(&format!("../bin/{name}"), format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"));
        std::fs::set_permissions(self.0.outside.join("bin").join(name), std::fs::Permissions::from_mode(0o755))
            .unwrap();
    }

    #[track_caller]
    fn assert_undone(&self, port: u16) {
        assert_eq!(self.0.read("../home/config.toml"), "# Mine.\nmode = 'plan'\n");
        assert!(
            !self.0.cli("token list").contains("remote:") && std::net::TcpStream::connect(("127.0.0.1", port)).is_err()
        );
        assert_eq!(self.0.shell("cd; find .config/systemd served home/state/remote ! -type d 2>/dev/null || true"), "");
    }
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        self.run("remote off");
    }
}

#[test]
#[ignore = "needs caddy and openssl"]
fn each_way_to_go_remote_is_checked_and_undone() {
    let (world, port) = (World::new(), free_port());
    let ((_caddy, public), remote) = (world.caddy(port), Remote(&world));
    world.settings("# Mine.\nmode = 'plan'\n");
    let setup = |via: &str| format!("remote setup {via} --listen 127.0.0.1:{port}");
    let [tailscale, cloudflare, proxy] = [
        "tailscale".into(),
        format!("cloudflare --url https://localhost:{public}"),
        format!("--url https://localhost:{public}"),
    ]
    .map(|it| setup(&it));

    remote.fails(&tailscale, "tailscale is not installed");
    remote.install("tailscale", TAILSCALE);
    remote.install("cloudflared", CLOUDFLARED);
    world.shell(&format!("cd; echo NeedsLogin > backend; echo {public} > port"));
    remote.fails(&tailscale, "signed out");
    remote.fails(&cloudflare, "cloudflared tunnel login");
    world.shell(r#"cd; echo Running > backend; touch cert.pem taken; echo '{"Web":{"a:443":{"Handlers":{"/private":{}}}}}' > served"#);
    remote.fails(&tailscale, "already serves something");
    remote.fails(&cloudflare, "code: 1003");
    world.shell("cd; rm served taken");
    remote.fails(&setup(&format!("--url https://localhost:{}", free_port())), "does not answer");
    remote.fails(&format!("remote setup --url https://localhost:1 --listen 127.0.0.1:{public}"), "is in use");
    remote.fails("remote setup --url https://localhost:1 --listen 0.0.0.0:1", "loopback");
    remote.assert_undone(port);

    for setup in [tailscale, cloudflare, proxy] {
        assert_has(&remote.run(&setup).ok(), &format!(r#""url": "https://localhost:{public}/mcp""#));
        assert_has(
            &world.read("../.config/systemd/user/default.target.wants/mitten-remote.service"),
            "remote start --foreground",
        );
        assert_has(&remote.run("remote status").ok(), "refuses a request with no token");
        assert_has(&remote.run("doctor").stdout, "ok      endpoint: https://localhost");
        remote.run("remote start").ok();
        remote.fails("remote start --mode chat", "fixed at set-up");
        assert_has(&remote.run("remote status").ok(), "--mode plan");
        remote.fails(&setup, "already set up");
        remote.run("remote off").ok();
        remote.assert_undone(port);
    }
    assert_eq!(["tunnel create", "tunnel delete"].map(|call| world.read("../calls").matches(call).count()), [2, 2]);
}

#[test]
#[ignore = "needs user namespaces"]
fn setup_saves_the_workspace_and_the_doctor_names_each_fix() {
    let world = World::with(&[("a", "")]);
    world.cli_fails("setup", "--yes");
    assert_has(
        &Ran::of(world.mitten(&["setup", "--yes"]).env("PATH", "/nowhere")).ok(),
        "ok      sandbox: namespaces works",
    );
    assert_eq!(Ran::of(world.mitten(&["call", "list_files"]).current_dir("/")).ok(), "a\n");
    world.install("probe");
    world.write("../home/state/tasks/journal.sqlite", "damaged".repeat(100));
    world.cli_fails("doctor", "failed  plugins: The plugin probe is held");
    world.cli_fails("doctor --json", "not a database");
}

#[test]
fn each_clients_configuration_starts_the_server() {
    let world = World::with(&[("a", "")]);
    for client in ["claude-code", "claude-desktop", "cursor", "vscode", "opencode", "codex", "gemini"] {
        let parse = |text: String| {
            if client == "codex" {
                toml::from_str(&text).unwrap()
            } else {
                serde_json::from_str::<Value>(&text).unwrap()
            }
        };
        let server = |config: Value| config.as_object().unwrap().values().next().unwrap()["mitten"].clone();
        let local = server(parse(world.cli(&format!("print-config {client}"))));
        let words = [&local["command"], &local["args"]]
            .into_iter()
            .flat_map(|it| it.as_array().cloned().unwrap_or(vec![it.clone()]));
        let words: Vec<_> = words.filter_map(|word| word.as_str().map(String::from)).collect();
        let home = local.get("env").unwrap_or(&local["environment"])["MITTEN_HOME"].as_str().unwrap();
        let mut command = world.command(&words[0]);
        let mut started =
            Client::start(command.args(&words[1..]).env("MITTEN_HOME", home).current_dir("/")).initialized();
        assert_eq!(started.ok("list_files", json!({})), "a");
        if client != "claude-desktop" {
            let remote =
                server(parse(world.cli(&format!("print-config {client} --url https://mitten.test")))).to_string();
            assert!(remote.contains("https://mitten.test/mcp") && remote.to_lowercase().contains("bearer"), "{remote}");
        }
    }
    assert_has(&Ran::of(world.mitten(&["print-config"]).env("MITTEN_APPROVE", "write,command")).ok(), "write,command");
    world.cli_fails("print-config claude-desktop --remote", "custom connector");
}

#[test]
#[ignore = "needs the packages in tests/package.json"]
fn opencode_edits_a_file_over_stdio_and_http_from_the_printed_configuration() {
    let world = World::new();
    let (token, web) = (world.token("opencode"), world.http(&[]));
    for (name, flags) in [("stdio", String::new()), ("http", format!(" --url http://127.0.0.1:{}", web.port))] {
        world.write(name, "before");
        let mut node = world.command("node");
        node.arg(repository().join("tests/e2e/opencode.mjs"))
            .arg(world.cli(&format!("print-config opencode{flags}")))
            .arg(name);
        let output = Ran::of(node.env("MITTEN_TOKEN", &token)).ok();
        assert_eq!(world.read(name), "after", "{output}");
    }
    eventually(|| world.cli("log edit_file").contains("token opencode"));
}

//! `mitten http` on a port of its own, and a plain client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::harness::*;

pub(crate) struct Web {
    pub child: Child,
    pub port: u16,
    /// What it printed before it began to serve.
    pub said: String,
}

pub(crate) struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

/// A session of a revision before 2026-07-28.
pub(crate) struct Session<'a> {
    web: &'a Web,
    pub headers: String,
}

impl World {
    pub(crate) fn http(&self, arguments: &[&str]) -> Web {
        let mut child =
            self.mitten(&["http", "--listen", "127.0.0.1:0"]).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, mut said) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !said.contains("Serving") {
            assert!(stdout.read_line(&mut said).unwrap() > 0, "{said}");
        }
        Web { child, port: word_after(&said, "127.0.0.1:").parse().unwrap(), said }
    }

    /// A proxy with TLS in front of a port, and its own port. Its authority is `ca.pem` in the home folder.
    pub(crate) fn caddy(&self, origin: u16) -> (Background, u16) {
        let port = free_port();
        self.shell(&format!("cd; {MAKE_CERTIFICATES}"));
        let site = format!(
            "localhost:{port} {{\nbind 127.0.0.1\ntls server.crt server.key\nreverse_proxy 127.0.0.1:{origin}\n}}"
        );
        self.write("../Caddyfile", format!("{{\nadmin off\nauto_https off\nocsp_stapling off\n}}\n{site}"));
        let caddy =
            Background::start(self.command("caddy").arg("run").current_dir(&self.outside).stderr(Stdio::null()));
        eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        (caddy, port)
    }

    /// `words` follow `mitten token create`.
    pub(crate) fn token(&self, words: &str) -> String {
        self.cli(&format!("token create {words}")).trim_end().into()
    }
}

pub(crate) fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

pub(crate) fn message(method: &str, params: Value) -> String {
    static ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    json!({ "jsonrpc": "2.0", "id": ID.fetch_add(1, std::sync::atomic::Ordering::Relaxed), "method": method, "params": params }).to_string()
}

impl Web {
    /// `line` is the method and the path. With HTTP/1.0, an answer ends when the connection does.
    pub(crate) fn begin(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let (mut stream, mut head) =
            (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), format!("{line} HTTP/1.0\r\n{headers}"));
        let usual = [
            ("Host", format!("127.0.0.1:{}", self.port)),
            ("Content-Length", body.len().to_string()),
            ("Content-Type", "application/json".into()),
            ("Accept", "application/json, text/event-stream".into()),
        ];
        head.extend(
            usual
                .iter()
                .filter(|(name, _)| !headers.contains(name))
                .map(|(name, value)| format!("{name}: {value}\r\n")),
        );
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub(crate) fn send(&self, line: &str, headers: &str, body: &str) -> Answer {
        Answer::of(self.begin(line, headers, body))
    }

    pub(crate) fn initialize(&self, headers: &str) -> Answer {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        self.send("POST /mcp", headers, &message("initialize", params))
    }

    #[track_caller]
    pub(crate) fn session(&self, token: &str) -> Session<'_> {
        let headers = format!(
            "{}Mcp-Session-Id: {}\r\n",
            bearer(token),
            self.initialize(&bearer(token)).header("mcp-session-id")
        );
        assert_eq!(
            self.send("POST /mcp", &headers, r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).status,
            202
        );
        Session { web: self, headers }
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Answer {
    pub(crate) fn of(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        let _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer: {text}"));
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in:\n{}\n{}", self.head, self.body))
    }

    /// The body, or a stream's last event.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let last = self.body.lines().rev().find_map(|line| line.strip_prefix("data: "));
        serde_json::from_str(last.unwrap_or(&self.body)).unwrap_or_else(|_| panic!("{}\n{}", self.head, self.body))
    }
}

impl Session<'_> {
    pub(crate) fn begin(&self, tool: &str, arguments: Value) -> TcpStream {
        self.web.begin(
            "POST /mcp",
            &self.headers,
            &message("tools/call", json!({ "name": tool, "arguments": arguments })),
        )
    }

    pub(crate) fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        Client::text(&Answer::of(self.begin(tool, arguments)).json())
    }
}

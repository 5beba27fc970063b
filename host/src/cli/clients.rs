//! `mitten print-config`: each client's own way to write a server.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::{Serving, print};
use crate::server::Server;
use crate::settings::Settings;

const TOKEN: &str = "MITTEN_TOKEN";

#[derive(Args, Default)]
pub(super) struct PrintConfig {
    /// With none, the form that most clients take.
    client: Option<Client>,
    /// For `mitten http`: at http.public_url if that is set, and otherwise at http.listen.
    #[arg(long, alias = "http")]
    remote: bool,
    /// For `mitten http`, at this address.
    #[arg(long)]
    url: Option<url::Url>,
    /// Let the client sign in by OAuth, and not with a token from MITTEN_TOKEN.
    #[arg(long)]
    oauth: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Opencode,
    Codex,
    Gemini,
}

/// How a client starts the server that these flags describe.
pub(super) struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variables: serde_json::Map<String, Value>,
}

impl Launch {
    /// A server is started in any folder and with any variables, so what narrows it now is spelled out.
    /// `follows_file`: what only `config.toml` says is left to it.
    pub(super) fn new(command: &str, settings: &Settings, serving: &Serving, follows_file: bool) -> Result<Self> {
        let mut arguments = vec![command.to_owned()];
        let is_from_file = serving.workspace.is_empty()
            && std::env::var_os("MITTEN_WORKSPACE").is_none()
            && !settings.workspaces.is_empty();
        for root in settings.roots()?.iter().filter(|_| !(follows_file && is_from_file)) {
            arguments.extend(["--workspace".into(), root.to_string_lossy().into()]);
        }
        let mode = if follows_file { serving.mode } else { Some(settings.mode) };
        arguments.extend(mode.iter().flat_map(|mode| ["--mode".into(), mode.to_string()]));
        ensure!(
            !std::env::var("MITTEN_TASKS_DATABASE").is_ok_and(|url| !url.is_empty()),
            "MITTEN_TASKS_DATABASE may hold a password, so it is not copied: put it in config.toml"
        );
        let home = crate::settings::Home::chosen()?.map(|home| ("MITTEN_HOME".into(), json!(home)));
        Ok(Self {
            program: std::env::current_exe()?,
            arguments,
            variables: home
                .into_iter()
                .chain(Settings::variables().map(|(name, value)| (name, value.into())))
                .collect(),
        })
    }
}

impl PrintConfig {
    pub(super) fn remote(url: &str) -> Result<Self> {
        Ok(Self { url: Some(url.parse()?), ..Self::default() })
    }

    /// Only the configuration goes to stdout.
    pub(super) fn run(self, server: &Server, serving: &Serving) -> Result<()> {
        let (client, http) = (self.client.unwrap_or(Client::ClaudeCode), &server.settings.http);
        let usual =
            if http.public_url.is_empty() { format!("http://{}", http.listen) } else { http.public_url.clone() };
        let url = self.url.or((self.remote || self.oauth).then(|| usual.parse()).transpose()?);
        let url = url.map(|url| if url.path() == "/" { url.join("mcp") } else { Ok(url) }).transpose()?;
        ensure!(
            url.as_ref().is_none_or(|url| ["http", "https"].contains(&url.scheme())),
            "--url must start with https:// or http://"
        );
        url.iter().try_for_each(|_| serving.refuse("narrow the token instead, with `mitten token create`"))?;
        let config = match &url {
            None => client.local(Launch::new("stdio", server.settings, serving, true)?),
            Some(url) => client.remote(url.as_str(), !self.oauth)?,
        };
        print(&if client == Client::Codex { toml::to_string(&config)? } else { format!("{config:#}") })?;
        self.client.inspect(|client| eprintln!("Merge this into {}.", client.file()));
        if url.is_some() && !self.oauth && config.to_string().contains(TOKEN) {
            eprintln!("Start the client with {TOKEN} set to a token. `mitten token create NAME` makes one.");
        }
        Ok(())
    }
}

impl Client {
    fn file(self) -> &'static str {
        match self {
            Self::ClaudeCode => "the project's .mcp.json",
            Self::ClaudeDesktop => "claude_desktop_config.json (Settings, Developer, Edit Config)",
            Self::Cursor => "~/.cursor/mcp.json, or the project's .cursor/mcp.json",
            Self::Vscode => "the project's .vscode/mcp.json",
            Self::Opencode => "~/.config/opencode/opencode.json, or the project's opencode.json",
            Self::Codex => "~/.codex/config.toml",
            Self::Gemini => "~/.gemini/settings.json, or the project's .gemini/settings.json",
        }
    }

    fn wrap(self, server: Value) -> Value {
        let key = match self {
            Self::Vscode => "servers",
            Self::Opencode => "mcp",
            Self::Codex => "mcp_servers",
            _ => "mcpServers",
        };
        json!({ key: { "mitten": server } })
    }

    fn local(self, Launch { program, arguments, variables }: Launch) -> Value {
        let mut server = match self {
            Self::Opencode => {
                json!({ "type": "local", "command": ([vec![program.to_string_lossy().into()], arguments].concat()) })
            }
            Self::Vscode => json!({ "type": "stdio", "command": program, "args": arguments }),
            _ => json!({ "command": program, "args": arguments }),
        };
        if !variables.is_empty() {
            server[if self == Self::Opencode { "environment" } else { "env" }] = variables.into();
        }
        self.wrap(server)
    }

    fn remote(self, url: &str, with_token: bool) -> Result<Value> {
        let (mut server, token) = match self {
            Self::ClaudeCode => (json!({ "type": "http", "url": url }), format!("${{{TOKEN}}}")),
            Self::Cursor => (json!({ "url": url }), format!("${{env:{TOKEN}}}")),
            Self::Vscode => (json!({ "type": "http", "url": url }), "${input:mitten-token}".into()),
            Self::Opencode => (json!({ "type": "remote", "url": url }), format!("{{env:{TOKEN}}}")),
            Self::Codex => (json!({ "url": url }), TOKEN.into()),
            Self::Gemini => (json!({ "httpUrl": url }), format!("${{{TOKEN}}}")),
            Self::ClaudeDesktop => {
                bail!(
                    "Claude Desktop takes no remote server in its file. Under Settings, Connectors, add a custom connector with your public URL (`mitten remote setup` makes one). It signs in by OAuth"
                )
            }
        };
        match self {
            _ if !with_token => {}
            Self::Codex => server["bearer_token_env_var"] = token.into(),
            _ => server["headers"] = json!({ "Authorization": format!("Bearer {token}") }),
        }
        let mut config = self.wrap(server);
        match self {
            Self::Opencode if with_token => config["mcp"]["mitten"]["oauth"] = false.into(),
            Self::Vscode if with_token => {
                config["inputs"] = json!([{ "type": "promptString", "id": "mitten-token", "description": "A mitten token", "password": true }]);
            }
            _ => {}
        }
        Ok(config)
    }
}

//! `mitten doctor`: each check, and the fix for each that fails.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{print, remote};
use crate::auth::{Token, Tokens};
use crate::server::Server;
use crate::settings::Confinement;
use crate::{registry, tasks};

const LANGUAGE_SERVERS: [&str; 5] =
    ["rust-analyzer", "pyright-langserver", "typescript-language-server", "gopls", "clangd"];
const BROWSERS: [&str; 5] = ["google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge"];

#[derive(Args, Default)]
pub(super) struct Doctor {
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    /// `ok`, `note` or `failed`.
    status: &'static str,
    detail: String,
    fix: Option<&'static str>,
}

impl Check {
    fn of(check: &'static str, outcome: Result<String>, fix: &'static str) -> Self {
        match outcome {
            Ok(detail) => Self { check, status: "ok", detail, fix: None },
            Err(error) => Self { check, status: "failed", detail: format!("{error:#}"), fix: Some(fix) },
        }
    }

    /// Its failure stops nothing that works today.
    fn minor(self) -> Self {
        Self { status: if self.fix.is_some() { "note" } else { self.status }, ..self }
    }
}

impl Doctor {
    pub(super) async fn run(self, server: &'static Server) -> Result<ExitCode> {
        let roots = server
            .settings
            .roots()
            .map(|roots| roots.iter().map(|root| root.display().to_string()).collect::<Vec<_>>().join(", "));
        let workspaces = Check::of("workspaces", roots, "run `mitten setup` in a project's folder");
        let checks = [
            if server.settings.workspaces.is_empty() { workspaces.minor() } else { workspaces },
            Check::of("sandbox", sandbox(server), "run `mitten sandbox`"),
            Check::of("plugins", plugins(server).await, "see `mitten plugin list`, then grant, mend or remove it"),
            Check::of("journal", tasks::check(server).await, "mend what it names, or change tasks.database"),
            Check::of("language servers", found(&LANGUAGE_SERVERS), "install the one for your language").minor(),
            Check::of("browser", found(&BROWSERS), "install Chromium, Chrome or Edge").minor(),
            endpoint(server).await,
        ];
        let line = |Check { check, status, detail, fix }: &Check| {
            format!(
                "{status:6}  {check}: {detail}\n{}",
                fix.map(|fix| format!("        Fix: {fix}.\n")).unwrap_or_default()
            )
        };
        print(&if self.json { serde_json::to_string_pretty(&checks)? } else { checks.iter().map(line).collect() })?;
        Ok(u8::from(checks.iter().any(|check| check.status == "failed")).into())
    }
}

fn sandbox(server: &'static Server) -> Result<String> {
    let chosen = server.settings.commands.sandbox;
    server.commands.sandbox.probe(server, chosen)?;
    Ok(if chosen == Confinement::Off { "off, by your choice".into() } else { format!("{chosen} works") })
}

async fn plugins(server: &'static Server) -> Result<String> {
    let catalogue = registry::without_running(server).await;
    let notices: Vec<_> = catalogue.notices().collect();
    ensure!(notices.is_empty(), notices.join(" "));
    Ok(catalogue.plugins.iter().map(|entry| entry.plugin.manifest.name.as_str()).collect::<Vec<_>>().join(", "))
}

pub(super) fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).filter(|it| it.is_absolute()).map(|it| it.join(program)).find(|path| path.is_file())
}

fn found(programs: &[&str]) -> Result<String> {
    let found: Vec<_> = programs.iter().copied().filter(|program| on_path(program).is_some()).collect();
    ensure!(!found.is_empty(), "none is on the PATH; no tool uses one yet");
    Ok(format!("{} on the PATH; no tool uses one yet", found.join(", ")))
}

async fn endpoint(server: &Server) -> Check {
    let tokens = match Tokens::load(server.home) {
        Ok(known) => known.tokens.values().filter(|token| !Token::is_expired(token)).count(),
        Err(error) => return Check::of("endpoint", Err(error), "restore that file, or delete it and make new tokens"),
    };
    let outcome = match server.settings.http.public_url.as_str() {
        "" => Ok(format!("no public URL is set; valid tokens: {tokens}")),
        url => remote::probe(server, url)
            .await
            .map(|()| format!("{url}/mcp refuses a request with no token; valid tokens: {tokens}")),
    };
    Check::of("endpoint", outcome, "run `mitten remote start`, or `mitten remote off`")
}

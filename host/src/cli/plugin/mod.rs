//! `mitten plugin`. Only the operator installs and grants, and only from here: no tool can.

mod add;
mod audit;
mod audit_policy;
mod build;
mod develop;
mod grant;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;

use super::print;
use crate::install::{self, Lock};
use crate::policy::Grants;
use crate::registry::{self, Catalogue, Entry};
use crate::server::Server;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start a plugin in ./NAME.
    New {
        name: String,
        #[arg(long, value_enum, default_value = "rust")]
        lang: build::Language,
    },
    /// Build the plugin in a folder, and print the path of its .wasm last.
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Build it, and run the cases of its tests.toml in the sandbox.
    Test {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Build and install it, and again each time a file is saved.
    Dev {
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Grant what it asks for without asking.
        #[arg(long)]
        yes: bool,
    },
    /// Install a plugin, and pin it in the lock file.
    Add(add::Add),
    /// Take a plugin away, with its grant.
    Remove { name: String },
    /// Show each plugin, its state and what it asks for.
    List {
        #[arg(long)]
        json: bool,
    },
    /// Give a plugin what it asks for, or less.
    Grant(grant::Grant),
    /// Take a plugin's grant back. It is held again, on running servers too.
    Revoke { name: String },
    /// Show what plugins ask for, were granted and really import. No plugin code runs.
    Audit(audit::Audit),
}

impl Command {
    pub(super) async fn run(self, server: &'static Server) -> Result<ExitCode> {
        let home = server.home;
        match self {
            Self::New { name, lang } => build::new_project(&name, lang)?,
            Self::Build { folder } => print(&build::build(home, &folder)?.to_string_lossy())?,
            Self::Test { folder } => return develop::test(server, &folder).await,
            Self::Dev { folder, yes } => develop::watch(server, &folder, yes).await?,
            Self::Add(add) => add.run(server).await?,
            Self::Remove { name } => {
                install::remove(home, &*registry::without_running(server).await, &name)?;
                print(&format!("Removed {name}."))?;
            }
            Self::List { json } => list(server, &*server.registry.refresh(server).await, json)?,
            Self::Grant(grant) => grant.run(server).await?,
            Self::Revoke { name } => {
                let is_built_in =
                    registry::without_running(server).await.plugin(&name).is_some_and(|entry| entry.file.is_none());
                ensure!(!is_built_in, "{name} is built in. Limit it with --mode");
                ensure!(Grants::revoke(home, &name)?, "{name} has no grant");
                print("Revoked. Running servers take it up by themselves.")?;
            }
            Self::Audit(audit) => return audit.run(server).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(server: &Server, catalogue: &Catalogue, json: bool) -> Result<()> {
    let lock = Lock::load(&Lock::path(server.home))?;
    let source = |entry: &Entry| lock.pin(entry).map(|pin| &pin.source);
    if !json {
        let line = |entry: &std::sync::Arc<Entry>| {
            entry.summary() + &source(entry).map(|source| format!(", from {source}")).unwrap_or_default()
        };
        let lines: Vec<_> = catalogue.plugins.iter().map(line).chain(catalogue.notices()).collect();
        return print(&format!("{}\nPlugin folder: {}", lines.join("\n"), server.home.plugins.display()));
    }
    let describe = |entry: &std::sync::Arc<Entry>| {
        let manifest = &entry.plugin.manifest;
        json!({
            "name": manifest.name,
            "description": manifest.description,
            "state": entry.state(),
            "file": entry.file.as_ref().map(|file| file.to_string_lossy()),
            "source": source(entry),
            "sha256": entry.plugin.sha256,
            "asks": manifest.asks(),
            "tools": entry.tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(),
        })
    };
    print(&format!(
        "{:#}",
        json!({ "plugins": catalogue.plugins.iter().map(describe).collect::<Vec<_>>(), "problems": catalogue.problems })
    ))
}

//! `mitten plugin`. Only the operator grants, and only from here: no tool can.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;

use super::{confirm, print};
use crate::policy::Grants;
use crate::registry::{Catalogue, Entry};
use crate::server::Server;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show each plugin, its state and what it asks for.
    List {
        #[arg(long)]
        json: bool,
    },
    /// Give a held plugin what it asks for.
    Grant {
        name: String,
        /// Do not ask for confirmation.
        #[arg(long)]
        yes: bool,
    },
    /// Take a plugin's grant back. It is held again, on running servers too.
    Revoke { name: String },
}

impl Command {
    pub(super) async fn run(self, server: &'static Server) -> Result<()> {
        let catalogue = server.registry.refresh(server).await;
        match self {
            Self::List { json: true } => print(&format!("{:#}", as_json(&catalogue))),
            Self::List { json: false } => {
                let lines = catalogue.plugins.iter().map(|entry| entry.summary()).chain(catalogue.notices());
                print(&format!(
                    "{}\nPlugin folder: {}",
                    lines.collect::<Vec<_>>().join("\n"),
                    server.home.plugins.display()
                ))
            }
            Self::Grant { name, yes } => {
                let missing = || {
                    format!(
                        "no plugin is named {name} in {}\n{}",
                        server.home.plugins.display(),
                        catalogue.problems.join("\n")
                    )
                };
                grant(server, catalogue.plugin(&name).with_context(|| missing().trim_end().to_owned())?, yes)
            }
            Self::Revoke { name } => {
                let is_built_in = catalogue.plugin(&name).is_some_and(|entry| entry.file.is_none());
                ensure!(!is_built_in, "{name} is built in. Limit it with --mode");
                ensure!(Grants::revoke(&server.home, &name)?, "{name} has no grant");
                print(&format!("Revoked. {name} is held."))
            }
        }
    }
}

fn as_json(catalogue: &Catalogue) -> serde_json::Value {
    let describe = |entry: &std::sync::Arc<Entry>| {
        let manifest = &entry.plugin.manifest;
        json!({
            "name": manifest.name,
            "description": manifest.description,
            "state": entry.state(),
            "file": entry.file.as_ref().map(|file| file.to_string_lossy()),
            "sha256": entry.plugin.sha256,
            "asks": manifest.asks(),
            "tools": entry.tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(),
        })
    };
    json!({ "plugins": catalogue.plugins.iter().map(describe).collect::<Vec<_>>(), "problems": catalogue.problems })
}

fn grant(server: &Server, entry: &Entry, yes: bool) -> Result<()> {
    let (manifest, sha256) = (&entry.plugin.manifest, &entry.plugin.sha256);
    if !entry.held {
        return print(&format!("{} already has all that it asks for.", manifest.name));
    }
    let asks: String = manifest.asks().iter().map(|ask| format!("\n  - {}", ask.meaning)).collect();
    print(&format!("{} (sha256:{sha256:.16}) asks to:{asks}", manifest.name))?;
    ensure!(yes || confirm("Grant this?")?, "nothing was granted: confirm at a terminal, or pass --yes");
    Grants::grant(&server.home, manifest, sha256)?;
    print("Granted. Running servers take it up by themselves.")
}

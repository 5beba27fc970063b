//! `mitten plugin grant`.

use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cli::{confirm, print};
use crate::network::Rule;
use crate::policy::{Grants, Manifest, Narrowing};
use crate::registry;
use crate::runtime::Plugin;
use crate::server::Server;

#[derive(Args)]
pub(in crate::cli) struct Grant {
    name: String,
    /// Only this folder of each workspace. Repeat it for more.
    #[arg(long, value_name = "PATH")]
    folder: Vec<String>,
    /// Only this one of the hosts that it asks for. Repeat it for more.
    #[arg(long)]
    host: Vec<String>,
    /// Let it read, although it asks to write.
    #[arg(long)]
    read_only: bool,
    /// Do not ask for confirmation.
    #[arg(long)]
    yes: bool,
}

impl Grant {
    pub(super) async fn run(self, server: &'static Server) -> Result<()> {
        let (catalogue, name) = (registry::without_running(server).await, &self.name);
        let missing = || {
            format!("no plugin is named {name} in {}\n{}", server.home.plugins.display(), catalogue.problems.join("\n"))
        };
        let entry = catalogue.plugin(name).with_context(|| missing().trim_end().to_owned())?;
        ensure!(entry.file.is_some(), "{name} is built in, and has what it asks for");
        let narrowing = self.narrowing(&entry.plugin.manifest)?;
        if !entry.held && *entry.plugin.narrowing == narrowing {
            return print(&format!("{name} already has that."));
        }
        ask_and_grant(server, &entry.plugin, narrowing, self.yes)
    }

    fn narrowing(&self, manifest: &Manifest) -> Result<Narrowing> {
        if self.read_only || !self.folder.is_empty() {
            ensure!(manifest.workspace_access().is_some(), "{} does not ask for the workspace", self.name);
        }
        if self.read_only || !self.folder.is_empty() || !self.host.is_empty() {
            ensure!(
                !manifest.acts_through_others(),
                "{} also asks for commands or tools, which would reach past that",
                self.name
            );
        }
        let folder = |path: &String| {
            let names = Path::new(path).components().filter(|part| *part != Component::CurDir).map(|part| match part {
                Component::Normal(name) => name.to_str(),
                _ => None,
            });
            let names = names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty());
            Ok(names
                .with_context(|| format!("--folder {path} must be a folder below the workspace, as a relative path"))?
                .join("/"))
        };
        let host = |text: &String| {
            let rule = Rule::parse(text)?;
            ensure!(manifest.hosts().any(|asked| asked.includes(&rule)), "{} does not ask for {rule}", self.name);
            Ok(rule.to_string())
        };
        Ok(Narrowing {
            read_only: self.read_only,
            folders: self.folder.iter().map(folder).collect::<Result<_>>()?,
            hosts: self.host.iter().map(host).collect::<Result<_>>()?,
        })
    }
}

pub(super) fn ask_and_grant(
    server: &Server,
    Plugin { manifest, sha256, .. }: &Plugin,
    narrowing: Narrowing,
    yes: bool,
) -> Result<()> {
    let asks: String = manifest.asks().iter().map(|ask| format!("\n  - {}", ask.meaning)).collect();
    let dangers: String = manifest.dangers().iter().map(|danger| format!("\nTake care: it {danger}.")).collect();
    print(&format!("{} (sha256:{sha256:.16}) asks to:{asks}{dangers}", manifest.name))?;
    for host in server.settings.secret_hosts(&manifest.name) {
        print(&format!("Its requests to {host} will carry your secret."))?;
    }
    if let Some(earlier) = Grants::load(server.home)?.narrowing(&manifest.name) {
        print(&format!("This replaces a grant of only: {}", manifest.granted(earlier).join(", ")))?;
    }
    if narrowing != Narrowing::default() {
        print(&format!("It will get only: {}", manifest.granted(&narrowing).join(", ")))?;
    }
    ensure!(yes || confirm("Grant this?")?, "nothing was granted: confirm at a terminal, or pass --yes");
    Grants::grant(server.home, manifest, sha256, narrowing)?;
    print("Granted. Running servers take it up by themselves.")
}

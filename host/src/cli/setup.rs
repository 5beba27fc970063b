//! `mitten setup`: the first run, step by step. Each step is also a command of its own.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::allow::Allow;
use super::doctor::Doctor;
use super::{Serving, ask, confirm, print, remote, sandbox};
use crate::server::Server;
use crate::settings::{Home, Settings};

#[derive(Args)]
pub(super) struct Setup {
    /// Ask nothing: take --workspace or the current folder, allow your registries, and stay local.
    #[arg(long)]
    yes: bool,
}

impl Setup {
    pub(super) async fn run(self, server: &'static Server, serving: &Serving) -> Result<ExitCode> {
        ensure!(self.yes || io::stdin().is_terminal(), "setup asks questions. Run it at a terminal, or pass --yes");
        let roots = self.choose_workspaces(server.settings)?;
        Settings::edit(server.home, |settings| {
            settings["workspaces"] = toml_edit::value(
                roots.iter().map(|root| root.to_string_lossy().into_owned()).collect::<toml_edit::Array>(),
            );
            serving.mode.inspect(|mode| settings["mode"] = toml_edit::value(mode.to_string()));
        })?;
        print(&format!("Saved the workspaces in {}.\n\nThe sandbox:", server.home.config.display()))?;
        // A step that fails or is declined stops none of the others, and the doctor says what is left.
        let carry_on = |outcome: Result<()>| outcome.or_else(|error| print(&format!("{error:#}.")));
        carry_on(sandbox::run(server))?;
        print("\nHosts that commands may reach:")?;
        carry_on(Allow::registries(server, self.yes))?;
        if !self.yes
            && confirm("\nLet a model that is hosted elsewhere reach this machine, through your own tunnel or proxy?")?
        {
            carry_on(go_remote().await)?;
        }
        print("\nThe checks:")?;
        let code = Doctor::default().run(reloaded()?).await?;
        print("\nNext, connect your client: mitten print-config CLIENT").map(|()| code)
    }

    fn choose_workspaces(&self, settings: &Settings) -> Result<Vec<PathBuf>> {
        if self.yes {
            return settings.roots();
        }
        let usual = settings.roots().unwrap_or_default();
        let shown: Vec<_> = usual.iter().map(|root| root.display().to_string()).collect();
        loop {
            let answer = ask(&format!("Which folders may tools use? Put a colon between them. [{}]", shown.join(":")))?;
            let chosen = if answer.is_empty() { usual.clone() } else { std::env::split_paths(&answer).collect() };
            match Settings::roots_of(&chosen) {
                Ok(roots) if !roots.is_empty() => return Ok(roots),
                Ok(_) => eprintln!("Name at least one."),
                Err(error) => eprintln!("{error:#}"),
            }
        }
    }
}

/// With the settings as they now are.
fn reloaded() -> Result<&'static Server> {
    let home = Home::find()?;
    Settings::load(&home).and_then(|settings| Server::new(home, settings, Vec::new()))
}

async fn go_remote() -> Result<()> {
    let via =
        remote::Via::from_str(&ask("Through tailscale, cloudflare or proxy?")?, true).map_err(anyhow::Error::msg)?;
    let url = (via != remote::Via::Tailscale)
        .then(|| ask("The public URL, such as https://mitten.example.com:"))
        .transpose()?;
    remote::Command::Setup { via: Some(via), url, listen: None }.run(reloaded()?, &Serving::default()).await.map(drop)
}

//! `mitten allow`. Only the operator allows, and only from here: no tool can.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{confirm, print, registries};
use crate::network::Rule;
use crate::policy::{Allowed, Refused, Wish};
use crate::server::Server;
use crate::settings::Network;
use crate::{files, sandbox};

#[derive(Args, Default)]
pub(super) struct Allow {
    /// example.com (ports 443 and 80), *.example.com, example.com:22, or localhost:5432.
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// A file or folder that commands alone may read, hidden or outside the workspace.
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Take them back instead.
    #[arg(long, conflicts_with = "list")]
    remove: bool,
    /// Show what is allowed.
    #[arg(long)]
    list: bool,
    /// With --list.
    #[arg(long, requires = "list")]
    json: bool,
    /// With nothing named, accept what is offered without asking.
    #[arg(long)]
    yes: bool,
    /// Leave out what was lately refused, which a model chose.
    #[arg(skip)]
    only_registries: bool,
}

impl Allow {
    pub(super) fn registries(server: &Server, yes: bool) -> Result<()> {
        Self { yes, only_registries: true, ..Self::default() }.run(server)
    }

    pub(super) fn run(self, server: &Server) -> Result<()> {
        let allowed = Allowed::load(server.home)?;
        if self.json {
            return print(&serde_json::to_string_pretty(&allowed)?);
        }
        let all = allowed.hosts.into_iter().map(Wish::Host).chain(allowed.files.into_iter().map(Wish::File));
        let all: Vec<_> = all.collect();
        if self.list {
            return print(&if all.is_empty() { "Nothing is allowed yet.".into() } else { lines(&all) });
        }
        let hosts = self.hosts.iter().map(|host| Ok(Wish::Host(Rule::parse(host)?.to_string())));
        let mut wishes =
            hosts.chain(self.file.iter().map(|path| self.file_wish(server, path))).collect::<Result<Vec<_>>>()?;
        if self.remove {
            ensure!(
                !wishes.is_empty() && wishes.iter().all(|wish| all.contains(wish)),
                "name what `mitten allow --list` shows"
            );
        } else if wishes.is_empty() {
            wishes = self.offer(server, &all)?;
        }
        Allowed::update(server.home, |allowed| {
            for wish in wishes.iter().cloned() {
                match (wish, self.remove) {
                    (Wish::Host(host), false) => allowed.hosts.insert(host),
                    (Wish::Host(host), true) => allowed.hosts.remove(&host),
                    (Wish::File(path), false) => allowed.files.insert(path),
                    (Wish::File(path), true) => allowed.files.remove(&path),
                };
            }
        })?;
        match (wishes.is_empty(), self.remove, server.settings.commands.network) {
            (true, ..) => print("Nothing was refused lately, and your registries are allowed."),
            (_, true, _) => print("Taken back, for connections and commands that start from now on."),
            (.., Network::Off) => print("Allowed, but no host can be reached while commands.network is \"off\"."),
            _ => print("Allowed. Running servers take it up by themselves; a file, from the next command on."),
        }
    }

    fn file_wish(&self, server: &Server, path: &std::path::Path) -> Result<Wish> {
        let path = std::path::absolute(files::expand_home(path))?;
        let real = files::real(&path);
        if self.remove {
            // It may have become a link since.
            return Ok(Wish::File(if Allowed::load(server.home)?.files.contains(&path) { path } else { real }));
        }
        real.metadata().with_context(|| path.display().to_string())?;
        sandbox::may_be_allowed(server, &real)?;
        Ok(Wish::File(real))
    }

    /// A model chooses what gets refused, so that is shown apart from the user's own registries.
    fn offer(&self, server: &Server, allowed: &[Wish]) -> Result<Vec<Wish>> {
        let mut offered: Vec<_> = registries::in_use()
            .iter()
            .map(|rule| Wish::Host(rule.to_string()))
            .filter(|it| !allowed.contains(it))
            .collect();
        let refused: Vec<_> = Refused::load(server.home)
            .wishes
            .into_iter()
            .filter(|it| !self.only_registries && !allowed.contains(it) && !offered.contains(it))
            .collect();
        for (heading, wishes) in [("Registries that your package managers use", &offered), ("Lately refused", &refused)]
        {
            if !wishes.is_empty() {
                print(&format!("{heading}:\n  {}", lines(wishes).replace('\n', "\n  ")))?;
            }
        }
        offered.extend(refused);
        if !offered.is_empty() && !self.yes {
            print("An allowed host can receive what commands can read.")?;
            ensure!(confirm("Allow all of these?")?, "nothing was allowed. To choose, name them: mitten allow HOST");
        }
        Ok(offered)
    }
}

fn lines(wishes: &[Wish]) -> String {
    wishes.iter().map(|wish| files::one_line(&wish.arguments(), 500)).collect::<Vec<_>>().join("\n")
}

//! `mitten approve`. Only the operator approves, and only from here or in their client's dialog.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{Serving, confirm, print};
use crate::approval::Kind;
use crate::approval::board::{Pending, Refusals};
use crate::files::{self, one_line};
use crate::policy::{Allowed, Refused, Wish};
use crate::settings::{Home, Settings};

#[derive(Args)]
pub(super) struct Approve {
    /// With none, go through all that wait; or away from a terminal, list them.
    id: Option<String>,
    /// Approve it without asking.
    #[arg(long, requires = "id")]
    yes: bool,
    /// Refuse it.
    #[arg(long, requires = "id", conflicts_with = "yes")]
    deny: bool,
    /// End the refusals that stand, so that you are asked again.
    #[arg(long, conflicts_with = "id")]
    lift: bool,
    /// List what waits.
    #[arg(long, conflicts_with_all = ["id", "lift"])]
    json: bool,
}

enum Item {
    Waiting(Pending),
    /// A host that a command was lately refused.
    Host(String),
}

impl Approve {
    /// `serving`: the most that a client which is let in may have.
    pub(super) fn run(self, home: &Home, serving: &Serving) -> Result<()> {
        if self.lift {
            return Refusals::lift(home).and_then(|()| print("No refusal stands now."));
        }
        let (allowed, mut items) =
            (Allowed::load(home)?.hosts, Vec::from_iter(Pending::all(home).into_iter().map(Item::Waiting)));
        items.extend(Refused::load(home).wishes.into_iter().filter_map(|wish| match wish {
            Wish::Host(host) if !allowed.contains(&host) => Some(Item::Host(host)),
            _ => None,
        }));
        if self.json {
            return print(&format!("{:#}", items.iter().map(Item::describe).collect::<Value>()));
        }
        if let Some(id) = &self.id {
            let item = items.iter().find(|item| item.describe()["id"] == *id);
            let item = item.with_context(|| {
                format!("nothing with the id {} is waiting. It may have timed out", one_line(id, 40))
            })?;
            item.show()?;
            ensure!(
                self.yes || self.deny || io::stdin().is_terminal(),
                "nothing was approved. Answer at a terminal, or pass --yes or --deny"
            );
            return item.answer(home, self.yes || !self.deny && item.confirm()?, serving);
        }
        for (what, until_ms) in Refusals::all(home)? {
            print(&format!(
                "Each {what} is refused until {}. To end that: mitten approve --lift",
                files::timestamp(until_ms.cast_signed())
            ))?;
        }
        for item in &items {
            item.show()?;
            // A stranger can ask to sign in too. The id from the browser is what tells the user's own request apart.
            if io::stdin().is_terminal() && item.describe()["kind"] != Kind::Client.name() {
                item.answer(home, item.confirm()?, serving)?;
            } else {
                print("To answer: mitten approve ID [--yes or --deny]\n\n")?;
            }
        }
        if items.is_empty() { print("Nothing is waiting.") } else { Ok(()) }
    }
}

impl Item {
    fn describe(&self) -> Value {
        match self {
            Self::Waiting(Pending { id, request, .. }) => {
                json!({ "id": id, "kind": request.kind, "caller": request.caller, "summary": request.summary, "detail": request.detail })
            }
            Self::Host(host) => json!({
                "id": files::sha256(host.as_bytes())[..16],
                "kind": Kind::Host,
                "caller": "a command",
                "summary": format!("Let commands reach {host}, from now on?"),
                "detail": "It can then receive whatever commands can read.",
            }),
        }
    }

    fn show(&self) -> Result<()> {
        let item = self.describe();
        let [id, caller, summary, detail] =
            ["id", "caller", "summary", "detail"].map(|key| item[key].as_str().unwrap_or_default());
        // Indented, what a model wrote cannot pass for our own words.
        print(&format!("{id}, from {caller}: {summary}\n    {}", detail.trim_end().replace('\n', "\n    ")))
    }

    /// Its start may have scrolled away.
    fn confirm(&self) -> Result<bool> {
        let item = self.describe();
        let detail = item["detail"].as_str().unwrap_or_default();
        confirm(&format!("Approve all {} lines ({} bytes) above?", detail.lines().count(), detail.len()))
    }

    fn answer(&self, home: &Home, is_yes: bool, serving: &Serving) -> Result<()> {
        let (mode, workspaces) = (serving.mode, Settings::roots_of(&serving.workspace)?);
        if self.describe()["kind"] != Kind::Client.name() {
            serving.refuse("they narrow only a client's sign-in")?;
        }
        match self {
            Self::Waiting(pending) => pending.answer(is_yes, mode, workspaces)?,
            Self::Host(host) if is_yes => _ = Allowed::update(home, |allowed| allowed.hosts.insert(host.clone()))?,
            Self::Host(host) => Refused::forget(home, &Wish::Host(host.clone()))?,
        }
        print(&if is_yes {
            format!("Approved{}.", mode.map(|mode| format!(", in {mode} mode at most")).unwrap_or_default())
        } else {
            "Refused.".into()
        })
    }
}

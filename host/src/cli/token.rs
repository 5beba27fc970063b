//! `mitten token`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::{Value, json};

use super::{Serving, print};
use crate::auth::{Token, Tokens};
use crate::files;
use crate::settings::{Home, Settings};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a token, and print it. --mode and --workspace narrow it; without them it has what the server has.
    Create {
        name: String,
        /// Such as 90s, 15m, 12h or 30d [default: never]
        #[arg(long, value_name = "TIME", value_parser = duration_ms)]
        expires: Option<u64>,
    },
    /// List the tokens, those that clients got by OAuth too.
    List {
        #[arg(long)]
        json: bool,
    },
    /// End a token at once, with its calls and processes.
    Revoke { name: String },
}

impl Command {
    pub(super) fn run(self, home: &Home, Serving { workspace, mode }: Serving) -> Result<()> {
        match self {
            Self::Create { name, expires } => {
                let roots = if workspace.is_empty() { Vec::new() } else { Settings::roots_of(&workspace)? };
                let (token, secret) = Token::new(mode, roots, expires.map(|ms| files::now_ms().saturating_add(ms)));
                Tokens::add(home, &name, token).and_then(|()| print(&secret))
            }
            Self::List { json: true } => {
                print(&format!("{:#}", Tokens::load(home)?.tokens.iter().map(as_json).collect::<Value>()))
            }
            Self::List { json: false } => {
                let lines: Vec<_> = Tokens::load(home)?.tokens.iter().map(as_line).collect();
                print(&if lines.is_empty() {
                    "No tokens. To make one: mitten token create NAME".into()
                } else {
                    lines.join("\n")
                })
            }
            Self::Revoke { name } => {
                let was_there = Tokens::load(home)?.tokens.contains_key(&name)
                    && Tokens::update(home, |all| all.remove(&name))?.is_some();
                ensure!(was_there, "there is no token named {name}: `mitten token list` shows them");
                print(&format!("Revoked {name}."))
            }
        }
    }
}

fn duration_ms(text: &str) -> Result<u64> {
    let parse = |(unit, seconds): (char, u64)| {
        text.strip_suffix(unit)?.parse::<u32>().ok().map(|count| u64::from(count) * seconds * 1000)
    };
    [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)]
        .into_iter()
        .find_map(parse)
        .context("write it as 90s, 15m, 12h or 30d")
}

fn as_json((name, token): (&String, &Token)) -> Value {
    let time = |ms: u64| files::timestamp((ms / 1000 * 1000).cast_signed());
    json!({
        "name": name,
        "mode": token.mode,
        "workspaces": token.workspaces,
        "created": time(token.created_ms),
        "expires": token.expires_ms.map(time),
        "expired": token.is_expired(),
        "oauth_resource": token.oauth.as_ref().map(|grant| &grant.resource),
    })
}

fn as_line(entry @ (name, token): (&String, &Token)) -> String {
    let mut facts = vec![token.mode.map_or("the server's mode".into(), |mode| format!("{mode} mode"))];
    facts.extend(token.workspaces.iter().map(|root: &PathBuf| root.display().to_string()));
    facts.extend(
        as_json(entry)["expires"]
            .as_str()
            .map(|time| format!("{} {time}", if token.is_expired() { "expired" } else { "expires" })),
    );
    format!("{name}: {}", facts.join(", "))
}

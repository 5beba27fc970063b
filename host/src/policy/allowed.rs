//! What the user has let tools reach with `mitten allow`, and what was lately refused. Both are
//! read afresh each time, so an allowance needs no restart.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::stored;
use crate::settings::Home;

const MAX_REFUSED: usize = 50;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Allowed {
    pub hosts: BTreeSet<String>,
    /// Real paths that commands may read.
    pub files: BTreeSet<PathBuf>,
}

/// Oldest first.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refused {
    pub wishes: Vec<Wish>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Wish {
    Host(String),
    File(PathBuf),
}

impl Wish {
    /// What follows `mitten allow`, quoted for a shell.
    pub(crate) fn arguments(&self) -> String {
        match self {
            Self::Host(host) => crate::files::shell_word(host),
            Self::File(path) => format!("--file {}", crate::files::shell_word(&path.to_string_lossy())),
        }
    }
}

impl Allowed {
    pub(crate) fn load(home: &Home) -> Result<Self> {
        stored::load(&home.state.join("allowed.json"))
    }

    pub(crate) fn update<T>(home: &Home, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        stored::update(&home.state.join("allowed.json"), change)
    }
}

impl Refused {
    pub(crate) fn load(home: &Home) -> Self {
        stored::load(&home.cache.join("refused.json")).unwrap_or_default()
    }

    pub(crate) fn forget(home: &Home, wish: &Wish) -> Result<()> {
        stored::update(&home.cache.join("refused.json"), |Self { wishes }| wishes.retain(|other| other != wish))
    }

    /// It is only a convenience, so a failure to note it is no error.
    pub(crate) fn note(home: &Home, wish: &Wish) {
        if !Self::load(home).wishes.contains(wish) {
            let _ = stored::update(&home.cache.join("refused.json"), |Self { wishes }| {
                wishes.push(wish.clone());
                wishes.drain(..wishes.len().saturating_sub(MAX_REFUSED));
            });
        }
    }
}

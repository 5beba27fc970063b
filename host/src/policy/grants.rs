//! What the operator has granted. A grant belongs to one component, not to its name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Manifest, stored};
use crate::settings::Home;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    #[serde(default)]
    plugins: BTreeMap<String, Grant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    sha256: String,
    /// The keys of what was asked and agreed to.
    granted: Vec<String>,
    #[serde(default)]
    pub narrowing: Narrowing,
}

/// How a grant is less than what was asked. An empty list narrows nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Narrowing {
    pub read_only: bool,
    /// Relative to each workspace.
    pub folders: Vec<String>,
    pub hosts: Vec<String>,
}

impl Grants {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.state.join("grants.json")
    }

    pub(crate) fn load(home: &Home) -> Result<Self> {
        stored::load(&Self::path(home))
    }

    /// The terms on which the component with this digest may run. None if it is held.
    pub(crate) fn terms(&self, manifest: &Manifest, sha256: &str) -> Option<Narrowing> {
        let grant = self.plugins.get(&manifest.name).filter(|grant| grant.sha256 == sha256);
        let is_covered = manifest
            .asks()
            .iter()
            .all(|ask| grant.is_some_and(|grant| grant.granted.iter().any(|key| covers(key, &ask.key))));
        is_covered.then(|| grant.map(|grant| grant.narrowing.clone()).unwrap_or_default())
    }

    /// How the grant under this name was narrowed, if it was.
    pub(crate) fn narrowing(&self, name: &str) -> Option<&Narrowing> {
        self.plugins.get(name).map(|grant| &grant.narrowing).filter(|narrowing| **narrowing != Narrowing::default())
    }

    pub(crate) fn grant(home: &Home, manifest: &Manifest, sha256: &str, narrowing: Narrowing) -> Result<()> {
        let grant = Grant {
            sha256: sha256.into(),
            granted: manifest.asks().into_iter().map(|ask| ask.key).collect(),
            narrowing,
        };
        Self::update(home, |plugins| _ = plugins.insert(manifest.name.clone(), grant))
    }

    /// Passes a grant on to a version that is known to come from the same author. It covers no more than it did.
    pub(crate) fn pass_on(home: &Home, name: &str, from: &str, to: &str) -> Result<()> {
        Self::update(home, |plugins| {
            plugins
                .get_mut(name)
                .filter(|grant| grant.sha256 == from)
                .into_iter()
                .for_each(|grant| grant.sha256 = to.into());
        })
    }

    /// Returns whether there was a grant.
    pub(crate) fn revoke(home: &Home, name: &str) -> Result<bool> {
        Self::update(home, |plugins| plugins.remove(name).is_some())
    }

    fn update<T>(home: &Home, change: impl FnOnce(&mut BTreeMap<String, Grant>) -> T) -> Result<T> {
        stored::update(&Self::path(home), |grants: &mut Self| change(&mut grants.plugins))
    }
}

/// Whether what is asked is no more than what was granted.
fn covers(granted: &str, asked: &str) -> bool {
    match (granted.split_once(':'), asked.split_once(':')) {
        (Some(("workspace", "write")), Some(("workspace", _))) => true,
        (Some((kind @ ("time_s" | "memory_mb" | "data"), most)), Some((other, wanted))) if kind == other => {
            most.parse::<u32>().ok() >= wanted.parse().ok()
        }
        _ => granted == asked,
    }
}

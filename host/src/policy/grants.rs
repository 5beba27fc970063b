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

#[derive(Serialize, Deserialize)]
struct Grant {
    sha256: String,
    granted: Vec<String>,
}

impl Grants {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.state.join("grants.json")
    }

    pub(crate) fn load(home: &Home) -> Result<Self> {
        stored::load(&Self::path(home))
    }

    /// Whether the component with this digest may have all that its manifest asks.
    pub(crate) fn cover(&self, manifest: &Manifest, sha256: &str) -> bool {
        let grant = self.plugins.get(&manifest.name).filter(|grant| grant.sha256 == sha256);
        manifest.asks().iter().all(|ask| grant.is_some_and(|grant| grant.granted.contains(&ask.key)))
    }

    pub(crate) fn grant(home: &Home, manifest: &Manifest, sha256: &str) -> Result<()> {
        let grant = Grant { sha256: sha256.into(), granted: manifest.asks().into_iter().map(|ask| ask.key).collect() };
        Self::update(home, |plugins| _ = plugins.insert(manifest.name.clone(), grant))
    }

    /// Returns whether there was a grant.
    pub(crate) fn revoke(home: &Home, name: &str) -> Result<bool> {
        Self::update(home, |plugins| plugins.remove(name).is_some())
    }

    fn update<T>(home: &Home, change: impl FnOnce(&mut BTreeMap<String, Grant>) -> T) -> Result<T> {
        stored::update(&Self::path(home), |grants: &mut Self| change(&mut grants.plugins))
    }
}

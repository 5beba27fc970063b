//! What the operator has granted. A grant belongs to one component, not to its name.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::files;
use crate::settings::Home;

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    version: u32,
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
        let read = || {
            let Some(bytes) = files::read_optional(&Self::path(home))? else { return Ok(Self::default()) };
            let grants: Self = serde_json::from_slice(&bytes)?;
            ensure!(grants.version == VERSION, "a newer mitten wrote it: upgrade this one");
            Ok(grants)
        };
        read().with_context(|| format!("{} cannot be read", Self::path(home).display()))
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
        files::make_private_folder(&home.state)?;
        let lock = File::create(home.state.join("grants.lock"))?;
        lock.lock()?;
        let mut grants = Self { version: VERSION, ..Self::load(home)? };
        let outcome = change(&mut grants.plugins);
        files::replace(&Self::path(home), &serde_json::to_vec_pretty(&grants)?).context("the grants were not saved")?;
        Ok(outcome)
    }
}

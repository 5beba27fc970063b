//! The plugin folder. The last good version of each file is kept in the cache, so that a damaged
//! update breaks nothing, and a start need not read the components at all.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::component::Description;
use crate::files::{self, Stamp};
use crate::policy::Grants;
use crate::settings::Home;

const VERSION: u32 = 1;
pub(crate) const MAX_COMPONENT_MB: u64 = 256;

/// The state of every file that bears on which plugins there are.
pub(super) type Stamps = BTreeMap<PathBuf, Stamp>;

pub(super) fn stamps(home: &Home) -> Stamps {
    let paths = fs::read_dir(&home.plugins).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_relevant = |path: &PathBuf| {
        // Editors, copy tools and macOS leave dotfiles beside the real ones.
        let is_dotfile = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_dotfile && path.extension().is_some_and(|extension| extension == "wasm" || extension == "toml")
    };
    let paths = paths.filter(is_relevant).chain([Grants::path(home)]);
    paths.filter_map(|path| Some((Stamp::at(&path)?, path))).map(|(stamp, path)| (path, stamp)).collect()
}

/// A good version of one file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Snapshot {
    version: u32,
    /// Of the component, and of the manifest beside it.
    stamps: [Option<Stamp>; 2],
    pub sha256: String,
    pub description: Description,
}

/// Where the last good bytes of `file` are kept.
pub(super) fn kept(home: &Home, file: &Path) -> PathBuf {
    home.cache.join("plugins").join(file.file_name().unwrap_or_default())
}

/// The newest good version of `file`, and what is wrong with it now, if anything.
pub(super) fn read(home: &Home, file: &Path, stamps: &Stamps) -> (Option<Snapshot>, Option<anyhow::Error>) {
    let (beside, kept) = (file.with_extension("toml"), kept(home, file));
    let stamps = [stamps.get(file).copied(), stamps.get(&beside).copied()];
    let saved =
        fs::read(kept.with_extension("json")).ok().and_then(|json| serde_json::from_slice::<Snapshot>(&json).ok());
    let saved = saved.filter(|saved| saved.version == VERSION);
    if saved.as_ref().is_some_and(|saved| saved.stamps == stamps) {
        return (saved, None);
    }
    let inspect = || -> Result<Snapshot> {
        ensure!(file.metadata()?.len() <= MAX_COMPONENT_MB << 20, "it is larger than {MAX_COMPONENT_MB} MB");
        let wasm = files::read_optional(file)?.context("it is gone")?;
        let manifest = files::read_optional(&beside)?.map(|bytes| files::text(&bytes));
        let description =
            Description::validated(&wasm, manifest, &file.file_stem().unwrap_or_default().to_string_lossy())?;
        let snapshot = Snapshot { version: VERSION, stamps, sha256: files::sha256(&wasm), description };
        let json = serde_json::to_vec(&snapshot)?;
        if let Err(error) =
            files::replace(&kept, &wasm).and_then(|()| files::replace(&kept.with_extension("json"), &json))
        {
            tracing::warn!("No copy of {} was kept: {error}", file.display());
        }
        Ok(snapshot)
    };
    match inspect() {
        Ok(snapshot) => (Some(snapshot), None),
        Err(error) => (saved, Some(error)),
    }
}

/// Drops what was kept of files that are gone.
pub(super) fn forget_removed(home: &Home) {
    for entry in fs::read_dir(home.cache.join("plugins")).into_iter().flatten().flatten() {
        let (name, path) = (PathBuf::from(entry.file_name()), entry.path());
        if name.extension().is_some() && !home.plugins.join(name.with_extension("wasm")).exists() {
            let _ = fs::remove_file(path);
        }
    }
}

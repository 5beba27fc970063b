//! The operator's decisions as JSON files, each with a version, that several processes may change.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) fn load<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let read = || {
        let Some(bytes) = files::read_optional(path)? else { return Ok(T::default()) };
        let Versioned { version, content } = serde_json::from_slice::<Versioned<serde_json::Value>>(&bytes)?;
        ensure!(version == VERSION, "a newer mitten wrote it: upgrade this one");
        Ok(serde_json::from_value(content)?)
    };
    read().with_context(|| format!("{} cannot be read", path.display()))
}

pub(crate) fn update<T: Serialize + DeserializeOwned + Default, R>(
    path: &Path,
    change: impl FnOnce(&mut T) -> R,
) -> Result<R> {
    path.parent().map(files::make_private_folder).transpose()?;
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    let mut content = load(path)?;
    let outcome = change(&mut content);
    let json = serde_json::to_vec_pretty(&Versioned { version: VERSION, content })?;
    files::replace(path, &json).with_context(|| format!("{} was not saved", path.display()))?;
    Ok(outcome)
}

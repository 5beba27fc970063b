//! What every plugin may use, with no grant.

use serde::de::DeserializeOwned;

use crate::bindings::mitten::plugin::host as raw;
use crate::{Error, Result};

pub use raw::{Level, catalogue_changed, log, progress, resource_updated};

/// The `[plugins.NAME]` table of the user's settings.
pub fn settings<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_str(&raw::settings())
        .map_err(|error| Error::new(format!("This plugin's settings in config.toml do not fit: {error}")))
}

/// How many bytes of text a result can hold before the host cuts it.
pub fn output_budget() -> usize {
    raw::output_budget() as usize
}

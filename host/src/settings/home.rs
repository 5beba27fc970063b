//! Where mitten keeps its own files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

use crate::files;

pub(crate) struct Home {
    pub config: PathBuf,
    pub plugins: PathBuf,
    /// What must last: grants and checkpoints.
    pub state: PathBuf,
    /// What can be made again. It holds compiled code, which is trusted.
    pub cache: PathBuf,
}

impl Home {
    pub(crate) fn find() -> Result<Self> {
        Self::chosen()?.map_or_else(Self::platform, |home| Ok(Self::under(&home)))
    }

    /// `MITTEN_HOME`.
    pub(crate) fn chosen() -> Result<Option<PathBuf>> {
        let home = std::env::var_os("MITTEN_HOME").filter(|home| !home.is_empty());
        Ok(home.map(|home| std::path::absolute(files::expand_home(home.as_ref()))).transpose()?)
    }

    pub(crate) fn under(home: &Path) -> Self {
        let [config, plugins, state, cache] = ["config.toml", "plugins", "state", "cache"].map(|name| home.join(name));
        Self { config, plugins, state, cache }
    }

    fn platform() -> Result<Self> {
        let base = etcetera::base_strategy::choose_native_strategy().context("no home folder: set MITTEN_HOME")?;
        let data = base.data_dir().join("mitten");
        Ok(Self {
            config: base.config_dir().join("mitten/config.toml"),
            plugins: data.join("plugins"),
            state: base.state_dir().map_or(data.join("state"), |state| state.join("mitten")),
            cache: base.cache_dir().join("mitten"),
        })
    }

    /// What no tool may reach. The usual folders count even when `MITTEN_HOME` points elsewhere,
    /// as the user's other servers trust them.
    pub(crate) fn private_paths(&self) -> Vec<PathBuf> {
        let usual = Self::platform().ok();
        let paths =
            [self].into_iter().chain(&usual).flat_map(|home| [&home.config, &home.plugins, &home.state, &home.cache]);
        let with_links = |path: &PathBuf| {
            [files::trace(Path::new("/"), path, false).ok().map(|(own, _)| own), Some(files::real(path))]
        };
        let mut paths: Vec<_> = paths.flat_map(with_links).flatten().collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

//! `[commands]` and `[network]`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::network::Rule;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Commands {
    pub sandbox: Confinement,
    pub network: Network,
    pub allow_hosts: Vec<String>,
    /// More for commands to read, to write, and to have in their environment.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub env: Vec<String>,
    pub ssh_agent: bool,
    /// None: twice the cores, and at least 4.
    pub slots: Option<usize>,
    /// For one command. None: three quarters of the machine's.
    pub memory_mb: Option<u64>,
    pub max_processes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Addresses {
    pub allow_private: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Confinement {
    Namespaces,
    Seatbelt,
    Landlock,
    Off,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Network {
    /// Only the hosts that the user has allowed.
    #[default]
    Ask,
    Off,
    Full,
}

impl Default for Commands {
    fn default() -> Self {
        let (network, allow_hosts, read, write, env, ssh_agent, slots, memory_mb) = Default::default();
        let sandbox = if cfg!(target_os = "macos") { Confinement::Seatbelt } else { Confinement::Namespaces };
        Self { sandbox, network, allow_hosts, read, write, env, ssh_agent, slots, memory_mb, max_processes: 2048 }
    }
}

impl Commands {
    pub(super) fn check(&self, addresses: &Addresses) -> Result<()> {
        self.allow_hosts.iter().try_for_each(|host| Rule::parse(host).map(drop)).context("commands.allow_hosts")?;
        addresses
            .allow_private
            .iter()
            .try_for_each(|host| Rule::parse(host).map(drop))
            .context("network.allow_private")?;
        let is_whole = |path: &PathBuf| files::expand_home(path).is_absolute();
        ensure!(
            self.read.iter().chain(&self.write).all(is_whole),
            "commands.read and commands.write take absolute paths, or ones that start with ~"
        );
        ensure!(self.slots.is_none_or(|slots| (1..=1024).contains(&slots)), "commands.slots must be from 1 to 1024");
        ensure!(self.memory_mb.is_none_or(|mb| (16..1 << 30).contains(&mb)), "commands.memory_mb must be at least 16");
        ensure!(self.max_processes > 0, "commands.max_processes must be at least 1");
        Ok(())
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

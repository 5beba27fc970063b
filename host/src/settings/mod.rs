//! The operator's settings: flags, then `MITTEN_*` variables, then `config.toml`.

mod commands;
mod home;
mod remote;
mod secret;
pub(crate) mod strict;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

pub(crate) use self::commands::{Commands, Confinement, Network};
pub(crate) use self::home::Home;
pub(crate) use self::remote::public_origin;
use crate::approval::Kind;
use crate::files;
use crate::policy::Mode;

/// The tables whose keys a variable can set: `MITTEN_LIMITS_TIME_S` sets `limits.time_s`.
const TABLES: [&str; 6] = ["approvals", "http", "commands", "limits", "network", "tasks"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    version: u32,
    pub mode: Mode,
    /// What the user is asked about first.
    pub approve: Vec<Kind>,
    pub approvals: remote::Approvals,
    pub http: remote::Http,
    pub workspaces: Vec<PathBuf>,
    /// Tools to list that are otherwise reached only through `capability_call`.
    pub list_tools: Vec<String>,
    pub limits: Limits,
    pub commands: Commands,
    pub network: commands::Addresses,
    pub tasks: Tasks,
    pub secrets: Vec<secret::Secret>,
    /// minisign public keys. If there are any, `plugin add` takes only what one of them signed.
    pub trusted_keys: Vec<String>,
    /// By the workspace's path.
    workspace: BTreeMap<PathBuf, PathRules>,
    /// Each plugin's own table, by its name.
    pub plugins: BTreeMap<String, toml::Table>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub time_s: u32,
    pub memory_mb: u32,
    pub output_kb: u32,
    pub checkpoints_mb: u32,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tasks {
    /// Empty for the embedded journal.
    pub database: String,
    pub lease_ttl_s: u32,
    /// On one machine.
    pub max_active: u32,
    pub max_repair_rounds: u32,
    pub verify_timeout_s: u32,
}

/// Changes to one workspace's hidden files, as gitignore patterns.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PathRules {
    pub hide: Vec<String>,
    pub show: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let (mode, workspaces, list_tools, limits, commands, network, secrets, trusted_keys, workspace, plugins) =
            Default::default();
        Self {
            version: 1,
            mode,
            workspaces,
            list_tools,
            limits,
            commands,
            network,
            approve: Vec::new(),
            approvals: remote::Approvals::default(),
            http: remote::Http::default(),
            tasks: Tasks::default(),
            secrets,
            trusted_keys,
            workspace,
            plugins,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { time_s: 30, memory_mb: 256, output_kb: 16, checkpoints_mb: 512 }
    }
}

impl Default for Tasks {
    fn default() -> Self {
        Self { database: String::new(), lease_ttl_s: 5400, max_active: 4, max_repair_rounds: 3, verify_timeout_s: 120 }
    }
}

/// The table and the key that a variable sets.
fn key_of(variable: &str) -> Option<(Option<&'static str>, String)> {
    let lower = variable.strip_prefix("MITTEN_")?.to_ascii_lowercase();
    match lower.split_once('_') {
        Some((table, key)) => Some((Some(TABLES.into_iter().find(|known| *known == table)?), key.into())),
        None => ["mode", "approve"].contains(&lower.as_str()).then_some((None, lower)),
    }
}

impl Settings {
    pub(crate) fn load(home: &Home) -> Result<Self> {
        let name = || home.config.display().to_string();
        let text = files::text(&files::read_optional(&home.config).with_context(name)?.unwrap_or_default());
        let settings = strict::parse(&text).and_then(Self::checked).with_context(name)?;
        settings.with_variables(&text, Self::variables())
    }

    /// Those of this process that set a key.
    pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
        let all =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        all.filter(|(name, _)| key_of(name).is_some())
    }

    /// Changes `config.toml`, and keeps its comments and layout.
    pub(crate) fn edit(home: &Home, change: impl FnOnce(&mut toml_edit::DocumentMut)) -> Result<()> {
        let mut document = files::text(&files::read_optional(&home.config)?.unwrap_or_default()).parse()?;
        change(&mut document);
        strict::parse(&document.to_string()).and_then(Self::checked)?;
        Ok(files::replace(&files::real(&home.config), document.to_string().as_bytes())?)
    }

    fn with_variables(mut self, text: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let mut document: Option<toml::Table> = None;
        for (name, value) in variables {
            let Some((table, key)) = key_of(&name).filter(|_| !value.is_empty()) else { continue };
            let value = value.parse().unwrap_or_else(|_| match key.as_str() {
                "approve" => value.split(',').map(str::trim).collect::<Vec<_>>().into(),
                _ => toml::Value::String(value),
            });
            let mut changed: toml::Table = document.take().map_or_else(|| text.parse(), Ok)?;
            let holder = match table {
                Some(table) => changed.entry(table).or_insert(toml::Table::new().into()).as_table_mut(),
                None => Some(&mut changed),
            };
            holder.map(|holder| holder.insert(key, value));
            let parsed = changed.clone().try_into().map_err(|error| anyhow!(strict::explain(&error)));
            (self, document) = (parsed.and_then(Self::checked).context(name)?, Some(changed));
        }
        Ok(self)
    }

    fn checked(mut self) -> Result<Self> {
        ensure!(self.version == 1, "version {} is not one that this mitten reads: upgrade it", self.version);
        let Limits { time_s, memory_mb, output_kb, checkpoints_mb } = self.limits;
        for (key, value, range) in [
            ("limits.time_s", time_s, 1..=86_400),
            ("limits.memory_mb", memory_mb, 8..=4096),
            ("limits.output_kb", output_kb, 2..=30),
            ("limits.checkpoints_mb", checkpoints_mb, 1..=1 << 20),
            ("approvals.timeout_s", self.approvals.timeout_s, 1..=86_400),
            ("http.max_body_mb", self.http.max_body_mb, 1..=64),
            ("http.requests_per_minute", self.http.requests_per_minute, 1..=u32::MAX),
            ("http.max_requests", self.http.max_requests, 1..=100_000),
            ("http.max_sessions", self.http.max_sessions, 1..=100_000),
            ("http.session_idle_s", self.http.session_idle_s, 1..=30 * 86_400),
            ("http.read_timeout_s", self.http.read_timeout_s, 1..=3600),
            ("tasks.lease_ttl_s", self.tasks.lease_ttl_s, 1..=30 * 86_400),
            ("tasks.max_active", self.tasks.max_active, 1..=10_000),
            ("tasks.max_repair_rounds", self.tasks.max_repair_rounds, 0..=100),
            ("tasks.verify_timeout_s", self.tasks.verify_timeout_s, 1..=86_400),
        ] {
            ensure!(range.contains(&value), "{key} must be from {} to {}", range.start(), range.end());
        }
        ensure!(
            self.approve.iter().all(|kind| [Kind::Write, Kind::Command].contains(kind)),
            "approve takes \"write\" and \"command\""
        );
        self.http.settle()?;
        self.secrets.iter().try_for_each(secret::Secret::check).context("secrets")?;
        if let Some(key) = self.trusted_keys.iter().find(|key| minisign_verify::PublicKey::from_base64(key).is_err()) {
            bail!(
                "trusted_keys: `{key}` is not a minisign public key, which is the second line of a minisign.pub file"
            );
        }
        self.commands.check(&self.network)?;
        // A relative path would mean a different folder for each client that starts the server.
        if let Some(path) =
            self.workspaces.iter().chain(self.workspace.keys()).find(|path| files::expand_home(path).is_relative())
        {
            bail!("the workspace `{}` must be an absolute path, or start with ~", path.display());
        }
        Ok(self)
    }

    /// The real path of each workspace, the default first.
    pub(crate) fn roots(&self) -> Result<Vec<PathBuf>> {
        if self.workspaces.is_empty() {
            let here = std::env::current_dir().context("the current folder is gone: pass --workspace DIR")?;
            if here.parent().is_none() || std::env::home_dir().is_some_and(|home| files::real(&home) == here) {
                let here = here.display();
                bail!(
                    "{here} is too much to hand to a model unasked. Start in a project's folder, or pass --workspace DIR"
                );
            }
            return Ok(vec![here]);
        }
        Self::roots_of(&self.workspaces)
    }

    pub(crate) fn roots_of(workspaces: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut roots: Vec<PathBuf> = Vec::new();
        for path in workspaces {
            let root =
                files::expand_home(path).canonicalize().with_context(|| format!("the workspace {}", path.display()))?;
            match roots.iter().find(|other| other.starts_with(&root) || root.starts_with(other)) {
                Some(other) if *other == root => {}
                Some(other) => {
                    bail!("the workspaces {} and {} overlap: name only the outer one", other.display(), root.display())
                }
                None => roots.push(root),
            }
        }
        Ok(roots)
    }

    /// The rules that bear on the workspace at `root`, each with the folder that anchors its
    /// patterns. Serving a folder above or below the one they name does not escape them.
    pub(crate) fn path_rules(&self, root: &Path) -> Vec<(PathBuf, PathRules)> {
        let rules = self.workspace.iter().map(|(path, rules)| (files::real(&files::expand_home(path)), rules.clone()));
        rules.filter(|(path, _)| path.starts_with(root) || root.starts_with(path)).collect()
    }

    pub(crate) fn output_budget(&self) -> usize {
        self.limits.output_kb as usize * 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        strict::parse(text).and_then(Settings::checked).err().unwrap().to_string()
    }

    #[test]
    fn errors_name_the_line_and_the_fix() {
        assert_eq!(error("\n[limits]\ntimes = 3"), "line 3: unknown key `times`; the nearest known key is `time_s`");
        assert!(error("mode = \"god\"").starts_with("line 1: unknown variant `god`, expected one of `chat`"));
        assert!(error("mode = \n").starts_with("line 1: "));
        assert_eq!(error("limits.output_kb = 31"), "limits.output_kb must be from 2 to 30");
        assert!(error("workspaces = [\"here\"]").contains("absolute"));
        assert!(error("version = 2").contains("upgrade"));
    }

    #[test]
    fn variables_override_the_file() {
        let text = "[limits]\ntime_s = 5\nmemory_mb = 64";
        let load = |name: &str| Settings::default().with_variables(text, [(name.into(), "7".into())].into_iter());
        let limits = load("MITTEN_LIMITS_TIME_S").unwrap().limits;
        assert_eq!((limits.time_s, limits.memory_mb), (7, 64));
        assert!(
            format!("{:#}", load("MITTEN_LIMITS_TIME").err().unwrap()).starts_with("MITTEN_LIMITS_TIME: unknown key")
        );
    }
}

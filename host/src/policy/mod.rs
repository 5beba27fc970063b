//! Who may do what. Authority is what the manifest asks, and the operator granted, and the
//! caller's mode allows. Capabilities ask [`Authority`]; nothing trusts a tool's own claims.

mod allowed;
mod grants;
mod manifest;
pub(crate) mod stored;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::allowed::{Allowed, Refused, Wish};
pub(crate) use self::grants::{Grants, Narrowing};
pub(crate) use self::manifest::{Access, Manifest, capability_of_import};
use crate::network::Rule;

/// Each allows at least what those before it do.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    /// No workspace tools.
    Chat,
    /// Reads only.
    Plan,
    /// Reads only.
    Review,
    /// Everything.
    #[default]
    Build,
}

impl Mode {
    fn workspace(self) -> Option<Access> {
        match self {
            Self::Chat => None,
            Self::Plan | Self::Review => Some(Access::Read),
            Self::Build => Some(Access::Write),
        }
    }

    /// Whether a tool is of any use in this mode. This shapes the list only.
    pub(crate) fn suits(self, manifest: &Manifest, read_only: bool) -> bool {
        let needed = manifest.workspace_access().map(|access| if read_only { Access::Read } else { access });
        needed <= self.workspace() && (self == Self::Build || read_only || !manifest.may_run(None))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Who is calling. The name lasts across connections and restarts.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub name: String,
    pub mode: Mode,
    /// Tells a token from an earlier one of the same name.
    pub token: String,
}

impl Caller {
    /// The user's own client on stdio, or the command line.
    pub(crate) fn local(mode: Mode) -> Arc<Self> {
        Arc::new(Self { name: "local".into(), mode, token: String::new() })
    }
}

/// What one call of one plugin may do.
pub(crate) struct Authority {
    /// A plugin runs only once what its manifest asks is granted, less any narrowing.
    pub granted: Arc<Manifest>,
    pub narrowing: Arc<Narrowing>,
    /// None while the plugin is only being asked for its catalogue.
    pub mode: Option<Mode>,
}

impl Authority {
    pub(crate) fn hosts(&self) -> Vec<Rule> {
        let narrowed = self.narrowing.hosts.iter().filter_map(|host| Rule::parse(host).ok());
        match self.mode {
            None => Vec::new(),
            Some(_) if self.narrowing.hosts.is_empty() => self.granted.hosts().collect(),
            Some(_) => narrowed.filter(|rule| self.granted.hosts().any(|asked| asked.includes(rule))).collect(),
        }
    }

    pub(crate) fn client(&self, kind: &str) -> bool {
        self.mode.is_some() && self.granted.may_ask(kind)
    }

    /// With no program named: whether it may run any at all.
    pub(crate) fn process(&self, program: Option<&str>) -> Result<(), String> {
        match self.mode {
            Some(mode) if mode != Mode::Build => Err(format!(
                "In {mode} mode tools cannot run commands. Only the user can change that, with `--mode build`."
            )),
            Some(_) if self.granted.may_run(program) => Ok(()),
            _ => {
                Err(format!("The plugin {} has no grant to run {}.", self.granted.name, program.unwrap_or("programs")))
            }
        }
    }

    pub(crate) fn workspace(&self, needed: Access) -> Result<(), String> {
        let verb = if needed == Access::Read { "read" } else { "change" };
        match self.mode {
            Some(mode) if mode.workspace() < Some(needed) => Err(format!(
                "In {mode} mode tools cannot {verb} the workspace. Only the user can change that, with `--mode build`."
            )),
            Some(_)
                if self.granted.workspace_access() >= Some(needed)
                    && !(self.narrowing.read_only && needed == Access::Write) =>
            {
                Ok(())
            }
            _ => Err(format!("The plugin {} has no grant to {verb} the workspace.", self.granted.name)),
        }
    }
}

//! What a plugin asks for.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Narrowing;
use crate::files::one_line;
use crate::network::Rule;
use crate::settings::strict;

/// The `mitten:plugin` package that this host implements, as `0.1.PATCH`.
const WIT_PATCH: u32 = 0;
const WASI_PACKAGES: [&str; 7] =
    ["wasi:cli", "wasi:clocks", "wasi:filesystem", "wasi:http", "wasi:io", "wasi:random", "wasi:sockets"];
const CLIENT_ASKS: [(&str, &str); 3] = [
    ("elicitation", "Ask you questions in your client"),
    ("sampling", "Send prompts to your client's model, at your cost"),
    ("roots", "Learn which folders your client has open"),
];

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub limits: Limits,
    /// Tools that share one instance, which lives on between calls.
    #[serde(default)]
    pub resident: Vec<String>,
    /// The resident remembers nothing of a caller, so those with the same workspaces and mode can share it.
    #[serde(default)]
    pub share_resident: bool,
    /// Tools that keep no state, and so may save time by running in a used instance.
    #[serde(default)]
    pub reusable: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Capabilities {
    workspace: Option<Workspace>,
    tools: Option<Tools>,
    process: Option<Process>,
    http: Option<Http>,
    client: Option<Client>,
    workers: Option<Workers>,
    data: Option<Data>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Workspace {
    access: Access,
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tools {
    names: Vec<String>,
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Process {
    /// `*` is any.
    programs: Vec<String>,
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Http {
    hosts: Vec<String>,
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    asks: Vec<String>,
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Workers {
    why: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    mb: u32,
    why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Access {
    Read,
    Write,
}

/// Limits in place of the operator's defaults. They need a grant, as a capability does.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub time_s: Option<u32>,
    pub memory_mb: Option<u32>,
}

/// One thing that the operator must agree to.
#[derive(Serialize)]
pub(crate) struct Ask {
    /// What a grant stores. Its spelling is part of the grants file's format.
    pub key: String,
    pub meaning: String,
}

impl Manifest {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let manifest: Self = strict::parse(text)?;
        ensure!(
            manifest.name.len() <= 32 && crate::files::is_plain(&manifest.name, "_-"),
            "the name must be 1 to 32 letters, digits, `_` or `-`"
        );
        manifest
            .capabilities
            .http
            .iter()
            .flat_map(|http| &http.hosts)
            .try_for_each(|host| Rule::parse(host).map(drop))?;
        let mut asks = manifest.capabilities.client.iter().flat_map(|client| &client.asks);
        ensure!(
            asks.all(|ask| CLIENT_ASKS.iter().any(|(kind, _)| kind == ask)),
            "client.asks takes elicitation, sampling and roots"
        );
        Ok(manifest)
    }

    /// For a component that has none: it asks for nothing.
    pub(crate) fn named(name: &str) -> Result<Self> {
        Self::parse(&format!("name = {}", toml::Value::from(name)))
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = Rule> {
        self.capabilities.http.iter().flat_map(|http| &http.hosts).filter_map(|host| Rule::parse(host).ok())
    }

    /// Whether it can have commands or other tools do what it could not itself.
    pub(crate) fn acts_through_others(&self) -> bool {
        self.may_run(None) || self.capabilities.tools.is_some()
    }

    /// What its capabilities allow together that none does alone. Each completes "it".
    pub(crate) fn dangers(&self) -> Vec<&'static str> {
        let (is_online, access) = (self.hosts().next().is_some(), self.workspace_access());
        let dangers = [
            (
                is_online && (access.is_some() || self.acts_through_others()),
                "can read your files and reach the network, so it could send them out",
            ),
            (
                is_online && (access == Some(Access::Write) || self.may_run(None)),
                "can reach the network and change your files, so it could plant what it downloads",
            ),
            (self.may_run(None), "runs commands, which can read your files and reach the hosts that you allow"),
            (self.capabilities.tools.is_some(), "calls other tools, and so can do all that they can"),
        ];
        dangers.into_iter().filter_map(|(holds, danger)| holds.then_some(danger)).collect()
    }

    /// The keys of what a grant on these terms gives.
    pub(crate) fn granted(&self, Narrowing { read_only, folders, hosts }: &Narrowing) -> Vec<String> {
        let narrow = |key: String| match key.split_once(':') {
            Some(("http", _)) if !hosts.is_empty() => None,
            Some(("workspace", access)) => {
                let within = if folders.is_empty() { String::new() } else { format!(" in {}", folders.join(" and ")) };
                Some(format!("workspace:{}{within}", if *read_only { "read" } else { access }))
            }
            _ => Some(key),
        };
        self.asks()
            .into_iter()
            .map(|ask| ask.key)
            .filter_map(narrow)
            .chain(hosts.iter().map(|host| format!("http:{host}")))
            .collect()
    }

    pub(crate) fn import_name(interface: &str) -> String {
        format!("mitten:plugin/{interface}@0.1.{WIT_PATCH}")
    }

    /// The interfaces that it may import.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = &'static str> {
        let all =
            ["host", "workspace", "checkpoints", "changes", "tools", "process", "client", "feed", "workers", "data"];
        all.into_iter().filter(|name| self.check_import(&Self::import_name(name)).is_ok())
    }

    pub(crate) fn workspace_access(&self) -> Option<Access> {
        self.capabilities.workspace.as_ref().map(|workspace| workspace.access)
    }

    pub(crate) fn may_call(&self, tool: &str) -> bool {
        self.capabilities.tools.as_ref().is_some_and(|tools| tools.names.iter().any(|name| name == tool))
    }

    pub(crate) fn data_mb(&self) -> Option<u32> {
        self.capabilities.data.as_ref().map(|data| data.mb)
    }

    pub(crate) fn may_ask(&self, kind: &str) -> bool {
        self.capabilities.client.as_ref().is_some_and(|client| client.asks.iter().any(|ask| ask == kind))
    }

    /// A plugin's resources have its name as their scheme, so none can pass for another's.
    pub(crate) fn owns(&self, uri: &str) -> bool {
        uri.len() <= 4096 && uri.split_once(':').is_some_and(|(scheme, _)| scheme == self.name.replace('_', "-"))
    }

    /// With no program named: whether it asks to run any at all.
    pub(crate) fn may_run(&self, program: Option<&str>) -> bool {
        let mut named = self.capabilities.process.iter().flat_map(|process| &process.programs);
        named.any(|name| name == "*" || program.is_none_or(|program| name == program))
    }

    pub(crate) fn asks(&self) -> Vec<Ask> {
        let mut asks = Vec::new();
        let mut ask = |key: String, what: String, why: Option<&String>| {
            let why = why.map(|why| format!(" It says: {why}")).unwrap_or_default();
            asks.push(Ask { key, meaning: one_line(&format!("{what}.{why}"), 400) });
        };
        if let Some(Workspace { access, why }) = &self.capabilities.workspace {
            let (key, verb) = if *access == Access::Read { ("read", "Read") } else { ("write", "Read and change") };
            ask(format!("workspace:{key}"), format!("{verb} the files in your workspaces"), Some(why));
        }
        for Tools { names, why } in self.capabilities.tools.iter() {
            for name in names {
                ask(format!("tool:{name}"), format!("Call the tool {name}, and so do all that it can"), Some(why));
            }
        }
        for Process { programs, why } in self.capabilities.process.iter() {
            for program in programs {
                let which = if program == "*" { "any program" } else { program };
                let what = format!(
                    "Run {which} in the command sandbox, where it can change your workspaces and reach the hosts that you allow"
                );
                ask(format!("process:{program}"), what, Some(why));
            }
        }
        for host in self.hosts() {
            ask(
                format!("http:{host}"),
                format!("Send requests to {host}"),
                self.capabilities.http.as_ref().map(|http| &http.why),
            );
        }
        for (kind, what) in CLIENT_ASKS.into_iter().filter(|(kind, _)| self.may_ask(kind)) {
            ask(format!("client:{kind}"), what.into(), self.capabilities.client.as_ref().map(|client| &client.why));
        }
        if let Some(Workers { why }) = &self.capabilities.workers {
            ask("workers:all".into(), "Use every core, and go on working between calls".into(), Some(why));
        }
        if let Some(Data { mb, why }) = &self.capabilities.data {
            ask(format!("data:{mb}"), format!("Keep up to {mb} MB of its own files"), Some(why));
        }
        if let Some(seconds) = self.limits.time_s {
            ask(format!("time_s:{seconds}"), format!("Run for up to {seconds} s in a call"), None);
        }
        if let Some(megabytes) = self.limits.memory_mb {
            ask(format!("memory_mb:{megabytes}"), format!("Use up to {megabytes} MB of memory in a call"), None);
        }
        asks
    }

    /// Refuses an import that the manifest does not declare, or that this host does not have.
    pub(crate) fn check_import(&self, import: &str) -> Result<()> {
        let (name, version) = import.split_once('@').unwrap_or((import, ""));
        let (package, interface) = name.split_once('/').unwrap_or((name, ""));
        if WASI_PACKAGES.contains(&package) && version.starts_with("0.2.") {
            return Ok(());
        }
        ensure!(package == "mitten:plugin", "it imports {import}, which mitten does not provide");
        let patch = version.strip_prefix("0.1.").and_then(|patch| patch.parse().ok());
        ensure!(
            patch.is_some_and(|patch| (0..=WIT_PATCH).contains(&patch)),
            "it imports {import}, and this mitten has version 0.1.{WIT_PATCH}: upgrade mitten"
        );
        let (declared, needed) = match interface {
            "types" | "host" => return Ok(()),
            "workspace" | "checkpoints" | "feed" => (self.workspace_access().is_some(), "workspace"),
            "changes" => (self.workspace_access() == Some(Access::Write), "workspace with access = \"write\""),
            "process" => (self.may_run(None), "process"),
            "client" => (self.capabilities.client.is_some(), "client"),
            "workers" => (self.capabilities.workers.is_some(), "workers"),
            "data" => (self.data_mb().is_some(), "data"),
            "tools" => (self.capabilities.tools.is_some(), "tools"),
            _ => bail!("it imports {import}, which mitten does not provide"),
        };
        ensure!(declared, "it imports {import}, but its manifest does not declare the capability {needed}");
        Ok(())
    }
}

/// The capability that an import would use. None if it is harmless.
pub(crate) fn capability_of_import(import: &str) -> Option<&'static str> {
    match import.split('@').next()? {
        "mitten:plugin/workspace"
        | "mitten:plugin/checkpoints"
        | "mitten:plugin/feed"
        | "mitten:plugin/changes"
        | "wasi:filesystem/preopens" => Some("workspace"),
        "mitten:plugin/tools" => Some("tool"),
        "mitten:plugin/client" => Some("client"),
        "mitten:plugin/workers" => Some("workers"),
        "mitten:plugin/data" => Some("data"),
        "mitten:plugin/process" => Some("process"),
        "wasi:http/outgoing-handler" => Some("http"),
        "wasi:sockets/instance-network" => Some("sockets (never granted)"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_must_be_declared_and_known() {
        let manifest = Manifest::parse("name = 'a'\ncapabilities.workspace = { access = 'read', why = '' }").unwrap();
        for import in ["wasi:io/poll@0.2.3", "mitten:plugin/host@0.1.0", "mitten:plugin/workspace@0.1.0"] {
            manifest.check_import(import).unwrap();
        }
        for (import, cause) in [
            ("mitten:plugin/changes@0.1.0", "does not declare"),
            ("mitten:plugin/tools@0.1.0", "does not declare"),
            ("mitten:plugin/host@0.1.99", "upgrade mitten"),
            ("mitten:plugin/root@0.1.0", "does not provide"),
            ("wasi:io/poll@0.3.0", "does not provide"),
        ] {
            assert!(manifest.check_import(import).unwrap_err().to_string().contains(cause), "{import}");
        }
    }
}

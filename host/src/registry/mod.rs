//! Which plugins and tools there are. It follows the plugin folder and the grants while the server runs.

mod component;
mod folder;
mod plain;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::sync::{broadcast, watch};

pub(crate) use self::component::{Description, with_sections};
pub(crate) use self::folder::MAX_COMPONENT_MB;
use self::folder::Stamps;
use crate::files::{self, Stamp};
use crate::policy::{Caller, Grants, Mode, Narrowing};
use crate::runtime::{Origin, Plugin};
use crate::server::Server;
use crate::settings::Settings;
use crate::tools::{self, Call, Offer, Tool};

/// The digest and bytes of each built-in plugin.
static BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// Looking costs a few system calls, needs no watch, and works on every file system.
const POLL_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) struct Registry {
    current: watch::Sender<Arc<Catalogue>>,
    /// The URIs of resources that have changed.
    pub updates: broadcast::Sender<String>,
    /// The plugins whose catalogues are to be asked for again.
    outdated: parking_lot::Mutex<HashSet<String>>,
    /// Held during a scan: the versions that may have calls running, replaced ones too.
    scanning: tokio::sync::Mutex<Vec<Weak<Plugin>>>,
}

#[derive(Default)]
pub(crate) struct Catalogue {
    pub tools: Vec<Arc<Tool>>,
    /// Prompts and resources.
    pub offers: Vec<Arc<Tool>>,
    pub plugins: Vec<Arc<Entry>>,
    /// What is wrong in the plugin folder, a sentence each.
    pub problems: Vec<String>,
    by_name: HashMap<String, Arc<Tool>>,
    stamps: Stamps,
}

pub(crate) struct Entry {
    pub plugin: Arc<Plugin>,
    /// None for a built-in.
    pub file: Option<PathBuf>,
    /// It asks for more than was granted, so none of it runs.
    pub held: bool,
    pub tools: Vec<Arc<Tool>>,
    pub imports: Vec<String>,
    /// It is asked for more tools when it is loaded.
    pub is_dynamic: bool,
    pub problems: Vec<String>,
}

/// The `mitten:tools` section.
#[derive(Deserialize)]
struct Embedded {
    #[serde(default)]
    dynamic: bool,
    tools: Vec<serde_json::Value>,
    #[serde(skip)]
    imports: Vec<String>,
}

impl Embedded {
    fn of(description: &Description) -> Result<Self> {
        let json = description.tools.as_deref().unwrap_or(r#"{"dynamic":true,"tools":[]}"#);
        Ok(Self {
            imports: description.imports.clone(),
            ..serde_json::from_str(json).context("its list of tools cannot be read")?
        })
    }
}

impl Entry {
    /// `more`: the tools that it gave when it was asked.
    fn new(
        plugin: Arc<Plugin>,
        file: Option<PathBuf>,
        held: bool,
        Embedded { dynamic, tools: specs, imports }: Embedded,
        more: Result<Vec<serde_json::Value>>,
    ) -> Arc<Self> {
        let (mut tools, mut problems) = (Vec::new(), Vec::new());
        let mut report = |error| problems.push(format!("The plugin {}: {error:#}.", plugin.manifest.name));
        for spec in specs.into_iter().chain(more.map_err(&mut report).unwrap_or_default()) {
            match Tool::of_plugin(&plugin, &spec) {
                Ok(tool) => tools.push(Arc::new(tool)),
                Err(error) => report(error),
            }
        }
        Arc::new(Self { plugin, file, held, tools, imports, is_dynamic: dynamic, problems })
    }

    /// A component that is not installed, to be looked at.
    pub(crate) fn unloaded(
        server: &Server,
        description: &Description,
        sha256: &str,
        wasm: &Arc<[u8]>,
    ) -> Result<Arc<Self>> {
        let (manifest, origin) = (description.checked_manifest()?, Origin::Memory(wasm.clone()));
        let plugin = Plugin::new(manifest, Narrowing::default(), sha256.into(), origin, server.settings)?;
        Ok(Self::new(plugin, None, true, Embedded::of(description)?, Ok(Vec::new())))
    }

    pub(crate) fn state(&self) -> &'static str {
        match (self.held, &self.file) {
            (true, _) => "held",
            (false, None) => "built in",
            (false, Some(_)) => "active",
        }
    }

    pub(crate) fn summary(&self) -> String {
        let asks: Vec<_> = self.plugin.manifest.asks().into_iter().map(|ask| ask.key).collect();
        let asks = if asks.is_empty() { "nothing".into() } else { files::one_line(&asks.join(", "), 400) };
        let tools = format!("{} tool{}", self.tools.len(), if self.tools.len() == 1 { "" } else { "s" });
        format!("{}: {}, {tools}, asks for {asks}", self.plugin.manifest.name, self.state())
    }

    /// What to tell a model or a user about a held plugin.
    pub(crate) fn held_notice(&self) -> String {
        format!("The plugin {0} is held until the user runs `mitten plugin grant {0}`.", self.plugin.manifest.name)
    }
}

impl Catalogue {
    fn new(entries: Vec<Arc<Entry>>, problems: Vec<String>, stamps: Stamps) -> Self {
        let mut catalogue = Self { problems, stamps, ..Self::default() };
        let built_in = entries.iter().filter(|entry| entry.file.is_none()).flat_map(|entry| entry.tools.clone());
        built_in.chain(tools::host_tools()).for_each(|tool| catalogue.add(tool));
        for entry in entries {
            let name = &entry.plugin.manifest.name;
            if let (Some(file), Some(_)) = (&entry.file, catalogue.plugin(name)) {
                catalogue.problems.push(format!("{} is not loaded: another plugin is named {name}.", file.display()));
                continue;
            }
            entry
                .tools
                .iter()
                .filter(|_| entry.file.is_some() && !entry.held)
                .for_each(|tool| catalogue.add(tool.clone()));
            catalogue.problems.extend(entry.problems.clone());
            catalogue.plugins.push(entry);
        }
        catalogue.problems.iter_mut().for_each(|problem| *problem = files::one_line(problem, 600));
        catalogue
    }

    fn add(&mut self, tool: Arc<Tool>) {
        if self.by_name.contains_key(&tool.name) {
            self.problems.push(format!("A second tool named {} is left out.", tool.name));
        } else {
            self.by_name.insert(tool.name.clone(), tool.clone());
            if matches!(tool.offer, Offer::Tool) { &mut self.tools } else { &mut self.offers }.push(tool);
        }
    }

    pub(crate) fn plugin(&self, name: &str) -> Option<&Arc<Entry>> {
        self.plugins.iter().find(|entry| entry.plugin.manifest.name == name)
    }

    /// The tools that a client is shown.
    pub(crate) fn listed<'a>(&'a self, settings: &'a Settings, mode: Mode) -> impl Iterator<Item = &'a Arc<Tool>> {
        self.tools
            .iter()
            .filter(move |tool| tool.suits(mode) && (tool.listed || settings.list_tools.contains(&tool.name)))
    }

    /// What the user should hear about: held plugins, and what is wrong.
    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        self.plugins
            .iter()
            .filter(|entry| entry.held)
            .map(|entry| entry.held_notice())
            .chain(self.problems.iter().cloned())
    }
}

impl Registry {
    /// Starts with the built-ins. They carry the grant of whoever installed mitten.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let entry = |&(sha256, wasm): &(&str, &'static [u8])| {
            let description = Description::read(wasm)?;
            let plugin = Plugin::new(
                description.checked_manifest()?,
                Narrowing::default(),
                sha256.into(),
                Origin::BuiltIn(wasm),
                settings,
            )?;
            Ok(Entry::new(plugin, None, false, Embedded::of(&description)?, Ok(Vec::new())))
        };
        let catalogue = Catalogue::new(BUILT_IN.iter().map(entry).collect::<Result<_>>()?, Vec::new(), Stamps::new());
        Ok(Self {
            current: watch::Sender::new(Arc::new(catalogue)),
            updates: broadcast::Sender::new(256),
            outdated: Default::default(),
            scanning: Default::default(),
        })
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Catalogue>> {
        self.current.subscribe()
    }

    /// A tool that may run now. A removed plugin or a revoked grant takes effect on the very next call.
    pub(crate) async fn find(&self, server: &'static Server, name: &str) -> Result<Arc<Tool>, Arc<Catalogue>> {
        let catalogue = self.current.borrow().clone();
        if let Some(tool) = catalogue.by_name.get(name) {
            let is_current = |path: &PathBuf| Stamp::at(path).as_ref() == catalogue.stamps.get(path);
            let depends_on = |file: &PathBuf| [file.clone(), file.with_extension("toml"), Grants::path(server.home)];
            if tool.file().is_none_or(|file| depends_on(file).iter().all(is_current)) {
                return Ok(tool.clone());
            }
        }
        let catalogue = Box::pin(self.refresh(server)).await;
        catalogue.by_name.get(name).cloned().ok_or(catalogue)
    }

    /// The catalogue as the plugin folder and the grants now have it.
    pub(crate) async fn refresh(&self, server: &'static Server) -> Arc<Catalogue> {
        let mut in_use = self.scanning.lock().await;
        let (old, stamps) = (self.current.borrow().clone(), folder::stamps(server.home));
        let outdated = std::mem::take(&mut *self.outdated.lock());
        if stamps == old.stamps && outdated.is_empty() {
            return old;
        }
        outdated.iter().for_each(|name| _ = std::fs::remove_file(catalogue_path(server, name)));
        let Ok(new) = server.runtime.workers().spawn(scan(server, old.clone(), stamps, true)).await.map(Arc::new)
        else {
            return old;
        };
        let known: Vec<_> = old.notices().collect();
        new.notices().filter(|notice| !known.contains(notice)).for_each(|notice| tracing::warn!("{notice}"));
        in_use.retain(|version| {
            version.upgrade().is_some_and(|it| {
                !it.revoked.is_cancelled() && old.plugins.iter().all(|entry| !Arc::ptr_eq(&entry.plugin, &it))
            })
        });
        in_use.extend(old.plugins.iter().filter(|entry| !entry.held).map(|entry| Arc::downgrade(&entry.plugin)));
        for plugin in in_use.iter().filter_map(Weak::upgrade) {
            let name = &plugin.manifest.name;
            if new.plugin(name).is_none_or(|now| now.held || now.plugin.narrowing != plugin.narrowing) {
                plugin.revoked.cancel();
                server.family().iter().for_each(|server| server.commands.stop_those_of(name));
            }
        }
        self.current.send_replace(new.clone());
        new
    }

    pub(crate) fn ask_again(&'static self, server: &'static Server, plugin: &str) {
        self.outdated.lock().insert(plugin.into());
        server.runtime.workers().spawn(self.refresh(server));
    }

    /// Follows the plugin folder for as long as the server runs.
    pub(crate) async fn follow(&self, server: &'static Server) {
        loop {
            self.refresh(server).await;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Gets plugins ready before their first call: built-ins in memory, the others in the cache.
    pub(crate) async fn warm(&self, server: &'static Server) {
        let mut changes = self.subscribe();
        loop {
            let catalogue = changes.borrow_and_update().clone();
            for entry in catalogue.plugins.iter().filter(|entry| !entry.held) {
                // A failure is reported by the call that meets it.
                let _ = match entry.file {
                    None => server.runtime.load(&entry.plugin).await.map(drop),
                    Some(_) => server.runtime.warm(&entry.plugin).await,
                };
            }
            drop(catalogue);
            let _ = changes.changed().await;
        }
    }
}

/// What is installed, found without running any of it. A tool that depends on settings is left out.
pub(crate) async fn without_running(server: &'static Server) -> Arc<Catalogue> {
    let built_in = server.registry.current.borrow().clone();
    Arc::new(scan(server, built_in, folder::stamps(server.home), false).await)
}

async fn scan(server: &'static Server, old: Arc<Catalogue>, stamps: Stamps, may_run: bool) -> Catalogue {
    let (home, mut problems) = (server.home, Vec::new());
    let grants = Grants::load(home).map_err(|error| problems.push(format!("{error:#}."))).unwrap_or_default();
    let mut entries: Vec<_> = old.plugins.iter().filter(|entry| entry.file.is_none()).cloned().collect();
    for file in stamps.keys().filter(|path| path.extension().is_some_and(|extension| extension == "wasm")) {
        let (snapshot, problem) = folder::read(home, file, &stamps);
        let outcome = if snapshot.is_some() { "Its previous version stays in use." } else { "It is not loaded." };
        problems.extend(problem.map(|problem| format!("{}: {problem:#}. {outcome}", file.display())));
        let Some(snapshot) = snapshot else { continue };
        match entry(server, &old, &grants, file, snapshot, may_run).await {
            Ok(entry) => entries.push(entry),
            Err(error) => problems.push(format!("{}: {error:#}. It is not loaded.", file.display())),
        }
    }
    folder::forget_removed(home);
    Catalogue::new(entries, problems, stamps)
}

async fn entry(
    server: &'static Server,
    old: &Catalogue,
    grants: &Grants,
    file: &PathBuf,
    snapshot: folder::Snapshot,
    may_run: bool,
) -> Result<Arc<Entry>> {
    let manifest = snapshot.description.checked_manifest()?;
    let terms = grants.terms(&manifest, &snapshot.sha256);
    let (held, narrowing) = (terms.is_none(), terms.unwrap_or_default());
    // An unchanged plugin keeps its compiled code and its residents.
    let is_same = |old: &&Arc<Entry>| {
        (old.file.as_ref(), old.held, &old.plugin.sha256, &*old.plugin.manifest)
            == (Some(file), held, &snapshot.sha256, &manifest)
            && *old.plugin.narrowing == narrowing
    };
    let (unchanged, embedded) = (old.plugin(&manifest.name).filter(is_same), Embedded::of(&snapshot.description)?);
    let plugin = match unchanged {
        Some(entry) if entry.is_dynamic && !catalogue_path(server, &manifest.name).exists() => entry.plugin.clone(),
        Some(entry) => return Ok(entry.clone()),
        None => {
            let origin = Origin::Files(vec![file.clone(), folder::kept(server.home, file)]);
            Plugin::new(manifest, narrowing, snapshot.sha256, origin, server.settings)?
        }
    };
    let more = match embedded.dynamic && !held && may_run {
        true => dynamic_tools(server, &plugin).await.context("its catalogue failed"),
        false => Ok(Vec::new()),
    };
    Ok(Entry::new(plugin, Some(file.clone()), held, embedded, more))
}

fn catalogue_path(server: &Server, plugin: &str) -> PathBuf {
    server.home.cache.join("catalogues").join(plugin)
}

/// The tools that depend on a plugin's settings. It is asked once for each digest and settings.
async fn dynamic_tools(server: &'static Server, plugin: &Arc<Plugin>) -> Result<Vec<serde_json::Value>> {
    let key = files::sha256(format!("{}{}", plugin.sha256, plugin.settings).as_bytes());
    let path = catalogue_path(server, &plugin.manifest.name);
    let cached = std::fs::read_to_string(&path).ok();
    if let Some(Ok(tools)) = cached.as_ref().and_then(|text| text.strip_prefix(&key)).map(serde_json::from_str) {
        return Ok(tools);
    }
    let json = server.runtime.catalogue(plugin, Call::new(server, Caller::local(Mode::Chat))).await?;
    let tools = serde_json::from_str(&json)?;
    let _ = files::replace(&path, (key + &json).as_bytes());
    Ok(tools)
}

//! Runs components: compiles them once, and gives each call an instance with limits of its own.

pub(crate) mod compile;
mod guest;
mod instances;
mod jobs;
mod limits;
mod ticker;
mod values;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Engine, Store};

pub(crate) use self::compile::Origin;
pub(crate) use self::guest::{Guest, Scope};
use self::instances::{Exports, Instance, Instances};
pub(crate) use self::jobs::Jobs;
use self::ticker::Ticker;
pub(crate) use self::values::snake;
use crate::audit_log::Trail;
use crate::capability::{self, bindings};
use crate::policy::{Manifest, Narrowing};
use crate::settings::{Home, Settings};
use crate::tools::{Call, Content, Output};

/// How many calls of one plugin run at once. The rest wait, so that no plugin takes every instance.
const CALLS_PER_PLUGIN: usize = 16;
/// A slow catalogue holds up the tool list.
const CATALOGUE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Runtime {
    cache: PathBuf,
    /// Made on first need: listing tools needs none of it.
    machine: OnceLock<Machine>,
    workers: OnceLock<tokio::runtime::Runtime>,
}

struct Machine {
    linker: Linker<Guest>,
    ticker: Ticker,
}

/// A component, and the instances of it that are alive.
pub(crate) struct Plugin {
    pub manifest: Arc<Manifest>,
    pub narrowing: Arc<Narrowing>,
    /// Its grant has been taken back or changed, so its running calls end.
    pub revoked: CancellationToken,
    pub sha256: String,
    pub origin: Origin,
    /// Its table in the settings, as JSON.
    pub settings: Arc<str>,
    time: Duration,
    memory: usize,
    linked: OnceCell<Linked>,
    slots: Arc<Semaphore>,
    instances: Instances,
}

pub(crate) enum Linked {
    Handler(bindings::PluginPre<Guest>),
    Plain(InstancePre<Guest>),
}

impl Linked {
    fn new(linked: InstancePre<Guest>) -> wasmtime::Result<Self> {
        let is_plugin = linked
            .component()
            .component_type()
            .exports(linked.engine())
            .any(|(name, _)| name.starts_with("mitten:plugin/handler@"));
        Ok(if is_plugin { Self::Handler(bindings::PluginPre::new(linked)?) } else { Self::Plain(linked) })
    }

    async fn instantiate(&self, store: &mut Store<Guest>) -> wasmtime::Result<Exports> {
        match self {
            Self::Handler(linked) => linked.instantiate_async(store).await.map(Exports::Handler),
            Self::Plain(linked) => linked.instantiate_async(store).await.map(Exports::Plain),
        }
    }
}

impl Plugin {
    pub(crate) fn new(
        manifest: Manifest,
        narrowing: Narrowing,
        sha256: String,
        origin: Origin,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let own = settings.plugins.get(&manifest.name).map_or(Ok("{}".into()), serde_json::to_string)?;
        Ok(Arc::new(Self {
            time: Duration::from_secs(manifest.limits.time_s.unwrap_or(settings.limits.time_s).into()),
            memory: (manifest.limits.memory_mb.unwrap_or(settings.limits.memory_mb) as usize) << 20,
            manifest: Arc::new(manifest),
            narrowing: Arc::new(narrowing),
            revoked: CancellationToken::new(),
            sha256,
            origin,
            settings: own.into(),
            linked: OnceCell::new(),
            slots: Arc::new(Semaphore::new(CALLS_PER_PLUGIN)),
            instances: Instances::default(),
        }))
    }

    pub(crate) fn forget(&self, server: &crate::server::Server) {
        self.instances.forget(server);
    }

    /// An added plugin's error names it, as the call may have come through a batch or another plugin.
    /// It also says what the plugin was denied, which WASI tells it only as a code.
    fn sign(&self, mut output: Output, trail: &Trail) -> Output {
        if output.is_error && !matches!(self.origin, Origin::BuiltIn(_)) {
            let is_said = |why: &str| output.texts().any(|text| text.contains(why));
            let denials: String =
                trail.denials().iter().filter(|why| !is_said(why)).map(|why| format!("\n[{why}]")).collect();
            output
                .content
                .insert(0, Content::Text(format!("The plugin {} reports an error:{denials}", self.manifest.name)));
        }
        output
    }
}

impl Runtime {
    pub(crate) fn new(home: &Home) -> Self {
        Self { cache: home.cache.join("compiled"), machine: OnceLock::new(), workers: OnceLock::new() }
    }

    /// The threads that take over whatever does not finish at once.
    pub(crate) fn workers(&self) -> &tokio::runtime::Runtime {
        self.workers.get_or_init(|| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            // A guest yields once a tick, so timers must be looked at after every yield.
            builder.worker_threads(Jobs::at_once()).event_interval(1).global_queue_interval(1).enable_all();
            builder.build().expect("the system can start threads")
        })
    }

    fn machine(&self) -> Result<&Machine> {
        if let Some(machine) = self.machine.get() {
            return Ok(machine);
        }
        let engine = compile::engine(true).or_else(|_| compile::engine(false))?;
        let linker = capability::linker(&engine)?;
        Ok(self.machine.get_or_init(|| Machine { ticker: Ticker::start(engine), linker }))
    }

    /// Compiles and links a plugin, unless that is done. The work goes on if the caller gives up.
    pub(crate) async fn load<'a>(&'static self, plugin: &'a Arc<Plugin>) -> Result<&'a Linked> {
        if !plugin.linked.initialized() {
            let plugin = plugin.clone();
            let task = async move {
                let link = async || {
                    let linker = &self.machine()?.linker;
                    let component = compile::load(linker.engine(), &self.cache, &plugin.sha256, &plugin.origin).await?;
                    anyhow::Ok(Linked::new(linker.instantiate_pre(&component)?)?)
                };
                plugin.linked.get_or_try_init(link).await.map(drop)
            };
            self.workers().spawn(task).await??;
        }
        plugin.linked.get().context("it was not loaded")
    }

    /// Makes sure that the compile cache has a plugin, without holding it in memory.
    pub(crate) async fn warm(&'static self, plugin: &Plugin) -> Result<()> {
        if !compile::cached_path(self.engine()?, &self.cache, &plugin.sha256).exists() {
            compile::load(self.engine()?, &self.cache, &plugin.sha256, &plugin.origin).await?;
        }
        Ok(())
    }

    fn engine(&self) -> Result<&Engine> {
        Ok(self.machine()?.linker.engine())
    }

    /// Runs a tool. Dropping the future stops it. Whatever goes wrong is this call's error alone.
    pub(crate) async fn call(&'static self, plugin: &Arc<Plugin>, call: Call, tool: &str, arguments: &str) -> Output {
        let run = async {
            let (mut lease, trail) = (plugin.instances.lease(&plugin.manifest, tool, &call).await, call.trail.clone());
            let mut scope = Scope::new(plugin, Some(call.caller.mode), call);
            scope.slot = Some(plugin.slots.clone().acquire_owned().await?);
            let running = std::pin::pin!(self.enter(plugin, lease.instance.take(), scope, tool, arguments));
            let (output, instance) =
                plugin.revoked.run_until_cancelled(running).await.context("the user took its grant back.")??;
            lease.give_back(plugin, instance);
            limits::check_output(output).map(|output| plugin.sign(output, &trail))
        };
        run.await
            .unwrap_or_else(|error| Output::error(format!("The plugin {} failed: {error:#}", plugin.manifest.name)))
    }

    fn enter(
        &'static self,
        plugin: &Arc<Plugin>,
        kept: Option<Box<Instance>>,
        scope: Scope,
        tool: &str,
        arguments: &str,
    ) -> impl Future<Output = Result<(Output, Box<Instance>)>> {
        self.run(plugin, kept, scope, plugin.time, async move |exports: &Exports, store: &mut Store<Guest>| {
            match exports {
                Exports::Handler(exports) => exports.mitten_plugin_handler().call_call(store, tool, arguments).await,
                Exports::Plain(instance) => Box::pin(values::call(store, *instance, tool, arguments)).await,
            }
        })
    }

    /// Asks a plugin for the tools that depend on its settings. It gets no capability.
    pub(crate) async fn catalogue(&'static self, plugin: &Arc<Plugin>, call: Call) -> Result<String> {
        let entry = async |exports: &Exports, store: &mut Store<Guest>| match exports {
            Exports::Handler(exports) => exports.mitten_plugin_handler().call_catalogue(store).await,
            Exports::Plain(_) => Ok(Ok("[]".into())),
        };
        self.run(plugin, None, Scope::new(plugin, None, call), CATALOGUE_TIME, entry)
            .await?
            .0
            .map_err(|error| anyhow!(error))
    }

    async fn run<T>(
        &'static self,
        plugin: &Arc<Plugin>,
        kept: Option<Box<Instance>>,
        scope: Scope,
        time: Duration,
        entry: impl AsyncFnOnce(&Exports, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> Result<(T, Box<Instance>)> {
        let linked = self.load(plugin).await?;
        let line = scope.call.line.clone();
        let _ticking = self.machine()?.ticker.hold();
        let mut instance = match kept {
            Some(mut kept) => {
                kept.store.data_mut().scope = scope;
                kept
            }
            None => Box::new(Instance { store: Guest::store(self.engine()?, scope, plugin.memory), exports: None }),
        };
        let Instance { store, exports } = &mut *instance;
        // The next tick may be about to come, and a short call should not yield at all.
        store.set_epoch_deadline(2);
        let work = async {
            let exports = match exports {
                Some(exports) => exports,
                None => exports.insert(Box::pin(linked.instantiate(&mut *store)).await?),
            };
            entry(exports, &mut *store).await
        };
        match line.within(time, work).await {
            Some(Ok(value)) => Ok((value, instance)),
            Some(Err(error)) => Err(limits::explain(&error, &instance.store.data().stderr)),
            None => {
                Err(anyhow!("it ran past its time limit of {} s and was stopped. Ask it for less.", time.as_secs()))
            }
        }
    }
}

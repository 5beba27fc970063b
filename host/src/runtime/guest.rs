//! The host's side of one instance.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::OwnedSemaphorePermit;
use wasmtime::component::ResourceTable;
use wasmtime::{Engine, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::WasiHttpCtx;

use super::limits::{MAX_HANDLES, MAX_TRANSFER, MemoryCap, Tail};
use super::{Jobs, Plugin};
use crate::capability::{Reports, Requests, Started, Writing};
use crate::policy::{Access, Authority, Mode};
use crate::tools::Call;
use crate::workspace::{self, Code, Place, View};

pub(crate) struct Guest {
    pub scope: Scope,
    pub table: ResourceTable,
    pub http: WasiHttpCtx,
    /// The place behind each WASI descriptor and folder stream, by its index in the table.
    pub places: HashMap<u32, Place>,
    /// The bytes of the data files that it is writing.
    pub unsaved: u64,
    pub(super) stderr: Tail,
    wasi: WasiCtx,
    pub(super) memory: MemoryCap,
}

/// What belongs to one call. A resident instance gets a new one each time.
pub(crate) struct Scope {
    pub call: Call,
    pub authority: Authority,
    /// Weak, as the plugin owns the instances that are kept.
    pub(super) plugin: Weak<Plugin>,
    pub settings: Arc<str>,
    pub jobs: Jobs,
    pub reports: Reports,
    pub writing: Writing,
    pub started: Started,
    pub requests: Requests,
    /// Its place among the plugin's running calls.
    pub slot: Option<OwnedSemaphorePermit>,
    view: View,
}

impl Scope {
    pub(super) fn new(plugin: &Arc<Plugin>, mode: Option<Mode>, call: Call) -> Self {
        Self {
            authority: Authority { granted: plugin.manifest.clone(), narrowing: plugin.narrowing.clone(), mode },
            plugin: Arc::downgrade(plugin),
            settings: plugin.settings.clone(),
            jobs: Jobs::default(),
            reports: Reports::default(),
            writing: Writing::default(),
            started: Started::default(),
            requests: Requests::default(),
            slot: None,
            view: View::new(call.server.workspaces).within(&plugin.narrowing.folders),
            call,
        }
    }

    /// The only way to the workspaces.
    pub(crate) fn view(&mut self, needed: Access) -> workspace::Result<&mut View> {
        self.authority.workspace(needed).map_err(|refusal| workspace::Error::new(Code::Denied, refusal))?;
        self.call.trail.used(if needed == Access::Read { "workspace:read" } else { "workspace:write" });
        Ok(&mut self.view)
    }

    /// The same, with its rules read afresh, for another thread.
    pub(crate) fn new_view(&self) -> View {
        View::new(self.call.server.workspaces).within(&self.authority.narrowing.folders)
    }

    pub(crate) fn note(&self, error: &workspace::Error) {
        if error.code == Code::Denied {
            self.call.trail.denied(&error.message);
        }
    }
}

impl Guest {
    /// Lets go of what belongs to the call that has ended, before the instance is kept. Returns whether it wants a step.
    pub(super) fn end_call(&mut self) -> bool {
        self.scope.writing = Writing::default();
        self.scope.started.let_live();
        self.scope.slot = None;
        self.stderr.clear();
        std::mem::take(&mut self.scope.jobs).wants_step
    }

    /// It inherits nothing: no stdio, no environment, no network.
    pub(super) fn store(engine: &Engine, scope: Scope, memory: usize) -> Store<Self> {
        let (stderr, mut table) = (Tail::default(), ResourceTable::new());
        table.set_max_capacity(MAX_HANDLES);
        let mut wasi = WasiCtx::builder();
        wasi.stderr(stderr.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(1 << 20);
        if scope.authority.workspace(Access::Read).is_ok()
            && let Some(workspace) = scope.call.server.workspaces.first()
        {
            wasi.initial_cwd(workspace.root.to_string_lossy());
        }
        let guest = Self {
            scope,
            table,
            http: WasiHttpCtx::new(),
            places: HashMap::new(),
            unsaved: 0,
            stderr,
            wasi: wasi.build(),
            memory: MemoryCap::new(memory),
        };
        let mut store = Store::new(engine, guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_TRANSFER);
        // Yielding lets the deadline and cancellation take effect, and other calls run.
        store.epoch_deadline_async_yield_and_update(1);
        store
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

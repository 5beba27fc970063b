//! Which instance a call gets. By default it is a fresh one. Callers share one that is kept only if
//! its manifest says so and they may see the same, as it remembers what it was allowed to see.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use wasmtime::Store;

use super::{Guest, Plugin, jobs};
use crate::capability::bindings;
use crate::policy::{Caller, Manifest, Mode};
use crate::server::Server;
use crate::tools::Call;

const MAX_SPARES: usize = 4;
/// An instance's memory never shrinks, so one that grew is not worth keeping.
const MAX_SPARE_MEMORY: usize = 4 << 20;

pub(super) struct Instance {
    pub store: Store<Guest>,
    /// None until it is instantiated.
    pub exports: Option<Exports>,
}

pub(super) enum Exports {
    Handler(bindings::Plugin),
    /// Of a component that knows nothing of mitten.
    Plain(wasmtime::component::Instance),
}

#[derive(Default)]
pub(super) struct Resident {
    pub instance: Arc<tokio::sync::Mutex<Option<Box<Instance>>>>,
    /// Held while its steps are being run.
    pub stepping: Arc<tokio::sync::Mutex<()>>,
}

/// One plugin's instances between calls.
#[derive(Default)]
pub(super) struct Instances {
    /// By the address of a server, which has one caller, or of its workspaces.
    residents: Mutex<HashMap<(usize, Mode), Arc<Resident>>>,
    /// Oldest first.
    spares: Mutex<Vec<(Arc<Caller>, Box<Instance>)>>,
}

/// The instance is out while it runs, so one that traps or is cancelled is never used again.
pub(super) struct Lease<'a> {
    pub instance: Option<Box<Instance>>,
    home: Home<'a>,
}

enum Home<'a> {
    Nowhere,
    Spares(&'a Instances),
    Resident(OwnedMutexGuard<Option<Box<Instance>>>, Arc<Resident>),
}

impl Instances {
    pub(super) fn forget(&self, server: &Server) {
        self.residents.lock().retain(|&(owner, _), _| owner != std::ptr::from_ref(server).addr());
    }

    pub(super) async fn lease(&self, manifest: &Manifest, tool: &str, Call { server, caller, .. }: &Call) -> Lease<'_> {
        let names = |tools: &[String]| tools.iter().any(|name| name == tool);
        if names(&manifest.resident) {
            let owner = if manifest.share_resident {
                server.workspaces.as_ptr().addr()
            } else {
                std::ptr::from_ref(*server).addr()
            };
            let resident = self.residents.lock().entry((owner, caller.mode)).or_default().clone();
            let mut held = resident.instance.clone().lock_owned().await;
            Lease { instance: held.take(), home: Home::Resident(held, resident) }
        } else if names(&manifest.reusable) {
            let mut spares = self.spares.lock();
            let latest = spares.iter().rposition(|(owner, _)| owner == caller);
            Lease { instance: latest.map(|at| spares.remove(at).1), home: Home::Spares(self) }
        } else {
            Lease { instance: None, home: Home::Nowhere }
        }
    }
}

impl Lease<'_> {
    pub(super) fn give_back(self, plugin: &Arc<Plugin>, mut instance: Box<Instance>) {
        let guest = instance.store.data_mut();
        let wants_step = guest.end_call();
        match self.home {
            Home::Resident(mut held, resident) => {
                wants_step.then(|| jobs::keep_stepping(plugin, &resident, &guest.scope.call));
                *held = Some(instance);
            }
            Home::Spares(instances) if guest.memory.used <= MAX_SPARE_MEMORY => {
                let mut spares = instances.spares.lock();
                spares.push((guest.scope.call.caller.clone(), instance));
                if spares.len() > MAX_SPARES {
                    spares.remove(0);
                }
            }
            _ => {}
        }
    }
}

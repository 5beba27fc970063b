//! Which instance a call gets. By default it is a fresh one. Callers never share one that is kept,
//! as it remembers what it was allowed to see.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use wasmtime::Store;

use super::Guest;
use crate::capability::bindings;
use crate::policy::{Caller, Manifest};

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

type Resident = tokio::sync::Mutex<Option<Box<Instance>>>;

/// One plugin's instances between calls.
#[derive(Default)]
pub(super) struct Instances {
    residents: Mutex<HashMap<Arc<Caller>, Arc<Resident>>>,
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
    Resident(OwnedMutexGuard<Option<Box<Instance>>>),
}

impl Instances {
    pub(super) async fn lease(&self, manifest: &Manifest, tool: &str, caller: &Arc<Caller>) -> Lease<'_> {
        let names = |tools: &[String]| tools.iter().any(|name| name == tool);
        if names(&manifest.resident) {
            let resident = self.residents.lock().entry(caller.clone()).or_default().clone();
            let mut resident = resident.lock_owned().await;
            Lease { instance: resident.take(), home: Home::Resident(resident) }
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
    pub(super) fn give_back(self, mut instance: Box<Instance>) {
        let guest = instance.store.data_mut();
        guest.end_call();
        match self.home {
            Home::Resident(mut resident) => *resident = Some(instance),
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

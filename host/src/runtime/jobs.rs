//! Work that a plugin does outside a call's own instance or time: jobs, and a resident's steps.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::instances::{Instance, Resident};
use super::limits::MAX_TRANSFER;
use super::{Plugin, Scope};
use crate::policy::{Caller, Mode};
use crate::tools::Call;

const MAX_UNFINISHED: usize = 64;
/// The answer that led to a step goes out first.
const BEFORE_FIRST_STEP: Duration = Duration::from_millis(40);

/// For all plugins together.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(Jobs::at_once()));

type Job = AbortOnDropHandle<Result<Vec<u8>, String>>;

/// One call's jobs.
#[derive(Default)]
pub(crate) struct Jobs {
    /// In a job: its input, and then its reply.
    pub bytes: Vec<u8>,
    pub wants_step: bool,
    is_job: bool,
    /// Each with the size of its input.
    unfinished: HashMap<u32, (Job, usize)>,
    started: u32,
    /// Instances that have done a job for this call, and can do the next.
    idle: Option<Arc<Mutex<Vec<Instance>>>>,
}

impl Jobs {
    pub(crate) fn at_once() -> usize {
        static COUNT: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(2, |it| it.get().clamp(2, 32)));
        *COUNT
    }

    pub(crate) async fn finish(&mut self, job: u32) -> wasmtime::Result<Result<Vec<u8>, String>> {
        let Some((job, _)) = self.unfinished.remove(&job) else {
            wasmtime::bail!("it waited for a job that it had not started")
        };
        Ok(job.await?)
    }
}

/// No one is there to approve a change, or to hear of it.
fn unattended(call: &Call) -> Call {
    let Caller { name, mode, token } = &*call.caller;
    Call::new(call.server, Arc::new(Caller { name: name.clone(), mode: Mode::Plan.min(*mode), token: token.clone() }))
}

impl Scope {
    pub(crate) fn start_job(&mut self, input: Vec<u8>) -> wasmtime::Result<u32> {
        let (jobs, size) = (&mut self.jobs, input.len());
        wasmtime::ensure!(!jobs.is_job && self.authority.mode.is_some(), "it started a job from a job or a catalogue");
        let waiting: usize = jobs.unfinished.values().map(|(_, size)| size).sum();
        wasmtime::ensure!(
            jobs.unfinished.len() < MAX_UNFINISHED && waiting + size <= MAX_TRANSFER,
            "it left too many jobs unfinished"
        );
        let Some(plugin) = self.plugin.upgrade() else { wasmtime::bail!("it was removed") };
        let (call, idle) = (unattended(&self.call), jobs.idle.get_or_insert_default().clone());
        let runtime = call.server.runtime;
        let job = async move {
            let (_core, mut scope) = (CORES.acquire().await, Scope::new(&plugin, Some(call.caller.mode), call));
            (scope.jobs.bytes, scope.jobs.is_job) = (input, true);
            let kept = idle.lock().pop().map(Box::new);
            let (_, mut instance) =
                runtime.enter(&plugin, kept, scope, "#job", "{}").await.map_err(|error| format!("{error:#}"))?;
            let reply = std::mem::take(&mut instance.store.data_mut().scope.jobs.bytes);
            idle.lock().push(*instance);
            Ok(reply)
        };
        jobs.started += 1;
        jobs.unfinished.insert(jobs.started, (AbortOnDropHandle::new(runtime.workers().spawn(job.boxed())), size));
        Ok(jobs.started)
    }
}

/// Runs a resident's steps for as long as it asks for them. Calls take their turns in between.
pub(super) fn keep_stepping(plugin: &Arc<Plugin>, resident: &Arc<Resident>, call: &Call) {
    let Ok(stepping) = resident.stepping.clone().try_lock_owned() else { return };
    let (plugin, resident, call) = (plugin.clone(), Arc::downgrade(resident), unattended(call));
    let runtime = call.server.runtime;
    let steps = async move {
        tokio::time::sleep(BEFORE_FIRST_STEP).await;
        while let Some(resident) = resident.upgrade() {
            let (mut home, scope) =
                (resident.instance.lock().await, Scope::new(&plugin, Some(call.caller.mode), call.clone()));
            let Some(kept) = home.take() else { return };
            let stepped =
                plugin.revoked.run_until_cancelled(runtime.enter(&plugin, Some(kept), scope, "#step", "{}")).await;
            let Some(Ok((_, instance))) =
                stepped.map(|it| it.inspect_err(|error| tracing::warn!("{}: {error:#}", plugin.manifest.name)))
            else {
                return;
            };
            if !home.insert(instance).store.data_mut().end_call() {
                // Before the next call can ask for more.
                return drop(stepping);
            }
        }
    };
    runtime.workers().spawn(steps.boxed());
}

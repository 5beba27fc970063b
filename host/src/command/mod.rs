//! Every process that a plugin has started: one-shot commands, jobs and terminals alike.

mod process;
mod spool;
mod streams;

use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

pub(crate) use self::process::{Owner, Process, Spec};
use crate::admission::Admission;
use crate::audit_log::{Entry, Trail};
use crate::policy::{Caller, Refused, Wish};
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::settings::{Home, Settings};
use crate::tools::Call;
use crate::tools::line::{Asked, Line};

/// Why a process was stopped.
pub(crate) const SERVER_ENDED: &str = "the server ended";
const MAX_ALIVE: usize = 128;
const MAX_ENDED: usize = 100;
/// For the output of all ended processes together.
const MAX_ENDED_ON_DISK: u64 = 256 << 20;

pub(crate) struct Commands {
    pub admission: Admission,
    pub sandbox: Sandbox,
    /// Oldest first.
    processes: Mutex<Vec<Arc<Process>>>,
    /// The latest call to attend to a command. Its client can be asked about a host.
    listener: Mutex<Option<(Arc<Caller>, Weak<Line>)>>,
}

impl Commands {
    pub(crate) fn new(home: &Home, settings: &Settings) -> Self {
        Self {
            admission: Admission::new(home, &settings.commands),
            sandbox: Sandbox::default(),
            processes: Mutex::default(),
            listener: Mutex::default(),
        }
    }

    /// Starts a process, or queues it.
    pub(crate) fn start(&self, server: &'static Server, owner: Owner, spec: Spec) -> Result<Arc<Process>> {
        let mut processes = self.processes.lock();
        let alive = processes.iter().filter(|process| !process.is_gone()).count();
        ensure!(
            alive < MAX_ALIVE,
            "{MAX_ALIVE} processes are running or queued, so nothing was started. Stop some, then retry"
        );
        let entry = self.admission.enter(spec.command.heavy)?;
        let (mut ended, mut on_disk) = (0, 0);
        processes.reverse();
        processes.retain(|process| {
            if process.is_gone() {
                (ended, on_disk) = (ended + 1, on_disk + process.on_disk());
            }
            !process.is_gone() || ended < MAX_ENDED && on_disk <= MAX_ENDED_ON_DISK
        });
        processes.reverse();
        Ok(processes.push_mut(Process::start(server, owner, spec, entry)).clone())
    }

    /// Someone else's process looks the same as none.
    pub(crate) fn find(&self, owner: &Owner, id: &str) -> Result<Arc<Process>> {
        let found = self.processes.lock().iter().find(|process| process.id == id && process.owner == *owner).cloned();
        found
            .with_context(|| format!("You have no process {}. List the ones there are", crate::files::one_line(id, 40)))
    }

    pub(crate) fn all(&self, owner: &Owner) -> Vec<Arc<Process>> {
        self.processes.lock().iter().filter(|process| process.owner == *owner).cloned().collect()
    }

    pub(crate) fn listen_on(&self, call: &Call) {
        if call.line.abilities.answers.contains(&Asked::Elicitation) {
            *self.listener.lock() = Some((call.caller.clone(), Arc::downgrade(&call.line)));
        }
    }

    pub(crate) fn listener(&self) -> Option<(Arc<Caller>, Arc<Line>)> {
        let (caller, line) = self.listener.lock().clone()?;
        Some((caller, line.upgrade().filter(|line| line.is_open())?))
    }

    /// Commands share one network and one workspace, so what one did is told to all that are running.
    pub(crate) fn note(&self, note: String) -> String {
        self.processes.lock().iter().for_each(|process| process.note(&note));
        note
    }

    /// Says what was refused, and the exact line that would allow it.
    pub(crate) fn refuse(&self, server: &'static Server, what: &str, wish: &Wish) -> String {
        let (mut entry, trail) = (Entry::default(), Trail::default());
        trail.denied(what);
        (entry.caller, entry.tool, entry.outcome, entry.trail) =
            ("a command".into(), "sandbox".into(), "denied".into(), trail.take());
        server.log.record(server, entry);
        Refused::note(server.home, wish);
        self.note(format!("{what}. If it is needed, ask the user to run: mitten allow {}", wish.arguments()))
    }

    pub(crate) fn stop_those_of(&self, plugin: &str) {
        self.processes
            .lock()
            .iter()
            .filter(|process| process.owner.1 == plugin)
            .for_each(|it| it.begin_stop("its plugin lost its grant"));
    }

    /// Ends every process, and waits until they are gone.
    pub(crate) async fn stop(&self) {
        let processes = self.processes.lock().clone();
        futures_util::future::join_all(processes.iter().map(|process| process.stop(SERVER_ENDED))).await;
        self.sandbox.close();
    }
}

//! The task kernel. It calls no model: it owns ownership, state, evidence and verification.
//!
//! `task` is the state machine, `journal` stores it, and `database` hides which database that is.

mod claim;
mod contract;
mod database;
mod gates;
mod holder;
mod holds;
mod journal;
#[cfg(test)]
mod model;
mod report;
mod sites;
mod task;
pub(crate) mod tools;
mod trees;
mod verify;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_util::task::TaskTracker;

use self::database::{Database, Lock, Purpose};
use self::holder::Presence;
pub(crate) use self::holds::Holds;
use self::journal::Journal;
pub(crate) use self::sites::Sites;
pub(crate) use self::task::State;
use self::task::{Action, Id, Task};
use self::trees::Trees;
use crate::policy::Caller;
use crate::server::Server;
use crate::settings::{Home, Settings};
use crate::workspace::{Place, View};

pub(crate) struct Tasks {
    database: Database,
    presence: Presence,
    trees: Trees,
    /// The verifications that this process is running.
    checks: TaskTracker,
}

/// One caller's way to the journal. Its methods block.
#[derive(Clone)]
struct Desk {
    server: &'static Server,
    caller: Arc<Caller>,
    sites: Sites,
}

impl Tasks {
    /// Nothing is opened until it is needed.
    pub(crate) fn new(home: &Home, settings: &Settings) -> Result<Self> {
        let database = Database::new(home, &settings.tasks.database).context("tasks.database")?;
        let presence = Presence::new(home.state.join("tasks/holders"), database.is_shared());
        Ok(Self { database, presence, trees: Trees::default(), checks: TaskTracker::new() })
    }

    /// From now on this process's leases end with it.
    pub(crate) fn begin_serving(&self) {
        self.presence.begin_serving();
    }

    /// Work that awaits a verifier outlasts a server that ends in good order. Its commands have been stopped.
    pub(crate) async fn stop(&self, server: &'static Server) {
        if !self.presence.has_held_anything() {
            return;
        }
        self.checks.close();
        let hand_over = async {
            self.checks.wait().await;
            Desk::everywhere(server).run(Desk::hand_over).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(std::time::Duration::from_secs(5), hand_over).await {
            tracing::warn!("{error:#}");
        }
    }
}

/// Opens the journal, and says where it is.
pub(crate) async fn check(server: &'static Server) -> Result<String> {
    if server.tasks.database.is_absent() {
        return Ok("no task has been submitted yet".into());
    }
    let events = Desk::everywhere(server).run(|desk| desk.read(|journal| journal.last_event())).await?;
    Ok(format!("{} has {events} events", if server.tasks.database.is_shared() { "PostgreSQL" } else { "SQLite" }))
}

impl Desk {
    fn new(server: &'static Server, caller: Arc<Caller>) -> Self {
        let is_shared = server.tasks.database.is_shared();
        let sites = server.sites.get_or_init(|| Sites::new(server.workspaces, is_shared));
        Self { server, caller, sites: sites.clone() }
    }

    /// The operator's own.
    fn everywhere(server: &'static Server) -> Self {
        Self { server, caller: Caller::local(server.settings.mode), sites: Sites::EVERYWHERE }
    }

    /// On a thread that may block. There it runs to the end, even if the call is cancelled.
    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let desk = self.clone();
        self.server.runtime.workers().spawn_blocking(move || work(&desk)).await?
    }

    fn transact<T>(&self, purpose: Purpose, mut work: impl FnMut(&mut Journal<'_>) -> Result<T>) -> Result<T> {
        let lease_ms = i64::from(self.server.settings.tasks.lease_ttl_s) * 1000;
        self.server.tasks.database.transact(purpose, |sql| {
            let now_ms = sql.now_ms()?;
            work(&mut Journal { sql, sites: &self.sites, now_ms, lease_ms })
        })
    }

    fn read<T>(&self, work: impl FnMut(&mut Journal<'_>) -> Result<T>) -> Result<T> {
        self.transact(Purpose::Read, work)
    }

    fn write<T>(&self, work: impl FnMut(&mut Journal<'_>) -> Result<T>) -> Result<T> {
        self.transact(Purpose::Write, work)
    }

    fn act(&self, id: Id, action: Action) -> Result<Task> {
        self.write(|journal| {
            let mut task = journal.get(id, Lock::Change)?;
            journal.apply(&mut task, action.clone()).map(|()| task)
        })
    }

    /// Interrupts the tasks whose leases are lost. Every call does this first, so no one has to watch.
    fn sweep(&self) -> Result<()> {
        let is_dead = |holder: &_| self.server.tasks.presence.is_dead(holder);
        let lost = self.read(|journal| {
            Ok(journal
                .held()?
                .iter()
                .filter(|it| journal.loss(it, &is_dead).is_some())
                .map(|it| it.id)
                .collect::<Vec<_>>())
        })?;
        lost.into_iter()
            .try_for_each(|id| Self::everywhere(self.server).write(|journal| journal.take_back(id, &is_dead)))
    }

    fn hand_over(&self) -> Result<()> {
        let is_ours = |task: &Task| {
            let lease = task.progress.lease.as_ref().filter(|_| task.state == State::Verifying);
            lease.is_some_and(|lease| self.server.tasks.presence.is_this_process(&lease.holder))
        };
        for Task { id, .. } in self.read(|journal| journal.held())?.into_iter().filter(is_ours) {
            self.write(|journal| {
                let mut task = journal.get(id, Lock::Change)?;
                if is_ours(&task) { journal.apply(&mut task, Action::Leave) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    fn view(&self) -> View {
        View::new(self.server.workspaces)
    }

    /// A folder that the caller named.
    fn resolve(&self, cwd: &str) -> Result<Place> {
        let mut view = self.view();
        let place = view.resolve(cwd, true).and_then(|place| view.open_folder(&place).map(|_| place));
        place.context("cwd")
    }

    /// A task's folder on this machine.
    fn place(&self, task: &Task) -> Result<Place> {
        self.sites.place(&task.contract.cwd).with_context(|| task::unknown(&task.id.to_string()))
    }
}

//! What is served, whatever the transport. Over HTTP each token has a server of its own, with its
//! own workspaces, processes, sandbox and results. The rest belongs to the process.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use parking_lot::Mutex;

use crate::approval::Approvals;
use crate::audit_log::AuditLog;
use crate::command::Commands;
use crate::registry::Registry;
use crate::runtime::Runtime;
use crate::settings::{Home, Settings};
use crate::tasks::{Sites, Tasks};
use crate::tools::Results;
use crate::workspace::Workspace;
use crate::workspace::change::{self, Turn};

/// It lasts as long as the process, so everything can borrow from it.
pub(crate) struct Server {
    pub home: &'static Home,
    pub settings: &'static Settings,
    pub runtime: &'static Runtime,
    pub registry: &'static Registry,
    pub tasks: &'static Tasks,
    pub log: &'static AuditLog,
    /// The limit on open files before it was raised. Commands get it back.
    pub open_files: Option<u64>,
    /// All of this process's servers.
    family: &'static Mutex<Vec<&'static Server>>,

    pub workspaces: &'static [Workspace],
    pub sites: OnceLock<Sites>,
    pub results: Results,
    pub commands: Commands,
    pub approvals: Approvals,
    /// What recovery did at the start. The first result says it.
    pub notices: Mutex<Vec<String>>,
}

fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl Server {
    pub(crate) fn new(home: Home, settings: Settings, workspaces: Vec<Workspace>) -> Result<&'static Self> {
        let (sites, results, approvals, notices) = Default::default();
        let server = forever(Self {
            runtime: forever(Runtime::new(&home)),
            registry: forever(Registry::new(&settings)?),
            tasks: forever(Tasks::new(&home, &settings)?),
            log: forever(AuditLog::new(&home)),
            commands: Commands::new(&home, &settings),
            home: forever(home),
            settings: forever(settings),
            open_files: raise_file_limit(),
            family: forever(Mutex::default()),
            workspaces: workspaces.leak(),
            sites,
            results,
            approvals,
            notices,
        });
        Ok(server.family.lock().push_mut(server))
    }

    /// Opens the workspaces, and undoes what a crash left half done in them.
    pub(crate) async fn start(home: Home, settings: Settings) -> Result<&'static Self> {
        let workspaces = Workspace::open_all(&settings.roots()?, &[], &settings, &home)?;
        let server = Self::new(home, settings, workspaces)?;
        let notices = change::recover_all(server.workspaces).await;
        notices.iter().for_each(|notice| tracing::warn!("{}", crate::files::printable(notice)));
        *server.notices.lock() = notices;
        Ok(server)
    }

    /// A server for one token, on folders that lie in this one's workspaces.
    pub(crate) fn branch(&self, roots: &[PathBuf]) -> Result<&'static Self> {
        let same =
            self.family().into_iter().map(|it| it.workspaces).find(|all| all.iter().map(|it| &it.root).eq(roots));
        let open = || Workspace::open_all(roots, self.workspaces, self.settings, self.home).map(|all| &*all.leak());
        let (workspaces, (sites, results, approvals, notices)) = (same.map_or_else(open, Ok)?, Default::default());
        let commands = Commands::new(self.home, self.settings);
        let server = forever(Self { workspaces, sites, results, commands, approvals, notices, ..*self });
        Ok(self.family.lock().push_mut(server))
    }

    pub(crate) fn family(&self) -> Vec<&'static Self> {
        self.family.lock().clone()
    }

    /// What a transport does once a client may call.
    pub(crate) fn begin_serving(&'static self) {
        self.tasks.begin_serving();
        tokio::spawn(self.registry.follow(self));
        tokio::spawn(async move {
            // The tool list comes first, and needs none of this.
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            self.runtime.workers().spawn(self.registry.warm(self));
        });
    }

    /// Ends its own calls and commands.
    pub(crate) async fn close(&self) {
        self.results.clear();
        self.registry.subscribe().borrow().plugins.iter().for_each(|entry| entry.plugin.forget(self));
        self.commands.stop().await;
    }

    /// Closes every server. Lets each change set that is under way finish, and no other begin.
    pub(crate) async fn stop(&'static self) {
        let mut family = self.family();
        futures_util::future::join_all(family.iter().map(|server| server.close())).await;
        self.tasks.stop(self).await;
        self.log.flush();
        family.sort_by_key(|server| server.workspaces.as_ptr());
        family.dedup_by_key(|server| server.workspaces.as_ptr());
        let mut turns = Vec::new();
        for workspace in family.iter().flat_map(|server| server.workspaces) {
            turns.push(Turn::wait(workspace).await);
        }
        std::mem::forget(turns);
    }
}

/// Each call may hold many handles, and one plugin's must not leave the others with none. Returns the old limit.
fn raise_file_limit() -> Option<u64> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const WANTED: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < WANTED) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(maximum.map_or(WANTED, |most| most.min(WANTED))), maximum },
        );
    }
    current
}

//! What one process serves, whatever the transport.

use anyhow::Result;
use parking_lot::Mutex;

use crate::audit_log::AuditLog;
use crate::command::Commands;
use crate::registry::Registry;
use crate::runtime::Runtime;
use crate::settings::{Home, Settings};
use crate::tasks::Tasks;
use crate::tools::Results;
use crate::workspace::Workspace;
use crate::workspace::change::{self, Turn};

pub(crate) struct Server {
    pub home: Home,
    pub settings: Settings,
    pub workspaces: Vec<Workspace>,
    pub runtime: Runtime,
    pub registry: Registry,
    pub results: Results,
    pub commands: Commands,
    pub tasks: Tasks,
    pub log: AuditLog,
    /// The limit on open files before it was raised. Commands get it back.
    pub open_files: Option<u64>,
    /// What recovery did at the start. The first result says it.
    pub notices: Mutex<Vec<String>>,
}

impl Server {
    /// It lasts as long as the process, so everything can borrow from it.
    pub(crate) fn new(home: Home, settings: Settings, workspaces: Vec<Workspace>) -> Result<&'static Self> {
        let (runtime, registry) = (Runtime::new(&home), Registry::new(&settings)?);
        let (results, notices) = Default::default();
        let (commands, log, open_files) = (Commands::new(&home, &settings), AuditLog::new(&home), raise_file_limit());
        Ok(Box::leak(Box::new(Self {
            tasks: Tasks::new(&home, &settings)?,
            home,
            settings,
            workspaces,
            runtime,
            registry,
            results,
            commands,
            log,
            open_files,
            notices,
        })))
    }

    /// Opens the workspaces, and undoes what a crash left half done in them.
    pub(crate) async fn start(home: Home, settings: Settings) -> Result<&'static Self> {
        let workspaces = Workspace::open_all(&settings, &home)?;
        let server = Self::new(home, settings, workspaces)?;
        let notices = change::recover_all(&server.workspaces).await;
        notices.iter().for_each(|notice| tracing::warn!("{}", crate::files::printable(notice)));
        *server.notices.lock() = notices;
        Ok(server)
    }

    /// Ends every command. Lets each change set that is under way finish, and no other begin.
    pub(crate) async fn stop(&'static self) {
        self.commands.stop().await;
        self.tasks.stop(self).await;
        self.log.flush();
        for workspace in &self.workspaces {
            std::mem::forget(Turn::wait(workspace).await);
        }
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

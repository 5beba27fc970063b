//! What one process serves, whatever the transport.

use anyhow::Result;
use parking_lot::Mutex;

use crate::registry::Registry;
use crate::runtime::Runtime;
use crate::settings::{Home, Settings};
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
    /// What recovery did at the start. The first result says it.
    pub notices: Mutex<Vec<String>>,
}

impl Server {
    /// It lasts as long as the process, so everything can borrow from it.
    pub(crate) fn new(home: Home, settings: Settings, workspaces: Vec<Workspace>) -> Result<&'static Self> {
        let (runtime, registry) = (Runtime::new(&home), Registry::new(&settings)?);
        let (results, notices) = Default::default();
        Ok(Box::leak(Box::new(Self { home, settings, workspaces, runtime, registry, results, notices })))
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

    /// Lets each change set that is under way finish, and no other begin.
    pub(crate) async fn stop(&'static self) {
        for workspace in &self.workspaces {
            std::mem::forget(Turn::wait(workspace).await);
        }
    }
}

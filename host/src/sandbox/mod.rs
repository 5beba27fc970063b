//! What a command may see and do. This side decides, and `launcher` carries it out.

mod connection;
mod environment;
mod git_config;
mod layout;
mod lookout;
mod masks;
mod set_aside;
mod slot;
mod toolchains;
mod user_settings;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::connection::Launcher;
pub(crate) use self::environment::without_credentials;
use self::layout::Layout;
pub(crate) use self::layout::may_be_allowed;
use self::lookout::Lookout;
use self::masks::Masks;
use self::slot::Slot;
use crate::admission::memory_kb;
use crate::command::Spec;
use crate::launcher::wire::{self, Launch, Setup};
use crate::network::ports::Ports;
use crate::policy::Allowed;
use crate::server::Server;
use crate::settings::{Confinement, Network};

/// How often to look for new servers and protected files while commands run.
const PATROL: Duration = Duration::from_millis(250);

/// Made on the first command, so a server that runs none pays nothing.
#[derive(Default)]
pub(crate) struct Sandbox(Mutex<Option<Ready>>);

struct Ready {
    confinement: Confinement,
    ports: Option<Ports>,
    launcher: Arc<Launcher>,
    variables: Vec<(String, String)>,
    /// None if there is no sandbox.
    lookout: Option<Lookout>,
    masks: Masks,
    /// Each running command holds a clone.
    running: Arc<()>,
    _patrol: AbortOnDropHandle<()>,
    _slot: Slot,
}

/// Held while a command runs. Dropping it looks at what the command left, which may block.
pub(crate) struct Running(&'static Server, #[expect(dead_code, reason = "it is counted")] Arc<()>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.commands.sandbox.look(self.0, false);
    }
}

impl Sandbox {
    /// Starts a command, and returns the socket to its supervisor. This may block.
    /// `held`: folders that it may only read, each with the reason.
    pub(crate) fn launch(
        &self,
        server: &'static Server,
        Spec { command, folder }: Spec,
        held: &[(&Path, &str)],
        terminal: Option<PathBuf>,
        streams: [OwnedFd; 2],
    ) -> Result<(UnixStream, Running)> {
        let mut slot = self.0.lock();
        slot.take_if(|ready| !ready.launcher.is_alive());
        let ready = match &mut *slot {
            Some(ready) => ready,
            none => none.insert(Ready::start(server, server.settings.commands.sandbox)?),
        };
        let settings = &server.settings.commands;
        let mut launch = Launch {
            program: command.program,
            search_path: ready
                .variables
                .iter()
                .rfind(|(name, _)| name == "PATH")
                .map(|(_, path)| path.clone())
                .unwrap_or_default(),
            arguments: command.arguments,
            folder,
            variables: ready.variables.clone(),
            mounts: Vec::new(),
            max_memory: settings
                .memory_mb
                .map_or_else(|| memory_kb("MemTotal:").map_or(u64::MAX, |kb| kb as u64 * 768), |mb| mb << 20),
            max_processes: settings.max_processes,
            terminal,
        };
        launch
            .variables
            .push(("TERM".into(), if launch.terminal.is_some() { "xterm-256color" } else { "dumb" }.into()));
        ready.guard(server, &mut launch, held)?;
        launch.variables.extend(command.variables);
        let (control, theirs) = UnixStream::pair()?;
        ready.launcher.fork(&[theirs.as_fd(), streams[0].as_fd(), streams[1].as_fd()])?;
        drop(theirs);
        wire::send(&control, &launch, &[]).context("The command's supervisor did not start")?;
        Ok((control, Running(server, ready.running.clone())))
    }

    /// Brings what running commands have done up to date: their servers, and what they were refused.
    pub(crate) async fn inspect(&'static self, server: &'static Server) {
        let _ = tokio::task::spawn_blocking(move || self.look(server, true)).await;
    }

    fn look(&self, server: &'static Server, for_servers: bool) {
        let mut slot = self.0.lock();
        let Some(ready) = slot.as_mut().filter(|ready| Arc::strong_count(&ready.running) > 1) else { return };
        if let Some(lookout) = &mut ready.lookout {
            lookout.check().into_iter().for_each(|note| _ = server.commands.note(note));
        }
        ready.masks.explain_reads(server);
        if let (Some(ports), Confinement::Namespaces) = (&mut ready.ports, ready.confinement) {
            ports.offer_services(server);
            ports.explain_refusals(server);
            if for_servers || ports.offers_any() {
                ports.offer_servers(server);
            }
        }
    }

    /// Says whether commands could run under this confinement, by making the sandbox.
    pub(crate) fn probe(&self, server: &'static Server, confinement: Confinement) -> Result<()> {
        Ready::start(server, confinement).map(|ready| *self.0.lock() = Some(ready))
    }

    pub(crate) fn close(&self) {
        self.0.lock().take();
    }
}

impl Ready {
    fn start(server: &'static Server, confinement: Confinement) -> Result<Self> {
        let (slot, settings) =
            (Slot::claim(server).context("The sandbox's private folders")?, &server.settings.commands);
        let own_network = settings.network != Network::Full && confinement != Confinement::Off;
        let Layout { mounts, writable, mut variables } = Layout::new(server, confinement, &slot)?;
        let setup =
            Setup { confinement, own_network, root: slot.folder("root")?, mounts, open_files: server.open_files };
        let launcher = Arc::new(Launcher::start(&setup, slot.lock()).map_err(|error| {
            anyhow::anyhow!("The {confinement} sandbox cannot be made here ({error:#}), so no command can run. Ask the user to run: mitten sandbox")
        })?);
        let ports = own_network
            .then(|| Ports::open(server, launcher.clone(), confinement == Confinement::Namespaces))
            .transpose()?;
        variables.extend(environment::proxy(ports.as_ref().map(|ports| ports.proxy_port)));
        let patrol = async move {
            let mut pause = PATROL;
            loop {
                tokio::time::sleep(pause).await;
                let began = Instant::now();
                server.commands.sandbox.inspect(server).await;
                // A large tree with no watches takes a while to look at.
                pause = PATROL.max(began.elapsed() * 20).min(PATROL * 20);
            }
        };
        Ok(Self {
            confinement,
            ports,
            launcher,
            variables,
            lookout: (confinement != Confinement::Off)
                .then(|| Lookout::new(server.workspaces, writable, slot.file("adopted.json"))),
            masks: Masks::new(slot.folder("masks")?),
            running: Arc::default(),
            _patrol: AbortOnDropHandle::new(tokio::spawn(patrol)),
            _slot: slot,
        })
    }

    /// Adds what depends on the workspace and the allowances as they are now.
    fn guard(&mut self, server: &'static Server, launch: &mut Launch, held: &[(&Path, &str)]) -> Result<()> {
        if let (Some((_, why)), Confinement::Landlock | Confinement::Off) = (held.first(), self.confinement) {
            bail!("{why}. With sandbox = \"{}\" it cannot be kept so, and no command runs", self.confinement);
        }
        let Some(lookout) = &mut self.lookout else { return Ok(()) };
        if Arc::strong_count(&self.running) > 1 {
            lookout.check().into_iter().for_each(|note| _ = server.commands.note(note));
        }
        let mut watch = lookout.begin(Arc::strong_count(&self.running) == 1);
        if let Some(problem) = watch.problem {
            bail!(problem);
        }
        watch.frozen.extend(held.iter().map(|&(folder, _)| folder.to_owned()));
        let mut allowed: Vec<_> = Allowed::load(server.home)?.files.into_iter().collect();
        allowed.extend(
            server.settings.commands.read.iter().map(|path| crate::files::real(&crate::files::expand_home(path))),
        );
        allowed.retain(|path| may_be_allowed(server, path).is_ok());
        self.masks.add_to(launch, server, &watch, &allowed, self.confinement == Confinement::Namespaces)?;
        if let (Some(ports), Confinement::Namespaces) = (&mut self.ports, self.confinement) {
            ports.offer_services(server);
        }
        Ok(())
    }
}

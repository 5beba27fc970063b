//! The server's end of the launcher.

use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use crate::files;
use crate::launcher::wire::{self, Request, Setup};
use crate::settings::Confinement;

pub(crate) struct Launcher {
    pub pid: u32,
    socket: Mutex<UnixStream>,
    child: Mutex<Child>,
}

impl Launcher {
    pub(super) fn start(setup: &Setup, lock: BorrowedFd<'_>) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(files::own_program()?);
        command.arg0("mitten").arg("launcher").env_clear().current_dir("/");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        drop(command);
        let launcher = Self { pid: child.id(), socket: Mutex::new(socket), child: Mutex::new(child) };
        launcher.ask(setup, &[lock])?;
        if setup.confinement == Confinement::Namespaces {
            map_ids(launcher.pid).context("mapping the user")?;
            launcher.ask(&(), &[])?;
        }
        Ok(launcher)
    }

    fn ask(&self, question: &impl serde::Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<Vec<OwnedFd>> {
        let socket = self.socket.lock();
        let (answer, descriptors): (Result<(), String>, _) = wire::send(&socket, question, descriptors)
            .and_then(|()| wire::receive(&socket))
            .context("the launcher has ended")?;
        answer.map(|()| descriptors).map_err(|cause| anyhow!(cause))
    }

    pub(super) fn fork(&self, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        wire::send(&self.socket.lock(), &Request::Command, descriptors).context("The launcher has ended. Try again")
    }

    /// A socket in the commands' network.
    pub(crate) fn socket(&self, ipv6: bool, sees_refusals: bool) -> Result<OwnedFd> {
        self.ask(&Request::Socket { ipv6, sees_refusals }, &[])?.pop().context("the launcher sent no socket")
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(self.child.lock().try_wait(), Ok(None))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill().and_then(|()| child.wait());
    }
}

/// Commands run as the user. Root also keeps every other id, so that it can work on anyone's files.
fn map_ids(pid: u32) -> std::io::Result<()> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    for (map, own) in [("uid_map", user.as_raw()), ("gid_map", group.as_raw())] {
        let (path, ours) = (format!("/proc/{pid}/{map}"), fs::read_to_string(format!("/proc/self/{map}"))?);
        let unchanged = |line: &str| {
            Some(format!("{0} {0} {1}\n", line.split_whitespace().next()?, line.split_whitespace().nth(2)?))
        };
        if !user.is_root() || fs::write(&path, ours.lines().filter_map(unchanged).collect::<String>()).is_err() {
            fs::write(&path, format!("{own} {own} 1"))?;
        }
    }
    Ok(())
}

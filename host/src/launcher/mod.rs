//! The one door through which commands start: this program again, as a small process with one thread.
//!
//! It builds the sandbox once, and then forks a supervisor for each command, which costs far less
//! than starting a program. It decides nothing: the server sends it each mount and variable.
//! Everything here ends when its socket to the server closes, so no process outlives the server.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused))]

#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod processes;
mod seatbelt;
mod supervisor;
mod system;
pub(crate) mod wire;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::wire::{Launch, Request, Setup};
use crate::settings::Confinement;

/// An answer to the server.
type Answer = Result<(), String>;

/// The launcher's whole life. Its stdin is the socket.
pub(crate) fn run() -> Result<()> {
    let server = UnixStream::from(system::take_stdin()?);
    // The lock says that the private folders are in use, for as long as anything here lives.
    let (setup, _lock): (Setup, _) = wire::receive(&server)?;
    let prepared = prepare(&server, &setup);
    wire::send(&server, &answer(&prepared), &[])?;
    prepared?;
    while let Ok((request, descriptors)) = wire::receive(&server) {
        match request {
            Request::Command => {
                let Ok([control, input, output]) = <[OwnedFd; 3]>::try_from(descriptors) else { continue };
                // If this fails the control socket closes, which the server reports.
                if system::fork().is_ok_and(|is_child| is_child) {
                    drop(server);
                    supervisor::run(&setup, control.into(), input, output);
                }
            }
            Request::Socket { ipv6, sees_refusals } => {
                let socket = system::socket(ipv6, sees_refusals).map_err(Into::into);
                wire::send(&server, &answer(&socket), &socket.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
            }
        }
    }
    Ok(())
}

fn answer<T>(result: &Result<T>) -> Answer {
    result.as_ref().map(drop).map_err(|error| format!("{error:#}"))
}

fn prepare(server: &UnixStream, setup: &Setup) -> Result<()> {
    // Ctrl-C at the user's terminal is for the server, which then ends us in good order.
    rustix::process::setsid()?;
    setrlimit(Resource::Nofile, Rlimit { current: setup.open_files, ..getrlimit(Resource::Nofile) })?;
    system::step_back();
    system::reap_automatically();
    match setup.confinement {
        Confinement::Off => Ok(()),
        #[cfg(target_os = "linux")]
        Confinement::Namespaces => namespaces::prepare(server, setup),
        #[cfg(target_os = "linux")]
        Confinement::Landlock => landlock::prepare(setup),
        Confinement::Seatbelt if cfg!(target_os = "macos") => Ok(()),
        other => bail!("this system has no {other} sandbox"),
    }
}

/// Runs in a command's supervisor. It may fork, and then returns only in the child.
fn confine(setup: &Setup, launch: &mut Launch) -> Result<()> {
    match setup.confinement {
        #[cfg(target_os = "linux")]
        Confinement::Namespaces => namespaces::enter(setup, launch),
        Confinement::Seatbelt => seatbelt::wrap(setup, launch),
        _ => Ok(()),
    }
}

/// Runs in a command's supervisor, at each look.
fn renew(launch: &Launch) {
    #[cfg(target_os = "linux")]
    if rustix::process::getpid().is_init() {
        namespaces::renew(launch);
    }
}

/// What must confine the command, and not its supervisor.
fn last_step(setup: &Setup, launch: &Launch) -> Result<Box<dyn FnMut() -> std::io::Result<()> + Send + Sync>> {
    match setup.confinement {
        #[cfg(target_os = "linux")]
        Confinement::Landlock => landlock::for_command(setup, launch),
        _ => Ok(Box::new(|| Ok(()))),
    }
}

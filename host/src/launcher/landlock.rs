//! The lesser sandbox, for systems that deny namespaces. Landlock can only grant, so it cannot hide
//! or protect anything inside a workspace.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};

use super::wire::{Launch, Setup, What};

const FILES: ABI = ABI::V5;

fn required() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub(super) fn prepare(setup: &Setup) -> Result<()> {
    // Before version 3, any file could still be truncated.
    required()
        .handle_access(AccessFs::from_all(ABI::V3))
        .context("Landlock is switched off, or older than Linux 6.2")?;
    if setup.own_network {
        let rules = required().handle_access(AccessNet::ConnectTcp);
        let mut rules =
            rules.context("limiting the network needs Linux 6.7, or else commands.network = \"full\"")?.create()?;
        // It knows ports and not hosts, and the proxy and test servers need the high ones.
        for port in 1024..=u16::MAX {
            rules = rules.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
        rules.restrict_self()?;
    }
    Ok(())
}

/// Abstract sockets, which X11 and D-Bus use, belong to the network namespace. This closes the
/// user's to commands that share it, where the kernel can.
pub(super) fn close_abstract_sockets() -> Result<()> {
    Ok(Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self().map(drop)?)
}

pub(super) fn for_command(setup: &Setup, launch: &Launch) -> Result<Box<dyn FnMut() -> io::Result<()> + Send + Sync>> {
    let devices = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/shm"].map(Path::new);
    let mut writable: Vec<_> = devices.into_iter().chain(launch.terminal.as_deref()).collect();
    let mut readable = ["/dev/random", "/dev/urandom", "/proc"].map(Path::new).to_vec();
    for mount in setup.mounts.iter().chain(&launch.mounts) {
        match &mount.what {
            What::ReadOnly => readable.push(mount.at()),
            What::Writable => writable.push(mount.at()),
            _ => {}
        }
    }
    let rules =
        Ruleset::default().handle_access(AccessFs::from_all(FILES))?.scope(Scope::from_all(ABI::V6))?.create()?;
    let rules = rules.add_rules(path_beneath_rules(readable, AccessFs::from_read(FILES)))?;
    let mut rules = Some(rules.add_rules(path_beneath_rules(writable, AccessFs::from_all(FILES)))?);
    Ok(Box::new(move || rules.take().map_or(Ok(()), |rules| rules.restrict_self().map(drop).map_err(io::Error::other))))
}

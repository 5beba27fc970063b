//! The Linux sandbox. The launcher owns a user, mount and network namespace, so commands see each
//! other's servers. Each command adds its own mount and process namespaces.
//!
//! A command is then shut in the root that was built for it. It has no capability to leave, and the
//! kernel gives no new user namespace to a process whose root is not its namespace's.

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::mount::{MountFlags, MountPropagationFlags, mount_change};
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::Answer;
use super::mounts::Root;
use super::system::{self, linux};
use super::wire::{self, Launch, Mount, Setup, What};

/// A backstop for a fork bomb between two looks. It counts threads, of all commands.
const MAX_TASKS: u64 = 16_384;

pub(super) fn prepare(server: &UnixStream, setup: &Setup) -> Result<()> {
    linux::unshare(UnshareFlags::NEWUSER).context("making a user namespace")?;
    // Only a process outside can map more than one user, which root needs.
    wire::send(server, &Answer::Ok(()), &[])?;
    wire::receive::<()>(server)?;
    linux::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC).context("making a mount namespace")?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
        .context("detaching the mounts")?;
    if setup.own_network {
        linux::unshare(UnshareFlags::NEWNET)
            .and_then(|()| linux::raise_loopback())
            .context("making a network namespace")?;
        // So that the server can offer a local service on any port.
        let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    }
    let root = Root::create(&setup.root)?;
    setup.mounts.iter().try_for_each(|mount| root.place(mount))?;
    devices(&root)?;
    linux::leave_keyring();
    let Rlimit { current, maximum } = getrlimit(Resource::Nproc);
    let capped = |limit: Option<u64>| Some(limit.unwrap_or(MAX_TASKS).min(MAX_TASKS));
    setrlimit(Resource::Nproc, Rlimit { current: capped(current), maximum: capped(maximum) })?;
    // These bind only what is executed. Root keeps what it needs to work on another user's project.
    rustix::thread::set_no_new_privs(true)?;
    let kept = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|&it| !kept.contains(it)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            removed => removed?,
        }
    }
    if !setup.own_network {
        super::landlock::close_abstract_sockets()?;
    }
    Ok(())
}

fn devices(root: &Root) -> Result<()> {
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        root.place(&Mount::new(Path::new("/dev").join(name), What::ReadOnly))?;
    }
    let links =
        [("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2"), ("ptmx", "pts/ptmx")];
    for (name, target) in links {
        root.place(&Mount::new(Path::new("/dev").join(name), What::Link(target.into())))?;
    }
    root.mount("tmpfs", "/dev/shm", MountFlags::NODEV, "mode=1777")?;
    root.mount("devpts", "/dev/pts", MountFlags::NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
}

/// Returns in the first process of the command's own namespaces.
pub(super) fn enter(setup: &Setup, launch: &Launch) -> Result<()> {
    linux::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID).context("making the command's namespaces")?;
    if !system::fork()? {
        system::exit();
    }
    let root = Root::open(&setup.root)?;
    root.mount("proc", "/proc", MountFlags::NODEV | MountFlags::NOEXEC, "")?;
    // The kernel lets root's id change these, with no capability at all.
    if rustix::process::geteuid().is_root() {
        ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"]
            .iter()
            .try_for_each(|name| root.freeze(&Path::new("/proc").join(name)))?;
    }
    // Programs look their terminal up by name.
    let console = launch
        .terminal
        .iter()
        .map(|from| Mount::new("/dev/console", What::Private { from: from.clone(), writable: true }));
    console.chain(launch.mounts.iter().cloned()).try_for_each(|mount| root.place(&mount))?;
    root.seal(setup.mounts.iter().filter(|mount| mount.what == What::Skeleton).map(Mount::at))?;
    rustix::process::chroot(&setup.root)?;
    std::env::set_current_dir("/")?;
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// When the user saves a file by replacing it, as editors and git do, its mount is lost. This covers the new one.
pub(super) fn renew(launch: &Launch) {
    let Ok(root) = Root::open(Path::new("/")) else { return };
    for mount in launch.mounts.iter().filter(|mount| matches!(mount.what, What::Frozen | What::Mask(_))) {
        let found = statx(CWD, mount.at(), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
        if found.is_ok_and(|found| !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            // The stand-ins are out of reach from here.
            let is_file_mask = mount.what != What::Frozen && !mount.at().is_dir();
            let _ = root.place(&Mount::new(
                mount.at(),
                if is_file_mask { What::Mask("/dev/null".into()) } else { What::Frozen },
            ));
        }
    }
}

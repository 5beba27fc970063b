//! The system calls that have no safe wrapper. All of the launcher's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::net::{AddressFamily, SocketType};

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes the socket from stdin, and closes whatever else the server's own parent left open: one
/// open folder would be a way out of the sandbox.
pub(super) fn take_stdin() -> io::Result<OwnedFd> {
    let names = std::fs::read_dir("/dev/fd").or_else(|_| std::fs::read_dir("/proc/self/fd"))?.flatten();
    let open: Vec<i32> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: the process has just started, so nothing in it owns any of these.
        unsafe { libc::close(descriptor) };
    }
    let socket = rustix::io::fcntl_dupfd_cloexec(io::stdin(), 3)?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket)
}

/// Returns whether this is the child.
pub(super) fn fork() -> io::Result<bool> {
    // SAFETY: the launcher never starts a thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    check(child).map(|()| child == 0)
}

pub(super) fn exit() -> ! {
    // SAFETY: it only ends the process, without running what the parent will run at its own exit.
    unsafe { libc::_exit(0) }
}

pub(super) fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: as for `fork`.
    unsafe { command.pre_exec(step) };
}

/// Commands give way to the user's own programs and to the server: for the processor, and when memory runs out.
pub(super) fn step_back() {
    let _ = rustix::process::nice(5);
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
}

/// Orphans come to this process.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

pub(super) fn reap_automatically() {
    adopt_orphans();
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// A socket that becomes readable whenever a child ends.
pub(super) fn child_endings() -> io::Result<UnixStream> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn wake(_: libc::c_int) {
        // SAFETY: `write` may be called in a handler, and the descriptor is never closed.
        unsafe { libc::write(WRITER.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: the handler makes one call that is safe in a handler.
    unsafe { libc::signal(libc::SIGCHLD, wake as *const () as libc::sighandler_t) };
    Ok(reader)
}

/// A TCP socket, or one that receives each segment that refuses a connection.
pub(super) fn socket(ipv6: bool, sees_refusals: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let kind = if sees_refusals { SocketType::RAW } else { SocketType::STREAM };
    let socket = rustix::net::socket(family, kind, Some(rustix::net::ipproto::TCP))?;
    #[cfg(target_os = "linux")]
    if sees_refusals {
        linux::keep_only_refusals(&socket, ipv6)?;
    }
    Ok(socket)
}

#[cfg(target_os = "linux")]
pub(super) mod linux {
    use std::io;
    use std::os::fd::{AsRawFd, OwnedFd};

    use rustix::thread::UnshareFlags;

    use super::check;

    pub(crate) fn unshare(flags: UnshareFlags) -> io::Result<()> {
        // SAFETY: only namespaces are named, never the table of descriptors.
        Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
    }

    pub(crate) fn make_read_only(mount: &OwnedFd, recursive: bool) -> io::Result<()> {
        let attributes =
            libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
        let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
        // SAFETY: the path is an empty C string, and the size is that of the structure.
        check(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                mount.as_raw_fd(),
                c"".as_ptr(),
                flags,
                &raw const attributes,
                size_of_val(&attributes),
            )
        })
    }

    pub(crate) fn raise_loopback() -> io::Result<()> {
        let socket = super::socket(false, false)?;
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        // SAFETY: this request takes an `ifreq`.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
    }

    /// The session's keyring can hold tickets and passphrases.
    pub(crate) fn leave_keyring() {
        // SAFETY: a null name asks for a new, anonymous keyring. It fails only where there are no keyrings to reach.
        unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<libc::c_char>()) };
    }

    /// A refusal is a reset with sequence number 0.
    pub(super) fn keep_only_refusals(socket: &OwnedFd, ipv6: bool) -> io::Result<()> {
        use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
        // An IPv4 socket sees the IP header too.
        let tcp = if ipv6 { 0 } else { 20 };
        let step = |code: u32, k, skip_if_not| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
        let mut steps = [
            step(BPF_LD | BPF_B | BPF_ABS, tcp + 13, 0),
            step(BPF_JMP | BPF_JSET, 4, 3),
            step(BPF_LD | BPF_W | BPF_ABS, tcp + 4, 0),
            step(BPF_JMP | BPF_JEQ, 0, 1),
            step(BPF_RET, tcp + 2, 0),
            step(BPF_RET, 0, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let size = size_of_val(&program) as libc::socklen_t;
        // SAFETY: this option takes a `sock_fprog`, whose steps the kernel copies.
        check(unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_ATTACH_FILTER,
                (&raw const program).cast(),
                size,
            )
        })
    }
}

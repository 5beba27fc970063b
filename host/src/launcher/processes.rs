//! What the system says about a command's processes. Where there is no `/proc`, it says nothing.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use rustix::process::Pid;

use crate::files::Stamp;

pub(super) struct Process {
    pub pid: Pid,
    /// Processor time, its ended children's included.
    pub ticks: u64,
    pub is_asleep: bool,
}

/// Every living process below this one.
pub(super) fn descendants() -> Vec<Process> {
    let mut by_parent: HashMap<i32, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some((parent, process)) = entry.file_name().to_str().and_then(|name| Process::read(name.parse().ok()?)) {
            by_parent.entry(parent).or_default().push(process);
        }
    }
    let (mut found, mut done) = (by_parent.remove(&std::process::id().cast_signed()).unwrap_or_default(), 0);
    while let Some(process) = found.get(done) {
        found.extend(by_parent.remove(&process.pid.as_raw_pid()).unwrap_or_default());
        done += 1;
    }
    found
}

impl Process {
    /// Its parent's id, and it.
    fn read(pid: i32) -> Option<(i32, Self)> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // Its name comes first, in brackets, and can hold anything.
        let fields: Vec<_> =
            str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?.split_whitespace().collect();
        let ticks = fields.get(11..15)?.iter().filter_map(|field| field.parse::<u64>().ok()).sum();
        Some((
            fields[1].parse().ok()?,
            Self { pid: Pid::from_raw(pid)?, ticks, is_asleep: !matches!(fields[0], "R" | "D") },
        ))
    }

    fn file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid.as_raw_pid())
    }

    /// The sum of some lines of one of its files, in bytes.
    fn kilobytes(&self, file: &str, labels: [&str; 2]) -> u64 {
        let text = fs::read_to_string(self.file(file)).unwrap_or_default();
        let value = |label: &str| text.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok();
        labels.into_iter().filter_map(value).sum::<u64>() << 10
    }
}

/// Only memory in real use that no file backs counts: Node, Go and the JVM reserve far more. The
/// quick figure counts a shared page once for each process, so the slow one has the last word.
pub(super) fn use_more_than(all: &[Process], limit: u64) -> bool {
    let total = |file, labels| all.iter().map(|process| process.kilobytes(file, labels)).sum::<u64>();
    total("status", ["\nRssAnon:", "\nRssShmem:"]) > limit
        && total("smaps_rollup", ["\nPss_Anon:", "\nPss_Shmem:"]) > limit
}

/// A command's stdin.
pub(super) struct Input {
    inode: (u64, u64),
    terminal: Option<OwnedFd>,
}

impl Input {
    pub(super) fn of(input: &OwnedFd) -> io::Result<Self> {
        let copy = fs::File::from(input.try_clone()?);
        Ok(Self {
            inode: Stamp::of(&copy.metadata()?).inode,
            terminal: rustix::termios::isatty(input).then(|| copy.into()),
        })
    }

    /// Whether the process is in a system call that waits for this input.
    #[cfg(target_os = "linux")]
    pub(super) fn blocks(&self, process: &Process) -> bool {
        use rustix::termios::{LocalModes, tcgetattr};
        const POLLS: &[libc::c_long] = &[
            libc::SYS_pselect6,
            libc::SYS_ppoll,
            libc::SYS_epoll_pwait,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait,
        ];
        let call = fs::read_to_string(process.file("syscall")).unwrap_or_default();
        let mut words = call.split_whitespace();
        let number = words.next().and_then(|number| number.parse().ok());
        let first = words.next().and_then(|argument| u32::from_str_radix(argument.strip_prefix("0x")?, 16).ok());
        match (number, first) {
            (Some(libc::SYS_read | libc::SYS_readv), Some(descriptor)) => {
                // A password prompt reads /dev/tty.
                let is_ours = |meta: fs::Metadata| {
                    Stamp::of(&meta).inode == self.inode || meta.rdev() == rustix::fs::makedev(5, 0)
                };
                fs::metadata(process.file(&format!("fd/{descriptor}"))).is_ok_and(is_ours)
            }
            // Line editors and full-screen programs poll, after asking for each key as it is typed.
            (Some(number), _) if POLLS.contains(&number) => self
                .terminal
                .as_ref()
                .and_then(|terminal| tcgetattr(terminal).ok())
                .is_some_and(|modes| !modes.local_modes.contains(LocalModes::ICANON)),
            _ => false,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn blocks(&self, _: &Process) -> bool {
        false
    }
}

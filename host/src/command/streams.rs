//! A process's input and output: two pipes, or a terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use portable_pty::{MasterPty, PtySize, native_pty_system};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::capability::bindings::wit::process::Size;

/// Our end of a pipe or a terminal.
pub(super) struct End(AsyncFd<File>);

pub(super) struct Streams {
    pub input: Option<End>,
    pub output: End,
    pub terminal: Option<Terminal>,
    /// The process's ends: its stdin, and its stdout and stderr.
    pub theirs: [OwnedFd; 2],
}

pub(super) struct Terminal {
    master: Box<dyn MasterPty + Send>,
    pub path: PathBuf,
}

impl Streams {
    /// With no input, stdin is not a pipe: some programs would search that instead of the folder.
    pub(super) fn pipes(has_input: bool) -> Result<Self> {
        let (ours, stdout) = io::pipe()?;
        let (stdin, input) = match has_input {
            true => io::pipe().and_then(|(stdin, ours)| Ok((stdin.into(), Some(End::new(ours.into())?))))?,
            false => (File::open("/dev/null")?.into(), None),
        };
        Ok(Self { input, output: End::new(ours.into())?, terminal: None, theirs: [stdin, stdout.into()] })
    }

    #[allow(unsafe_code)]
    pub(super) fn terminal(size: Size) -> Result<Self> {
        let pair = native_pty_system().openpty(pty_size(size)).context("No terminal could be opened")?;
        let (descriptor, path) =
            pair.master.as_raw_fd().zip(pair.master.tty_name()).context("The terminal has no name")?;
        // SAFETY: the master is open until the end of this function.
        let ours = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
        let theirs = OwnedFd::from(File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path)?);
        // The library's own writer would send a newline when it is dropped.
        let (input, output) = (Some(End::new(ours.try_clone()?)?), End::new(ours)?);
        Ok(Self {
            input,
            output,
            terminal: Some(Terminal { master: pair.master, path }),
            theirs: [theirs.try_clone()?, theirs],
        })
    }
}

impl Terminal {
    pub(super) fn resize(&self, size: Size) -> Result<()> {
        self.master.resize(pty_size(size))
    }
}

fn pty_size(Size { rows, columns }: Size) -> PtySize {
    PtySize { rows, cols: columns, ..PtySize::default() }
}

impl End {
    #[allow(unsafe_code)]
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        // SAFETY: the file owns its descriptor, and is never replaced while it is registered.
        Ok(Self(unsafe { AsyncFd::register(descriptor.into()) }?))
    }

    /// 0 at the end. A terminal signals that with an error.
    pub(super) async fn read(&self, buffer: &mut [u8]) -> usize {
        self.0.async_io(Interest::READABLE, |mut file| file.read(buffer)).await.unwrap_or(0)
    }

    /// 0 if nothing is there now.
    pub(super) fn read_ready(&self, buffer: &mut [u8]) -> usize {
        self.0.get_ref().read(buffer).unwrap_or(0)
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, |mut file| file.write(bytes)).await?..];
        }
        Ok(())
    }
}

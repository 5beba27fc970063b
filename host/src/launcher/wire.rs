//! What the server and the launcher say to each other: JSON, with descriptors beside it.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::Confinement;

/// The first message, which says how every command is confined.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub confinement: Confinement,
    pub own_network: bool,
    /// An empty folder on which the commands' view of the files is built.
    pub root: PathBuf,
    /// Parents first.
    pub mounts: Vec<Mount>,
    /// The limit on open files that the server was started with.
    pub open_files: Option<u64>,
}

/// One thing that commands see, at the path where they see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mount {
    /// Not a `PathBuf`, which could not be sent unless it were UTF-8.
    at: OsString,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum What {
    /// What is really there.
    ReadOnly,
    Writable,
    /// One of mitten's own folders or files.
    Private {
        from: PathBuf,
        writable: bool,
    },
    /// A folder of the user's, with changes to it kept elsewhere.
    Overlay {
        real: PathBuf,
        changes: PathBuf,
    },
    /// A folder that holds only what is mounted in it.
    Skeleton,
    Link(PathBuf),

    /// In place of something hidden, if that is still there.
    Mask(PathBuf),
    /// What is really there, read-only inside something writable, if it is still there.
    Frozen,
    /// It cannot be moved or deleted.
    Pinned,
}

impl Mount {
    pub(crate) fn new(at: impl AsRef<Path>, what: What) -> Self {
        Self { at: at.as_ref().into(), what }
    }

    pub(crate) fn at(&self) -> &Path {
        self.at.as_ref()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// With its control socket, stdin and output. The [`Launch`] follows on the control socket.
    Command,
    /// A socket in the commands' network.
    Socket { ipv6: bool, sees_refusals: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: String,
    /// Where the program is looked for. The caller's own variables have no say.
    pub search_path: String,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub variables: Vec<(String, String)>,
    pub terminal: Option<PathBuf>,
    /// On top of the set-up's.
    pub mounts: Vec<Mount>,
    pub max_memory: u64,
    pub max_processes: usize,
}

/// From a command's supervisor, a line each. The socket closes when all its processes are gone.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Started,
    Failed(String),
    Activity {
        busy: bool,
        wants_input: bool,
    },
    OverLimit(String),
    /// The raw wait status.
    Ended {
        status: i32,
        leftovers: bool,
    },
}

/// To a supervisor, a byte each.
pub(crate) const STOP: u8 = b'S';
pub(crate) const INPUT_SENT: u8 = b'I';

const MAX_DESCRIPTORS: usize = 3;

pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    Ok([&(json.len() as u32).to_le_bytes()[..], &json].concat())
}

pub(crate) fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let (frame, mut space) =
        (frame(message)?, [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))]);
    let mut beside = SendAncillaryBuffer::new(&mut space);
    beside.push(SendAncillaryMessage::ScmRights(descriptors));
    let sent =
        retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(&frame)], &mut beside, SendFlags::empty()))?;
    socket.write_all(&frame[sent..])
}

pub(crate) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))]);
    let mut beside = RecvAncillaryBuffer::new(&mut space);
    let got = retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut beside, RecvFlags::empty())
    })?;
    let rights = beside
        .drain()
        .filter_map(|message| if let RecvAncillaryMessage::ScmRights(all) = message { Some(all) } else { None });
    let descriptors: Vec<_> = rights.flatten().collect();
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    socket.read_exact(&mut length[got.bytes..])?;
    let mut json = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

//! What can be at a path, and where content comes from. `Node` and `Step` are stored in checkpoints.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::files;
use crate::workspace::place::stream;
use crate::workspace::{Code, Error, Kind, Place, Result, hash_file};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Node {
    File { sha256: String, size: u64, access: Access },
    Folder { access: Access },
    Symlink { target: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Access {
    pub mode: u32,
    /// The user and group. None leaves them to the system.
    pub owner: Option<(u32, u32)>,
}

/// None means that nothing is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub path: String,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Step {
    /// The SHA-256 and size of each side that is a file.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.before.iter().chain(&self.after).filter_map(Node::file)
    }
}

impl Node {
    /// What is at a place now.
    pub(super) fn observe(place: &Place) -> Result<Option<(Self, Metadata)>> {
        let observe = || {
            let meta = place.metadata()?;
            let access = Access { mode: meta.mode() & 0o7777, owner: Some((meta.uid(), meta.gid())) };
            let node = match Kind::of(&meta) {
                Kind::File => Self::File { sha256: hash_file(&place.open()?, meta.len())?, size: meta.len(), access },
                Kind::Folder => Self::Folder { access },
                Kind::Symlink => {
                    let target = place.open_parent()?.read_link_contents(place.split().1)?.into_os_string();
                    Self::Symlink {
                        target: target.into_string().map_err(|_| io::Error::other("its target is not UTF-8"))?,
                    }
                }
                Kind::Other => return Err(io::Error::other("a FIFO, socket or device cannot be checkpointed")),
            };
            Ok((node, meta))
        };
        match observe() {
            Err(error) if files::is_absent(&error) || error.kind() == io::ErrorKind::InvalidFilename => Ok(None),
            // A link on the way: nothing is at this very path.
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => Ok(None),
            observed => observed.map(Some).map_err(|error| place.error(error)),
        }
    }

    pub(crate) fn file(&self) -> Option<(&str, u64)> {
        match self {
            Self::File { sha256, size, .. } => Some((sha256, *size)),
            _ => None,
        }
    }

    pub(super) fn mode(&self) -> Option<u32> {
        match self {
            Self::File { access, .. } => Some(access.mode),
            _ => None,
        }
    }
}

pub(super) fn is_folder(node: &Option<Node>) -> bool {
    matches!(node, Some(Node::Folder { .. }))
}

/// Whether two states hold the same thing, modes and owners aside.
pub(super) fn same(a: &Option<Node>, b: &Option<Node>) -> bool {
    match (a, b) {
        (Some(Node::File { sha256: a, .. }), Some(Node::File { sha256: b, .. })) => a == b,
        _ => a == b || is_folder(a) && is_folder(b),
    }
}

/// Whether going from one state to the other changes anything.
pub(super) fn differ(a: &Option<Node>, b: &Option<Node>) -> bool {
    !same(a, b) || a.as_ref().and_then(Node::mode) != b.as_ref().and_then(Node::mode)
}

#[derive(Clone)]
pub(crate) enum Source {
    Bytes(Vec<u8>),
    /// Part of a checkpoint, or a draft.
    Part {
        file: Arc<File>,
        offset: u64,
        size: u64,
    },
    Workspace(Place),
}

/// Content by its SHA-256.
pub(super) type Sources = HashMap<String, Source>;

pub(super) fn source<'a>(sources: &'a Sources, sha256: &str) -> Result<&'a Source> {
    sources
        .get(sha256)
        .ok_or_else(|| Error::new(Code::Other, format!("The content with sha256 {sha256:.16} is no longer stored.")))
}

impl Source {
    /// Copies the content, and checks that it is still what was planned.
    pub(crate) fn copy_to(
        &self,
        sha256: &str,
        size: u64,
        out: &mut dyn Write,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let (copied, subject) = match self {
            Self::Bytes(bytes) => return out.write_all(bytes).map_err(failed),
            Self::Part { file, offset, .. } => {
                (stream(file, *offset, size, |bytes| out.write_all(bytes)), "Stored content".into())
            }
            Self::Workspace(place) => {
                let file = place.open().map_err(|error| place.error(error))?;
                (stream(&file, 0, size, |bytes| out.write_all(bytes)), place.to_string())
            }
        };
        match copied.map_err(failed)? == sha256 {
            true => Ok(()),
            false => Err(Error::new(Code::Conflict, format!("{subject} changed while it was being copied."))),
        }
    }
}

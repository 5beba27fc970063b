//! Changes the workspaces. Needs `workspace` with `access = "write"`.
//!
//! A plugin never writes a file itself. It hands the host a change set, which lands whole or not
//! at all and can be rewound.

use crate::bindings::mitten::plugin::changes as raw;
use crate::workspace::Result;

pub use raw::{Body, Change, Delete, Draft, Expect, Receipt, Transfer, Write, rewind};

/// Content up to this size goes to the host in one piece.
const PIECE: usize = 4 << 20;

/// Lands the changes, in order and in one workspace. `summary` labels the checkpoint.
pub fn commit(summary: &str, changes: Vec<Change>) -> Result<Receipt> {
    raw::commit(summary, changes)
}

impl Body {
    /// Content of any size. Large content is streamed to the host.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.len() <= PIECE {
            return Ok(Self::Bytes(bytes.to_vec()));
        }
        let draft = Draft::create()?;
        bytes.chunks(PIECE).try_for_each(|piece| draft.append(piece))?;
        Ok(Self::Draft(draft))
    }
}

impl Change {
    /// Creates or replaces a file, which keeps its mode.
    pub fn write(path: &str, bytes: &[u8], expect: Expect) -> Result<Self> {
        Ok(Self::Write(Write { path: path.into(), body: Body::new(bytes)?, expect, executable: None }))
    }
}

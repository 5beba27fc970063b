//! Reads the workspaces. Needs `workspace` with `access = "read"`.
//!
//! A path is relative to the default workspace, or absolute and inside any workspace.

use std::{fmt, io};

pub use crate::bindings::mitten::plugin::workspace::{
    Entry, ErrorCode, File, Info, Kind, OuterIgnore, entries, open, outer_ignores, read as read_range, roots, stat,
};

/// How much a [`Reader`] fetches at a time.
const CHUNK: u32 = 1 << 20;

/// The result of a workspace operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why the host refused or failed.
#[derive(Debug, Clone)]
pub struct Error {
    /// The kind of failure.
    pub code: ErrorCode,
    /// Names the path and the cause, ready to show.
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Reads a whole file.
pub fn read(path: &str) -> Result<Vec<u8>> {
    open(path)?.read_all()
}

/// Reads a whole file of UTF-8 text.
pub fn read_to_string(path: &str) -> Result<String> {
    String::from_utf8(read(path)?)
        .map_err(|_| Error { code: ErrorCode::Other, message: format!("{path} is not UTF-8 text.") })
}

impl File {
    /// Reads all of it.
    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = self.read(0, CHUNK)?;
        let mut last = bytes.len();
        while last == CHUNK as usize {
            let more = self.read(bytes.len() as u64, CHUNK)?;
            last = more.len();
            bytes.extend(more);
        }
        Ok(bytes)
    }

    /// Streams it from the start, in bounded memory.
    pub fn reader(&self) -> Reader<'_> {
        Reader { file: self, offset: 0, chunk: Vec::new(), taken: 0, ended: false }
    }
}

/// A [`File`] as a buffered stream.
pub struct Reader<'a> {
    file: &'a File,
    offset: u64,
    chunk: Vec<u8>,
    taken: usize,
    ended: bool,
}

impl io::BufRead for Reader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.chunk.len() && !self.ended {
            self.chunk = self.file.read(self.offset, CHUNK).map_err(io::Error::other)?;
            self.offset += self.chunk.len() as u64;
            self.taken = 0;
            self.ended = self.chunk.len() < CHUNK as usize;
        }
        Ok(&self.chunk[self.taken..])
    }

    fn consume(&mut self, amount: usize) {
        self.taken += amount;
    }
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = io::BufRead::fill_buf(self)?.read(buffer)?;
        self.taken += count;
        Ok(count)
    }
}

//! A process's output within a fixed budget: its head in memory, and the latest of the rest in a
//! ring on disk. The file has no name, so nothing is left behind.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::files;

pub(super) struct Spool {
    /// The size of the head, and the distance between marks.
    block: u64,
    capacity: u64,
    folder: PathBuf,
    head: Vec<u8>,
    ring: Option<File>,
    pub written: u64,
    newlines: u64,
    /// For each whole or begun block in the ring: its offset, and the newlines before it.
    marks: VecDeque<(u64, u64)>,
    /// The disk refused part of the latest block.
    broken: bool,
}

impl Spool {
    pub(super) fn new(folder: PathBuf, block: u64, blocks: u64) -> Self {
        let (head, ring, written, newlines, marks, broken) = Default::default();
        Self { block, capacity: block * blocks, folder, head, ring, written, newlines, marks, broken }
    }

    pub(super) fn on_disk(&self) -> u64 {
        self.written.saturating_sub(self.block).min(self.capacity)
    }

    /// If the disk fails, output is counted and not kept.
    pub(super) fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min((self.block - self.written % self.block) as usize));
            if self.written < self.block {
                self.head.extend(part);
            } else {
                if self.written.is_multiple_of(self.block) {
                    self.marks.push_back((self.written, self.newlines));
                    self.marks.pop_front_if(|&mut (oldest, _)| oldest + self.capacity <= self.written);
                    self.broken = false;
                }
                if self.broken || self.store(part).is_err() {
                    (self.broken, self.marks) = (true, VecDeque::new());
                }
            }
            self.written += part.len() as u64;
            self.newlines += count_newlines(part);
        }
    }

    fn store(&mut self, part: &[u8]) -> io::Result<()> {
        let position = self.position(self.written);
        let ring = match &mut self.ring {
            Some(ring) => ring,
            none => none
                .insert(files::make_private_folder(&self.folder).and_then(|()| tempfile::tempfile_in(&self.folder))?),
        };
        ring.write_all_at(part, position)
    }

    fn position(&self, offset: u64) -> u64 {
        (offset - self.block) % self.capacity
    }

    /// From `offset` or the next place that is kept: that offset, its line, and up to `max` bytes.
    pub(super) fn read(&self, offset: u64, max: usize) -> io::Result<(u64, u64, Vec<u8>)> {
        if let Some((before, rest)) =
            self.head.split_at_checked(offset.try_into().unwrap_or(usize::MAX)).filter(|(_, rest)| !rest.is_empty())
        {
            return Ok((offset, 1 + count_newlines(before), rest[..rest.len().min(max)].into()));
        }
        let mark = self.marks.get(self.marks.partition_point(|&(start, _)| start <= offset).saturating_sub(1));
        let (Some(&(start, newlines)), Some(ring), true) = (mark, &self.ring, offset < self.written) else {
            return Ok((self.written, 1 + self.newlines, Vec::new()));
        };
        let (offset, position) = (offset.max(start), self.position(start));
        let end = self.written.min(offset + max as u64).min(start + self.capacity - position);
        let mut bytes = vec![0; (end - start) as usize];
        ring.read_exact_at(&mut bytes, position)?;
        let line = 1 + newlines + count_newlines(&bytes[..(offset - start) as usize]);
        bytes.drain(..(offset - start) as usize);
        Ok((offset, line, bytes))
    }
}

fn count_newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn without_a_disk_the_head_and_the_counts_remain() {
        let mut spool = Spool::new("/dev/null/none".into(), 4, 2);
        spool.append(b"a\nb\nc\nd\n");
        assert_eq!(
            (spool.read(0, 9).unwrap(), spool.read(4, 9).unwrap()),
            ((0, 1, b"a\nb\n".into()), (8, 5, Vec::new()))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_is_read_is_what_was_written(pieces in prop::collection::vec("[a-z\n\n\n]{0,20}", 0..8), max in 1..30usize) {
            let (mut spool, whole) = (Spool::new(std::env::temp_dir(), 5, 3), pieces.concat().into_bytes());
            pieces.iter().for_each(|piece| spool.append(piece.as_bytes()));
            for asked in 0..whole.len() {
                let (offset, line, bytes) = spool.read(asked as u64, max).unwrap();
                let (before, rest) = whole.split_at(offset as usize);
                prop_assert!(!bytes.is_empty() && rest.starts_with(&bytes) && line == 1 + count_newlines(before));
                prop_assert!(offset == asked as u64 || asked >= 5 && asked + 10 < whole.len() && offset > asked as u64);
            }
        }
    }
}

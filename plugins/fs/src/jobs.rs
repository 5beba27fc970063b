//! Work that runs in other instances of this plugin, one on each core.

use std::collections::VecDeque;

use mitten_sdk::{Error, Result, workers};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::index;
use crate::search::{self, Pattern, Target};

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Paths, with their stamps.
    Summarise(Vec<(String, u64)>),
    /// With how many hits are wanted at most.
    Scan(Pattern, Vec<Target>, usize),
}

pub(crate) fn at_once() -> usize {
    workers::count() as usize
}

/// What reading so much of a file costs, in bytes. Opening it is part of that.
pub(crate) fn weight(bytes: u64) -> u64 {
    bytes + (16 << 10)
}

pub(crate) fn run(input: &[u8]) -> postcard::Result<Vec<u8>> {
    match postcard::from_bytes(input)? {
        Job::Summarise(files) => {
            let mut marks = Vec::new();
            postcard::to_stdvec(
                &files.iter().map(|(path, stamp)| index::summarise(path, *stamp, &mut marks)).collect::<Vec<_>>(),
            )
        }
        Job::Scan(pattern, targets, wanted) => postcard::to_stdvec(&search::scan(&pattern, &targets, wanted)),
    }
}

/// Jobs whose replies are taken in order, each with something to remember it by.
pub(crate) struct Pipeline<T>(VecDeque<(u32, T)>);

impl<T> Default for Pipeline<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Pipeline<T> {
    /// Once enough are under way to keep every core busy, it waits for the oldest.
    pub(crate) fn push<R: DeserializeOwned>(&mut self, job: &Job, note: T) -> Result<Option<(T, R)>> {
        self.0.push_back((workers::start(&postcard::to_stdvec(job)?), note));
        if self.0.len() > (4 * at_once()).min(60) { self.pop() } else { Ok(None) }
    }

    pub(crate) fn pop<R: DeserializeOwned>(&mut self) -> Result<Option<(T, R)>> {
        let Some((job, note)) = self.0.pop_front() else { return Ok(None) };
        Ok(Some((note, postcard::from_bytes(&workers::finish(job).map_err(Error::new)?)?)))
    }
}

//! What lives on between calls of `list_files` and `search`.

use std::cell::RefCell;

use mitten_sdk::{Result, workers};

use crate::index::{Index, Plan};
use crate::tree::Trees;

#[derive(Default)]
pub(crate) struct Resident {
    pub trees: Trees,
    /// None until the first search.
    pub index: Option<Index>,
    plan: Plan,
}

thread_local! {
    static RESIDENT: RefCell<Resident> = RefCell::default();
}

pub(crate) fn with<T>(work: impl FnOnce(&mut Resident) -> Result<T>) -> Result<T> {
    RESIDENT.with_borrow_mut(|resident| {
        let outcome = work(resident);
        if resident.index.is_some() && resident.trees.lost_track {
            workers::request_step();
        }
        outcome
    })
}

pub(crate) fn step() -> Result<()> {
    RESIDENT.with_borrow_mut(|Resident { trees, index, plan }| {
        if let Some(index) = index
            && index.step(trees, plan)?
        {
            workers::request_step();
        }
        Ok(())
    })
}

//! What lives on between calls of `list_files` and `search`.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use mitten_sdk::{Result, workers};

use crate::index::{Index, Plan};
use crate::tree::Trees;

/// Some writes reach no watcher, so after a call this long from the last check, all metadata is checked.
const RECHECK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Resident {
    pub trees: Trees,
    /// None until the first search.
    pub index: Option<Index>,
    plan: Plan,
    checked: Option<Instant>,
}

impl Resident {
    fn is_recheck_due(&mut self) -> bool {
        self.checked.get_or_insert_with(Instant::now).elapsed() > RECHECK
    }
}

thread_local! {
    static RESIDENT: RefCell<Resident> = RefCell::default();
}

pub(crate) fn with<T>(work: impl FnOnce(&mut Resident) -> Result<T>) -> Result<T> {
    RESIDENT.with_borrow_mut(|resident| {
        let outcome = work(resident);
        if resident.index.is_some() && (resident.is_recheck_due() || resident.trees.lost_track) {
            workers::request_step();
        }
        outcome
    })
}

pub(crate) fn step() -> Result<()> {
    RESIDENT.with_borrow_mut(|resident| {
        if resident.is_recheck_due() {
            resident.checked = Some(Instant::now());
            resident.trees.distrust();
        }
        let Resident { trees, index, plan, .. } = resident;
        if let Some(index) = index
            && index.step(trees, plan)?
        {
            workers::request_step();
        }
        Ok(())
    })
}

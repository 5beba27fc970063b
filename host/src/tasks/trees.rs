//! Snapshots of tasks' folders, kept so that the next one is cheap.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::Desk;
use super::claim::{Claim, Claimant, Wanted};
use super::journal::Journal;
use super::task::{Baseline, Task};
use crate::workspace::snapshot::{Folder, Snapshots};
use crate::workspace::{OuterRules, Place, Sources};

const MAX_KEPT: usize = 16;

/// The latest used is last.
#[derive(Default)]
pub(super) struct Trees(Mutex<Vec<(PathBuf, Arc<Mutex<Snapshots>>)>>);

/// Stops a claim whose folder has never been read. That may take seconds, and others wait for the claim.
#[derive(Debug, thiserror::Error)]
#[error("the folder has not been read")]
struct Unread;

impl Trees {
    fn of(&self, top: &Place) -> Arc<Mutex<Snapshots>> {
        let (path, mut kept) = (top.absolute(), self.0.lock());
        let found = kept.iter().position(|(other, _)| *other == path).map(|at| kept.remove(at));
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push_mut(found.unwrap_or((path, Arc::default()))).1.clone()
    }
}

impl Desk {
    pub(super) fn snapshot(&self, task: &Task, rules: &OuterRules, thorough: bool) -> Result<Arc<Folder>> {
        let top = self.place(task)?;
        let sources = Sources::new(&top, rules.clone(), task.contract.named_paths());
        match self.server.tasks.trees.of(&top).lock().take(self.view(), &top, sources, thorough) {
            // An earlier task may have removed it, or not have made it yet.
            Err(error) if error.code == crate::workspace::Code::NotFound => Ok(Arc::new(Folder::from_listing("[]")?)),
            taken => taken.with_context(|| format!("The folder of {} cannot be read", task.id)),
        }
    }

    /// The baseline is taken inside the claim, so no earlier holder's work can fall after it.
    pub(super) fn claim(&self, wanted: &Wanted, worker: Option<String>) -> Result<Claim> {
        let (tasks, max_active) = (&self.server.tasks, self.server.settings.tasks.max_active as usize);
        let claimant = Claimant { worker, holder: tasks.presence.as_worker(&self.caller)?, max_active };
        loop {
            let mut unread = None;
            let mut survey = |journal: &mut Journal<'_>, task: &Task| {
                let top = self.place(task)?;
                let tree = top.absolute().to_string_lossy().into_owned();
                if let Some(baseline) = task.progress.baselines.get(&claimant.holder.checkout(&tree)) {
                    return Ok((tree, baseline.clone()));
                }
                if tasks.trees.of(&top).try_lock().is_some_and(|it| it.is_empty()) && top.absolute().is_dir() {
                    unread = Some((task.clone(), top));
                    return Err(Unread.into());
                }
                let rules = OuterRules::of(&top);
                let folder = self.snapshot(task, &rules, false)?;
                journal.store_tree(&folder)?;
                let rules = journal.store_text(serde_json::to_string(&rules)?)?;
                Ok((tree, Baseline { tree: folder.sha256.clone(), rules }))
            };
            let claim = self.write(|journal| journal.claim(wanted, &claimant, &mut survey));
            let Some((task, top)) = unread else { return claim };
            self.snapshot(&task, &OuterRules::of(&top), false)?;
        }
    }
}

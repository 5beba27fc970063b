//! Snapshots of tasks' folders, kept so that the next one is cheap.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::Desk;
use super::claim::{Claim, Claimant, Wanted};
use super::holder::Holder;
use super::journal::Journal;
use super::task::{Action, Baseline, Task};
use crate::workspace::snapshot::{Difference, Folder, Snapshots};
use crate::workspace::{OuterRules, Place, Sources};

const MAX_KEPT: usize = 16;

/// The latest used is last.
#[derive(Default)]
pub(super) struct Trees(Mutex<Vec<(Place, Arc<Mutex<Snapshots>>)>>);

/// Stops a claim whose folder has never been read. That may take seconds, and others wait for the claim.
#[derive(Debug, thiserror::Error)]
#[error("the folder has not been read")]
struct Unread;

impl Trees {
    fn of(&self, top: &Place) -> Arc<Mutex<Snapshots>> {
        let mut kept = self.0.lock();
        let found = kept
            .iter()
            .position(|(other, _)| other.is_in(top.workspace) && other.path == top.path)
            .map(|at| kept.remove(at));
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push_mut(found.unwrap_or_else(|| (top.clone(), Arc::default()))).1.clone()
    }
}

impl Desk {
    pub(super) fn snapshot(&self, task: &Task, rules: &OuterRules, thorough: bool) -> Result<Arc<Folder>> {
        let top = self.place(task)?;
        let sources = Sources::new(&top, rules.clone(), task.contract.named()?);
        match self.server.tasks.trees.of(&top).lock().take(self.view(), &top, sources, thorough) {
            // An earlier task may have removed it, or not have made it yet.
            Err(error) if error.code == crate::workspace::Code::NotFound => Ok(Arc::new(Folder::from_listing("[]")?)),
            taken => taken.with_context(|| format!("The folder of {} cannot be read", task.id)),
        }
    }

    /// The real path of a task's folder, and its baseline there.
    fn survey(&self, journal: &mut Journal<'_>, task: &Task, holder: &Holder) -> Result<(String, Baseline)> {
        let path = |task: &Task| self.place(task).map(|top| top.absolute().to_string_lossy().into_owned());
        let record = |journal: &mut Journal<'_>, task: &Task, rules: &OuterRules| {
            let folder = self.snapshot(task, rules, false)?;
            journal.store_tree(&folder).map(|()| folder.sha256.clone())
        };
        for mut other in
            journal.paused()?.into_iter().filter(|it| it.id != task.id && it.contract.excludes(&task.contract))
        {
            let checkout = holder.checkout(&path(&other)?);
            if let Some(Baseline { rules, lent: None, .. }) = other.progress.baselines.get(&checkout) {
                let rules = journal.rules(rules)?;
                let tree = record(journal, &other, &rules)?;
                journal.apply(&mut other, Action::Lend { checkout, tree })?;
            }
        }
        let Some(mut baseline) = task.progress.baselines.get(&holder.checkout(&path(task)?)).cloned() else {
            let rules = OuterRules::of(&self.place(task)?);
            let (tree, rules) = (record(journal, task, &rules)?, journal.store_text(serde_json::to_string(&rules)?)?);
            return Ok((path(task)?, Baseline { tree, rules, ..Baseline::default() }));
        };
        if let Some(lent) = baseline.lent.take() {
            let rules = journal.rules(&baseline.rules)?;
            baseline.gaps.push((lent, record(journal, task, &rules)?));
        }
        Ok((path(task)?, baseline))
    }

    /// The baseline is taken inside the claim, so no earlier holder's work can fall after it.
    pub(super) fn claim(&self, wanted: &Wanted, worker: Option<String>) -> Result<Claim> {
        let (tasks, max_active) = (self.server.tasks, self.server.settings.tasks.max_active as usize);
        let claimant = Claimant { worker, holder: tasks.presence.as_worker(&self.caller)?, max_active };
        loop {
            let mut unread = None;
            let mut survey = |journal: &mut Journal<'_>, task: &Task| {
                let top = self.place(task)?;
                if tasks.trees.of(&top).try_lock().is_some_and(|it| it.is_empty()) && top.absolute().is_dir() {
                    unread = Some((task.clone(), top));
                    return Err(Unread.into());
                }
                self.survey(journal, task, &claimant.holder)
            };
            let claim = self.write(|journal| journal.claim(wanted, &claimant, &mut survey));
            let Some((task, top)) = unread else { return claim };
            self.snapshot(&task, &OuterRules::of(&top), false)?;
        }
    }
}

impl Journal<'_> {
    pub(super) fn rules(&mut self, sha256: &str) -> Result<OuterRules> {
        Ok(serde_json::from_str(&self.text(sha256)?)?)
    }

    /// What differs from the baseline, less what is just as other tasks left it.
    pub(super) fn changes(&mut self, baseline: &Baseline, tree: &Folder) -> Result<Vec<Difference>> {
        if baseline.tree == tree.sha256 {
            return Ok(Vec::new());
        }
        let changes = self.folder(&baseline.tree)?.differences(tree, &mut |sha256| self.folder(sha256))?;
        let mut expected: BTreeMap<_, _> = changes.iter().map(|it| (it.path.clone(), it.before.clone())).collect();
        for (lent, returned) in &baseline.gaps {
            for theirs in self.folder(lent)?.differences(&self.folder(returned)?, &mut |sha256| self.folder(sha256))? {
                expected
                    .get_mut(&theirs.path)
                    .filter(|it| **it == theirs.before)
                    .into_iter()
                    .for_each(|it| it.clone_from(&theirs.after));
            }
        }
        Ok(changes.into_iter().filter(|it| expected[&it.path] != it.after).collect())
    }
}

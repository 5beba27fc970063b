//! The folders that others' tasks hold, which a caller may not write to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Desk;
use crate::policy::Caller;
use crate::server::Server;

#[derive(Default)]
pub(crate) struct Holds {
    /// Each folder, and who holds it in words.
    others: Vec<(PathBuf, String)>,
    /// Tasks with different keys can share a folder, and then each holder writes there.
    own: Vec<PathBuf>,
}

impl Holds {
    /// This blocks.
    pub(crate) fn now(server: &'static Server, caller: &Arc<Caller>) -> Result<Self> {
        let (tasks, mut holds) = (server.tasks, Self::default());
        if tasks.database.is_absent() {
            return Ok(holds);
        }
        let held = Desk::everywhere(server).read(|journal| {
            let mut held = journal.held()?;
            held.retain(|task| journal.loss(task, &|holder| tasks.presence.is_dead(holder)).is_none());
            Ok(held)
        });
        for task in held.context("Whether a task holds this folder is unknown, so nothing is written")? {
            let Some(lease) = task.progress.lease.filter(|it| it.holder.machine == tasks.presence.machine) else {
                continue;
            };
            if tasks.presence.is(caller, &lease.holder) || tasks.presence.is(caller, lease.owner()) {
                holds.own.push(lease.tree.into());
            } else {
                let (id, state, tree) = (task.id, task.state, &lease.tree);
                let words = format!(
                    "The task {id} is {state} elsewhere and holds {tree}, which is read-only here until it ends. Wait for it, or end it with task_cancel"
                );
                holds.others.push((lease.tree.into(), words));
            }
        }
        Ok(holds)
    }

    /// Why a real path cannot be written, if it cannot.
    pub(crate) fn refusal(&self, path: &Path) -> Option<&str> {
        let held = self.others.iter().find(|(tree, _)| path.starts_with(tree));
        held.filter(|_| !self.own.iter().any(|tree| path.starts_with(tree))).map(|(_, words)| words.as_str())
    }

    /// The parts of a workspace that commands may only read, each with the reason.
    pub(crate) fn read_only<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = (&'a Path, &'a str)> {
        let overlaps = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
        let held = self
            .others
            .iter()
            .filter(move |(tree, _)| overlaps(tree, root) && !self.own.iter().any(|own| overlaps(own, tree)));
        held.map(move |(tree, words)| (if tree.starts_with(root) { tree } else { root }, words.as_str()))
    }
}

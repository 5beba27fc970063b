//! Handing out leases, and taking back those that are lost.

use std::collections::BTreeMap;

use anyhow::Result;

use super::database::{Lock, Section};
use super::holder::Holder;
use super::journal::{Filter, Journal};
use super::task::{Action, Baseline, Id, Lease, State, Task};
use crate::files;

pub(super) enum Wanted {
    Next(Filter),
    One(Id),
    /// An interrupted task.
    Resumed(Id),
}

pub(super) struct Claimant {
    /// None: whoever held it last.
    pub worker: Option<String>,
    pub holder: Holder,
    pub max_active: usize,
}

pub(super) enum Claim {
    /// With the lease id.
    Granted(Box<Task>, String),
    /// Why nothing can run.
    Nothing(String),
}

/// Why a queued task cannot start.
#[derive(Default)]
pub(super) struct Blockers {
    pub unmet: Vec<(Id, State)>,
    /// A dependency, at any distance, that will never succeed.
    pub dead_end: Option<(Id, State)>,
}

impl Journal<'_> {
    /// `survey` gives the real path of a task's folder, and a baseline for it.
    pub(super) fn claim(
        &mut self,
        wanted: &Wanted,
        Claimant { worker, holder, max_active }: &Claimant,
        survey: &mut impl FnMut(&mut Self, &Task) -> Result<(String, Baseline)>,
    ) -> Result<Claim> {
        self.sql.enter(Section::Claims)?;
        let mut task = match wanted {
            Wanted::Next(filter) => match self.first_ready(filter, Lock::Claim)? {
                Some(task) => task,
                None => return self.why_nothing(filter).map(Claim::Nothing),
            },
            Wanted::One(id) | Wanted::Resumed(id) => self.get(*id, Lock::Change)?,
        };
        // Only a claim adds to these, so none is added before this one commits.
        let held = self.held()?;
        let is_here = |task: &&Task| task.progress.lease.as_ref().is_some_and(|it| it.holder.machine == holder.machine);
        let busy = (held.iter().filter(is_here).count() >= *max_active).then(|| {
            format!("the limit of {max_active} active tasks (tasks.max_active) is reached, so one must end first")
        });
        if let (Wanted::Next(_), Some(busy)) = (wanted, &busy) {
            return Ok(Claim::Nothing(format!("{} is next, but {busy}.", task.id)));
        }
        let resumes = matches!(wanted, Wanted::Resumed(_));
        task.permit_claim(resumes)?;
        if let Some(obstacle) = self.rival(&task, &held).or(busy) {
            return Err(task.refusal(format!(", but {obstacle}")).into());
        }
        let (lease_id, (tree, baseline)) = (files::random_id() + &files::random_id(), survey(self, &task)?);
        let digest = files::sha256(lease_id.as_bytes());
        let lease = Lease { digest, holder: holder.clone(), tree, expires_ms: 0, check: None };
        let worker = worker.as_ref().or(task.progress.workers.last()).cloned().unwrap_or_default();
        self.apply(&mut task, Action::Claim { worker, lease, baseline, resumes })?;
        Ok(Claim::Granted(Box::new(task), lease_id))
    }

    /// Says who holds the key that `task` needs.
    fn rival(&self, task: &Task, held: &[Task]) -> Option<String> {
        let rival = held.iter().find(|it| it.contract.excludes(&task.contract))?;
        let shown = task.contract.lease_key.clone().unwrap_or_else(|| self.sites.show(&task.contract.cwd));
        Some(format!("its lease key `{shown}` is held by {}, which is {}", rival.id, rival.state))
    }

    fn why_nothing(&mut self, filter: &Filter) -> Result<String> {
        if let Some(task) = self.first_ready(filter, Lock::None)? {
            let held = self.held()?;
            let obstacle = self.rival(&task, &held).unwrap_or_else(|| "another call is changing it".into());
            return Ok(format!("{} is next, but {obstacle}. Ask again later.", task.id));
        }
        let (counts, mut reasons) = (self.counts(filter, false)?, Vec::new());
        for (state, count) in &counts {
            reasons.push(match state {
                State::Queued => format!("{count} queued, blocked by dependencies"),
                State::Interrupted => format!("{count} interrupted, waiting for task_reconcile"),
                _ => format!("{count} {state}"),
            });
        }
        if counts.contains_key(&State::Queued) && self.has_dead_ends()? {
            let (queued, blockers) = (self.list(filter, &[State::Queued], None, 100)?, self.blockers(None)?);
            let dead_end = queued.iter().rev().find_map(|task| Some((task.id, blockers.get(&task.id)?.dead_end?)));
            reasons
                .extend(dead_end.map(|(task, (cause, state))| format!("{task} can never run, as {cause} is {state}")));
        }
        Ok(if reasons.is_empty() {
            "No task is waiting.".into()
        } else {
            format!("No task can run now: {}.", reasons.join("; "))
        })
    }

    /// With `only`, the dead ends are its own dependencies and no further.
    pub(super) fn blockers(&mut self, only: Option<Id>) -> Result<BTreeMap<Id, Blockers>> {
        let mut all: BTreeMap<Id, Blockers> = BTreeMap::new();
        for (task, needs, state) in self.unmet(only)? {
            let dead_end = state.is_final().then_some((needs, state)).or_else(|| all.get(&needs)?.dead_end);
            let blockers = all.entry(task).or_default();
            blockers.unmet.push((needs, state));
            blockers.dead_end = blockers.dead_end.or(dead_end);
        }
        Ok(all)
    }

    /// Why a task's lease is lost, if it is.
    pub(super) fn loss(&self, task: &Task, is_dead: &dyn Fn(&Holder) -> bool) -> Option<&'static str> {
        let lease = task.progress.lease.as_ref()?;
        let expired = (lease.expires_ms <= self.now_ms).then_some("Its lease expired.");
        expired.or_else(|| is_dead(lease.owner()).then_some("The server that held its lease has ended."))
    }

    /// Interrupts a task, if its lease is still lost now that it is locked.
    pub(super) fn take_back(&mut self, id: Id, is_dead: &dyn Fn(&Holder) -> bool) -> Result<()> {
        let mut task = self.get(id, Lock::Change)?;
        let Some(why) = self.loss(&task, is_dead) else { return Ok(()) };
        // A worker that is still there keeps its lease when only the verifier has gone.
        let worker_lives =
            |it: &&Lease| it.expires_ms > self.now_ms && it.holder.process.is_some() && !is_dead(&it.holder);
        let action = match task.progress.lease.as_ref().filter(worker_lives).and_then(|lease| lease.check.clone()) {
            Some(check) => Action::EndCheck(check.id, Err("The verification did not count: its server ended.".into())),
            None => Action::Lose(why.into()),
        };
        self.apply(&mut task, action)
    }
}

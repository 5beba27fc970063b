//! Verification: the tree is fixed, the changed paths are judged, the gates run, and the tree must
//! still be the same.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::task::JoinHandle;

use super::database::Lock;
use super::task::{Action, Baseline, Check, Id, Review, Task, Verification};
use super::{Desk, gates, report};
use crate::files;
use crate::workspace::OuterRules;
use crate::workspace::snapshot::{Difference, Folder};

/// While gates run, the journal and the tree are looked at this often.
const WATCH: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct Options {
    pub timeout_ms: u64,
    pub continue_on_failure: bool,
}

/// A verification that the journal knows to be under way.
#[derive(Clone)]
struct Run {
    desk: Desk,
    task: Arc<Task>,
    id: String,
    rules: OuterRules,
    baseline: Baseline,
}

impl Desk {
    /// Starts it. It goes on in the background whatever becomes of the call, and ends with the task as it then is.
    pub(super) fn verify(&self, id: Id, review: Review, options: Options) -> Result<JoinHandle<Result<Task>>> {
        let check = Check { id: files::random_id(), runner: self.server.tasks.presence.as_runner(&self.caller)? };
        let run = self.write(|journal| {
            let mut task = journal.get(id, Lock::Change)?;
            journal.apply(&mut task, Action::BeginCheck(review.clone(), check.clone()))?;
            let lease = task.progress.lease.as_ref().context("The task has no lease.")?;
            let here = check.runner.checkout(&self.place(&task)?.absolute().to_string_lossy());
            let baseline = task.progress.baselines.get(&here).filter(|_| lease.checkout() == here).cloned();
            let elsewhere = || {
                task.refusal(format!(", but its work is in {}, so only a server there can verify it", lease.checkout()))
            };
            let baseline = baseline.ok_or_else(elsewhere)?;
            let rules = journal.rules(&baseline.rules)?;
            Ok(Run { desk: self.clone(), task: Arc::new(task), id: check.id.clone(), rules, baseline })
        })?;
        Ok(self.server.tasks.checks.spawn_on(run.finish(review, options), self.server.runtime.workers().handle()))
    }
}

impl Run {
    async fn finish(self, review: Review, options: Options) -> Result<Task> {
        let outcome = tokio::select! {
            outcome = self.check(review, options) => outcome,
            over = self.keep_lease() => return over,
        };
        let outcome = outcome.map_err(|error| format!("The verification did not count: {error:#}"));
        // Until it is recorded, the task would seem to be under verification for as long as its lease lasts.
        loop {
            match self.record(outcome.clone()).await {
                Err(error) if !error.is::<super::task::Refusal>() && self.desk.server.tasks.presence.is_serving() => {
                    tracing::warn!("{error:#}")
                }
                recorded => return recorded,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn record(&self, outcome: Result<(Verification, Arc<Folder>), String>) -> Result<Task> {
        self.blocking(move |run| {
            run.desk.write(|journal| {
                let mut task = journal.get(run.task.id, Lock::Change)?;
                outcome.iter().try_for_each(|(_, tree)| journal.store_tree(tree))?;
                let verification = outcome.clone().map(|(verification, _)| verification);
                journal.apply(&mut task, Action::EndCheck(run.id.clone(), verification)).map(|()| task)
            })
        })
        .await
    }

    async fn check(&self, review: Review, options: Options) -> Result<(Verification, Arc<Folder>)> {
        let (tree, objection) = self.blocking(Self::judge_paths).await?;
        let (commands, mut gates) = (self.task.contract.verification_commands.clone(), Vec::new());
        if objection.is_none() && !commands.is_empty() {
            let Options { timeout_ms, continue_on_failure } = options;
            let plan = gates::Plan { commands, folder: self.desk.place(&self.task)?, timeout_ms, continue_on_failure };
            let mut disturbed = BTreeSet::new();
            gates = tokio::select! {
                gates = gates::run(&self.desk, plan) => gates?,
                never = self.watch_tree(&tree, &mut disturbed) => never,
            };
            // A gate that fails may leave files behind, and has failed all the same.
            let (passed, changes) = (gates.iter().all(|gate| gate.passed()), self.changes_since(&tree, true).await?);
            disturbed.extend(changes.iter().filter(|it| passed || it.before.is_some()).map(|it| self.show(it)));
            if !disturbed.is_empty() {
                bail!(
                    "source files changed while the gates ran ({}). Use task_verify again. If the gates write them each time, git must ignore them: where allowed_paths rules that out, the task needs a new contract.",
                    report::some_of(disturbed.into_iter())
                );
            }
        }
        let (Review { verifier_id, evidence, .. }, checkout) =
            (review, self.task.progress.lease.as_ref().map(|it| it.checkout()));
        Ok((Verification { verifier_id, evidence, objection, gates, tree: Some(tree.sha256.clone()), checkout }, tree))
    }

    /// The tree, and what is wrong with the paths that have changed since the first claim.
    fn judge_paths(&self) -> Result<(Arc<Folder>, Option<String>)> {
        let (contract, tree) = (&self.task.contract, self.desk.snapshot(&self.task, &self.rules, true)?);
        if contract.allowed_paths.is_empty() && contract.forbidden_paths.is_empty() {
            return Ok((tree, None));
        }
        let changed = self.desk.read(|journal| journal.changes(&self.baseline, &tree))?;
        let broken = contract.scope()?;
        let offences: Vec<_> =
            changed.iter().filter_map(|it| Some(format!("{} is {}", self.show(it), broken(&it.path)?))).collect();
        let objection = (!offences.is_empty()).then(|| {
            format!("Undo these changes, made since the first claim: {}.", report::some_of(offences.into_iter()))
        });
        Ok((tree, objection))
    }

    /// Notes the files that are changed and then put back before the gates end. One that a tool
    /// rewrites with the same content differs only for a moment, and does not count.
    async fn watch_tree<T>(&self, tree: &Arc<Folder>, disturbed: &mut BTreeSet<String>) -> T {
        let (mut pause, mut earlier) = (WATCH, BTreeSet::new());
        loop {
            tokio::time::sleep(pause).await;
            let (began, changes) = (Instant::now(), self.changes_since(tree, false).await.unwrap_or_default());
            let now: BTreeSet<_> = changes.iter().filter(|it| it.before.is_some()).map(|it| self.show(it)).collect();
            disturbed.extend(now.intersection(&earlier).cloned());
            (pause, earlier) = (WATCH.max(began.elapsed() * 10), now);
        }
    }

    async fn changes_since(&self, tree: &Arc<Folder>, thorough: bool) -> Result<Vec<Difference>> {
        let tree = tree.clone();
        self.blocking(move |run| {
            let now = run.desk.snapshot(&run.task, &run.rules, thorough)?;
            tree.differences(&now, &mut |_| bail!("both trees are in memory"))
        })
        .await
    }

    /// Renews the lease. Returns if the task was cancelled or taken from this verification.
    async fn keep_lease(&self) -> Result<Task> {
        loop {
            tokio::time::sleep(WATCH * 4).await;
            let look = self.blocking(|run| {
                let (task, is_due) = run.desk.read(|journal| {
                    let task = journal.get(run.task.id, Lock::None)?;
                    let left_ms = task.progress.lease.as_ref().map(|lease| lease.expires_ms - journal.now_ms);
                    Ok((task, left_ms.is_some_and(|left_ms| left_ms < journal.lease_ms * 2 / 3)))
                })?;
                if is_due && task.check_id() == Some(&run.id) {
                    return run.desk.act(task.id, Action::KeepChecking(run.id.clone()));
                }
                Ok(task)
            });
            // The database may be back before the gates end.
            if let Ok(task) = look.await
                && task.check_id() != Some(&self.id)
            {
                return Err(task.refusal(", so this verification was stopped").into());
            }
        }
    }

    fn show(&self, difference: &Difference) -> String {
        report::path(&self.desk.sites, &self.task, difference)
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let run = self.clone();
        self.desk.run(move |_| work(&run)).await
    }
}

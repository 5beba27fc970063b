//! A task, and the state machine: the only code that changes one. It reads no clock and no disk.
//! Each type that is serialised here is part of the journal's format.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contract::Contract;
use super::holder::Holder;
use crate::files::{self, one_line};

/// Tasks are numbered as they are submitted, so each depends only on lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Id(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Queued,
    Running,
    Verifying,
    Repairing,
    Interrupted,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone)]
pub(super) struct Task {
    pub id: Id,
    pub state: State,
    /// How many of its dependencies have yet to succeed.
    pub waiting: i64,
    pub contract: Contract,
    pub progress: Progress,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Everyone who has held it, the latest last.
    pub workers: Vec<String>,
    pub repair_rounds: u32,
    pub lease: Option<Lease>,
    /// For each checkout in which it was claimed: the tree at the first claim there.
    pub baselines: BTreeMap<String, Baseline>,
    pub evidence: Option<Value>,
    pub result: Option<Value>,
    /// Why it stopped, or why the latest verification did not count.
    pub error: Option<String>,
    /// The latest that counted.
    pub verification: Option<Verification>,
    pub submitted_ms: i64,
    pub updated_ms: i64,
}

/// Names of stored texts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Baseline {
    pub tree: String,
    /// The ignore rules from outside the tree. Changing them later takes nothing out of sight.
    pub rules: String,
    /// The tree before and after each time that other tasks had it. What changed then is not this task's doing.
    pub gaps: Vec<(String, String)>,
    /// The start of such a time that has not ended.
    pub lent: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lease {
    /// Of the lease id, which is stored nowhere.
    pub digest: String,
    pub holder: Holder,
    /// The real path of the task's folder on the holder's machine.
    pub tree: String,
    pub expires_ms: i64,
    pub check: Option<Check>,
}

/// A verification that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Check {
    pub id: String,
    pub runner: Holder,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Verification {
    pub verifier_id: Option<String>,
    pub evidence: Option<Value>,
    /// Why it failed, if not by a gate.
    pub objection: Option<String>,
    pub gates: Vec<Gate>,
    /// The tree that was verified, and where.
    pub tree: Option<String>,
    pub checkout: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Gate {
    pub command: String,
    pub exit_code: i32,
    /// Why it was ended early, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    pub took_ms: u64,
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    #[default]
    Auto,
    Pass,
    Fail,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Review {
    pub verifier_id: Option<String>,
    pub verdict: Verdict,
    pub evidence: Option<Value>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// `resumes`: it takes up an interrupted task.
    Claim {
        worker: String,
        lease: Lease,
        baseline: Baseline,
        resumes: bool,
    },
    Heartbeat {
        lease_id: String,
    },
    Ready {
        lease_id: String,
        evidence: Option<Value>,
        result: Option<Value>,
    },
    GiveUp {
        lease_id: String,
        to: State,
        error: Option<String>,
        evidence: Option<Value>,
    },
    /// The lease ran out, or its owner died.
    Lose(String),
    Requeue,
    Abandon,
    Cancel,
    /// The worker's server ends in good order while the task awaits a verifier.
    Leave,
    /// Another task takes over a checkout, whose tree is now this.
    Lend {
        checkout: String,
        tree: String,
    },
    Reject(Review),
    BeginCheck(Review, Check),
    KeepChecking(String),
    /// With the check's id, and its outcome or why it does not count.
    EndCheck(String, Result<Verification, String>),
}

pub(super) struct Event {
    pub kind: &'static str,
    pub detail: Value,
}

/// An action that the task's state does not allow. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[error("{id} is {state}{why}. {}", state.next_steps())]
pub(super) struct Refusal {
    pub id: Id,
    pub state: State,
    why: String,
    /// The verification that was asked for is already running.
    pub is_under_way: bool,
}

impl State {
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    fn next_steps(self) -> &'static str {
        match self {
            Self::Queued | Self::Repairing => "Allowed next: task_claim, task_next, task_cancel.",
            Self::Running => "Allowed next: task_heartbeat, task_ready or task_update by its holder; task_cancel.",
            Self::Verifying => "Allowed next: task_verify; task_heartbeat or task_update by its holder; task_cancel.",
            Self::Interrupted => "Allowed next: task_reconcile, task_cancel.",
            _ => "That is final: for more work, use task_submit.",
        }
    }
}

impl Verification {
    /// `gates`: how many the contract has.
    fn passes(&self, gates: usize) -> bool {
        self.objection.is_none()
            && self.tree.is_some()
            && self.gates.len() == gates
            && self.gates.iter().all(Gate::passed)
    }
}

impl Gate {
    pub(super) fn passed(&self) -> bool {
        self.exit_code == 0 && self.stopped.is_none()
    }
}

impl Lease {
    /// Whose death ends it.
    pub(super) fn owner(&self) -> &Holder {
        self.check.as_ref().map_or(&self.holder, |check| &check.runner)
    }

    pub(super) fn checkout(&self) -> String {
        self.holder.checkout(&self.tree)
    }
}

impl Task {
    pub(super) fn refusal(&self, why: impl Into<String>) -> Refusal {
        Refusal { id: self.id, state: self.state, why: why.into(), is_under_way: false }
    }

    pub(super) fn is_paused(&self) -> bool {
        !self.state.is_final()
            && self.progress.lease.is_none()
            && self.progress.baselines.values().any(|it| it.lent.is_none())
    }

    pub(super) fn check_id(&self) -> Option<&str> {
        Some(&self.progress.lease.as_ref()?.check.as_ref()?.id)
    }

    /// Carries out an action, or refuses it and changes nothing. A renewed lease lasts until `expires_ms`.
    pub(super) fn apply(&mut self, action: Action, now: i64, expires_ms: i64) -> Result<Option<Event>, Refusal> {
        self.permit(&action, now)?;
        let (progress, mut renews) = (&mut self.progress, true);
        let (state, kind, detail) = match action {
            Action::Claim { worker, lease, baseline, .. } => {
                let detail = json!({ "worker_id": worker });
                progress.workers.retain(|earlier| *earlier != worker);
                progress.workers.push(worker);
                progress.baselines.insert(lease.checkout(), baseline);
                (progress.lease, progress.error) = (Some(lease), None);
                (State::Running, "claimed", detail)
            }
            Action::Heartbeat { .. } => (self.state, "heartbeat", json!({})),
            Action::Ready { evidence, result, .. } => {
                let detail = json!({ "evidence": evidence, "result": result });
                (progress.evidence, progress.result) = (evidence, result);
                (State::Verifying, "ready", detail)
            }
            Action::GiveUp { to, error, evidence, .. } => {
                let detail = json!({ "error": error, "evidence": evidence });
                (progress.error, progress.evidence) = (error, evidence.or(progress.evidence.take()));
                (to, "given_up", detail)
            }
            Action::Lose(why) => (State::Interrupted, "lease_lost", json!({ "error": progress.error.insert(why) })),
            Action::Requeue => (State::Queued, "requeued", json!({})),
            Action::Abandon => (State::Failed, "abandoned", json!({})),
            Action::Cancel => (State::Cancelled, "cancelled", json!({})),
            Action::Leave => {
                progress.lease.iter_mut().for_each(|lease| lease.holder.process = None);
                renews = false;
                (self.state, "", Value::Null)
            }
            Action::Lend { checkout, tree } => {
                progress.baselines.entry(checkout).and_modify(|baseline| baseline.lent = Some(tree));
                (self.state, "", Value::Null)
            }
            Action::KeepChecking(_) => (self.state, "", Value::Null),
            Action::BeginCheck(review, check) => {
                progress.error = None;
                progress.lease.iter_mut().for_each(|lease| lease.check = Some(check.clone()));
                (self.state, "verification_started", json!({ "verifier_id": review.verifier_id }))
            }
            Action::EndCheck(_, Err(why)) => {
                progress.lease.iter_mut().for_each(|lease| lease.check = None);
                (self.state, "verification_void", json!({ "error": progress.error.insert(why) }))
            }
            Action::EndCheck(_, Ok(verification)) => self.conclude(verification),
            Action::Reject(Review { verifier_id, evidence, .. }) => {
                let objection = Some("The verifier gave a verdict of fail.".into());
                self.conclude(Verification { verifier_id, evidence, objection, ..Verification::default() })
            }
        };
        (self.state, self.progress.updated_ms) = (state, now);
        self.progress.lease.take_if(|_| !matches!(state, State::Running | State::Verifying));
        self.progress.lease.iter_mut().filter(|_| renews).for_each(|lease| lease.expires_ms = expires_ms);
        Ok((!kind.is_empty()).then_some(Event { kind, detail }))
    }

    /// The only way to `succeeded`.
    fn conclude(&mut self, verification: Verification) -> (State, &'static str, Value) {
        let (detail, passes) = (json!(verification), verification.passes(self.contract.verification_commands.len()));
        (self.progress.verification, self.progress.error) = (Some(verification), None);
        if passes {
            (State::Succeeded, "succeeded", detail)
        } else if self.progress.repair_rounds < self.contract.max_repair_rounds {
            self.progress.repair_rounds += 1;
            (State::Repairing, "verification_failed", detail)
        } else {
            self.progress.error = Some("Verification failed, and no repair rounds are left.".into());
            (State::Failed, "verification_failed", detail)
        }
    }

    pub(super) fn permit_claim(&self, resumes: bool) -> Result<(), Refusal> {
        self.require(if resumes { &[State::Interrupted] } else { &[State::Queued, State::Repairing] })?;
        if self.waiting > 0 {
            Err(self.refusal(", and waits for dependencies that have not succeeded"))
        } else {
            Ok(())
        }
    }

    fn require(&self, states: &[State]) -> Result<(), Refusal> {
        match &self.progress.error {
            _ if states.contains(&self.state) => Ok(()),
            Some(error) if self.state == State::Interrupted => {
                Err(self.refusal(format!(" ({})", one_line(error.trim_end_matches('.'), 200))))
            }
            _ => Err(self.refusal("")),
        }
    }

    fn permit(&self, action: &Action, now: i64) -> Result<(), Refusal> {
        use State::{Interrupted, Queued, Repairing, Running, Verifying};
        self.require(match action {
            Action::Claim { resumes, .. } => return self.permit_claim(*resumes),
            Action::Cancel => return self.require(&[Queued, Running, Verifying, Repairing, Interrupted]),
            Action::Lose(_) => return self.require(&[Running, Verifying]),
            Action::Lend { .. } => &[Queued, Repairing, Interrupted],
            Action::Requeue | Action::Abandon => &[Interrupted],
            Action::Ready { .. } => &[Running],
            Action::Heartbeat { .. } | Action::GiveUp { .. } => &[Running, Verifying],
            _ => &[Verifying],
        })?;
        let lease = self.progress.lease.as_ref();
        let why = match action {
            _ if lease.is_some_and(|lease| lease.expires_ms <= now) => ", but its lease has expired",
            Action::Heartbeat { lease_id } | Action::Ready { lease_id, .. } | Action::GiveUp { lease_id, .. }
                if lease.is_none_or(|lease| lease.digest != files::sha256(lease_id.as_bytes())) =>
            {
                ", and that lease_id is stale or wrong"
            }
            Action::KeepChecking(id) | Action::EndCheck(id, _) if self.check_id() != Some(id) => {
                ", and that verification is over"
            }
            Action::Reject(review) | Action::BeginCheck(review, _) if !self.accepts(review.verifier_id.as_ref()) => {
                ", and needs an independent verifier: a verifier_id that differs from every worker it has had"
            }
            Action::BeginCheck(..) if self.check_id().is_some() => {
                return Err(Refusal { is_under_way: true, ..self.refusal(", and its gates are already running") });
            }
            Action::BeginCheck(Review { verdict, evidence, .. }, _)
                if self.contract.verification_commands.is_empty()
                    && (*verdict != Verdict::Pass || evidence.is_none()) =>
            {
                ", and has no gates, so it takes verdict=pass with evidence, or verdict=fail"
            }
            _ => return Ok(()),
        };
        Err(self.refusal(why))
    }

    fn accepts(&self, verifier: Option<&String>) -> bool {
        !self.contract.require_independent_verifier || verifier.is_some_and(|it| !self.progress.workers.contains(it))
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("t{}", self.0))
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().strip_prefix('t').and_then(|number| number.parse().ok()).map(Self).ok_or_else(|| unknown(text))
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

pub(super) fn unknown(id: &str) -> String {
    format!("Unknown task {}: task_list shows those of this server's workspaces.", one_line(id, 40))
}

//! Tasks as JSON. Each result stays whole JSON within the largest budget.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::claim::Blockers;
use super::journal::Journal;
use super::sites::Sites;
use super::task::{Id, State, Task, Verification};
use crate::files::timestamp;
use crate::workspace::snapshot::Difference;

/// The bytes of changed paths in one result.
const PATHS: usize = 4000;
const MAX_BLOCKERS: usize = 20;

/// The members of objects, as one. What is null or empty is left out.
pub(super) fn merge<const N: usize>(objects: [Value; N]) -> Value {
    let members =
        objects.into_iter().filter_map(|it| if let Value::Object(members) = it { Some(members) } else { None });
    let has_content = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    members.flatten().filter(|(_, value)| has_content(value)).collect::<Map<_, _>>().into()
}

/// As many items as fit in `room` bytes, and at least one.
pub(super) fn page(items: impl Iterator<Item = Value>, room: usize) -> Vec<Value> {
    let mut size = 0;
    let fits = |item: &Value| {
        let is_first = size == 0;
        size += item.to_string().len() + 1;
        is_first || size <= room
    };
    items.take_while(fits).collect()
}

pub(super) fn some_of(mut items: impl ExactSizeIterator<Item = String>) -> String {
    let shown: Vec<_> = items.by_ref().take(8).map(|item| crate::files::one_line(&item, 160)).collect();
    shown.join(", ") + &if items.len() > 0 { format!(", and {} more", items.len()) } else { String::new() }
}

pub(super) fn path(sites: &Sites, task: &Task, difference @ Difference { path, .. }: &Difference) -> String {
    let folder = &path[..path.rfind('/').map_or(0, |at| at + 1)];
    sites.show(&if difference.is_hidden() {
        format!("{}{folder}(a hidden file)", task.contract.cwd)
    } else {
        task.contract.cwd.clone() + path
    })
}

/// What a change of state returns.
pub(super) fn brief(task: &Task) -> Value {
    let lease = task.progress.lease.as_ref();
    merge([json!({ "id": task.id, "state": task.state, "lease_expires": lease.map(|it| timestamp(it.expires_ms)) })])
}

/// A line of a list.
pub(super) fn summary(sites: &Sites, task: &Task, blockers: Option<&Blockers>) -> Value {
    let (contract, progress) = (&task.contract, &task.progress);
    let pair = |&(id, state): &(Id, State)| json!({ "id": id, "state": state });
    let basis = if contract.verification_commands.is_empty() { "asserted" } else { "checked" };
    merge([json!({
        "id": task.id,
        "state": task.state,
        "title": contract.title(),
        "project": contract.project,
        "cwd": sites.show(&contract.cwd),
        "priority": contract.priority,
        "depends_on": contract.depends_on,
        "worker_id": progress.workers.last(),
        "repair_rounds": (progress.repair_rounds > 0).then_some(progress.repair_rounds),
        "basis": (task.state == State::Succeeded).then_some(basis),
        "gates_running": task.check_id().map(|_| true),
        "blocked_by": blockers.map(|it| it.unmet.iter().take(MAX_BLOCKERS).map(pair).collect::<Vec<_>>()),
        "failed_dependency": blockers.and_then(|it| it.dead_end.as_ref().map(pair)),
    })])
}

/// The whole contract, and the last failure.
pub(super) fn contract(sites: &Sites, task: &Task) -> Value {
    let (contract, cwd) = (&task.contract, sites.show(&task.contract.cwd));
    let from_workspace = |patterns: &[String]| patterns.iter().map(|it| anchored(sites, task, it)).collect::<Vec<_>>();
    let failure = task.progress.verification.as_ref().filter(|_| task.state != State::Succeeded);
    merge([
        brief(task),
        json!(contract),
        json!({
            "title": contract.title(),
            "cwd": cwd,
            "lease_key": contract.lease_key.as_ref().unwrap_or(&cwd),
            "allowed_paths": from_workspace(&contract.allowed_paths),
            "forbidden_paths": from_workspace(&contract.forbidden_paths),
            "repair_rounds": task.progress.repair_rounds,
            "last_failure": failure.map(findings),
        }),
    ])
}

/// A pattern that matches names at any depth is the same from anywhere.
fn anchored(sites: &Sites, task: &Task, pattern: &str) -> String {
    if super::contract::matches_names(pattern) {
        pattern.into()
    } else {
        sites.show(&format!("{}{pattern}", task.contract.cwd))
    }
}

fn findings(Verification { verifier_id, evidence, objection, gates, .. }: &Verification) -> Value {
    let evidence = evidence.as_ref().filter(|_| gates.iter().all(|gate| gate.passed()));
    merge([json!({ "reason": objection, "verifier_id": verifier_id, "evidence": evidence, "gates": gates })])
}

impl Journal<'_> {
    /// `offset`: how many changed paths to pass over.
    pub(super) fn status(&mut self, task: &Task, offset: usize) -> Result<Value> {
        let (progress, sites) = (&task.progress, self.sites);
        let is_blocked = task.state == State::Queued && task.waiting > 0;
        let only = (is_blocked && !self.has_dead_ends()?).then_some(task.id);
        let blockers = if is_blocked { self.blockers(only)?.remove(&task.id) } else { None };
        let mut outcome = json!({ "last_failure": progress.verification.as_ref().map(findings) });
        if let (
            State::Succeeded,
            Some(verification @ Verification { tree: Some(tree), checkout: Some(checkout), .. }),
        ) = (task.state, &progress.verification)
        {
            let baseline =
                progress.baselines.get(checkout).context("The task journal is damaged: it lacks a baseline.")?;
            let changed = match *tree == baseline.tree {
                true => Vec::new(),
                false => self.folder(tree).and_then(|tree| self.changes(baseline, &tree))?,
            };
            let paths = page(changed.iter().skip(offset).map(|it| path(sites, task, it).into()), PATHS);
            let next = Some(offset + paths.len()).filter(|&next| next < changed.len());
            outcome = json!({
                "tree_sha256": tree,
                "checkout": checkout.trim_start_matches(':'),
                "changed_count": changed.len(),
                "changed_paths": paths,
                "next_offset": next,
                "verification": findings(verification),
            });
        }
        let rest = json!({
            "error": progress.error,
            "evidence": progress.evidence,
            "result": progress.result,
            "submitted": timestamp(progress.submitted_ms),
            "updated": timestamp(progress.updated_ms),
        });
        let mut status = merge([summary(sites, task, blockers.as_ref()), brief(task), outcome, rest]);
        if task.state == State::Succeeded && status.get("changed_paths").is_none() {
            status["changed_paths"] = json!([]);
        }
        Ok(status)
    }
}

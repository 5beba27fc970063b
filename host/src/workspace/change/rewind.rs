//! Plans the undoing of checkpoints. Every file must be as the checkpoint left it.

use super::node::{Node, is_folder, same};
use super::plan::{Plan, fail};
use crate::workspace::hidden::Secrecy;
use crate::workspace::{Code, Result};

pub(super) fn plan(plan: &mut Plan, mut numbers: Vec<u64>) -> Result<()> {
    let workspace = plan.workspace;
    numbers.sort_unstable();
    numbers.dedup();
    for number in numbers.into_iter().rev() {
        let record = workspace.checkpoints.read(number)?;
        plan.sources.extend(record.blobs);
        let mut changed = Vec::new();
        for step in &record.steps {
            let place = workspace.place(&step.path);
            // An edit hides a committed test key, and yet that edit can be undone.
            if plan.view.secrecy(&place, is_folder(&step.before) || is_folder(&step.after))? == Secrecy::Suspect {
                plan.admit(&place)?;
            }
            if !same(&plan.current(&place)?, &step.after) {
                changed.push(place.to_string());
            }
        }
        if !changed.is_empty() {
            let more = if changed.len() > 20 { ", and more" } else { "" };
            let (id, names) = (workspace.checkpoints.id(number), changed[..changed.len().min(20)].join(", "));
            return fail(
                Code::Conflict,
                format!(
                    "Not rewound, as that would lose later work. Changed since checkpoint {id}: {names}{more}. Edit by hand instead."
                ),
            );
        }
        for step in
            record.steps.iter().rev().filter(|step| step.after.is_some() && !same_kind(&step.before, &step.after))
        {
            let place = workspace.place(&step.path);
            if !is_folder(&step.after) || plan.children(&place)?.is_empty() {
                plan.set(&place, None, true)?;
            } else if step.before.is_none() {
                plan.notes.push(format!("{place} stays, as it now holds other files."));
            } else {
                return fail(Code::Conflict, format!("Not rewound: the folder {place} now holds other files."));
            }
        }
        for step in record.steps.iter().filter(|step| step.before.is_some()) {
            let (place, mut restored) = (workspace.place(&step.path), step.before.clone());
            // A mode that the user has set since is theirs, unless the checkpoint changed it too.
            if let (Some(Node::File { access, .. }), Some(Node::File { access: now, .. })) =
                (&mut restored, plan.current(&place)?)
                && step.after.as_ref().and_then(Node::mode) == Some(access.mode)
            {
                *access = now;
            }
            plan.set(&place, restored, true)?;
        }
    }
    Ok(())
}

/// Whether one can replace the other in a single rename.
fn same_kind(a: &Option<Node>, b: &Option<Node>) -> bool {
    a.is_some() == b.is_some() && is_folder(a) == is_folder(b)
}

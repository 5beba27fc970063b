//! The one door through which workspace files change.
//!
//! Under a lock that holds across processes, a change set becomes a list of [`Step`]s, each from
//! what is at a path to what will be. They are recorded, staged beside their targets, and renamed
//! into place. A failure or a crash at any point is undone from the record.

mod apply;
mod node;
mod plan;
mod recover;
mod rewind;
mod turn;

use std::collections::{BTreeMap, HashSet};

pub(crate) use self::node::{Node, Source, Step};
use self::plan::Plan;
pub(crate) use self::plan::{Change, Expect, UMASK};
pub(crate) use self::recover::recover_all;
pub(crate) use self::turn::Turn;
use super::checkpoint::Header;
use super::{Code, Error, Result, View, Workspace};

#[derive(Clone)]
pub(crate) enum Request {
    Changes(Vec<Change>),
    /// The numbers of the checkpoints to undo.
    Rewind(Vec<u64>),
}

pub(crate) struct Receipt {
    /// None if nothing needed to change.
    pub checkpoint: Option<String>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

/// What a change set comes to, before anything is touched.
pub(crate) struct Planned<'a> {
    pub workspace: &'static Workspace,
    pub steps: &'a [Step],
    sources: &'a node::Sources,
}

impl Planned<'_> {
    /// One side of a step.
    pub(crate) fn content(&self, (sha256, size): (&str, u64)) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        node::source(self.sources, sha256)?
            .copy_to(sha256, size, &mut bytes, |error| Error::io("The content", error))?;
        Ok(bytes)
    }
}

/// Lands a change set, whole or not at all, if `permit` lets its steps. This blocks on the disk.
pub(crate) fn commit(
    turn: &mut Turn,
    view: View,
    header: &Header,
    request: Request,
    permit: impl FnOnce(&Planned<'_>) -> Result<()>,
) -> Result<Receipt> {
    turn.lock()?;
    let (workspace, store) = (turn.workspace, &turn.workspace.checkpoints);
    let mut notes = recover::recover(turn)?;
    let mut plan = Plan::new(view, workspace);
    match request {
        Request::Changes(changes) => changes.into_iter().try_for_each(|change| plan.add(change))?,
        Request::Rewind(numbers) => rewind::plan(&mut plan, numbers)?,
    }
    let steps = plan.steps()?;
    notes.append(&mut plan.notes);
    if steps.is_empty() {
        return Ok(Receipt { checkpoint: None, steps, notes });
    }
    permit(&Planned { workspace, steps: &steps, sources: &plan.sources })?;
    let blobs = blobs(&steps, &plan)?;
    store.check_size(blobs.iter().map(|&(_, size, _)| size).sum())?;
    let mut touched = false;
    let mut land = || {
        store.begin(header, &steps, &blobs)?;
        let staged = apply::stage(workspace, &header.tag, &steps, &plan.sources)?;
        plan.check_unchanged(&steps)?;
        touched = true;
        staged.put_in_place()
    };
    if let Err(error) = land() {
        return Err(match recover::undo_pending(turn, touched) {
            Ok(_) => Error::new(error.code, format!("{error} Nothing was changed.")),
            Err(failure) => {
                Error::new(Code::Other, format!("{error} It may be half done until it can be undone: {failure}"))
            }
        });
    }
    let checkpoint = store.keep(&mut turn.ledger)?;
    // If a power cut left the record pending, a hand edit to one file would undo the others.
    if steps.len() > 1 {
        store.sync().map_err(|error| store.error(error))?;
    }
    Ok(Receipt { checkpoint: Some(checkpoint), steps, notes })
}

/// The content that the record must hold. What is there both before and after, such as a moved
/// file, lives on in the workspace.
fn blobs<'a>(steps: &'a [Step], plan: &'a Plan) -> Result<Vec<(&'a str, u64, &'a Source)>> {
    let side = |pick: fn(&Step) -> &Option<Node>| -> HashSet<_> {
        steps.iter().filter_map(|step| pick(step).as_ref()?.file()).collect()
    };
    let (before, after) = (side(|step| &step.before), side(|step| &step.after));
    let stored: BTreeMap<_, _> = before.symmetric_difference(&after).copied().collect();
    stored.into_iter().map(|(sha256, size)| Ok((sha256, size, node::source(&plan.sources, sha256)?))).collect()
}

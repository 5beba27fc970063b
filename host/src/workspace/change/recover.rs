//! Undoes a change set that failed or was interrupted. Only a file whose hash is in the record is
//! ever touched, so a hand edit made in between survives.

use std::collections::{BTreeMap, BTreeSet};

use super::apply::{self, staged_prefix};
use super::node::{Access, Node, Source, Step, differ, is_folder, same};
use super::{Turn, UMASK};
use crate::workspace::checkpoint::Record;
use crate::workspace::view::all_entries;
use crate::workspace::{Code, Place, Result, Workspace};

/// At the start of a server. Returns what the user should be told.
pub(crate) async fn recover_all(workspaces: &'static [Workspace]) -> Vec<String> {
    let mut notes = Vec::new();
    for workspace in workspaces.iter().filter(|workspace| workspace.checkpoints.has_pending()) {
        let mut turn = Turn::wait(workspace).await;
        match turn.lock().and_then(|()| recover(&mut turn)) {
            Ok(more) => notes.extend(more),
            Err(error) => {
                notes.push(format!("An interrupted change in {} is not undone yet. {error}", workspace.root.display()))
            }
        }
    }
    notes
}

/// Settles what a dead process left pending, if anything.
pub(super) fn recover(turn: &mut Turn) -> Result<Vec<String>> {
    let (workspace, store) = (turn.workspace, &turn.workspace.checkpoints);
    if !store.has_pending() {
        return Ok(Vec::new());
    }
    let Some(record) = store.pending()? else { return store.discard().map(|()| Vec::new()) };
    let is_done = |step: &Step| {
        now(&workspace.place(&step.path)).is_ok_and(|now| same(&now, &step.after) && differ(&now, &step.before))
    };
    if record.steps.iter().all(is_done) {
        remove(&leftovers(workspace, &record));
        return store.keep(&mut turn.ledger).map(|_| Vec::new());
    }
    let summary = record.header.summary.clone();
    match undo(workspace, record, true) {
        Ok(notes) => Ok([format!("An interrupted change ({summary}) was undone.")].into_iter().chain(notes).collect()),
        Err(error) if error.code == Code::Full => Err(error),
        // Trying again would fail again, and block every later change.
        Err(error) => {
            let id = store.keep(&mut turn.ledger)?;
            Ok(vec![format!(
                "An interrupted change ({summary}) may be half done: {error} Checkpoint {id} has both versions."
            )])
        }
    }
}

/// Undoes this process's own change set, which has just failed. `touched`: it got past staging.
pub(super) fn undo_pending(turn: &Turn, touched: bool) -> Result<()> {
    let (workspace, store) = (turn.workspace, &turn.workspace.checkpoints);
    match store.has_pending().then(|| store.pending()).transpose()?.flatten() {
        Some(record) if touched => return undo(workspace, record, false).map(drop),
        Some(record) => remove(&leftovers(workspace, &record)),
        None => {}
    }
    store.discard()
}

/// `keep_both`: beside a file that someone has changed since, put the version from before.
fn undo(workspace: &'static Workspace, mut record: Record, keep_both: bool) -> Result<Vec<String>> {
    let staged = leftovers(workspace, &record);
    let mut sources = std::mem::take(&mut record.blobs);
    let mut observe = |place: &Place| {
        let node = now(place)?;
        // A moved file is not in the record. It is at one of its paths, or staged.
        if let Some((sha256, _)) = node.as_ref().and_then(Node::file) {
            sources.entry(sha256.into()).or_insert_with(|| Source::Workspace(place.clone()));
        }
        Result::Ok(node)
    };
    staged.iter().try_for_each(|place| observe(place).map(drop))?;
    let (mut steps, mut notes) = (BTreeMap::new(), Vec::new());
    let mut restore =
        |path: &str, before, after| _ = steps.insert(path.to_owned(), Step { path: path.into(), before, after });
    for step in &record.steps {
        let place = workspace.place(&step.path);
        let found = observe(&place)?;
        let mode_is_ours = !same(&step.before, &step.after) || !differ(&found, &step.after);
        let between = found.is_none() && is_folder(&step.before) != is_folder(&step.after);
        if differ(&found, &step.before) && (same(&found, &step.after) && mode_is_ours || between) {
            restore(&step.path, found, step.before.clone());
        } else if !same(&found, &step.before) && keep_both {
            let mut note = format!("{place} was changed after the interruption, and is left as it is.");
            let aside = workspace.place(format!("{}.before-{:.8}", step.path, record.header.tag));
            if step.before.as_ref().and_then(Node::file).is_some() {
                note += &format!(" The version from before is kept as {aside}.");
                if now(&aside)?.is_none() {
                    restore(&aside.path, None, step.before.clone());
                }
            }
            notes.push(note);
        }
    }
    let steps = feasible(workspace, steps)?;
    apply::stage(workspace, &record.header.tag, &steps, &sources)?.put_in_place()?;
    remove(&staged);
    workspace.checkpoints.discard().map(|()| notes)
}

/// Keeps the folders that have gained other files, and brings back those that have gone.
fn feasible(workspace: &'static Workspace, mut steps: BTreeMap<String, Step>) -> Result<Vec<Step>> {
    for path in steps.keys().rev().cloned().collect::<Vec<_>>() {
        let place = workspace.place(&path);
        let goes = |(name, _): &(String, _)| steps.get(&place.join(name).path).is_some_and(|step| step.after.is_none());
        if is_folder(&steps[&path].before) && !all_entries(&place)?.iter().all(goes) {
            steps.remove(&path);
        } else if steps[&path].after.is_some() {
            for folder in
                std::iter::successors(place.parent(), Place::parent).take_while(|folder| folder.metadata().is_err())
            {
                let after = Some(Node::Folder { access: Access { mode: 0o777 & !*UMASK, owner: None } });
                steps.entry(folder.path.clone()).or_insert(Step { path: folder.path, before: None, after });
            }
        }
    }
    Ok(steps.into_values().collect())
}

fn now(place: &Place) -> Result<Option<Node>> {
    Ok(Node::observe(place)?.map(|(node, _)| node))
}

/// The files that the change set, or an attempt to undo it, staged and did not put in place.
fn leftovers(workspace: &'static Workspace, record: &Record) -> Vec<Place> {
    let above = |step: &Step| std::iter::successors(workspace.place(&step.path).parent(), Place::parent);
    let folders: BTreeSet<_> = record.steps.iter().flat_map(above).map(|folder| folder.path).collect();
    let (prefix, mut found) = (staged_prefix(&record.header.tag), Vec::new());
    for folder in folders.into_iter().map(|path| workspace.place(path)) {
        let names = all_entries(&folder).unwrap_or_default().into_iter().map(|(name, _)| name);
        found.extend(names.filter(|name| name.starts_with(&prefix)).map(|name| folder.join(&name)));
    }
    found
}

fn remove(places: &[Place]) {
    for place in places {
        let _ = place.open_parent().and_then(|folder| folder.remove_file(place.split().1));
    }
}

//! What has changed in a workspace since a cursor, whoever changed it.
//!
//! A reader asks for a folder to be watched before it reads it. From then on, a change in that
//! folder that has finished is in the next answer. What cannot be watched, it must check itself.

use std::collections::{BTreeMap, VecDeque};

use super::Place;
use super::watcher::{Change, Watched, Watcher};

/// A reader that is further behind than this checks everything.
const MAX_KEPT: usize = 50_000;

#[derive(Clone, PartialEq)]
pub(crate) struct Changed {
    pub path: String,
    /// Then nothing that was known below it holds, and its watches are gone.
    pub is_folder: bool,
}

#[derive(Default)]
pub(crate) struct Feed {
    /// None until a folder is watched.
    watcher: Option<Watcher>,
    watches: BTreeMap<String, i32>,
    log: VecDeque<Changed>,
    /// The cursor before the first entry of the log.
    start: u64,
    /// The latest cursor that was given out.
    given: u64,
}

impl Feed {
    /// Says whether every change among the folder's entries will be reported.
    pub(crate) fn watch(&mut self, folder: &Place) -> bool {
        if self.watches.contains_key(&folder.path) {
            return true;
        }
        // Otherwise it could be swapped for another unseen.
        if folder.parent().is_some_and(|parent| !self.watch(&parent)) {
            return false;
        }
        let watcher = self.watcher.get_or_insert_with(|| Watcher::new(Watched::Contents));
        watcher.watch(&folder.absolute()).map(|watch| self.watches.insert(folder.path.clone(), watch)).is_some()
    }

    /// The next cursor, and the changes. None if they are not all known.
    pub(crate) fn since(&mut self, root: &Place, cursor: Option<u64>) -> (u64, Option<Vec<Changed>>) {
        match self.watcher.as_ref().map_or(Some(Vec::new()), Watcher::changes) {
            Some(changes) => changes.into_iter().for_each(|change| self.add(root, change)),
            None => *self = Self { start: self.end() + 1, ..Self::default() },
        }
        self.given = self.end();
        let known = cursor.filter(|cursor| (self.start..=self.given).contains(cursor));
        (self.given, known.map(|cursor| self.log.range((cursor - self.start) as usize..).cloned().collect()))
    }

    fn end(&self) -> u64 {
        self.start + self.log.len() as u64
    }

    fn add(&mut self, root: &Place, Change { path, is_folder }: Change) {
        let path = path.strip_prefix(&root.workspace.root).unwrap_or(&path).to_string_lossy().into_owned();
        if let (true, Some(watcher)) = (is_folder, &mut self.watcher) {
            let below = self.watches.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true);
            below.for_each(|(_, watch)| watcher.forget(watch));
            self.watches.remove(&path).inspect(|&watch| watcher.forget(watch));
        }
        let changed = Changed { path, is_folder };
        // One save is several events.
        if self.end() <= self.given || self.log.back() != Some(&changed) {
            self.log.push_back(changed);
        }
        if self.log.len() > MAX_KEPT {
            self.log.pop_front();
            self.start += 1;
        }
    }
}

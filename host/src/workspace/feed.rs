//! What has changed in a workspace since a cursor, whoever changed it.
//!
//! A reader asks for a folder to be watched before it reads it. From then on, a change in that
//! folder that has finished is in the next answer. What cannot be watched, it must check itself.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::MetadataExt;

use super::hidden::IGNORE_FILE;
use super::watcher::{Change, Watched, Watcher};
use super::{Place, Workspace};
use crate::files::Stamp;

/// A reader that is further behind than this checks everything.
const MAX_KEPT: usize = 50_000;

#[derive(Clone, PartialEq)]
pub(crate) struct Changed {
    pub path: String,
    /// Then nothing that was known below it holds, and its watches are gone.
    pub is_folder: bool,
    pub is_moved_in: bool,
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
    /// Each `.mittenignore` above the workspace.
    outer_rules: Vec<Option<Stamp>>,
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
    pub(crate) fn since(&mut self, workspace: &Workspace, cursor: Option<u64>) -> (u64, Option<Vec<Changed>>) {
        let outer_rules = workspace.hidden.outer_files().map(|file| Stamp::at(&file)).collect();
        if std::mem::replace(&mut self.outer_rules, outer_rules) != self.outer_rules {
            self.forget_log();
        }
        match self.watcher.as_ref().map_or(Some(Vec::new()), Watcher::changes) {
            Some(changes) => changes.into_iter().for_each(|change| self.add(workspace, change)),
            None => *self = Self { start: self.end() + 1, outer_rules: self.outer_rules.clone(), ..Self::default() },
        }
        self.given = self.end();
        let known = cursor.filter(|cursor| (self.start..=self.given).contains(cursor));
        (self.given, known.map(|cursor| self.log.range((cursor - self.start) as usize..).cloned().collect()))
    }

    fn forget_log(&mut self) {
        (self.start, self.log) = (self.end() + 1, VecDeque::new());
    }

    fn end(&self) -> u64 {
        self.start + self.log.len() as u64
    }

    fn add(&mut self, workspace: &Workspace, Change { path, is_folder, is_created, is_moved_in }: Change) {
        // A new name for a file, whose other names may be in folders that readers take to be covered.
        let is_new_link = is_created && !is_folder && path.symlink_metadata().is_ok_and(|meta| meta.nlink() > 1);
        let path = path.strip_prefix(&workspace.root).unwrap_or(&path).to_string_lossy().into_owned();
        if let (true, Some(watcher)) = (is_folder, &mut self.watcher) {
            let below = self.watches.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true);
            below.for_each(|(_, watch)| watcher.forget(watch));
            self.watches.remove(&path).inspect(|&watch| watcher.forget(watch));
        }
        // After a new `.mittenignore` too, anything may be different.
        if path.ends_with(IGNORE_FILE) || is_new_link {
            return self.forget_log();
        }
        let changed = Changed { path, is_folder, is_moved_in };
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

//! Works out what a list of changes comes to, path by path, without touching anything.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use super::node::{Access, Node, Source, Sources, Step, differ, is_folder};
use crate::files::{self, Stamp};
use crate::workspace::hidden::{Secrecy, is_certificate_bundle};
use crate::workspace::protected::Guard;
use crate::workspace::view::{all_entries, hidden};
use crate::workspace::{Code, Error, Kind, Place, Result, View, Workspace, hash_file};

const MAX_PATHS: usize = 100_000;

/// Reading the mask means setting it, so `main` does that before there are other threads.
pub(crate) static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::umask(mask);
    mask.bits() as _
});

#[derive(Clone)]
pub(crate) enum Change {
    Write { path: String, body: Source, expect: Expect, executable: Option<bool> },
    Transfer { source: String, target: String, overwrite: bool, keep_source: bool },
    Delete { path: String, recursive: bool, expect: Expect },
    MakeFolder(String),
}

impl Change {
    /// Where it makes its change.
    pub(crate) fn place(&self, view: &mut View) -> Result<Place> {
        match self {
            Self::Write { path, .. } | Self::MakeFolder(path) => view.resolve(path, true),
            Self::Transfer { target: path, .. } | Self::Delete { path, .. } => view.resolve(path, false),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Expect {
    Anything,
    Nothing,
    Sha256(String),
}

pub(super) struct Plan {
    pub view: View,
    pub workspace: &'static Workspace,
    /// Each path that was looked at: what is there, and what will be.
    steps: BTreeMap<String, Step>,
    seen: HashMap<String, Metadata>,
    removes_link: bool,
    pub sources: Sources,
    pub notes: Vec<String>,
}

impl Plan {
    pub(super) fn new(view: View, workspace: &'static Workspace) -> Self {
        let (steps, seen, sources, notes) = Default::default();
        Self { view, workspace, steps, seen, removes_link: false, sources, notes }
    }

    pub(super) fn add(&mut self, change: Change) -> Result<()> {
        let place = change.place(&mut self.view)?;
        self.check_reach(&place)?;
        match change {
            Change::Write { path, .. } if path.ends_with('/') => {
                fail(Code::WrongKind, format!("{path} names a folder."))
            }
            // Paths are resolved on disk, where a link that the plan has removed still stands.
            Change::Write { path, .. }
            | Change::MakeFolder(path)
            | Change::Delete { path, .. }
            | Change::Transfer { target: path, .. }
                if self.removes_link && !place.absolute().ends_with(path.trim_start_matches("./")) =>
            {
                fail(Code::Other, format!("{path} goes through a link, and this change set removes one. Use two."))
            }
            Change::Write { body, expect, executable, .. } => self.write(&place, body, &expect, executable),
            Change::Transfer { source, overwrite, keep_source, .. } => {
                let source = self.view.resolve(&source, false)?;
                self.transfer(&source, &place, overwrite, keep_source)
            }
            Change::Delete { recursive, expect, .. } => self.delete(&place, recursive, &expect),
            Change::MakeFolder(_) => self.make_folder(&place),
        }
    }

    /// The steps that change something, parents first.
    pub(super) fn steps(&mut self) -> Result<Vec<Step>> {
        let steps: Vec<_> =
            std::mem::take(&mut self.steps).into_values().filter(|step| differ(&step.before, &step.after)).collect();
        let mut guard = Guard::new(self.workspace);
        for step in &steps {
            let is_link = step.before.iter().chain(&step.after).any(|node| matches!(node, Node::Symlink { .. }));
            guard.check(&self.workspace.place(&step.path), is_link)?;
        }
        Ok(steps)
    }

    /// Editors take no lock, so look once more just before the renames.
    pub(super) fn check_unchanged(&self, steps: &[Step]) -> Result<()> {
        for step in steps.iter().filter(|step| !is_folder(&step.before)) {
            let place = self.workspace.place(&step.path);
            match (self.seen.get(&step.path), place.metadata()) {
                (None, Err(_)) => {}
                (Some(then), Ok(now)) if Stamp::of(then).same_content(&Stamp::of(&now)) => {}
                _ => return fail(Code::Conflict, format!("Another program has just changed {place}.")),
            }
        }
        Ok(())
    }

    fn check_reach(&self, place: &Place) -> Result<()> {
        match place.is_in(self.workspace) {
            true => Ok(()),
            false => {
                fail(Code::Other, format!("{place} is in another workspace, and one change set stays in one. Use two."))
            }
        }
    }

    /// What the plan so far leaves at a place.
    pub(super) fn current(&mut self, place: &Place) -> Result<Option<Node>> {
        if !(place.is_in(self.workspace) && self.steps.contains_key(&place.path))
            && let Ok(meta) = place.metadata()
            && !self.view.shows(place, Kind::of(&meta))?
        {
            return Err(hidden(place));
        }
        self.admit(place)
    }

    /// The same, without asking whether it is hidden.
    pub(super) fn admit(&mut self, place: &Place) -> Result<Option<Node>> {
        if let Some(step) = self.steps.get(&place.path).filter(|_| place.is_in(self.workspace)) {
            return Ok(step.after.clone());
        }
        if self.steps.len().max(self.sources.len()) >= MAX_PATHS {
            return fail(
                Code::TooLarge,
                format!("That is more than can be checkpointed ({MAX_PATHS} paths). Do it in parts."),
            );
        }
        let (node, meta) = Node::observe(place)?.unzip();
        if let Some((sha256, _)) = node.as_ref().and_then(Node::file) {
            self.sources.entry(sha256.into()).or_insert_with(|| Source::Workspace(place.clone()));
        }
        if place.is_in(self.workspace) {
            self.seen.extend(meta.map(|meta| (place.path.clone(), meta)));
            self.steps.insert(
                place.path.clone(),
                Step { path: place.path.clone(), before: node.clone(), after: node.clone() },
            );
        }
        Ok(node)
    }

    /// `public`: the content is no secret, so a name on the default list may hold it.
    pub(super) fn set(&mut self, place: &Place, node: Option<Node>, public: bool) -> Result<()> {
        let old = self.current(place)?;
        if node.is_some() {
            let allowed = if public || old.is_some() { Secrecy::Suspect } else { Secrecy::Visible };
            if self.view.secrecy(place, is_folder(&node))? > allowed {
                return Err(hidden(place));
            }
            place.parent().map_or(Ok(()), |parent| self.make_folder(&parent))?;
        } else if place.path.is_empty() {
            return fail(Code::Denied, "The workspace itself cannot be moved or deleted.".into());
        }
        self.removes_link |= matches!(old, Some(Node::Symlink { .. }));
        self.steps.entry(place.path.clone()).and_modify(|step| step.after = node);
        Ok(())
    }

    fn make_folder(&mut self, place: &Place) -> Result<()> {
        let mut missing = Vec::new();
        for folder in std::iter::successors(Some(place.clone()), Place::parent) {
            match self.current(&folder)? {
                Some(Node::Folder { .. }) => break,
                Some(_) => return fail(Code::WrongKind, format!("{folder} is a file, where a folder is needed.")),
                None => missing.push(folder),
            }
        }
        let folder = Node::Folder { access: Access { mode: 0o777 & !*UMASK, owner: None } };
        missing.iter().rev().try_for_each(|place| self.set(place, Some(folder.clone()), false))
    }

    fn write(&mut self, place: &Place, body: Source, expect: &Expect, executable: Option<bool>) -> Result<()> {
        let old = self.current(place)?;
        check(place, &old, expect)?;
        let mut access = match old {
            None => Access { mode: 0o666 & !*UMASK, owner: None },
            // A rename would go round the permission.
            Some(Node::File { access, .. }) if access.mode & 0o200 == 0 => {
                return fail(
                    Code::Denied,
                    format!("{place} is marked read-only. Make it writable first, or ask the user to."),
                );
            }
            Some(Node::File { access, .. }) => access,
            Some(_) => return fail(Code::WrongKind, format!("{place} is not a file.")),
        };
        match executable {
            Some(true) => access.mode |= (access.mode & 0o444) >> 2,
            Some(false) => access.mode &= !0o111,
            None => {}
        }
        let (sha256, size, public) = match &body {
            Source::Bytes(bytes) => {
                let suspect = self.view.secrecy(place, false)? == Secrecy::Suspect;
                (files::sha256(bytes), bytes.len() as u64, suspect && is_certificate_bundle(place.split().1, bytes))
            }
            Source::Part { file, size, .. } => {
                (hash_file(file, *size).map_err(|error| place.error(error))?, *size, false)
            }
            Source::Workspace(_) => return fail(Code::Other, "A write needs its own content.".into()),
        };
        if let Some(links) = self.seen.get(&place.path).map(MetadataExt::nlink).filter(|&links| links > 1) {
            self.notes.push(format!(
                "{place} had {links} hard links. Only this name changed; the others keep the old content."
            ));
        }
        self.sources.insert(sha256.clone(), body);
        self.set(place, Some(Node::File { sha256, size, access }), public)
    }

    fn delete(&mut self, place: &Place, recursive: bool, expect: &Expect) -> Result<()> {
        let old = self.current(place)?;
        check(place, &old, expect)?;
        if is_folder(&old) && !recursive && !self.children(place)?.is_empty() {
            return fail(
                Code::Other,
                format!("{place} is a folder that is not empty. Set recursive to delete all of it."),
            );
        }
        self.tree(place, true)?.iter().try_for_each(|(place, _)| self.set(place, None, false))
    }

    fn transfer(&mut self, source: &Place, target: &Place, overwrite: bool, keep_source: bool) -> Result<()> {
        if !keep_source {
            self.check_reach(source)?;
        }
        if target.absolute().starts_with(source.absolute()) {
            return fail(Code::Other, format!("{source} cannot go into or onto itself."));
        }
        let tree = self.tree(source, keep_source)?;
        let inode = |plan: &Self, place: &Place| plan.seen.get(&place.path).map(|meta| Stamp::of(meta).inode);
        match self.current(target)? {
            None => {}
            Some(Node::Folder { .. }) => {
                let inside = target.join(source.split().1);
                return fail(
                    Code::Exists,
                    format!("{target} is a folder. To go inside it, name the whole new path: {inside}"),
                );
            }
            Some(_) if !overwrite => {
                return fail(Code::Exists, format!("{target} exists. Set overwrite to replace it."));
            }
            Some(_)
                if source.is_in(self.workspace)
                    && inode(self, source).is_some_and(|it| Some(it) == inode(self, target)) =>
            {
                return fail(Code::Exists, format!("{source} and {target} are the same file."));
            }
            Some(_) => {}
        }
        for (place, mut node) in tree {
            let below = place.path[source.path.len()..].trim_start_matches('/');
            let new = if below.is_empty() { target.clone() } else { target.join(below) };
            if let (true, Node::File { access, .. } | Node::Folder { access }) = (keep_source, &mut node) {
                *access = Access { mode: access.mode & 0o777, owner: None };
            }
            // A test key that could be read under its name may move under that name.
            self.set(&new, Some(node), new.split().1 == place.split().1)?;
            if !keep_source {
                self.set(&place, None, false)?;
            }
        }
        Ok(())
    }

    /// The names in a folder, as the plan so far leaves it.
    pub(super) fn children(&mut self, folder: &Place) -> Result<Vec<String>> {
        let on_disk = folder.metadata().is_ok_and(|meta| meta.is_dir());
        let entries = if on_disk { all_entries(folder)? } else { Vec::new() };
        if let Some((name, _)) = entries.iter().find(|(_, kind)| *kind == Kind::Other) {
            return fail(
                Code::WrongKind,
                format!("{folder} holds a special or oddly named file that cannot be checkpointed: {name}"),
            );
        }
        let mut names: BTreeMap<_, _> = entries.into_iter().map(|(name, _)| (name, true)).collect();
        let prefix = folder.join("").path;
        let below =
            self.steps.range(prefix.clone()..).map_while(|(path, step)| Some((path.strip_prefix(&prefix)?, step)));
        let planned = below.filter(|(name, _)| folder.is_in(self.workspace) && !name.is_empty() && !name.contains('/'));
        names.extend(planned.map(|(name, step)| (name.to_owned(), step.after.is_some())));
        Ok(names.into_iter().filter_map(|(name, present)| present.then_some(name)).collect())
    }

    /// A place and all that is under it, parents first. `stored`: the content must fit a checkpoint.
    fn tree(&mut self, top: &Place, stored: bool) -> Result<Vec<(Place, Node)>> {
        let (mut tree, mut waiting, mut bytes) = (Vec::new(), vec![top.clone()], 0);
        while let Some(place) = waiting.pop() {
            // Before hashing, so that a huge folder is refused quickly.
            bytes += place.metadata().map_or(0, |meta| if stored && meta.is_file() { meta.len() } else { 0 });
            self.workspace.checkpoints.check_size(bytes)?;
            let node = match self.current(&place) {
                Err(error) if error.code == Code::Denied && place.path != top.path => {
                    return fail(
                        Code::Denied,
                        format!("{top} holds a hidden file, which only the user can move or delete."),
                    );
                }
                node => node?,
            };
            let Some(node) = node else {
                self.view.check_name(&place, false)?;
                return fail(Code::NotFound, format!("{place} does not exist."));
            };
            if matches!(node, Node::Folder { .. }) {
                waiting.extend(self.children(&place)?.iter().map(|name| place.join(name)));
            }
            tree.push((place, node));
        }
        Ok(tree)
    }
}

fn check(place: &Place, found: &Option<Node>, expect: &Expect) -> Result<()> {
    match (expect, found.as_ref().and_then(Node::file)) {
        (Expect::Anything, _) => Ok(()),
        (Expect::Nothing, _) if found.is_none() => Ok(()),
        (Expect::Nothing, _) => fail(Code::Conflict, format!("{place} already exists.")),
        (Expect::Sha256(start), _) if start.len() < 16 => {
            fail(Code::Other, "An expected hash needs 16 or more digits.".into())
        }
        (Expect::Sha256(start), Some((sha256, _))) if sha256.starts_with(&start.to_ascii_lowercase()) => Ok(()),
        (Expect::Sha256(_), _) => {
            fail(Code::Conflict, format!("{place} has changed since it was read. Read it again."))
        }
    }
}

pub(super) fn fail<T>(code: Code, message: String) -> Result<T> {
    Err(Error::new(code, message))
}

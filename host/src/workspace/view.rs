//! The workspaces as one call may see them. Every route to a file goes through here.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::path::Path;
use std::sync::Arc;

use super::feed::Changed;
use super::hidden::{Inherited, Secrecy, is_certificate_bundle};
use super::place::{entries_in, stat_in};
use super::{Code, Error, Place, Result, Workspace, read_at};
use crate::files::{self, Stamp, one_line};

const MAX_PATH: usize = 4096;
/// No test key or CA bundle is larger.
const MAX_PUBLIC_SIZE: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Symlink,
    Other,
}

impl Kind {
    pub(crate) fn of(meta: &Metadata) -> Self {
        Self::from_tests(meta.is_file(), meta.is_dir(), meta.is_symlink())
    }

    pub(super) fn from_tests(file: bool, folder: bool, link: bool) -> Self {
        match (file, folder, link) {
            (true, ..) => Self::File,
            (_, true, _) => Self::Folder,
            (.., true) => Self::Symlink,
            _ => Self::Other,
        }
    }
}

/// A folder's visible entries, each file with its stamp.
pub(crate) struct Watch {
    pub entries: Vec<(String, Kind, Option<Stamp>)>,
    /// The feed will tell of every change to this list.
    pub is_watched: bool,
}

pub(crate) struct View {
    workspaces: &'static [Workspace],
    /// The rules of each folder that this call has touched, for each workspace. A new call reads
    /// them afresh, so a file that becomes hidden is hidden at once.
    folders: Vec<HashMap<String, Arc<Inherited>>>,
    /// If there are any, all else is hidden but the way to them.
    within: Vec<String>,
}

impl View {
    pub(crate) fn new(workspaces: &'static [Workspace]) -> Self {
        Self { workspaces, folders: vec![HashMap::new(); workspaces.len()], within: Vec::new() }
    }

    pub(crate) fn within(self, folders: &[String]) -> Self {
        Self { within: folders.to_vec(), ..self }
    }

    fn reaches(&self, path: &str, is_folder: bool) -> bool {
        let is_in = |path: &str, folder: &str| Path::new(path).starts_with(folder);
        self.within.is_empty()
            || self.within.iter().any(|folder| is_in(path, folder) || is_folder && is_in(folder, path))
    }

    /// Where `path` really leads. The caller has yet to judge what is there.
    pub(crate) fn resolve(&mut self, path: &str, follow_last: bool) -> Result<Place> {
        if path.len() > MAX_PATH || path.contains('\0') {
            return Err(Error::new(Code::Other, format!("{} is not a valid path.", one_line(path, 100))));
        }
        let traced = files::trace(&self.workspaces[0].root, &files::expand_home(Path::new(path)), follow_last);
        let (real, links) = traced.map_err(|error| Error::io(path, error))?;
        // A link with a hidden name is hidden, wherever it leads.
        for link in links {
            if let Some(place) = self.workspaces.iter().find_map(|workspace| workspace.place_of(&link)) {
                self.check_name(&place, link.is_dir())?;
            }
        }
        self.workspaces.iter().find_map(|workspace| workspace.place_of(&real)).ok_or_else(|| {
            let roots: Vec<_> = self.workspaces.iter().map(|workspace| workspace.root.to_string_lossy()).collect();
            Error::new(
                Code::Denied,
                format!("{path} leads outside the workspace. Use a path inside {}.", roots.join(" or ")),
            )
        })
    }

    /// The place that `path` names if there is no link on the way.
    fn by_spelling(&self, path: &str) -> Option<Place> {
        let (workspace, relative) = match path.starts_with('/') {
            true => self
                .workspaces
                .iter()
                .find_map(|each| Some((each, Path::new(path).strip_prefix(&each.root).ok()?.to_str()?)))?,
            false => (&self.workspaces[0], path.strip_prefix("./").unwrap_or(path)),
        };
        let plain =
            relative.len() <= MAX_PATH && relative.split('/').all(|name| !matches!(name, "" | "." | ".." | "~"));
        plain.then(|| workspace.place(relative))
    }

    /// Opens a regular file.
    pub(crate) fn open(&mut self, path: &str) -> Result<(Place, File, Metadata)> {
        // Most paths hold no link, and opening proves that in one system call.
        if let Some(place) = self.by_spelling(path)
            && let Ok((file, meta)) = self.open_place(&place)
        {
            return Ok((place, file, meta));
        }
        let place = self.resolve(path, true)?;
        self.open_place(&place).map(|(file, meta)| (place, file, meta))
    }

    pub(crate) fn open_place(&mut self, place: &Place) -> Result<(File, Metadata)> {
        let secrecy = self.secrecy(place, false)?;
        let opened = (secrecy != Secrecy::Hidden).then(|| place.open().and_then(|file| Ok((file.metadata()?, file))));
        match (secrecy, opened) {
            (Secrecy::Visible, Some(Err(error))) => Err(place.error(error)),
            (Secrecy::Visible, Some(Ok((meta, file)))) => match Kind::of(&meta) {
                Kind::File => Ok((file, meta)),
                Kind::Folder => Err(Error::new(Code::WrongKind, format!("{place} is a folder, not a file."))),
                _ => Err(Error::new(
                    Code::WrongKind,
                    format!("{place} is a FIFO, socket or device, not a regular file."),
                )),
            },
            (_, Some(Ok((meta, file)))) if is_public(place, &file, &meta) => Ok((file, meta)),
            _ => Err(hidden(place)),
        }
    }

    /// Opens a folder.
    pub(crate) fn open_folder(&mut self, place: &Place) -> Result<File> {
        self.metadata(place)?;
        Ok(place.open_folder().map_err(|error| place.error(error))?.into_std_file())
    }

    /// What is at a place, without following a link there.
    pub(crate) fn metadata(&mut self, place: &Place) -> Result<Metadata> {
        match place.metadata() {
            Ok(meta) if self.shows(place, Kind::of(&meta))? => Ok(meta),
            Ok(meta) => self.secrecy(place, meta.is_dir()).and(Err(hidden(place))),
            // The answer must not tell whether a hidden file exists.
            Err(error) => self.check_name(place, false).and(Err(place.error(error))),
        }
    }

    /// A folder's visible entries, sorted by name.
    pub(crate) fn entries(&mut self, folder: &Place) -> Result<Vec<(String, Kind)>> {
        self.metadata(folder)?;
        let mut entries = all_entries(folder)?;
        self.keep_visible(folder, &mut entries).map(|_| entries)
    }

    /// Returns whether any may be hidden today and not tomorrow, as that depends on what is committed.
    fn keep_visible(&mut self, folder: &Place, entries: &mut Vec<(String, Kind)>) -> Result<bool> {
        let (inherited, mut has_suspects) = (self.inherited(folder.workspace, &folder.path)?, false);
        let mut place = folder.join("");
        let start = place.path.len();
        entries.retain(|(name, kind)| {
            place.path.replace_range(start.., name);
            let secrecy = folder.workspace.hidden.judge(&inherited, &place.path, *kind == Kind::Folder);
            has_suspects |= secrecy == Secrecy::Suspect;
            self.reaches(&place.path, *kind == Kind::Folder) && is_shown(&place, *kind, secrecy)
        });
        Ok(has_suspects)
    }

    /// Has the feed follow a folder, and lists it. A link on the way is refused.
    pub(crate) fn watch(&mut self, path: &str) -> Result<Watch> {
        let folder = self.by_spelling(path.trim_end_matches('/')).map_or_else(|| self.resolve(path, true), Ok)?;
        if !self.shows(&folder, Kind::Folder)? {
            return Err(hidden(&folder));
        }
        let (is_watched, failed) = (folder.workspace.feed.lock().watch(&folder), |error| folder.error(error));
        let opened = folder.open_folder().map_err(failed)?;
        let (mut entries, mut has_links) = (entries_in(&opened).map_err(failed)?, false);
        let has_suspects = self.keep_visible(&folder, &mut entries)?;
        let stamped = |(name, kind): (String, Kind)| {
            let stat = (kind == Kind::File).then(|| stat_in(&opened, &name).ok()).flatten();
            // A write through another name is an event only in that name's folder.
            has_links |= stat.is_some_and(|stat| stat.st_nlink > 1);
            (name, kind, stat.as_ref().map(Stamp::of_stat))
        };
        let entries = entries.into_iter().map(stamped).collect();
        Ok(Watch { entries, is_watched: is_watched && !has_suspects && !has_links })
    }

    /// The next cursor. If all that has changed is known: the visible folders that were touched, and those that were replaced.
    pub(crate) fn since(&mut self, path: &str, cursor: Option<u64>) -> Result<(u64, Option<[Vec<String>; 2]>)> {
        let workspace = self.resolve(path, true)?.workspace;
        workspace.check_unmoved()?;
        let (cursor, changes) = workspace.feed.lock().since(workspace, cursor);
        // What was renamed to a hidden name may have been read under its old one.
        let mut is_now_hidden =
            |it: &Changed| it.is_moved_in && self.check_name(&workspace.place(&it.path), it.is_folder).is_err();
        let Some(changes) = changes.filter(|all| !all.iter().any(&mut is_now_hidden)) else {
            return Ok((cursor, None));
        };
        let touched: BTreeSet<_> =
            changes.iter().map(|it| it.path.rsplit_once('/').map_or("", |(folder, _)| folder)).collect();
        let replaced = changes.iter().filter(|it| it.is_folder).map(|it| it.path.as_str()).collect();
        let mut is_visible = |path: &&str| self.shows(&workspace.place(*path), Kind::Folder).unwrap_or(false);
        Ok((
            cursor,
            Some(
                [touched, replaced].map(|paths| paths.into_iter().filter(&mut is_visible).map(String::from).collect()),
            ),
        ))
    }

    pub(crate) fn shows(&mut self, place: &Place, kind: Kind) -> Result<bool> {
        Ok(self.reaches(&place.path, kind == Kind::Folder)
            && is_shown(place, kind, self.secrecy(place, kind == Kind::Folder)?))
    }

    /// Refuses a name that could be hidden, whatever is there.
    pub(super) fn check_name(&mut self, place: &Place, is_folder: bool) -> Result<()> {
        if self.secrecy(place, is_folder)? == Secrecy::Visible { Ok(()) } else { Err(hidden(place)) }
    }

    pub(super) fn secrecy(&mut self, place: &Place, is_folder: bool) -> Result<Secrecy> {
        if !place.path.is_empty() && !self.reaches(&place.path, is_folder) {
            return Err(Error::new(
                Code::Denied,
                format!("{place} is outside the folders that this plugin was granted."),
            ));
        }
        let inherited = self.inherited(place.workspace, place.split().0)?;
        Ok(if place.path.is_empty() {
            Secrecy::Visible
        } else {
            place.workspace.hidden.judge(&inherited, &place.path, is_folder)
        })
    }

    fn inherited(&mut self, workspace: &Workspace, folder: &str) -> Result<Arc<Inherited>> {
        let index = self.workspaces.iter().position(|each| std::ptr::eq(each, workspace)).unwrap_or(0);
        let known = &mut self.folders[index];
        if let Some(inherited) = known.get(folder) {
            return Ok(inherited.clone());
        }
        if known.is_empty() {
            workspace.check_unmoved()?;
            known.insert(String::new(), Arc::new(workspace.hidden.at_root()?));
        }
        let mut inherited = known[""].clone();
        let ends = folder.match_indices('/').map(|(at, _)| at).chain([folder.len()]);
        for path in ends.map(|end| &folder[..end]) {
            if !known.contains_key(path) {
                known.insert(path.into(), Arc::new(workspace.hidden.enter(&inherited, path)?));
            }
            inherited = known[path].clone();
        }
        Ok(inherited)
    }
}

pub(super) fn all_entries(folder: &Place) -> Result<Vec<(String, Kind)>> {
    folder.open_folder().and_then(|opened| entries_in(&opened)).map_err(|error| folder.error(error))
}

pub(super) fn is_shown(place: &Place, kind: Kind, secrecy: Secrecy) -> bool {
    match (secrecy, kind) {
        (Secrecy::Visible, _) => true,
        (Secrecy::Suspect, Kind::Folder) => is_committed(place, None),
        (Secrecy::Suspect, Kind::File) => {
            place.open().is_ok_and(|file| file.metadata().is_ok_and(|meta| is_public(place, &file, &meta)))
        }
        _ => false,
    }
}

/// Whether a file on the default list holds nothing secret after all.
fn is_public(place: &Place, file: &File, meta: &Metadata) -> bool {
    let bytes = (meta.is_file() && meta.len() <= MAX_PUBLIC_SIZE).then(|| read_at(file, 0, meta.len() as usize + 1));
    matches!(bytes, Some(Ok(bytes)) if is_certificate_bundle(place.split().1, &bytes) || is_committed(place, Some(&bytes)))
}

fn is_committed(place: &Place, bytes: Option<&[u8]>) -> bool {
    place.workspace.repository.as_ref().is_some_and(|repository| repository.has_committed(&place.absolute(), bytes))
}

pub(super) fn hidden(place: &Place) -> Error {
    Error::new(Code::Denied, format!("{place} is hidden, as it may hold secrets. Only the user can change that."))
}

//! The source files under a folder, as a tree of hashes. Two snapshots share what did not change,
//! and the next one reads only what the feed names.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use ignore::gitignore::Gitignore;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::hidden::STAGED_PREFIX;
use super::place::{entries_in, stat_in};
use super::sources::{self, GITIGNORE, Sources};
use super::{Code, Error, Kind, Place, Result, View, hash_file};
use crate::files::{self, Stamp};

const MAX_DEPTH: usize = 200;

/// A name, what is there, and its SHA-256. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "(String, Form, String)", into = "(String, Form, String)")]
pub(crate) struct Entry {
    pub name: String,
    pub form: Form,
    pub sha256: String,
    /// None if it must be read again.
    stamp: Option<Stamp>,
    /// None for a folder that was loaded from its listing.
    pub folder: Option<Arc<Folder>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Form {
    File,
    Program,
    Link,
    Folder,
    /// No tool can change one, so its being there is what counts. Its hash would let it be guessed.
    Hidden,
    /// Not a regular file, or not readable.
    Other,
}

#[derive(Default)]
pub(crate) struct Folder {
    pub sha256: String,
    /// Sorted by name. Folders with no source in them are here, but not in the listing.
    entries: Vec<Entry>,
    ignores: Option<(Vec<u8>, Arc<Gitignore>)>,
    /// The feed covers it, and all below it.
    is_watched: bool,
}

/// A path that differs between two snapshots.
pub(crate) struct Difference {
    pub path: String,
    pub before: Option<(Form, String)>,
    pub after: Option<(Form, String)>,
}

impl Difference {
    pub(crate) fn is_hidden(&self) -> bool {
        self.before.iter().chain(&self.after).any(|(form, _)| *form == Form::Hidden)
    }
}

/// The latest snapshot of one folder.
#[derive(Default)]
pub(crate) struct Snapshots {
    latest: Option<(Arc<Folder>, Sources, u64)>,
}

impl From<(String, Form, String)> for Entry {
    fn from((name, form, sha256): (String, Form, String)) -> Self {
        Self { name, form, sha256, stamp: None, folder: None }
    }
}

impl From<Entry> for (String, Form, String) {
    fn from(entry: Entry) -> Self {
        (entry.name, entry.form, entry.sha256)
    }
}

impl Folder {
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.form != Form::Folder || !entry.sha256.is_empty())
    }

    /// The text whose hash names the folder.
    pub(crate) fn listing(&self) -> String {
        serde_json::to_string(&self.entries().collect::<Vec<_>>()).expect("entries are plain data")
    }

    pub(crate) fn from_listing(listing: &str) -> serde_json::Result<Self> {
        Ok(Self {
            entries: serde_json::from_str(listing)?,
            sha256: files::sha256(listing.as_bytes()),
            ..Self::default()
        })
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok().map(|at| &self.entries[at])
    }

    /// Every file that differs, in order. `load` fetches a folder that is not in memory.
    pub(crate) fn differences<E>(
        &self,
        after: &Self,
        load: &mut dyn FnMut(&str) -> std::result::Result<Self, E>,
    ) -> std::result::Result<Vec<Difference>, E> {
        let names: BTreeSet<_> = self.entries().chain(after.entries()).map(|entry| &entry.name).collect();
        let mut found = Vec::new();
        for name in names {
            let sides = [self, after].map(|side| side.get(name));
            let [old, new] = sides.map(|entry| entry.map(|entry| (entry.form, &entry.sha256)));
            if old == new {
                continue;
            }
            let [before, after] =
                [old, new].map(|side| side.filter(|it| it.0 != Form::Folder).map(|(form, it)| (form, it.clone())));
            found.extend((before != after).then(|| Difference { path: name.clone(), before, after }));
            let [before, after] = sides.map(|entry| match entry.filter(|entry| entry.form == Form::Folder) {
                Some(entry) => entry.folder.clone().map_or_else(|| load(&entry.sha256).map(Arc::new), Ok),
                None => Ok(Arc::default()),
            });
            let below = before?.differences(&*after?, load)?;
            found.extend(below.into_iter().map(|it| Difference { path: format!("{name}/{}", it.path), ..it }));
        }
        Ok(found)
    }
}

impl Snapshots {
    pub(crate) fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    /// The tree as it is now. `thorough`: look at every file, as the feed misses a write through a
    /// hard link in another folder, or through a mapping that is still open.
    pub(crate) fn take(&mut self, view: View, top: &Place, sources: Sources, thorough: bool) -> Result<Arc<Folder>> {
        let workspace = top.workspace;
        workspace.check_unmoved()?;
        let known = self.latest.as_ref().filter(|(_, earlier, _)| !thorough && *earlier == sources);
        let (cursor, changes) = workspace.feed.lock().since(workspace, known.map(|&(.., cursor)| cursor));

        let (mut changed, mut replaced) = (BTreeSet::new(), BTreeSet::new());
        for change in changes.iter().flatten() {
            changed.insert(change.path.clone());
            replaced.extend(change.is_folder.then(|| change.path.clone()));
        }
        let is_stale = changes.is_none() || replaced.iter().any(|it| std::path::Path::new(&top.path).starts_with(it));
        let earlier = self.latest.as_ref().map(|(folder, ..)| folder);
        let mut reader = Reader { view, top, sources: &sources, changed, replaced };
        let folder = match earlier {
            Some(earlier) if !is_stale && reader.is_current(top, earlier) => earlier.clone(),
            _ => reader.folder(top, earlier.map(|it| &**it), is_stale, sources.ignores(top), 0)?,
        };
        self.latest = Some((folder.clone(), sources, cursor));
        Ok(folder)
    }
}

struct Reader<'a> {
    view: View,
    top: &'a Place,
    sources: &'a Sources,
    changed: BTreeSet<String>,
    replaced: BTreeSet<String>,
}

impl Reader<'_> {
    fn is_current(&self, place: &Place, earlier: &Folder) -> bool {
        let prefix = place.join("").path;
        let next = self.changed.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded)).next();
        earlier.is_watched && next.is_none_or(|path| !path.starts_with(&prefix))
    }

    /// `is_stale`: nothing below can be taken from `earlier` without a look.
    fn folder(
        &mut self,
        place: &Place,
        earlier: Option<&Folder>,
        mut is_stale: bool,
        mut ignores: sources::Ignores,
        depth: usize,
    ) -> Result<Arc<Folder>> {
        if depth > MAX_DEPTH {
            return Err(Error::new(Code::TooLarge, format!("{place} is more than {MAX_DEPTH} folders deep.")));
        }
        let mut folder = Folder { is_watched: place.workspace.feed.lock().watch(place), ..Folder::default() };
        let opened = place.open_folder().map_err(|error| place.error(error))?;
        let (names, earlier_ignores) =
            (entries_in(&opened).map_err(|error| place.error(error))?, earlier.and_then(|it| it.ignores.as_ref()));
        if depth > 0 && names.iter().any(|(name, _)| name == ".git") {
            ignores = Sources::by_products(place);
        }
        if names.contains(&(GITIGNORE.into(), Kind::File)) {
            let bytes = sources::read_gitignore(place).unwrap_or_default();
            let known = earlier_ignores.filter(|(earlier, _)| *earlier == bytes).cloned();
            folder.ignores = known.or_else(|| Some((bytes.clone(), sources::compile(&place.absolute(), &bytes))));
        }
        is_stale |= earlier_ignores.map(|it| &it.0) != folder.ignores.as_ref().map(|it| &it.0)
            || self.changed.contains(&place.join(".git").path);
        ignores.add(folder.ignores.as_ref().map(|(_, patterns)| patterns.clone()));

        for (name, kind) in names {
            let (inner, before) = (place.join(&name), earlier.and_then(|it| it.get(&name)));
            if name == ".git" || name.starts_with(STAGED_PREFIX) || place.workspace.hidden.is_private(&inner.absolute())
            {
                continue;
            }
            let Some(inner_ignores) = self.sources.admit(self.top, &inner, kind == Kind::Folder, &ignores) else {
                continue;
            };
            let mut entry = Entry::from((name, Form::Other, String::new()));
            match kind {
                _ if !self.view.shows(&inner, kind)? => {
                    entry.form = Form::Hidden;
                    entry.sha256.extend(self.sources.names(self.top, &inner).then(|| by_metadata(&inner.absolute())));
                }
                // Its name is not UTF-8, so it is not a place.
                Kind::Other if entry.name.contains(char::REPLACEMENT_CHARACTER) => {
                    let all = place.absolute().read_dir().map_err(|error| place.error(error))?.flatten();
                    entry.sha256.extend(
                        all.filter(|it| it.file_name().to_string_lossy() == entry.name)
                            .map(|it| by_metadata(&it.path())),
                    );
                    folder.is_watched = false;
                }
                Kind::Folder => {
                    let is_stale = is_stale || self.replaced.contains(&inner.path);
                    let below = match before.and_then(|it| it.folder.as_ref()) {
                        Some(before) if !is_stale && self.is_current(&inner, before) => Ok(before.clone()),
                        before => self.folder(&inner, before.map(|it| &**it), is_stale, inner_ignores, depth + 1),
                    };
                    match below {
                        Ok(below) => {
                            folder.is_watched &= below.is_watched;
                            entry.sha256.extend(below.entries().next().map(|_| below.sha256.as_str()));
                            (entry.form, entry.folder) = (Form::Folder, Some(below));
                        }
                        Err(error) if error.code == Code::NotFound => continue,
                        Err(error) if inner.open_folder().is_ok() => return Err(error),
                        Err(_) => {}
                    }
                }
                _ => match entry.read(&inner, stat_in(&opened, &entry.name), before) {
                    Err(error) if files::is_absent(&error) => continue,
                    Err(error) if error.kind() != std::io::ErrorKind::PermissionDenied && kind != Kind::Other => {
                        return Err(inner.error(error));
                    }
                    _ => {}
                },
            }
            folder.entries.push(entry);
        }
        let is_same =
            |earlier: &&Folder| earlier.entries().map(Entry::content).eq(folder.entries().map(Entry::content));
        folder.sha256 =
            earlier.filter(is_same).map_or_else(|| files::sha256(folder.listing().as_bytes()), |it| it.sha256.clone());
        Ok(Arc::new(folder))
    }
}

impl Entry {
    fn content(&self) -> (&str, Form, &str) {
        (&self.name, self.form, &self.sha256)
    }

    fn read(&mut self, place: &Place, stat: std::io::Result<Stat>, before: Option<&Self>) -> std::io::Result<()> {
        let stat = stat?;
        let stamp = Stamp::of_stat(&stat);
        self.stamp = stamp.settled();
        (self.form, self.sha256) = match (before, FileType::from_raw_mode(stat.st_mode)) {
            (Some(before), _) if self.stamp.is_some() && before.stamp == self.stamp => {
                (before.form, before.sha256.clone())
            }
            (_, FileType::RegularFile) => {
                let form = if stat.st_mode & 0o100 == 0 { Form::File } else { Form::Program };
                (form, hash_file(&place.open()?, stamp.size)?)
            }
            (_, FileType::Symlink) => {
                (Form::Link, files::sha256(place.absolute().read_link()?.as_os_str().as_encoded_bytes()))
            }
            _ => (Form::Other, String::new()),
        };
        Ok(())
    }
}

/// A hash that changes when anything at or below a path is written, made without reading any of it.
fn by_metadata(path: &std::path::Path) -> String {
    let stamp = |path: &std::path::Path| format!("{:?}", path.symlink_metadata().ok().map(|meta| Stamp::of(&meta)));
    let below = ignore::WalkBuilder::new(path).standard_filters(false).sort_by_file_name(Ord::cmp).build();
    let below = below.take_while(|_| !path.is_symlink()).flatten().map(|entry| stamp(entry.path()));
    files::sha256(below.fold(stamp(path), |all, one| all + &one).as_bytes())
}

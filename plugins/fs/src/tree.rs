//! The workspaces' folders as they were last listed. A walk lists again only those that the feed
//! has named, or cannot vouch for.

use std::ops::ControlFlow;
use std::rc::Rc;

use mitten_sdk::Result;
use mitten_sdk::feed::{self, Stamped};
use mitten_sdk::workspace::{self, Kind};

use crate::ignores::Rules;
use crate::selection::{Selection, Skipped};

#[derive(Default)]
pub(crate) struct Trees {
    roots: Vec<Root>,
    /// The feed could not say what changed, as when files become hidden. The index must look for them.
    pub lost_track: bool,
}

struct Root {
    /// What its paths start with: nothing in the default workspace.
    prefix: String,
    cursor: Option<u64>,
    outer: Vec<Rc<Rules>>,
    folder: Folder,
}

#[derive(Default)]
struct Folder {
    /// Sorted by name.
    entries: Vec<Entry>,
    /// Its own ignore files, weakest first.
    rules: Vec<Rc<Rules>>,
    /// It need not be listed again.
    is_current: bool,
}

pub(crate) struct Entry {
    pub name: Box<str>,
    pub kind: Kind,
    pub size: u64,
    /// 0 if this version cannot be told from the next.
    pub stamp: u64,
    /// Where the index last had it.
    pub hint: u32,
    is_ignored: bool,
    folder: Option<Box<Folder>>,
}

/// Takes the path of an entry's folder, which is empty or ends with a slash, and the entry.
pub(crate) trait Visit: FnMut(&str, &mut Entry) -> ControlFlow<()> {}

impl<T: FnMut(&str, &mut Entry) -> ControlFlow<()>> Visit for T {}

impl Trees {
    /// Visits each entry down to `depth` levels, in the order of names. Folders that the selection
    /// rules out are passed over, and it is for the visitor to ask about a file.
    pub(crate) fn walk(&mut self, selection: &Selection, depth: usize, visit: &mut impl Visit) -> Result<Skipped> {
        let top = &selection.top;
        if top.kind != Kind::Folder {
            let (folder, name) = top.path.split_at(top.path.rfind('/').map_or(0, |at| at + 1));
            let _ =
                visit(folder, &mut Entry::new(Stamped { name: name.into(), kind: top.kind, size: top.size, stamp: 0 }));
            return Ok(Skipped::default());
        }
        let at = self.roots().iter().rposition(|root| selection.folder.starts_with(&root.prefix)).unwrap_or(0);
        let root = &mut self.roots[at];
        self.lost_track |= !root.catch_up()?;
        let mut walk = Walk {
            selection,
            visit,
            path: root.prefix.clone(),
            root: root.prefix.len(),
            rules: root.outer.clone(),
            skipped: Skipped::default(),
        };
        walk.toward(&mut root.folder, &selection.folder[root.prefix.len()..], depth, true)?;
        Ok(walk.skipped)
    }

    fn roots(&mut self) -> &mut [Root] {
        if self.roots.is_empty() {
            let prefixes = workspace::roots()
                .into_iter()
                .enumerate()
                .map(|(at, root)| if at == 0 { String::new() } else { root + "/" });
            self.roots.extend(prefixes.map(|prefix| Root {
                prefix,
                cursor: None,
                outer: Vec::new(),
                folder: Folder::default(),
            }));
        }
        &mut self.roots
    }

    /// The top of each workspace.
    pub(crate) fn tops(&mut self) -> Vec<String> {
        self.roots().iter().map(|root| root.prefix.clone()).collect()
    }

    /// The next walk lists every folder again.
    pub(crate) fn distrust(&mut self) {
        self.roots.iter_mut().for_each(|root| root.folder.distrust());
    }
}

impl Root {
    /// Returns whether the feed knew all that has changed.
    fn catch_up(&mut self) -> Result<bool> {
        let (news, outer) = (feed::since(&self.prefix, self.cursor)?, Rules::outside(&self.prefix, &self.outer)?);
        if !news.complete || outer != self.outer {
            self.folder.distrust();
        }
        (self.cursor, self.outer) = (Some(news.cursor), outer);
        news.replaced.iter().for_each(|path| self.folder.find(path).into_iter().for_each(Folder::distrust));
        news.touched.iter().for_each(|path| self.folder.find(path).into_iter().for_each(|it| it.is_current = false));
        Ok(news.complete)
    }
}

impl Folder {
    fn entry(&mut self, name: &str) -> Option<&mut Entry> {
        self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok().map(|at| &mut self.entries[at])
    }

    fn find(&mut self, path: &str) -> Option<&mut Self> {
        path.split_terminator('/').try_fold(self, |folder, name| folder.entry(name)?.folder.as_deref_mut())
    }

    fn distrust(&mut self) {
        self.is_current = false;
        self.entries.iter_mut().filter_map(|entry| entry.folder.as_deref_mut()).for_each(Self::distrust);
    }
}

impl Entry {
    fn new(Stamped { name, kind, size, stamp }: Stamped) -> Self {
        Self { name: name.into(), kind, size, stamp, hint: 0, is_ignored: false, folder: None }
    }
}

struct Walk<'a, V> {
    selection: &'a Selection,
    visit: &'a mut V,
    /// Of the folder that it is in.
    path: String,
    /// How much of that is the workspace's.
    root: usize,
    /// Weakest first.
    rules: Vec<Rc<Rules>>,
    skipped: Skipped,
}

impl<V: Visit> Walk<'_, V> {
    /// Goes down `rest`, taking up the rules on the way, and walks from there.
    /// `is_kept`: the folder is not ignored, and so is worth a watch and memory.
    fn toward(&mut self, folder: &mut Folder, rest: &str, depth: usize, is_kept: bool) -> Result<()> {
        let Some((name, rest)) = rest.split_once('/') else { return self.below(folder, depth, is_kept).map(drop) };
        self.enter(folder, is_kept)?;
        self.path.extend([name, "/"]);
        match folder.entry(name).filter(|entry| is_kept && !entry.is_ignored) {
            Some(entry) => self.toward(entry.folder.get_or_insert_default(), rest, depth, true),
            None => self.toward(&mut Folder::default(), rest, depth, false),
        }
    }

    fn below(&mut self, folder: &mut Folder, depth: usize, is_kept: bool) -> Result<ControlFlow<()>> {
        let (inherited, length, selection) = (self.rules.len(), self.path.len(), self.selection);
        self.enter(folder, is_kept)?;
        for entry in &mut folder.entries {
            let is_folder = entry.kind == Kind::Folder;
            if entry.is_ignored && !selection.include_ignored {
                self.skipped.ignored.add_if(
                    selection.wants(&self.path, &entry.name, is_folder),
                    &self.path,
                    &entry.name,
                );
                continue;
            }
            if is_folder && !selection.wants(&self.path, &entry.name, true) {
                continue;
            }
            if (self.visit)(&self.path, entry).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            if is_folder && depth > 1 {
                self.path.extend([&entry.name, "/"]);
                let walked = match is_kept && !entry.is_ignored {
                    true => self.below(entry.folder.get_or_insert_default(), depth - 1, true),
                    false => self.below(&mut Folder::default(), depth - 1, false),
                };
                self.path.truncate(length);
                match walked {
                    Ok(ControlFlow::Break(())) => return walked,
                    Ok(_) => {}
                    Err(_) => self.skipped.unreadable.add_if(true, &self.path, &entry.name),
                }
            }
        }
        self.rules.truncate(inherited);
        Ok(ControlFlow::Continue(()))
    }

    /// Brings a folder up to date, and takes up its rules.
    fn enter(&mut self, folder: &mut Folder, is_kept: bool) -> Result<()> {
        if folder.is_current {
            self.rules.extend(folder.rules.iter().cloned());
            return Ok(());
        }
        let listing = if is_kept { feed::watch(&self.path)? } else { unwatched(&self.path)? };
        let has = |name: &str| listing.entries.iter().any(|entry| entry.name == name);
        let is_repository = has(".git") && self.path.len() > self.root;
        let rules = Rules::inside(&self.path, is_repository, has(".gitignore"), &folder.rules);
        if rules != folder.rules {
            folder.distrust();
        }
        self.rules.extend(rules.iter().cloned());
        // A repository's own exclude file is where no watch is. A file with no stamp yet will have one soon.
        let is_current = listing.watched
            && !is_repository
            && listing.entries.iter().all(|it| it.kind != Kind::File || it.stamp != 0);
        let (length, listed) = (self.path.len(), listing.entries.into_iter().filter(|entry| entry.name != ".git"));
        let mut entries = Vec::with_capacity(listed.size_hint().1.unwrap_or(0));
        for mut entry in listed.map(Entry::new) {
            self.path += &entry.name;
            entry.is_ignored = Rules::ignore(&self.rules, &self.path, entry.kind == Kind::Folder);
            self.path.truncate(length);
            if let Some(earlier) = folder.entry(&entry.name).filter(|it| it.kind == entry.kind && !entry.is_ignored) {
                (entry.hint, entry.folder) = (earlier.hint, earlier.folder.take());
            }
            entries.push(entry);
        }
        *folder = Folder { entries, rules, is_current };
        Ok(())
    }
}

fn unwatched(path: &str) -> Result<feed::Listing> {
    let entries =
        workspace::entries(path)?.into_iter().map(|it| Stamped { name: it.name, kind: it.kind, size: 0, stamp: 0 });
    Ok(feed::Listing { entries: entries.collect(), watched: false })
}

//! Everything in a workspace that is hidden or protected. A command needs the whole list before it
//! starts, so the tree is walked once and then only where it changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::hidden::{IGNORE_FILE, Inherited, Secrecy};
use super::view::is_shown;
use super::watcher::{Change, Watched, Watcher};
use super::{Kind, Place, Workspace, protected};
use crate::files::{self, Stamp};

/// What a package manager leaves in `node_modules` when it has filled it.
const INSTALL_MARKS: [&str; 4] = [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];

const PACKAGE_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "vendor"];

pub(crate) struct Survey {
    workspace: &'static Workspace,
    watcher: Watcher,
    folders: BTreeMap<PathBuf, Folder>,
    /// The few folders that hold anything of note.
    marked: BTreeMap<PathBuf, Marks>,
    /// The folders with no watch, as they last were. None if that is too recent to rely on.
    unwatched: BTreeMap<PathBuf, Option<Stamp>>,
    /// Each `.mittenignore`. Its content can change with no event.
    rules: BTreeMap<PathBuf, Option<Stamp>>,
    /// Files on the default list that were found to be public.
    public: HashMap<PathBuf, Stamp>,
}

#[derive(Clone)]
struct Folder {
    inherited: Arc<Inherited>,
    watch: Option<i32>,
    /// It is, or is in, a tree of installed packages. Those are public and hold test keys, and a
    /// package manager must be able to delete them, which a mask would prevent.
    installed: bool,
    /// It is, or is in, a hidden folder. A repository there could still run code.
    concealed: bool,
}

#[derive(Default, PartialEq)]
struct Marks {
    secret: Vec<(OsString, Kind, Secrecy)>,
    has_protected_name: bool,
    is_git_folder: bool,
    is_unreadable: bool,
    problem: Option<String>,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub hidden: Vec<PathBuf>,
    /// Folders that hold a protected name.
    pub folders: Vec<PathBuf>,
    /// Those that are not named `.git`.
    pub git_folders: Vec<PathBuf>,
    /// Folders that could not be listed. They count as hidden too.
    pub unlisted: Vec<PathBuf>,
    /// Why the list of hidden files cannot be trusted.
    pub problem: Option<String>,
}

impl Survey {
    pub(crate) fn new(workspace: &'static Workspace) -> Self {
        let (folders, marked, unwatched, public) = Default::default();
        let rules = workspace
            .hidden
            .outer_files()
            .map(|file| (Stamp::at(&file), file))
            .map(|(stamp, file)| (file, stamp))
            .collect();
        let mut survey =
            Self { workspace, watcher: Watcher::new(Watched::Names), folders, marked, unwatched, rules, public };
        survey.scan(workspace.root.clone());
        survey
    }

    /// Adds what is there now.
    pub(crate) fn add_to(&mut self, findings: &mut Findings) {
        self.refresh();
        findings.problem = findings.problem.take().or(self.workspace.check_unmoved().err().map(|error| error.message));
        for (folder, marks) in &self.marked {
            for &(ref name, kind, secrecy) in &marks.secret {
                let path = folder.join(name);
                let stamp = (secrecy == Secrecy::Suspect && kind == Kind::File).then(|| Stamp::at(&path)).flatten();
                match stamp {
                    Some(stamp) if self.public.get(&path) == Some(&stamp) => {}
                    Some(stamp) if is_shown(&self.place(&path), kind, secrecy) => _ = self.public.insert(path, stamp),
                    _ => findings.hidden.push(path),
                }
            }
            findings.hidden.extend(marks.is_unreadable.then(|| folder.clone()));
            findings.unlisted.extend(marks.is_unreadable.then(|| folder.clone()));
            findings.folders.extend(marks.has_protected_name.then(|| folder.clone()));
            findings.git_folders.extend(marks.is_git_folder.then(|| folder.clone()));
            findings.problem = findings.problem.take().or(marks.problem.clone());
        }
    }

    fn place(&self, path: &Path) -> Place {
        self.workspace.place(path.strip_prefix(&self.workspace.root).unwrap_or(path).to_string_lossy())
    }

    fn refresh(&mut self) {
        let changes =
            self.watcher.changes().filter(|_| self.rules.iter().all(|(file, stamp)| Stamp::at(file) == *stamp));
        let Some(changes) = changes else { return *self = Self::new(self.workspace) };
        let has_changed =
            |(folder, stamp): &(&PathBuf, &Option<Stamp>)| stamp.is_none() || Stamp::at(folder) != **stamp;
        let mut changed: BTreeSet<_> =
            self.unwatched.iter().filter(has_changed).map(|(folder, _)| folder.clone()).collect();
        for Change { path, is_folder, .. } in changes {
            self.forget(&path, |_| is_folder);
            changed.extend(path.parent().map(PathBuf::from));
        }
        for folder in changed {
            if self.folders.contains_key(&folder) {
                self.scan(folder);
            }
        }
    }

    /// Drops what is known at and below `top`, where `goes` says so.
    fn forget(&mut self, top: &Path, goes: impl Fn(&Path) -> bool) {
        let below = self.folders.range::<Path, _>((std::ops::Bound::Included(top), std::ops::Bound::Unbounded));
        for path in below
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(top))
            .filter(|path| goes(path))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.folders.remove(&path).and_then(|folder| folder.watch).inspect(|&watch| self.watcher.forget(watch));
            self.marked.remove(&path);
            self.unwatched.remove(&path);
            self.rules.remove(&path.join(IGNORE_FILE));
        }
    }

    /// Reads a folder, and each below it that is not yet known.
    fn scan(&mut self, top: PathBuf) {
        let mut waiting = vec![top];
        while let Some(path) = waiting.pop() {
            let earlier = self.folders.get(&path).cloned();
            let (folder, inner) = self.read(&path, earlier.as_ref().and_then(|earlier| earlier.watch));
            if let Some(earlier) = earlier {
                let is_same = earlier.installed == folder.installed
                    && earlier.inherited.rule_files() == folder.inherited.rule_files();
                // A watch has already told of each folder that went.
                if !is_same || folder.watch.is_none() {
                    self.forget(&path, |below| {
                        below != path && !(is_same && below.ancestors().any(|it| inner.contains(it)))
                    });
                }
            }
            self.folders.insert(path, folder);
            waiting.extend(inner.into_iter().filter(|inner| !self.folders.contains_key(inner)));
        }
    }

    /// The folder, and the folders in it that are worth entering.
    fn read(&mut self, path: &Path, watch: Option<i32>) -> (Folder, BTreeSet<PathBuf>) {
        let (rules, place, mut marks) = (&self.workspace.hidden, self.place(path), Marks::default());
        let parent = path.parent().and_then(|parent| self.folders.get(parent)).filter(|_| !place.path.is_empty());
        // Watches and stamps come first, so that a change while we read is seen next time. A folder
        // can be swapped unseen in a parent that has no watch, so it must keep to stamps too.
        let watch = watch
            .or_else(|| parent.is_none_or(|parent| parent.watch.is_some()).then(|| self.watcher.watch(path)).flatten());
        let stamp = watch.is_none().then(|| Stamp::at(path)?.settled()).flatten();
        let listed = fs::read_dir(path).and_then(|entries| {
            entries.map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?)))).collect()
        });
        marks.is_unreadable = listed.as_ref().is_err_and(|error| !files::is_absent(error));
        let entries: Vec<(OsString, fs::FileType)> = listed.unwrap_or_default();
        let has = |name: &str| entries.iter().any(|(entry, _)| entry == name);
        if has(IGNORE_FILE) {
            self.rules.insert(path.join(IGNORE_FILE), Stamp::at(&path.join(IGNORE_FILE)));
        }
        let inherited = match parent {
            None => rules.at_root().map(Arc::new),
            Some(_) if marks.is_unreadable => Ok(Arc::default()),
            Some(parent) => rules.enter(&parent.inherited, &place.path).map(Arc::new),
        };
        let inherited = inherited.map_err(|error| marks.problem = Some(error.message)).unwrap_or_default();
        let ends_with =
            |ending: &str| entries.iter().any(|(name, _)| name.as_encoded_bytes().ends_with(ending.as_bytes()));
        let is_crate = |(name, _): &(OsString, _)| path.join(name).join(".cargo-checksum.json").exists();
        let installed = parent.is_some_and(|parent| parent.installed)
            || path.ends_with("node_modules") && INSTALL_MARKS.into_iter().any(has)
            || path.ends_with("site-packages") && ends_with(".dist-info")
            || path.ends_with("vendor") && (has("modules.txt") || has("autoload.php") || entries.iter().any(is_crate));
        let is_secret = |marks: &Marks| marks.secret.iter().any(|(name, ..)| path.ends_with(name));
        let concealed = parent.is_some_and(|parent| parent.concealed)
            || path.parent().and_then(|it| self.marked.get(it)).is_some_and(is_secret);
        // Packages ship editor settings that nothing obeys there. Git does obey a repository, wherever it is.
        let in_packages = place.path.split('/').any(|name| PACKAGE_FOLDERS.contains(&name));
        marks.is_git_folder = has("HEAD") && (has("objects") || has("commondir"));

        let mut inner = BTreeSet::new();
        for (name, kind) in &entries {
            let (text, kind) =
                (name.to_string_lossy(), Kind::from_tests(kind.is_file(), kind.is_dir(), kind.is_symlink()));
            let entry = place.join(&text);
            marks.has_protected_name |= name == ".git" || !in_packages && protected::is_top_name(&text);
            let is_folder = kind == Kind::Folder || kind == Kind::Symlink && path.join(name).is_dir();
            match rules.judge(&inherited, &entry.path, is_folder) {
                Secrecy::Visible => {}
                Secrecy::Suspect if installed || kind == Kind::Folder && is_shown(&entry, kind, Secrecy::Suspect) => {}
                // It holds what a tool wrote, and is about to be renamed.
                _ if concealed || text.starts_with(super::hidden::STAGED_PREFIX) => {}
                secrecy => marks.secret.push((name.clone(), kind, secrecy)),
            }
            inner.extend(
                (kind == Kind::Folder && name != ".git")
                    .then(|| path.join(name))
                    .filter(|inner| !rules.is_private(inner)),
            );
        }
        if watch.is_none() || marks.is_unreadable {
            self.unwatched.insert(path.into(), stamp.filter(|_| !marks.is_unreadable));
        } else {
            self.unwatched.remove(path);
        }
        if marks == Marks::default() {
            self.marked.remove(path)
        } else {
            self.marked.insert(path.into(), marks)
        };
        (Folder { inherited, watch, installed, concealed }, inner)
    }
}

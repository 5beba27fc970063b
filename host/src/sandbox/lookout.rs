//! Keeps watch over the protected paths. Those that exist are frozen for each command. A mount
//! cannot protect what does not exist yet, so whatever appears while commands run is set aside.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::set_aside::{self, Verdict};
use crate::files;
use crate::workspace::{Findings, Repository, Survey, Workspace, protected_in};

/// What in a git folder decides which programs git runs, or where it looks.
const IN_GIT_FOLDER: [&str; 6] =
    ["config", "config.worktree", "commondir", "gitdir", "hooks", "objects/info/alternates"];

pub(super) struct Lookout {
    workspaces: &'static [Workspace],
    surveys: Vec<Survey>,
    writable: Vec<PathBuf>,
    /// The protected paths that were there before the running commands began.
    known: HashSet<PathBuf>,
    /// What git's settings then named, whether it existed or not.
    configured: Vec<PathBuf>,
    /// Made by a command and found harmless, such as the settings of a fresh clone. Commands may
    /// go on changing them, and delete them, for as long as they stay harmless.
    adopted: HashSet<PathBuf>,
    memory: PathBuf,
    /// The folders that could not be listed before the running commands began.
    unlisted: Vec<PathBuf>,
}

/// What a command that starts now must be kept from.
pub(super) struct Watch {
    pub hidden: Vec<PathBuf>,
    pub frozen: Vec<PathBuf>,
    /// Links on the way to what is frozen.
    pub links: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub problem: Option<String>,
}

/// The workspaces at one moment.
struct Now {
    findings: Findings,
    git_folders: BTreeSet<PathBuf>,
    /// Each protected name, in the folder where it would count.
    names: Vec<(PathBuf, &'static str)>,
    /// Where a working tree may start.
    tops: BTreeSet<PathBuf>,
}

impl Lookout {
    /// `memory`: the file in which what was adopted outlasts the server.
    pub(super) fn new(workspaces: &'static [Workspace], writable: Vec<PathBuf>, memory: PathBuf) -> Self {
        let (known, configured, unlisted) = Default::default();
        let adopted =
            std::fs::read(&memory).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self {
            workspaces,
            surveys: workspaces.iter().map(Survey::new).collect(),
            writable,
            known,
            configured,
            unlisted,
            adopted,
            memory,
        }
    }

    /// `is_first`: no command is running, so all that is there is the user's.
    pub(super) fn begin(&mut self, is_first: bool) -> Watch {
        let now = self.now();
        if is_first {
            self.adopted.retain(|path| matches!(set_aside::judge(path, &now.git_folders), Verdict::Harmless));
            self.unlisted.clone_from(&now.findings.unlisted);
            self.configured =
                now.tops.iter().filter_map(|top| Repository::at(top)).flat_map(|it| it.controlling_paths()).collect();
        }
        let mut present: Vec<_> = self.ways(&now).flatten().filter(|path| !self.adopted.contains(path)).collect();
        present.sort();
        present.dedup();
        if is_first {
            self.known = present.iter().cloned().collect();
        }
        let (links, mut frozen): (_, Vec<_>) = present.into_iter().partition(|path| path.is_symlink());
        // A command could lock us out of a folder, for the next one to open it again. So the folder is covered whole.
        frozen.extend(now.tops.iter().chain(&now.git_folders).filter_map(|folder| locked_above(&folder.join(".git"))));
        let hidden: BTreeSet<_> =
            now.findings.hidden.into_iter().map(|path| locked_above(&path).unwrap_or(path)).collect();
        Watch {
            hidden: hidden.into_iter().collect(),
            frozen,
            links,
            writable: self.writable.clone(),
            problem: now.findings.problem,
        }
    }

    /// Sets aside what has appeared, and says so.
    pub(super) fn check(&mut self) -> Vec<String> {
        let (mut notes, adopted) = (Vec::new(), self.adopted.len());
        self.known.retain(|path| !path.symlink_metadata().is_err_and(|error| files::is_absent(&error)));
        // A folder that is opened again can hold more.
        for _ in 0..4 {
            let now = self.now();
            // Of a new link only the link goes, and never what it leads to.
            let new: BTreeSet<_> =
                self.ways(&now).filter_map(|way| way.into_iter().find(|path| !self.known.contains(path))).collect();
            for path in new {
                // It can only hide more, and may be the user's: to set it aside would show their secrets.
                if path.ends_with(".mittenignore") {
                    self.known.insert(path);
                } else {
                    notes.extend(set_aside::carry_out(&path, set_aside::judge(&path, &now.git_folders)));
                    self.adopted.insert(path);
                }
            }
            let newly_closed = now.findings.unlisted.iter().filter(|folder| !self.unlisted.contains(folder));
            if newly_closed.filter(|folder| set_aside::reopen(folder)).count() == 0 {
                break;
            }
        }
        if self.adopted.len() > adopted {
            let _ = serde_json::to_vec(&self.adopted).map(|json| std::fs::write(&self.memory, json));
        }
        notes.dedup();
        notes
    }

    fn now(&mut self) -> Now {
        let mut findings = Findings::default();
        self.surveys.iter_mut().for_each(|survey| survey.add_to(&mut findings));
        let outer = || self.workspaces.iter().filter_map(|it| it.repository.as_ref());
        let tops = outer().map(|repository| &repository.top).chain(&findings.folders).cloned().collect();
        let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|meta| meta.is_dir());
        // No redirect is followed here, or whatever one named would count as a git folder.
        let found = findings
            .folders
            .iter()
            .map(|folder| folder.join(".git"))
            .filter(is_folder)
            .chain(findings.git_folders.clone());
        let mut git_folders = BTreeSet::new();
        for folder in
            found.chain(outer().flat_map(Repository::folders).map(PathBuf::from)).filter(|it| self.is_writable(it))
        {
            add_git_folders(&folder, &mut git_folders);
        }
        let named = findings
            .folders
            .iter()
            .flat_map(|folder| protected_in(folder).into_iter().map(|name| (folder.clone(), name)));
        // Commands must be able to write in a git folder.
        let named = named.filter(|(folder, name)| *name != ".git" || !is_folder(&folder.join(name)));
        let names = named
            .chain(git_folders.iter().flat_map(|folder| IN_GIT_FOLDER.map(|name| (folder.clone(), name))))
            .collect();
        Now { findings, git_folders, names, tops }
    }

    /// For each protected path, what commands could change of it: the links on its way, then the thing itself.
    fn ways<'a>(&'a self, now: &'a Now) -> impl Iterator<Item = Vec<PathBuf>> + 'a {
        let named = now.names.iter().map(|(folder, name)| (folder.as_path(), Path::new(name)));
        named.chain(self.configured.iter().map(|path| (Path::new("/"), path.as_path()))).map(|(folder, path)| {
            let (real, links) = files::trace(folder, path, true).unwrap_or_default();
            let thing = Some(real).filter(|real| real.exists() && !now.git_folders.contains(real));
            links.into_iter().chain(thing).filter(|path| self.is_writable(path)).collect()
        })
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }
}

/// The folder whose permissions keep us from `path`, if one does.
fn locked_above(path: &Path) -> Option<PathBuf> {
    let is_denied =
        |path: &&Path| path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
    path.ancestors().take_while(is_denied).last()?.parent().map(PathBuf::from)
}

/// A git folder, and those of its submodules and worktrees.
fn add_git_folders(top: &Path, found: &mut BTreeSet<PathBuf>) {
    let mut waiting = vec![top.to_owned()];
    while let Some(folder) = waiting.pop() {
        let holders = match folder == top || folder.join("HEAD").exists() {
            true if !found.insert(folder.clone()) => continue,
            true => vec![folder.join("modules"), folder.join("worktrees")],
            // A submodule's name can have slashes.
            false => vec![folder],
        };
        let entries = holders
            .iter()
            .filter(|holder| !holder.is_symlink())
            .filter_map(|holder| holder.read_dir().ok())
            .flatten()
            .flatten();
        waiting.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}

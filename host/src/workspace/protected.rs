//! Paths that can be read but never changed, because they run code outside the sandbox or set policy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::git::Repository;
use super::hidden::IGNORE_FILE;
use super::{Code, Error, Place, Result, Workspace};
use crate::files;

/// Protected in any folder, with all that is under them.
const NAMES: [&str; 20] = [
    ".git",
    ".gitconfig",
    ".gitmodules",
    IGNORE_FILE,
    ".mcp.json",
    ".claude/hooks",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    "opencode.json",
    "opencode.jsonc",
];

/// Judges the paths of one change set.
pub(super) struct Guard {
    surveyed: HashSet<String>,
    /// Real paths that git's settings or a link give a protected role, in lower case.
    paths: Vec<PathBuf>,
}

impl Guard {
    pub(super) fn new(workspace: &Workspace) -> Self {
        let mut guard = Self { surveyed: HashSet::new(), paths: Vec::new() };
        if let Some(repository) = workspace.repository.as_ref().filter(|repository| repository.top != workspace.root) {
            guard.survey(&repository.top);
        }
        guard
    }

    /// `is_link`: a link is made or removed here, which could redirect a protected path below it.
    pub(super) fn check(&mut self, place: &Place, is_link: bool) -> Result<()> {
        for folder in std::iter::successors(place.parent(), Place::parent) {
            if !self.surveyed.insert(folder.path.clone()) {
                break;
            }
            self.survey(&folder.absolute());
        }
        let absolute = lower(&place.absolute());
        let relative = lower(place.path.as_ref());
        let named = |name: &&str| {
            relative.ancestors().any(|path| path.ends_with(name))
                || is_link && name.split_once('/').is_some_and(|(folder, _)| relative.ends_with(folder))
        };
        // With a HEAD file, any folder can become a repository whose settings git obeys.
        let name = place.split().1;
        let is_head = if cfg!(target_os = "linux") { name == "HEAD" } else { name.eq_ignore_ascii_case("HEAD") };
        if is_head
            || NAMES.iter().any(named)
            || self.paths.iter().any(|path| absolute.starts_with(path) || is_link && path.starts_with(&absolute))
        {
            let why = "it sets policy, or names programs that run outside the sandbox";
            return Err(Error::new(Code::Denied, format!("{place} is protected: {why}. Ask the user to change it.")));
        }
        Ok(())
    }

    fn survey(&mut self, folder: &Path) {
        let mut found: Vec<_> = protected_in(folder).into_iter().map(|name| folder.join(name)).collect();
        if let Some(repository) = Repository::at(folder) {
            found.extend(repository.controlling_paths());
            found.extend(repository.folders().map(PathBuf::from));
        } else if folder.join("HEAD").is_file() && folder.join("objects").is_dir() {
            found.push(folder.into());
        }
        // Both ends of a link count: what it leads to, and the way there.
        self.paths.extend(found.iter().flat_map(|path| [lower(path), lower(&files::real(path))]));
    }
}

fn top(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

/// Whether an entry with this name is protected, or may hold something that is.
pub(super) fn is_top_name(entry: &str) -> bool {
    NAMES.iter().any(|name| top(name).eq_ignore_ascii_case(entry))
}

/// The protected names whose first part is in `folder`.
pub(crate) fn protected_in(folder: &Path) -> Vec<&'static str> {
    let groups = NAMES.chunk_by(|a, b| top(a) == top(b));
    groups.filter(|group| folder.join(top(group[0])).symlink_metadata().is_ok()).flatten().copied().collect()
}

fn lower(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

//! The little that hiding and protecting need to know about git.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use git2::{Config, RepositoryOpenFlags};
use parking_lot::{Mutex, MutexGuard};

use crate::files::{self, Stamp};

pub(crate) struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    git_folder: PathBuf,
    /// What worktrees share. Elsewhere it is the git folder.
    common_folder: PathBuf,
    opened: OnceLock<Option<Mutex<git2::Repository>>>,
    /// The index as it was last read.
    tracked: Mutex<(Option<Stamp>, Arc<Vec<String>>)>,
}

impl Repository {
    pub(crate) fn above(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// The repository whose working tree starts at `top`.
    pub(crate) fn at(top: &Path) -> Option<Self> {
        let redirect = |file: &Path, prefix: &str| {
            let text = files::text(&files::read_optional(file).ok()??);
            Some(files::real(&file.with_file_name(text.strip_prefix(prefix)?.trim())))
        };
        let entry = top.join(".git");
        let git_folder =
            if entry.metadata().ok()?.is_dir() { files::real(&entry) } else { redirect(&entry, "gitdir:")? };
        let common_folder = redirect(&git_folder.join("commondir"), "").unwrap_or_else(|| git_folder.clone());
        Some(Self { top: top.into(), git_folder, common_folder, opened: OnceLock::new(), tracked: Mutex::default() })
    }

    fn opened(&self) -> Option<MutexGuard<'_, git2::Repository>> {
        let open = || git2::Repository::open_ext(&self.git_folder, RepositoryOpenFlags::NO_SEARCH, [""; 0]);
        self.opened.get_or_init(|| open().ok().map(Mutex::new)).as_ref().map(Mutex::lock)
    }

    fn at_head<T>(&self, path: &Path, look: impl FnOnce(git2::Object<'_>) -> Option<T>) -> Option<T> {
        let repository = self.opened()?;
        let entry = repository.head().ok()?.peel_to_tree().ok()?.get_path(path.strip_prefix(&self.top).ok()?).ok()?;
        look(entry.to_object(&repository).ok()?)
    }

    /// Whether `HEAD` has a file with these bytes at `path`, or with no bytes given, a folder.
    pub(super) fn has_committed(&self, path: &Path, bytes: Option<&[u8]>) -> bool {
        self.at_head(path, |object| Some(object.as_blob().map(git2::Blob::content) == bytes)) == Some(true)
    }

    /// The files that `HEAD` has under a folder.
    pub(crate) fn committed_below(&self, folder: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let note = |above: &str, entry: &git2::TreeEntry<'_>| {
            let name = Path::new(above).join(std::ffi::OsStr::from_bytes(entry.name_bytes()));
            // A tree that a command wrote can hold any name.
            let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
            found.extend(is_plain.then(|| folder.join(name)));
            git2::TreeWalkResult::Ok
        };
        self.at_head(folder, |object| object.as_tree()?.walk(git2::TreeWalkMode::PreOrder, note).ok());
        found
    }

    pub(crate) fn first_commit(&self) -> Option<String> {
        let repository = self.opened()?;
        let head = repository.head().ok()?.peel_to_commit().ok();
        std::iter::successors(head, |commit| commit.parent(0).ok()).last().map(|commit| commit.id().to_string())
    }

    /// The paths in the index, sorted.
    pub(super) fn tracked(&self) -> Arc<Vec<String>> {
        let (file, mut tracked) = (self.git_folder.join("index"), self.tracked.lock());
        let stamp = Stamp::at(&file);
        if stamp != tracked.0 {
            let index = file.is_file().then(|| git2::Index::open(&file).ok()).flatten();
            let paths = index.iter().flat_map(git2::Index::iter).filter_map(|entry| String::from_utf8(entry.path).ok());
            let mut paths: Vec<_> = paths.collect();
            paths.sort();
            *tracked = (stamp, Arc::new(paths));
        }
        tracked.1.clone()
    }

    pub(crate) fn config(&self) -> Option<Config> {
        self.opened()?.config().ok()
    }

    /// The user's own ignore or attributes file. No repository, which a command may have written, has a say.
    pub(crate) fn user_file(setting: &str, usual: &str) -> PathBuf {
        GitSettings::of_user().value(setting).last().cloned().unwrap_or_else(|| xdg_folder().join(usual))
    }

    /// The ignore or attributes file that is in effect here, besides those in the tree.
    pub(crate) fn own_file(&self, setting: &str, usual: &str) -> PathBuf {
        self.settings().value(setting).last().map_or_else(|| xdg_folder().join(usual), |path| self.top.join(path))
    }

    /// Strongest first.
    pub(super) fn exclude_files(&self) -> [PathBuf; 2] {
        [self.common_folder.join("info/exclude"), self.own_file("core.excludesfile", "ignore")]
    }

    pub(crate) fn hooks_folder(&self) -> PathBuf {
        self.settings()
            .value("core.hookspath")
            .last()
            .map_or_else(|| self.common_folder.join("hooks"), |path| self.top.join(path))
    }

    /// Everything that decides which programs git runs here, wherever it lies.
    pub(crate) fn controlling_paths(&self) -> Vec<PathBuf> {
        let settings = self.settings();
        let mut hooks: Vec<_> = settings.value("core.hookspath").map(|path| self.top.join(path)).collect();
        // Husky's hooks only pass control to the scripts one level up.
        hooks.extend(
            hooks.iter().find(|path| path.ends_with(".husky/_")).and_then(|path| path.parent().map(PathBuf::from)),
        );
        hooks.push(self.common_folder.join("hooks"));
        let entries = hooks.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let linked: Vec<_> = entries.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())).collect();
        let linked = linked.iter().map(std::fs::DirEntry::path);
        hooks.into_iter().chain(linked).chain(settings.files).collect()
    }

    pub(crate) fn folders(&self) -> [&Path; 2] {
        [&self.git_folder, &self.common_folder]
    }

    fn settings(&self) -> GitSettings {
        let mut settings = GitSettings::of_user();
        [self.common_folder.join("config"), self.git_folder.join("config.worktree")]
            .into_iter()
            .for_each(|file| settings.read(file));
        settings
    }
}

fn xdg_folder() -> PathBuf {
    let configured = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
    configured.map_or_else(|| files::expand_home("~/.config".as_ref()), PathBuf::from).join("git")
}

/// Git's settings with every include followed, whatever its condition: it may hold tomorrow.
#[derive(Default)]
struct GitSettings {
    files: Vec<PathBuf>,
    values: Vec<(String, PathBuf)>,
}

impl GitSettings {
    const MAX_FILES: usize = 100;

    fn of_user() -> Self {
        let usual =
            [PathBuf::from("/etc/gitconfig"), xdg_folder().join("config"), files::expand_home("~/.gitconfig".as_ref())];
        let mut settings = Self::default();
        usual
            .into_iter()
            .chain(std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from))
            .for_each(|file| settings.read(file));
        settings
    }

    fn read(&mut self, file: PathBuf) {
        if self.files.contains(&file) || self.files.len() == Self::MAX_FILES {
            return;
        }
        self.files.push(file.clone());
        let Some(Ok(config)) = file.is_file().then(|| Config::open(&file)) else { return };
        let Ok(entries) = config.entries(None) else { return };
        let _ = entries.for_each(|entry| {
            let (Ok(name), true) = (entry.name(), entry.include_depth() == 0 && entry.has_value()) else { return };
            let value = files::expand_home(entry.value().unwrap_or_default().as_ref());
            if name.starts_with("include") && name.ends_with(".path") {
                self.read(files::real(&file.with_file_name(value)));
            } else if !value.as_os_str().is_empty() {
                self.values.push((name.into(), value));
            }
        });
    }

    fn value(&self, key: &str) -> impl Iterator<Item = &PathBuf> {
        self.values.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
    }
}

//! The user's folders: what can be seen in them, and the one way to change them.
//!
//! A path is first resolved to a [`Place`], which has no links in it. The place is judged, and
//! then opened in a way that refuses any link. So the file that is opened is the one that was judged.

pub(crate) mod change;
pub(crate) mod checkpoint;
mod error;
mod feed;
mod git;
mod hidden;
mod place;
mod protected;
pub(crate) mod snapshot;
mod sources;
mod survey;
mod view;
mod watcher;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cap_std::fs::Dir;

pub(crate) use self::error::{Code, Error, Result};
pub(crate) use self::git::Repository;
pub(crate) use self::hidden::is_on_default_list;
pub(crate) use self::place::{Place, hash_file, open_real_folder, read_at};
pub(crate) use self::protected::protected_in;
pub(crate) use self::sources::{Named, OuterRules, Sources};
pub(crate) use self::survey::{Findings, Survey};
pub(crate) use self::view::{Kind, View, Watch};
use crate::files::{self, Stamp};
use crate::settings::{Home, Settings};

pub(crate) struct Workspace {
    /// Absolute, and free of links.
    pub root: PathBuf,
    /// Results show the default workspace's paths as relative ones.
    is_default: bool,
    dir: Dir,
    inode: (u64, u64),
    /// The repository that held the workspace when the server started. It may lie above it.
    pub repository: Option<git::Repository>,
    hidden: hidden::Rules,
    pub checkpoints: checkpoint::Store,
    feed: parking_lot::Mutex<feed::Feed>,
    /// Puts this process's change sets in a fair queue.
    queue: tokio::sync::Mutex<checkpoint::Ledger>,
}

impl Workspace {
    /// The first is the default. What one of `outer` hides stays hidden in a folder inside it.
    pub(crate) fn open_all(
        roots: &[PathBuf],
        outer: &[Self],
        settings: &Settings,
        home: &Home,
    ) -> anyhow::Result<Vec<Self>> {
        let private = home.private_paths();
        let open = |root: &PathBuf| {
            ensure!(root.to_str().is_some(), "its path is not UTF-8");
            ensure!(!private.iter().any(|path| root.starts_with(path)), "it is one of mitten's own folders");
            let repository = git::Repository::above(root);
            let top = repository.as_ref().map_or(root.as_path(), |repository| &repository.top);
            let top = outer.iter().map(|it| &it.root).find(|outer| top.starts_with(outer)).map_or(top, |outer| outer);
            Ok(Self {
                dir: Dir::open_ambient_dir(root, cap_std::ambient_authority())?,
                inode: Stamp::of(&root.metadata()?).inode,
                is_default: *root == roots[0],
                hidden: hidden::Rules::new(root, top, &private, settings.path_rules(root))?,
                repository,
                checkpoints: checkpoint::Store::new(home, root, u64::from(settings.limits.checkpoints_mb) << 20),
                feed: parking_lot::Mutex::default(),
                queue: tokio::sync::Mutex::default(),
                root: root.clone(),
            })
        };
        roots.iter().map(|root| open(root).with_context(|| format!("the workspace {}", root.display()))).collect()
    }

    pub(crate) fn place(&'static self, path: impl Into<String>) -> Place {
        Place { workspace: self, path: path.into() }
    }

    /// The place of a real, absolute path, if it is inside.
    pub(crate) fn place_of(&'static self, real: &Path) -> Option<Place> {
        Some(self.place(real.strip_prefix(&self.root).ok()?.to_str()?))
    }

    /// The open folder would outlive a move, and we would work on a tree that the user has put aside.
    fn check_unmoved(&self) -> Result<()> {
        if Stamp::at(&self.root).is_some_and(|now| now.inode == self.inode) {
            return Ok(());
        }
        Err(Error::new(Code::Other, format!("{} was moved or replaced. Restart mitten.", self.root.display())))
    }

    /// Git's ignore files that apply from outside the tree, weakest first, each with the
    /// workspace's path from where its patterns are anchored.
    pub(crate) fn outer_ignores(&self) -> Vec<(String, Vec<u8>)> {
        let Some(repository) = &self.repository else { return Vec::new() };
        let above = self.root.ancestors().skip(1).take_while(|folder| folder.starts_with(&repository.top));
        let mut sources: Vec<_> = above.map(|folder| (folder, folder.join(".gitignore"))).collect();
        sources.extend(repository.exclude_files().into_iter().map(|file| (repository.top.as_path(), file)));
        let read = |(anchor, file): (&Path, PathBuf)| {
            // Git does not follow a link in the tree either, and this one could lead anywhere.
            let linked = file.starts_with(&repository.top) && file.is_symlink();
            let bytes = files::read_optional(&file).ok()?.filter(|_| !linked)?;
            Some((self.root.strip_prefix(anchor).ok()?.to_str()?.to_owned(), bytes))
        };
        sources.into_iter().rev().filter_map(read).collect()
    }
}

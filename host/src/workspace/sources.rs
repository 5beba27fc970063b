//! Which files are source: those that git tracks or would add, less the usual by-products of a build.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::hidden::literal_braces;
use super::{Place, read_at};
use crate::files;

pub(super) const GITIGNORE: &str = ".gitignore";
/// They count as ignored in any project, as running tests makes them.
const BY_PRODUCTS: &str = "__pycache__/\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\nhtmlcov/\n.tox/\n.venv/\n\
    *.egg-info/\n.coverage\nnode_modules/\n/target/\n.DS_Store";

/// The text of each ignore file that applies to a folder from outside it, weakest first, with the
/// folder that anchors its patterns. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OuterRules(Vec<(PathBuf, String)>);

#[derive(PartialEq)]
pub(crate) struct Sources {
    outer: OuterRules,
    named: Named,
    /// The repository's top, and the sorted paths in its index.
    tracked: Option<(PathBuf, Arc<Vec<String>>)>,
}

/// Paths from the top of the tree that count even if they are ignored, with all below them.
pub(crate) struct Named {
    pub patterns: Vec<String>,
    pub matcher: globset::GlobSet,
    /// Where the patterns begin. An ignored folder on the way there is entered.
    pub starts: Vec<String>,
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

/// What a folder passes on to its entries.
#[derive(Clone)]
pub(super) enum Ignores {
    /// Weakest first.
    Matching(Vec<Arc<Gitignore>>),
    Everything,
    Nothing,
}

impl Ignores {
    pub(super) fn add(&mut self, patterns: Option<Arc<Gitignore>>) {
        if let Self::Matching(all) = self {
            all.extend(patterns);
        }
    }

    fn cover(&self, path: &Path, is_folder: bool) -> bool {
        let Self::Matching(all) = self else { return matches!(self, Self::Everything) };
        let verdict = all.iter().rev().map(|patterns| patterns.matched(path, is_folder)).find(|it| !it.is_none());
        // Otherwise a new one could take itself and its neighbours out of sight.
        verdict.is_some_and(|verdict| verdict.is_ignore()) && !path.ends_with(GITIGNORE)
    }
}

impl OuterRules {
    pub(crate) fn of(top: &Place) -> Self {
        let root = &top.workspace.root;
        let anchor = |prefix: &str| root.ancestors().nth(Path::new(prefix).iter().count()).unwrap_or(root).to_owned();
        let mut rules: Vec<_> =
            top.workspace.outer_ignores().into_iter().map(|(at, bytes)| (anchor(&at), bytes)).collect();
        let between: Vec<_> = std::iter::successors(top.parent(), Place::parent).collect();
        rules.extend(between.iter().rev().filter_map(|folder| Some((folder.absolute(), read_gitignore(folder)?))));
        Self(rules.into_iter().map(|(anchor, bytes)| (anchor, files::text(&bytes))).collect())
    }
}

impl Sources {
    pub(crate) fn new(top: &Place, outer: OuterRules, named: Named) -> Self {
        let tracked = top.workspace.repository.as_ref().map(|it| (it.top.clone(), it.tracked()));
        Self { outer, named, tracked }
    }

    pub(super) fn ignores(&self, top: &Place) -> Ignores {
        let outer: Vec<_> = self.outer.0.iter().map(|(anchor, text)| compile(anchor, text.as_bytes())).collect();
        let (path, mut ignores) = (top.absolute(), Self::by_products(top));
        let is_inside = |it: &Gitignore| path.starts_with(it.path()) && path != it.path();
        // Work in an ignored folder is still work.
        if !outer.iter().any(|it| is_inside(it) && it.matched_path_or_any_parents(&path, true).is_ignore()) {
            outer.into_iter().for_each(|patterns| ignores.add(Some(patterns)));
        }
        ignores
    }

    /// What applies at the top of a repository, before its own rules.
    pub(super) fn by_products(top: &Place) -> Ignores {
        Ignores::Matching(vec![compile(&top.absolute(), BY_PRODUCTS.as_bytes())])
    }

    pub(super) fn names(&self, top: &Place, entry: &Place) -> bool {
        Path::new(&entry.path).strip_prefix(&top.path).is_ok_and(|relative| self.named.matcher.is_match(relative))
    }

    /// None if the entry is left out. Otherwise, what applies inside it.
    pub(super) fn admit(&self, top: &Place, entry: &Place, is_folder: bool, ignores: &Ignores) -> Option<Ignores> {
        let absolute = entry.absolute();
        if !ignores.cover(&absolute, is_folder) {
            return Some(if is_folder { ignores.clone() } else { Ignores::Nothing });
        }
        let relative = Path::new(&entry.path).strip_prefix(&top.path).ok()?;
        if self.names(top, entry) {
            return Some(Ignores::Nothing);
        }
        let is_tracked = || {
            let (repository, paths) = self.tracked.as_ref()?;
            let wanted = [absolute.strip_prefix(repository).ok()?.to_str()?, if is_folder { "/" } else { "" }].concat();
            let next = paths.get(paths.partition_point(|path| *path < wanted))?;
            (*next == wanted || is_folder && next.starts_with(&wanted)).then_some(())
        };
        let leads_on = self.named.starts.iter().any(|named| Path::new(named).starts_with(relative));
        (leads_on || is_tracked().is_some()).then_some(Ignores::Everything)
    }
}

pub(super) fn read_gitignore(folder: &Place) -> Option<Vec<u8>> {
    let file = folder.join(GITIGNORE).open().ok()?;
    read_at(&file, 0, file.metadata().ok()?.len() as usize).ok()
}

/// Git passes over a pattern that it cannot read.
pub(super) fn compile(anchor: &Path, bytes: &[u8]) -> Arc<Gitignore> {
    let mut builder = GitignoreBuilder::new(anchor);
    files::text(bytes).lines().for_each(|line| _ = builder.add_line(None, &literal_braces(line)));
    Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()))
}

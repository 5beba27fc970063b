//! Walks a folder in name order, leaving out what git ignores.

use std::ops::ControlFlow;

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use mitten_sdk::workspace::{self, Entry, Info, Kind};
use mitten_sdk::{Error, Result};

use crate::missing;
use crate::text::count;

/// The files that a call asks about.
pub(crate) struct Tree {
    pub top: Info,
    pub glob: Option<Glob>,
    include_ignored: bool,
}

/// What a walk passed over, so that an empty result can say so.
#[derive(Default)]
pub(crate) struct Skipped {
    pub ignored: Sample,
    pub unreadable: Sample,
}

/// How many paths there were, and the first few.
#[derive(Default)]
pub(crate) struct Sample {
    total: usize,
    first: Vec<String>,
}

impl Sample {
    pub(crate) fn add(&mut self, path: &str) {
        self.total += 1;
        if self.first.len() < 5 {
            self.first.push(path.into());
        }
    }

    /// A sentence on a line of its own, or nothing if there were none.
    pub(crate) fn report(&self, noun: &str, advice: &str) -> String {
        if self.total == 0 {
            return String::new();
        }
        let more = if self.total > self.first.len() { ", …" } else { "" };
        format!("\nSkipped {}: {}{more}.{advice}", count(self.total, noun), self.first.join(", "))
    }
}

impl Skipped {
    /// Ignored paths are worth their tokens only when nothing was found.
    pub(crate) fn report(&self, found_nothing: bool) -> String {
        let ignored =
            found_nothing.then(|| self.ignored.report("git-ignored path", " include_ignored=true adds them."));
        ignored.unwrap_or_default() + &self.unreadable.report("unreadable path", "")
    }
}

impl Tree {
    pub(crate) fn new(path: Option<String>, glob: Option<String>, include_ignored: Option<bool>) -> Result<Self> {
        let path = path.unwrap_or_default();
        Ok(Self {
            top: workspace::stat(&path).map_err(|error| missing::explain(&path, error))?,
            glob: glob.filter(|glob| !glob.is_empty()).map(|glob| Glob::new(&glob)).transpose()?,
            include_ignored: include_ignored == Some(true),
        })
    }

    /// Visits each path down to `depth` levels. With a glob, folders are entered but not visited.
    pub(crate) fn walk(&self, depth: usize, visit: &mut dyn FnMut(&str, Kind) -> ControlFlow<()>) -> Result<Skipped> {
        let folder = if self.top.path == "." { String::new() } else { format!("{}/", self.top.path) };
        let mut walk = Walk { tree: self, top: folder.len(), rules: Vec::new(), skipped: Skipped::default(), visit };
        if self.top.kind != Kind::Folder {
            let _ = (walk.visit)(&self.top.path, self.top.kind);
            return Ok(walk.skipped);
        }
        if !self.include_ignored {
            walk.inherit(&folder)?;
        }
        let _ = walk.folder(&folder, workspace::entries(&folder)?, depth);
        Ok(walk.skipped)
    }
}

pub(crate) struct Glob {
    matcher: GlobMatcher,
    negated: bool,
    /// Without a slash it is matched against names, at any depth.
    by_name: bool,
}

impl Glob {
    fn new(glob: &str) -> Result<Self> {
        let pattern = glob.strip_prefix('!').unwrap_or(glob);
        // Paths in the default workspace are relative, and a closing slash means all that is in a folder.
        let root = workspace::roots().into_iter().next().unwrap_or_default() + "/";
        let relative = pattern.strip_prefix(&root).unwrap_or(pattern).trim_start_matches("./").trim_start_matches('/');
        let whole = if relative.ends_with('/') { format!("{relative}**") } else { relative.into() };
        let built = GlobBuilder::new(&whole).literal_separator(true).empty_alternates(true).build();
        let matcher = built.map_err(|error| Error::new(format!("The glob is not valid: {error}")))?.compile_matcher();
        Ok(Self { matcher, negated: pattern != glob, by_name: !pattern.contains('/') })
    }

    /// Models write a glob from the workspace or from the folder they named, so both count.
    fn matches(&self, path: &str, top: usize, name: &str) -> bool {
        let is = |text: &str| self.matcher.is_match(text.trim_start_matches('/'));
        if self.by_name { is(name) } else { is(path) || top > 0 && is(&path[top..]) }
    }
}

/// One ignore file.
struct Rules {
    patterns: Gitignore,
    /// A path is made relative to the file by dropping `strip` bytes and adding `prefix`.
    strip: usize,
    prefix: String,
    /// A nested repository: the rules of the folders above do not reach into it.
    barrier: bool,
}

impl Rules {
    fn new(bytes: &[u8], strip: usize, prefix: String) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for line in encoding_rs::UTF_8.decode(bytes).0.lines() {
            // Git passes over a pattern that it cannot read, and its braces are plain characters.
            let _ = builder
                .add_line(None, &line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}"));
        }
        Self { patterns: builder.build().unwrap_or_else(|_| Gitignore::empty()), strip, prefix, barrier: false }
    }

    fn read(folder: &str, name: &str) -> Self {
        Self::new(&workspace::read(&format!("{folder}{name}")).unwrap_or_default(), folder.len(), String::new())
    }
}

struct Walk<'a> {
    tree: &'a Tree,
    /// The length of the top folder's path.
    top: usize,
    /// Weakest first.
    rules: Vec<Rules>,
    skipped: Skipped,
    visit: &'a mut dyn FnMut(&str, Kind) -> ControlFlow<()>,
}

impl Walk<'_> {
    /// Takes up the rules of everything above `folder`.
    fn inherit(&mut self, folder: &str) -> Result<()> {
        let roots = workspace::roots().into_iter().map(|root| root + "/");
        let root = roots.filter(|root| folder.starts_with(root)).map(|root| root.len()).max().unwrap_or(0);
        for outer in workspace::outer_ignores(folder)? {
            let prefix = if outer.prefix.is_empty() { outer.prefix } else { outer.prefix + "/" };
            self.rules.push(Rules::new(&outer.bytes, root, prefix));
        }
        let mut end = root;
        for name in folder[root..].split_inclusive('/') {
            self.enter(&folder[..end], end > root, |name| {
                workspace::stat(&format!("{}{name}", &folder[..end])).is_ok()
            });
            end += name.len();
        }
        Ok(())
    }

    fn enter(&mut self, folder: &str, nested: bool, holds: impl Fn(&str) -> bool) {
        if nested && holds(".git") {
            self.rules.push(Rules { barrier: true, ..Rules::read(folder, ".git/info/exclude") });
        }
        if holds(".gitignore") {
            self.rules.push(Rules::read(folder, ".gitignore"));
        }
    }

    fn is_ignored(&self, path: &str, is_folder: bool) -> bool {
        for rules in self.rules.iter().rev() {
            let verdict = match rules.prefix.as_str() {
                "" => rules.patterns.matched(&path[rules.strip..], is_folder),
                prefix => rules.patterns.matched(format!("{prefix}{}", &path[rules.strip..]), is_folder),
            };
            if !verdict.is_none() || rules.barrier {
                return verdict.is_ignore();
            }
        }
        false
    }

    fn folder(&mut self, folder: &str, entries: Vec<Entry>, depth: usize) -> ControlFlow<()> {
        let inherited = self.rules.len();
        if !self.tree.include_ignored {
            let is_root = self.rules.iter().all(|rules| rules.strip == folder.len()) && folder.len() == self.top;
            self.enter(folder, !is_root, |name| entries.iter().any(|entry| entry.name == name));
        }
        for Entry { name, kind } in entries.into_iter().filter(|entry| entry.name != ".git") {
            let (path, is_folder) = (format!("{folder}{name}"), kind == Kind::Folder);
            let wanted = self.tree.glob.as_ref().is_none_or(|glob| match (is_folder, glob.negated) {
                (true, false) => true,
                (_, negated) => glob.matches(&path, self.top, &name) != negated,
            });
            if !wanted {
                continue;
            }
            if self.is_ignored(&path, is_folder) {
                self.skipped.ignored.add(&path);
                continue;
            }
            if !is_folder || self.tree.glob.is_none() {
                (self.visit)(&path, kind)?;
            }
            if is_folder && depth > 1 {
                match workspace::entries(&path) {
                    Ok(entries) => self.folder(&(path + "/"), entries, depth - 1)?,
                    Err(_) => self.skipped.unreadable.add(&path),
                }
            }
        }
        self.rules.truncate(inherited);
        ControlFlow::Continue(())
    }
}

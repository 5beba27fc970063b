//! Git's ignore files.

use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use mitten_sdk::{Result, workspace};

/// One ignore file.
pub(crate) struct Rules {
    source: Source,
    patterns: Gitignore,
}

#[derive(PartialEq)]
struct Source {
    bytes: Vec<u8>,
    /// A path is made relative to the file by dropping `strip` bytes and adding `prefix`.
    strip: usize,
    prefix: String,
    /// A nested repository: the rules of the folders above do not reach into it.
    is_barrier: bool,
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Rules {
    /// Those that apply to a workspace from outside it. `earlier` saves compiling what has not changed.
    pub(crate) fn outside(root: &str, earlier: &[Rc<Self>]) -> Result<Vec<Rc<Self>>> {
        let compile = |workspace::OuterIgnore { prefix, bytes }| {
            let prefix = if prefix.is_empty() { prefix } else { prefix + "/" };
            Self::compile(Source { bytes, strip: root.len(), prefix, is_barrier: false }, earlier)
        };
        Ok(workspace::outer_ignores(root)?.into_iter().map(compile).collect())
    }

    pub(crate) fn inside(folder: &str, is_repository: bool, has_file: bool, earlier: &[Rc<Self>]) -> Vec<Rc<Self>> {
        let read = |name: &str, is_barrier| {
            let bytes = workspace::read(&format!("{folder}{name}")).unwrap_or_default();
            Self::compile(Source { bytes, strip: folder.len(), prefix: String::new(), is_barrier }, earlier)
        };
        is_repository
            .then(|| read(".git/info/exclude", true))
            .into_iter()
            .chain(has_file.then(|| read(".gitignore", false)))
            .collect()
    }

    fn compile(source: Source, earlier: &[Rc<Self>]) -> Rc<Self> {
        if let Some(same) = earlier.iter().find(|rules| rules.source == source) {
            return same.clone();
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in encoding_rs::UTF_8.decode(&source.bytes).0.lines() {
            // Git passes over a pattern that it cannot read, and its braces are plain characters.
            let _ = builder
                .add_line(None, &line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}"));
        }
        Rc::new(Self { source, patterns: builder.build().unwrap_or_else(|_| Gitignore::empty()) })
    }

    /// `all` is weakest first.
    pub(crate) fn ignore(all: &[Rc<Self>], path: &str, is_folder: bool) -> bool {
        for Self { source, patterns } in all.iter().rev().map(Rc::as_ref) {
            let verdict = match source.prefix.as_str() {
                "" => patterns.matched(&path[source.strip..], is_folder),
                prefix => patterns.matched(format!("{prefix}{}", &path[source.strip..]), is_folder),
            };
            if !verdict.is_none() || source.is_barrier {
                return verdict.is_ignore();
            }
        }
        false
    }
}

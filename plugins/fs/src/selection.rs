//! The files that a call asks about, and the words for those that it passed over.

use globset::{GlobBuilder, GlobMatcher};
use ignore::types::{Types, TypesBuilder};
use mitten_sdk::workspace::{self, Info, Kind};
use mitten_sdk::{Error, Result};

use crate::missing;
use crate::text::count;

const TYPE_ALIASES: [(&str, &str); 5] =
    [("javascript", "js"), ("c++", "cpp"), ("c#", "csharp"), ("golang", "go"), ("shell", "sh")];

pub(crate) struct Selection {
    pub top: Info,
    /// The top's path as its entries' paths start.
    pub folder: String,
    pub include_ignored: bool,
    glob: Option<Glob>,
    types: Option<Types>,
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
    pub total: usize,
    first: Vec<String>,
}

impl Sample {
    pub(crate) fn add_if(&mut self, counts: bool, folder: &str, name: &str) {
        self.total += usize::from(counts);
        if counts && self.first.len() < 5 {
            self.first.push([folder, name].concat());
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

impl Selection {
    pub(crate) fn new(path: Option<String>, glob: Option<String>, include_ignored: Option<bool>) -> Result<Self> {
        let path = path.unwrap_or_default();
        let top = workspace::stat(&path).map_err(|error| missing::explain(&path, error))?;
        Ok(Self {
            folder: if top.path == "." { String::new() } else { format!("{}/", top.path) },
            top,
            include_ignored: include_ignored == Some(true),
            glob: glob.filter(|glob| !glob.is_empty()).map(|glob| Glob::new(&glob)).transpose()?,
            types: None,
        })
    }

    /// `names`: ripgrep's file types, with commas between them.
    pub(crate) fn of_types(mut self, names: Option<String>) -> Result<Self> {
        let Some(names) = names.filter(|names| !names.trim().is_empty()) else { return Ok(self) };
        let mut builder = TypesBuilder::new();
        let known = builder.add_defaults().definitions();
        for name in names.split(',').map(|name| name.trim().trim_start_matches('.').to_lowercase()) {
            let by_extension = || known.iter().find(|it| it.globs().contains(&format!("*.{name}")));
            let name = TYPE_ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name.as_str(), |(_, name)| name);
            let Some(found) = known.iter().find(|it| it.name() == name).or_else(by_extension) else {
                return Err(Error::new(format!(
                    "There is no file type {name}. Use one such as rust, py, ts or c, or use glob."
                )));
            };
            builder.select(found.name());
        }
        self.types = Some(builder.build()?);
        Ok(self)
    }

    /// Whether some files are not wanted.
    pub(crate) fn is_narrow(&self) -> bool {
        self.glob.is_some() || self.types.is_some()
    }

    /// For a folder: whether anything in it could be wanted.
    pub(crate) fn wants(&self, folder: &str, name: &str, is_folder: bool) -> bool {
        let by_glob =
            |glob: &Glob| is_folder && !glob.negated || glob.matches(folder, self.folder.len(), name) != glob.negated;
        self.top.kind != Kind::Folder
            || self.glob.as_ref().is_none_or(by_glob)
                && self.types.as_ref().is_none_or(|it| !it.matched(name, is_folder).is_ignore())
    }
}

struct Glob {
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
    fn matches(&self, folder: &str, top: usize, name: &str) -> bool {
        if self.by_name {
            return self.matcher.is_match(name);
        }
        let (path, is) = ([folder, name].concat(), |text: &str| self.matcher.is_match(text.trim_start_matches('/')));
        is(&path) || top > 0 && is(&path[top..])
    }
}

//! What a task is for and how it is judged. It is fixed at submission.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::task::Id;
use crate::files::{self, one_line};
use crate::workspace::{Named, Place};

/// With these limits, a claim and the last failure fit in one result.
const MAX_CONTRACT: usize = 16_000;
const MAX_GATES: usize = 16;
const MAX_NAME: usize = 200;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Contract {
    pub objective: String,
    pub title: Option<String>,
    pub project: Option<String>,
    /// As it was given, and then as `Sites` names it.
    pub cwd: String,
    pub acceptance: Vec<String>,
    pub verification_commands: Vec<String>,
    pub depends_on: Vec<Id>,
    pub priority: i64,
    pub lease_key: Option<String>,
    pub idempotency_key: Option<String>,
    /// These two are relative to the folder.
    pub allowed_paths: Vec<String>,
    pub forbidden_paths: Vec<String>,
    pub max_repair_rounds: u32,
    pub require_independent_verifier: bool,
    pub metadata: Option<Value>,
}

/// A worker, a project or a key, which must be a short line.
pub(super) fn check_name(field: &str, name: &str) -> Result<()> {
    ensure!(
        !name.is_empty() && name.len() <= MAX_NAME && !name.contains(char::is_control),
        "{field} must be one line of 1 to {MAX_NAME} bytes."
    );
    Ok(())
}

pub(super) fn check_size(field: &str, value: &impl Serialize, limit: usize) -> Result<()> {
    let size = serde_json::to_vec(value)?.len();
    ensure!(
        size <= limit,
        "{field} is too large: {size} bytes, and the limit is {limit}. Put the rest in a file, and name it."
    );
    Ok(())
}

impl Contract {
    /// Checks it, and gives each part one spelling.
    pub(super) fn settle(mut self, folder: &Place, site: String) -> Result<Self> {
        check_size("The task (objective and all)", &self, MAX_CONTRACT)?;
        ensure!(!self.objective.trim().is_empty(), "The objective is empty.");
        ensure!(self.verification_commands.len() <= MAX_GATES, "A task has at most {MAX_GATES} verification_commands.");
        ensure!(
            self.verification_commands.iter().all(|gate| !gate.trim().is_empty() && !gate.contains('\0')),
            "A verification command is empty, or holds a NUL."
        );
        self.depends_on.sort_unstable();
        self.depends_on.dedup();
        for (field, patterns) in
            [("allowed_paths", &mut self.allowed_paths), ("forbidden_paths", &mut self.forbidden_paths)]
        {
            for pattern in patterns.iter_mut() {
                *pattern =
                    relative_to(folder, pattern).with_context(|| format!("{field}: `{}`", one_line(pattern, 100)))?;
            }
            matcher(patterns).context(field)?;
        }
        Ok(Self { cwd: site, ..self })
    }

    pub(super) fn title(&self) -> String {
        self.title.clone().unwrap_or_else(|| one_line(self.objective.trim().lines().next().unwrap_or_default(), 80))
    }

    /// Two keys exclude each other if one starts with the other. So do a folder and one inside it.
    pub(super) fn key(&self) -> String {
        self.lease_key.as_ref().map_or_else(|| self.cwd.clone(), |key| format!("={}", files::sha256(key.as_bytes())))
    }

    pub(super) fn excludes(&self, other: &Self) -> bool {
        self.key().starts_with(&other.key()) || other.key().starts_with(&self.key())
    }

    /// What the forbidden patterns name outright, which counts even if git ignores it. All in a
    /// folder names only the folder, as by-products may lie in it.
    pub(super) fn named(&self) -> Result<Named> {
        let whole = |pattern: &String| pattern.trim_end_matches("/*").trim_end_matches("/**").to_owned();
        let patterns: Vec<_> =
            self.forbidden_paths.iter().map(whole).filter(|it| !["*", "**"].contains(&it.as_str())).collect();
        let starts = patterns.iter().map(|pattern| literal_start(pattern).into()).collect();
        Ok(Named { matcher: matcher(&patterns)?, starts, patterns })
    }

    /// Says which rule a changed path breaks, if any.
    pub(super) fn scope(&self) -> Result<impl Fn(&str) -> Option<&'static str>> {
        let (allowed, forbidden) = (matcher(&self.allowed_paths)?, matcher(&self.forbidden_paths)?);
        Ok(move |path: &str| {
            let covers = |patterns: &GlobSet| Path::new(path).ancestors().any(|it| patterns.is_match(it));
            match covers(&forbidden) {
                true => Some("in forbidden_paths"),
                false => (!allowed.is_empty() && !covers(&allowed)).then_some("outside allowed_paths"),
            }
        })
    }
}

/// Whether it matches names at any depth. Any other pattern starts at the task's folder.
pub(super) fn matches_names(pattern: &str) -> bool {
    pattern.contains(WILDCARDS) && !pattern.contains('/')
}

fn matcher(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let anywhere = if matches_names(pattern) { "**/" } else { "" };
        set.add(GlobBuilder::new(&format!("{anywhere}{pattern}")).literal_separator(true).build()?);
        // A folder such as `app/[id]` is also meant as it is spelled.
        set.add(GlobBuilder::new(&globset::escape(pattern)).build()?);
    }
    Ok(set.build()?)
}

/// The whole names before the first wildcard.
fn literal_start(pattern: &str) -> &str {
    pattern.find(WILDCARDS).map_or(pattern, |at| &pattern[..pattern[..at].rfind('/').unwrap_or(0)])
}

/// Models write a path from the task's folder, from the workspace, or whole.
fn relative_to(folder: &Place, pattern: &str) -> Result<String> {
    let (path, top) = (Path::new(pattern.trim()), folder.absolute());
    ensure!(!pattern.starts_with('!'), "a pattern cannot be negated. Use both allowed_paths and forbidden_paths");
    ensure!(!path.iter().any(|name| name == ".git"), "git's own folder is not part of the tree that is verified");
    ensure!(
        !pattern.contains(',') || pattern.contains('{') || top.join(path).exists(),
        "give several paths as a JSON array"
    );
    let first = Path::new(literal_start(pattern.trim())).iter().next();
    let is_from_workspace = first.is_some_and(|it| !top.join(it).exists() && folder.workspace.root.join(it).exists());
    let whole = if is_from_workspace { folder.workspace.root.join(path) } else { top.join(path) };
    let inside = whole.strip_prefix(&top).ok().filter(|inside| !inside.iter().any(|name| name == ".."));
    let Some(inside) = inside.filter(|_| !pattern.trim().is_empty()) else {
        bail!("it is not inside the task's cwd, {folder}, which is all that verification looks at. Use a wider cwd.")
    };
    let names: Vec<_> = inside.iter().map(|name| name.to_string_lossy()).collect();
    Ok(if names.is_empty() { "**".into() } else { names.join("/") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_what_they_name() {
        let list = |patterns: &str| patterns.split(' ').map(String::from).collect();
        let (allowed_paths, forbidden_paths) = (list("src app/[id] README.md *.txt"), list("src/gen/** *.lock"));
        let contract = Contract { allowed_paths, forbidden_paths, ..Contract::default() };
        let broken = contract.scope().unwrap();
        for path in ["src/a/b.rs", "README.md", "docs/a.txt", "app/[id]/page.js"] {
            assert_eq!(broken(path), None, "{path}");
        }
        for path in ["srcs/a.rs", "lib/src/a.rs", "docs/README.md"] {
            assert_eq!(broken(path), Some("outside allowed_paths"), "{path}");
        }
        for path in ["src/gen/a.rs", "src/a.lock"] {
            assert_eq!(broken(path), Some("in forbidden_paths"), "{path}");
        }
    }
}

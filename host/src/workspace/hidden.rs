//! Which names are hidden. Letter case never matters, as on some systems it does not.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;

use super::{Code, Error, Result};
use crate::files;
use crate::settings::PathRules;

pub(super) const IGNORE_FILE: &str = ".mittenignore";
/// Starts the name of a file that a change set is about to put in place.
pub(super) const STAGED_PREFIX: &str = ".mitten-staged-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    #[default]
    Visible,
    /// On the default list: hidden unless its content is known to be public.
    Suspect,
    Hidden,
}

/// What a folder passes on to its entries.
#[derive(Clone, Default)]
pub(super) struct Inherited {
    secrecy: Secrecy,
    /// Each `.mittenignore` from here up. Each can only hide, so none can undo another.
    files: Vec<Arc<Gitignore>>,
}

impl Inherited {
    pub(super) fn rule_files(&self) -> usize {
        self.files.len()
    }
}

type Compiled = (Vec<u8>, Arc<Gitignore>);

pub(super) struct Rules {
    root: PathBuf,
    /// The highest folder whose `.mittenignore` counts.
    top: PathBuf,
    private: Vec<PathBuf>,
    hide: Vec<Gitignore>,
    show: Vec<Gitignore>,
    /// Each `.mittenignore` as last read, and compiled. Every call reads it again.
    compiled: Mutex<HashMap<PathBuf, Compiled>>,
}

impl Rules {
    pub(super) fn new(
        root: &Path,
        top: &Path,
        private: &[PathBuf],
        rules: Vec<(PathBuf, PathRules)>,
    ) -> anyhow::Result<Self> {
        let patterns = |pick: fn(&PathRules) -> &Vec<String>| {
            let lists = rules.iter().filter(|(_, rules)| !pick(rules).is_empty());
            lists
                .map(|(anchor, rules)| compile(anchor, pick(rules).iter().map(String::as_str)))
                .collect::<std::result::Result<_, _>>()
        };
        Ok(Self {
            root: root.into(),
            top: top.into(),
            private: private.iter().filter(|path| path.starts_with(root)).cloned().collect(),
            hide: patterns(|rules| &rules.hide)?,
            show: patterns(|rules| &rules.show)?,
            compiled: Mutex::default(),
        })
    }

    /// Where a `.mittenignore` above the workspace would count.
    pub(super) fn outer_files(&self) -> impl Iterator<Item = PathBuf> {
        self.root
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&self.top))
            .map(|folder| folder.join(IGNORE_FILE))
    }

    pub(super) fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|private| private.as_os_str().eq_ignore_ascii_case(path))
    }

    /// Whether anything but the default list could hide an entry.
    fn has_patterns(&self, inherited: &Inherited) -> bool {
        !(inherited.files.is_empty() && self.hide.is_empty() && self.private.is_empty())
    }

    pub(super) fn at_root(&self) -> Result<Inherited> {
        let mut folders: Vec<_> = self.root.ancestors().take_while(|folder| folder.starts_with(&self.top)).collect();
        let mut inherited = Inherited::default();
        while let Some(folder) = folders.pop() {
            if matches(inherited.files.iter().map(|file| &**file), folder, true) {
                inherited.secrecy = Secrecy::Hidden;
            }
            inherited.files.extend(self.ignore_file(folder)?);
        }
        Ok(inherited)
    }

    /// What the folder at `path` passes on, given what it inherits.
    pub(super) fn enter(&self, inherited: &Inherited, path: &str) -> Result<Inherited> {
        let mut own = Inherited { secrecy: self.judge(inherited, path, true), files: inherited.files.clone() };
        if own.secrecy != Secrecy::Hidden {
            own.files.extend(self.ignore_file(&self.root.join(path))?);
        }
        Ok(own)
    }

    pub(super) fn judge(&self, inherited: &Inherited, path: &str, is_folder: bool) -> Secrecy {
        let name = path.rsplit('/').next().unwrap_or(path);
        let secrecy = inherited.secrecy.max(by_name(name));
        if !self.has_patterns(inherited) && secrecy == Secrecy::Visible {
            return secrecy;
        }
        let absolute = self.root.join(path);
        let in_parents = |patterns: &Gitignore| {
            absolute.starts_with(patterns.path())
                && patterns.matched_path_or_any_parents(&absolute, is_folder).is_ignore()
        };
        if self.is_private(&absolute)
            || self.hide.iter().any(in_parents)
            || matches(inherited.files.iter().map(|file| &**file), &absolute, is_folder)
        {
            Secrecy::Hidden
        } else if secrecy == Secrecy::Suspect && self.show.iter().any(in_parents) {
            Secrecy::Visible
        } else {
            secrecy
        }
    }

    fn ignore_file(&self, folder: &Path) -> Result<Option<Arc<Gitignore>>> {
        let file = folder.join(IGNORE_FILE);
        let broken = |cause: &dyn std::fmt::Display| {
            Error::new(
                Code::Denied,
                format!("Nothing under {} can be used until the user mends it: {cause}", file.display()),
            )
        };
        let Some(bytes) = files::read_optional(&file).map_err(|error| broken(&error))? else { return Ok(None) };
        let mut compiled = self.compiled.lock();
        if let Some((_, patterns)) = compiled.get(&file).filter(|(earlier, _)| *earlier == bytes) {
            return Ok(Some(patterns.clone()));
        }
        let patterns =
            Arc::new(compile(folder, files::text(&bytes).split(['\r', '\n'])).map_err(|error| broken(&error))?);
        compiled.insert(file, (bytes, patterns.clone()));
        Ok(Some(patterns))
    }
}

fn matches<'a>(mut files: impl Iterator<Item = &'a Gitignore>, path: &Path, is_folder: bool) -> bool {
    files.any(|patterns| patterns.matched(path, is_folder).is_ignore())
}

fn compile<'a>(anchor: &Path, lines: impl Iterator<Item = &'a str>) -> std::result::Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(anchor);
    builder.case_insensitive(true)?;
    for line in lines {
        builder.add_line(None, &literal_braces(line))?;
    }
    builder.build()
}

/// To git, braces are plain characters.
pub(super) fn literal_braces(pattern: &str) -> String {
    pattern.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}")
}

pub(crate) fn is_on_default_list(name: &str) -> bool {
    by_name(name) != Secrecy::Visible
}

/// The default list.
fn by_name(name: &str) -> Secrecy {
    let name = name.as_bytes();
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    let starts = |start: &str| name.get(..start.len()).is_some_and(|part| part.eq_ignore_ascii_case(start.as_bytes()));
    let ends =
        |end: &str| name.len() >= end.len() && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes());
    if starts(STAGED_PREFIX) {
        Secrecy::Hidden
    } else if [".env", ".netrc", ".npmrc", ".pypirc", ".git-credentials", ".ssh", ".aws"].into_iter().any(is)
        || starts(".env.") && ![".example", ".sample", ".template"].into_iter().any(ends)
        || ["id_rsa", "id_ecdsa", "id_ed25519"].into_iter().any(starts)
        || [".pem", ".key", ".p12", ".pfx"].into_iter().any(ends)
    {
        Secrecy::Suspect
    } else {
        Secrecy::Visible
    }
}

/// Whether this is a PEM file that holds certificates, and at most the comments and underlined
/// titles that CA bundles put between them.
pub(super) fn is_certificate_bundle(name: &str, bytes: &[u8]) -> bool {
    let text = files::text(bytes);
    let mut lines = text.lines().map(str::trim).peekable();
    let mut certificates = 0;
    while let Some(line) = lines.next() {
        if line == "-----BEGIN CERTIFICATE-----" {
            let base64 = |line: &&str| line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
            if lines.find(|line| !base64(line)) != Some("-----END CERTIFICATE-----") {
                return false;
            }
            certificates += 1;
        } else if line.contains("-----") {
            return false;
        } else if !line.is_empty() && !line.starts_with('#') {
            let underline = |next: &&str| !next.is_empty() && next.bytes().all(|byte| byte == b'=');
            if lines.next_if(underline).is_none() {
                return false;
            }
        }
    }
    certificates > 0 && name.to_ascii_lowercase().ends_with(".pem")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_list() {
        for name in [".env", ".ENV", ".env.local", ".npmrc", "id_rsa.pub", "prod.key", "a.PEM", ".aws"] {
            assert_eq!(by_name(name), Secrecy::Suspect, "{name}");
        }
        for name in [".env.example", ".env.prod.sample", ".envrc", "key", "monkey", "keys.rs", "é"] {
            assert_eq!(by_name(name), Secrecy::Visible, "{name}");
        }
    }

    #[test]
    fn only_certificates_make_a_bundle() {
        let certificate = "-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n";
        let check = |rest: &str| is_certificate_bundle("ca.pem", format!("{certificate}{rest}").as_bytes());
        assert!(check(&format!("\n# Issuer: X\nRoot CA\n=======\n{certificate}")));
        assert!(!check("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"));
        assert!(!check("TOKEN=abc\n"));
        assert!(!check("-----BEGIN CERTIFICATE-----\nAAAA\n"));
        assert!(!is_certificate_bundle("empty.pem", b""));
    }
}

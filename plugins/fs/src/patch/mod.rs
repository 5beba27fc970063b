//! `apply_patch`. Both patch forms parse into [`FilePatch`]es, which land as one change set.

mod envelope;
mod hunk;
mod unified;

use std::collections::HashMap;

use mitten_sdk::changes::{Body, Change, Delete, Expect, Transfer, Write};
use mitten_sdk::workspace::{self, ErrorCode};
use mitten_sdk::{Error, Result, bail};

use self::hunk::Hunk;
use crate::diff;
use crate::edit::{self, Loaded};
use crate::text::{Text, count};

/// What a patch does to one file.
#[derive(Debug, Default, PartialEq)]
struct FilePatch<'a> {
    /// None if the file is added.
    from: Option<String>,
    /// None if the file is deleted.
    to: Option<String>,
    /// The source stays.
    copy: bool,
    /// The names are two copies of one file, as in `diff a.orig a`, and not a move.
    two_copies: bool,
    executable: Option<bool>,
    hunks: Vec<Hunk<'a>>,
}

pub(crate) fn apply(patch: &str) -> Result<String> {
    let lines = split(patch);
    let mut files = parse(&lines).map_err(nothing_changed)?;
    // Git copies a file as it was before the patch.
    files.sort_by_key(|file| !file.copy);
    let first = files[0].to.as_ref().or(files[0].from.as_ref()).map_or("", String::as_str);
    let others = if files.len() > 1 { format!(" and {}", count(files.len() - 1, "more file")) } else { String::new() };
    let (receipt, details) = edit::land(&format!("patch {first}{others}"), || {
        let mut plan = Plan { budget: edit::diff_budget(), ..Plan::default() };
        files.iter().try_for_each(|file| plan.add(file)).map_err(nothing_changed)?;
        Ok((plan.changes, plan.details))
    })?;
    Ok(edit::report(&receipt, &format!("Patched {}", count(files.len(), "file")), &details))
}

fn nothing_changed(error: Error) -> Error {
    Error::new(format!("Nothing changed. {error}"))
}

/// If the patch itself has CRLF endings they go. Otherwise a carriage return is part of a file.
fn split(patch: &str) -> Vec<&str> {
    let patch = patch.trim_start_matches('\u{feff}');
    match patch.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => patch.lines().collect(),
        _ => patch.split_terminator('\n').collect(),
    }
}

fn parse<'a>(lines: &[&'a str]) -> Result<Vec<FilePatch<'a>>> {
    let opening = lines.iter().position(|line| envelope::opens(line) || unified::opens(line));
    let files = match opening {
        Some(at) if envelope::opens(lines[at]) => envelope::parse(lines, at)?,
        _ => unified::parse(lines)?,
    };
    if files.is_empty() {
        bail!("The patch names no file. It needs \"--- a/PATH\" and \"+++ b/PATH\" lines, or \"*** Begin Patch\".");
    }
    Ok(files)
}

#[derive(Default)]
struct Plan {
    changes: Vec<Change>,
    /// What earlier parts of the patch left at a path.
    patched: HashMap<String, Option<Text>>,
    /// Where a file that was only moved or copied still is on disk.
    moved: HashMap<String, String>,
    details: String,
    budget: usize,
}

impl Plan {
    fn add(&mut self, file: &FilePatch<'_>) -> Result<()> {
        match (&file.from, &file.to) {
            (None, Some(to)) => self.create(to, file),
            (Some(from), None) => self.delete(from, file),
            (Some(from), Some(to)) if file.two_copies => {
                let path = if self.exists(to)? { to } else { from };
                self.update(path, path, file)
            }
            (Some(from), Some(to))
                if from == to && matches!(&file.hunks[..], [only] if only.adds_to_nothing()) && !self.exists(to)? =>
            {
                self.create(to, file)
            }
            (Some(from), Some(to)) => self.update(from, to, file),
            (None, None) => bail!("A part of the patch goes from /dev/null to /dev/null."),
        }
    }

    /// The file as the patch has left it so far, and the guard for changing it.
    fn load(&mut self, path: &str) -> Result<(Text, Expect)> {
        match self.patched.remove(&real(path)) {
            Some(Some(text)) => Ok((text, Expect::Anything)),
            Some(None) => bail!("{path} was deleted or moved earlier in the patch."),
            None => {
                let loaded = Loaded::open(self.moved.get(&real(path)).map_or(path, String::as_str), None)?;
                Ok((loaded.text, Expect::Sha256(loaded.sha256)))
            }
        }
    }

    fn write(&mut self, path: &str, bytes: Vec<u8>, expect: Expect, executable: Option<bool>) -> Result<()> {
        self.changes.push(Change::Write(Write { path: path.into(), body: Body::new(&bytes)?, expect, executable }));
        self.patched.insert(real(path), Some(Text::decode(bytes)?));
        Ok(())
    }

    fn exists(&self, path: &str) -> Result<bool> {
        match (self.patched.get(&real(path)), workspace::stat(path)) {
            (Some(earlier), _) => Ok(earlier.is_some()),
            (None, Err(error)) if !matches!(error.code, ErrorCode::NotFound | ErrorCode::WrongKind) => {
                Err(error.into())
            }
            (None, found) => Ok(found.is_ok() || self.moved.contains_key(&real(path))),
        }
    }

    fn create(&mut self, path: &str, file: &FilePatch<'_>) -> Result<()> {
        if self.exists(path)? {
            bail!("The patch adds {path}, which already exists. Update it instead.");
        }
        let content = hunk::new_file(&file.hunks).map_err(|error| Error::new(format!("{path}: {error}")))?;
        self.details += &format!("\nA {path} (+{})", content.lines().count());
        self.write(path, content.into(), Expect::Nothing, file.executable)
    }

    fn delete(&mut self, path: &str, file: &FilePatch<'_>) -> Result<()> {
        let mut expect = Expect::Anything;
        if !file.hunks.is_empty() {
            let text;
            (text, expect) = self.load(path)?;
            if !patched(path, &text, file)?.is_empty() {
                bail!("The patch deletes {path}, but the file has lines that the patch does not show. Read it again.");
            }
        }
        self.changes.push(Change::Delete(Delete { path: path.into(), recursive: false, expect }));
        // Deleting a link leaves its target.
        self.patched.insert(path.trim_start_matches("./").into(), None);
        self.details += &format!("\nD {path}");
        Ok(())
    }

    fn update(&mut self, from: &str, to: &str, file: &FilePatch<'_>) -> Result<()> {
        let mut label = format!("\nM {to}");
        let loaded = (!file.hunks.is_empty() || file.executable.is_some()).then(|| self.load(from)).transpose()?;
        if from != to {
            if self.exists(to)? {
                bail!("The patch moves or copies {from} to {to}, which already exists. Delete that first.");
            }
            match self.patched.get(&real(from)).cloned() {
                Some(text) => _ = self.patched.insert(real(to), text),
                None => {
                    self.patched.remove(&real(to));
                    self.moved.insert(real(to), self.moved.get(&real(from)).map_or(from, String::as_str).into());
                }
            }
            let transfer = Transfer { source: from.into(), target: to.into(), overwrite: false };
            self.changes.push(if file.copy { Change::Copy(transfer) } else { Change::Move(transfer) });
            label = format!("\n{} {from} -> {to}", if file.copy { 'C' } else { 'R' });
            if !file.copy {
                self.patched.insert(real(from), None);
            }
        } else if loaded.is_none() {
            bail!("The patch names {from} but has no change for it.");
        }
        self.details += &label;
        let Some((text, expect)) = loaded else { return Ok(()) };
        let body = patched(from, &text, file)?;
        if body == text.body && hunk::names_line_endings(&file.hunks) {
            bail!("{from}: {}", edit::ENDINGS_ONLY);
        }
        let shown = diff::show(&text.body, &body, self.budget);
        self.details += &format!(" ({})", shown.totals);
        if self.budget > 0 {
            self.details += &shown.hunks;
            self.budget = self.budget.saturating_sub(shown.hunks.len());
        }
        self.write(to, text.encode(&body).into(), expect, file.executable)
    }
}

fn patched(path: &str, text: &Text, file: &FilePatch<'_>) -> Result<Vec<u8>> {
    hunk::apply(&text.body, &file.hunks).map_err(|error| Error::new(format!("{path}: {error}")))
}

/// One spelling for each file, so that two parts of a patch cannot miss each other.
fn real(path: &str) -> String {
    workspace::stat(path).map_or_else(|_| path.trim_start_matches("./").into(), |info| info.path)
}

#[cfg(test)]
mod tests;

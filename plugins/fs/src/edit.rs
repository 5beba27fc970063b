//! `edit_file`, and the steps that every changing tool shares: load, land, report.

use std::borrow::Cow;

use mitten_sdk::changes::{self, Change, Expect, Receipt};
use mitten_sdk::workspace::{self, ErrorCode, File};
use mitten_sdk::{Error, Result, bail, host};

use crate::replace::Edit;
use crate::text::{self, Text, short};
use crate::{diff, missing, read};

pub(crate) const MAX_EDITED_MB: u64 = 64;
pub(crate) const ENDINGS_ONLY: &str =
    "only line endings differ, and edits keep the file's own. Convert it with write_file and line_endings.";
/// After a conflict the host keeps our turn, so only a program outside mitten can cause another.
const ATTEMPTS: usize = 20;

pub(crate) fn file(path: &str, edits: &[Edit], expected: Option<&str>) -> Result<String> {
    let (receipt, (path, shown)) = land(&format!("edit {path}"), || {
        let Loaded { path, sha256, text } = Loaded::open(path, expected)?;
        let mut body = Cow::Borrowed(&text.body);
        for (index, edit) in edits.iter().enumerate() {
            let which =
                if edits.len() > 1 { format!(", edit {} of {}", index + 1, edits.len()) } else { String::new() };
            let edited =
                edit.apply(&body).map_err(|error| Error::new(format!("Nothing changed. {path}{which}: {error}")));
            body = Cow::Owned(edited?);
        }
        let change = Change::write(&path, &text.encode(&body), Expect::Sha256(sha256))?;
        Ok((vec![change], (path, diff::show(&text.body, &body, diff_budget()))))
    })?;
    let headline = format!("Edited {path} ({}{})", shown.totals, new_hash(&receipt, &path));
    Ok(report(&receipt, &headline, &shown.hunks))
}

/// A file that is about to change.
pub(crate) struct Loaded {
    pub path: String,
    pub sha256: String,
    pub text: Text,
}

impl Loaded {
    pub(crate) fn open(path: &str, expected: Option<&str>) -> Result<Self> {
        let file = workspace::open(path).map_err(|error| missing::explain(path, error))?;
        let (path, sha256) = (file.info().path, checked_hash(&file, expected)?);
        let bytes = read::whole(&file, MAX_EDITED_MB, "edited")?;
        if text::is_binary(&bytes) {
            bail!("{path} is a binary file, so it cannot be edited as text. write_file can replace it.");
        }
        let text = Text::decode(bytes).map_err(|error| Error::new(format!("{path} cannot be edited: {error}.")))?;
        Ok(Self { path, sha256, text })
    }
}

/// The file's hash, if it is the one that the caller expects.
pub(crate) fn checked_hash(file: &File, expected: Option<&str>) -> Result<String> {
    let sha256 = file.sha256()?;
    let Some(expected) = expected.map(str::trim).filter(|expected| !expected.is_empty()) else { return Ok(sha256) };
    let digits = expected.trim_start_matches("sha256:").to_ascii_lowercase();
    if !(16..=64).contains(&digits.len()) || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        bail!("expected_sha256 must be the 16 or more hex digits from read_file's header.");
    }
    if !sha256.starts_with(&digits) {
        let path = file.info().path;
        bail!("{path} has changed since it was read: it is now sha256:{}. Read it again.", short(&sha256));
    }
    Ok(sha256)
}

/// Commits what `plan` works out, and plans again if a file changed in between.
pub(crate) fn land<T>(summary: &str, plan: impl Fn() -> Result<(Vec<Change>, T)>) -> Result<(Receipt, T)> {
    let mut attempt = 1;
    loop {
        let (changes, outcome) = plan()?;
        match changes::commit(summary, changes) {
            Err(error) if error.code == ErrorCode::Conflict && attempt < ATTEMPTS => attempt += 1,
            receipt => return Ok((receipt?, outcome)),
        }
    }
}

pub(crate) fn diff_budget() -> usize {
    host::output_budget() / 4
}

/// `, sha256:…` of what is now at `path`, so that the next edit can be guarded without a read.
pub(crate) fn new_hash(receipt: &Receipt, path: &str) -> String {
    let version = receipt.paths.iter().find(|touched| touched.path == path).and_then(|touched| touched.after.as_ref());
    version.map(|version| format!(", sha256:{}", short(&version.sha256))).unwrap_or_default()
}

/// Words a landed change set.
pub(crate) fn report(receipt: &Receipt, headline: &str, details: &str) -> String {
    let notes: String = receipt.notes.iter().map(|note| format!("\n{note}")).collect();
    match &receipt.checkpoint {
        Some(id) => format!("{headline}. Checkpoint {id}.{notes}{details}"),
        None => format!("No change: it is already as asked.{notes}"),
    }
}

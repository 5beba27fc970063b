//! `write_file`.

use std::borrow::Cow;

use mitten_sdk::changes::{Change, Expect};
use mitten_sdk::workspace::{self, ErrorCode, Kind};
use mitten_sdk::{Result, bail};

use crate::edit::{self, MAX_EDITED_MB};
use crate::read;
use crate::text::{self, Ending, Text, count, to_crlf, to_lf};

pub(crate) fn file(path: &str, content: &str, expected: Option<&str>, endings: Option<Ending>) -> Result<String> {
    let (receipt, verb) = edit::land(&format!("write {path}"), || {
        let (old, expect, verb) = match workspace::open(path) {
            Ok(file) => {
                let sha256 = edit::checked_hash(&file, expected)?;
                // What is too large to edit, or is not text, has no form worth keeping.
                let bytes = read::whole(&file, MAX_EDITED_MB, "edited").ok().filter(|bytes| !text::is_binary(bytes));
                (
                    bytes.and_then(|bytes| Text::decode(bytes).ok()).unwrap_or_default(),
                    Expect::Sha256(sha256),
                    "Overwrote",
                )
            }
            Err(error) if error.code == ErrorCode::NotFound && expected.is_none_or(str::is_empty) => {
                (Text::default(), Expect::Nothing, "Created")
            }
            Err(error) => return Err(error.into()),
        };
        if content.contains('\u{fffd}') && str::from_utf8(&old.body).is_err() {
            bail!(
                "{path} is not UTF-8, and writing \u{fffd} back would destroy the bytes it stands for. Use edit_file."
            );
        }
        Ok((vec![Change::write(path, &encode(&old, content.as_bytes(), endings), expect)?], verb))
    })?;
    let written = receipt.paths.iter().find(|touched| touched.after.as_ref().is_some_and(|new| new.kind == Kind::File));
    let path = written.map_or(path, |touched| &touched.path);
    let lines = count(text::lines(content.as_bytes()).count(), "line");
    Ok(edit::report(&receipt, &format!("{verb} {path} ({lines}{})", edit::new_hash(&receipt, path)), ""))
}

/// A model reads and writes LF, so content with no carriage return takes the file's endings.
fn encode<'a>(old: &Text, content: &'a [u8], endings: Option<Ending>) -> Cow<'a, [u8]> {
    match endings {
        None if !content.contains(&b'\r') => old.encode(content),
        None => old.mark.encode(content),
        Some(Ending::Lf) => old.mark.encode(&to_lf(content)).into_owned().into(),
        Some(Ending::Crlf) => old.mark.encode(&to_crlf(&to_lf(content))).into_owned().into(),
    }
}

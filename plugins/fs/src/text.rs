//! Text as files hold it. Edits work on LF bytes with no byte order mark, and [`Text::encode`]
//! puts the file's own form back. No encoding is guessed: without a mark, bytes pass unchanged.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use memchr::memmem;
use mitten_sdk::workspace::File;
use mitten_sdk::{Error, Result, param};

use crate::diff;

/// A NUL among a file's first so many bytes makes it binary.
const BINARY_WITHIN: usize = 8192;

#[param]
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Lf,
    Crlf,
}

/// A file's content, ready to edit.
#[derive(Clone, Default)]
pub(crate) struct Text {
    /// With LF line endings, and in UTF-8 if the file has a byte order mark.
    pub body: Vec<u8>,
    pub mark: Mark,
    /// The same with the file's own endings, if it has any CRLF.
    original: Option<Vec<u8>>,
}

/// The encoding that a file's byte order mark names, if it has one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark(pub Option<&'static Encoding>);

impl Mark {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Encoding::for_bom(bytes).map(|(encoding, _)| encoding))
    }

    pub(crate) fn utf16(self) -> Option<&'static Encoding> {
        self.0.filter(|&encoding| encoding != UTF_8)
    }

    /// UTF-8 in this encoding, with exactly one mark if it has one.
    pub(crate) fn encode(self, utf8: &[u8]) -> Cow<'_, [u8]> {
        const BOM: &[u8] = "\u{feff}".as_bytes();
        let Some(encoding) = self.0 else { return utf8.into() };
        let marked = [BOM, utf8.strip_prefix(BOM).unwrap_or(utf8)].concat();
        if encoding == UTF_8 {
            return marked.into();
        }
        let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        String::from_utf8_lossy(&marked).encode_utf16().flat_map(order).collect()
    }
}

impl Text {
    pub(crate) fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        let mark = Mark::of(&bytes);
        if let Some(encoding) = mark.utf16() {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[2..]);
            bytes = text.ok_or(Error::new("it is marked as UTF-16, but is not valid UTF-16"))?.into_owned().into();
        } else if mark.0.is_some() {
            bytes.drain(..3);
        }
        Ok(match to_lf(&bytes) {
            Cow::Borrowed(_) => Self { body: bytes, mark, original: None },
            Cow::Owned(body) => Self { body, mark, original: Some(bytes) },
        })
    }

    /// The bytes of this file once its body is `body`.
    pub(crate) fn encode<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.original {
            None => self.mark.encode(body),
            Some(original) => self.mark.encode(&self.restore_endings(original, body)).into_owned().into(),
        }
    }

    /// Untouched lines keep their endings, and a new line takes that of the line it replaces or follows.
    fn restore_endings(&self, original: &[u8], body: &[u8]) -> Vec<u8> {
        if original.len() - self.body.len() == count_newlines(original) {
            return to_crlf(body);
        }
        let (old, new): (Vec<_>, Vec<_>) = (lines(original).collect(), lines(body).collect());
        let last_ended = count_newlines(original) - 1;
        let mut restored = Vec::with_capacity(original.len());
        let mut kept = 0;
        for hunk in diff::hunks(&self.body, body) {
            restored.extend(old[kept..hunk.old.start].concat());
            for (index, line) in new[hunk.new].iter().enumerate() {
                let model = (hunk.old.start + index).min(hunk.old.end.saturating_sub(1)).min(last_ended);
                restored.extend(if old[model].ends_with(b"\r\n") { to_crlf(line) } else { line.to_vec() });
            }
            kept = hunk.old.end;
        }
        restored.extend(old[kept..].concat());
        restored
    }
}

/// Reads a file in pieces that end with their lines, and are small enough to stay in a core's cache.
pub(crate) struct Chunks<'a> {
    file: &'a File,
    /// None at the end.
    offset: Option<u64>,
}

pub(crate) struct Chunk {
    pub offset: u64,
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

impl<'a> Chunks<'a> {
    pub(crate) fn new(file: &'a File) -> Self {
        Self { file, offset: Some(0) }
    }

    /// It fails on a line of over 16 MB.
    pub(crate) fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(offset) = self.offset else { return Ok(None) };
        for size in [256 << 10, 2 << 20, 16 << 20] {
            let mut bytes = self.file.read(offset, size)?;
            let is_last = bytes.len() < size as usize;
            // Enough of the start is kept to tell whether the file is binary.
            let line_end = || memchr::memrchr(b'\n', &bytes).map(|at| at + 1).filter(|&end| end >= BINARY_WITHIN);
            if let Some(end) = if is_last || offset == 0 && is_binary(&bytes) { Some(bytes.len()) } else { line_end() }
            {
                bytes.truncate(end);
                self.offset = (!is_last).then_some(offset + end as u64);
                return Ok(Some(Chunk { offset, bytes, is_last }));
            }
        }
        Err(Error::new("a line is too long"))
    }
}

/// Whether a file that starts with these bytes is something other than text.
pub(crate) fn is_binary(start: &[u8]) -> bool {
    memchr::memchr(0, &start[..start.len().min(BINARY_WITHIN)]).is_some() && Mark::of(start).utf16().is_none()
}

pub(crate) fn to_lf(text: &[u8]) -> Cow<'_, [u8]> {
    let mut returns = memmem::find_iter(text, b"\r\n").peekable();
    if returns.peek().is_none() {
        return text.into();
    }
    let (mut lf, mut from) = (Vec::with_capacity(text.len()), 0);
    for at in returns {
        lf.extend(&text[from..at]);
        from = at + 1;
    }
    lf.extend(&text[from..]);
    lf.into()
}

pub(crate) fn to_crlf(lf: &[u8]) -> Vec<u8> {
    let mut crlf = Vec::with_capacity(lf.len() + count_newlines(lf));
    for line in lines(lf) {
        match line.strip_suffix(b"\n") {
            Some(text) => [text, b"\r\n"].into_iter().for_each(|part| crlf.extend(part)),
            None => crlf.extend(line),
        }
    }
    crlf
}

/// Each line, with its ending.
pub(crate) fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', text).map_or(text.len(), |at| at + 1);
        text.split_off(..length).filter(|line| !line.is_empty())
    })
}

pub(crate) fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

pub(crate) fn count_newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// `at`, or the nearest place before it that does not split a UTF-8 character.
pub(crate) fn boundary(text: &[u8], at: usize) -> usize {
    let starts_character = |&index: &usize| text.get(index).is_none_or(|byte| byte & 0xC0 != 0x80);
    let at = at.min(text.len());
    (at.saturating_sub(3)..=at).rev().find(starts_character).unwrap_or(at)
}

/// A line to show, without its ending: at most `width` bytes, around the byte at `focus`.
pub(crate) fn excerpt(line: &[u8], focus: usize, width: usize) -> Cow<'_, str> {
    let line = without_ending(line);
    if line.len() <= width {
        return String::from_utf8_lossy(line);
    }
    let start = boundary(line, focus.saturating_sub(width / 4).min(line.len() - width));
    let end = boundary(line, start + width);
    let omitted = |bytes: usize| if bytes == 0 { String::new() } else { format!("[…{bytes} bytes…]") };
    format!("{}{}{}", omitted(start), String::from_utf8_lossy(&line[start..end]), omitted(line.len() - end)).into()
}

/// `1 file`, `2 files`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The digits of a hash that results show.
pub(crate) fn short(sha256: &str) -> &str {
    sha256.get(..16).unwrap_or(sha256)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(file: &[u8], body: &str, expected: &[u8]) {
        let text = Text::decode(file.to_vec()).unwrap();
        assert_eq!(text.encode(body.as_bytes()).escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    #[test]
    fn new_lines_follow_the_file() {
        check(b"a\r\nb\r\n", "a\nx\ny\nb\n", b"a\r\nx\r\ny\r\nb\r\n");
        check(b"a\r\nb\nc\r\nd\n", "a\nB\nc\nnew\nd\n", b"a\r\nB\nc\r\nnew\r\nd\n");
        check(b"a\nb\r\nc", "a\nb\nc\nd", b"a\nb\r\nc\r\nd");
    }

    #[test]
    fn one_mark_is_kept() {
        check(b"\xEF\xBB\xBFa", "b", b"\xEF\xBB\xBFb");
        check(b"\xEF\xBB\xBFa", "\u{feff}b", b"\xEF\xBB\xBFb");
        check(b"\xFF\xFEa\0\r\0\n\0", "é\n", b"\xFF\xFE\xE9\0\r\0\n\0");
        check(b"\xFE\xFF\0a", "b", b"\xFE\xFF\0b");
    }

    #[test]
    fn broken_utf16_is_refused() {
        assert!(Text::decode(b"\xFF\xFE\x00\xD8".to_vec()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_unchanged_body_gives_the_same_bytes(
            file in prop::collection::vec(prop::sample::select(&b"ab\r\n\n\xE9"[..]), 0..40)
        ) {
            let text = Text::decode(file.clone()).unwrap();
            prop_assert_eq!(text.encode(&text.body), file);
        }

        #[test]
        fn restored_endings_change_no_text(file in "([abc]\r?\n){0,12}[ab]?", body in "([abc]\n){0,12}[ab]?") {
            let encoded = Text::decode(file.into_bytes()).unwrap().encode(body.as_bytes());
            prop_assert_eq!(to_lf(&encoded), body.as_bytes());
        }
    }
}

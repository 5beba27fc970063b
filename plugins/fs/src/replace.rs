//! Exact replacement of text.

use memchr::memmem::Finder;
use mitten_sdk::{Result, bail, param};

use crate::nearest;
use crate::text::{count_newlines, excerpt, to_lf};

const SHOWN_MATCHES: usize = 10;

#[param]
pub(crate) struct Edit {
    pub old_text: String,
    pub new_text: String,
    pub replace_all: Option<bool>,
}

impl Edit {
    /// `body` with the edit made.
    pub(crate) fn apply(&self, body: &[u8]) -> Result<Vec<u8>> {
        let (old, new) = (to_lf(self.old_text.as_bytes()), to_lf(self.new_text.as_bytes()));
        if old.is_empty() && !body.is_empty() {
            bail!("old_text is empty. Give the text to replace, or use write_file.");
        }
        if old == new && self.old_text != self.new_text {
            bail!("{}", crate::edit::ENDINGS_ONLY);
        }
        let finder = Finder::new(&old);
        let Some(first) = finder.find(body) else {
            bail!("old_text was not found. {}", nearest::describe(body, &old));
        };
        if self.replace_all != Some(true) {
            // Overlapping matches count: "aa" in "aaa" is ambiguous.
            let next = |&at: &usize| Some(at + 1 + finder.find(body.get(at + 1..)?)?);
            let matches: Vec<_> = std::iter::successors(Some(first), next).take(SHOWN_MATCHES + 1).collect();
            if matches.len() > 1 {
                let times = matches.len().max(finder.find_iter(body).count());
                bail!(
                    "old_text matches {times} times. Add text around it, or set replace_all.{}",
                    quote(body, &matches)
                );
            }
        }
        let (mut edited, mut from) = (Vec::with_capacity(body.len() + new.len()), 0);
        for at in finder.find_iter(&body[first..]).map(|at| first + at) {
            edited.extend(&body[from..at]);
            edited.extend(&*new);
            from = at + old.len();
        }
        edited.extend(&body[from..]);
        Ok(edited)
    }
}

/// The numbered line of each of the first matches.
fn quote(body: &[u8], matches: &[usize]) -> String {
    let line = |&at: &usize| {
        let start = memchr::memrchr(b'\n', &body[..at]).map_or(0, |newline| newline + 1);
        let end = memchr::memchr(b'\n', &body[at..]).map_or(body.len(), |length| at + length);
        format!("\n{}\t{}", count_newlines(&body[..at]) + 1, excerpt(&body[start..end], at - start, 200))
    };
    matches.iter().take(SHOWN_MATCHES).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(body: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>> {
        Edit { old_text: old.into(), new_text: new.into(), replace_all: Some(all) }.apply(body)
    }

    #[test]
    fn splices_bytes() {
        assert_eq!(edit(b"caf\xE9 n=1", "1", "2", false).unwrap(), b"caf\xE9 n=2");
        assert_eq!(edit(b"p\nq", "p\r\nq", "a$&b$$", false).unwrap(), b"a$&b$$");
        assert_eq!(edit(b"x x x", "x", "xx", true).unwrap(), b"xx xx xx");
        assert_eq!(edit(b"", "", "first", false).unwrap(), b"first");
    }

    #[test]
    fn refuses_to_choose_between_matches() {
        let error = edit(b"x\ny\nax\n", "x", "", false).unwrap_err().to_string();
        assert!(error.starts_with("old_text matches 2 times") && error.ends_with("\n1\tx\n3\tax"), "{error}");
        assert!(edit(b"aaa", "aa", "b", false).is_err());
    }
}

//! What is searched for.

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use mitten_sdk::{Error, Result, bail, param};
use regex_syntax::hir::{Hir, HirKind};
use serde::{Deserialize, Serialize};

const MAX_PATTERN: usize = 100_000;
const MAX_COMPILED: usize = 16 << 20;
const MAX_CONTEXT: usize = 100;
const AS_TEXT: &str = "To search for plain text, set literal=true.";

#[param]
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Form {
    Lines,
    Files,
    Count,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub text: String,
    pub literal: bool,
    pub ignore_case: bool,
    pub multiline: bool,
    pub context: usize,
    pub form: Form,
}

impl Pattern {
    pub(super) fn parse(&self) -> Result<Hir> {
        if self.text.is_empty() || self.text.len() > MAX_PATTERN {
            bail!("The pattern must have 1 to {MAX_PATTERN} bytes. To list files, use list_files.");
        } else if self.context > MAX_CONTEXT {
            bail!("context can be at most {MAX_CONTEXT}. To see more of a file, use read_file.");
        }
        let regex = if self.literal { regex_syntax::escape(&self.text) } else { self.text.clone() };
        // Each of these is a table of hundreds of ranges.
        if regex.matches(['\\', '[']).count() > 2000 && !self.literal {
            bail!("The pattern has too many classes and escapes. {AS_TEXT}");
        }
        let mut parser = regex_syntax::ParserBuilder::new().utf8(false).case_insensitive(self.ignore_case).build();
        parser.parse(&regex).map_err(|error| {
            let (cause, at) = match &error {
                regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span().start.offset),
                regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span().start.offset),
                other => (other.to_string(), 0),
            };
            let (position, there) = (regex[..at].chars().count() + 1, regex[at..].chars().take(20).collect::<String>());
            Error::new(format!(
                "The pattern is not a valid regex: {cause}, at position {position} (`{there}`). {AS_TEXT}"
            ))
        })
    }

    pub(super) fn matcher(&self) -> Result<RegexMatcher> {
        let mut builder = RegexMatcherBuilder::new();
        builder
            .fixed_strings(self.literal)
            .case_insensitive(self.ignore_case)
            .multi_line(true)
            .size_limit(MAX_COMPILED);
        builder.crlf(!self.multiline).build(&self.text).map_err(|error| {
            let advice = match error.kind() {
                grep_regex::ErrorKind::NotAllowed(_) => {
                    "A pattern matches within one line, unless you set multiline=true."
                }
                _ => AS_TEXT,
            };
            Error::new(format!("The pattern cannot be used: {error}\n{advice}"))
        })
    }
}

/// Such a pattern is after the line endings themselves, so CRLF must not be read as LF.
pub(super) fn needs_carriage_return(regex: &Hir) -> bool {
    match regex.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'\r'),
        HirKind::Repetition(repetition) if repetition.min == 0 => false,
        other => other.subs().iter().any(needs_carriage_return),
    }
}

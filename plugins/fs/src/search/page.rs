//! Words the findings as they come, until the page is full.

use std::fmt::Write;

use mitten_sdk::{Result, bail, host};

use super::scan::{Finding, Line, Outcome, Role};
use super::{Form, Pattern};
use crate::selection::Sample;
use crate::text::count;

/// Room for the closing notes.
const FRAME: usize = 600;
/// Every hit before a page is found again, and held for a moment.
const MAX_OFFSET: usize = 100_000;

/// Its items are hits, or in the other forms files.
pub(crate) struct Page {
    offset: usize,
    limit: usize,
    budget: usize,
    context: u64,
    form: Form,
    text: String,
    seen: usize,
    shown: usize,
    /// In the files that are shown; or for counts, in all.
    hits: usize,
    files: usize,
    is_full: bool,
    pub(super) binary: Sample,
    failed: Sample,
}

impl Page {
    pub(crate) fn new(pattern: &Pattern, offset: Option<usize>, limit: Option<usize>) -> Result<Self> {
        let (offset, budget) = (offset.unwrap_or(0), host::output_budget().saturating_sub(FRAME));
        if limit == Some(0) || offset > MAX_OFFSET {
            bail!("limit must be at least 1, and offset at most {MAX_OFFSET}. Narrow the search, or use output=count.");
        }
        let (text, seen, shown, hits, files, is_full, binary, failed) = Default::default();
        let (limit, context, form) = (limit.unwrap_or(200).min(budget / 3), pattern.context as u64, pattern.form);
        Ok(Self { offset, limit, budget, context, form, text, seen, shown, hits, files, is_full, binary, failed })
    }

    /// How many more it could use. One past the page tells that there are more.
    pub(super) fn wanted(&self) -> usize {
        match self.form {
            Form::Count => usize::MAX,
            _ if self.is_full => 0,
            _ => self.offset + self.limit + 1 - self.seen,
        }
    }

    pub(super) fn add(&mut self, Finding { path, outcome }: Finding) {
        // A line break in a name would read as another file.
        let path = if path.contains(char::is_control) { format!("{path:?}") } else { path };
        match (outcome, self.form) {
            _ if self.wanted() == 0 => {}
            (Outcome::Binary, _) => self.binary.add_if(true, "", &path),
            (Outcome::Failed(why), _) => {
                let why = why.strip_prefix(&format!("{path}: ")).unwrap_or(&why).trim_end_matches('.');
                self.failed.add_if(true, &path, &format!(" ({why})"));
            }
            (Outcome::Hits(_, lines), Form::Lines) => self.add_lines(&path, &lines),
            (Outcome::Hits(hits, _), form) => {
                (self.hits, self.files) = (self.hits + hits, self.files + 1);
                if self.takes(path.len() + 10) {
                    let _ = if form == Form::Count {
                        writeln!(self.text, "{path}:{hits}")
                    } else {
                        writeln!(self.text, "{path}")
                    };
                }
            }
        }
    }

    /// Whether the next item, of this size, is shown.
    fn takes(&mut self, size: usize) -> bool {
        self.seen += 1;
        let is_due = self.seen > self.offset;
        self.is_full |= is_due && (self.shown == self.limit || self.shown > 0 && self.text.len() + size > self.budget);
        self.shown += usize::from(is_due && !self.is_full);
        is_due && !self.is_full
    }

    fn add_lines(&mut self, path: &str, lines: &[Line]) {
        // The last line that is shown of this file, and the last of a hit.
        let (mut last, mut last_hit) = (None::<u64>, None::<u64>);
        for (at, line) in lines.iter().enumerate() {
            let mut part = match line.role {
                Role::Hit => {
                    let is_near = |it: &&Line| {
                        it.role == Role::Context && it.number + self.context >= line.number && Some(it.number) > last
                    };
                    let before = lines[..at].iter().rev().take_while(is_near).count();
                    &lines
                        [at - before..=at + lines[at + 1..].iter().take_while(|it| it.role == Role::Continued).count()]
                }
                Role::Context if last_hit.is_some_and(|hit| line.number <= hit + self.context) => &lines[at..=at],
                _ => continue,
            };
            let size_of = |part: &[Line]| path.len() + part.iter().map(|line| line.text.len() + 8).sum::<usize>();
            // Room is left for the lines after a hit.
            while part.len() > 1 && part[0].role == Role::Context && size_of(part) > self.budget / 2 {
                part = &part[1..];
            }
            let size = size_of(part);
            if line.role == Role::Hit && self.takes(size) {
                (self.hits, self.files) = (self.hits + 1, self.files + usize::from(last_hit.is_none()));
                last_hit = part.last().map(|line| line.number);
            } else if self.is_full {
                return;
            } else if line.role == Role::Hit || self.text.len() + size > self.budget {
                part = &[];
            }
            for Line { number, role, text } in part {
                match last.replace(*number) {
                    None => self.text.extend([if self.text.is_empty() { "" } else { "\n" }, path, "\n"]),
                    Some(last) if last + 1 < *number && self.context > 0 => self.text += "--\n",
                    Some(_) => {}
                }
                let _ = writeln!(self.text, "{number}{}{text}", if *role == Role::Context { '-' } else { ':' });
            }
        }
    }

    pub(super) fn found_nothing(&self) -> bool {
        self.seen == 0
    }

    /// `searched`: the files, in words.
    pub(super) fn finish(self, searched: &str) -> String {
        let (Self { text, shown, seen, .. }, next) = (&self, self.offset + self.shown);
        let found = match self.form {
            Form::Files => count(*shown, "file"),
            _ => format!("{} in {}", count(self.hits, "hit"), count(self.files, "file")),
        };
        let before = if self.offset > 0 && self.form != Form::Count {
            format!(", the last of {seen} in all")
        } else {
            String::new()
        };
        let words = match (shown, self.is_full, self.form) {
            (0, ..) if *seen == 0 => format!("No matches in {searched}.{}", self.binary.report("binary file", "")),
            (0, ..) => format!("No more matches: there are {seen} in all."),
            (_, false, _) => format!("{text}\n{found}{before}."),
            (_, true, Form::Count) => {
                format!("{text}\n{found}.\n[Not all files are shown. Continue with offset={next}.]")
            }
            (_, true, _) => format!(
                "{text}\n[Stopped at {found}; there are more. Continue with offset={next}, or narrow the search.]"
            ),
        };
        words + &self.failed.report("unreadable file", "")
    }
}

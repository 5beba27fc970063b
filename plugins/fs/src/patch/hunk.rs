//! Finds where each hunk belongs, and applies it.

use mitten_sdk::{Error, Result, bail};

use crate::nearest;
use crate::text::{lines, without_ending};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Line<'a> {
    Keep(&'a str),
    Remove(&'a str),
    Add(&'a str),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Hunk<'a> {
    /// How many lines the patch says come before it.
    pub position: Option<usize>,
    /// Lines to find first, such as a class and then its method.
    pub anchors: Vec<&'a str>,
    pub at_end: bool,
    pub lines: Vec<Line<'a>>,
    /// The patch says that this side has no final newline.
    pub old_unended: bool,
    pub new_unended: bool,
}

impl<'a> Hunk<'a> {
    /// Takes one line of a hunk's body. Returns false if it is not one.
    pub(super) fn push(&mut self, line: &'a str) -> bool {
        match line.split_at_checked(1) {
            Some((" ", text)) => self.lines.push(Line::Keep(text)),
            Some(("-", text)) => self.lines.push(Line::Remove(text)),
            Some(("+", text)) => self.lines.push(Line::Add(text)),
            Some(("\\", _)) => {
                self.old_unended |= !matches!(self.lines.last(), Some(Line::Add(_)));
                self.new_unended |= !matches!(self.lines.last(), Some(Line::Remove(_)));
            }
            // Editors and models drop the space of a blank context line.
            _ if line.is_empty() => self.lines.push(Line::Keep("")),
            _ => return false,
        }
        true
    }

    fn old(&self) -> Vec<&'a [u8]> {
        let old = self.lines.iter().filter_map(|line| match line {
            Line::Keep(text) | Line::Remove(text) => Some(plain(text)),
            Line::Add(_) => None,
        });
        old.collect()
    }

    /// The index in `file`, from `from` on, of the hunk's first line. Earlier hunks were `drift` lines off.
    fn locate(&self, file: &[&[u8]], mut from: usize, drift: isize) -> Result<usize> {
        let mut after_anchor = None;
        for anchor in &self.anchors {
            let (wanted, start) = (anchor.trim().as_bytes(), after_anchor.unwrap_or(from));
            let equal = |line: &&[u8]| line.trim_ascii() == wanted;
            let found = file[start..].iter().position(equal);
            match found.or_else(|| file[start..].iter().position(|line| line.trim_ascii().starts_with(wanted))) {
                Some(at) => (from, after_anchor) = (start + at, Some(start + at + 1)),
                // Two hunks in one function name it twice.
                None if file[..start].iter().any(equal) => {}
                None => bail!("its \"@@ {anchor}\" line is not in the file."),
            }
        }
        let (old, stated) = (self.old(), self.position.map(|position| position.saturating_add_signed(drift)));
        if old.is_empty() {
            return match stated {
                Some(at) if (from..=file.len()).contains(&at) => Ok(at),
                Some(at) => bail!("it has no context, and line {at} is out of order or past the end of the file."),
                None => Ok(after_anchor.filter(|_| !self.at_end).unwrap_or(file.len())),
            };
        }
        let last = file.len().checked_sub(old.len());
        let must_end = self.at_end || self.old_unended || self.new_unended;
        let places = last.into_iter().flat_map(|last| if must_end { last.max(from) } else { from }..=last);
        let exact = |&at: &usize| file[at..at + old.len()] == old[..];
        if let Some(at) = stated.filter(|&at| !must_end && at >= from && Some(at) <= last).filter(exact) {
            return Ok(at);
        }
        let mut found: Vec<_> = places.clone().filter(exact).collect();
        if found.is_empty() {
            let loose =
                |&at: &usize| old.iter().zip(&file[at..]).all(|(a, b)| a.trim_ascii_end() == b.trim_ascii_end());
            found = places.filter(loose).collect();
        }
        if let Some(stated) = stated {
            let least = found.iter().map(|at| at.abs_diff(stated)).min();
            found.retain(|at| Some(at.abs_diff(stated)) == least);
        }
        match found.as_slice() {
            [] if file.windows(old.len()).any(|window| window == old) => {
                bail!(
                    "its lines are in the file, but not where it must go. Hunks go in the file's order and cannot overlap."
                )
            }
            [] => bail!("its lines are not in the file. {}", nearest::describe(&file.join(&b'\n'), &old.join(&b'\n'))),
            [at] => Ok(*at),
            [at, ..] if after_anchor.is_some() => Ok(*at),
            several => {
                let numbers: Vec<_> = several.iter().take(10).map(|at| (at + 1).to_string()).collect();
                bail!("it matches at lines {}. Add context lines.", numbers.join(", "))
            }
        }
    }
}

/// A patch's line as the body of a text holds it.
fn plain(line: &str) -> &[u8] {
    line.strip_suffix('\r').unwrap_or(line).trim_start_matches('\u{feff}').as_bytes()
}

pub(super) fn apply(body: &[u8], hunks: &[Hunk<'_>]) -> Result<Vec<u8>> {
    let file: Vec<_> = lines(body).map(without_ending).collect();
    let mut ended = body.is_empty() || body.ends_with(b"\n");
    let (mut result, mut done, mut drift) = (Vec::with_capacity(file.len()), 0, 0);
    for (index, hunk) in hunks.iter().enumerate() {
        let at = hunk.locate(&file, done, drift);
        let at =
            at.map_err(|error| Error::new(format!("hunk {} of {} does not apply: {error}", index + 1, hunks.len())))?;
        drift = hunk.position.map_or(drift, |position| at.wrapping_sub(position).cast_signed());
        result.extend(&file[done..at]);
        done = at;
        for line in &hunk.lines {
            match line {
                Line::Keep(_) => result.push(file[done]),
                Line::Add(text) => result.push(plain(text)),
                Line::Remove(_) => {}
            }
            done += usize::from(!matches!(line, Line::Add(_)));
        }
        if hunk.old_unended || hunk.new_unended {
            ended = !hunk.new_unended;
        }
    }
    result.extend(&file[done..]);
    if ended && !result.is_empty() {
        result.push(b"");
    }
    Ok(result.join(&b'\n'))
}

/// The content of an added file, byte for byte.
pub(super) fn new_file(hunks: &[Hunk<'_>]) -> Result<String> {
    let mut content = String::new();
    for line in hunks.iter().flat_map(|hunk| &hunk.lines) {
        match line {
            Line::Add(text) | Line::Keep(text @ "") => content.extend([text, "\n"]),
            _ => bail!("every line of an added file must start with \"+\"."),
        }
    }
    if hunks.iter().any(|hunk| hunk.new_unended) {
        content.pop();
    }
    Ok(content)
}

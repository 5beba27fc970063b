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

    /// `@@ -0,0 +1,N @@`, which models write for a new file without naming `/dev/null`.
    pub(super) fn adds_to_nothing(&self) -> bool {
        self.position == Some(0) && self.old().is_empty()
    }

    fn old(&self) -> Vec<&'a [u8]> {
        let old = self.lines.iter().filter_map(|line| match line {
            Line::Keep(text) | Line::Remove(text) => Some(plain(text)),
            Line::Add(_) => None,
        });
        old.collect()
    }

    /// The index in `file` of the hunk's first line. The hunk before it ended at `previous`, and
    /// was `drift` lines from where it said. Where the clues leave two places, it is an error.
    fn locate(&self, file: &[&[u8]], previous: usize, drift: isize, same_anchors: bool) -> Result<usize> {
        let (old, stated) = (self.old(), self.position.map(|position| position.saturating_add_signed(drift)));
        let must_end = self.at_end || self.old_unended || self.new_unended;
        let fits = |&at: &usize| {
            let is_equal =
                |found: &[&[u8]]| old.iter().zip(found).all(|(a, b)| a.trim_ascii_end() == b.trim_ascii_end());
            file.get(at..at.saturating_add(old.len())).is_some_and(is_equal)
                && (!must_end || at + old.len() == file.len())
        };
        let anchors = match self.find_anchors(file) {
            // Git cuts its section headings short, and the line may have changed since.
            Err(_) if stated.is_some() => Vec::new(),
            anchors => anchors?,
        };
        let earliest = anchors.first().copied().unwrap_or(0);
        if let Some(at) = stated.filter(|&at| at >= earliest).filter(fits) {
            return Ok(at);
        }
        let mut found: Vec<_> = match (old.is_empty(), stated) {
            (true, Some(at)) => bail!("it has no context, and line {at} is not a place for it in the file."),
            (true, None) if anchors.is_empty() || must_end => vec![file.len()],
            (true, None) => anchors.iter().map(|at| at + 1).collect(),
            (false, _) => (0..file.len()).filter(fits).collect(),
        };
        if let Some(stated) = stated {
            prefer(&mut found, |&at| at >= earliest);
            let least = found.iter().map(|at| at.abs_diff(stated)).min();
            found.retain(|at| Some(at.abs_diff(stated)) == least);
        } else if !anchors.is_empty() && !old.is_empty() && !found.is_empty() {
            // Two hunks in one function name it twice.
            let from = if same_anchors { previous } else { 0 };
            let first_after = |&anchor: &usize| found.get(found.partition_point(|&at| at < anchor.max(from))).copied();
            found = anchors.iter().filter_map(first_after).collect();
            found.dedup();
            if found.is_empty() {
                bail!("its lines are in the file, but not after its \"@@\" line.");
            }
        }
        prefer(&mut found, |&at| at >= previous);
        prefer(&mut found, |&at| file[at..at + old.len()] == old[..]);
        match found.as_slice() {
            [] if must_end => bail!("it says that it ends the file, but its lines are not at the end."),
            [] => bail!("its lines are not in the file. {}", nearest::describe(&file.join(&b'\n'), &old.join(&b'\n'))),
            [at] => Ok(*at),
            several => {
                let numbers: Vec<_> = several.iter().take(10).map(|at| (at + 1).to_string()).collect();
                bail!("it matches at lines {}. Add context lines.", numbers.join(", "))
            }
        }
    }

    /// Each line that the anchors could mean, in order: any match of the first, then the next match of each other.
    fn find_anchors(&self, file: &[&[u8]]) -> Result<Vec<usize>> {
        let mut found: Vec<usize> = Vec::new();
        for anchor in &self.anchors {
            let wanted = plain(anchor).trim_ascii();
            let rest = |at: usize| file[at].trim_ascii().strip_prefix(wanted);
            let ends_word =
                |rest: &[u8]| rest.first().is_none_or(|&next| !next.is_ascii_alphanumeric() && next != b'_');
            let mut all: Vec<_> = (0..file.len()).filter(|&at| rest(at).is_some_and(ends_word)).collect();
            prefer(&mut all, |&at| rest(at).is_some_and(<[u8]>::is_empty));
            let next = |&outer: &usize| all.get(all.partition_point(|&at| at <= outer)).copied();
            found = if found.is_empty() { all } else { found.iter().filter_map(next).collect() };
            if found.is_empty() {
                bail!("its \"@@ {anchor}\" line is not in the file.");
            }
        }
        Ok(found)
    }
}

/// Narrows the places to those that are better, if any are.
fn prefer(places: &mut Vec<usize>, is_better: impl Fn(&usize) -> bool) {
    if places.iter().any(&is_better) {
        places.retain(is_better);
    }
}

/// A patch's line as the body of a text holds it.
fn plain(line: &str) -> &[u8] {
    line.strip_suffix('\r').unwrap_or(line).trim_start_matches('\u{feff}').as_bytes()
}

pub(super) fn apply(body: &[u8], hunks: &[Hunk<'_>]) -> Result<Vec<u8>> {
    let file: Vec<_> = lines(body).map(without_ending).collect();
    let mut ended = body.is_empty() || body.ends_with(b"\n");
    let (mut placed, mut previous, mut drift) = (Vec::new(), 0, 0);
    let failure = |index: usize, cause: &dyn std::fmt::Display| {
        Error::new(format!("hunk {} of {} does not apply: {cause}", index + 1, hunks.len()))
    };
    for (index, hunk) in hunks.iter().enumerate() {
        let same_anchors = index > 0 && hunks[index - 1].anchors == hunk.anchors;
        let at = hunk.locate(&file, previous, drift, same_anchors).map_err(|error| failure(index, &error))?;
        drift = hunk.position.map_or(drift, |position| at.wrapping_sub(position).cast_signed());
        previous = at + hunk.old().len();
        placed.push((at, previous, index));
    }
    placed.sort_unstable();
    let (mut result, mut done) = (Vec::with_capacity(file.len()), 0);
    for (at, _, index) in placed {
        if at < done {
            return Err(failure(index, &"it overlaps another hunk. Join the two."));
        }
        let hunk = &hunks[index];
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

/// Whether a hunk says that a line has a carriage return.
pub(super) fn names_line_endings(hunks: &[Hunk<'_>]) -> bool {
    hunks
        .iter()
        .flat_map(|hunk| &hunk.lines)
        .any(|line| matches!(line, Line::Add(text) | Line::Remove(text) if text.ends_with('\r')))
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

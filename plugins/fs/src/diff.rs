//! Line diffs, and the short unified form that results show.

use std::fmt::Write;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use crate::text::{count, count_newlines, excerpt, lines};

const CONTEXT: usize = 2;
const LINE_WIDTH: usize = 300;

/// Lines that became other lines, counted from 0.
pub(crate) struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The part of two texts that differs, widened to whole lines and their context.
struct Middle<'a> {
    skipped_lines: usize,
    old: &'a [u8],
    new: &'a [u8],
}

impl<'a> Middle<'a> {
    /// Comparing bytes is far cheaper than hashing lines, and most edits touch a few lines.
    fn of(old: &'a [u8], new: &'a [u8]) -> Self {
        const BLOCK: usize = 256;
        let same = |(a, b): &(&[u8], &[u8])| a == b;
        let prefix = old.chunks_exact(BLOCK).zip(new.chunks_exact(BLOCK)).take_while(same).count() * BLOCK;
        let (old_rest, new_rest) = (&old[prefix..], &new[prefix..]);
        let suffix = old_rest.rchunks_exact(BLOCK).zip(new_rest.rchunks_exact(BLOCK)).take_while(same).count() * BLOCK;
        let start = memchr::memrchr_iter(b'\n', &old[..prefix]).nth(CONTEXT).map_or(0, |at| at + 1);
        let tail = memchr::memchr_iter(b'\n', &old[old.len() - suffix..]).nth(CONTEXT).map_or(0, |at| suffix - at - 1);
        Self {
            skipped_lines: count_newlines(&old[..start]),
            old: &old[start..old.len() - tail],
            new: &new[start..new.len() - tail],
        }
    }

    fn hunks(&self) -> Vec<Hunk> {
        let input = InternedInput::new(self.old, self.new);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        let range = |range: Range<u32>| range.start as usize..range.end as usize;
        diff.hunks().map(|hunk| Hunk { old: range(hunk.before), new: range(hunk.after) }).collect()
    }
}

pub(crate) fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let middle = Middle::of(old, new);
    let shift = |range: Range<usize>| range.start + middle.skipped_lines..range.end + middle.skipped_lines;
    middle.hunks().into_iter().map(|hunk| Hunk { old: shift(hunk.old), new: shift(hunk.new) }).collect()
}

pub(crate) struct Shown {
    /// Such as `+3 -1`.
    pub totals: String,
    /// Empty, or lines that each begin with a newline.
    pub hunks: String,
}

/// A unified diff, without file headers, of about `budget` bytes at most.
pub(crate) fn show(old: &[u8], new: &[u8], budget: usize) -> Shown {
    let middle = Middle::of(old, new);
    let hunks = middle.hunks();
    let (old, new): (Vec<_>, Vec<_>) = (lines(middle.old).collect(), lines(middle.new).collect());
    let mut out = Lines { text: String::new(), budget, left_out: 0 };
    for group in hunks.chunk_by(|a, b| b.old.start - a.old.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (before, after) = (first.old.start.min(CONTEXT), (old.len() - last.old.end).min(CONTEXT));
        let span = |start: usize, end: usize| {
            let length = end - start + before + after;
            format!("{},{length}", middle.skipped_lines + start - before + usize::from(length > 0))
        };
        out.push(|| format!("@@ -{} +{} @@", span(first.old.start, last.old.end), span(first.new.start, last.new.end)));
        let mut shown = first.old.start - before;
        for hunk in group {
            let (removed, added) = (&old[hunk.old.clone()], &new[hunk.new.clone()]);
            out.lines(' ', &old[shown..hunk.old.start], &[]);
            out.lines('-', removed, added);
            out.lines('+', added, removed);
            shown = hunk.old.end;
        }
        out.lines(' ', &old[shown..shown + after], &[]);
    }
    if out.left_out > 0 {
        let _ = write!(out.text, "\n[{} of diff not shown]", count(out.left_out, "more line"));
    }
    let total = |side: fn(&Hunk) -> usize| hunks.iter().map(side).sum::<usize>();
    Shown { totals: format!("+{} -{}", total(|hunk| hunk.new.len()), total(|hunk| hunk.old.len())), hunks: out.text }
}

struct Lines {
    text: String,
    budget: usize,
    left_out: usize,
}

impl Lines {
    fn push(&mut self, line: impl FnOnce() -> String) {
        if self.text.len() < self.budget {
            self.text.extend(["\n", &line()]);
        } else {
            self.left_out += 1;
        }
    }

    /// A long line is shown where it first differs from its counterpart.
    fn lines(&mut self, sign: char, lines: &[&[u8]], counterparts: &[&[u8]]) {
        for (index, line) in lines.iter().enumerate() {
            self.push(|| {
                let other = counterparts.get(index).copied().unwrap_or_default();
                let focus = line.iter().zip(other).take_while(|(a, b)| a == b).count();
                let end = if line.ends_with(b"\n") { "" } else { "\n\\ No newline at end of file" };
                format!("{sign}{}{end}", excerpt(line, focus, LINE_WIDTH))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_lines_deep_in_a_file() {
        let old: String = (1..=2000).map(|n| format!("line {n}\n")).collect();
        let shown = show(old.as_bytes(), old.replace("line 1000\n", "x\ny\n").as_bytes(), 1000);
        assert_eq!(shown.totals, "+2 -1");
        assert_eq!(
            shown.hunks,
            "\n@@ -998,5 +998,6 @@\n line 998\n line 999\n-line 1000\n+x\n+y\n line 1001\n line 1002"
        );
    }

    #[test]
    fn says_what_it_left_out() {
        let shown = show(b"", "new\n".repeat(100).as_bytes(), 20);
        assert_eq!(shown.hunks, "\n@@ -0,0 +1,100 @@\n+new\n[99 more lines of diff not shown]");
    }
}

//! Unified diffs, with git's extended headers. Models miscount, so the counts in a hunk's header
//! only settle what would otherwise be ambiguous.

use mitten_sdk::{Result, bail};

use super::FilePatch;
use super::hunk::{Hunk, Line};

pub(super) fn opens(line: &str) -> bool {
    line.starts_with("diff --git ") || line.starts_with("--- ")
}

/// `@@ -12,3 +12,4 @@`
pub(super) struct Header {
    pub position: usize,
    counts: (usize, usize),
}

impl Header {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("@@")?.split_whitespace();
        let mut range = |sign| -> Option<(usize, usize)> {
            let word = words.next()?.strip_prefix(sign)?;
            let (start, count) = word.split_once(',').unwrap_or((word, "1"));
            Some((start.parse().ok()?, count.parse().ok()?))
        };
        let ((start, old), (_, new)) = (range('-')?, range('+')?);
        // An empty range names the line before it.
        Some(Self { position: if old == 0 { start } else { start.saturating_sub(1) }, counts: (old, new) })
    }
}

pub(super) fn parse<'a>(lines: &[&'a str]) -> Result<Vec<FilePatch<'a>>> {
    let mut files: Vec<FilePatch<'a>> = Vec::new();
    // Between a `diff --git` line and its first hunk.
    let mut in_git_header = false;
    let mut at = 0;
    while let Some(&line) = lines.get(at) {
        if let Some(names) = line.strip_prefix("diff --git ") {
            let path = same_name(names);
            files.push(FilePatch { from: path.clone(), to: path, ..FilePatch::default() });
            in_git_header = true;
        } else if let Some((from, to)) = file_names(&lines[at..]) {
            match files.last_mut().filter(|_| in_git_header) {
                Some(file) if file.from.is_some() && file.to.is_some() && file.from != file.to => {}
                Some(file) => (file.from, file.to) = (from, to),
                None => files.push(FilePatch { two_copies: from != to, from, to, ..FilePatch::default() }),
            }
            (at, in_git_header) = (at + 1, false);
        } else if line.starts_with("@@") {
            let Some(file) = files.last_mut() else {
                bail!("Line {} of the patch starts a hunk before any \"--- a/PATH\" and \"+++ b/PATH\" lines.", at + 1);
            };
            let (hunk, length) = hunk(lines, at)?;
            file.hunks.push(hunk);
            (at, in_git_header) = (at + length, false);
        } else if line.starts_with("GIT binary patch") || line.starts_with("Binary files ") {
            bail!("Line {} of the patch changes a binary file, which is not supported.", at + 1);
        } else if let Some(file) = files.last_mut().filter(|_| in_git_header) {
            git_header(file, line)?;
        }
        at += 1;
    }
    Ok(files)
}

fn git_header(file: &mut FilePatch<'_>, line: &str) -> Result<()> {
    let after = |prefixes: [&str; 2]| prefixes.into_iter().find_map(|prefix| line.strip_prefix(prefix));
    if (line.starts_with("index ") || line.contains("mode "))
        && (line.ends_with(" 120000") || line.ends_with(" 160000"))
    {
        bail!("The patch changes a symbolic link or a submodule, which is not supported.");
    } else if let Some(mode) = after(["new mode ", "new file mode "]) {
        file.executable = Some(mode.trim().ends_with("755"));
        file.from = file.from.take().filter(|_| line.starts_with("new mode"));
    } else if line.starts_with("deleted file mode ") {
        file.to = None;
    } else if let Some(from) = after(["rename from ", "copy from "]) {
        (file.from, file.copy) = (Some(unquote(from)), line.starts_with("copy"));
    } else if let Some(to) = after(["rename to ", "copy to "]) {
        file.to = Some(unquote(to));
    }
    Ok(())
}

/// The hunk whose header is `lines[at]`, and how many lines of body it has.
fn hunk<'a>(lines: &[&'a str], at: usize) -> Result<(Hunk<'a>, usize)> {
    let header = Header::parse(lines[at]);
    let mut hunk = Hunk { position: header.as_ref().map(|header| header.position), ..Hunk::default() };
    let mut left = header.map_or((0, 0), |header| header.counts);
    let heading = lines[at][2..]
        .split_once("@@")
        .filter(|_| hunk.position.is_some())
        .map_or(&lines[at][2..], |(_, heading)| heading);
    let is_heading = |text: &&str| text.contains(char::is_alphabetic) && !text.starts_with('-');
    hunk.anchors.extend(Some(heading.trim_matches([' ', '@'])).filter(is_heading));
    let body = &lines[at + 1..];
    let (mut length, mut blanks) = (0, 0);
    while let Some(&line) = body.get(length) {
        let rest = &body[length..];
        // Removing "-- a" and adding "++ b" looks like the start of the next file.
        let next_file =
            file_names(rest).is_some() && rest.get(2).is_some_and(|line| line.starts_with("@@")) && left != (1, 1);
        let signature = left == (0, 0) && line == "-- ";
        if next_file || signature || !hunk.push(line) {
            break;
        }
        if !line.starts_with('\\') {
            left.0 = left.0.saturating_sub(usize::from(!line.starts_with('+')));
            left.1 = left.1.saturating_sub(usize::from(!line.starts_with('-')));
        }
        (length, blanks) = (length + 1, if line.is_empty() { blanks + 1 } else { 0 });
    }
    // Blank lines at the end may only separate, and as context they would add little.
    if hunk.lines[..hunk.lines.len() - blanks].iter().any(|line| !matches!(line, Line::Add(_))) || left == (0, 0) {
        hunk.lines.truncate(hunk.lines.len() - blanks);
    }
    let ends_part = |line: &&&str| ["@@", "diff ", "--- ", "From "].iter().any(|start| line.starts_with(start));
    let changes = |line: &&str| line.starts_with(['+', '-']) && *line != "-- ";
    if body[length..].iter().take_while(|line| !ends_part(line)).any(changes) {
        let (number, line) = (at + length + 2, body[length]);
        bail!(
            "Line {number} of the patch is inside a hunk, but does not start with \"+\", \"-\" or a space: {line:.80}"
        );
    }
    let is_last = body.get(length).is_none_or(|line| !ends_part(&line));
    if is_last && left.0 != left.1 && matches!(hunk.lines.last(), Some(Line::Add(_) | Line::Remove(_))) {
        bail!(
            "The hunk at line {} of the patch has fewer lines than its header says. It may be cut off, or a line may lack its \"+\".",
            at + 1
        );
    }
    if hunk.lines.is_empty() {
        bail!("The hunk at line {} of the patch is empty.", at + 1);
    }
    Ok((hunk, length))
}

/// The paths of a `---` and `+++` pair, without git's prefixes. `/dev/null` is none.
fn file_names(lines: &[&str]) -> Option<(Option<String>, Option<String>)> {
    let name = |line: &str| {
        // A tab starts a time stamp. `diff -N` dates a missing file at the epoch, in local time.
        let (name, time) = line.split_once('\t').unwrap_or((line, ""));
        let is_missing =
            name.trim_end() == "/dev/null" || time.starts_with("1970-01-01") || time.starts_with("1969-12-31");
        (!is_missing).then(|| unquote(name.trim_end()))
    };
    let (from, to) = (name(lines.first()?.strip_prefix("--- ")?), name(lines.get(1)?.strip_prefix("+++ ")?));
    let has = |name: &Option<String>, prefix| name.as_ref().is_none_or(|name| name.starts_with(prefix));
    // The others come from git's diff.mnemonicPrefix.
    let pairs = [("a/", "b/"), ("i/", "w/"), ("c/", "w/"), ("c/", "i/")];
    let prefix = if pairs.into_iter().any(|(old, new)| has(&from, old) && has(&to, new)) { 2 } else { 0 };
    Some((from.map(|name| name[prefix..].into()), to.map(|name| name[prefix..].into())))
}

/// The path in `a/PATH b/PATH`. It may hold spaces, so the line is split in the middle.
fn same_name(names: &str) -> Option<String> {
    let (from, to) = names.split_at_checked(names.len() / 2)?;
    let (from, to) = (unquote(from), unquote(to.get(1..)?));
    if from == to { Some(from) } else { from.get(2..).filter(|&path| to.get(2..) == Some(path)).map(Into::into) }
}

/// Undoes git's C-style quoting of unusual names.
fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else { return name.into() };
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    while !rest.is_empty() {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', other, ..] => (other, 2),
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&bytes).into()
}

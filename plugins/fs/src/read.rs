//! `read_file`: any range of any text file, in bounded memory.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader};

use encoding_rs_io::DecodeReaderBytesBuilder;
use mitten_sdk::workspace::{self, File};
use mitten_sdk::{Content, Output, Result, bail, host};

use crate::text::{self, Mark, boundary, count, count_newlines, short, without_ending};
use crate::{missing, picture};

const MAX_FILES: usize = 100;
/// Among other lines, a line is cut at this many bytes.
const LINE_WIDTH: usize = 2000;
/// Room for a file's header and closing note, beside its path.
const FRAME: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct Range {
    start: i64,
    end: u64,
    column: usize,
}

impl Range {
    pub(crate) fn new(start: Option<i64>, end: Option<u64>, column: Option<usize>) -> Result<Self> {
        let range = Self { start: start.unwrap_or(1), end: end.unwrap_or(u64::MAX), column: column.unwrap_or(1) };
        if range.start == 0 || range.end == 0 || range.column == 0 {
            bail!("Lines and columns start at 1.");
        }
        if range.start > 0 && range.end < range.start.unsigned_abs() {
            bail!("end_line {} is before start_line {}.", range.end, range.start);
        }
        Ok(range)
    }
}

pub(crate) fn files(paths: &[String], range: Range) -> Result<Output> {
    let mut budget = host::output_budget();
    let mut output = Output { content: Vec::new(), is_error: false };
    match paths.len() {
        0 => bail!("Give path, or paths."),
        1..=MAX_FILES => {}
        _ => bail!("Ask for at most {MAX_FILES} files at a time."),
    }
    // The smallest go first, so that what they leave of their share goes to the larger ones.
    let mut order: Vec<_> = paths.iter().enumerate().collect();
    if paths.len() > 1 {
        order.sort_by_cached_key(|(_, path)| workspace::stat(path).map_or(0, |info| info.size));
    }
    let mut results = Vec::new();
    for (done, &(index, path)) in order.iter().enumerate() {
        let (text, media) = file(path, range, budget / (paths.len() - done)).unwrap_or_else(|error| {
            output.is_error = true;
            (error.to_string(), None)
        });
        budget = budget.saturating_sub(text.len() + 2);
        results.push((index, text, media));
    }
    results.sort_by_key(|&(index, ..)| index);
    for (_, text, media) in results {
        match output.content.last_mut() {
            Some(Content::Text(earlier)) => earlier.extend(["\n\n", &text]),
            _ => output.content.push(Content::Text(text)),
        }
        output.content.extend(media);
    }
    Ok(output)
}

fn file(path: &str, range: Range, budget: usize) -> Result<(String, Option<Content>)> {
    let file = workspace::open(path).map_err(|error| missing::explain(path, error))?;
    let (info, sha256) = (file.info(), file.sha256()?);
    let (path, sha256) = (&info.path, short(&sha256));
    let mut reader = file.reader();
    let start = reader.fill_buf()?;
    if let Some(format) = picture::format(start) {
        let (about, media) = picture::view(&file, format)?;
        return Ok((format!("{path} ({about}, sha256:{sha256})"), Some(Content::Media(media))));
    }
    if text::is_binary(start) {
        bail!("{path} is a binary file ({} bytes, sha256:{sha256}). Only text and images can be read.", info.size);
    }
    let mark = Mark::of(start);
    let starts_invalid =
        mark.0.is_none() && simdutf8::compat::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    let crlf = memchr::memchr(b'\n', start).is_some_and(|at| start[..at].ends_with(b"\r"));
    let first = match range.start {
        1.. => range.start.unsigned_abs(),
        _ => (count_lines(&mut decoded(file.reader(), mark))? + 1).saturating_sub(range.start.unsigned_abs()).max(1),
    };
    let budget = budget.saturating_sub(FRAME + path.len());
    let page = Page::read(&mut decoded(reader, mark), first, range.end, range.column - 1, budget)?;
    if first > page.total.max(1) {
        bail!("{path} has {}, so start_line {first} is past its end.", count(page.total as usize, "line"));
    }
    let mut text = format!("{path} ({}, sha256:{sha256}", count(page.total as usize, "line"));
    text.extend(mark.utf16().map(|encoding| format!(", {}", encoding.name())));
    text.extend(crlf.then_some(", CRLF"));
    text.extend((page.invalid || starts_invalid).then_some(", not UTF-8: other bytes show as \u{fffd}"));
    text.extend([")", &page.text]);
    let last = range.end.min(page.total);
    if page.next <= last {
        let _ = write!(text, "\n[Lines {0}-{last} are not shown. Continue with start_line={0}.]", page.next);
    }
    Ok((text, None))
}

fn decoded<'a>(reader: workspace::Reader<'a>, mark: Mark) -> Box<dyn BufRead + 'a> {
    match mark.0 {
        None => Box::new(reader),
        Some(_) => {
            Box::new(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)))
        }
    }
}

/// Numbered lines.
struct Page {
    text: String,
    /// The first line that was not shown.
    next: u64,
    total: u64,
    invalid: bool,
}

impl Page {
    fn read(reader: &mut dyn BufRead, first: u64, last: u64, mut column: usize, budget: usize) -> io::Result<Self> {
        let mut page = Self { text: String::new(), next: first, total: skip_lines(reader, first - 1)?, invalid: false };
        let width = if first == last || column > 0 { budget } else { LINE_WIDTH.min(budget) };
        let mut line = Vec::new();
        while page.next <= last {
            if column == 0 && page.add_plain_lines(reader, last, width, budget)? {
                continue;
            }
            // Four more bytes show whether the cut would split a character or a CRLF.
            let length = read_line(reader, column, width + 4, &mut line)?;
            if length == 0 {
                break;
            }
            page.total += 1;
            let (whole, before) = (without_ending(&line), page.text.len());
            let mut shown = &whole[..boundary(whole, width)];
            if str::from_utf8(shown).is_err() {
                page.invalid = true;
                // Each stray byte is shown as three.
                shown = &shown[..boundary(shown, budget / 3)];
            }
            let _ = write!(page.text, "\n{}\t{}", page.next, String::from_utf8_lossy(shown));
            if shown.len() < whole.len() {
                let (number, done) = (page.next, column + shown.len());
                let _ = write!(page.text, "[…cut: {} more bytes. Continue with start_line={number}", length - done);
                let _ = write!(page.text, " end_line={number} start_column={}]", done + 1);
            }
            if page.text.len() > budget && page.next > first {
                page.text.truncate(before);
                break;
            }
            (page.next, column) = (page.next + 1, 0);
        }
        page.total += count_lines(reader)?;
        Ok(page)
    }

    /// Adds the buffered lines that need no care, as nearly all do. Returns whether there were any.
    fn add_plain_lines(
        &mut self,
        reader: &mut dyn BufRead,
        last: u64,
        width: usize,
        budget: usize,
    ) -> io::Result<bool> {
        let chunk = reader.fill_buf()?;
        let chunk = &chunk[..chunk.len().min(budget)];
        let valid = simdutf8::compat::from_utf8(chunk).or_else(|error| str::from_utf8(&chunk[..error.valid_up_to()]));
        let (text, mut taken, mut digits) = (valid.unwrap_or_default(), 0, itoa::Buffer::new());
        self.text.reserve(text.len() * 5 / 4);
        for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
            let (line, number) = (&text[taken..end], digits.format(self.next));
            if self.next > last || line.len() > width || self.text.len() + number.len() + line.len() + 2 > budget {
                break;
            }
            self.text.push('\n');
            self.text.push_str(number);
            self.text.push('\t');
            self.text.push_str(line.strip_suffix('\r').unwrap_or(line));
            (self.next, self.total, taken) = (self.next + 1, self.total + 1, end + 1);
        }
        reader.consume(taken);
        Ok(taken > 0)
    }
}

/// Consumes a line, keeping at most `keep` bytes after the first `skip`. Returns its whole length.
fn read_line(reader: &mut dyn BufRead, skip: usize, keep: usize, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    let mut length = 0;
    loop {
        let chunk = reader.fill_buf()?;
        let newline = memchr::memchr(b'\n', chunk);
        let part = &chunk[..newline.map_or(chunk.len(), |at| at + 1)];
        let wanted = part.get(skip.saturating_sub(length)..).unwrap_or_default();
        line.extend(&wanted[..wanted.len().min(keep - line.len())]);
        let taken = part.len();
        length += taken;
        reader.consume(taken);
        if newline.is_some() || taken == 0 {
            return Ok(length);
        }
    }
}

/// Consumes up to `limit` lines, and returns how many there were.
fn skip_lines(reader: &mut dyn BufRead, limit: u64) -> io::Result<u64> {
    let (mut skipped, mut unfinished) = (0, false);
    while skipped < limit {
        let chunk = reader.fill_buf()?;
        let Some(&end) = chunk.last() else { return Ok(skipped + u64::from(unfinished)) };
        let (newlines, mut taken) = (count_newlines(chunk) as u64, chunk.len());
        if newlines >= limit - skipped {
            taken = memchr::memchr_iter(b'\n', chunk).nth((limit - skipped - 1) as usize).map_or(taken, |at| at + 1);
        }
        (skipped, unfinished) = (limit.min(skipped + newlines), end != b'\n');
        reader.consume(taken);
    }
    Ok(skipped)
}

fn count_lines(reader: &mut dyn BufRead) -> io::Result<u64> {
    skip_lines(reader, u64::MAX)
}

/// All of a file that a tool must hold in memory.
pub(crate) fn whole(file: &File, limit_mb: u64, purpose: &str) -> Result<Vec<u8>> {
    let info = file.info();
    if info.size > limit_mb << 20 {
        bail!("{} is {} MB. The most that can be {purpose} is {limit_mb} MB.", info.path, info.size >> 20);
    }
    Ok(file.read_all()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_line_is_cut_and_can_be_continued() {
        let page = |column| Page::read(&mut "aéééé\n".as_bytes(), 1, 1, column, 4).unwrap().text;
        assert_eq!(page(0), "\n1\taé[…cut: 7 more bytes. Continue with start_line=1 end_line=1 start_column=4]");
        assert_eq!(page(5), "\n1\téé");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_range_agrees_with_plain_splitting(
            text in "([aé]{0,4}\r?\n){0,8}a?", first in 1..10u64, length in 0..10u64, chunk in 1..9usize
        ) {
            let mut reader = BufReader::with_capacity(chunk, text.as_bytes());
            let page = Page::read(&mut reader, first, first + length, 0, 1000).unwrap();
            let wanted = (1..).zip(text.lines()).filter(|(number, _)| (first..=first + length).contains(number));
            prop_assert_eq!(page.text, wanted.map(|(number, line)| format!("\n{number}\t{line}")).collect::<String>());
            prop_assert_eq!(page.total as usize, text.lines().count());
        }
    }
}

//! Runs the real matcher over files, or over the parts of them that the index left.

use std::cell::RefCell;
use std::io;

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::RegexMatcher;
use grep_searcher::{LineIter, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use mitten_sdk::workspace::{self, File};
use mitten_sdk::{Result, bail, feed};
use serde::{Deserialize, Serialize};

use super::pattern::needs_carriage_return;
use super::{Form, Pattern};
use crate::index::Span;
use crate::text::{self, Chunks, Mark, count_newlines, excerpt};

const LINE_WIDTH: usize = 300;
const MAX_HIT_LINES: usize = 40;
/// For one line, or for a whole file when a match may span lines.
const MAX_HELD: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Target {
    pub path: String,
    /// What to read, if the file still has this stamp.
    pub spans: Option<(u64, Vec<Span>)>,
}

/// For a file that has hits, or could not be searched.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    pub path: String,
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Binary,
    Failed(String),
    /// How many, and for the form that shows them, their lines.
    Hits(usize, Vec<Line>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    pub number: u64,
    pub role: Role,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Context,
    Hit,
    /// A further line of the same hit.
    Continued,
}

struct Scanner {
    pattern: Pattern,
    matcher: RegexMatcher,
    keeps_crlf: bool,
    /// For whole lines of UTF-8 from anywhere in a file, with no context.
    for_parts: Searcher,
    for_files: Searcher,
}

thread_local! {
    /// A worker's jobs all have one pattern.
    static LATEST: RefCell<Option<Scanner>> = const { RefCell::new(None) };
}

/// Compiles the pattern, which may be refused.
pub(super) fn prepare(pattern: &Pattern) -> Result<()> {
    if LATEST.with_borrow(|latest| latest.as_ref().is_none_or(|it| it.pattern != *pattern)) {
        let mut builder = SearcherBuilder::new();
        builder.line_terminator(if pattern.multiline { LineTerminator::byte(b'\n') } else { LineTerminator::crlf() });
        builder.multi_line(pattern.multiline).line_number(pattern.form == Form::Lines).heap_limit(Some(MAX_HELD));
        let for_parts = builder.bom_sniffing(false).build();
        let for_files =
            builder.bom_sniffing(true).before_context(pattern.context).after_context(pattern.context).build();
        let keeps_crlf = pattern.multiline && needs_carriage_return(&pattern.parse()?);
        LATEST.set(Some(Scanner {
            matcher: pattern.matcher()?,
            keeps_crlf,
            pattern: pattern.clone(),
            for_parts,
            for_files,
        }));
    }
    Ok(())
}

/// Stops once it has `wanted` hits, or for the form of names that many files.
pub(crate) fn scan(pattern: &Pattern, targets: &[Target], mut wanted: usize) -> Vec<Finding> {
    let (prepared, mut findings) = (prepare(pattern), Vec::new());
    LATEST.with_borrow_mut(|scanner| {
        for target in targets {
            let outcome = prepared
                .clone()
                .and_then(|()| scanner.as_mut().map_or(Ok(Outcome::Binary), |it| it.file(target, wanted)));
            match outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string())) {
                Outcome::Hits(0, _) => {}
                outcome => {
                    wanted = wanted.saturating_sub(if let Outcome::Hits(count, _) = outcome { count } else { 0 });
                    findings.push(Finding { path: target.path.clone(), outcome });
                }
            }
            if wanted == 0 {
                break;
            }
        }
    });
    findings
}

impl Scanner {
    fn file(&mut self, Target { path, spans }: &Target, wanted: usize) -> Result<Outcome> {
        let Self { pattern, matcher, keeps_crlf, for_parts, for_files } = self;
        let (file, wanted) = (workspace::open(path)?, if pattern.form == Form::Files { 1 } else { wanted });
        let new_hits = || Hits { matcher, form: pattern.form, wanted, count: 0, lines: Vec::new(), lines_before: 0 };
        let mut hits = new_hits();
        let mut search = |offset: u64, lines_before: u64, bytes: &[u8]| {
            hits.lines_before = lines_before;
            let mark = if offset == 0 && Mark::of(bytes).0.is_some() { 3 } else { 0 };
            for_parts.search_slice(&*matcher, &bytes[mark..], &mut hits).map(|()| hits.count < wanted)
        };
        let mut needs_whole = false;
        match spans.as_ref().filter(|(stamp, _)| *stamp == feed::stamp(&file)) {
            Some((_, spans)) => {
                for span in spans {
                    if !search(span.offset, span.lines_before, &file.read(span.offset, span.length)?)? {
                        break;
                    }
                }
            }
            None => {
                let (mut chunks, mut lines_before) = (Chunks::new(&file), 0);
                while let Some(chunk) = chunks.next().inspect_err(|_| needs_whole = true).unwrap_or_default() {
                    if chunk.offset == 0 && text::is_binary(&chunk.bytes) {
                        return Ok(Outcome::Binary);
                    }
                    needs_whole = pattern.multiline || chunk.offset == 0 && Mark::of(&chunk.bytes).utf16().is_some();
                    if needs_whole || !search(chunk.offset, lines_before, &chunk.bytes)? || chunk.is_last {
                        break;
                    }
                    lines_before += count_newlines(&chunk.bytes) as u64;
                }
            }
        }
        // Context may lie in a part that was not read.
        if needs_whole || hits.count > 0 && pattern.context > 0 && pattern.form == Form::Lines {
            hits = new_hits();
            match pattern.multiline {
                true => for_files.search_slice(&*matcher, &whole_text(&file, *keeps_crlf)?, &mut hits)?,
                false => for_files.search_reader(&*matcher, file.reader(), &mut hits)?,
            }
        }
        Ok(Outcome::Hits(hits.count, hits.lines))
    }
}

fn whole_text(file: &File, keeps_crlf: bool) -> Result<Vec<u8>> {
    if file.info().size > MAX_HELD as u64 {
        bail!("too large for multiline");
    }
    let bytes = file.read_all()?;
    Ok(if keeps_crlf { bytes } else { text::Text::decode(bytes)?.body })
}

struct Hits<'a> {
    matcher: &'a RegexMatcher,
    form: Form,
    wanted: usize,
    count: usize,
    lines: Vec<Line>,
    lines_before: u64,
}

impl Hits<'_> {
    /// Returns whether more are wanted.
    fn add(&mut self, first: u64, bytes: &[u8]) -> bool {
        self.count += 1;
        if self.form == Form::Lines {
            let total = LineIter::new(b'\n', bytes).count();
            for (number, line) in (first..).zip(LineIter::new(b'\n', bytes)).take(MAX_HIT_LINES) {
                let found = (line.len() > LINE_WIDTH).then(|| self.matcher.find(line).ok().flatten()).flatten();
                let mut text = excerpt(line, found.map_or(0, |at| at.start()), LINE_WIDTH).to_string();
                if number - first + 1 == MAX_HIT_LINES as u64 && total > MAX_HIT_LINES {
                    text += &format!("\n[The match goes on to line {}.]", first + total as u64 - 1);
                }
                self.lines.push(Line { number, role: if number == first { Role::Hit } else { Role::Continued }, text });
            }
        }
        self.count < self.wanted
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn matched(&mut self, searcher: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        let (buffer, mut rest) = (hit.buffer(), hit.bytes_range_in_buffer());
        let mut first = self.lines_before + hit.line_number().unwrap_or(0);
        // Matches on neighbouring lines come as one. Each line on which one starts is a hit.
        let (mut from, mut last_start) = (rest.start, rest.start);
        while searcher.multi_line()
            && from < rest.end
            && let Some(found) = self.matcher.find_at(buffer, from).ok().flatten().filter(|it| it.start() < rest.end)
        {
            if let Some(at) = memchr::memrchr(b'\n', &buffer[last_start..found.start()]) {
                let lines = &buffer[rest.start..=last_start + at];
                if !self.add(first, lines) {
                    return Ok(false);
                }
                (first, rest.start) = (first + count_newlines(lines) as u64, rest.start + lines.len());
            }
            (from, last_start) = (found.end().max(found.start() + 1), found.start());
        }
        Ok(self.add(first, &buffer[rest]))
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let text = excerpt(context.bytes(), 0, LINE_WIDTH).to_string();
        self.lines.push(Line { number: context.line_number().unwrap_or(0), role: Role::Context, text });
        Ok(true)
    }
}

//! `search`: a scan of the tree, on ripgrep's libraries.

use std::fmt::Write;
use std::io;
use std::ops::ControlFlow;

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use mitten_sdk::workspace::{self, Kind};
use mitten_sdk::{Error, Result, bail, host};

use crate::text::{self, count, excerpt};
use crate::walk::{Sample, Tree};

const MAX_PATTERN: usize = 100_000;
const MAX_CONTEXT: usize = 100;
const LINE_WIDTH: usize = 300;
/// A file up to this size is fetched in one call. A larger one is streamed.
const WHOLE_FILE: u32 = 1 << 20;
/// Room for the closing notes.
const FRAME: usize = 600;

pub(crate) fn matcher(pattern: &str, literal: bool, ignore_case: bool) -> Result<RegexMatcher> {
    if pattern.is_empty() || pattern.len() > MAX_PATTERN {
        bail!("The pattern must have 1 to {MAX_PATTERN} bytes. To list files, use list_files.");
    }
    let mut builder = RegexMatcherBuilder::new();
    builder.fixed_strings(literal).case_insensitive(ignore_case).multi_line(true).crlf(true).size_limit(32 << 20);
    builder.build(pattern).map_err(|error| {
        let advice = match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => "A pattern matches within one line, without its ending.",
            _ => "To search for plain text, set literal=true.",
        };
        Error::new(format!("The pattern cannot be used: {error}\n{advice}"))
    })
}

/// Which hits to show, and how.
pub(crate) struct Page {
    offset: usize,
    limit: usize,
    context: usize,
}

impl Page {
    pub(crate) fn new(offset: Option<usize>, limit: Option<usize>, context: Option<usize>) -> Result<Self> {
        let page = Self { offset: offset.unwrap_or(0), limit: limit.unwrap_or(200), context: context.unwrap_or(0) };
        if page.limit == 0 || page.context > MAX_CONTEXT {
            bail!("limit must be at least 1, and context at most {MAX_CONTEXT}. To see more of a file, use read_file.");
        }
        Ok(page)
    }
}

pub(crate) fn run(tree: &Tree, matcher: &RegexMatcher, page: Page) -> Result<String> {
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .before_context(page.context)
        .after_context(page.context)
        .heap_limit(Some(256 << 20))
        .build();
    let mut hits = Hits::new(matcher, page, host::output_budget().saturating_sub(FRAME));
    let (mut binary, mut links, mut failed) = (Sample::default(), Sample::default(), Sample::default());
    let mut searched = 0;
    let skipped = tree.walk(usize::MAX, &mut |path, kind| {
        match kind {
            Kind::Folder => {}
            Kind::Symlink | Kind::Other => links.add(path),
            Kind::File => match search_file(&mut searcher, path, &mut hits) {
                Ok(true) => searched += 1,
                Ok(false) => binary.add(path),
                Err(error) => failed.add(&format!("{path} ({error})")),
            },
        }
        if searched % 2000 == 1999 {
            host::progress(searched as f64, None, Some("Searching files"));
        }
        if hits.more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let nothing = hits.seen == 0;
    let mut text = hits.finish(searched) + &skipped.report(nothing) + &failed.report("unreadable file", "");
    if nothing {
        text += &binary.report("binary file", "");
        text += &links.report("link or special file", "");
    }
    Ok(text)
}

/// Returns whether it was text.
fn search_file(searcher: &mut Searcher, path: &str, hits: &mut Hits<'_>) -> Result<bool> {
    let start = workspace::read_range(path, 0, WHOLE_FILE)?;
    if text::is_binary(&start) {
        return Ok(false);
    }
    hits.begin_file(path);
    if start.len() < WHOLE_FILE as usize {
        searcher.search_slice(hits.matcher, &start, hits)?;
    } else {
        searcher.search_reader(hits.matcher, workspace::open(path)?.reader(), hits)?;
    }
    Ok(true)
}

/// Words the hits as they come, until the page is full.
struct Hits<'a> {
    matcher: &'a RegexMatcher,
    page: Page,
    budget: usize,
    text: String,
    seen: usize,
    shown: usize,
    files: usize,
    more: bool,
    path: String,
    /// The last line shown of this file, and the last hit.
    last_line: Option<u64>,
    last_hit: Option<u64>,
    /// Context that is shown only if a hit follows it.
    waiting: Vec<(u64, String)>,
}

impl<'a> Hits<'a> {
    fn new(matcher: &'a RegexMatcher, page: Page, budget: usize) -> Self {
        let (text, path, waiting) = Default::default();
        Self {
            matcher,
            page,
            budget,
            text,
            seen: 0,
            shown: 0,
            files: 0,
            more: false,
            path,
            last_line: None,
            last_hit: None,
            waiting,
        }
    }

    fn begin_file(&mut self, path: &str) {
        path.clone_into(&mut self.path);
        (self.last_line, self.last_hit) = (None, None);
        self.waiting.clear();
    }

    fn push(&mut self, number: u64, line: &str) {
        match self.last_line.replace(number) {
            None => self.text.extend([if self.text.is_empty() { "" } else { "\n" }, &self.path, "\n"]),
            Some(last) if last + 1 < number && self.page.context > 0 => self.text += "--\n",
            Some(_) => {}
        }
        let _ = writeln!(self.text, "{number}{line}");
    }

    fn finish(self, searched: usize) -> String {
        let Self { text, shown, seen, .. } = self;
        let found = format!("{} in {}", count(shown, "hit"), count(self.files, "file"));
        match (shown, self.more) {
            (0, _) if seen == 0 => format!("No matches in {}.", count(searched, "file")),
            (0, _) => format!("No more matches: there are {seen} in all."),
            (_, false) => format!("{text}\n{found}."),
            (_, true) => {
                let next = self.page.offset + shown;
                format!(
                    "{text}\n[Stopped at {found}; there are more. Continue with offset={next}, or narrow the search.]"
                )
            }
        }
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        let (number, waiting) = (hit.line_number().unwrap_or(0), std::mem::take(&mut self.waiting));
        self.seen += 1;
        if self.seen <= self.page.offset {
            return Ok(true);
        }
        let long = hit.bytes().len() > LINE_WIDTH;
        let focus = long.then(|| self.matcher.find(hit.bytes()).ok().flatten()).flatten().map_or(0, |at| at.start());
        let line = format!(":{}", excerpt(hit.bytes(), focus, LINE_WIDTH));
        let needed = self.path.len() + line.len() + waiting.iter().map(|(_, line)| line.len() + 8).sum::<usize>();
        self.more = self.shown == self.page.limit || self.shown > 0 && self.text.len() + needed > self.budget;
        if !self.more {
            self.files += usize::from(self.last_hit.replace(number).is_none());
            self.shown += 1;
            waiting.iter().for_each(|(number, line)| self.push(*number, line));
            self.push(number, &line);
        }
        Ok(!self.more)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let (number, reach) = (context.line_number().unwrap_or(0), self.page.context as u64);
        let line = format!("-{}", excerpt(context.bytes(), 0, LINE_WIDTH));
        if self.last_hit.is_some_and(|hit| number <= hit + reach) && self.text.len() + line.len() < self.budget {
            self.push(number, &line);
        } else {
            self.waiting.retain(|&(earlier, _)| earlier + reach > number);
            self.waiting.push((number, line));
        }
        Ok(true)
    }
}

//! A process's output as plain lines, in bounded memory however long it or any line is.

use std::ops::ControlFlow;

use mitten_sdk::Result;
use mitten_sdk::process::{Chunk, Process};

const CHUNK: u32 = 256 << 10;

/// Where output comes from.
pub(crate) trait Source {
    fn read(&self, offset: u64, max: u32) -> Result<Chunk>;
}

impl Source for Process {
    fn read(&self, offset: u64, max: u32) -> Result<Chunk> {
        self.read(offset, max)
    }
}

#[derive(Default)]
pub(crate) struct Line {
    pub number: u64,
    pub offset: u64,
    /// Just past it, and its newline if it has one yet.
    pub end: u64,
    start: Vec<u8>,
    /// The last bytes of a line that is too long to hold.
    ending: Vec<u8>,
}

impl Line {
    fn add(&mut self, bytes: &[u8], width: usize) {
        self.end += bytes.len() as u64;
        let (start, rest) = bytes.split_at(bytes.len().min((width * 2 / 3).saturating_sub(self.start.len())));
        self.start.extend(start);
        self.ending.extend(&rest[rest.len().saturating_sub(width / 3)..]);
        self.ending.drain(..self.ending.len().saturating_sub(width / 3));
    }

    pub(crate) fn is_binary(&self) -> bool {
        let count = |is_odd: fn(&&u8) -> bool| self.start.iter().filter(is_odd).count();
        count(|byte| matches!(byte, 1..7 | 14..26 | 0xF8..)) > 1
            || count(|byte| matches!(byte, 1..7)) > 0 && self.start.contains(&0)
    }

    /// As a terminal would leave it, without colours.
    pub(crate) fn text(&self) -> String {
        let missing = self.end - self.offset - (self.start.len() + self.ending.len()) as u64;
        let from = self.offset + self.start.len() as u64;
        match missing {
            0 if self.ending.is_empty() => plain(&self.start),
            0 => plain(&[&self.start[..], &self.ending].concat()),
            _ => plain(
                &[&self.start, format!("[…{missing} bytes: from_byte={from}…]").as_bytes(), &self.ending].concat(),
            ),
        }
    }
}

/// Visits the lines between two offsets. One longer than `width` keeps its ends.
pub(crate) fn each(
    source: &dyn Source,
    from: u64,
    to: u64,
    width: usize,
    mut visit: impl FnMut(&Line) -> ControlFlow<()>,
) -> Result<()> {
    let mut line = Line { offset: from, end: from, ..Line::default() };
    while line.end < to {
        let Chunk { offset, line: number, bytes } = source.read(line.end, CHUNK)?;
        if offset > line.end && line.end > line.offset && visit(&line).is_break() {
            return Ok(());
        }
        if offset > line.end || line.number == 0 {
            line = Line { number, offset, end: offset, ..Line::default() };
        }
        let mut rest = &bytes[..bytes.len().min(to.saturating_sub(offset).try_into().unwrap_or(usize::MAX))];
        if rest.is_empty() {
            break;
        }
        while let Some(newline) = memchr::memchr(b'\n', rest) {
            line.add(&rest[..=newline], width);
            if visit(&line).is_break() {
                return Ok(());
            }
            (line.number, line.offset, rest) = (line.number + 1, line.end, &rest[newline + 1..]);
            line.start.clear();
            line.ending.clear();
        }
        line.add(rest, width);
    }
    if line.end > line.offset {
        let _ = visit(&line);
    }
    Ok(())
}

fn plain(bytes: &[u8]) -> String {
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    if !bytes.iter().any(|&byte| byte < b' ' && byte != b'\t' || byte == 0x7F || byte == 0xC2) {
        return String::from_utf8_lossy(bytes).into();
    }
    let mut typed = Typed::default();
    vte::Parser::new().advance(&mut typed, bytes);
    typed.text
}

#[derive(Default)]
struct Typed {
    text: String,
    /// What is printed next replaces the line, as a progress bar does.
    returned: bool,
}

impl vte::Perform for Typed {
    fn print(&mut self, letter: char) {
        if std::mem::take(&mut self.returned) {
            self.text.clear();
        }
        self.text.extend(Some(letter).filter(|&letter| letter == '\t' || !letter.is_control()));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\t' => self.print('\t'),
            0 => self.print('␀'),
            b'\r' => self.returned = true,
            8 => _ = self.text.pop(),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        // To the first column.
        self.returned |= action == 'G' && parameters.iter().all(|column| column[0] <= 1);
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Output that arrives a few bytes at a time.
    pub(crate) struct Fixed<'a>(pub &'a [u8], pub usize);

    impl Source for Fixed<'_> {
        fn read(&self, offset: u64, _: u32) -> Result<Chunk> {
            let (before, rest) = self.0.split_at(offset as usize);
            Ok(Chunk {
                offset,
                line: 1 + memchr::memchr_iter(b'\n', before).count() as u64,
                bytes: rest[..rest.len().min(self.1)].into(),
            })
        }
    }

    fn lines(bytes: &[u8], chunk: usize, width: usize) -> Vec<(u64, String)> {
        let mut found = Vec::new();
        let keep = |line: &Line| {
            found.push((line.number, line.text()));
            ControlFlow::Continue(())
        };
        each(&Fixed(bytes, chunk), 0, bytes.len() as u64, width, keep).unwrap();
        found
    }

    #[test]
    fn control_sequences_become_what_a_terminal_shows() {
        assert_eq!(plain(b"\x1b[1;31merror\x1b[0m:\tx\r\n"), "error:\tx");
        assert_eq!(plain(b"10%\r50%\x1b[K\x1b[1Gdone\x1b]0;title\x07"), "done");
        assert_eq!(plain(b"ab\x08c\0d"), "ac␀d");
    }

    #[test]
    fn a_long_line_keeps_its_ends() {
        assert_eq!(lines(b"abcdefghijklmnop", 3, 6), [(1, "abcd[…10 bytes: from_byte=4…]op".into())]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn chunks_do_not_show(text in "([aé£]{0,5}\r?\n){0,6}b?", chunk in 1..9usize) {
            let expected: Vec<_> = (1..).zip(text.lines().map(String::from)).collect();
            prop_assert_eq!(lines(text.as_bytes(), chunk, 15), expected);
        }

        #[test]
        fn no_control_character_gets_through(bytes in prop::collection::vec(any::<u8>(), 0..60)) {
            for (_, line) in lines(&bytes, 7, 30) {
                prop_assert!(!line.contains(|letter: char| letter.is_control() && letter != '\t'), "{line:?}");
            }
        }
    }
}

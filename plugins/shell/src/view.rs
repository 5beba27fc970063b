//! Chooses which part of an output to show, within the budget.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::ControlFlow::{Break, Continue};

use mitten_sdk::{Error, Result};
use regex::{Regex, RegexBuilder};

use crate::failures::Failures;
use crate::lines::{self, Line, Source};

/// A pattern sees this much of a line.
pub(crate) const SEARCHED_WIDTH: usize = 96 << 10;
/// Failures are looked for in this much of each end of the output.
const SCANNED: u64 = 2 << 20;
/// Output with no more lines than this shows its failures at a glance.
const GLANCE: usize = 6;

pub(crate) enum View {
    /// From a byte on: all of it, or its head and tail.
    Since(u64),
    /// From a byte and a line on, as much as fits, of the lines that match.
    Page {
        byte: u64,
        line: u64,
        filter: Option<Regex>,
    },
    Screen,
}

/// What is to be shown.
pub(crate) struct Text<'a> {
    pub source: &'a dyn Source,
    pub id: &'a str,
    pub written: u64,
    pub budget: usize,
}

pub(crate) fn regex(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).size_limit(8 << 20).build();
    built.map_err(|error| {
        Error::new(format!("The pattern cannot be used: {error}\nEscape ( [ . * and the like with \\."))
    })
}

impl View {
    /// None if the arguments ask for nothing special.
    pub(crate) fn choose(
        grep: Option<&str>,
        line: Option<u64>,
        byte: Option<u64>,
        screen: bool,
    ) -> Result<Option<Self>> {
        let filter = grep.filter(|pattern| !pattern.is_empty()).map(regex).transpose()?;
        let is_page = filter.is_some() || line.is_some() || byte.is_some();
        Ok(if screen {
            Some(Self::Screen)
        } else {
            is_page.then(|| Self::Page { byte: byte.unwrap_or(0), line: line.unwrap_or(1), filter })
        })
    }
}

impl Text<'_> {
    /// `failed`: look for failures, and put them first.
    pub(crate) fn since(&self, from: u64, failed: bool) -> Result<String> {
        let failures = failed.then(|| self.failures(from)).transpose()?.unwrap_or(Failures::new(0));
        let summary = failures.summary();
        let room = self.budget.saturating_sub(summary.as_ref().map_or(0, String::len));
        // Colours and progress bars take many bytes that are never shown.
        let tail_start = self.written.saturating_sub(16 * room as u64).max(from);
        let (mut head, mut tail, mut size, mut binary) = (Vec::new(), VecDeque::new(), 0, (0, 0));
        let mut keep = |line: &Line| {
            binary = (binary.0 + usize::from(line.is_binary()), binary.1 + 1);
            (
                line.number,
                if line.is_binary() {
                    format!("[{} bytes of binary data]", line.end - line.offset)
                } else {
                    line.text()
                },
            )
        };
        let mut head_end = from;
        lines::each(self.source, from, self.written, room * 3 / 4, |line| {
            let kept = keep(line);
            if size + kept.1.len() >= room / 3 || head.last().is_some_and(|&(number, _)| line.number > number + 1) {
                return Break(());
            }
            (size, head_end) = (size + kept.1.len() + 1, line.end);
            head.push(kept);
            Continue(())
        })?;
        let (start, mut is_cut) = (head_end.max(tail_start), tail_start > head_end);
        lines::each(self.source, start, self.written, (room - size) * 9 / 10, |line| {
            tail.push_back(keep(line));
            size += tail.back().map_or(0, |(_, text)| text.len() + 1);
            while size > room && tail.len() > 1 {
                (size, is_cut) = (size - tail.pop_front().map_or(0, |(_, text)| text.len() + 1), true);
            }
            Continue(())
        })?;
        // In a stream of binary data, some stretches look like text by chance.
        if binary.0 * 2 > binary.1 {
            return Ok(format!("[{} bytes of binary output. Send it to a file, or through xxd.]", self.written - from));
        }
        let first = head.first().or(tail.front()).map_or(0, |&(number, _)| number);
        let is_plain = !is_cut && (head.len() + tail.len() <= GLANCE || failures.first_line == Some(first));
        let mut parts: Vec<_> =
            summary.filter(|_| !is_plain).map(|summary| summary + "\n\nOutput:").into_iter().collect();
        let next = head.last().map_or(self.source.read(from, 0)?.line, |&(number, _)| number + 1);
        parts.extend(head.into_iter().map(|(_, text)| text));
        if let (true, Some(&(resumes, _))) = (is_cut, tail.front()) {
            let what = if resumes > next {
                format!("Lines {next}-{} are", resumes - 1)
            } else {
                format!("The start of line {next} is")
            };
            parts.push(format!(
                "[…{what} left out. See process(action=read, id={}, from_line={next}), or grep.]",
                self.id
            ));
        }
        parts.extend(tail.into_iter().map(|(_, text)| text));
        Ok(parts.join("\n"))
    }

    fn failures(&self, from: u64) -> Result<Failures> {
        let (mut failures, middle) = (Failures::new(self.budget / 3), self.written.min(from + SCANNED));
        for (from, to) in [(from, middle), (middle.max(self.written.saturating_sub(SCANNED)), self.written)] {
            lines::each(self.source, from, to, 1500, |line| {
                failures.add(line.number, &line.text());
                Continue(())
            })?;
        }
        Ok(failures)
    }

    pub(crate) fn page(&self, byte: u64, first: u64, filter: Option<&Regex>) -> Result<String> {
        let (mut page, mut last, mut expected) = (String::new(), 0, byte);
        let width = if filter.is_some() { SEARCHED_WIDTH } else { self.budget * 3 / 4 };
        lines::each(self.source, byte.min(self.written), self.written, width, |line| {
            if line.offset > std::mem::replace(&mut expected, line.end) && line.number > first {
                let _ = writeln!(page, "[The output from here to line {} is no longer kept.]", line.number);
            }
            last = line.number;
            if line.number < first {
                return Continue(());
            }
            let text = line.text();
            let shown = match filter.map(|filter| filter.find(&text)) {
                None => text,
                Some(None) => return Continue(()),
                Some(Some(hit)) => {
                    let start = text.floor_char_boundary(hit.start().saturating_sub(200));
                    format!("{}:{}", line.number, &text[start..text.floor_char_boundary(start + 500)])
                }
            };
            if !page.is_empty() && page.len() + shown.len() > self.budget {
                let _ = write!(page, "[There is more. Continue with from_line={}.]", line.number);
                return Break(());
            }
            page.extend([&shown, "\n"]);
            Continue(())
        })?;
        Ok(match (page.is_empty(), filter) {
            (true, Some(_)) => format!("No line matches, of {last}."),
            (true, None) => format!("The output ends at line {last}."),
            (false, _) => page.trim_end_matches('\n').into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lines::tests::Fixed;

    fn show(output: &str, view: impl Fn(&Text<'_>) -> Result<String>) -> String {
        view(&Text { source: &Fixed(output.as_bytes(), 4096), id: "x", written: output.len() as u64, budget: 60 })
            .unwrap()
    }

    #[test]
    fn a_cut_output_names_exactly_the_missing_lines() {
        let numbers: String = (1000..2000).map(|n| format!("{n}\n")).collect();
        let expected = "1000\n1001\n1002\n1003\n[…Lines 5-992 are left out. See process(action=read, id=x, from_line=5), or grep.]\n\
                        1992\n1993\n1994\n1995\n1996\n1997\n1998\n1999";
        assert_eq!(show(&numbers, |text| text.since(0, false)), expected);
        assert_eq!(show(&numbers[..60], |text| text.since(0, true)), numbers[..59]);
        assert!(
            show(&numbers, |text| text.page(0, 5, None))
                .ends_with("1015\n[There is more. Continue with from_line=17.]")
        );
        assert_eq!(show(&numbers, |text| text.page(0, 1, Some(&regex("^15.5$|1007")?))).lines().next(), Some("8:1007"));
    }
}

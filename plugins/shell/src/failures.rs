//! Picks the failures out of the output of cargo, pytest, vitest, jest, go test and tsc.

use std::collections::HashSet;
use std::fmt::Write;

/// How much of each line is quoted.
const WIDTH: usize = 240;

/// Collects failures line by line, each under its line number.
pub(crate) struct Failures {
    budget: usize,
    text: String,
    seen: HashSet<String>,
    /// How many more lines belong to the latest failure.
    following: usize,
    left_out: usize,
    /// The latest line was part of pytest's explanation, which has no limit where `CI` is set.
    in_explanation: bool,
    pub first_line: Option<u64>,
}

impl Failures {
    pub(crate) fn new(budget: usize) -> Self {
        let (text, seen, following, left_out, in_explanation, first_line) = Default::default();
        Self { budget, text, seen, following, left_out, in_explanation, first_line }
    }

    pub(crate) fn add(&mut self, number: u64, line: &str) {
        let quoted = line[..line.floor_char_boundary(WIDTH)].trim_end();
        let explains = line.starts_with("E   ") || line == "E";
        let was_explaining = std::mem::replace(&mut self.in_explanation, explains);
        if was_explaining && !explains {
            self.following = 0;
        }
        match details(line).filter(|_| !(was_explaining && explains)) {
            Some(_) if self.text.len() > self.budget => (self.left_out, self.following) = (self.left_out + 1, 0),
            // Several runners say each failure twice.
            Some(following) if self.seen.insert(quoted.into()) => {
                let _ = write!(self.text, "\n{number}: {}", quoted.trim_start());
                (self.following, self.first_line) = (following, self.first_line.or(Some(number)));
            }
            Some(_) => self.following = 0,
            None if ends_failure(line) => self.following = 0,
            None if self.following > 0 && !line.trim_matches([' ', '|', 'E']).is_empty() => {
                let _ = write!(self.text, "\n    {}", quoted.trim_start());
                self.following -= 1;
            }
            None => {}
        }
    }

    /// Nothing if there were none.
    pub(crate) fn summary(&self) -> Option<String> {
        let more = if self.left_out > 0 { format!("\n[and {} more]", self.left_out) } else { String::new() };
        self.first_line.map(|_| format!("Failures, by line:{}{more}", self.text))
    }
}

/// If this line announces a failure, how many of the next lines explain it.
fn details(line: &str) -> Option<usize> {
    let trimmed = line.trim_start();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| line.starts_with(prefix));
    let is_go_error = || {
        line.split_once(".go:")
            .is_some_and(|(file, rest)| !file.contains([' ', '\t']) && rest.starts_with(|it: char| it.is_ascii_digit()))
    };
    if starts(&["error: could not compile", "error: test failed", "error: aborting"]) || trimmed == "● Console" {
        None
    } else if starts(&["error[E", "error: "]) || line.starts_with("thread '") && line.contains(" panicked at ") {
        Some(3)
    } else if line.starts_with("E   ") {
        Some(5)
    } else if starts(&["FAILED ", "ERROR "]) || line.starts_with("test ") && line.ends_with("... FAILED") {
        Some(0)
    } else if trimmed.starts_with("● ") || trimmed.starts_with("--- FAIL: ") || line.starts_with("panic: ") {
        Some(3)
    } else if line.starts_with(" FAIL ") {
        Some(2)
    } else {
        (line.contains(" error TS") || line.starts_with("error TS") || is_go_error()).then_some(0)
    }
}

fn ends_failure(line: &str) -> bool {
    ["note: run with", "stack backtrace", "warning", "FAIL", "=== ", "ok ", "exit status"]
        .iter()
        .any(|start| line.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(output: &str, expected: &str) {
        let mut failures = Failures::new(1000);
        (1..).zip(output.lines()).for_each(|(number, line)| failures.add(number, line));
        assert_eq!(failures.summary().unwrap_or_default().trim_start_matches("Failures, by line:\n"), expected);
    }

    #[test]
    fn each_runner_is_read() {
        check(
            "warning: unused\nerror[E0425]: no `x`\n --> a.rs:1:9\n  |\n1 | x\n  | ^\nerror: could not compile `a`",
            "2: error[E0425]: no `x`\n    --> a.rs:1:9\n    1 | x\n    | ^",
        );
        check(
            "thread 'a' (7) panicked at a.rs:2:5:\nboom\nnote: run with it\nrest",
            "1: thread 'a' (7) panicked at a.rs:2:5:\n    boom",
        );
        check(
            "..F\nE       assert 1 == 2\nFAILED t.py::a - assert",
            "2: E       assert 1 == 2\n3: FAILED t.py::a - assert",
        );
        check(
            "  ● Console\n  ● sums › adds\n\n    Expected: 3\n  ● sums › adds\nx",
            "2: ● sums › adds\n    Expected: 3",
        );
        check(" FAIL  a.test.js > adds\nAssertionError: no", "1: FAIL  a.test.js > adds\n    AssertionError: no");
        check(
            "--- FAIL: TestA (0.00s)\n    a_test.go:5: no\nFAIL\nx",
            "1: --- FAIL: TestA (0.00s)\n    a_test.go:5: no",
        );
        check("# a\n./a.go:3:1: undefined: x", "2: ./a.go:3:1: undefined: x");
        check("a.ts(1,7): error TS2322: no", "1: a.ts(1,7): error TS2322: no");
        check("no errors here\ntest a ... ok", "");
    }

    #[test]
    fn a_long_explanation_does_not_crowd_out_the_next_failure() {
        let explanation: String = (0..4000).map(|n| format!("E   {n}\nE\n")).collect();
        check(
            &format!("{explanation}\nt.py:4: AssertionError\nFAILED t.py::a"),
            "1: E   0\n    E   1\n    E   2\n    E   3\n    E   4\n    E   5\n8003: FAILED t.py::a",
        );
    }
}

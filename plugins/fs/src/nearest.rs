//! Finds what a model probably meant when its text is not in the file. It only ever informs an
//! error: nothing is changed on a guess.

use std::collections::HashMap;
use std::fmt::Write;

use crate::text::{excerpt, lines};

const MAX_LINES: usize = 2_000_000;
const SHOWN_LINES: usize = 12;
/// Lines are compared by this many bytes, so that a huge line costs no more than a usual one.
const COMPARED: usize = 400;

/// Says where `body` comes closest to `wanted`, quoting it.
pub(crate) fn describe(body: &[u8], wanted: &[u8]) -> String {
    let (body, wanted): (Vec<_>, Vec<_>) =
        (lines(body).take(MAX_LINES).collect(), lines(wanted).take(MAX_LINES).collect());
    let Some(start) = by_equal_lines(&body, &wanted).or_else(|| by_similar_line(&body, &wanted)) else {
        return "Nothing like it is in the file. Read the file again.".into();
    };
    let found = &body[start..(start + wanted.len()).min(body.len())];
    let pairs = || found.iter().zip(&wanted);
    let mut text = String::from("The nearest text");
    if found.len() == wanted.len() && pairs().all(|(a, b)| a.trim_ascii() == b.trim_ascii()) {
        text += " differs only in indentation or trailing space";
    } else if found.iter().any(|line| str::from_utf8(line).is_err()) {
        text += " has bytes that are not UTF-8, shown as \u{fffd}. Match the text beside them";
    }
    text += ":";
    let differs = pairs().position(|(a, b)| a != b).unwrap_or(0);
    let skipped = differs.saturating_sub(SHOWN_LINES / 2).min(found.len().saturating_sub(SHOWN_LINES));
    for (index, line) in found.iter().enumerate().skip(skipped).take(SHOWN_LINES) {
        let _ = write!(text, "\n{}\t{}", start + index + 1, excerpt(line, 0, COMPARED));
    }
    text
}

/// The alignment on which the most text agrees, indentation aside.
fn by_equal_lines(body: &[&[u8]], wanted: &[&[u8]]) -> Option<usize> {
    let places: HashMap<_, _> = wanted.iter().enumerate().rev().map(|(at, line)| (line.trim_ascii(), at)).collect();
    let mut votes = vec![0; body.len()];
    for (at, line) in body.iter().map(|line| line.trim_ascii()).enumerate() {
        if let Some(&place) = places.get(line) {
            votes[at.saturating_sub(place)] += line.len();
        }
    }
    let total: usize = places.keys().map(|line| line.len()).sum();
    // A lone brace in common says nothing.
    votes
        .iter()
        .enumerate()
        .rev()
        .max_by_key(|&(_, votes)| votes)
        .filter(|&(_, votes)| votes * 4 > total)
        .map(|best| best.0)
}

/// The alignment on which the longest wanted line shares the most byte pairs with a line.
fn by_similar_line(body: &[&[u8]], wanted: &[&[u8]]) -> Option<usize> {
    fn pairs(line: &[u8]) -> impl ExactSizeIterator<Item = usize> {
        let line = line.trim_ascii();
        line[..line.len().min(COMPARED)].windows(2).map(|pair| usize::from(pair[0]) << 8 | usize::from(pair[1]))
    }
    let (place, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.trim_ascii().len())?;
    // For each wanted pair, the last line that it was counted on.
    let mut counted = vec![None; 1 << 16];
    pairs(longest).for_each(|pair| counted[pair] = Some(usize::MAX));
    let distinct = counted.iter().flatten().count();
    let scores = body.iter().enumerate().map(|(at, line)| {
        let is_new = |&pair: &usize| counted[pair].as_mut().is_some_and(|last| std::mem::replace(last, at) != at);
        (pairs(line).filter(is_new).count(), std::cmp::Reverse((pairs(line).len(), at)))
    });
    let (shared, std::cmp::Reverse((_, at))) = scores.max()?;
    (shared * 3 > distinct).then(|| at.saturating_sub(place))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_the_nearest_text() {
        let body = b"fn a() {\n\tlet total = 1;\n}\nfn b() {\n\treturn compute(total);\n}\n";
        assert_eq!(
            describe(body, b"fn b() {\n    return compute(total);"),
            "The nearest text differs only in indentation or trailing space:\n4\tfn b() {\n5\t\treturn compute(total);"
        );
        assert_eq!(describe(body, b"let totl = 1;"), "The nearest text:\n2\t\tlet total = 1;");
        assert!(describe(body, b"zzzz").starts_with("Nothing like it"));
    }
}

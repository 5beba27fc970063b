//! What text a block must hold for a regex to match in it.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, Hir, HirKind};

use super::signature::{self, fold};

const MAX_SPELLINGS: usize = 48;
const MAX_CLASS: usize = 12;
/// More of a long literal narrows nothing further.
const MAX_PROBES: usize = 64;

pub(crate) enum Query {
    /// Text within one line, as its bits.
    Text(Vec<usize>),
    /// With no parts, it holds everywhere.
    All(Vec<Query>),
    Any(Vec<Query>),
}

type Spellings = BTreeSet<Vec<u8>>;

/// What is known of part of a regex.
enum Known {
    /// It matches one of these, case aside.
    Exactly(Spellings),
    Implies(Query),
}

impl Query {
    pub(crate) fn of(regex: &Hir) -> Self {
        known(regex).into_query()
    }

    pub(crate) fn holds_everywhere(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| !part.holds_everywhere()).collect();
        // The cheapest first, as most blocks fail it.
        parts.sort_by_key(|part| !matches!(part, Self::Text(_)));
        if parts.len() == 1 { parts.remove(0) } else { Self::All(parts) }
    }

    fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().collect();
        match parts.len() {
            _ if parts.iter().any(Self::holds_everywhere) => Self::All(Vec::new()),
            1 => parts.remove(0),
            _ => Self::Any(parts),
        }
    }

    /// A match may span blocks at a line's end, and may see LF where the file has CRLF.
    fn text(text: &[u8]) -> Self {
        let lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| line.len() >= 3);
        Self::all(lines.map(|line| Self::Text(signature::probes(line).into_iter().take(MAX_PROBES).collect())))
    }

    /// Which of `lanes` may match, given which have each bit.
    pub(super) fn filter(&self, mut lanes: u64, with_bit: &impl Fn(usize) -> u64) -> u64 {
        match self {
            Self::Text(bits) => lanes = narrow(lanes, bits, |lanes, &bit| lanes & with_bit(bit)),
            Self::All(parts) => lanes = narrow(lanes, parts, |lanes, part| part.filter(lanes, with_bit)),
            Self::Any(parts) => {
                lanes = parts.iter().fold(0, |found, part| found | part.filter(lanes & !found, with_bit))
            }
        }
        lanes
    }
}

/// Applies each test in turn, while any lane is left.
fn narrow<T>(lanes: u64, tests: &[T], apply: impl Fn(u64, &T) -> u64) -> u64 {
    tests.iter().try_fold(lanes, |lanes, test| Some(apply(lanes, test)).filter(|&left| left != 0)).unwrap_or(0)
}

impl Known {
    fn into_query(self) -> Query {
        match self {
            Self::Exactly(spellings) => Query::any(spellings.iter().map(|text| Query::text(text))),
            Self::Implies(query) => query,
        }
    }

    fn nothing() -> Self {
        Self::Implies(Query::All(Vec::new()))
    }

    fn one_of(spellings: impl Iterator<Item = Vec<u8>>) -> Self {
        let folded = |text: Vec<u8>| {
            text.into_iter().map(|byte| if byte.is_ascii_uppercase() { fold(byte) } else { byte }).collect()
        };
        let spellings: Spellings = spellings.take(2 * MAX_CLASS + 1).map(folded).collect();
        if spellings.len() > MAX_CLASS { Self::nothing() } else { Self::Exactly(spellings) }
    }
}

fn known(regex: &Hir) -> Known {
    match regex.kind() {
        HirKind::Empty | HirKind::Look(_) => Known::Exactly([Vec::new()].into()),
        HirKind::Literal(literal) => Known::one_of([literal.0.to_vec()].into_iter()),
        HirKind::Class(Class::Bytes(class)) => {
            Known::one_of(class.iter().flat_map(|it| it.start()..=it.end()).map(|byte| vec![byte]))
        }
        HirKind::Class(Class::Unicode(class)) => {
            Known::one_of(class.iter().flat_map(|it| it.start()..=it.end()).map(|letter| letter.to_string().into()))
        }
        HirKind::Capture(capture) => known(&capture.sub),
        HirKind::Repetition(repetition) => match (repetition.min, repetition.max, known(&repetition.sub)) {
            (0, Some(1), Known::Exactly(spellings)) => {
                Known::Exactly(spellings.into_iter().chain([Vec::new()]).collect())
            }
            (0, ..) => Known::nothing(),
            (min, max, Known::Exactly(spellings)) => {
                let least = joined((0..min.min(8)).map(|_| Known::Exactly(spellings.clone())));
                if max == Some(min) && min <= 8 { least } else { Known::Implies(least.into_query()) }
            }
            (.., once) => once,
        },
        HirKind::Concat(parts) => joined(parts.iter().map(known)),
        HirKind::Alternation(choices) => {
            let choices: Vec<_> = choices.iter().map(known).collect();
            let exact =
                choices.iter().map(|it| if let Known::Exactly(spellings) = it { Some(spellings) } else { None });
            match exact
                .collect::<Option<Vec<_>>>()
                .filter(|all| all.iter().map(|it| it.len()).sum::<usize>() <= MAX_SPELLINGS)
            {
                Some(all) => Known::Exactly(all.into_iter().flatten().cloned().collect()),
                None => Known::Implies(Query::any(choices.into_iter().map(Known::into_query))),
            }
        }
    }
}

fn joined(parts: impl Iterator<Item = Known>) -> Known {
    let (mut needed, mut run) = (Vec::new(), Spellings::from([Vec::new()]));
    for part in parts {
        let next = match part {
            Known::Exactly(next) => next,
            Known::Implies(query) => {
                needed.extend([Known::Exactly(std::mem::replace(&mut run, [Vec::new()].into())).into_query(), query]);
                continue;
            }
        };
        if run.len() * next.len() > MAX_SPELLINGS || run.first().is_some_and(|text| text.len() > MAX_PROBES) {
            // The ends are kept if they can be, for the runs that cross into the next part.
            let ends: Spellings = run.iter().map(|text| text[text.len().saturating_sub(3)..].to_vec()).collect();
            let ends = if ends.len() * next.len() > MAX_SPELLINGS { [Vec::new()].into() } else { ends };
            needed.push(Known::Exactly(std::mem::replace(&mut run, ends)).into_query());
        }
        run = run.iter().flat_map(|start| next.iter().map(move |end| [&start[..], end].concat())).collect();
    }
    if needed.is_empty() {
        return Known::Exactly(run);
    }
    Known::Implies(Query::all(needed.into_iter().chain([Known::Exactly(run).into_query()])))
}

#[cfg(test)]
mod tests {
    use grep_matcher::Matcher;
    use proptest::prelude::*;

    use super::*;

    fn admits(pattern: &str, text: &str) -> bool {
        let words = signature::of(text.as_bytes(), &mut Vec::new());
        Query::of(&regex_syntax::parse(pattern).unwrap()).filter(1, &|bit| words[bit / 64 % words.len()] >> (bit % 64))
            == 1
    }

    #[test]
    fn literals_narrow_wherever_they_are() {
        for pattern in
            ["needle", "(?i)KissKissKissKiss", "needle|haystack", r"\w+needle\d*", "(ab|cd){2}[xy]z?", "foo.*bar"]
        {
            assert!(!admits(pattern, "there is no such thing in here"), "{pattern}");
        }
    }

    fn regex() -> impl Strategy<Value = String> {
        let atoms = r"[abkK]{1,5}|é|\[a-z\]|\.|\[ab\]|\[\^a\]|\\n|\\b";
        atoms.prop_recursive(4, 24, 5, |inner| {
            prop_oneof![
                3 => prop::collection::vec(inner.clone(), 2..6).prop_map(|parts| parts.concat()),
                1 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| format!("({})", parts.join("|"))),
                1 => (inner.clone(), r"[?*+]|\{2\}|\{2,3\}|\{9\}").prop_map(|(part, times)| format!("({part}){times}")),
                1 => inner.prop_map(|part| format!("(?i:{part})")),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_block_that_matches_is_never_ruled_out(
            (pattern, text) in regex().prop_flat_map(|it| (proptest::string::string_regex(&it.replace(r"\b", "")).unwrap(), Just(it))).prop_map(|(text, it)| (it, text)),
            before in "[ab\n]{0,9}",
        ) {
            let text = before + &text;
            let matcher = grep_regex::RegexMatcher::new(&pattern);
            prop_assert!(admits(&pattern, &text) || !matcher.is_ok_and(|it| it.is_match(text.as_bytes()).unwrap()));
        }
    }
}

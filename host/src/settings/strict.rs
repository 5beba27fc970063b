//! Reads TOML with errors that name the line, and for an unknown key the nearest known one.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!("line {}: ", before.matches('\n').count() + 1));
        anyhow!("{}{}", line.unwrap_or_default(), explain(&error))
    })
}

pub(super) fn explain(error: &toml::de::Error) -> String {
    let message = error.message();
    // serde says: unknown field `a`, expected one of `b`, `c`
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown field")) {
        Some(key) => match nearest(key, quoted) {
            Some(known) => format!("unknown key `{key}`; the nearest known key is `{known}`"),
            None => format!("unknown key `{key}`"),
        },
        None => message.to_owned(),
    }
}

pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.chars().take(100).collect();
    known.max_by(|a, b| strsim::jaro_winkler(&name, a).total_cmp(&strsim::jaro_winkler(&name, b)))
}

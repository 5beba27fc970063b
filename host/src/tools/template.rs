//! A resource's URI, in which `{name}` stands for one segment and `{+name}` for any text.

use super::Arguments;

/// The variables' values, if the URI fits.
pub(super) fn fit(template: &str, mut uri: &str) -> Option<Arguments> {
    let mut parts = template.split('{').peekable();
    uri = uri.strip_prefix(parts.next()?)?;
    let mut values = Arguments::new();
    while let Some(part) = parts.next() {
        let (name, after) = part.split_once('}')?;
        let (value, rest) =
            if parts.peek().is_some() { uri.split_once(after)? } else { (uri.strip_suffix(after)?, "") };
        if value.is_empty() || value.contains('/') && !name.starts_with('+') {
            return None;
        }
        let value = percent_encoding::percent_decode_str(value).decode_utf8().ok()?;
        values.insert(name.trim_start_matches('+').into(), value.into());
        uri = rest;
    }
    uri.is_empty().then_some(values)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_reserved_variable_spans_segments() {
        assert_eq!(fit("a://{+path}", "a://b/c").unwrap()["path"], "b/c");
        assert_eq!([fit("a://{path}", "a://b/c"), fit("a://b", "a://bc"), fit("a://{x}", "a://")], [None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_was_filled_in_is_read_back(one in r"\PC{1,8}", other in r"\PC{1,8}") {
            let [a, b] = [&one, &other].map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC));
            let values = fit("a://{one}/of/{other}.txt", &format!("a://{a}/of/{b}.txt")).unwrap();
            prop_assert_eq!((&values["one"], &values["other"]), (&one.into(), &other.into()));
        }
    }
}

//! Reads and writes git's settings as flat entries.

use std::fmt::Write;

use git2::{Config, ConfigEntry};

/// A name such as `remote.origin.url`, and its value.
pub(super) type Entry = (String, String);

pub(super) fn entries(config: &Config, wanted: impl Fn(&ConfigEntry<'_>) -> bool) -> Result<Vec<Entry>, git2::Error> {
    let mut found = Vec::new();
    config.entries(None)?.for_each(|entry| {
        if wanted(entry) {
            let value = if entry.has_value() { String::from_utf8_lossy(entry.value_bytes()) } else { "true".into() };
            found.push((String::from_utf8_lossy(entry.name_bytes()).into(), value.into()));
        }
    })?;
    Ok(found)
}

/// Whatever a subsection or a value holds stays text.
pub(super) fn render(entries: &[Entry]) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let mut text = String::new();
    for ((section, key), value) in entries.iter().filter_map(|(name, value)| Some((name.rsplit_once('.')?, value))) {
        let header =
            section.split_once('.').map_or(section.into(), |(section, inner)| format!("{section} {}", quote(inner)));
        let _ = writeln!(text, "[{header}]\n\t{key} = {}", quote(value));
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn git_reads_back_what_was_written(inner in r#"[a."\]\\ ]{1,6}"#, value in r#"[a"\\\n#;\[ ]{0,8}"#) {
            let (file, written) = (tempfile::NamedTempFile::new().unwrap(), vec![(format!("remote.{inner}.url"), value)]);
            std::fs::write(&file, render(&written)).unwrap();
            prop_assert_eq!(entries(&Config::open(file.path()).unwrap(), |_| true).unwrap(), written);
        }
    }
}

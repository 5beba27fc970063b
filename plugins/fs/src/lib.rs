//! mitten's file tools. The functions here are thin: each module below does one tool's work.

mod checkpoint;
mod diff;
mod edit;
mod ignores;
mod index;
mod jobs;
mod list;
mod manage;
mod missing;
mod nearest;
mod patch;
mod picture;
mod read;
mod replace;
mod resident;
mod search;
mod selection;
mod text;
mod tree;
mod write;

use mitten_sdk::{Output, Result, bail, host, plugin};

use crate::selection::Selection;

#[plugin]
mod tools {
    /// Read a text file as numbered lines, or view an image. The header gives the line count and
    /// the sha256 that guards an edit.
    #[tool(read_only)]
    fn read_file(
        path: Option<String>,
        /// Several files at once, instead of path.
        paths: Option<Vec<String>>,
        /// From 1. Negative counts from the end: -20 is the last 20 lines.
        start_line: Option<i64>,
        /// Inclusive.
        end_line: Option<u64>,
        /// Continues a long line that was cut.
        start_column: Option<usize>,
    ) -> Result<Output> {
        let paths: Vec<_> = path.into_iter().filter(|path| !path.is_empty()).chain(paths.unwrap_or_default()).collect();
        read::files(&paths, read::Range::new(start_line, end_line, start_column)?)
    }

    /// List files, skipping git-ignored ones. With no glob or depth it goes as deep as fits.
    #[tool(read_only)]
    fn list_files(
        /// A folder. Default: the workspace.
        path: Option<String>,
        /// Such as *.rs, src/**/*.{ts,tsx} or !*.md.
        glob: Option<String>,
        /// 1 lists only the folder's own entries.
        depth: Option<usize>,
        include_ignored: Option<bool>,
        /// Entries to skip, for the next page.
        offset: Option<usize>,
    ) -> Result<String> {
        let selection = Selection::new(path, glob, include_ignored)?;
        resident::with(|it| list::files(&mut it.trees, &selection, depth, offset.unwrap_or(0)))
    }

    /// Search file contents with a regex. Skips git-ignored and binary files. Hits
    /// are grouped by file as N:text.
    #[tool(read_only)]
    fn search(
        /// Rust regex syntax; case-sensitive.
        pattern: String,
        /// A folder or file. Default: the workspace.
        path: Option<String>,
        /// Such as *.rs, src/**/*.{ts,tsx} or !*.md.
        glob: Option<String>,
        /// A file type, such as rust, py or ts.
        r#type: Option<String>,
        /// Take the pattern as plain text.
        literal: Option<bool>,
        ignore_case: Option<bool>,
        /// Let a match span lines.
        multiline: Option<bool>,
        /// files: only their names. count: hits in each, and the totals.
        output: Option<search::Form>,
        /// Lines to show around each hit.
        context: Option<usize>,
        /// Default: 200 hits.
        limit: Option<usize>,
        include_ignored: Option<bool>,
        /// Hits to skip, for the next page.
        offset: Option<usize>,
    ) -> Result<String> {
        let [literal, ignore_case, multiline] = [literal, ignore_case, multiline].map(|flag| flag == Some(true));
        let (context, form) = (context.unwrap_or(0), output.unwrap_or(search::Form::Lines));
        let pattern = search::Pattern { text: pattern, literal, ignore_case, multiline, context, form };
        let (page, selection) = (
            search::Page::new(&pattern, offset, limit)?,
            Selection::new(path, glob, include_ignored)?.of_types(r#type)?,
        );
        resident::with(|resident| search::run(resident, &selection, &pattern, page))
    }

    #[job]
    fn job(input: Vec<u8>) -> Vec<u8> {
        jobs::run(&input).expect("the plugin can read its own jobs")
    }

    #[step]
    fn step() {
        resident::step().unwrap_or_else(|error| host::log(host::Level::Warn, &format!("Indexing stopped. {error}")));
    }

    /// Create or overwrite a file, making its folders. An existing file keeps its encoding, line
    /// endings and mode.
    #[tool(idempotent)]
    fn write_file(
        path: String,
        content: String,
        /// From read_file. The write is refused if the file has changed since.
        expected_sha256: Option<String>,
        /// Converts the file's line endings.
        line_endings: Option<text::Ending>,
    ) -> Result<String> {
        write::file(&path, &content, expected_sha256.as_deref(), line_endings)
    }

    /// Replace exact text in a file and return the diff. Give old_text and new_text, or edits for
    /// several replacements, which apply in order and land together or not at all.
    #[tool]
    fn edit_file(
        path: String,
        /// Must match once, with its indentation and without line numbers.
        old_text: Option<String>,
        /// Empty deletes.
        new_text: Option<String>,
        /// Replace every match.
        replace_all: Option<bool>,
        edits: Option<Vec<replace::Edit>>,
        /// From read_file. The edit is refused if the file has changed since.
        expected_sha256: Option<String>,
    ) -> Result<String> {
        let edits = match (old_text, new_text, edits.unwrap_or_default()) {
            (Some(old_text), Some(new_text), edits) if edits.is_empty() => {
                vec![replace::Edit { old_text, new_text, replace_all }]
            }
            // Some clients fill every unused argument with "".
            (old, new, mut edits) if !edits.is_empty() && old.iter().chain(&new).all(String::is_empty) => {
                edits.iter_mut().for_each(|edit| edit.replace_all = edit.replace_all.or(replace_all));
                edits
            }
            _ => bail!("Give either old_text and new_text, or edits."),
        };
        edit::file(&path, &edits, expected_sha256.as_deref())
    }

    /// Apply a patch to one or more files, whole or not at all. Takes a unified diff, or the
    /// "*** Begin Patch" form. Adds, updates, moves and deletes files.
    #[tool]
    fn apply_patch(patch: String) -> Result<String> {
        patch::apply(&patch)
    }

    /// Move, copy or delete a file or folder, or make a folder. checkpoint can undo each.
    #[tool]
    fn manage_files(
        action: manage::Action,
        path: String,
        /// The new path, for move and copy.
        to: Option<String>,
        /// Needed to delete a folder that is not empty.
        recursive: Option<bool>,
        /// Let move or copy replace a file.
        overwrite: Option<bool>,
    ) -> Result<String> {
        manage::run(action, path, to, recursive == Some(true), overwrite == Some(true))
    }

    /// Every change made through these tools is a checkpoint. List them, show one's diff, or
    /// rewind: undo it and your later ones. A rewind is a checkpoint too, so it can be undone.
    #[tool]
    fn checkpoint(
        action: checkpoint::Action,
        /// Default: your latest.
        id: Option<String>,
        /// Rewind this checkpoint alone, and keep later ones.
        only: Option<bool>,
    ) -> Result<String> {
        checkpoint::run(action, id.filter(|id| !id.is_empty()), only == Some(true))
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

//! What the user sees. The host words it from what will really happen, as a plugin's own account could lie.

use std::fmt::Write;
use std::path::Path;

use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};

use super::Shown;
use crate::capability::bindings::wit::process::Command;
use crate::files::{self, one_line, shell_word};
use crate::workspace::change::{Node, Planned, Step};
use crate::workspace::{Code, Error, Result};

/// No one reads more, and a change cannot be approved unread.
const MAX_SHOWN: u64 = 64 << 20;

pub(crate) fn of_changes(plugin: &str, planned: &Planned<'_>) -> Result<Shown> {
    let steps = planned.steps;
    if steps.iter().flat_map(Step::files).map(|(_, size)| size).sum::<u64>() > MAX_SHOWN {
        let message =
            format!("The change touches over {} MB, too much to show the user for approval.", MAX_SHOWN >> 20);
        return Err(Error::new(Code::TooLarge, message));
    }
    let (mut detail, name) =
        (String::new(), |step: &Step| one_line(&planned.workspace.place(&step.path).to_string(), 4096));
    for step in steps {
        let _ = writeln!(detail, "=== {}: {} → {}", name(step), describe(&step.before), describe(&step.after));
        let [before, after] = [&step.before, &step.after].map(|node| node.as_ref().and_then(Node::file));
        if before != after {
            let [old, new] = [before, after].map(|file| file.map_or(Ok(Vec::new()), |file| planned.content(file)));
            detail += &diff(&old?, &new?);
        }
    }
    let what = if let [only] = steps { name(only) } else { format!("{} paths", steps.len()) };
    Ok(Shown { summary: format!("Let {plugin} change {what} in {}?", planned.workspace.root.display()), detail })
}

fn describe(node: &Option<Node>) -> String {
    match node {
        None => "nothing".into(),
        Some(Node::File { size, access, .. }) => format!("{size} bytes, mode {:o}", access.mode),
        Some(Node::Folder { .. }) => "a folder".into(),
        Some(Node::Symlink { target }) => format!("a link to {}", one_line(target, 4096)),
    }
}

/// Even a binary file is shown as text: a script still runs with a NUL in it.
fn diff(old: &[u8], new: &[u8]) -> String {
    let [old, new] = [old, new].map(files::text);
    let input = InternedInput::new(old.as_str(), new.as_str());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let shown =
        diff.unified_diff(&BasicLineDiffPrinter(&input.interner), UnifiedDiffConfig::default(), &input).to_string();
    shown
        + if old.ends_with('\n') && !new.is_empty() && !new.ends_with('\n') {
            "\\ No newline at end of file\n"
        } else {
            ""
        }
}

/// With a mark on each line, no part can pass for another, and blank lines cannot push one out of sight.
pub(crate) fn marked(mark: &str, text: &str) -> String {
    let lines: Vec<_> = text.split_terminator('\n').collect();
    let run = |run: &[&str]| {
        if run.len() > 1 { format!("[{} blank lines]\n", run.len()) } else { format!("{mark} {}\n", run[0]) }
    };
    lines.chunk_by(|one, next| one.trim().is_empty() && next.trim().is_empty()).map(run).collect()
}

pub(crate) fn of_command(plugin: &str, command: &Command, folder: &Path) -> Shown {
    let mut detail: String =
        command.variables.iter().map(|(name, value)| marked("env", &format!("{name}={}", shell_word(value)))).collect();
    detail += &match (command.program.as_str(), &command.arguments[..]) {
        ("bash", [flag, line]) if flag == "-c" => marked("$", line),
        (program, arguments) => {
            marked("$", &arguments.iter().fold(shell_word(program), |line, word| line + " " + &shell_word(word)))
        }
    };
    detail += &marked("input", &String::from_utf8_lossy(&command.input));
    Shown { summary: format!("Let {plugin} run this in {}?", folder.display()), detail }
}

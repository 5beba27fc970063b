//! `manage_files`.

use mitten_sdk::changes::{self, Change, Delete, Expect, Transfer};
use mitten_sdk::workspace::{self, Kind};
use mitten_sdk::{Result, bail, param};

use crate::text::count;
use crate::{edit, missing};

#[param]
pub(crate) enum Action {
    Move,
    Copy,
    Delete,
    Mkdir,
}

pub(crate) fn run(
    action: Action,
    path: String,
    to: Option<String>,
    recursive: bool,
    overwrite: bool,
) -> Result<String> {
    let to = to.filter(|to| !to.is_empty()).map(|to| target(&path, to));
    let transfer = |target: &String| Transfer { source: path.clone(), target: target.clone(), overwrite };
    let (verb, done, change) = match (action, &to) {
        (Action::Move, Some(to)) => ("move", "Moved", Change::Move(transfer(to))),
        (Action::Copy, Some(to)) => ("copy", "Copied", Change::Copy(transfer(to))),
        (Action::Move | Action::Copy, None) => bail!("move and copy need `to`, the new path."),
        (Action::Delete | Action::Mkdir, Some(_)) => bail!("`to` is only for move and copy."),
        (Action::Delete, None) => {
            ("delete", "Deleted", Change::Delete(Delete { path: path.clone(), recursive, expect: Expect::Anything }))
        }
        (Action::Mkdir, None) => ("mkdir", "Made", Change::MakeFolder(path.clone())),
    };
    let subject = to.map_or(path.clone(), |to| format!("{path} to {to}"));
    let receipt = changes::commit(&format!("{verb} {subject}"), vec![change]);
    let receipt = receipt.map_err(|error| missing::explain(&path, error))?;
    let versions =
        receipt.paths.iter().filter_map(|path| if verb == "delete" { &path.before } else { &path.after }.as_ref());
    let files = match versions.filter(|version| version.kind != Kind::Folder).count() {
        0 | 1 => String::new(),
        files => format!(" ({})", count(files, "file")),
    };
    Ok(edit::report(&receipt, &format!("{done} {subject}{files}"), ""))
}

/// As with `mv`, a closing slash means "into this folder", unless a folder is getting a new name.
fn target(source: &str, to: String) -> String {
    let is_folder = |path: &str| workspace::stat(path).is_ok_and(|info| info.kind == Kind::Folder);
    match source.trim_end_matches('/').rsplit('/').next() {
        Some(name) if to.ends_with('/') && (is_folder(&to) || !is_folder(source)) => to + name,
        _ => to,
    }
}

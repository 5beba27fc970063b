//! What to do about a protected path that a command has made. Nothing is deleted: it is renamed, so
//! that no program takes it up. A fresh repository keeps the settings that cannot run anything.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::git_config::{self, Entry};
use crate::files;
use crate::workspace::open_real_folder;

const SUFFIX: &str = ".set-aside";

/// `*` stands for any subsection or key.
const HARMLESS: [&str; 29] = [
    "advice.*",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.remote",
    "commit.gpgsign",
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.*",
    "gc.auto",
    "init.defaultbranch",
    "pull.rebase",
    "remote.*.fetch",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.tagopt",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
    "user.email",
    "user.name",
];

pub(super) enum Verdict {
    Harmless,
    /// These go.
    SetAside(Vec<PathBuf>),
    /// It goes, and these settings take its place.
    Replace(Vec<Entry>),
}

pub(super) fn judge(path: &Path, git_folders: &BTreeSet<PathBuf>) -> Verdict {
    let (goes, folder) = (Verdict::SetAside(vec![path.into()]), path.parent().unwrap_or(path));
    let Some(meta) =
        path.symlink_metadata().ok().filter(|meta| meta.is_dir() || meta.is_file() && meta.len() < 1 << 20)
    else {
        return goes;
    };
    let leads_to_git_folder = |prefix: &str| {
        let text = files::text(&files::read_optional(path).ok().flatten().unwrap_or_default());
        // Git makes the file before it fills it.
        text.is_empty()
            || text
                .strip_prefix(prefix)
                .is_some_and(|target| git_folders.contains(&files::real(&folder.join(target.trim()))))
    };
    match (path.file_name().and_then(|name| name.to_str()), git_folders.contains(folder)) {
        // It names no program that git would run, and a clone needs it.
        (Some(".gitmodules"), _) | (Some("gitdir"), true) => Verdict::Harmless,
        (Some(".git"), _) if leads_to_git_folder("gitdir:") => Verdict::Harmless,
        (Some("commondir"), true) if leads_to_git_folder("") => Verdict::Harmless,
        (Some("hooks"), true) if meta.is_dir() => {
            let is_inert = |hook: &PathBuf| {
                hook.extension().is_some_and(|it| it == "sample") || hook.to_string_lossy().ends_with(SUFFIX)
            };
            let Ok(hooks) = path.read_dir() else { return goes };
            let live: Vec<_> = hooks.flatten().map(|hook| hook.path()).filter(|hook| !is_inert(hook)).collect();
            if live.is_empty() { Verdict::Harmless } else { Verdict::SetAside(live) }
        }
        (Some("config" | "config.worktree"), true) if meta.is_file() => {
            let Ok(all) =
                git2::Config::open(path).and_then(|config| git_config::entries(&config, |it| it.include_depth() == 0))
            else {
                return goes;
            };
            let is_submodule = folder.components().any(|part| part.as_os_str() == "modules");
            let harmless: Vec<_> = all
                .iter()
                .filter(|entry| is_harmless(entry) || is_submodule && entry.0 == "core.worktree")
                .cloned()
                .collect();
            if harmless.len() == all.len() { Verdict::Harmless } else { Verdict::Replace(harmless) }
        }
        _ => goes,
    }
}

fn is_harmless((name, value): &Entry) -> bool {
    let fits = |pattern: &&str| {
        pattern.split_once('*').map_or(name == pattern, |(start, end)| name.starts_with(start) && name.ends_with(end))
    };
    // `ext::` makes a URL a command.
    HARMLESS.iter().any(fits)
        && !(name.ends_with(".url") || name.ends_with(".remote")) | (!value.contains("::") && !value.starts_with('-'))
}

/// Returns what to tell the model.
pub(super) fn carry_out(path: &Path, verdict: Verdict) -> Vec<String> {
    let report = |path: &Path, outcome: io::Result<String>| match outcome {
        Ok(name) => format!(
            "{} is protected, as programs outside the sandbox obey it, so it was set aside as {name}. Only the user can put it back.",
            path.display()
        ),
        Err(error) => {
            tracing::error!(
                "{} was made by a command and could not be set aside: {error}",
                files::one_line(&path.to_string_lossy(), 500)
            );
            format!("{} is protected, and could not be set aside ({error}). Tell the user to check it.", path.display())
        }
    };
    match verdict {
        Verdict::Harmless => Vec::new(),
        Verdict::SetAside(paths) => paths.iter().map(|path| report(path, rename(path, None))).collect(),
        Verdict::Replace(entries) => {
            vec![report(path, rename(path, Some(&git_config::render(&entries)))) + " Its harmless settings were kept."]
        }
    }
}

/// Makes a folder listable again if it can be entered, as git could still use a repository in it.
pub(super) fn reopen(folder: &Path) -> bool {
    use cap_std::fs::PermissionsExt;
    let reopen = || {
        let (parent, name) = (open_real_folder(folder.parent()?).ok()?, folder.file_name()?);
        let mode = Some(parent.symlink_metadata(name).ok().filter(cap_std::fs::Metadata::is_dir)?.permissions().mode())
            .filter(|mode| mode & 0o100 != 0)?;
        parent.set_permissions(name, cap_std::fs::Permissions::from_mode(mode | 0o400)).ok()
    };
    reopen().is_some()
}

/// A command may still be running, so the folder is opened without following any link.
fn rename(path: &Path, replacement: Option<&str>) -> io::Result<String> {
    let (folder, name) = (open_real_folder(path.parent().unwrap_or(path))?, path.file_name().unwrap_or_default());
    let numbered = |number: u32| {
        format!("{}{}{SUFFIX}", name.display(), if number == 1 { String::new() } else { format!(".{number}") })
    };
    let aside = (1..).map(numbered).find(|aside| folder.symlink_metadata(aside).is_err()).unwrap_or_default();
    if folder.rename(name, &folder, &aside).is_err() {
        // Taking away our right to write there must not keep it in place.
        let mode = rustix::fs::fstat(&folder)?.st_mode;
        rustix::fs::fchmod(&folder, rustix::fs::Mode::from_raw_mode(mode | 0o700))?;
        folder.rename(name, &folder, &aside)?;
    }
    replacement.map(|text| folder.write(name, text)).transpose()?;
    Ok(aside)
}

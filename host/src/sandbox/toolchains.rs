//! Finds the install tree of each program on the PATH.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::files;

/// A version manager's shims need all of its folder.
const MANAGERS: [&str; 15] = [
    ".asdf",
    ".goenv",
    ".jenv",
    ".nodenv",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rvm",
    ".sdkman",
    ".volta",
    "fnm",
    "mise",
    "nvm",
    "pyenv",
    "toolchains",
];

/// `is_personal`: a folder that holds more than a toolchain, such as the home folder.
pub(super) fn on_path(
    entries: impl Iterator<Item = PathBuf>,
    is_personal: impl Fn(&Path) -> bool,
) -> BTreeSet<PathBuf> {
    let (mut trees, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut waiting: Vec<_> = entries.filter(|entry| entry.is_absolute()).collect();
    while let Some(entry) = waiting.pop() {
        let folder = files::real(&entry);
        if is_personal(&folder) || !trees.insert(entry) | !seen.insert(folder.clone()) {
            continue;
        }
        trees.extend(install_tree(&folder, &is_personal));
        // Programs are often links into trees of their own: pipx, a virtual environment's Python, /opt.
        for link in folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            let Ok((program, _)) = files::trace(&folder, link.file_name().as_ref(), true) else { continue };
            let Some(home) =
                program.parent().filter(|home| *home != folder && !home.starts_with("/usr") && program.is_file())
            else {
                continue;
            };
            if home.ends_with("bin") {
                waiting.push(home.into());
            } else {
                trees.extend(
                    enclosing(home).filter(|tree| !is_personal(tree)).or(home.starts_with("/opt").then(|| home.into())),
                );
            }
            trees.insert(link.path());
        }
    }
    trees
}

fn install_tree(folder: &Path, is_personal: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    if let Some(tree) = enclosing(folder).filter(|tree| !is_personal(tree)) {
        return vec![tree];
    }
    let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin")) else {
        return Vec::new();
    };
    let has = |name: &&str| prefix.join(name).exists();
    let is_install =
        ["lib", "libexec", "pkg/tool"].iter().any(has) && ![".git", ".env", "credentials.toml"].iter().any(has);
    if is_install && !is_personal(prefix) && !prefix.ends_with(".local") {
        vec![prefix.into()]
    } else {
        ["lib", "lib64", "libexec"]
            .into_iter()
            .filter(has)
            .map(|name| prefix.join(name))
            .filter(|_| prefix.ends_with(".local") || !is_personal(prefix))
            .collect()
    }
}

/// The outermost virtual environment, `node_modules`, version manager or Homebrew that holds `folder`.
fn enclosing(folder: &Path) -> Option<PathBuf> {
    let is_tree = |path: &&Path| {
        MANAGERS.iter().chain(&["node_modules"]).any(|name| path.ends_with(name))
            || ["pyvenv.cfg", "conda-meta", "Cellar"].iter().any(|mark| path.join(mark).exists())
    };
    folder.ancestors().filter(is_tree).last().map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_entry_opens_its_install_tree_and_no_more() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for file in [
            ".cargo/bin/cargo",
            ".cargo/credentials.toml",
            ".local/bin/x",
            ".local/lib/x",
            ".local/share/secret",
            ".pyenv/shims/python",
            "app/node_modules/.bin/tsc",
            "bin/x",
            "lib/x",
            "pipx/black/bin/black",
            "pipx/black/pyvenv.cfg",
            "project/.git",
            "project/bin/x",
            "python/bin/python",
            "python/lib/x",
            "scripts/one",
            "scripts/other",
        ] {
            fs::create_dir_all(home.join(file).parent().unwrap()).unwrap();
            fs::write(home.join(file), "").unwrap();
        }
        for (target, link) in [
            ("pipx/black/bin/black", ".local/bin/black"),
            ("python/bin/python", "pipx/black/bin/python"),
            ("scripts/one", "bin/one"),
        ] {
            symlink(home.join(target), home.join(link)).unwrap();
        }
        let entries = [".cargo/bin", ".local/bin", ".pyenv/shims", "app/node_modules/.bin", "bin", "project/bin", ""];
        let trees =
            on_path(entries.iter().map(|entry| home.join(entry)).chain([".".into()]), |path| home.starts_with(path));
        let outermost = trees.iter().filter(|tree| !tree.ancestors().skip(1).any(|above| trees.contains(above)));
        let found: Vec<_> = outermost.map(|tree| tree.strip_prefix(&home).unwrap().to_str().unwrap()).collect();
        assert_eq!(
            found,
            [
                ".cargo/bin",
                ".local/bin",
                ".local/lib",
                ".pyenv",
                "app/node_modules",
                "bin",
                "pipx/black",
                "project/bin",
                "python"
            ]
        );
    }
}

//! Turns the hidden and protected paths into one command's mounts.
//!
//! A hidden file is covered by a stand-in of the same size. Git is told to leave it alone, and for
//! a tracked one to take its content from the index, so a clean tree stays clean and no stand-in is
//! ever committed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::git_config;
use super::lookout::Watch;
use crate::files::{self, shell_word};
use crate::launcher::wire::{Launch, Mount, What};
use crate::policy::Wish;
use crate::server::Server;
use crate::workspace::{Repository, View, read_at};

/// Where commands find the settings that keep git right.
const GIT_SETTINGS: &str = "/run/mitten";
const STAND_IN: &str = "# Hidden by mitten.\n";
/// With the workspace a subfolder, git takes the rest of its tree for deleted.
const SUBFOLDER_HOOKS: [(&str, &str); 2] = [
    (
        "pre-commit",
        r#"git diff --cached --quiet --diff-filter=D -- :/ ":(top,exclude,literal)$inside" || {
  echo "mitten: this commit would delete files outside the workspace, which commands cannot see." >&2
  echo "Unstage them with 'git reset -q :/', then stage with 'git add .' and commit without -a." >&2
  exit 1
}
"#,
    ),
    (
        "reference-transaction",
        r#"updates=$(cat)
case "$1 $updates" in prepared*" refs/stash"*)
  echo "mitten: a stash would delete files outside the workspace, which commands cannot see. Commit instead." >&2
  exit 1
esac
exec <<END
$updates
END
"#,
    ),
];

pub(super) struct Masks {
    folder: PathBuf,
    current: Option<Set>,
    made: usize,
    reads: Reads,
}

/// The stand-ins for one state of the hidden files. Running commands may still use earlier ones.
struct Set {
    /// Each hidden path with its size and mode, and the allowed paths below them.
    key: (Vec<(PathBuf, u64, u32)>, Vec<PathBuf>),
    mounts: Vec<Mount>,
    variables: Vec<(String, String)>,
}

impl Masks {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, current: None, made: 0, reads: Reads::default() }
    }

    /// `can_cover`: a mask can be a stand-in, and not only a refusal.
    pub(super) fn add_to(
        &mut self,
        launch: &mut Launch,
        server: &'static Server,
        watch: &Watch,
        allowed: &[PathBuf],
        can_cover: bool,
    ) -> io::Result<()> {
        let is_allowed = |path: &&PathBuf| allowed.iter().any(|allowed| path.starts_with(allowed));
        let (shown, masked): (Vec<_>, Vec<_>) = watch.hidden.iter().partition(is_allowed);
        let is_masked = |path: &Path| masked.iter().any(|hidden| path.starts_with(hidden));
        let is_writable = |path: &Path| watch.writable.iter().any(|root| path.starts_with(root));
        let frozen = watch.frozen.iter().chain(shown).filter(|path| !is_masked(path));
        launch.mounts.extend(frozen.map(|path| Mount::new(path, What::Frozen)));
        let opened: Vec<_> = allowed.iter().filter(|path| is_masked(path) || !is_writable(path)).collect();
        if can_cover {
            let describe = |path: &&PathBuf| {
                path.symlink_metadata().ok().map(|meta| ((*path).clone(), meta.len(), meta.permissions().mode()))
            };
            let key = (masked.iter().filter_map(describe).collect(), allowed.to_vec());
            let set = match self.current.take().filter(|set| set.key == key) {
                Some(set) => set,
                None => self.make(server, key, &watch.hidden)?,
            };
            launch.mounts.extend(set.mounts.iter().cloned());
            launch.variables.extend(set.variables.iter().cloned());
            self.current = Some(set);
        } else {
            launch.mounts.extend(masked.iter().map(|path| Mount::new(path, What::Mask(PathBuf::new()))));
        }
        launch.mounts.extend(opened.into_iter().map(|path| Mount::new(path, What::ReadOnly)));
        // Renaming a folder above would take a path out from under the rule that covers it.
        let above =
            watch.hidden.iter().chain(&watch.frozen).chain(&watch.links).flat_map(|path| path.ancestors().skip(1));
        let pinned: BTreeSet<_> = above
            .filter(|folder| folder.parent().is_some_and(is_writable))
            .chain(watch.links.iter().map(PathBuf::as_path))
            .collect();
        launch.mounts.extend(pinned.into_iter().map(|path| Mount::new(path, What::Pinned)));
        Ok(())
    }

    fn make(
        &mut self,
        server: &'static Server,
        key: (Vec<(PathBuf, u64, u32)>, Vec<PathBuf>),
        hidden: &[PathBuf],
    ) -> io::Result<Set> {
        self.made += 1;
        let (folder, mut mounts) = (self.folder.join(self.made.to_string()), Vec::new());
        fs::create_dir_all(folder.join("git"))?;
        // For each repository: what is hidden in it, and the stand-ins among that.
        let mut repositories: BTreeMap<PathBuf, (Repository, Vec<PathBuf>, Vec<PathBuf>)> = BTreeMap::new();
        let subfolders = server
            .workspaces
            .iter()
            .filter_map(|it| Repository::above(&it.root).filter(|repository| repository.top != it.root));
        repositories
            .extend(subfolders.map(|repository| (repository.top.clone(), (repository, Vec::new(), Vec::new()))));
        for (number, path) in hidden.iter().enumerate() {
            let repository = path.parent().and_then(Repository::above);
            let mut entry =
                repository.map(|it| repositories.entry(it.top.clone()).or_insert((it, Vec::new(), Vec::new())));
            entry.iter_mut().for_each(|(_, hidden, _)| hidden.push(path.clone()));
            if key.0.iter().any(|(masked, ..)| masked == path) {
                let stand_in = folder.join(number.to_string());
                make_stand_in(path, &stand_in)?;
                self.reads.watch(&stand_in, path);
                let tracked = entry
                    .iter()
                    .filter(|_| stand_in.is_dir())
                    .flat_map(|(repository, ..)| repository.committed_below(path));
                for inner in tracked.chain(key.1.iter().cloned()) {
                    inner.strip_prefix(path).map_or(Ok(()), |below| make_stand_in(&inner, &stand_in.join(below)))?;
                }
                entry.iter_mut().for_each(|(.., covered)| covered.push(path.clone()));
                mounts.push(Mount::new(path, What::Mask(stand_in)));
            }
        }
        let mut variables = Vec::new();
        for (number, (repository, hidden, covered)) in repositories.values().enumerate() {
            let inside = server
                .workspaces
                .iter()
                .filter_map(|it| it.root.strip_prefix(&repository.top).ok())
                .find(|it| !it.as_os_str().is_empty());
            write_git_settings(server, &folder.join("git"), number, repository, (hidden, covered), inside)?;
            let condition = format!("includeIf.gitdir:{}.path", pattern(repository.folders()[0]));
            variables.extend([
                (format!("GIT_CONFIG_KEY_{number}"), condition),
                (format!("GIT_CONFIG_VALUE_{number}"), format!("{GIT_SETTINGS}/{number}")),
            ]);
        }
        if !repositories.is_empty() {
            variables.push(("GIT_CONFIG_COUNT".into(), repositories.len().to_string()));
            mounts.push(Mount::new(GIT_SETTINGS, What::Private { from: folder.join("git"), writable: false }));
        }
        Ok(Set { key, mounts, variables })
    }

    /// Names the remedy for each hidden file that a command has opened.
    pub(super) fn explain_reads(&mut self, server: &'static Server) {
        for path in self.reads.take().into_iter().filter(|path| super::may_be_allowed(server, path).is_ok()) {
            let shown = path.strip_prefix(&server.workspaces[0].root).unwrap_or(&path).display().to_string();
            server.commands.refuse(
                server,
                &format!("{shown} is hidden, so commands get a stand-in"),
                &Wish::File(path),
            );
        }
    }
}

fn make_stand_in(real: &Path, stand_in: &Path) -> io::Result<()> {
    let Ok(meta) = real.symlink_metadata() else { return Ok(()) };
    fs::create_dir_all(if meta.is_dir() { stand_in } else { stand_in.parent().unwrap_or(stand_in) })?;
    if !meta.is_dir() {
        let mut file = File::create(stand_in)?;
        file.write_all(
            &STAND_IN
                .bytes()
                .chain(std::iter::repeat(b'\n'))
                .take(meta.len().min(1 << 20) as usize)
                .collect::<Vec<_>>(),
        )?;
        file.set_len(meta.len())?;
        file.set_permissions(fs::Permissions::from_mode(0o600 | meta.permissions().mode() & 0o111))?;
    }
    Ok(())
}

/// A path as a pattern that matches only it. A space or a control character would end the pattern, so it is a wildcard.
fn pattern(path: &Path) -> String {
    let escape = |letter: char| match letter {
        '*' | '?' | '[' | '\\' => format!("\\{letter}"),
        '\0'..=' ' | '\u{fffd}' => "?".into(),
        _ => letter.into(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}

/// The ignore or attributes file that ours takes the place of. It is copied for commands to read,
/// so only settings that no command can have written may name it.
fn users_rules(server: &'static Server, repository: &Repository, setting: &str, kind: &str) -> Option<Vec<u8>> {
    let own = server.workspaces.iter().filter_map(|it| it.repository.as_ref()).find(|own| own.top == repository.top);
    let file = own.map_or_else(|| Repository::user_file(setting, kind), |own| own.own_file(setting, kind));
    if !server.workspaces.iter().any(|workspace| file.starts_with(&workspace.root)) {
        return files::read_optional(&file).ok()?;
    }
    let (_, opened, meta) = View::new(server.workspaces).open(file.to_str()?).ok()?;
    read_at(&opened, 0, meta.len().min(1 << 20) as usize).ok()
}

fn write_git_settings(
    server: &'static Server,
    folder: &Path,
    number: usize,
    repository: &Repository,
    (hidden, covered): (&[PathBuf], &[PathBuf]),
    inside: Option<&Path>,
) -> io::Result<()> {
    let lines = |paths: &[PathBuf], ending: &str| -> String {
        paths
            .iter()
            .filter_map(|path| path.strip_prefix(&repository.top).ok())
            .map(|path| format!("\n/{0}{ending}\n/{0}/**{ending}", pattern(path)))
            .collect()
    };
    let mut settings = vec![
        ("filter.mitten.clean".into(), "git cat-file blob :%f".into()),
        ("filter.mitten.required".into(), "true".into()),
    ];
    // Each takes the place of the user's own file, so that comes first.
    for (kind, setting, ours) in [
        ("ignore", "core.excludesfile", lines(hidden, "")),
        ("attributes", "core.attributesfile", lines(covered, " filter=mitten -text")),
    ] {
        let own = users_rules(server, repository, setting, kind).unwrap_or_default();
        fs::write(folder.join(format!("{number}-{kind}")), [own, ours.into()].concat())?;
        settings.push((setting.into(), format!("{GIT_SETTINGS}/{number}-{kind}")));
    }
    if let Some(inside) = inside {
        let (real, ours) = (repository.hooks_folder(), folder.join(format!("{number}-hooks")));
        fs::create_dir(&ours)?;
        let names = real
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|hook| hook.file_name())
            .chain(SUBFOLDER_HOOKS.map(|(name, _)| name.into()));
        for name in names {
            let check = SUBFOLDER_HOOKS.iter().find(|(hook, _)| name == *hook).map_or("", |(_, check)| check);
            let [inside, hook] = [inside, &real.join(&name)].map(|path| shell_word(&path.to_string_lossy()));
            fs::write(
                ours.join(&name),
                format!("#!/bin/sh\ninside={inside}\n{check}[ ! -x {hook} ] || exec {hook} \"$@\"\n"),
            )?;
            fs::set_permissions(ours.join(&name), fs::Permissions::from_mode(0o755))?;
        }
        settings.push(("core.hookspath".into(), format!("{GIT_SETTINGS}/{number}-hooks")));
    }
    fs::write(folder.join(number.to_string()), git_config::render(&settings))
}

/// Which stand-in files have been opened.
#[derive(Default)]
struct Reads {
    #[cfg(target_os = "linux")]
    inotify: Option<(std::os::fd::OwnedFd, BTreeMap<i32, PathBuf>)>,
}

#[cfg(target_os = "linux")]
impl Reads {
    fn watch(&mut self, stand_in: &Path, real: &Path) {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        self.inotify = self
            .inotify
            .take()
            .or_else(|| Some((init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, BTreeMap::new())));
        if let Some((inotify, paths)) = self.inotify.as_mut().filter(|_| stand_in.is_file()) {
            paths.extend(add_watch(&*inotify, stand_in, WatchFlags::OPEN).ok().map(|watch| (watch, real.into())));
        }
    }

    fn take(&mut self) -> BTreeSet<PathBuf> {
        let (mut buffer, Some((inotify, paths))) = ([std::mem::MaybeUninit::uninit(); 4096], &self.inotify) else {
            return BTreeSet::new();
        };
        let mut events = rustix::fs::inotify::Reader::new(inotify, &mut buffer);
        std::iter::from_fn(|| events.next().ok().map(|event| event.wd()))
            .filter_map(|watch| paths.get(&watch).cloned())
            .take(10_000)
            .collect()
    }
}

#[cfg(not(target_os = "linux"))]
impl Reads {
    fn watch(&mut self, _: &Path, _: &Path) {}

    fn take(&mut self) -> BTreeSet<PathBuf> {
        BTreeSet::new()
    }
}

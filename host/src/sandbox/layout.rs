//! What every command sees: the workspaces, the system, the toolchains, and private folders in
//! place of the user's own. Nothing else is there.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::environment::{self, path_variable};
use super::slot::Slot;
use super::{toolchains, user_settings};
use crate::files;
use crate::launcher::wire::{Mount, What};
use crate::server::Server;
use crate::settings::Confinement;
use crate::workspace::is_on_default_list;

const SYSTEM: &[&str] = if cfg!(target_os = "macos") {
    &[
        "/usr",
        "/bin",
        "/sbin",
        "/etc",
        "/System",
        "/Library",
        "/Applications/Xcode.app",
        "/var/db/timezone",
        "/var/select",
    ]
} else {
    &[
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib32",
        "/lib64",
        "/etc",
        "/etc/resolv.conf",
        "/sys",
        "/nix/store",
        "/gnu/store",
        "/var/lib/dpkg",
        "/var/cache/fontconfig",
    ]
};

/// Each package cache: where commands have it under their home, and the variable and path that
/// say where the user's is if it has been moved.
const CACHES: [(&str, &str, &str); 15] = [
    (".bun/install/cache", "BUN_INSTALL", "install/cache"),
    (".cache/go-build", "GOCACHE", ""),
    (".cache/ms-playwright", "XDG_CACHE_HOME", "ms-playwright"),
    (".cache/node", "XDG_CACHE_HOME", "node"),
    (".cache/pip", "XDG_CACHE_HOME", "pip"),
    (".cache/uv", "XDG_CACHE_HOME", "uv"),
    (".cache/yarn", "XDG_CACHE_HOME", "yarn"),
    (".cargo/git", "CARGO_HOME", "git"),
    (".cargo/registry", "CARGO_HOME", "registry"),
    (".gradle/caches", "GRADLE_USER_HOME", "caches"),
    (".local/share/pnpm/store", "XDG_DATA_HOME", "pnpm/store"),
    (".local/share/uv/python", "XDG_DATA_HOME", "uv/python"),
    (".m2/repository", "", ""),
    (".npm/_cacache", "npm_config_cache", "_cacache"),
    ("go/pkg/mod", "GOPATH", "pkg/mod"),
];

pub(super) struct Layout {
    pub mounts: Vec<Mount>,
    /// The user's folders that commands can change.
    pub writable: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
}

/// What is where, by real path.
#[derive(Default)]
struct Tree(BTreeMap<PathBuf, What>);

impl Layout {
    pub(super) fn new(server: &Server, confinement: Confinement, slot: &Slot) -> Result<Self> {
        let settings = &server.settings.commands;
        let mut variables = environment::inherited(settings, confinement);
        if confinement == Confinement::Off {
            return Ok(Self { mounts: Vec::new(), writable: Vec::new(), variables });
        }
        let spelled_home = std::env::home_dir()
            .filter(|home| home.is_absolute() && home.parent().is_some())
            .unwrap_or("/home/mitten".into());
        let (home, private_home, temporary) = (files::real(&spelled_home), slot.folder("home")?, slot.folder("tmp")?);
        let mut tree = Tree::default();
        let is_personal = |path: &Path| {
            home.starts_with(path)
                || server.workspaces.iter().any(|it| it.root.starts_with(path))
                || path == Path::new("/tmp")
        };
        let named = user_settings::copy(server, &home, &private_home).context("Copying the user's settings")?;
        let certificates: Vec<_> =
            named.iter().cloned().chain(environment::paths_named(&variables)).map(|it| files::real(&it)).collect();
        let readable = SYSTEM.iter().map(PathBuf::from).chain(named).chain(environment::paths_named(&variables));
        let on_path =
            toolchains::on_path(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()), is_personal);
        let is_system = |path: &Path| SYSTEM.iter().any(|system| path == Path::new(system));
        readable
            .chain(on_path)
            .filter(|path| is_system(path) || !is_personal(&files::real(path)))
            .for_each(|path| tree.add(&path, What::ReadOnly));
        if settings.ssh_agent {
            path_variable("SSH_AUTH_SOCK").inspect(|socket| tree.add(socket, What::ReadOnly));
        }
        if confinement == Confinement::Namespaces {
            tree.add_links(&spelled_home);
            for (at, from) in
                [(Path::new("/tmp"), &temporary), (Path::new("/var/tmp"), &temporary), (&home, &private_home)]
            {
                tree.0.insert(at.into(), What::Private { from: from.clone(), writable: true });
            }
            for (at, variable, below) in CACHES {
                let real = files::real(&path_variable(variable).map_or(home.join(at), |moved| moved.join(below)));
                if real.is_dir()
                    && !is_personal(&real)
                    && !server.workspaces.iter().any(|it| real.starts_with(&it.root))
                {
                    tree.0
                        .insert(home.join(at), What::Overlay { real, changes: slot.folder(&format!("caches/{at}"))? });
                }
            }
            variables.push(("HOME".into(), spelled_home.to_string_lossy().into()));
        } else {
            for (name, folder) in [("HOME", &private_home), ("TMPDIR", &temporary)] {
                tree.add(folder, What::Writable);
                variables.push((name.into(), folder.to_string_lossy().into()));
            }
        }
        let writable = tree.add_workspaces(server)?;
        let mut mounts = tree.into_mounts(&writable);
        if confinement != Confinement::Landlock {
            mounts.extend(secrets_in(server, &mounts, &certificates, slot)?);
        }
        Ok(Self { mounts, writable, variables })
    }
}

impl Tree {
    fn add(&mut self, path: &Path, what: What) {
        let real = self.add_links(path);
        if real.exists() {
            self.0.insert(real, what);
        }
    }

    /// Makes `path` lead where it does outside, and returns that place.
    fn add_links(&mut self, path: &Path) -> PathBuf {
        let (real, links) = files::trace(Path::new("/"), path, true).unwrap_or((path.into(), Vec::new()));
        self.0.extend(
            links
                .into_iter()
                .filter_map(|link| Some((fs::read_link(&link).ok()?, link)))
                .map(|(target, link)| (link, What::Link(target))),
        );
        real
    }

    fn add_workspaces(&mut self, server: &Server) -> Result<Vec<PathBuf>> {
        let mut writable: Vec<_> =
            server.settings.commands.write.iter().map(|path| files::real(&files::expand_home(path))).collect();
        writable.iter().try_for_each(|path| may_be_allowed(server, path).context("commands.write"))?;
        for workspace in server.workspaces {
            writable.push(workspace.root.clone());
            if let Some(repository) = &workspace.repository {
                self.add(&repository.top.join(".git"), What::ReadOnly);
                // A `.git` file could name any folder, and only a real git folder is opened.
                writable
                    .extend(repository.folders().into_iter().filter(|it| it.join("HEAD").is_file()).map(PathBuf::from));
            }
        }
        writable.sort();
        writable.dedup_by(|inner, outer| inner.starts_with(outer));
        writable.iter().for_each(|path| self.add(path, What::Writable));
        // What does not exist cannot be masked, and a command must not be the one to make these.
        for path in server
            .home
            .private_paths()
            .iter()
            .filter(|path| writable.iter().any(|it| path.starts_with(it)) && !path.exists())
        {
            if path.extension().is_some() { files::replace(path, b"") } else { files::make_private_folder(path) }?;
        }
        Ok(writable)
    }

    /// Parents first, without what another mount already shows.
    fn into_mounts(self, writable: &[PathBuf]) -> Vec<Mount> {
        let mut mounts: Vec<Mount> = Vec::new();
        for (at, what) in self.0 {
            let around =
                mounts.iter().rev().find(|mount| at.starts_with(mount.at()) && !matches!(mount.what, What::Link(_)));
            match (around.map(|mount| (&mount.what, mount.at())), &what) {
                (Some((What::Writable, _)), _)
                | (Some((What::ReadOnly | What::Overlay { .. }, _)), What::ReadOnly | What::Link(_)) => continue,
                // In a private folder, a command could rename the way to a workspace and so slip its masks.
                (Some((What::Private { .. }, private)), _) => {
                    let first = at.ancestors().take_while(|above| *above != private).last().unwrap_or(&at);
                    if first != at && writable.iter().any(|path| path.starts_with(first)) {
                        mounts.push(Mount::new(first, What::Skeleton));
                    }
                }
                _ => {}
            }
            mounts.push(Mount::new(at, what));
        }
        mounts
    }
}

/// Masks for what a read-only tree would otherwise show: mitten's own folders, and the files in
/// `/etc` that not everyone may read, which a command run as root could.
fn secrets_in(server: &Server, mounts: &[Mount], certificates: &[PathBuf], slot: &Slot) -> Result<Vec<Mount>> {
    let is_shown = |path: &PathBuf| {
        mounts.iter().rev().find(|it| path.starts_with(it.at())).is_some_and(|it| it.what == What::ReadOnly)
    };
    let (mut secrets, mut folders): (Vec<_>, _) = (server.home.private_paths(), vec![files::real("/etc".as_ref())]);
    while let Some(folder) = folders.pop().filter(|_| rustix::process::geteuid().is_root()) {
        for (meta, path) in
            folder.read_dir().into_iter().flatten().flatten().filter_map(|it| Some((it.metadata().ok()?, it.path())))
        {
            if meta.mode() & 0o004 == 0 { secrets.push(path) } else { folders.extend(meta.is_dir().then_some(path)) }
        }
    }
    // A folder of the user's own scripts may have a `.env` beside them.
    let own = mounts
        .iter()
        .filter(|mount| mount.what == What::ReadOnly && !SYSTEM.iter().any(|system| mount.at().starts_with(system)));
    let entries = own.filter_map(|mount| mount.at().read_dir().ok()).flatten().flatten();
    secrets.extend(
        entries
            .filter(|entry| {
                is_on_default_list(&entry.file_name().to_string_lossy())
                    && !certificates.iter().any(|it| entry.path().starts_with(it))
            })
            .map(|entry| entry.path()),
    );
    let (empty_folder, empty_file) = (slot.folder("masks/folder")?, slot.folder("masks")?.join("file"));
    fs::write(&empty_file, "")?;
    let mask = |path: PathBuf| {
        Mount::new(
            &path,
            What::Mask(if path.is_dir() && !path.is_symlink() { &empty_folder } else { &empty_file }.clone()),
        )
    };
    Ok(secrets.into_iter().filter(is_shown).map(mask).collect())
}

/// Refuses a path that would open more than the user means to.
pub(crate) fn may_be_allowed(server: &Server, path: &Path) -> Result<()> {
    let is_private =
        server.home.private_paths().iter().any(|private| private.starts_with(path) || path.starts_with(private));
    ensure!(!is_private, "{} holds mitten's own files, which no tool may reach", path.display());
    let holds_workspace = server.workspaces.iter().any(|workspace| workspace.root.starts_with(path));
    ensure!(
        !holds_workspace,
        "{} holds the workspace, so it would show its hidden files. Name something narrower",
        path.display()
    );
    Ok(())
}

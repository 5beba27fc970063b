//! Builds the tree that commands see. Commands can write to parts of it, so no step follows a link.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat, openat2, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change, move_mount, open_tree,
};

use super::system::linux::make_read_only;
use super::wire::{Mount, What};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The commands' root, seen from outside.
pub(super) struct Root(OwnedFd);

impl Root {
    pub(super) fn create(path: &Path) -> Result<Self> {
        mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0755")
            .context("mounting the sandbox's root")?;
        // It may lie inside a workspace, and must not be copied along with it.
        mount_change(path, MountPropagationFlags::UNBINDABLE)?;
        Self::open(path)
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self(openat(CWD, path, HANDLE, Mode::empty())?))
    }

    pub(super) fn place(&self, mount: &Mount) -> Result<()> {
        self.try_place(mount.at(), &mount.what).with_context(|| format!("mounting {}", mount.at().display()))
    }

    fn try_place(&self, at: &Path, what: &What) -> Result<()> {
        match what {
            What::ReadOnly | What::Writable => self.bind(at, at, *what == What::Writable)?,
            What::Private { from, writable } => self.bind(from, at, *writable)?,
            What::Overlay { real, changes } => self.overlay(at, real, changes)?,
            What::Skeleton => self.mount("tmpfs", at, MountFlags::NODEV, "mode=0755")?,
            What::Link(target) => {
                let (folder, name) = (self.make(at.parent().unwrap_or(at), true)?, at.file_name().unwrap_or_default());
                remove(&folder, name);
                symlinkat(target, &folder, name)?;
            }
            What::Mask(from) => {
                self.find(at)?.map_or(Ok(()), |target| attach(&copy(&outside(from)?, false)?, &target))?
            }
            What::Frozen => self.freeze(at)?,
            // Nothing that is a mount point anywhere in the namespace can be renamed. So the mount
            // goes where commands cannot see it, and they meet no boundary that would fail a rename inside.
            What::Pinned => if_there(outside(at))?.map_or(Ok(()), |target| attach(&copy(&target, true)?, &target))?,
        }
        Ok(())
    }

    pub(super) fn mount(&self, kind: &str, at: impl AsRef<Path>, flags: MountFlags, options: &str) -> Result<()> {
        let (point, options) = (self.make(at.as_ref(), true)?, CString::new(options)?);
        mount(kind, by_descriptor(&point), kind, flags | MountFlags::NOSUID, options.as_c_str())
            .with_context(|| format!("mounting {kind}"))
    }

    pub(super) fn freeze(&self, at: &Path) -> io::Result<()> {
        self.find(at)?.map_or(Ok(()), |target| attach(&copy(&target, false)?, &target))
    }

    /// Makes the root, and the other folders that only hold mounts, read-only.
    pub(super) fn seal<'a>(&self, mut skeletons: impl Iterator<Item = &'a Path>) -> Result<()> {
        make_read_only(&self.0, false).context("sealing the root (it needs Linux 5.12 or later)")?;
        skeletons.try_for_each(|path| {
            Ok(make_read_only(&self.find(path)?.context("a folder of the sandbox is gone")?, false)?)
        })
    }

    fn bind(&self, from: &Path, at: &Path, writable: bool) -> io::Result<()> {
        let Some(source) = if_there(outside(from))? else { return Ok(()) };
        attach(&copy(&source, writable)?, &self.make(at, is_folder(&source)?)?)
    }

    fn overlay(&self, at: &Path, real: &Path, changes: &Path) -> Result<()> {
        let [upper, work] = ["upper", "work"].map(|name| changes.join(name));
        [&upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
        // By descriptor, as the options have no way to quote a path.
        let layers = [outside(real)?, outside(&upper)?, outside(&work)?];
        let [lower, changed, scratch] = layers.each_ref().map(|layer| by_descriptor(layer).display().to_string());
        let options = format!("userxattr,lowerdir={lower},upperdir={changed},workdir={scratch}");
        // Not every file system can be layered. The cache then starts empty, and is still private.
        self.mount("overlay", at, MountFlags::NODEV, &options).or_else(|_| Ok(self.bind(&upper, at, true)?))
    }

    fn find(&self, at: &Path) -> io::Result<Option<OwnedFd>> {
        let relative = at.strip_prefix("/").unwrap_or(at);
        if_there(
            openat2(&self.0, relative, HANDLE, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
                .map_err(Into::into),
        )
    }

    /// A mount point, made if need be. A link or file that a command left in the way is removed.
    fn make(&self, at: &Path, folder: bool) -> io::Result<OwnedFd> {
        let (Some(parent), Some(name)) = (at.parent(), at.file_name()) else { return self.0.try_clone() };
        let parent = self.make(parent, true)?;
        let kind = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if !kind.is_ok_and(|kind| kind != FileType::Symlink && kind.is_dir() == folder) {
            remove(&parent, name);
            if folder {
                mkdirat(&parent, name, Mode::RWXU | Mode::from_raw_mode(0o55))?
            } else {
                drop(create(&parent, name)?)
            }
        }
        Ok(openat(&parent, name, HANDLE, Mode::empty())?)
    }
}

/// A handle on a real path, which holds no link.
fn outside(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn if_there(opened: io::Result<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    match opened {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOENT) => Ok(None),
        opened => opened.map(Some),
    }
}

fn is_folder(handle: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fstat(handle)?.st_mode).is_dir())
}

fn by_descriptor(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// A detached copy of the mounts at and below `source`.
fn copy(source: &OwnedFd, writable: bool) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(source, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?;
    if !writable {
        make_read_only(&tree, true)?;
    }
    Ok(tree)
}

fn attach(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    Ok(move_mount(
        tree,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

fn create(folder: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(openat(
        folder,
        name,
        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
        Mode::from_raw_mode(0o644),
    )?)
}

fn remove(folder: &OwnedFd, name: &OsStr) {
    if unlinkat(folder, name, AtFlags::empty()) == Err(Errno::ISDIR) {
        let _ = fs::remove_dir_all(by_descriptor(folder).join(name));
    }
}

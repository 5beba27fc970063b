//! A path inside a workspace, and the system calls that reach it without following any link.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, ptr};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use sha2::{Digest, Sha256};

use super::{Error, Kind, Workspace};

#[derive(Clone)]
pub(crate) struct Place {
    pub workspace: &'static Workspace,
    /// Plain names joined by `/`. Empty for the root.
    pub path: String,
}

impl Place {
    pub(crate) fn join(&self, name: &str) -> Self {
        self.workspace.place(if self.path.is_empty() { name.into() } else { [&self.path, "/", name].concat() })
    }

    /// The path of its folder, and its name.
    pub(crate) fn split(&self) -> (&str, &str) {
        self.path.rsplit_once('/').unwrap_or(("", &self.path))
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        (!self.path.is_empty()).then(|| self.workspace.place(self.split().0))
    }

    pub(crate) fn absolute(&self) -> PathBuf {
        if self.path.is_empty() { self.workspace.root.clone() } else { self.workspace.root.join(&self.path) }
    }

    pub(crate) fn is_in(&self, workspace: &Workspace) -> bool {
        ptr::eq(self.workspace, workspace)
    }

    pub(crate) fn error(&self, error: io::Error) -> Error {
        Error::io(self, error)
    }

    /// Opens it for reading. This never blocks, even on a FIFO.
    pub(super) fn open(&self) -> io::Result<File> {
        self.open_with(OFlags::NONBLOCK | OFlags::NOCTTY)
    }

    pub(super) fn open_folder(&self) -> io::Result<Dir> {
        self.open_with(OFlags::DIRECTORY).map(Dir::from_std_file)
    }

    /// Opens the folder that holds it.
    pub(super) fn open_parent(&self) -> io::Result<Dir> {
        self.workspace.place(self.split().0).open_folder()
    }

    /// Its own metadata, even if it is a link.
    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        #[cfg(target_os = "linux")]
        return self.open_with(OFlags::PATH | OFlags::NOFOLLOW)?.metadata();
        #[cfg(not(target_os = "linux"))]
        self.open_parent().and_then(|_| self.absolute().symlink_metadata())
    }

    fn open_with(&self, flags: OFlags) -> io::Result<File> {
        open_below(&self.workspace.dir, self.path.as_ref(), flags)
    }
}

/// Opens a folder by its real, absolute path, and fails if a link has come into it.
pub(crate) fn open_real_folder(path: &Path) -> io::Result<Dir> {
    let root = Dir::open_ambient_dir("/", cap_std::ambient_authority())?;
    open_below(&root, path.strip_prefix("/").unwrap_or(path), OFlags::DIRECTORY).map(Dir::from_std_file)
}

fn open_below(root: &Dir, path: &Path, flags: OFlags) -> io::Result<File> {
    let (flags, path) =
        (flags | OFlags::RDONLY | OFlags::CLOEXEC, if path.as_os_str().is_empty() { Path::new(".") } else { path });
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{ResolveFlags, openat2};
        use rustix::io::Errno;
        match openat2(root, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS) {
            // Old kernels and some containers lack the call.
            Err(Errno::NOSYS | Errno::PERM) => {}
            opened => return Ok(opened?.into()),
        }
    }
    let mut names = path.iter();
    let name = names.next_back().unwrap_or_default();
    let folder = names.try_fold(root.try_clone()?, |folder, name| folder.open_dir_nofollow(name))?;
    Ok(rustix::fs::openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty())?.into())
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.workspace.is_default, self.path.as_str()) {
            (true, "") => f.write_str("."),
            (true, path) => f.write_str(path),
            (false, _) => self.absolute().display().fmt(f),
        }
    }
}

/// Every entry, hidden or not, sorted by name. One whose name is not UTF-8 cannot be opened, and is `Other`.
pub(super) fn entries_in(folder: &Dir) -> io::Result<Vec<(String, Kind)>> {
    let mut entries = Vec::new();
    for entry in rustix::fs::Dir::new(rustix::io::fcntl_dupfd_cloexec(folder, 0)?)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            _ if entry.file_name().to_str().is_err() => FileType::Unknown,
            // Some file systems do not say.
            FileType::Unknown => {
                stat_in(folder, &name).map_or(FileType::Unknown, |it| FileType::from_raw_mode(it.st_mode))
            }
            kind => kind,
        };
        entries.push((name.into_owned(), Kind::from_tests(kind.is_file(), kind.is_dir(), kind.is_symlink())));
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

/// An entry's own metadata, even if it is a link.
pub(super) fn stat_in(folder: &Dir, name: &str) -> io::Result<Stat> {
    Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Up to `length` bytes, and fewer only at the end of the file.
pub(crate) fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let at = offset.saturating_add(bytes.len() as u64);
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at))? == 0 {
            break;
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

/// Hands `size` bytes from `offset` on to `each`, and returns their SHA-256.
pub(super) fn stream(
    file: &File,
    offset: u64,
    size: u64,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<String> {
    let (mut hasher, mut buffer, mut done) = (Sha256::new(), vec![0; size.min(128 << 10) as usize], 0);
    while done < size {
        let wanted = (size - done).min(buffer.len() as u64) as usize;
        let count = file.read_at(&mut buffer[..wanted], offset + done)?;
        if count == 0 {
            break;
        }
        hasher.update(&buffer[..count]);
        each(&buffer[..count])?;
        done += count as u64;
    }
    Ok(hex::encode(hasher.finalize()))
}

pub(crate) fn hash_file(file: &File, size: u64) -> io::Result<String> {
    stream(file, 0, size, |_| Ok(()))
}

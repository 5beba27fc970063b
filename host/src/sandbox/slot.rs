//! A sandbox's private folders. They belong to its workspaces, so that caches last and one project
//! cannot poison another's. Two servers on the same workspaces each get their own.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files;
use crate::server::Server;

/// What does not outlast a server.
const TEMPORARY: [&str; 2] = ["tmp", "masks"];

pub(super) struct Slot {
    path: PathBuf,
    lock: File,
}

impl Slot {
    pub(super) fn claim(server: &Server) -> io::Result<Self> {
        let roots: Vec<_> = server.workspaces.iter().map(|workspace| workspace.root.to_string_lossy()).collect();
        let folder =
            files::real(&server.home.cache).join("sandbox").join(&files::sha256(roots.join("\0").as_bytes())[..16]);
        // A server that has just ended needs a moment to let go of the first, with its warm caches.
        for (attempt, number) in std::iter::repeat_n(0, 10).chain(0usize..).enumerate() {
            let path = folder.join(number.to_string());
            files::make_private_folder(&path)?;
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => {
                    TEMPORARY.iter().for_each(|name| remove(&path.join(name)));
                    return Ok(Self { path, lock });
                }
                Err(fs::TryLockError::Error(error)) => return Err(error),
                Err(_) if attempt < 10 => std::thread::sleep(Duration::from_millis(10)),
                Err(_) => {}
            }
        }
        Err(io::Error::other("all are in use"))
    }

    pub(super) fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        files::make_private_folder(&path).map(|()| path)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(super) fn lock(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TEMPORARY.iter().for_each(|name| remove(&self.path.join(name)));
    }
}

/// Also where a command left folders that cannot be written, as Go does.
fn remove(path: &Path) {
    if fs::remove_dir_all(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            folders.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(path);
    }
}

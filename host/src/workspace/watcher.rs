//! Says which entries of the watched folders changed. The kernel queues each event before the change
//! returns, so reading the queue misses nothing that has finished.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub(super) struct Change {
    pub path: PathBuf,
    pub is_folder: bool,
    pub is_created: bool,
    pub is_moved_in: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Watched {
    /// Entries that come and go.
    #[default]
    Names,
    /// Those, and writes to files.
    Contents,
}

#[derive(Default)]
pub(super) struct Watcher {
    #[cfg(target_os = "linux")]
    inotify: Option<(std::os::fd::OwnedFd, usize)>,
    folders: HashMap<i32, PathBuf>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    watched: Watched,
}

#[cfg(target_os = "linux")]
impl Watcher {
    pub(super) fn new(watched: Watched) -> Self {
        use rustix::fs::inotify::{CreateFlags, init};
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")
            .ok()
            .and_then(|text| text.trim().parse().ok());
        // The user's editor and dev servers draw on the same limit.
        let share = limit.unwrap_or(0usize) / if watched == Watched::Names { 4 } else { 3 };
        Self {
            inotify: init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(|inotify| (inotify, share)),
            folders: HashMap::new(),
            watched,
        }
    }

    /// None if this folder's changes would not all be seen.
    pub(super) fn watch(&mut self, folder: &Path) -> Option<i32> {
        use rustix::fs::inotify::{WatchFlags as On, add_watch};
        // ext, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs and overlays. Others may be changed from another machine.
        const LOCAL: [u32; 8] =
            [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0xCA45_1A4E, 0x0102_1994, 0x794C_7630];
        let (inotify, _) = self.inotify.as_ref().filter(|(_, share)| self.folders.len() < *share)?;
        rustix::fs::statfs(folder).ok().filter(|system| LOCAL.contains(&(system.f_type as u32)))?;
        let mut events = On::CREATE | On::DELETE | On::MOVE | On::ONLYDIR | On::DONT_FOLLOW;
        // A write through a mapping shows only when the file is closed.
        events.set(On::MODIFY | On::ATTRIB | On::CLOSE_WRITE, self.watched == Watched::Contents);
        let watch = add_watch(inotify, folder, events).ok()?;
        // A folder that is mounted twice has one watch.
        (self.folders.entry(watch).or_insert_with(|| folder.into()) == folder).then_some(watch)
    }

    pub(super) fn forget(&mut self, watch: i32) {
        if let (Some((inotify, _)), Some(_)) = (&self.inotify, self.folders.remove(&watch)) {
            let _ = rustix::fs::inotify::remove_watch(inotify, watch);
        }
    }

    /// None if some were lost.
    pub(super) fn changes(&self) -> Option<Vec<Change>> {
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{ReadFlags, Reader};
        let (mut buffer, mut changes) = ([std::mem::MaybeUninit::uninit(); 16 << 10], Vec::new());
        let Some((inotify, _)) = &self.inotify else { return Some(changes) };
        let mut events = Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) || changes.len() > 100_000 {
                return None;
            }
            if let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) {
                let path = folder.join(std::ffi::OsStr::from_bytes(name.to_bytes()));
                let [is_folder, is_created, is_moved_in] =
                    [ReadFlags::ISDIR, ReadFlags::CREATE, ReadFlags::MOVED_TO].map(|it| event.events().contains(it));
                changes.push(Change { path, is_folder, is_created, is_moved_in });
            }
        }
        Some(changes)
    }
}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub(super) fn new(watched: Watched) -> Self {
        Self { watched, ..Self::default() }
    }

    pub(super) fn watch(&mut self, _: &Path) -> Option<i32> {
        None
    }

    pub(super) fn forget(&mut self, watch: i32) {
        self.folders.remove(&watch);
    }

    pub(super) fn changes(&self) -> Option<Vec<Change>> {
        Some(Vec::new())
    }
}

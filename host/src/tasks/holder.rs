//! Who holds a lease, and whether they are still there.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::policy::Caller;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Holder {
    /// Empty in a journal that only one machine uses.
    pub machine: String,
    pub caller: String,
    /// A file that the process keeps locked. None for the command line, whose every call is a new process.
    pub process: Option<PathBuf>,
}

impl Holder {
    /// Names a real folder on the holder's machine.
    pub(super) fn checkout(&self, tree: &str) -> String {
        format!("{}:{tree}", self.machine)
    }
}

/// This process, as a holder.
pub(super) struct Presence {
    pub machine: String,
    folder: PathBuf,
    is_serving: AtomicBool,
    /// Made on first need.
    lock: Mutex<Option<(PathBuf, File)>>,
}

impl Presence {
    pub(super) fn new(folder: PathBuf, is_shared: bool) -> Self {
        let machine = is_shared.then(|| {
            let id = files::sha256(&fs::read("/etc/machine-id").unwrap_or_default());
            format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), &id[..6])
        });
        Self {
            machine: machine.unwrap_or_default(),
            folder,
            is_serving: AtomicBool::new(false),
            lock: Mutex::default(),
        }
    }

    pub(super) fn begin_serving(&self) {
        self.is_serving.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_serving(&self) -> bool {
        self.is_serving.load(Ordering::Relaxed)
    }

    /// What a claim records.
    pub(super) fn as_worker(&self, caller: &Caller) -> io::Result<Holder> {
        self.holder(caller, self.is_serving())
    }

    /// What a verification records. It always ends with its process.
    pub(super) fn as_runner(&self, caller: &Caller) -> io::Result<Holder> {
        self.holder(caller, true)
    }

    fn holder(&self, caller: &Caller, with_process: bool) -> io::Result<Holder> {
        let mut lock = self.lock.lock();
        if with_process && lock.as_ref().is_none_or(|(path, _)| !path.exists()) {
            *lock = Some(self.make_lock()?);
        }
        let process = lock.as_ref().filter(|_| with_process).map(|(path, _)| path.clone());
        Ok(Holder { machine: self.machine.clone(), caller: caller.name.clone(), process })
    }

    fn make_lock(&self) -> io::Result<(PathBuf, File)> {
        files::make_private_folder(&self.folder)?;
        let earlier =
            fs::read_dir(&self.folder)?.flatten().filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
        earlier
            .map(|entry| entry.path())
            .filter(|path| files::is_abandoned(path))
            .for_each(|path| _ = fs::remove_file(path));
        let path = self.folder.join(files::random_id());
        files::hold(&path, &[]).map(|file| (path, file))
    }

    pub(super) fn has_held_anything(&self) -> bool {
        self.lock.lock().is_some()
    }

    pub(super) fn is_this_process(&self, holder: &Holder) -> bool {
        self.lock.lock().as_ref().is_some_and(|(path, _)| holder.process.as_ref() == Some(path))
    }

    pub(super) fn is(&self, caller: &Caller, holder: &Holder) -> bool {
        let both_command_line = holder.process.is_none() && !self.is_serving();
        holder.machine == self.machine
            && holder.caller == caller.name
            && (both_command_line || self.is_this_process(holder))
    }

    /// Of another machine's processes nothing is known, so their leases run out instead.
    pub(super) fn is_dead(&self, holder: &Holder) -> bool {
        holder.machine == self.machine
            && !self.is_this_process(holder)
            && holder.process.as_deref().is_some_and(files::is_abandoned)
    }
}

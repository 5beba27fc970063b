//! The record of each change set: written ahead so that a crash can be undone, and then kept as
//! its checkpoint. One file holds a line of [`Header`], a line of [`Contents`], and the blobs.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::{Node, Source, Step};
use super::hidden::Secrecy;
use super::{Code, Error, Result, View, Workspace, read_at};
use crate::files;
use crate::settings::Home;

const VERSION: u32 = 1;
const MAX_KEPT: usize = 1000;
/// The record of a change set that has begun and not ended.
const PENDING: &str = "pending";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    version: u32,
    pub time_ms: u64,
    pub caller: String,
    /// The server that made it.
    pub pid: u32,
    pub summary: String,
    /// Part of the name of each file that the change set stages.
    pub(super) tag: String,
}

impl Header {
    pub(crate) fn new(caller: &str, summary: &str) -> Self {
        Self {
            version: VERSION,
            time_ms: files::now_ms(),
            caller: caller.into(),
            pid: std::process::id(),
            summary: files::one_line(summary, 200),
            tag: files::random_id(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    steps: Vec<Step>,
    /// The SHA-256 and size of each blob, in order.
    blobs: Vec<(String, u64)>,
}

pub(crate) struct Record {
    pub header: Header,
    pub steps: Vec<Step>,
    pub(super) blobs: HashMap<String, Source>,
}

impl Record {
    /// Reads a checkpoint. What has been hidden since is left out.
    pub(crate) fn visible(view: &mut View, workspace: &'static Workspace, number: u64) -> Result<Self> {
        let mut record = workspace.checkpoints.read(number)?;
        let is_folder = |step: &Step| matches!(step.after.as_ref().or(step.before.as_ref()), Some(Node::Folder { .. }));
        let shown = |step: &Step| {
            view.secrecy(&workspace.place(&step.path), is_folder(step)).is_ok_and(|it| it != Secrecy::Hidden)
        };
        record.steps = record.steps.into_iter().filter(shown).collect();
        Ok(record)
    }

    /// The content of a version that one of its steps names.
    pub(crate) fn content(&self, sha256: &str, limit: u64) -> Result<Vec<u8>> {
        let named = self.steps.iter().flat_map(Step::files).any(|(hash, _)| hash == sha256);
        match self.blobs.get(sha256).filter(|_| named) {
            Some(Source::Part { file, offset, size }) if *size <= limit => {
                read_at(file, *offset, *size as usize).map_err(|error| Error::io("The checkpoint", error))
            }
            Some(_) => Err(Error::new(Code::TooLarge, "That version is too large to fetch.")),
            None => Err(Error::new(Code::NotFound, "The checkpoint does not store that version.")),
        }
    }
}

/// One workspace's checkpoints. Reading needs no lock, as a finished record never changes.
pub(crate) struct Store {
    folder: PathBuf,
    /// Starts each id, so that ids from different workspaces differ.
    key: String,
    pub(super) budget: u64,
}

/// The number and size of each checkpoint, oldest first, as of this process's last turn.
#[derive(Default)]
pub(super) struct Ledger(VecDeque<(u64, u64)>);

impl Store {
    pub(super) fn new(home: &Home, root: &Path, budget: u64) -> Self {
        let hash = files::sha256(root.as_os_str().as_encoded_bytes());
        Self { folder: home.state.join("checkpoints").join(&hash[..32]), key: hash[..4].into(), budget }
    }

    pub(crate) fn id(&self, number: u64) -> String {
        format!("{}-{number}", self.key)
    }

    /// The workspace and number that an id names.
    pub(crate) fn locate(workspaces: &'static [Workspace], id: &str) -> Result<(&'static Workspace, u64)> {
        let (key, number) = id.trim().split_once('-').unwrap_or_default();
        let found = number.parse().ok().and_then(|number| {
            let holds = |store: &Store| store.key == key && store.path(number).exists();
            Some((workspaces.iter().find(|workspace| holds(&workspace.checkpoints))?, number))
        });
        let id = files::one_line(id, 40);
        found.ok_or_else(|| {
            Error::new(Code::NotFound, format!("There is no checkpoint {id}, or no longer. List the ones there are."))
        })
    }

    pub(super) fn error(&self, error: io::Error) -> Error {
        Error::io(format_args!("The checkpoint store {}", self.folder.display()), error)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Oldest first.
    pub(crate) fn numbers(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if files::is_absent(&error) => return Ok(Vec::new()),
            entries => entries.map_err(|error| self.error(error))?,
        };
        let mut numbers: Vec<u64> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn header(&self, number: u64) -> Result<Header> {
        let read = || read_header(&mut BufReader::with_capacity(1024, &File::open(self.path(number))?));
        read().map(|(header, _)| header).map_err(|error| self.error(error))
    }

    pub(super) fn read(&self, number: u64) -> Result<Record> {
        read_record(&self.path(number)).map_err(|error| self.error(error))
    }

    pub(super) fn has_pending(&self) -> bool {
        self.folder.join(PENDING).exists()
    }

    /// The record of an interrupted change set. None if it was cut short, and so touched nothing.
    pub(super) fn pending(&self) -> Result<Option<Record>> {
        match read_record(&self.folder.join(PENDING)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData) => Ok(None),
            record => record.map(Some).map_err(|error| self.error(error)),
        }
    }

    /// Writes the record durably. Until [`Self::keep`] or [`Self::discard`] it is pending.
    pub(super) fn begin(&self, header: &Header, steps: &[Step], blobs: &[(&str, u64, &Source)]) -> Result<()> {
        let create = || File::create(self.folder.join(PENDING));
        let file = create().or_else(|_| files::make_private_folder(&self.folder).and_then(|()| create()));
        let file = file.map_err(|error| self.error(error))?;
        let mut out = BufWriter::with_capacity(64 << 10, &file);
        let contents = Contents {
            steps: steps.to_vec(),
            blobs: blobs.iter().map(|&(hash, size, _)| (hash.into(), size)).collect(),
        };
        let mut lines = || {
            serde_json::to_writer(&mut out, header)?;
            out.write_all(b"\n")?;
            serde_json::to_writer(&mut out, &contents)?;
            out.write_all(b"\n")
        };
        lines().map_err(|error| self.error(error))?;
        for (sha256, size, source) in blobs {
            source.copy_to(sha256, *size, &mut out, |error| self.error(error))?;
        }
        out.flush().and_then(|()| file.sync_data()).and_then(|()| self.sync()).map_err(|error| self.error(error))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    pub(super) fn discard(&self) -> Result<()> {
        match fs::remove_file(self.folder.join(PENDING)) {
            Err(error) if !files::is_absent(&error) => Err(self.error(error)),
            _ => Ok(()),
        }
    }

    /// Makes the pending record the newest checkpoint, and drops the oldest beyond the budget.
    pub(super) fn keep(&self, Ledger(known): &mut Ledger) -> Result<String> {
        let size = |number| fs::metadata(self.path(number)).ok().map(|meta| (number, meta.len()));
        // Other servers add to the end and drop from the start, so if our last is there, none is missed.
        if known.back().is_none_or(|&(last, _)| size(last).is_none()) {
            *known = self.numbers()?.into_iter().filter_map(size).collect();
        }
        let mut number = known.back().map_or(1, |&(last, _)| last + 1);
        while let Some(theirs) = size(number) {
            known.push_back(theirs);
            number += 1;
        }
        fs::rename(self.folder.join(PENDING), self.path(number)).map_err(|error| self.error(error))?;
        known.extend(size(number));
        let mut total: u64 = known.iter().map(|&(_, size)| size).sum();
        while (total > self.budget && known.len() > 1 || known.len() > MAX_KEPT)
            && let Some((oldest, size)) = known.pop_front()
        {
            let _ = fs::remove_file(self.path(oldest));
            total -= size;
        }
        Ok(self.id(number))
    }

    /// A file with no name, for content on its way into a change set.
    pub(crate) fn scratch(&self) -> Result<File> {
        files::make_private_folder(&self.folder)
            .and_then(|()| tempfile::tempfile_in(&self.folder))
            .map_err(|error| self.error(error))
    }

    pub(crate) fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.budget {
            return Ok(());
        }
        let budget = self.budget >> 20;
        let message = format!(
            "That is more than can be checkpointed ({budget} MB), so it could not be undone. Do it in parts, or ask the \
             user to do it or to raise limits.checkpoints_mb."
        );
        Err(Error::new(Code::TooLarge, message))
    }
}

fn read_header(reader: &mut impl BufRead) -> io::Result<(Header, usize)> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let mut line = String::new();
    reader.read_line(&mut line)?;
    if serde_json::from_str::<Versioned>(&line)?.version != VERSION {
        return Err(io::Error::other("a newer mitten wrote to it: upgrade this one"));
    }
    Ok((serde_json::from_str(&line)?, line.len()))
}

fn read_record(path: &Path) -> io::Result<Record> {
    let file = Arc::new(File::open(path)?);
    let (mut reader, mut line) = (BufReader::new(&*file), String::new());
    let (header, length) = read_header(&mut reader)?;
    let mut end = (length + reader.read_line(&mut line)?) as u64;
    let Contents { steps, blobs } = serde_json::from_str(&line)?;
    let locate = |(sha256, size)| {
        end += size;
        (sha256, Source::Part { file: file.clone(), offset: end - size, size })
    };
    let blobs = blobs.into_iter().map(locate).collect();
    if file.metadata()?.len() < end {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Record { header, steps, blobs })
}

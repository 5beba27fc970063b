//! The record of calls, the capabilities that they used, and what they were denied. It holds no
//! argument, result, header or command line, so it holds no secret.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::server::Server;
use crate::settings::Home;

const VERSION: u32 = 1;
/// A file that passes this size takes the place of the one before.
const FILE_SIZE: u64 = 8 << 20;
/// Entries gather for this long, so that calls neither wait for the disk nor keep waking a thread.
const GATHER: Duration = Duration::from_millis(100);
const MAX_FACTS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    version: u32,
    pub time_ms: u64,
    pub caller: Cow<'a, str>,
    pub tool: Cow<'a, str>,
    /// The plugin that made the call, if the client did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Cow<'a, str>>,
    /// `ok`, `error` or `cancelled`; or `denied`, for what the sandbox refused a command.
    pub outcome: Cow<'a, str>,
    pub took_ms: u64,
    #[serde(flatten)]
    pub trail: Facts,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Facts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used: Vec<Cow<'static, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Cow<'static, str>>,
}

/// What one call has used and been denied so far.
#[derive(Default)]
pub(crate) struct Trail(Mutex<Facts>);

impl Trail {
    pub(crate) fn used(&self, capability: impl Into<Cow<'static, str>>) {
        add(&mut self.0.lock().used, capability.into());
    }

    pub(crate) fn denied(&self, why: &str) {
        add(&mut self.0.lock().denied, files::one_line(why, 300).into());
    }

    pub(crate) fn denials(&self) -> Vec<Cow<'static, str>> {
        self.0.lock().denied.clone()
    }

    pub(crate) fn take(&self) -> Facts {
        std::mem::take(&mut self.0.lock())
    }
}

fn add(facts: &mut Vec<Cow<'static, str>>, fact: Cow<'static, str>) {
    if facts.len() < MAX_FACTS && !facts.contains(&fact) {
        facts.push(fact);
    }
}

pub(crate) struct AuditLog {
    /// The older, then the current.
    files: [PathBuf; 2],
    unwritten: Mutex<Vec<u8>>,
    writing: Mutex<()>,
}

impl AuditLog {
    pub(crate) fn new(home: &Home) -> Self {
        Self {
            files: ["older.jsonl", "current.jsonl"].map(|name| home.state.join("log").join(name)),
            unwritten: Mutex::default(),
            writing: Mutex::default(),
        }
    }

    pub(crate) fn record(&self, server: &'static Server, mut entry: Entry<'_>) {
        (entry.version, entry.time_ms) = (VERSION, files::now_ms());
        let mut unwritten = self.unwritten.lock();
        if unwritten.is_empty() {
            server.runtime.workers().spawn(async move {
                tokio::time::sleep(GATHER).await;
                server.log.flush();
            });
        }
        let _ = serde_json::to_writer(&mut *unwritten, &entry);
        unwritten.push(b'\n');
    }

    pub(crate) fn flush(&self) {
        let _in_order = self.writing.lock();
        let lines = std::mem::take(&mut *self.unwritten.lock());
        if !lines.is_empty() {
            self.append(&lines).unwrap_or_else(|error| tracing::warn!("The audit log was not written: {error}"));
        }
    }

    /// One write in append mode, so that servers do not mix their lines.
    fn append(&self, lines: &[u8]) -> io::Result<()> {
        let [older, current] = &self.files;
        let open = || File::options().append(true).create(true).open(current);
        let mut file = open()
            .or_else(|_| files::make_private_folder(current.parent().unwrap_or(current)).and_then(|()| open()))?;
        file.write_all(lines)?;
        // Under the lock, a second server finds that the file is no longer the full one.
        if file.metadata()?.len() > FILE_SIZE
            && file.lock().is_ok()
            && current.metadata().is_ok_and(|now| now.len() > FILE_SIZE)
        {
            fs::rename(current, older)?;
        }
        Ok(())
    }

    /// Oldest first. A line that a crash cut short is passed over.
    pub(crate) fn read(&self) -> io::Result<Vec<Entry<'static>>> {
        let mut entries = Vec::new();
        for file in &self.files {
            let bytes = files::read_optional(file)?.unwrap_or_default();
            entries.extend(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()));
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_its_latest_entries_within_its_bound() {
        let folder = tempfile::tempdir().unwrap();
        let log = AuditLog::new(&Home::under(folder.path()));
        for took_ms in 0..30 {
            let entry = Entry { took_ms, tool: "x".repeat(1 << 20).into(), ..Entry::default() };
            log.append((serde_json::to_string(&entry).unwrap() + "\n").as_bytes()).unwrap();
        }
        assert_eq!(
            log.read().unwrap().iter().map(|entry| entry.took_ms).collect::<Vec<_>>(),
            (16..30).collect::<Vec<_>>()
        );
    }
}

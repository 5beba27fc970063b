//! Where servers post their questions for `mitten approve`: a folder that no tool can reach.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Kind, Shown};
use crate::files;
use crate::policy::{Mode, stored};
use crate::settings::Home;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub kind: Kind,
    pub caller: String,
    pub summary: String,
    pub detail: String,
    pub expires_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    pub is_yes: bool,
    /// For a client: the most that it may do, and where.
    pub mode: Option<Mode>,
    pub workspaces: Vec<PathBuf>,
    /// Of the request that the user saw.
    sha256: String,
}

/// A question, for as long as its server waits.
pub(crate) struct Posted {
    pub id: String,
    path: PathBuf,
    sha256: String,
    _lock: File,
}

/// A question as the user finds it.
pub(crate) struct Pending {
    pub id: String,
    pub request: Request,
    path: PathBuf,
    sha256: String,
}

/// Until when each caller is refused each kind.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Refusals {
    until_ms: BTreeMap<String, u64>,
}

fn folder(home: &Home) -> PathBuf {
    home.state.join("approvals")
}

impl Request {
    pub(crate) fn new(kind: Kind, caller: &str, Shown { summary, detail }: Shown, time: Duration) -> Self {
        let expires_ms = files::now_ms() + time.as_millis() as u64;
        Self {
            kind,
            caller: caller.into(),
            summary: files::one_line(&summary, 300),
            detail: files::printable(&detail),
            expires_ms,
        }
    }
}

impl Posted {
    pub(crate) fn new(home: &Home, request: &Request) -> Result<Self> {
        let (id, json) = (files::random_id()[..8].to_owned(), serde_json::to_vec(request)?);
        let path = folder(home).join(&id).with_extension("json");
        Ok(Self { _lock: files::hold(&path, &json)?, id, path, sha256: files::sha256(&json) })
    }

    pub(crate) fn answer(&self) -> Option<Answer> {
        let answer: Answer = serde_json::from_slice(&fs::read(self.path.with_extension("answer")).ok()?).ok()?;
        (answer.sha256 == self.sha256).then_some(answer)
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove(question: &std::path::Path) {
    [question, &question.with_extension("answer")].iter().for_each(|path| _ = fs::remove_file(path));
}

impl Pending {
    /// Those with no answer yet, oldest first.
    pub(crate) fn all(home: &Home) -> Vec<Self> {
        let paths = fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| {
            if files::is_abandoned(&path) {
                remove(&path);
            }
            let json = fs::read(&path).ok().filter(|_| !path.with_extension("answer").exists())?;
            let request = serde_json::from_slice(&json).ok().filter(|it: &Request| it.expires_ms > files::now_ms())?;
            Some(Self { id: path.file_stem()?.to_str()?.into(), request, sha256: files::sha256(&json), path })
        };
        let mut all: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|it| it == "json")).filter_map(read).collect();
        all.sort_by_key(|pending| pending.request.expires_ms);
        all
    }

    pub(crate) fn answer(&self, is_yes: bool, mode: Option<Mode>, workspaces: Vec<PathBuf>) -> Result<()> {
        let is_open = !files::is_abandoned(&self.path) && self.request.expires_ms > files::now_ms();
        ensure!(is_open, "{} is no longer waiting, so nothing was approved", self.id);
        let answer = serde_json::to_vec(&Answer { is_yes, mode, workspaces, sha256: self.sha256.clone() })?;
        Ok(files::replace(&self.path.with_extension("answer"), &answer)?)
    }
}

impl Refusals {
    fn path(home: &Home) -> PathBuf {
        home.state.join("refusals.json")
    }

    fn key(caller: &str, kind: Kind) -> String {
        format!("{} by {caller}", kind.name())
    }

    /// Those that stand, each with its end.
    pub(crate) fn all(home: &Home) -> Result<BTreeMap<String, u64>> {
        let Self { mut until_ms } = stored::load(&Self::path(home))?;
        until_ms.retain(|_, until_ms| *until_ms > files::now_ms());
        Ok(until_ms)
    }

    pub(super) fn standing(home: &Home, caller: &str, kind: Kind) -> Result<Option<u64>> {
        Ok(Self::all(home)?.get(&Self::key(caller, kind)).copied())
    }

    pub(super) fn add(home: &Home, caller: &str, kind: Kind, seconds: u32) -> Result<u64> {
        let until_ms = files::now_ms() + u64::from(seconds) * 1000;
        stored::update(&Self::path(home), |it: &mut Self| it.until_ms.insert(Self::key(caller, kind), until_ms))?;
        Ok(until_ms)
    }

    pub(crate) fn lift(home: &Home) -> Result<()> {
        stored::update(&Self::path(home), |it: &mut Self| it.until_ms.clear())
    }
}

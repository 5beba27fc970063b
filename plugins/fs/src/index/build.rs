//! Brings the index up to date, a short step at a time.

use std::ops::ControlFlow;

use mitten_sdk::workspace::{self, Kind};
use mitten_sdk::{Result, feed, host};
use serde::{Deserialize, Serialize};

use super::{Content, Index, signature};
use crate::jobs::{self, Job, Pipeline};
use crate::selection::Selection;
use crate::text::{self, Mark, count_newlines};
use crate::tree::{Entry, Trees};

const BLOCK: usize = 32 << 10;
const MAX_FILE: u64 = 512 << 20;
const JOB_WEIGHT: u64 = 3 << 20;
const JOBS_PER_CORE: usize = 6;
/// How many jobs are planned at once. Planning walks the whole tree.
const MAX_PLANNED: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(super) content: Content,
    pub(super) signatures: Vec<Vec<[u8; 8]>>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    index_mb: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { index_mb: 1536 }
    }
}

/// Files that are yet to be indexed, in jobs, the next last.
#[derive(Default)]
pub(crate) struct Plan(Vec<Vec<(String, u64)>>);

impl Index {
    pub(crate) fn budget() -> Result<usize> {
        Ok(host::settings::<Settings>()?.index_mb.min(2048) << 20)
    }

    pub(crate) fn has_room(&self, budget: usize) -> bool {
        self.bytes() < budget
    }

    /// Returns whether there is more to do.
    pub(crate) fn step(&mut self, trees: &mut Trees, Plan(plan): &mut Plan) -> Result<bool> {
        let has_room = self.has_room(Self::budget()?);
        plan.retain(|_| has_room);
        if plan.is_empty() {
            let live = self.survey(trees, plan, has_room);
            let dead = live.iter().filter(|is_live| !**is_live).count();
            // What is not saved costs a restart only its share of a build.
            let is_due = (self.unsaved + dead) * 50 > live.len() || trees.lost_track && dead > 0;
            if plan.is_empty() && is_due {
                if dead > 0 {
                    self.compact(&live);
                }
                self.save()
                    .unwrap_or_else(|error| host::log(host::Level::Warn, &format!("The index was not saved. {error}")));
            }
            trees.lost_track &= !plan.is_empty();
            return Ok(!plan.is_empty());
        }
        let mut pipeline = Pipeline::default();
        let mut take = |files: Vec<(String, u64)>, summaries: Vec<Summary>| {
            files.iter().zip(summaries).for_each(|(&(_, stamp), summary)| self.add(stamp, summary));
        };
        for files in plan.drain(plan.len().saturating_sub(JOBS_PER_CORE * jobs::at_once())..) {
            pipeline.push(&Job::Summarise(files.clone()), files)?.into_iter().for_each(|(files, it)| take(files, it));
        }
        while let Some((files, summaries)) = pipeline.pop()? {
            take(files, summaries);
        }
        Ok(true)
    }

    /// Plans the files that it lacks. Returns which of those that it has are still in a tree.
    fn survey(&self, trees: &mut Trees, plan: &mut Vec<Vec<(String, u64)>>, has_room: bool) -> Vec<bool> {
        let (mut live, mut job, mut weight) = (vec![false; self.files.len()], Vec::new(), 0);
        let mut visit = |folder: &str, entry: &mut Entry| {
            match self.place(entry) {
                Some(place) => live[place] = true,
                None if entry.kind == Kind::File && entry.stamp != 0 && has_room => {
                    job.push(([folder, &entry.name].concat(), entry.stamp));
                    weight += jobs::weight(entry.size);
                }
                None => {}
            }
            if weight >= JOB_WEIGHT {
                plan.push(std::mem::take(&mut job));
                weight = 0;
            }
            if plan.len() > MAX_PLANNED { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        for top in trees.tops() {
            // A workspace that has gone has no files.
            let _ = Selection::new(Some(top), None, None).and_then(|all| trees.walk(&all, usize::MAX, &mut visit));
        }
        plan.extend(Some(job).filter(|job| !job.is_empty()));
        live
    }
}

/// A file that is no longer the version with this stamp is opaque. No walk will meet that stamp again.
pub(crate) fn summarise(path: &str, stamp: u64, marks: &mut Vec<u8>) -> Summary {
    let mut signatures = Vec::new();
    let mut sign =
        |text: &[u8]| signatures.push(signature::of(text, marks).into_iter().map(u64::to_le_bytes).collect());
    let mut read = || {
        let file = workspace::open(path).ok().filter(|file| feed::stamp(file) == stamp)?;
        let (mut chunks, mut blocks) = (text::Chunks::new(&file), Vec::new());
        while let Some(chunk) = chunks.next().ok()? {
            match chunk.offset {
                0 if text::is_binary(&chunk.bytes) => return Some(Content::Binary),
                0 if !chunk.is_last && file.info().size > MAX_FILE => return None,
                0 if Mark::of(&chunk.bytes).utf16().is_some() => {
                    let bytes = Some(&file).filter(|it| it.info().size < MAX_FILE / 16)?.read_all().ok()?;
                    sign(encoding_rs::UTF_8.decode(&bytes).0.as_bytes());
                    return Some(Content::Decoded);
                }
                _ => {}
            }
            let mut rest = &chunk.bytes[..];
            while !rest.is_empty() {
                // Blocks of even size, which end with their lines.
                let least = rest.len() / rest.len().div_ceil(BLOCK) - 1;
                let block;
                (block, rest) =
                    rest.split_at(memchr::memchr(b'\n', &rest[least..]).map_or(rest.len(), |at| least + at + 1));
                sign(block);
                blocks.push((block.len() as u32, count_newlines(block) as u32));
            }
        }
        Some(Content::Blocks(blocks))
    };
    match read() {
        Some(content) => Summary { content, signatures },
        None => Summary { content: Content::Opaque, signatures: Vec::new() },
    }
}

//! Narrows a search to the blocks that could match. It knows a file only by its stamp, so it holds no
//! names, and can never answer for another version of a file.

mod build;
mod query;
mod shard;
mod signature;
mod store;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use self::build::Summary;
pub(crate) use self::build::{Plan, summarise};
pub(crate) use self::query::Query;
use self::shard::{Owner, Shard};
use crate::tree::Entry;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// Each file's stamp, apart from the rest so that a walk reads them quickly.
    stamps: Vec<u64>,
    files: Vec<Content>,
    /// By the words in a signature.
    shards: BTreeMap<usize, Shard>,
    #[serde(skip)]
    places: HashMap<u64, u32>,
    /// How many files were added since it was saved.
    #[serde(skip)]
    unsaved: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Binary,
    /// It is too large, has too long a line, or cannot be read.
    Opaque,
    /// One signature of its text, which is not its bytes.
    Decoded,
    /// Each block's bytes and lines.
    Blocks(Vec<(u32, u32)>),
}

/// Whole lines of a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Span {
    pub offset: u64,
    pub length: u32,
    pub lines_before: u64,
}

/// What a search must read of a file.
pub(crate) enum Need {
    Nothing,
    Binary,
    Unindexed,
    Whole,
    Spans(Vec<Span>),
}

/// What a query leaves to be read.
pub(crate) struct Candidates {
    /// A bit for each file.
    files: Vec<u64>,
    /// Sorted. None if each file is to be read whole.
    blocks: Option<Vec<Owner>>,
}

impl Index {
    fn place(&self, entry: &mut Entry) -> Option<usize> {
        if self.stamps.get(entry.hint as usize) != Some(&entry.stamp) {
            entry.hint = *self.places.get(&entry.stamp)?;
        }
        Some(entry.hint as usize)
    }

    fn bytes(&self) -> usize {
        self.shards.values().map(Shard::bytes).sum()
    }

    fn add(&mut self, stamp: u64, Summary { content, signatures }: Summary) {
        // Two names of one file.
        if self.places.contains_key(&stamp) {
            return;
        }
        let place = self.files.len() as u32;
        for (block, signature) in (0..).zip(signatures) {
            self.shards
                .entry(signature.len())
                .or_default()
                .add((place, block), signature.into_iter().map(u64::from_le_bytes).collect());
        }
        self.places.insert(stamp, place);
        self.stamps.push(stamp);
        self.files.push(content);
        self.unsaved += 1;
    }

    /// Drops the files that are not `live`.
    fn compact(&mut self, live: &[bool]) {
        let mut next = 0..;
        let moved: Vec<_> = live.iter().map(|&is_live| is_live.then(|| next.next()).flatten()).collect();
        self.shards.values_mut().for_each(|shard| shard.compact(|file| moved[file as usize]));
        let files = std::mem::take(&mut self.stamps).into_iter().zip(std::mem::take(&mut self.files));
        (self.stamps, self.files) = files.zip(live).filter_map(|(file, &is_live)| is_live.then_some(file)).unzip();
        self.places = self.stamps.iter().copied().zip(0..).collect();
    }

    /// `spans_lines`: the parts of a match may be in different blocks.
    pub(crate) fn candidates(&self, query: &Query, spans_lines: bool) -> Candidates {
        let words = self.files.len().div_ceil(64);
        let merge = |parts: &[Query], start: u64, join: fn(u64, u64) -> u64| {
            let each = parts.iter().map(|part| self.candidates(part, true).files);
            let files = each
                .fold(vec![start; words], |all, one| all.iter().zip(one).map(|(&all, one)| join(all, one)).collect());
            Candidates { files, blocks: None }
        };
        match query {
            Query::All(parts) if spans_lines || parts.is_empty() => merge(parts, u64::MAX, |all, one| all & one),
            Query::Any(parts) if spans_lines => merge(parts, 0, |all, one| all | one),
            _ => {
                let (mut files, mut blocks) = (vec![0; words], Vec::new());
                self.shards.values().for_each(|shard| shard.find(query, |owner| blocks.push(owner)));
                blocks.iter().for_each(|&(file, _)| files[file as usize / 64] |= 1 << (file % 64));
                blocks.sort_unstable();
                Candidates { files, blocks: (!spans_lines).then_some(blocks) }
            }
        }
    }

    pub(crate) fn need(&self, candidates: &Candidates, entry: &mut Entry) -> Need {
        let Some(place) = self.place(entry) else { return Need::Unindexed };
        match (&self.files[place], &candidates.blocks) {
            (Content::Binary, _) => Need::Binary,
            (Content::Opaque, _) => Need::Whole,
            _ if candidates.files[place / 64] >> (place % 64) & 1 == 0 => Need::Nothing,
            (Content::Blocks(blocks), Some(all)) => {
                let from = all.partition_point(|&(file, _)| (file as usize) < place);
                let mut wanted = all[from..].iter().take_while(|&&(file, _)| file as usize == place).peekable();
                let (mut offset, mut lines_before, mut spans) = (0, 0, Vec::new());
                for (number, &(length, lines)) in (0..).zip(blocks) {
                    spans.extend(wanted.next_if(|&&(_, block)| block == number).map(|_| Span {
                        offset,
                        length,
                        lines_before,
                    }));
                    (offset, lines_before) = (offset + u64::from(length), lines_before + u64::from(lines));
                }
                Need::Spans(spans)
            }
            _ => Need::Whole,
        }
    }
}

//! `search`: the tree says which files there are, the index which parts of them could match, and
//! ripgrep's matcher which lines do.

mod page;
mod pattern;
mod scan;

use std::ops::ControlFlow;

use mitten_sdk::workspace::Kind;
use mitten_sdk::{Result, host, workers};

pub(crate) use self::page::Page;
pub(crate) use self::pattern::{Form, Pattern};
use self::scan::Finding;
pub(crate) use self::scan::{Target, scan};
use crate::index::{Index, Need, Query};
use crate::jobs::{self, Job, Pipeline};
use crate::resident::Resident;
use crate::selection::{Sample, Selection};
use crate::text::count;
use crate::tree::Entry;

/// Up to this much is read here, as another instance takes as long to start.
const INLINE_WEIGHT: u64 = 2 << 20;
const MAX_BATCH_WEIGHT: u64 = 8 << 20;
/// Matching a glob against every name would take longer than the search.
const MAX_COUNTED: usize = 1000;

pub(crate) fn run(resident: &mut Resident, selection: &Selection, pattern: &Pattern, page: Page) -> Result<String> {
    let (regex, budget) = (pattern.parse()?, Index::budget()?);
    scan::prepare(pattern)?;
    let index = resident.index.get_or_insert_with(|| Index::load(budget).unwrap_or_default());
    let candidates = index.candidates(&Query::of(&regex), pattern.multiline);
    let mut batches = Batches { pattern, page, targets: Vec::new(), weight: 0, sent: 0, pipeline: Pipeline::default() };
    let (mut links, mut unnamed) = (Sample::default(), Sample::default());
    let (mut searched, mut can_grow, mut failure) = (0, false, Ok(()));
    let skipped = resident.trees.walk(selection, usize::MAX, &mut |folder: &str, entry: &mut Entry| {
        let need = if entry.kind == Kind::File { index.need(&candidates, entry) } else { Need::Nothing };
        let is_wanted = || selection.wants(folder, &entry.name, false);
        match (entry.kind, need) {
            (Kind::Folder, _) => {}
            (Kind::Other, _) if entry.name.contains('\u{fffd}') => unnamed.add_if(is_wanted(), folder, &entry.name),
            (Kind::Symlink | Kind::Other, _) => links.add_if(is_wanted(), folder, &entry.name),
            (_, Need::Nothing) => {
                searched += usize::from(!selection.is_narrow() || searched > MAX_COUNTED || is_wanted())
            }
            _ if !is_wanted() => {}
            (_, Need::Binary) => {
                searched += 1;
                batches.page.binary.add_if(true, folder, &entry.name);
            }
            (_, need) => {
                can_grow |= matches!(need, Need::Unindexed) && entry.stamp != 0;
                let spans = if let Need::Spans(spans) = need { Some((entry.stamp, spans)) } else { None };
                let size =
                    spans.as_ref().map_or(entry.size, |(_, spans)| spans.iter().map(|it| u64::from(it.length)).sum());
                searched += 1;
                failure = batches.add(Target { path: [folder, &entry.name].concat(), spans }, size);
                if failure.is_err() || batches.page.wanted() == 0 {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    })?;
    if can_grow && index.has_room(budget) {
        workers::request_step();
    }
    let page = failure.and_then(|()| batches.finish())?;
    let searched = match searched {
        0 if selection.is_narrow() => "0 files: none fits the glob or type".into(),
        more if more > MAX_COUNTED && selection.is_narrow() => format!("over {MAX_COUNTED} files"),
        _ => count(searched.saturating_sub(page.binary.total), "file"),
    };
    let links = if page.found_nothing() { links.report("link or special file", "") } else { String::new() };
    let skipped = skipped.report(page.found_nothing());
    Ok(page.finish(&searched)
        + &skipped
        + &links
        + &unnamed.report("path", " A name that is not UTF-8 cannot be opened."))
}

/// Gathers files into jobs. They start small, as many searches fill their page at once.
struct Batches<'a> {
    pattern: &'a Pattern,
    page: Page,
    targets: Vec<Target>,
    weight: u64,
    sent: u64,
    pipeline: Pipeline<()>,
}

impl Batches<'_> {
    fn add(&mut self, target: Target, size: u64) -> Result<()> {
        self.targets.push(target);
        self.weight += jobs::weight(size);
        if self.weight < (self.sent / 4).clamp(INLINE_WEIGHT / 4, MAX_BATCH_WEIGHT) { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<()> {
        let (targets, wanted) = (std::mem::take(&mut self.targets), self.page.wanted());
        let findings = match self.sent < INLINE_WEIGHT {
            true => Some(((), scan(self.pattern, &targets, wanted))),
            false => self.pipeline.push(&Job::Scan(self.pattern.clone(), targets, wanted), ())?,
        };
        self.sent += std::mem::take(&mut self.weight);
        host::progress((self.sent >> 20) as f64, None, Some("Megabytes searched"));
        findings.into_iter().flat_map(|(_, findings): (_, Vec<Finding>)| findings).for_each(|it| self.page.add(it));
        Ok(())
    }

    fn finish(mut self) -> Result<Page> {
        if self.page.wanted() > 0 && !self.targets.is_empty() {
            self.send()?;
        }
        while self.page.wanted() > 0
            && let Some(((), findings)) = self.pipeline.pop::<Vec<Finding>>()?
        {
            findings.into_iter().for_each(|finding| self.page.add(finding));
        }
        Ok(self.page)
    }
}

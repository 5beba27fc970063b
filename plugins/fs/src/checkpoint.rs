//! `checkpoint`.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use mitten_sdk::checkpoints::{self, Checkpoint, Touched, Version};
use mitten_sdk::workspace::Kind;
use mitten_sdk::{Error, Result, changes, host, param};

use crate::text::{self, Text, count};
use crate::{diff, edit};

const LISTED: usize = 50;
const SHOWN_PATHS: usize = 50;
const MAX_DIFFED: u64 = 32 << 20;

#[param]
pub(crate) enum Action {
    List,
    Diff,
    Rewind,
}

pub(crate) fn run(action: Action, id: Option<String>, only: bool) -> Result<String> {
    match (action, id) {
        (Action::List, _) => list(),
        (Action::Diff, Some(id)) => show(&id),
        (Action::Diff, None) => show(&latest()?),
        (Action::Rewind, Some(id)) if only => rewind(vec![id]),
        (Action::Rewind, Some(id)) => rewind(with_later(id)?),
        (Action::Rewind, None) => rewind(vec![latest()?]),
    }
}

/// The latest made on this server, or else the latest that the caller left on an earlier one.
fn latest() -> Result<String> {
    if let Some(newest) = checkpoints::recent(1)?.pop().filter(|newest| newest.this_server) {
        return Ok(newest.id);
    }
    let all = checkpoints::recent(u32::MAX)?;
    let own = all.iter().find(|each| each.this_server).or_else(|| all.iter().find(|each| each.mine));
    own.map(|own| own.id.clone()).ok_or(Error::new("You have no checkpoint here. action=list shows everyone's ids."))
}

/// `id`, and the caller's later checkpoints in the same workspace. Those of servers that have ended
/// count only if `id` is older than this server: otherwise they ran beside it, for someone else.
fn with_later(id: String) -> Result<Vec<String>> {
    let workspace = |id: &str| id.split('-').next().map(str::to_owned);
    let all = checkpoints::recent(u32::MAX)?;
    let (later, rest) = all.split_at(all.iter().position(|each| each.id == id).unwrap_or(0));
    let began_here = rest.iter().any(|each| each.this_server);
    let is_own = |each: &Checkpoint| each.this_server || each.mine && !began_here;
    let own = later.iter().filter(|each| is_own(each) && workspace(&each.id) == workspace(&id));
    Ok(own.map(|each| each.id.clone()).chain([id.clone()]).collect())
}

fn list() -> Result<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let line = |Checkpoint { id, summary, time, mine, .. }: &Checkpoint| {
        let age = match now.saturating_sub(time / 1000) {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds @ ..172_800 => format!("{} h", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        format!("{id}\t{age} ago\t{summary}{}", if *mine { "" } else { " (another caller)" })
    };
    let recent = checkpoints::recent(LISTED as u32 + 1)?;
    let mut lines: Vec<_> = recent.iter().take(LISTED).map(line).collect();
    lines.extend(recent.get(LISTED).map(|older| format!("[Older ones count down from {}.]", older.id)));
    Ok(if lines.is_empty() { "No checkpoints yet.".into() } else { lines.join("\n") })
}

fn show(id: &str) -> Result<String> {
    let paths = checkpoints::paths(id)?;
    let mut text = format!("Checkpoint {id}:{}", outline(&paths));
    let budget = host::output_budget().saturating_sub(600);
    for (done, touched) in paths.iter().enumerate() {
        if text.len() > budget {
            let _ = write!(text, "\n[{} not shown]", count(paths.len() - done, "more path"));
            break;
        }
        if let (Some(old), Some(new)) = (body(id, touched.before.as_ref()), body(id, touched.after.as_ref()))
            && old != new
        {
            let share = (budget - text.len()) / (paths.len() - done).min(4);
            let side = |prefix: &str, version: &Option<Version>| match version {
                Some(_) => format!("{prefix}/{}", touched.path),
                None => "/dev/null".into(),
            };
            let (before, after) = (side("a", &touched.before), side("b", &touched.after));
            let _ = write!(text, "\n--- {before}\n+++ {after}{}", diff::show(&old, &new, share).hunks);
        }
    }
    Ok(text)
}

/// The text of a version, if it has any that is stored and worth comparing.
fn body(id: &str, version: Option<&Version>) -> Option<Vec<u8>> {
    let Some(version) = version.filter(|version| version.kind == Kind::File) else { return Some(Vec::new()) };
    let bytes = (version.size <= MAX_DIFFED).then(|| checkpoints::content(id, &version.sha256).ok())??;
    (!text::is_binary(&bytes)).then(|| Text::decode(bytes).ok())?.map(|text| text.body)
}

fn rewind(ids: Vec<String>) -> Result<String> {
    let subject = match ids.as_slice() {
        [later @ .., first] if !later.is_empty() => format!("{first} and {}", count(later.len(), "later checkpoint")),
        _ => ids.concat(),
    };
    let receipt = changes::rewind(&format!("rewind {subject}"), &ids)?;
    Ok(edit::report(&receipt, &format!("Rewound {subject}"), &outline(&receipt.paths)))
}

/// A line for each path, marked as git marks it.
fn outline(paths: &[Touched]) -> String {
    let line = |touched: &Touched| {
        let mark = match (&touched.before, &touched.after) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        let is_folder = touched.after.as_ref().or(touched.before.as_ref()).is_some_and(|it| it.kind == Kind::Folder);
        format!("\n{mark} {}{}", touched.path, if is_folder { "/" } else { "" })
    };
    let more =
        (paths.len() > SHOWN_PATHS).then(|| format!("\n[and {}]", count(paths.len() - SHOWN_PATHS, "more path")));
    paths.iter().take(SHOWN_PATHS).map(line).chain(more).collect()
}

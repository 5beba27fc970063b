//! Waits for a process to end, to need input, or to say something.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use mitten_sdk::process::{Process, Status, Until};
use mitten_sdk::{Result, host};
use regex::Regex;

use crate::{lines, view};

/// In seconds. Clients give up on a call that takes much longer.
pub(crate) const LONGEST: f64 = 45.0;
pub(crate) const FOR_A_REPLY: f64 = 2.0;
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Wait {
    time: Duration,
    pattern: Option<Regex>,
}

pub(crate) struct Waited {
    pub status: Status,
    /// There was a pattern, and the output never matched it.
    pub unmatched: bool,
}

pub(crate) fn now(process: &Process) -> Result<Status> {
    process.wait(Until { written_past: None, wants_input: false, with_leftovers: false, timeout_ms: 0 })
}

impl Wait {
    pub(crate) fn new(seconds: f64, pattern: Option<&str>) -> Result<Self> {
        let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(view::regex).transpose()?;
        Ok(Self { time: Duration::from_secs_f64(seconds.clamp(0.0, LONGEST)), pattern })
    }

    /// The pattern is looked for in the output from `searched` on. `has_ended`: only what it left running is there to wait for.
    pub(crate) fn on(&self, process: &Process, mut searched: u64, has_ended: bool) -> Result<Waited> {
        let with_leftovers = has_ended || self.pattern.is_some();
        let (started, mut seen, mut notes) = (Instant::now(), searched, Vec::new());
        loop {
            let (began, slice) = (Instant::now(), self.time.saturating_sub(started.elapsed()).min(REPORT_INTERVAL));
            let written_past = self.pattern.as_ref().map(|_| seen);
            let mut status = process.wait(Until {
                written_past,
                wants_input: self.pattern.is_none(),
                with_leftovers,
                timeout_ms: slice.as_millis() as u32,
            })?;
            notes.append(&mut status.notes);
            let matched = self
                .pattern
                .as_ref()
                .map(|pattern| find(pattern, process, &mut searched, status.written))
                .transpose()?;
            let is_over = status.has_ended() && !(status.leftovers && with_leftovers);
            // The host also ends a wait early when too many calls are waiting.
            let was_cut_short = began.elapsed() < slice / 2 && (self.pattern.is_none() || status.written == seen);
            if is_over
                || was_cut_short
                || matched.unwrap_or(status.wants_input)
                || started.elapsed() + Duration::from_millis(1) >= self.time
            {
                if matched.is_some() && !is_over {
                    // This also makes sure that a server which has just said "ready" is reachable.
                    status = now(process)?;
                    notes.append(&mut status.notes);
                }
                return Ok(Waited { status: Status { notes, ..status }, unmatched: matched == Some(false) });
            }
            seen = status.written;
            host::progress(started.elapsed().as_secs() as f64, None, Some("Running"));
        }
    }
}

/// The last line may be a prompt that is still growing, so it is searched again next time.
fn find(pattern: &Regex, process: &Process, searched: &mut u64, written: u64) -> Result<bool> {
    let mut found = false;
    lines::each(process, *searched, written, view::SEARCHED_WIDTH, |line| {
        *searched = line.offset.max(line.end.saturating_sub(view::SEARCHED_WIDTH as u64));
        found = pattern.is_match(&line.text());
        if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(found)
}

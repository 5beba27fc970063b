//! Decides when a command may start. All of the user's mitten processes share the machine through
//! lock files, which the system frees when a process dies.
//!
//! A command takes slots by its weight, and gives them back while it is idle. The last slots are
//! for light commands only, so that `ls` does not wait for a build.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::files;
use crate::settings::{Commands, Home};

const LIGHT_ONLY: usize = 2;
const QUEUE: usize = 64;
const RETRY: Duration = Duration::from_millis(15);

pub(crate) struct Admission {
    folder: PathBuf,
    slots: usize,
    /// This process's waiting commands, in order: the light ones, and the heavy ones.
    lines: [tokio::sync::Mutex<()>; 2],
}

/// Slots, or a place in the queue. Dropping it frees them.
pub(crate) struct Held(Vec<File>);

pub(crate) enum Entry {
    Admitted(Held),
    Queued(Held),
}

impl Admission {
    pub(crate) fn new(home: &Home, settings: &Commands) -> Self {
        let cores = || std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            folder: home.state.join("admission"),
            slots: settings.slots.unwrap_or_else(|| (2 * cores()).max(4)),
            lines: Default::default(),
        }
    }

    pub(crate) fn enter(&self, heavy: bool) -> Result<Entry> {
        // Whoever is first in line holds the turn, so no one can jump the queue.
        if let Some(_turn) = self.take(turn(heavy), 0..1, 1)?
            && self.lines[usize::from(heavy)].try_lock().is_ok()
            && let Some(slots) = self.try_admit(heavy)?
        {
            return Ok(Entry::Admitted(slots));
        }
        let places = if heavy { 0..QUEUE * 3 / 4 } else { 0..QUEUE };
        match self.take("queue", places, 1)? {
            Some(place) => Ok(Entry::Queued(place)),
            None => bail!(
                "The machine is busy and the queue is full, so nothing was started. Retry in 30 s, or stop a command"
            ),
        }
    }

    /// Waits in line, first within this process and then among the processes.
    pub(crate) async fn wait(&self, heavy: bool, _place: Held) -> Result<Held> {
        let (_first, mut held_turn) = (self.lines[usize::from(heavy)].lock().await, None);
        loop {
            // Sleeping first lets another process take the turn that we have just given up.
            tokio::time::sleep(RETRY).await;
            held_turn = held_turn.map_or_else(|| self.take(turn(heavy), 0..1, 1), |turn| Ok(Some(turn)))?;
            if held_turn.is_some()
                && let Some(slots) = self.try_admit(heavy)?
            {
                return Ok(slots);
            }
        }
    }

    /// Slots for a command that is already running again, if any are free.
    pub(crate) fn resume(&self, heavy: bool) -> Option<Held> {
        self.take("slot", 0..self.slots, self.weight(heavy)).ok()?
    }

    fn weight(&self, heavy: bool) -> usize {
        if heavy { (self.slots / 4).max(2).min(self.slots) } else { 1 }
    }

    fn try_admit(&self, heavy: bool) -> Result<Option<Held>> {
        // One command is always let in, so that pressure from elsewhere cannot stop all work.
        if let Some(first) = self.take("slot", 0..self.weight(heavy), self.weight(heavy))? {
            return Ok(Some(first));
        }
        let shared = Pressure::now().open_slots(self.slots);
        match self.take("slot", 0..shared, self.weight(heavy))? {
            None if !heavy => self.take("slot", self.slots..self.slots + LIGHT_ONLY, 1),
            slots => Ok(slots),
        }
    }

    /// `count` of the numbered locks, or none.
    fn take(&self, kind: &str, numbers: Range<usize>, count: usize) -> Result<Option<Held>> {
        let mut held = Vec::new();
        for number in numbers {
            let open = || File::options().append(true).create(true).open(self.folder.join(format!("{kind}-{number}")));
            let file = open().or_else(|_| files::make_private_folder(&self.folder).and_then(|()| open()));
            let file = file.with_context(|| format!("{} cannot be used", self.folder.display()))?;
            held.extend(file.try_lock().ok().map(|()| file));
            if held.len() == count {
                return Ok(Some(Held(held)));
            }
        }
        Ok(None)
    }

    /// The load of all the user's mitten processes, in a line.
    pub(crate) fn describe(&self) -> String {
        let in_use = |kind, count| {
            (0..count).filter(|&number| matches!(self.take(kind, number..number + 1, 1), Ok(None))).count()
        };
        let (total, Pressure { memory, processor, available }) = (self.slots + LIGHT_ONLY, Pressure::now());
        let (slots, queued) = (in_use("slot", total), in_use("queue", QUEUE));
        format!(
            "load: {slots} of {total} slots in use, {queued} queued; stalled on memory {memory:.0}%, on the processor {processor:.0}%; {available:.0}% of memory available"
        )
    }
}

impl Drop for Held {
    /// Closing is not enough while a child that is being started still has a copy.
    fn drop(&mut self) {
        self.0.iter().for_each(|file| _ = file.unlock());
    }
}

fn turn(heavy: bool) -> &'static str {
    if heavy { "heavy-turn" } else { "light-turn" }
}

/// In percent. Where the system does not say, there is none.
struct Pressure {
    /// The share of the last ten seconds in which some task was stalled.
    memory: f64,
    processor: f64,
    available: f64,
}

impl Pressure {
    fn now() -> Self {
        let stalled =
            |resource| number_after(&fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?, "avg10=");
        let available =
            memory_kb("MemAvailable:").zip(memory_kb("MemTotal:")).map_or(100.0, |(free, total)| 100.0 * free / total);
        Self { memory: stalled("memory").unwrap_or(0.0), processor: stalled("cpu").unwrap_or(0.0), available }
    }

    fn open_slots(&self, slots: usize) -> usize {
        if self.memory > 10.0 || self.available < 10.0 {
            0
        } else if self.processor > 90.0 {
            slots / 2
        } else {
            slots
        }
    }
}

pub(crate) fn memory_kb(field: &str) -> Option<f64> {
    number_after(&fs::read_to_string("/proc/meminfo").ok()?, field)
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_closes_slots() {
        let open = |memory, processor, available| Pressure { memory, processor, available }.open_slots(8);
        assert_eq!(
            [open(0.0, 50.0, 60.0), open(0.0, 95.0, 60.0), open(20.0, 0.0, 60.0), open(0.0, 0.0, 5.0)],
            [8, 4, 0, 0]
        );
        assert_eq!(number_after("some avg10=12.50 avg60=1.00\nfull avg10=3.00", "avg10="), Some(12.5));
    }

    #[tokio::test]
    async fn processes_share_the_slots_and_a_bounded_queue() {
        let folder = tempfile::tempdir().unwrap();
        let process =
            || Admission::new(&Home::under(folder.path()), &Commands { slots: Some(2), ..Commands::default() });
        let (one, other) = (process(), process());
        let Ok(Entry::Admitted(build)) = one.enter(true) else { panic!("the machine is free") };
        let mut queued: Vec<_> = std::iter::from_fn(|| other.enter(true).ok()).collect();
        assert!(queued.len() == 48 && queued.iter().all(|entry| matches!(entry, Entry::Queued(_))));
        assert!(matches!(other.enter(false), Ok(Entry::Admitted(_))), "a light command waited for a build");
        assert!(one.describe().starts_with("load: 2 of 4 slots in use, 48 queued"));
        let Entry::Queued(place) = queued.remove(0) else { unreachable!() };
        let mut waiting = std::pin::pin!(other.wait(true, place));
        assert!(tokio::time::timeout(20 * RETRY, &mut waiting).await.is_err());
        drop((build, queued));
        assert!(matches!(one.enter(true), Ok(Entry::Queued(_))), "it jumped the queue");
        waiting.await.unwrap();
    }
}

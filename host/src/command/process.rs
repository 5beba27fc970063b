//! One process, from the queue to the end of the last thing that it started.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::spool::Spool;
use super::streams::{End, Streams, Terminal};
use crate::admission::{Entry, Held};
use crate::capability::bindings::wit::process::{Chunk, Command, Phase, Size, Status, Until};
use crate::files;
use crate::launcher::wire::{self, Event};
use crate::policy::Caller;
use crate::server::Server;
use crate::tasks::Holds;

/// A process keeps the first block of its output, and about the last 32 MB.
const BLOCK: u64 = 256 << 10;
const BLOCKS: u64 = 128;
const MAX_NOTES: usize = 20;
const WRITE_TIME: Duration = Duration::from_secs(5);
const STOP_TIME: Duration = Duration::from_secs(10);
/// What the Ctrl-D key sends.
const END_OF_INPUT: u8 = 4;

/// A caller, and the plugin that acts for it.
pub(crate) type Owner = (Arc<Caller>, String);

pub(crate) struct Spec {
    pub command: Command,
    /// The real path of the command's folder.
    pub folder: PathBuf,
}

pub(crate) struct Process {
    pub id: String,
    pub owner: Owner,
    label: String,
    state: watch::Sender<State>,
    input: tokio::sync::Mutex<Option<End>>,
    input_sent: Notify,
    terminal: Mutex<Option<Terminal>>,
    stopping: CancellationToken,
}

struct State {
    phase: Phase,
    /// It and all that it started have ended.
    is_gone: bool,
    /// It was admitted, and the sandbox is being made ready.
    is_starting: bool,
    stopped: Option<String>,
    wants_input: bool,
    began: Instant,
    took: Option<Duration>,
    size: Option<Size>,
    spool: Spool,
    bookmark: u64,
    notes: Vec<String>,
    notes_given: usize,
}

impl State {
    fn end(&mut self, phase: Phase) {
        (self.phase, self.took) = (phase, Some(self.began.elapsed()));
    }
}

fn phase_of(wait_status: i32) -> Phase {
    let status = ExitStatus::from_raw(wait_status);
    status.code().map_or(Phase::Signalled(status.signal().unwrap_or(0)), Phase::Exited)
}

impl Process {
    pub(super) fn start(server: &'static Server, owner: Owner, spec: Spec, entry: Entry) -> Arc<Self> {
        let is_admitted = matches!(entry, Entry::Admitted(_));
        let state = State {
            phase: if is_admitted { Phase::Running } else { Phase::Queued },
            is_gone: false,
            is_starting: is_admitted,
            stopped: None,
            wants_input: false,
            began: Instant::now(),
            took: None,
            size: spec.command.terminal,
            spool: Spool::new(server.home.cache.clone(), BLOCK, BLOCKS),
            bookmark: 0,
            notes: Vec::new(),
            notes_given: 0,
        };
        let process = Arc::new(Self {
            id: files::random_id(),
            owner,
            label: spec.command.label.chars().take(500).collect(),
            state: watch::Sender::new(state),
            input: tokio::sync::Mutex::default(),
            input_sent: Notify::new(),
            terminal: Mutex::default(),
            stopping: CancellationToken::new(),
        });
        server.runtime.workers().spawn(process.clone().live(server, spec, entry));
        process
    }

    async fn live(self: Arc<Self>, server: &'static Server, spec: Spec, entry: Entry) {
        let outcome = self.run(server, spec, entry).await;
        (*self.terminal.lock(), *self.input.lock().await) = (None, None);
        self.state.send_modify(|state| {
            (state.is_gone, state.is_starting, state.wants_input) = (true, false, false);
            match outcome {
                _ if state.took.is_some() => {}
                Ok(Some(status)) => state.end(phase_of(status)),
                Ok(None) => state.end(Phase::Failed("The sandbox ended while the command was running.".into())),
                Err(error) => state.end(Phase::Failed(format!("{error:#}."))),
            }
        });
    }

    async fn run(self: &Arc<Self>, server: &'static Server, mut spec: Spec, entry: Entry) -> Result<Option<i32>> {
        let (commands, &Command { heavy, interactive, timeout_ms, terminal, .. }) = (&server.commands, &spec.command);
        let slots = match entry {
            Entry::Admitted(slots) => slots,
            Entry::Queued(place) => self
                .stopping
                .run_until_cancelled(commands.admission.wait(heavy, place))
                .await
                .context("It was stopped in the queue")??,
        };
        let first_input = std::mem::take(&mut spec.command.input);
        let Streams { input, output, terminal, theirs } =
            terminal.map_or_else(|| Streams::pipes(interactive || !first_input.is_empty()), Streams::terminal)?;
        let (path, closes) =
            (terminal.as_ref().map(|terminal| terminal.path.clone()), !interactive && terminal.is_none());
        let mut our_input = self.input.lock().await;
        (*our_input, *self.terminal.lock()) = (input, terminal);
        self.state.send_modify(|state| (state.phase, state.is_starting) = (Phase::Running, true));
        let process = self.clone();
        let launch = move || {
            let holds = Holds::now(server, &process.owner.0)?;
            let held: Vec<_> =
                server.workspaces.iter().flat_map(|workspace| holds.read_only(&workspace.root)).collect();
            held.iter().for_each(|(_, why)| process.note(why));
            commands.sandbox.launch(server, spec, &held, path, theirs)
        };
        let (control, running) = tokio::task::spawn_blocking(launch).await??;
        control.set_nonblocking(true)?;
        self.quietly(|state| state.began = Instant::now());
        let feed = async move {
            if let Some(input) = &*our_input {
                let _ = input.write_all(&first_input).await;
            }
            our_input.take_if(|_| closes);
            drop(our_input);
            std::future::pending().await
        };
        let timeout = timeout_ms.map(Duration::from_millis);
        let follow = self.follow(server, UnixStream::from_std(control)?, &output, (slots, heavy), timeout);
        let last = tokio::select! { last = follow => last, never = feed => never };
        self.drain(&output);
        // What it left in the workspace is dealt with before anyone hears that it has ended.
        tokio::task::spawn_blocking(move || drop(running)).await?;
        last
    }

    /// Until its last process is gone. Returns its wait status, unless that has been told.
    async fn follow(
        &self,
        server: &'static Server,
        mut control: UnixStream,
        output: &End,
        (slots, heavy): (Held, bool),
        timeout: Option<Duration>,
    ) -> Result<Option<i32>> {
        let (events, mut orders) = control.split();
        let (mut events, mut buffer, mut slots) = (BufReader::new(events).lines(), vec![0; 64 << 10], Some(slots));
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout.unwrap_or(Duration::MAX)));
        let (mut is_open, mut is_stopping, mut last) = (true, false, None);
        loop {
            tokio::select! {
                count = output.read(&mut buffer), if is_open => {
                    is_open = count > 0;
                    self.state.send_modify(|state| state.spool.append(&buffer[..count]));
                    tokio::task::consume_budget().await;
                }
                line = events.next_line() => match line.ok().flatten().map(|line| serde_json::from_str(&line)).transpose()? {
                    None => return Ok(last),
                    Some(Event::Started) => self.state.send_modify(|state| state.is_starting = false),
                    Some(Event::Failed(cause)) => bail!(cause),
                    Some(Event::OverLimit(cause)) => self.begin_stop(&cause),
                    Some(Event::Ended { status, leftovers: false }) => return Ok(Some(status)),
                    // The rest are about to go too.
                    Some(Event::Ended { status, .. }) if self.stopping.is_cancelled() => last = Some(status),
                    Some(Event::Ended { status, leftovers: true }) => {
                        self.drain(output);
                        server.commands.sandbox.inspect(server).await;
                        self.state.send_modify(|state| state.end(phase_of(status)));
                    }
                    Some(Event::Activity { busy, wants_input }) => {
                        slots = if busy { slots.or_else(|| server.commands.admission.resume(heavy)) } else { None };
                        self.drain(output);
                        self.state.send_modify(|state| state.wants_input = wants_input);
                    }
                },
                () = self.input_sent.notified() => drop(orders.write_u8(wire::INPUT_SENT).await),
                () = &mut deadline, if !self.stopping.is_cancelled() => {
                    self.begin_stop(&format!("timed out after {} s", timeout.unwrap_or_default().as_secs_f64()));
                }
                () = self.stopping.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    let _ = orders.write_u8(wire::STOP).await;
                }
            }
        }
    }

    /// Takes what has been written so far. It is bounded, as a leftover process may write without end.
    fn drain(&self, output: &End) {
        let mut buffer = [0; 16 << 10];
        for _ in 0..128 {
            match output.read_ready(&mut buffer) {
                0 => break,
                count => self.state.send_modify(|state| state.spool.append(&buffer[..count])),
            }
        }
    }

    pub(crate) fn begin_stop(&self, why: &str) {
        self.quietly(|state| state.stopped = state.stopped.take().or((!state.is_gone).then(|| why.into())));
        self.stopping.cancel();
    }

    /// Returns whether all of it is gone.
    pub(crate) async fn stop(&self, why: &str) -> bool {
        self.begin_stop(why);
        tokio::time::timeout(STOP_TIME, self.state.subscribe().wait_for(|state| state.is_gone)).await.is_ok()
    }

    pub(crate) async fn wait(&self, Until { written_past, wants_input, with_leftovers, timeout_ms }: Until) {
        let (mut changes, began) = (self.state.subscribe(), Instant::now());
        // Even a call that does not wait should hear if the command could not start.
        let _ = tokio::time::timeout(STOP_TIME, changes.wait_for(|state| !state.is_starting)).await.is_ok();
        let is_due = |state: &State| {
            let has_ended = state.took.is_some() && !with_leftovers;
            state.is_gone
                || has_ended
                || wants_input && state.wants_input
                || written_past.is_some_and(|past| state.spool.written > past)
        };
        let time = Duration::from_millis(timeout_ms.into()).saturating_sub(began.elapsed());
        if !time.is_zero() {
            let _ = tokio::time::timeout(time, changes.wait_for(is_due)).await.is_ok();
        }
    }

    pub(crate) fn status(&self) -> Status {
        let state = self.state.borrow();
        Status {
            id: self.id.clone(),
            label: self.label.clone(),
            phase: state.phase.clone(),
            stopped: state.stopped.clone(),
            leftovers: state.took.is_some() && !state.is_gone,
            wants_input: state.wants_input,
            elapsed_ms: state.took.unwrap_or(state.began.elapsed()).as_millis() as u64,
            terminal: state.size,
            written: state.spool.written,
            bookmark: state.bookmark,
            notes: Vec::new(),
        }
    }

    /// Changes what no one waits for.
    fn quietly<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = T::default();
        self.state.send_if_modified(|state| {
            outcome = change(state);
            false
        });
        outcome
    }

    pub(crate) fn new_notes(&self) -> Vec<String> {
        self.quietly(|state| state.notes[std::mem::replace(&mut state.notes_given, state.notes.len())..].to_vec())
    }

    pub(super) fn note(&self, note: &str) {
        let note = files::one_line(note, 600);
        self.quietly(|state| {
            let is_live = !state.is_gone && !matches!(state.phase, Phase::Queued);
            state
                .notes
                .extend((is_live && state.notes.len() < MAX_NOTES && !state.notes.contains(&note)).then_some(note));
        });
    }

    pub(crate) fn set_bookmark(&self, offset: u64) {
        self.quietly(|state| state.bookmark = offset.min(state.spool.written));
    }

    pub(crate) fn read(&self, offset: u64, max: usize) -> Result<Chunk> {
        let (offset, line, bytes) = self.state.borrow().spool.read(offset, max).context("Its output cannot be read")?;
        Ok(Chunk { offset, line, bytes })
    }

    pub(crate) async fn write(&self, bytes: &[u8], close: bool) -> Result<()> {
        let is_terminal = self.state.borrow().size.is_some();
        let write = async {
            let mut input = self.input.lock().await;
            let Some(end) = &*input else {
                match self.status().phase {
                    Phase::Queued => bail!("It is still queued. Wait for it to start"),
                    Phase::Running => bail!("Its input is closed. Start it with a terminal, or as a background job"),
                    _ => bail!("It has ended, so it takes no input"),
                }
            };
            self.quietly(|state| state.wants_input = false);
            end.write_all(&[bytes, if close && is_terminal { &[END_OF_INPUT] } else { &[] }].concat())
                .await
                .context("It has closed its input")?;
            input.take_if(|_| close && !is_terminal);
            Ok(())
        };
        let written = tokio::time::timeout(WRITE_TIME, write).await;
        self.input_sent.notify_one();
        written.ok().context("It is not reading its input, so only part of that was sent")?
    }

    pub(crate) fn resize(&self, size: Size) -> Result<()> {
        self.terminal.lock().as_ref().context("It has no terminal, or is not running")?.resize(size)?;
        self.quietly(|state| (state.size, state.wants_input) = (Some(size), false));
        self.input_sent.notify_one();
        Ok(())
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.state.borrow().is_gone
    }

    pub(super) fn on_disk(&self) -> u64 {
        self.state.borrow().spool.on_disk()
    }
}

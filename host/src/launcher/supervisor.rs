//! One command's parent. It reports what the command is doing, holds it to its limits, and sees
//! that nothing it started survives a stop or the server's end.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};

use super::processes::{self, Input, Process};
use super::system;
use super::wire::{self, Event, Launch, Setup};

/// Looks come quickly after a start or new input, when a prompt is most likely, and then slow down.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);
/// A command that has used no processor for this long is idle.
const IDLE_AFTER: Duration = Duration::from_millis(400);
const GRACE: Duration = Duration::from_secs(1);

struct Supervisor {
    server: UnixStream,
    launch: Launch,
    child: Pid,
    input: Input,
    /// When politeness ends.
    kill_at: Option<Instant>,
    ticks: u64,
    last_busy: Instant,
    /// At the last look, and as last told.
    was_blocked: bool,
    told: (bool, bool),
}

pub(super) fn run(setup: &Setup, server: UnixStream, input: OwnedFd, output: OwnedFd) -> ! {
    let start = || {
        let (mut launch, _): (Launch, _) = wire::receive(&server)?;
        super::confine(setup, &mut launch).context("The sandbox failed")?;
        system::adopt_orphans();
        let (endings, watched) = (system::child_endings()?, Input::of(&input)?);
        anyhow::Ok((spawn(setup, &launch, input, output)?, launch, watched, endings))
    };
    match start() {
        Err(error) => tell(&server, &Event::Failed(format!("{error:#}"))),
        Ok((child, launch, input, endings)) => {
            tell(&server, &Event::Started);
            let (last_busy, told) = (Instant::now(), (true, false));
            Supervisor { server, launch, child, input, kill_at: None, ticks: 0, last_busy, was_blocked: false, told }
                .watch(&endings);
        }
    }
    system::exit()
}

fn spawn(setup: &Setup, launch: &Launch, input: OwnedFd, output: OwnedFd) -> Result<Pid> {
    std::env::set_current_dir(&launch.folder)
        .with_context(|| format!("The folder {} cannot be entered", launch.folder.display()))?;
    let mut places = std::env::split_paths(&launch.search_path).map(|folder| folder.join(&launch.program));
    let found = if launch.program.contains('/') {
        Some(launch.program.clone().into())
    } else {
        places.find(|path| path.is_absolute() && path.is_file())
    };
    let mut command = Command::new(found.with_context(|| format!("{} is not on the PATH", launch.program))?);
    std::os::unix::process::CommandExt::arg0(&mut command, &launch.program);
    command.args(&launch.arguments).env_clear().envs(launch.variables.iter().cloned());
    command.stdin(input).stderr(output.try_clone()?).stdout(output);
    let (has_terminal, mut last_step) = (launch.terminal.is_some(), super::last_step(setup, launch)?);
    system::before_exec(&mut command, move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(std::io::stdin())?;
        }
        last_step()
    });
    let child = command.spawn().map_err(|error| match error.kind() {
        std::io::ErrorKind::ArgumentListTooLong => {
            anyhow::anyhow!("The command is too long. Put it in a script, or its data on stdin")
        }
        _ => anyhow::anyhow!("{} cannot be started: {error}", launch.program),
    })?;
    Ok(Pid::from_child(&child))
}

fn tell(mut server: &UnixStream, event: &Event) {
    // If the server is gone, the next read says so.
    let _ = serde_json::to_string(event).map(|json| server.write_all((json + "\n").as_bytes()));
}

impl Supervisor {
    fn watch(&mut self, mut endings: &UnixStream) {
        let (mut pause, mut next_look, mut listening) = (FIRST_LOOK, Instant::now() + FIRST_LOOK, true);
        while self.reap() {
            let mut waiting = [PollFd::new(endings, PollFlags::IN), PollFd::new(&self.server, PollFlags::IN)];
            let timeout = next_look.saturating_duration_since(Instant::now()).try_into().ok();
            let _ = poll(&mut waiting[..1 + usize::from(listening)], timeout.as_ref());
            let [ended, told] = waiting.map(|each| !each.revents().is_empty());
            let mut bytes = [0; 256];
            if ended {
                let _ = endings.read(&mut bytes);
            }
            if told {
                match (&self.server).read(&mut bytes) {
                    Ok(0) | Err(_) => (self.kill_at, listening) = (Some(Instant::now()), false),
                    Ok(count) if bytes[..count].contains(&wire::STOP) && self.kill_at.is_none() => {
                        self.kill_at = Some(Instant::now() + GRACE);
                        // An interactive shell ignores the first.
                        let hang_up = self.launch.terminal.as_ref().map(|_| Signal::HUP);
                        [Signal::TERM, Signal::CONT]
                            .into_iter()
                            .chain(hang_up)
                            .for_each(|it| self.signal(&processes::descendants(), it));
                    }
                    Ok(_) => (self.was_blocked, self.told.1) = (false, false),
                }
                (pause, next_look) = (FIRST_LOOK, Instant::now() + FIRST_LOOK);
            } else if Instant::now() >= next_look {
                self.look();
                // A block is confirmed by a second look, which need not wait.
                pause =
                    if self.was_blocked && !self.told.1 { 2 * FIRST_LOOK } else { (pause * 3 / 2).min(SLOWEST_LOOK) };
                next_look = Instant::now() + pause;
            }
        }
    }

    /// Returns whether any process is left.
    fn reap(&self) -> bool {
        let mut ended = None;
        let leftovers = loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.child => ended = Some(status.as_raw()),
                Ok(Some(_)) => {}
                // Where orphans do not come to us, they can still be found by their group.
                Err(_) => {
                    break cfg!(not(target_os = "linux"))
                        && rustix::process::test_kill_process_group(self.child).is_ok();
                }
                Ok(None) => break true,
            }
        };
        if let Some(status) = ended {
            tell(&self.server, &Event::Ended { status, leftovers });
        }
        leftovers
    }

    fn look(&mut self) {
        super::renew(&self.launch);
        let all = processes::descendants();
        let over = if all.len() > self.launch.max_processes {
            Some(format!("it passed the limit of {} processes", self.launch.max_processes))
        } else {
            processes::use_more_than(&all, self.launch.max_memory)
                .then(|| format!("it passed the memory limit of {} MB", self.launch.max_memory >> 20))
        };
        if let Some(over) = over.filter(|_| self.kill_at.is_none()) {
            tell(&self.server, &Event::OverLimit(over));
            self.kill_at = Some(Instant::now());
        }
        if self.kill_at.is_some_and(|at| at <= Instant::now()) {
            return self.signal(&all, Signal::KILL);
        }
        let ticks = all.iter().map(|process| process.ticks).sum();
        // A server that only wakes for its timers uses a tick now and then.
        if std::mem::replace(&mut self.ticks, ticks).abs_diff(ticks) > 1 || all.iter().any(|process| !process.is_asleep)
        {
            self.last_busy = Instant::now();
        }
        let is_blocked =
            all.iter().all(|process| process.is_asleep) && all.iter().any(|process| self.input.blocks(process));
        let wants_input = std::mem::replace(&mut self.was_blocked, is_blocked) && is_blocked;
        let busy = !wants_input && self.last_busy.elapsed() < IDLE_AFTER;
        if std::mem::replace(&mut self.told, (busy, wants_input)) != self.told {
            tell(&self.server, &Event::Activity { busy, wants_input });
        }
    }

    fn signal(&self, all: &[Process], signal: Signal) {
        // As the first process of a namespace we can reach all the others at once, so none can fork away.
        if rustix::process::getpid().is_init() {
            let _ = kill_process_group(Pid::INIT, signal);
        } else {
            let _ = kill_process_group(self.child, signal);
            all.iter().for_each(|process| _ = kill_process(process.pid, signal));
        }
    }
}

//! Runs a task's verification commands, as any other command runs: confined, and under admission.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::Desk;
use super::task::Gate;
use crate::capability::bindings::wit::process::{Command, Phase, Until};
use crate::command::{Process, Spec};
use crate::files::one_line;
use crate::workspace::Place;

/// The bytes of output that are kept: among the gates that failed, or all if none did.
const TAILS: usize = 4000;
const PASSED_TAIL: usize = 200;

pub(super) struct Plan {
    pub commands: Vec<String>,
    pub folder: Place,
    pub timeout_ms: u64,
    pub continue_on_failure: bool,
}

/// What a gate leaves running may serve the next, and ends with the last.
struct Started(Vec<Arc<Process>>);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.iter().for_each(|process| process.begin_stop("its verification is over"));
    }
}

/// An error means that they could not be run, which says nothing about the work.
pub(super) async fn run(desk: &Desk, plan: Plan) -> Result<Vec<Gate>> {
    let (mut started, mut gates) = (Started(Vec::new()), Vec::<Gate>::new());
    for line in &plan.commands {
        let command = Command {
            program: "bash".into(),
            arguments: ["-o", "pipefail", "-c", line].map(String::from).into(),
            folder: String::new(),
            variables: Vec::new(),
            input: Vec::new(),
            interactive: false,
            terminal: None,
            timeout_ms: Some(plan.timeout_ms),
            heavy: true,
            label: line.clone(),
        };
        // No plugin can have this name, so none can reach these processes.
        let (owner, folder) = ((desk.caller.clone(), "(tasks)".into()), plan.folder.absolute());
        let process = desk.server.commands.start(desk.server, owner, Spec { command, folder })?;
        gates.push(outcome(started.0.push_mut(process), line).await?);
        if !plan.continue_on_failure && !gates.iter().all(Gate::passed) {
            break;
        }
    }
    for process in &started.0 {
        process.stop("its verification is over").await;
    }
    let (failed, all) = (gates.iter().filter(|gate| !gate.passed()).count(), gates.len());
    for gate in &mut gates {
        let share = if failed == 0 {
            TAILS / all
        } else if gate.passed() {
            PASSED_TAIL
        } else {
            TAILS / failed
        };
        gate.output = tail(&gate.output, share).into();
    }
    Ok(gates)
}

async fn outcome(process: &Process, line: &str) -> Result<Gate> {
    let (status, exit_code) = loop {
        process
            .wait(Until { written_past: None, wants_input: false, with_leftovers: false, timeout_ms: u32::MAX })
            .await;
        let status = process.status();
        match status.phase {
            Phase::Queued | Phase::Running => {}
            Phase::Failed(cause) => bail!(cause),
            _ if status.stopped.as_deref() == Some(crate::command::SERVER_ENDED) => bail!("The server ended."),
            Phase::Exited(code) => break (status, code),
            Phase::Signalled(signal) => break (status, 128 + signal),
        }
    };
    let (mut offset, mut bytes) = (status.written.saturating_sub(TAILS as u64), Vec::new());
    while offset < status.written
        && let chunk = process.read(offset, TAILS)?
        && !chunk.bytes.is_empty()
    {
        offset = chunk.offset + chunk.bytes.len() as u64;
        bytes.extend(chunk.bytes);
    }
    let mut output = String::from_utf8_lossy(&bytes).trim_end().to_owned();
    output.extend(process.new_notes().iter().map(|note| format!("\n[{note}]")));
    Ok(Gate { command: one_line(line, 120), exit_code, stopped: status.stopped, took_ms: status.elapsed_ms, output })
}

/// The end of a text, in at most `room` bytes of JSON.
fn tail(text: &str, room: usize) -> &str {
    let mut size = 0;
    let too_far = text.char_indices().rev().find(|&(_, letter)| {
        size += match letter {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => letter.len_utf8(),
        };
        size > room
    });
    too_far.map_or(text, |(at, letter)| &text[at + letter.len_utf8()..])
}

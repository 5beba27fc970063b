//! Words a process's state: a first line, the sandbox's notes, then the output.

use mitten_sdk::process::{self, Phase, Process, Status};
use mitten_sdk::{Error, Output, Result, host};

use crate::screen;
use crate::view::{Text, View};
use crate::wait::Waited;

/// Room for the first line and the notes about what was cut.
const FRAME: usize = 800;

const SANDBOX_HINT: &str = "\n[Commands cannot write outside the workspace, nor change, move or delete a hidden or \
    protected file (.env, *.pem, .git/config, .vscode/settings.json) or a folder above one. If that is what failed, the \
    step may be half done whatever the exit code: check, and ask the user to do it.]";

pub(crate) fn of(process: &Process, Waited { status, unmatched }: Waited, view: &View) -> Result<Output> {
    if let Phase::Failed(cause) = status.phase {
        return Err(Error::new(cause));
    }
    let mut text = headline(&status);
    text.extend(unmatched.then_some("\n[The output has not matched wait_for.]"));
    text.extend(status.notes.iter().map(|note| format!("\n[{note}]")));
    let failed = status.stopped.is_some() || status.has_ended() && !matches!(status.phase, Phase::Exited(0));
    let budget = host::output_budget().saturating_sub(FRAME + text.len()).max(FRAME);
    let output = Text { source: process, id: &status.id, written: status.written, budget };
    let wants_screen = matches!(view, View::Screen) || matches!(view, View::Since(_)) && !status.has_ended();
    let screen = status
        .terminal
        .filter(|_| wants_screen)
        .map(|size| screen::render(process, status.written, size))
        .transpose()?;
    let body = match (view, screen) {
        (View::Screen, None) => return Err(Error::new("It has no terminal, so no screen. Start it with pty=true.")),
        (View::Screen, Some(screen)) => screen.text,
        (_, Some(screen)) if screen.is_full_screen => screen.text,
        // A pipe into `tail` hides the exit code, but not the failures.
        (View::Since(from), _) => output.since(*from, failed || status.has_ended() && status.label.contains('|'))?,
        (View::Page { byte, line, filter }, _) => output.page(*byte, *line, filter.as_ref())?,
    };
    if !matches!(view, View::Page { .. }) {
        process.set_bookmark(status.written)?;
    }
    if ["Device or resource busy", "Read-only file system", "EBUSY", "EROFS"]
        .iter()
        .any(|refusal| body.contains(refusal))
    {
        text += SANDBOX_HINT;
    }
    if !body.is_empty() {
        text.extend(["\n", &body]);
    }
    Ok(Output { is_error: failed || unmatched && status.has_ended(), ..text.into() })
}

pub(crate) fn list() -> Result<String> {
    let line = |status: &Status| {
        let label = status.label.lines().next().unwrap_or_default();
        format!("{}: {}", headline(status), &label[..label.floor_char_boundary(80)])
    };
    let lines: Vec<_> = process::all()?.iter().rev().map(line).collect();
    Ok(if lines.is_empty() { "No processes.".into() } else { lines.join("\n") })
}

fn headline(Status { id, phase, stopped, leftovers, wants_input, elapsed_ms, .. }: &Status) -> String {
    let mut facts = vec![format!("{:.1} s", *elapsed_ms as f64 / 1000.0)];
    facts.extend(stopped.clone());
    facts.extend(leftovers.then(|| "what it started is still running".into()));
    facts.extend(wants_input.then(|| "waiting for input".into()));
    match phase {
        Phase::Queued => format!("running id={id} (queued: it starts when the machine has room)"),
        Phase::Running => format!("running id={id} ({})", facts.join(", ")),
        Phase::Exited(code) => format!("exit {code} id={id} ({})", facts.join(", ")),
        Phase::Signalled(signal) => format!("exit {} id={id} ({}, by signal {signal})", 128 + signal, facts.join(", ")),
        Phase::Failed(_) => format!("never started id={id}"),
    }
}

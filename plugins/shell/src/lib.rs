//! mitten's command tools. The host runs the processes; this plugin waits on them and words their output.

mod failures;
mod lines;
mod report;
mod screen;
mod view;
mod wait;
mod weight;

use mitten_sdk::process::{Command, Process, Size};
use mitten_sdk::{Error, Output, Result, Value, bail, json, param, plugin};

use crate::view::View;
use crate::wait::Wait;

const TERMINAL: Size = Size { rows: 30, columns: 120 };

#[param]
#[derive(PartialEq)]
enum Action {
    Read,
    Write,
    Resize,
    Stop,
    List,
}

#[plugin]
mod tools {
    /// Run a bash command in a sandbox that can write only to the workspace. Returns "exit N" and
    /// the output, failures first; or "running id=ID" if it is still going, for the process tool.
    /// Each call is a new shell. A server that it starts is reachable on localhost.
    #[tool(open_world)]
    fn run(
        command: String,
        /// A folder in the workspace.
        cwd: Option<String>,
        /// Extra variables.
        env: Option<json::Map<String, Value>>,
        stdin: Option<String>,
        /// Give it a terminal, for interactive programs.
        pty: Option<bool>,
        /// Kill it after this long. Default: never.
        timeout_s: Option<f64>,
        /// Default and most: 45. 0 starts a background job, with stdin left open.
        wait_s: Option<f64>,
        /// Return once the output matches this regex.
        wait_for: Option<String>,
    ) -> Result<Output> {
        if command.trim().is_empty() {
            bail!("The command is empty.");
        }
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let wait = Wait::new(wait_s.unwrap_or(wait::LONGEST), wait_for.as_deref())?;
        let process = Command {
            folder: cwd.unwrap_or_default(),
            variables: env.into_iter().flatten().map(|(name, value)| (name, text(value))).collect(),
            interactive: wait_s == Some(0.0) && stdin.as_ref().is_none_or(String::is_empty),
            input: stdin.unwrap_or_default().into(),
            terminal: (pty == Some(true)).then_some(TERMINAL),
            timeout_ms: timeout_s.filter(|&seconds| seconds > 0.0).map(|seconds| (seconds * 1000.0) as u64),
            heavy: weight::is_heavy(&command),
            label: command.clone(),
            ..Command::new("bash", &["-c", &command])
        }
        .start()?;
        report::of(&process, wait.on(&process, 0, false)?, &View::Since(0))
    }

    /// Follow or steer what run started. read and write return the output that is new since the
    /// last call. A full-screen program is shown as its screen.
    #[tool(open_world)]
    fn process(
        action: Action,
        id: Option<String>,
        /// For write, as typed: end a line with \n. Ctrl-C is \u0003, Escape \u001b.
        input: Option<String>,
        /// For write: then close its input.
        eof: Option<bool>,
        /// Wait until the new output matches this regex.
        wait_for: Option<String>,
        /// Wait this long (at most 45) for it to end or to need input.
        wait_s: Option<f64>,
        /// Show only the lines, of all its output, that match this regex.
        grep: Option<String>,
        /// Page through its output from this line.
        from_line: Option<u64>,
        /// Continues a long line that was cut.
        from_byte: Option<u64>,
        /// Show the terminal as a screen.
        screen: Option<bool>,
        /// For resize.
        rows: Option<u16>,
        cols: Option<u16>,
    ) -> Result<Output> {
        if action == Action::List {
            return report::list().map(Output::from);
        }
        let process =
            Process(id.filter(|id| !id.is_empty()).ok_or(Error::new("Give the id. action=list shows them."))?);
        let chosen = View::choose(grep.as_deref(), from_line, from_byte, screen == Some(true))?;
        let wait_for = wait_for.filter(|pattern| !pattern.is_empty());
        let usual = match (&wait_for, &action) {
            (Some(_), _) => wait::LONGEST,
            (None, Action::Write | Action::Resize) => wait::FOR_A_REPLY,
            (None, _) => 0.0,
        };
        let wait = Wait::new(wait_s.unwrap_or(usual), wait_for.as_deref())?;
        let before = wait::now(&process)?;
        match (&action, input) {
            (Action::Write, None) if eof != Some(true) => bail!("write needs input, or eof."),
            (Action::Write, input) => {
                let input = input.unwrap_or_default();
                // The Enter key sends a carriage return.
                let keys =
                    if before.terminal.is_some() { input.replace("\r\n", "\r").replace('\n', "\r") } else { input };
                process.write(keys.as_bytes(), eof == Some(true))?;
            }
            (Action::Resize, _) if rows.is_none() && cols.is_none() => bail!("resize needs rows or cols."),
            (Action::Resize, _) => {
                let size = before.terminal.unwrap_or(TERMINAL);
                process.resize(Size { rows: rows.unwrap_or(size.rows), columns: cols.unwrap_or(size.columns) })?;
            }
            (Action::Stop, _) => process.stop()?,
            (Action::Read | Action::List, _) => {}
        }
        let mut waited = wait.on(&process, before.bookmark, before.has_ended())?;
        waited.status.notes.splice(..0, before.notes);
        // With nothing new to come, a second read gives the whole output again.
        let is_over = before.bookmark == waited.status.written && waited.status.has_ended() && !waited.status.leftovers;
        let new = View::Since(if is_over && action == Action::Read { 0 } else { before.bookmark });
        let mut output = report::of(&process, waited, &chosen.unwrap_or(new))?;
        output.is_error &= action != Action::Stop;
        Ok(output)
    }
}

//! Runs programs in the command sandbox. Needs the `process` capability, which names them.

use crate::bindings::mitten::plugin::process as raw;
use crate::{Error, Result};

pub use raw::{Chunk, Command, Phase, Size, Status, Until};

/// A process of this plugin and this caller, by its id.
pub struct Process(pub String);

impl Command {
    /// A program with no input, run in the default workspace.
    pub fn new(program: &str, arguments: &[&str]) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            folder: String::new(),
            variables: Vec::new(),
            input: Vec::new(),
            interactive: false,
            terminal: None,
            timeout_ms: None,
            heavy: false,
            label: program.into(),
        }
    }

    /// Starts it, or queues it if the machine is busy.
    pub fn start(&self) -> Result<Process> {
        raw::start(self).map(Process).map_err(Error::new)
    }
}

impl Status {
    /// Whether the program itself has ended, or never began.
    pub fn has_ended(&self) -> bool {
        !matches!(self.phase, Phase::Queued | Phase::Running)
    }
}

impl Process {
    /// Waits for its end, or for what `until` names.
    pub fn wait(&self, until: Until) -> Result<Status> {
        raw::wait(&self.0, until).map_err(Error::new)
    }

    /// Up to `max` bytes of its output.
    pub fn read(&self, offset: u64, max: u32) -> Result<Chunk> {
        raw::read(&self.0, offset, max).map_err(Error::new)
    }

    /// Remembers a place in the output for a later call.
    pub fn set_bookmark(&self, offset: u64) -> Result<()> {
        raw::set_bookmark(&self.0, offset).map_err(Error::new)
    }

    /// Writes to its input, and with `close` then ends it.
    pub fn write(&self, bytes: &[u8], close: bool) -> Result<()> {
        raw::write(&self.0, bytes, close).map_err(Error::new)
    }

    /// Resizes its terminal.
    pub fn resize(&self, size: Size) -> Result<()> {
        raw::resize(&self.0, size).map_err(Error::new)
    }

    /// Ends it and all that it started.
    pub fn stop(&self) -> Result<()> {
        raw::stop(&self.0).map_err(Error::new)
    }
}

/// Every process of this plugin and this caller, oldest first.
pub fn all() -> Result<Vec<Status>> {
    raw::all().map_err(Error::new)
}

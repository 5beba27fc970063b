//! `mitten log`.

use anyhow::Result;
use clap::Args;

use super::print;
use crate::audit_log::Entry;
use crate::server::Server;

#[derive(Args)]
pub(super) struct Log {
    /// Only tools whose name starts with this, such as a plugin's name.
    tool: Option<String>,
    /// Only calls that were denied something.
    #[arg(long)]
    denied: bool,
    /// How many of the latest to show.
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// One JSON object a line.
    #[arg(long)]
    json: bool,
}

impl Log {
    pub(super) fn run(self, server: &Server) -> Result<()> {
        let mut entries = server.log.read()?;
        entries.retain(|entry| {
            entry.tool.starts_with(self.tool.as_deref().unwrap_or_default())
                && !(self.denied && entry.trail.denied.is_empty())
        });
        for entry in &entries[entries.len().saturating_sub(self.limit)..] {
            print(&if self.json { serde_json::to_string(entry)? } else { line(entry) })?;
        }
        Ok(())
    }
}

fn line(Entry { time_ms, caller, tool, via, outcome, took_ms, trail, .. }: &Entry<'_>) -> String {
    let time = jiff::Timestamp::from_second((time_ms / 1000).cast_signed()).unwrap_or_default();
    let via = via.as_ref().map(|plugin| format!(" via {plugin}")).unwrap_or_default();
    let denied: String = trail.denied.iter().map(|why| format!("\n    denied: {why}")).collect();
    format!("{time}  {caller}{via}  {tool}  {outcome}  {took_ms} ms  {}{denied}", trail.used.join(" "))
}

//! `host`: log, progress and settings.

use std::time::{Duration, Instant};

use super::bindings::wit::host::{Host, Level};
use crate::files::one_line;
use crate::runtime::Guest;
use crate::tools::line::{Message, Progress};

const MAX_LOG_LINES: u32 = 100;
const MAX_UPDATES: u32 = 100;
const FREE_REPORTS: u32 = 10;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// What one call has said so far, so that it cannot flood the log or the client.
#[derive(Default)]
pub(crate) struct Reports {
    log_lines: u32,
    progress_reports: u32,
    updates: u32,
    has_changed_catalogue: bool,
    last_progress: Option<(f64, Instant)>,
}

impl Host for Guest {
    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        if self.scope.reports.log_lines < MAX_LOG_LINES {
            self.scope.reports.log_lines += 1;
            let (plugin, message) = (&self.scope.authority.granted.name, one_line(&message, 2000));
            match level {
                Level::Debug => tracing::debug!("{plugin}: {message}"),
                Level::Info => tracing::info!("{plugin}: {message}"),
                Level::Warn => tracing::warn!("{plugin}: {message}"),
                Level::Error => tracing::error!("{plugin}: {message}"),
            }
            if self.scope.call.line.abilities.log.is_some_and(|least| level as u8 >= least as u8) {
                self.scope.call.line.send(Message::Log { level, plugin: plugin.clone(), text: message });
            }
        }
        Ok(())
    }

    fn progress(&mut self, done: f64, total: Option<f64>, message: Option<String>) -> wasmtime::Result<()> {
        let (call, reports) = (&self.scope.call, &mut self.scope.reports);
        let is_free = reports.progress_reports < FREE_REPORTS;
        // MCP wants each report to be further on than the last.
        let is_due =
            reports.last_progress.is_none_or(|(last, at)| done > last && (is_free || at.elapsed() >= REPORT_INTERVAL));
        if call.reports_progress && is_due && done.is_finite() {
            (reports.progress_reports, reports.last_progress) =
                (reports.progress_reports + 1, Some((done, Instant::now())));
            let (total, message) = (total.filter(|total| total.is_finite()), message.map(|text| one_line(&text, 500)));
            call.line.send(Message::Progress(Progress { done, total, message }));
        }
        Ok(())
    }

    fn settings(&mut self) -> wasmtime::Result<String> {
        Ok(self.scope.settings.to_string())
    }

    fn output_budget(&mut self) -> wasmtime::Result<u32> {
        Ok(self.scope.call.server.settings.output_budget() as u32)
    }

    fn resource_updated(&mut self, uri: String) -> wasmtime::Result<()> {
        self.scope.reports.updates += 1;
        if self.scope.reports.updates <= MAX_UPDATES && self.scope.authority.granted.owns(&uri) {
            let _ = self.scope.call.server.registry.updates.send(uri);
        }
        Ok(())
    }

    fn catalogue_changed(&mut self) -> wasmtime::Result<()> {
        let (server, authority) = (self.scope.call.server, &self.scope.authority);
        // A catalogue that asked for the next would never rest.
        if authority.mode.is_some() && !std::mem::replace(&mut self.scope.reports.has_changed_catalogue, true) {
            server.registry.ask_again(server, &authority.granted.name);
        }
        Ok(())
    }
}

//! `host`: log, progress and settings.

use std::time::{Duration, Instant};

use super::bindings::wit::host::{Host, Level};
use crate::files::one_line;
use crate::runtime::Guest;
use crate::tools::Progress;

const MAX_LOG_LINES: u32 = 100;
const FREE_REPORTS: u32 = 10;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// What one call has said so far, so that it cannot flood the log or the client.
#[derive(Default)]
pub(crate) struct Reports {
    log_lines: u32,
    progress_reports: u32,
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
        }
        Ok(())
    }

    fn progress(&mut self, done: f64, total: Option<f64>, message: Option<String>) -> wasmtime::Result<()> {
        let (Some(listener), reports) = (&self.scope.call.progress, &mut self.scope.reports) else { return Ok(()) };
        let is_free = reports.progress_reports < FREE_REPORTS;
        // MCP wants each report to be further on than the last.
        let is_due =
            reports.last_progress.is_none_or(|(last, at)| done > last && (is_free || at.elapsed() >= REPORT_INTERVAL));
        if is_due && done.is_finite() {
            (reports.progress_reports, reports.last_progress) =
                (reports.progress_reports + 1, Some((done, Instant::now())));
            let (total, message) = (total.filter(|total| total.is_finite()), message.map(|text| one_line(&text, 500)));
            let _ = listener.try_send(Progress { done, total, message });
        }
        Ok(())
    }

    fn settings(&mut self) -> wasmtime::Result<String> {
        Ok(self.scope.settings.to_string())
    }

    fn output_budget(&mut self) -> wasmtime::Result<u32> {
        Ok(self.scope.call.server.settings.output_budget() as u32)
    }
}

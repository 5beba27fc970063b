//! `mitten tools` and `mitten call`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use super::print;
use crate::mcp;
use crate::policy::Caller;
use crate::server::Server;
use crate::tools::{self, Arguments, Content, Progress};

#[derive(Args)]
pub(super) struct List {
    /// Also those that are reached only through capability_call.
    #[arg(long)]
    all: bool,
    /// As MCP lists them.
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) async fn run(self, server: &'static Server) -> Result<ExitCode> {
        let (catalogue, mode) = (server.registry.refresh(server).await, server.settings.mode);
        let tools: Vec<_> = match self.all {
            true => catalogue.tools.iter().filter(|tool| tool.suits(mode)).collect(),
            false => catalogue.listed(&server.settings, mode).collect(),
        };
        if self.json {
            print(&serde_json::to_string_pretty(&tools.iter().map(|tool| &tool.spec).collect::<Vec<_>>())?)?;
        } else {
            let width = tools.iter().map(|tool| tool.name.len()).max().unwrap_or(0);
            print(&tools.iter().map(|tool| format!("{:width$}  {}\n", tool.name, tool.summary())).collect::<String>())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub(super) struct Call {
    tool: String,
    /// Arguments. A list or an object is written as JSON.
    #[arg(value_name = "KEY=VALUE")]
    pairs: Vec<String>,
    /// Arguments as one JSON object, or - to read it from stdin.
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// Print the result as MCP returns it, images included.
    #[arg(long)]
    json: bool,
    /// Do not cut a long result.
    #[arg(long)]
    full: bool,
}

impl Call {
    pub(super) async fn run(self, server: &'static Server) -> Result<ExitCode> {
        let mut call = tools::Call::new(server, Caller::local(server.settings.mode));
        let (sender, reports) = tokio::sync::mpsc::channel(32);
        (call.progress, call.is_patient) = (Some(sender), true);
        let running = tools::dispatch(call, self.tool.clone(), self.arguments()?);
        let mut output = with_progress(running, reports).await;
        if !self.full {
            output = tools::cut(output, tools::budget(server, &self.tool), |_| "--full".into()).0;
        }
        let code = ExitCode::from(u8::from(output.is_error));
        if self.json {
            return print(&serde_json::to_string(&mcp::result(output))?).map(|()| code);
        }
        for content in output.content {
            match content {
                Content::Text(text) => print(&text)?,
                Content::Media(media) => {
                    print(&format!("[{}, {} bytes: --json prints it]", media.mime_type, media.bytes.len()))?
                }
            }
        }
        Ok(code)
    }

    fn arguments(&self) -> Result<Arguments> {
        let json = match self.args.as_deref() {
            Some("-") => io::read_to_string(io::stdin())?,
            other => other.unwrap_or("{}").into(),
        };
        let mut arguments: Arguments =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).context("--args must be a JSON object")?;
        for pair in &self.pairs {
            let (key, value) = pair.split_once('=').with_context(|| format!("`{pair}` is not KEY=VALUE"))?;
            anyhow::ensure!(arguments.insert(key.into(), value.into()).is_none(), "`{key}` is given twice");
        }
        Ok(arguments)
    }
}

/// On a terminal, shows how long work is getting on.
async fn with_progress<T>(work: impl Future<Output = T>, mut reports: tokio::sync::mpsc::Receiver<Progress>) -> T {
    const CLEAR: &str = "\r\x1b[K";
    if !io::stderr().is_terminal() {
        return work.await;
    }
    let show = async {
        tokio::time::sleep(Duration::from_millis(400)).await;
        eprint!("Working…");
        while let Some(Progress { done, total, message }) = reports.recv().await {
            let total = total.map(|total| format!(" of {total}")).unwrap_or_default();
            eprint!("{CLEAR}{}: {done}{total}", message.as_deref().unwrap_or("Working"));
        }
        std::future::pending().await
    };
    let outcome = tokio::select! { outcome = work => outcome, never = show => never };
    eprint!("{CLEAR}");
    outcome
}

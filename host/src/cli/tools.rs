//! `mitten tools` and `mitten call`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::{confirm, print};
use crate::capability::bindings::wit::types::{Body, Document};
use crate::files::printable;
use crate::mcp;
use crate::policy::Caller;
use crate::server::Server;
use crate::tools::line::{Abilities, Asked, Line, Message, Progress, Question};
use crate::tools::{self, Arguments, Content};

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
            false => catalogue.listed(server.settings, mode).collect(),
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
        let at_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
        let answers = at_terminal.then_some(Asked::Elicitation).into_iter().collect();
        let line = Arc::new(Line::new(Abilities { progress: true, log: None, answers, is_patient: true }));
        let call = tools::Call::on_line(server, Caller::local(server.settings.mode), line.clone());
        let mut output = attend(tools::dispatch(call, self.tool.clone(), self.arguments()?), &line).await;
        if !self.full {
            output = tools::cut(output, tools::budget(server, &self.tool), |_| "--full".into()).0;
        }
        let code = ExitCode::from(u8::from(output.is_error));
        if self.json {
            return print(&serde_json::to_string(&mcp::content::of_tool(output))?).map(|()| code);
        }
        for content in output.content {
            match content {
                Content::Text(text) | Content::Document(Document { body: Body::Text(text), .. }) => print(&text)?,
                Content::Document(document) => print(&format!("[{}: --json prints it]", document.mime_type))?,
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

/// Puts the call's questions to the user, and on a terminal shows how long work is getting on.
async fn attend<T>(work: impl Future<Output = T>, line: &Line) -> T {
    const QUIET: Duration = Duration::from_millis(400);
    let (is_terminal, began) = (io::stderr().is_terminal(), Instant::now());
    let show = |text: &str| _ = is_terminal.then(|| eprint!("\r\x1b[K{text}"));
    let attend = async {
        let mut next = tokio::time::timeout(QUIET, line.next()).await.inspect_err(|_| show("Working…")).ok();
        loop {
            match next {
                Some(Message::Progress(Progress { done, total, message })) if began.elapsed() > QUIET => {
                    let total = total.map(|total| format!(" of {total}")).unwrap_or_default();
                    show(&format!("{}: {done}{total}", message.as_deref().unwrap_or("Working")));
                }
                Some(Message::Question(question)) => {
                    show("");
                    let _ = tokio::task::spawn_blocking(|| put(question)).await;
                }
                Some(Message::Stalled(why)) => eprint!("{why}"),
                _ => {}
            }
            next = Some(line.next().await);
        }
    };
    let outcome = tokio::select! { outcome = work => outcome, never = attend => never };
    show("");
    outcome
}

/// Only a question of yes or no can be answered here.
fn put(Question { requests, reply }: Question) -> Option<()> {
    let answer = |(key, (_, params)): (String, (_, serde_json::Value))| {
        let (field, _) = params["requestedSchema"]["properties"]
            .as_object()
            .filter(|all| all.len() == 1)?
            .iter()
            .find(|(_, it)| it["type"] == "boolean")?;
        eprintln!("{}", printable(params["message"].as_str()?));
        Some((key, json!({ "action": "accept", "content": { field: confirm("Yes?").ok()? } })))
    };
    reply.send(requests.into_iter().map(answer).collect::<Option<_>>()?).ok()
}

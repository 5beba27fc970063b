//! The path of every call, from any transport: find the tool, check the arguments, run it, and fit
//! the result to the budget.

mod arguments;
mod host;
pub(crate) mod line;
mod results;
mod running;
mod schema;
mod template;
mod tool;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Map, Value};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::host::host_tools;
use self::line::Line;
pub(crate) use self::results::{Results, cut};
pub(crate) use self::running::Running;
use self::tool::Runner;
pub(crate) use self::tool::{Offer, Tool};
use crate::audit_log::{Entry, Trail};
use crate::capability::bindings::wit::types::{Body, Document};
pub(crate) use crate::capability::bindings::wit::types::{Content, Output};
use crate::files::one_line;
use crate::policy::{Caller, Manifest};
use crate::registry::Catalogue;
use crate::server::Server;
use crate::settings::strict::nearest;

pub(crate) const MAX_BATCH: usize = 100;
const PARALLEL_CALLS: usize = 8;
const MAX_DEPTH: usize = 6;
/// Several clients give up at 60 s.
pub(crate) const PATIENCE: Duration = Duration::from_secs(48);
const MAX_BUDGET: usize = 30_000;

pub(crate) type Arguments = Map<String, Value>;

/// Who is calling, and by which route.
#[derive(Clone)]
pub(crate) struct Call {
    pub server: &'static Server,
    pub caller: Arc<Caller>,
    pub line: Arc<Line>,
    pub reports_progress: bool,
    pub trail: Arc<Trail>,
    /// The plugins whose calls led to this one, the latest last.
    via: Vec<Arc<Manifest>>,
    depth: usize,
}

impl Call {
    pub(crate) fn new(server: &'static Server, caller: Arc<Caller>) -> Self {
        Self::on_line(server, caller, Arc::default())
    }

    pub(crate) fn on_line(server: &'static Server, caller: Arc<Caller>, line: Arc<Line>) -> Self {
        Self {
            server,
            caller,
            reports_progress: line.abilities.progress,
            line,
            trail: Arc::default(),
            via: Vec::new(),
            depth: 0,
        }
    }

    /// Whether it may take as long as it needs. A plugin that makes a call has a time limit.
    pub(crate) fn is_patient(&self) -> bool {
        self.line.abilities.is_patient && self.via.is_empty()
    }

    /// The same caller's call, as made by a plugin. It reaches only the tools that the manifest names.
    pub(crate) fn through(&self, plugin: Arc<Manifest>) -> Self {
        let mut call = Self { reports_progress: false, ..self.clone() };
        call.via.push(plugin);
        call
    }
}

impl Content {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Document(Document { body: Body::Text(text), .. }) => Some(text),
            _ => None,
        }
    }
}

impl Output {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Content::Text(text.into())], is_error: false }
    }

    pub(crate) fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Its blocks of text, without the media.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.content.iter().filter_map(Content::text)
    }
}

/// Task tools answer in JSON, which is of no use in part.
pub(crate) fn budget(server: &Server, tool: &str) -> usize {
    if tool.starts_with("task_") { MAX_BUDGET } else { server.settings.output_budget() }
}

pub(crate) enum Begun {
    Done(Output),
    Running(Arc<Running>),
}

/// Starts a client's call. `is_for_model`: its output must fit the budget.
pub(crate) async fn begin(call: Call, name: String, arguments: Arguments, is_for_model: bool) -> Begun {
    let (server, caller, line) = (call.server, call.caller.clone(), call.line.clone());
    let (budget, open) = (budget(server, &name), line.close_with());
    let finish = move |mut output: Output| {
        drop(open);
        if !is_for_model {
            return output;
        }
        let notices = std::mem::take(&mut *server.notices.lock());
        if !notices.is_empty() {
            output.content.push(Content::Text(format!("[{}]", one_line(&notices.join(" "), 1500))));
        }
        server.results.fit(&caller, output, budget)
    };
    let mut running = dispatch(call, name, arguments);
    // Most calls end within microseconds, and a change of thread would double their cost. One that
    // has to wait, or is still running at the next tick, moves to the workers.
    match futures_util::poll!(&mut running) {
        Poll::Ready(output) => Begun::Done(finish(output)),
        Poll::Pending => Begun::Running(Running::new(
            AbortOnDropHandle::new(server.runtime.workers().spawn(running.map(finish))),
            line,
        )),
    }
}

/// Runs a tool to its end, and returns all that it said.
pub(crate) fn dispatch(mut call: Call, name: String, arguments: Arguments) -> BoxFuture<'static, Output> {
    if call.depth > 0 {
        call.trail = Arc::default();
    }
    let record = Record { call: call.clone(), tool: one_line(&name, 48), began: Instant::now(), outcome: "cancelled" };
    let run = async move {
        call.depth += 1;
        if call.depth > MAX_DEPTH {
            return Err(format!("Calls are nested more than {MAX_DEPTH} deep."));
        }
        if let Some(plugin) = call.via.last().filter(|plugin| !plugin.may_call(&name)) {
            let refusal = format!("The plugin {} has no grant to call {}.", plugin.name, one_line(&name, 60));
            call.trail.denied(&refusal);
            return Err(refusal);
        }
        let server = call.server;
        let tool = server.registry.find(server, &name).await.map_err(|catalogue| unknown(&catalogue, &call, &name))?;
        let arguments = arguments::coerce(&tool.schema, arguments).map_err(|problem| format!("{name}: {problem}"))?;
        match &tool.runner {
            Runner::Host(run) => Ok(run(call, arguments).await),
            Runner::Task(_) if !tool.suits(call.caller.mode) => {
                let refusal = format!(
                    "In {} mode {name} cannot be used. Only the user can change that, with `--mode build`.",
                    call.caller.mode
                );
                call.trail.denied(&refusal);
                Err(refusal)
            }
            Runner::Task(name) => Ok(Box::pin(crate::tasks::tools::call(name, call, arguments)).await),
            // It would wait for an instance that is waiting for it.
            Runner::Plugin(plugin, _) if call.via.iter().any(|earlier| earlier.name == plugin.manifest.name) => {
                Err(format!("The plugin {} cannot be called from within its own call.", plugin.manifest.name))
            }
            Runner::Plugin(plugin, own_name) => {
                Ok(server.runtime.call(plugin, call, own_name, &Value::Object(arguments).to_string()).await)
            }
        }
    };
    run.map(|result| record.end(result.unwrap_or_else(Output::error))).boxed()
}

/// Puts a call in the audit log when it is dropped, so that a cancelled one is there too.
struct Record {
    call: Call,
    tool: String,
    began: Instant,
    outcome: &'static str,
}

impl Record {
    fn end(mut self, output: Output) -> Output {
        self.outcome = if output.is_error { "error" } else { "ok" };
        output
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (Call { server, caller, via, trail, .. }, mut entry) = (&self.call, Entry::default());
        (entry.caller, entry.tool, entry.outcome) =
            (caller.name.as_str().into(), self.tool.as_str().into(), self.outcome.into());
        entry.via = via.last().map(|plugin| plugin.name.as_str().into());
        (entry.took_ms, entry.trail) = (self.began.elapsed().as_millis() as u64, trail.take());
        server.log.record(server, entry);
    }
}

/// Runs several calls on the workers, a few at a time, and answers in their order.
pub(crate) async fn in_parallel<T: Future<Output = Output> + Send + 'static>(
    server: &'static Server,
    calls: Vec<T>,
) -> Vec<Output> {
    let start = |call| AbortOnDropHandle::new(server.runtime.workers().spawn(call)).map(results::joined);
    stream::iter(calls).map(start).buffered(PARALLEL_CALLS).collect().boxed().await
}

fn unknown(catalogue: &Catalogue, call: &Call, name: &str) -> String {
    let mut held = catalogue.plugins.iter().filter(|entry| entry.held);
    if let Some(entry) = held.find(|entry| name.starts_with(&format!("{}_", entry.plugin.manifest.name))) {
        return entry.held_notice();
    }
    let usable = catalogue.tools.iter().filter(|tool| tool.suits(call.caller.mode));
    let closest = nearest(name, usable.map(|tool| tool.name.as_str())).unwrap_or_default();
    let problems: String = catalogue.problems.iter().take(5).map(|problem| format!("\n{problem}")).collect();
    format!(
        "There is no tool {}. The nearest is {closest}; capability_list shows them all.{problems}",
        one_line(name, 60)
    )
}

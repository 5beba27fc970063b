//! The few tools that live in the host, because they are about other tools.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::results::text_size;
use super::tool::Runner;
use super::{Arguments, Call, Content, MAX_BATCH, Output, PATIENCE, Tool, dispatch, in_parallel};
use crate::files::one_line;
use crate::settings::Limits;

/// How many tools a search describes in full.
const DESCRIBED: usize = 8;

pub(crate) fn host_tools() -> impl Iterator<Item = Arc<Tool>> {
    static TASK_SPECS: LazyLock<Vec<Value>> =
        LazyLock::new(|| serde_json::from_str(crate::tasks::tools::SPECS).expect("it is JSON"));
    static TOOLS: LazyLock<Vec<Arc<Tool>>> = LazyLock::new(|| {
        let (string, flag, object) =
            (json!({ "type": "string" }), json!({ "type": "boolean" }), json!({ "type": "object" }));
        let one_call = json!({ "properties": { "tool": string, "args": object }, "required": ["tool"] });
        let reads = json!({ "readOnlyHint": true, "openWorldHint": false });
        let tools: [(_, Value, fn(_, _) -> _); 5] = [
            (
                "batch",
                json!({
                    "description": "Run up to 100 tool calls in one request, in order unless parallel is set.",
                    "inputSchema": { "properties": { "calls": { "items": one_call }, "parallel": flag, "stop_on_error": flag }, "required": ["calls"] },
                }),
                |call, arguments| batch(call, arguments).boxed(),
            ),
            (
                "capability_list",
                json!({
                    "description": "Find tools, also those that are not listed or were just added. With a query, shows the arguments of those that match.",
                    "inputSchema": { "properties": { "query": string } },
                    "annotations": reads,
                }),
                |call, arguments| list(call, arguments).boxed(),
            ),
            (
                "capability_call",
                json!({ "description": "Call any tool that capability_list shows.", "inputSchema": one_call }),
                |call, arguments| forward(call, arguments.into()),
            ),
            (
                "capability_result",
                json!({
                    "description": "Get the rest of a result that was cut, or wait for a call that is still running.",
                    "inputSchema": { "properties": { "id": string, "offset": { "type": "integer", "minimum": 0 } }, "required": ["id"] },
                    "annotations": reads,
                    "listed": false,
                }),
                |call, arguments| result(call, arguments.into()).boxed(),
            ),
            (
                "status",
                json!({ "description": "Show the mode, workspaces, plugins, limits and load.", "annotations": reads, "listed": false }),
                |call, _| status(call).boxed(),
            ),
        ];
        let tool = |(name, spec, run): (&str, Value, _)| Tool::new(name.into(), &spec, Runner::Host(run));
        let of_tasks = TASK_SPECS.iter().map(|spec| {
            let name = spec["name"].as_str().unwrap_or_default();
            Tool::new(name.into(), spec, Runner::Task(name))
        });
        tools
            .into_iter()
            .map(tool)
            .chain(of_tasks)
            .map(|it| Arc::new(it.expect("the host's own schemas are valid")))
            .collect()
    });
    TOOLS.iter().cloned()
}

/// Runs `{tool, args}`.
fn forward(call: Call, mut request: Value) -> futures_util::future::BoxFuture<'static, Output> {
    let arguments = if let Value::Object(arguments) = request["args"].take() { arguments } else { Arguments::new() };
    dispatch(call, request["tool"].as_str().unwrap_or_default().into(), arguments)
}

async fn batch(call: Call, mut arguments: Arguments) -> Output {
    let requests = if let Some(Value::Array(requests)) = arguments.remove("calls") { requests } else { Vec::new() };
    let names: Vec<_> =
        requests.iter().map(|request| one_line(request["tool"].as_str().unwrap_or_default(), 48)).collect();
    if !(1..=MAX_BATCH).contains(&requests.len()) || names.iter().any(|name| name == "batch") {
        return Output::error(format!("batch takes 1 to {MAX_BATCH} calls, none of them a batch."));
    }
    let is_set = |name| arguments.get(name) == Some(&Value::Bool(true));
    let (stop_on_error, stopped) = (is_set("stop_on_error"), Arc::new(AtomicBool::new(false)));
    let run = |request| {
        // Reports from several calls would not add up to one rising count.
        let (call, stopped) = (Call { reports_progress: false, ..call.clone() }, stopped.clone());
        async move {
            if stopped.load(Ordering::Relaxed) {
                return Output::error("Not run, as an earlier call failed.");
            }
            let output = forward(call, request).await;
            stopped.fetch_or(stop_on_error && output.is_error, Ordering::Relaxed);
            output
        }
    };
    let (runs, mut outputs): (Vec<_>, _) = (requests.into_iter().map(run).collect(), Vec::new());
    if is_set("parallel") {
        outputs = in_parallel(call.server, runs).await;
    } else {
        for run in runs {
            outputs.push(run.await);
        }
    }
    join(&call, &names, outputs)
}

/// One result, in which each call has a fair share of the budget.
fn join(call: &Call, names: &[String], outputs: Vec<Output>) -> Output {
    let failed: Vec<_> =
        (1..).zip(&outputs).filter(|(_, output)| output.is_error).map(|(number, _)| number.to_string()).collect();
    let mut text = format!("{} of {} calls succeeded.", outputs.len() - failed.len(), outputs.len());
    text.extend((!failed.is_empty()).then(|| format!(" Failed: {}.", failed.join(", "))));
    let headings: usize = names.iter().map(|name| name.len() + 24).sum();
    let room = call.server.settings.output_budget().saturating_sub(text.len() + headings);
    let share = fair_share(outputs.iter().map(text_size).collect(), room);
    let mut media = Vec::new();
    for (number, (name, output)) in (1..).zip(names.iter().zip(outputs)) {
        let _ = write!(text, "\n\n[{number}] {name}{}", if output.is_error { ": failed" } else { "" });
        for content in call.server.results.fit(&call.caller, output, share.max(400)).content {
            match content {
                Content::Text(more) => text.extend(["\n", &more]),
                other => media.push(other),
            }
        }
    }
    Output { content: [Content::Text(text)].into_iter().chain(media).collect(), is_error: !failed.is_empty() }
}

/// The largest cap under which all the sizes fit in `room`.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (index, &size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

async fn list(call: Call, arguments: Arguments) -> Output {
    let catalogue = call.server.registry.refresh(call.server).await;
    let query = arguments.get("query").and_then(Value::as_str).unwrap_or_default().to_lowercase();
    let score = |tool: &Tool| {
        let (name, description) = (tool.name.to_lowercase(), tool.description().to_lowercase());
        let words = query.split_whitespace().take(20);
        words.map(|word| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word))).sum::<usize>()
    };
    let mut tools: Vec<_> =
        catalogue.tools.iter().filter(|tool| tool.suits(call.caller.mode)).map(|tool| (score(tool), tool)).collect();
    tools.retain(|&(score, _)| score > 0 || query.trim().is_empty());
    tools.sort_by_key(|&(score, _)| std::cmp::Reverse(score));
    let describe = |(rank, &(score, tool)): (usize, &(usize, &Arc<Tool>))| match score > 0 && rank < DESCRIBED {
        true => format!("{}: {}\n  args: {}", tool.name, tool.description(), Value::from(tool.schema.to_json())),
        false => format!("{}: {}", tool.name, tool.summary()),
    };
    let mut lines: Vec<_> = tools.iter().enumerate().map(describe).collect();
    lines.extend(tools.is_empty().then(|| "No tool matches. Leave out the query to see them all.".into()));
    lines.extend(catalogue.notices());
    Output::text(lines.join("\n"))
}

async fn result(call: Call, arguments: Value) -> Output {
    let (id, offset) = (arguments["id"].as_str().unwrap_or_default(), arguments["offset"].as_u64().unwrap_or(0));
    // A little less than the patience for this call itself, which would otherwise need an id too.
    let (budget, patience) = (call.server.settings.output_budget(), PATIENCE - Duration::from_secs(2));
    call.server.results.fetch((&call.caller, &call.line), id, offset as usize, budget, patience).await
}

async fn status(Call { server, caller, .. }: Call) -> Output {
    let catalogue = server.registry.refresh(server).await;
    let mut lines = vec![format!("mitten {}, in {} mode", env!("CARGO_PKG_VERSION"), caller.mode)];
    let visible = server.workspaces.iter().filter(|_| caller.mode != crate::policy::Mode::Chat);
    lines.extend(visible.map(|workspace| format!("workspace {}", workspace.root.display())));
    lines.extend(catalogue.plugins.iter().map(|entry| format!("plugin {}", entry.summary())));
    let Limits { time_s, memory_mb, output_kb, checkpoints_mb } = server.settings.limits;
    lines.push(format!("limits: {time_s} s and {memory_mb} MB a call, {output_kb} KB a result, {checkpoints_mb} MB of checkpoints a workspace"));
    lines.push(format!(
        "commands: {} sandbox; {}",
        server.settings.commands.sandbox,
        server.commands.admission.describe()
    ));
    lines.extend(catalogue.notices());
    Output::text(lines.join("\n"))
}

//! The `task_*` tools. `tools.json` has their schemas.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};

use super::claim::{Claim, Wanted};
use super::contract::{Contract, check_name, check_size};
use super::database::Lock;
use super::journal::Filter;
use super::report::{self, merge};
use super::task::{Action, Id, Refusal, Review, State, Verdict};
use super::{Desk, verify};
use crate::approval::{Kind, Shown, marked};
use crate::server::Server;
use crate::tools::{Arguments, Call, Output};

pub(crate) const SPECS: &str = include_str!("tools.json");

const NAMES: [&str; 6] = ["worker_id", "verifier_id", "project", "title", "lease_key", "idempotency_key"];
const REPORTS: [&str; 3] = ["evidence", "result", "error"];
const MAX_REPORT: usize = 4000;
const DEFAULT_PRIORITY: i64 = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// The arguments of every tool but `task_submit`. Each tool's schema says which it has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    id: Option<Id>,
    lease_id: String,
    worker_id: Option<String>,
    project: Option<String>,
    cwd: Option<String>,
    #[serde(flatten)]
    review: Review,
    result: Option<Value>,
    error: Option<String>,
    action: Option<State>,
    disposition: String,
    timeout_s: Option<f64>,
    wait_s: Option<f64>,
    continue_on_failure: bool,
    states: Vec<State>,
    limit: Option<i64>,
    before: Option<Id>,
    after: i64,
    offset: usize,
}

pub(crate) async fn call(tool: &'static str, call: Call, arguments: Arguments) -> Output {
    call.trail.used("tasks");
    let answer = answer(Desk::new(call.server, call.caller.clone()), tool, arguments, &call).await;
    let (json, is_error) = answer.unwrap_or_else(|error| {
        let task = error.downcast_ref().map(|Refusal { id, state, .. }| json!({ "id": id, "state": state }));
        (merge([task.unwrap_or_default(), json!({ "error": format!("{error:#}") })]), true)
    });
    Output { is_error, ..Output::text(json.to_string()) }
}

/// A tool that only reads, for the operator. Outside any workspace, it shows the tasks of all.
pub(crate) async fn for_operator(server: &'static Server, tool: &'static str, arguments: Value) -> Result<Value> {
    let mut desk = Desk::everywhere(server);
    if !server.workspaces.is_empty() {
        desk = Desk::new(server, desk.caller);
    }
    let call = Call::new(server, desk.caller.clone());
    Ok(answer(desk, tool, serde_json::from_value(arguments)?, &call).await?.0)
}

/// The result, and whether it is a failure.
async fn answer(desk: Desk, tool: &'static str, mut arguments: Arguments, call: &Call) -> Result<(Value, bool)> {
    tidy(&mut arguments, tool)?;
    if tool == "task_submit" {
        return desk.run(|desk| desk.submit(arguments)).await.map(|json| (json, false));
    }
    let request: Request = serde_json::from_value(arguments.into())?;
    let wait = request.wait_s.map(|seconds| Duration::from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())));
    match (tool, request.id) {
        ("task_verify", Some(id)) => {
            if call.needs_approval(Kind::Command) && request.review.verdict != Verdict::Fail {
                approve_gates(&desk, call, id).await?;
            }
            verify(
                desk,
                id,
                request,
                if call.is_patient() && wait.is_none() || !call.server.tasks.presence.is_serving() {
                    Duration::MAX
                } else {
                    wait.unwrap_or(LONGEST_WAIT)
                },
            )
            .await
        }
        ("task_status", Some(id)) => Ok((status(&desk, id, request.offset, wait.unwrap_or_default()).await?, false)),
        _ => {
            desk.run(move |desk| desk.sweep().and_then(|()| desk.answer(tool, request))).await.map(|json| (json, false))
        }
    }
}

/// Checks the fields that many tools share. Clients send an empty one for one that they leave out.
fn tidy(arguments: &mut Arguments, tool: &str) -> Result<()> {
    let needs_worker = ["task_next", "task_claim"].contains(&tool);
    arguments.retain(|field, value| {
        let is_empty = [json!(null), json!([]), json!({})].contains(value)
            || value.as_str().is_some_and(|it| it.trim().is_empty());
        !is_empty || field == "worker_id" && needs_worker || field == "id" && tool != "task_events"
    });
    let lease_id = arguments.get("lease_id").and_then(Value::as_str).filter(|id| id.len() == 32).map(String::from);
    for (field, value) in arguments {
        if let (true, Value::String(name)) = (NAMES.contains(&field.as_str()), &mut *value) {
            *name = name.trim().into();
            check_name(field, name)?;
        } else if REPORTS.contains(&field.as_str()) {
            check_size(field, value, MAX_REPORT)?;
            // A worker may quote its own claim, and everyone can read these.
            if let Some(lease_id) = lease_id.as_ref().filter(|id| value.to_string().contains(*id)) {
                *value = serde_json::from_str(&value.to_string().replace(lease_id, "(lease id)"))?;
            }
        }
    }
    Ok(())
}

/// The gates are fixed, so what the user is shown is what will run.
async fn approve_gates(desk: &Desk, call: &Call, id: Id) -> Result<()> {
    let task = desk.run(move |desk| desk.read(|journal| journal.get(id, Lock::None))).await?;
    let gates = &task.contract.verification_commands;
    if task.state != State::Verifying {
        bail!(task.refusal(""));
    } else if !gates.is_empty() {
        let summary = format!("Run the gates of task {id} in {}?", desk.place(&task)?.absolute().display());
        let approval = call
            .approval(Kind::Command, Shown { summary, detail: gates.iter().map(|gate| marked("$", gate)).collect() })
            .await;
        approval.map_err(|why| task.refusal(format!(". {}", why.trim_end_matches('.'))))?;
    }
    Ok(())
}

async fn verify(desk: Desk, id: Id, request: Request, wait: Duration) -> Result<(Value, bool)> {
    let Request { review, timeout_s, continue_on_failure, .. } = request;
    let timeout_s =
        timeout_s.filter(|&seconds| seconds > 0.0).unwrap_or(desk.server.settings.tasks.verify_timeout_s.into());
    let options = verify::Options { timeout_ms: (timeout_s * 1000.0) as u64, continue_on_failure };
    let began = desk.run(move |desk| {
        desk.sweep()?;
        if review.verdict == Verdict::Fail {
            return desk.act(id, Action::Reject(review)).map(|_| None);
        }
        match desk.verify(id, review, options) {
            // Asking again while the gates run is a way to wait for them.
            Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.is_under_way) => Ok(None),
            running => running.map(Some),
        }
    });
    let status = match began.await? {
        None => status(&desk, id, 0, wait).await?,
        Some(running) => match tokio::time::timeout(wait, running).await {
            Ok(ended) => desk.run(|desk| ended?.and_then(|task| desk.read(|it| it.status(&task, 0)))).await?,
            Err(_) => status(&desk, id, 0, Duration::ZERO).await?,
        },
    };
    let is_error = status["state"] != json!(State::Succeeded) && status["gates_running"] != true;
    Ok((status, is_error))
}

/// Waits while the gates run, which they may do in another process.
async fn status(desk: &Desk, id: Id, offset: usize, wait: Duration) -> Result<Value> {
    let began = Instant::now();
    loop {
        let look = move |desk: &Desk| {
            desk.sweep()?;
            desk.read(|journal| journal.get(id, Lock::None).and_then(|task| journal.status(&task, offset)))
        };
        let mut status = desk.run(look).await?;
        if status["gates_running"] != true {
            return Ok(status);
        } else if began.elapsed() >= wait {
            status["next"] = "The gates go on in the background. Wait for them with task_status and wait_s=45.".into();
            return Ok(status);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Desk {
    fn submit(&self, mut arguments: Arguments) -> Result<Value> {
        let has_own_rounds = arguments.contains_key("max_repair_rounds");
        arguments.entry("max_repair_rounds").or_insert(self.server.settings.tasks.max_repair_rounds.into());
        arguments.entry("priority").or_insert(DEFAULT_PRIORITY.into());
        let contract: Contract = serde_json::from_value(arguments.into())?;
        let folder = self.resolve(&contract.cwd)?;
        let contract = contract.settle(&folder, self.sites.name(&folder))?;
        self.write(|journal| {
            let (task, is_new) = journal.insert(&contract)?;
            // Another server's default is no difference in content.
            let max_repair_rounds = if has_own_rounds { &contract } else { &task.contract }.max_repair_rounds;
            if task.contract != (Contract { max_repair_rounds, ..contract.clone() }) {
                bail!(
                    task.refusal(", and has that idempotency_key with different content: use a new key for new work")
                );
            }
            let blockers = if task.waiting > 0 { journal.blockers(Some(task.id))?.remove(&task.id) } else { None };
            let repeated = json!({ "already_submitted": (!is_new).then_some(true) });
            Ok(merge([report::summary(&self.sites, &task, blockers.as_ref()), repeated]))
        })
    }

    fn answer(&self, tool: &str, request: Request) -> Result<Value> {
        let Request { id, lease_id, worker_id, project, cwd, review: Review { evidence, .. }, result, error, .. } =
            request;
        let folder = cwd.map(|cwd| self.resolve(&cwd).map(|place| self.sites.name(&place))).transpose()?;
        let (filter, limit) = (Filter { project, folder }, request.limit.unwrap_or(100).min(1000));
        let act = |id, action| self.act(id, action).map(|task| report::brief(&task));
        match (tool, id, request.disposition.as_str()) {
            ("task_next", ..) => self.lease(&Wanted::Next(filter), worker_id),
            ("task_claim", Some(id), _) => self.lease(&Wanted::One(id), worker_id),
            ("task_heartbeat", Some(id), _) => act(id, Action::Heartbeat { lease_id }),
            ("task_ready", Some(id), _) => act(id, Action::Ready { lease_id, evidence, result }),
            ("task_update", Some(id), _) => {
                let to = if request.action == Some(State::Failed) { State::Failed } else { State::Interrupted };
                act(id, Action::GiveUp { lease_id, to, error, evidence })
            }
            ("task_reconcile", Some(id), "running") => self.lease(&Wanted::Resumed(id), worker_id),
            ("task_reconcile", Some(id), "requeue") => act(id, Action::Requeue),
            ("task_reconcile", Some(id), "failed") => act(id, Action::Abandon),
            ("task_cancel", Some(id), _) => act(id, Action::Cancel),
            ("task_contract", Some(id), _) => {
                self.read(|it| Ok(report::contract(&self.sites, &it.get(id, Lock::None)?)))
            }
            ("task_list", ..) => self.list(&filter, &request.states, request.before, limit),
            ("task_events", ..) => self.events(id, request.after, limit),
            ("task_stats", ..) => self.stats(),
            _ => bail!("{tool} needs an id."),
        }
    }

    fn lease(&self, wanted: &Wanted, worker: Option<String>) -> Result<Value> {
        Ok(match self.claim(wanted, worker)? {
            Claim::Granted(task, lease_id) => {
                merge([report::brief(&task), json!({ "lease_id": lease_id }), report::contract(&self.sites, &task)])
            }
            Claim::Nothing(reason) => json!({ "id": null, "state": null, "reason": reason }),
        })
    }

    fn list(&self, filter: &Filter, states: &[State], before: Option<Id>, limit: i64) -> Result<Value> {
        self.read(|journal| {
            let found = journal.list(filter, states, before, limit + 1)?;
            let blockers = if found.iter().any(|task| task.waiting > 0) { journal.blockers(None)? } else { [].into() };
            let lines =
                found.iter().take(limit as usize).map(|it| report::summary(&self.sites, it, blockers.get(&it.id)));
            let tasks = report::page(lines, self.server.settings.output_budget() - 100);
            let next = (tasks.len() < found.len()).then(|| found[tasks.len() - 1].id);
            Ok(json!({ "tasks": tasks, "more": next.is_some(), "next_before": next }))
        })
    }

    fn events(&self, id: Option<Id>, after: i64, limit: i64) -> Result<Value> {
        self.read(|journal| {
            let task = id.map(|id| journal.get(id, Lock::None)).transpose()?;
            let found = journal.events(id, after, limit + 1)?;
            let lines = found.iter().take(limit as usize).map(|event| merge([json!(event)]));
            let events = report::page(lines, self.server.settings.output_budget() - 200);
            let (next, more) =
                (found[..events.len()].last().map_or(after, |last| last.seq), events.len() < found.len());
            let mut json = task.map_or(json!({}), |task| json!({ "id": task.id, "state": task.state }));
            (json["events"], json["more"], json["next_after"]) = (events.into(), more.into(), next.into());
            Ok(json)
        })
    }

    fn stats(&self) -> Result<Value> {
        self.read(|journal| {
            let counts = journal.counts(&Filter::default(), true)?;
            let states = State::value_variants().iter().map(|it| (it.to_string(), json!(counts.get(it).unwrap_or(&0))));
            Ok(json!({
                "total": counts.values().sum::<i64>(),
                "states": states.collect::<Value>(),
                "last_event": journal.last_event()?,
                "max_active": self.server.settings.tasks.max_active,
            }))
        })
    }
}

//! Follows a call for one request, and carries what it says and asks to the client.
//!
//! Up to 2025-11-25 a question is a request of our own. From 2026-07-28 it is the request's result,
//! and the client sends the request again with the answers. The call waits meanwhile, and never runs twice.

#![allow(deprecated, reason = "sampling, roots and logging are on their way out of MCP, and clients still use them")]

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, InputRequests, InputRequiredResult, LoggingLevel, LoggingMessageNotificationParam,
    ProgressNotificationParam, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};

use super::Connection;
use crate::capability::bindings::wit::host::Level;
use crate::files;
use crate::tools::line::{Abilities, Answers, Asked, Line, Message, Progress, Question};
use crate::tools::{self, Arguments, Begun, Call, Output, Running};

pub(super) type Context = RequestContext<RoleServer>;

/// A request that runs a tool, a prompt or a resource.
pub(super) struct Invocation {
    pub name: String,
    pub arguments: Arguments,
    pub answers: Option<Answers>,
    pub state: Option<String>,
    /// Only a tool's result can say that it is still running.
    pub is_tool: bool,
}

pub(super) enum Outcome {
    Done(Output),
    NeedsInput(InputRequiredResult),
    /// It goes on, and is kept under its id.
    Later(Arc<Running>),
}

/// How long a client with the tasks extension waits before it begins to poll.
const BEFORE_POLLING: Duration = Duration::from_secs(5);

fn is_stateless(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
}

impl Connection {
    fn abilities(&self, context: &Context) -> Abilities {
        let client = context.client_capabilities().unwrap_or_default();
        let answers = [
            (Asked::Elicitation, client.elicitation.as_ref().is_some_and(|it| it.supports_form())),
            (Asked::Sampling, client.sampling.is_some()),
            (Asked::Roots, client.roots.is_some()),
        ];
        let level = |level| match level {
            LoggingLevel::Debug => Level::Debug,
            LoggingLevel::Info => Level::Info,
            LoggingLevel::Notice | LoggingLevel::Warning => Level::Warn,
            _ => Level::Error,
        };
        Abilities {
            progress: context.meta.get_progress_token().is_some(),
            log: context.meta.log_level().or(self.session.lock().log_level).map(level),
            answers: answers.into_iter().filter_map(|(kind, has)| has.then_some(kind)).collect(),
            is_patient: client.supports_tasks(),
        }
    }

    pub(super) async fn invoke(&self, invocation: Invocation, context: &Context) -> Result<Outcome, ErrorData> {
        let Invocation { name, arguments, mut answers, state, is_tool } = invocation;
        let Ok(_permit) = self.in_flight.try_acquire() else {
            return Ok(Outcome::Done(Output::error("Too many calls are already waiting. Try again later.")));
        };
        let (line, begun) = match state {
            None => {
                let line = Arc::new(Line::new(self.abilities(context)));
                let call = Call::on_line(self.server, self.caller.clone(), line.clone());
                (line, tools::begin(call, name.clone(), arguments, is_tool).await)
            }
            Some(state) => {
                let running = self.resume(&name, &state, answers.take())?;
                (running.line.clone(), Begun::Running(running))
            }
        };
        let output = match begun {
            Begun::Done(output) => output,
            Begun::Running(running) => match Box::pin(self.follow(&running, &name, answers, is_tool, context)).await? {
                Outcome::Done(output) => output,
                other => return Ok(other),
            },
        };
        while let Some(message) = line.take() {
            Box::pin(report(message, context)).await;
        }
        match line.lacking().filter(|_| output.is_error && is_stateless(context)) {
            None => Ok(Outcome::Done(output)),
            Some(kind) => {
                let needed: ClientCapabilities = parse(json!({ kind.name(): {} }))?;
                Err(ErrorData::missing_required_client_capability(needed))
            }
        }
    }

    /// Gives a waiting call its answers. A state is good for one call of one caller, once.
    fn resume(&self, name: &str, state: &str, answers: Option<Answers>) -> Result<Arc<Running>, ErrorData> {
        let running = self.server.results.running(&self.caller, state.split('.').next().unwrap_or_default());
        let parked = running
            .as_ref()
            .and_then(|it| it.parked.lock().take_if(|(ticket, _)| *ticket == format!("{name} {state}")));
        let (Some(running), Some((_, question))) = (running, parked) else {
            return Err(ErrorData::invalid_params(
                "That requestState is unknown, or was used. Repeat the call without it.",
                None,
            ));
        };
        answer(question, answers).into_iter().for_each(|open| running.line.send(Message::Question(open)));
        Ok(running)
    }

    /// `early`: answers that came before any question.
    async fn follow(
        &self,
        running: &Arc<Running>,
        name: &str,
        mut early: Option<Answers>,
        is_tool: bool,
        context: &Context,
    ) -> Result<Outcome, ErrorData> {
        let patience = if running.line.abilities.is_patient { BEFORE_POLLING } else { tools::PATIENCE };
        let mut patience = std::pin::pin!(tokio::time::sleep(patience));
        let outcome = loop {
            let message = tokio::select! {
                biased;
                () = context.ct.cancelled() => {
                    running.cancel();
                    return Ok(Outcome::Done(running.output().await));
                }
                output = running.output() => return Ok(Outcome::Done(output)),
                () = &mut patience, if is_tool => break Outcome::Later(running.clone()),
                message = running.line.next() => message,
            };
            match message {
                Message::Question(question) if is_stateless(context) => {
                    let Some(question) = answer(question, early.take()) else { continue };
                    let (requests, state) = (requests(&question), format!("{}.{}", running.id(), files::random_id()));
                    // What is not in good form is dropped, and so fails for the one who asked.
                    let Some(requests) = requests else { continue };
                    *running.parked.lock() = Some((format!("{name} {state}"), question));
                    break Outcome::NeedsInput(InputRequiredResult::new(Some(requests), Some(state)));
                }
                Message::Question(question) => _ = put(question, context).await,
                Message::Stalled(why) if is_tool => break Outcome::Done(running.notice(Some(why))),
                other => report(other, context).await,
            }
        };
        self.server.results.keep_running(&self.caller, running);
        Ok(outcome)
    }
}

pub(super) fn parse<T: serde::de::DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

/// Returns the question if the answers do not settle it.
pub(super) fn answer(question: Question, answers: Option<Answers>) -> Option<Question> {
    match answers.filter(|answers| question.requests.keys().all(|key| answers.get(key).is_some_and(Value::is_object))) {
        Some(answers) => question.reply.send(answers).ok().and(None),
        None => Some(question),
    }
}

pub(super) fn requests(question: &Question) -> Option<InputRequests> {
    question.requests.iter().map(|(key, request)| Some((key.clone(), parse(as_request(request)).ok()?))).collect()
}

fn as_request((kind, params): &(Asked, Value)) -> Value {
    let method = match kind {
        Asked::Elicitation => "elicitation/create",
        Asked::Sampling => "sampling/createMessage",
        Asked::Roots => "roots/list",
    };
    json!({ "method": method, "params": params })
}

/// Sends a question as requests. Their answers may come after this request has had its own.
async fn put(Question { requests, mut reply }: Question, context: &Context) -> Option<()> {
    let mut sent = Vec::new();
    for (key, request) in requests {
        let request: ServerRequest = parse(as_request(&request)).ok()?;
        sent.push((key, context.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.ok()?));
    }
    tokio::spawn(async move {
        let mut answers = Answers::new();
        for (key, mut request) in sent {
            tokio::select! {
                answer = &mut request.rx => drop(answers.insert(key, json!(answer.ok()?.ok()?))),
                () = reply.closed() => drop(request.cancel(Some("The answer is no longer needed.".into())).await),
            }
        }
        reply.send(answers).ok()
    });
    Some(())
}

async fn report(message: Message, context: &Context) {
    match (message, context.meta.get_progress_token()) {
        (Message::Progress(Progress { done, total, message }), Some(token)) => {
            let mut report = ProgressNotificationParam::new(token, done);
            (report.total, report.message) = (total, message);
            let _ = context.peer.notify_progress(report).await;
        }
        (Message::Log { level, plugin, text }, _) => {
            let levels = [LoggingLevel::Debug, LoggingLevel::Info, LoggingLevel::Warning, LoggingLevel::Error];
            let mut line = LoggingMessageNotificationParam::new(levels[level as usize], text.into());
            line.logger = Some(plugin);
            let _ = context.peer.notify_logging_message(line).await;
        }
        _ => {}
    }
}

//! MCP's tasks extension: a client that has it polls a long call by itself.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::{CallToolResponse, CreateTaskResult, DetailedTask, GetTaskResult, Task, TaskPayload, TaskStatus};

use super::{Connection, calls, content};
use crate::files;
use crate::tools::Running;
use crate::tools::line::{Answers, Message};

const POLL_INTERVAL_MS: u64 = 500;

impl Connection {
    pub(super) fn running(&self, id: &str) -> Result<Arc<Running>, ErrorData> {
        let running = self.server.results.running(&self.caller, id);
        running.ok_or_else(|| ErrorData::invalid_params("No call has that id now. Repeat the call.", None))
    }
}

fn task(running: &Running) -> Task {
    let [created, now] = [running.began_ms, files::now_ms()].map(|ms| files::timestamp(ms.cast_signed()));
    Task::new(running.id(), TaskStatus::Working, created, now).with_poll_interval_ms(POLL_INTERVAL_MS)
}

pub(super) fn created(running: &Running) -> CallToolResponse {
    CallToolResponse::Task(CreateTaskResult::new(task(running)))
}

pub(super) fn state(running: &Running) -> GetTaskResult {
    let (mut task, mut parked) = (task(running), running.parked.lock());
    parked.take_if(|(_, question)| question.reply.is_closed());
    while parked.is_none()
        && let Some(message) = running.line.take()
    {
        match message {
            Message::Question(question) if calls::requests(&question).is_some() => {
                *parked = Some((String::new(), question))
            }
            Message::Stalled(why) => task.status_message = Some(why),
            _ => {}
        }
    }
    let payload = match (running.outcome(), parked.as_ref().and_then(|(_, question)| calls::requests(question))) {
        (None, Some(input_requests)) => TaskPayload::InputRequired { input_requests },
        (None, None) => TaskPayload::Working,
        (Some(None), _) => TaskPayload::Cancelled,
        (Some(Some(output)), _) => {
            TaskPayload::Completed { result: rmcp::model::object(serde_json::json!(content::of_tool(output))) }
        }
    };
    GetTaskResult::new(DetailedTask::new(task, payload))
}

pub(super) fn update(running: &Running, answers: Answers) {
    let mut parked = running.parked.lock();
    *parked = parked.take().and_then(|(ticket, question)| Some((ticket, calls::answer(question, Some(answers))?)));
}

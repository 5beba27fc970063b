//! MCP's tasks extension: a client that has it polls a long call by itself.

use std::sync::Arc;

use rmcp::model::{CallToolResponse, CreateTaskResult, DetailedTask, GetTaskResult, Task, TaskPayload, TaskStatus};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};

use super::Connection;
use crate::files;
use crate::tools::Running;

const POLL_INTERVAL_MS: u64 = 500;

pub(super) fn is_supported(context: &RequestContext<RoleServer>) -> bool {
    context.client_capabilities().is_some_and(|capabilities| capabilities.supports_tasks())
}

impl Connection {
    pub(super) fn running(&self, id: &str) -> Result<Arc<Running>, ErrorData> {
        let running = self.server.results.running(&self.caller, id);
        running.ok_or_else(|| ErrorData::invalid_params("No call has that id now. Repeat the call.", None))
    }
}

fn task(running: &Running) -> Task {
    let (created, now) =
        (files::timestamp(running.began_ms.cast_signed()), files::timestamp(files::now_ms().cast_signed()));
    Task::new(&running.id, TaskStatus::Working, created, now).with_poll_interval_ms(POLL_INTERVAL_MS)
}

pub(super) fn created(running: &Running) -> CallToolResponse {
    CallToolResponse::Task(CreateTaskResult::new(task(running)))
}

pub(super) fn state(running: &Running) -> GetTaskResult {
    let payload = match running.outcome() {
        None => TaskPayload::Working,
        Some(None) => TaskPayload::Cancelled,
        Some(Some(output)) => {
            TaskPayload::Completed { result: rmcp::model::object(serde_json::json!(super::result(output))) }
        }
    };
    GetTaskResult::new(DetailedTask::new(task(running), payload))
}

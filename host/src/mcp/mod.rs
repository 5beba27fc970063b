//! MCP, on rmcp: every revision from 2024-11-05 to the stateless 2026-07-28.

mod frames;
mod polling;
pub(crate) mod stdio;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock, GetTaskParams,
    GetTaskResult, Implementation, InitializeResult, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ProgressToken, ServerCapabilities, SubscriptionFilter, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::policy::{Caller, Mode};
use crate::server::Server;
use crate::tools::{self, Answer, Arguments, Call, Content, Output, Progress};

const MAX_CALLS_IN_FLIGHT: usize = 10_000;

/// One client's connection.
#[derive(Clone)]
pub(crate) struct Connection {
    server: &'static Server,
    caller: Arc<Caller>,
    in_flight: Arc<Semaphore>,
    /// The client has sent its last message.
    closed: CancellationToken,
}

impl Connection {
    fn new(server: &'static Server, caller: Arc<Caller>) -> Self {
        Self {
            server,
            caller,
            in_flight: Arc::new(Semaphore::new(MAX_CALLS_IN_FLIGHT)),
            closed: CancellationToken::new(),
        }
    }

    fn instructions(&self) -> String {
        let mode = self.caller.mode;
        let more = "batch runs several calls at once. capability_list finds tools that are not listed.";
        let roots: Vec<_> = self.server.workspaces.iter().map(|workspace| workspace.root.to_string_lossy()).collect();
        let others = match roots[1..].join(", ") {
            none if none.is_empty() => none,
            others => format!(" Reach these by absolute path: {}.", crate::files::one_line(&others, 1000)),
        };
        let changes = match mode {
            Mode::Chat => return format!("This server is in chat mode, with no access to files. {more}"),
            Mode::Plan | Mode::Review => format!("This server is in {mode} mode, so nothing can be changed."),
            Mode::Build => "Each change lands whole or not at all, and checkpoint can rewind it; what a command changes, it cannot. Commands reach only the hosts that the user allows.".into(),
        };
        format!("Paths are relative to {}.{others} {changes} Files that hold secrets are hidden. {more}", roots[0])
    }

    /// Cancelling only fires a token. Dropping the call is what stops it.
    async fn call(&self, request: CallToolRequestParams, context: RequestContext<RoleServer>) -> CallToolResponse {
        let Ok(_permit) = self.in_flight.try_acquire() else {
            return result(Output::error(format!("{MAX_CALLS_IN_FLIGHT} calls are already waiting. Try again later.")))
                .into();
        };
        let (mut call, polls) = (Call::new(self.server, self.caller.clone()), polling::is_supported(&context));
        call.is_patient = polls;
        let (name, arguments) = (request.name.into(), request.arguments.unwrap_or_default());
        let answer = match context.meta.get_progress_token() {
            None => context.ct.run_until_cancelled(tools::answer(call, name, arguments)).await,
            Some(token) => {
                Box::pin(context.ct.run_until_cancelled(with_progress(call, name, arguments, token, &context.peer)))
                    .await
            }
        };
        match answer {
            Some(Answer::Done(output)) => result(output).into(),
            Some(Answer::Running(running)) if polls => polling::created(&running),
            Some(Answer::Running(running)) => result(running.notice()).into(),
            None => result(Output::error("The call was cancelled.")).into(),
        }
    }

    async fn listed(&self) -> Vec<rmcp::model::Tool> {
        let catalogue = self.server.registry.refresh(self.server).await;
        catalogue.listed(&self.server.settings, self.caller.mode).map(|tool| tool.spec.clone()).collect()
    }

    /// Calls `notify` each time this client's tool list changes, until the client leaves.
    async fn on_list_changes<F: Future>(&self, notify: impl Fn() -> F) {
        let watch = async {
            let mut changes = self.server.registry.subscribe();
            let mut known = self.listed().await;
            while changes.changed().await.is_ok() {
                let now = self.listed().await;
                if std::mem::replace(&mut known, now) != known {
                    notify().await;
                }
            }
        };
        self.closed.run_until_cancelled(watch).await;
    }
}

impl ServerHandler for Connection {
    fn get_info(&self) -> InitializeResult {
        InitializeResult::new(
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().enable_tasks().build(),
        )
        .with_server_info(Implementation::new("mitten", env!("CARGO_PKG_VERSION")))
        .with_instructions(self.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Box::pin(self.listed()).await))
    }

    // rmcp moves each request's future several times, and all handlers add to its size, so they are boxed.
    fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> impl Future<Output = Result<CallToolResponse, ErrorData>> {
        Box::pin(self.call(request, context).map(Ok))
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        self.running(&request.task_id).map(|running| polling::state(&running))
    }

    async fn update_task(&self, request: UpdateTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.running(&request.task_id).map(drop)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.running(&request.task_id).map(|running| running.cancel())
    }

    /// Up to 2025-11-25, a server announces changes unasked.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.on_list_changes(|| context.peer.notify_tool_list_changed()).await;
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    /// From 2026-07-28, a client subscribes.
    fn listen(&self, context: SubscriptionContext) -> impl Future<Output = Result<(), ErrorData>> {
        Box::pin(async move {
            // The sink drops it if this subscription did not ask for tools.
            let notify = || context.sink().notify_tool_list_changed();
            context.request_context().ct.run_until_cancelled(self.on_list_changes(notify)).await;
            Ok(())
        })
    }
}

async fn with_progress(
    mut call: Call,
    name: String,
    arguments: Arguments,
    token: ProgressToken,
    peer: &Peer<RoleServer>,
) -> Answer {
    let (sender, mut reports) = mpsc::channel(32);
    call.progress = Some(sender);
    let send = async |Progress { done, total, message }| {
        let mut report = ProgressNotificationParam::new(token.clone(), done);
        (report.total, report.message) = (total, message);
        let _ = peer.notify_progress(report).await;
    };
    let mut answer = std::pin::pin!(tools::answer(call, name, arguments));
    let output = loop {
        tokio::select! {
            output = &mut answer => break output,
            Some(report) = reports.recv() => send(report).await,
        }
    };
    while let Ok(report) = reports.try_recv() {
        send(report).await;
    }
    output
}

pub(crate) fn result(output: Output) -> CallToolResult {
    let block = |content| match content {
        Content::Text(text) => ContentBlock::text(text),
        Content::Media(media) if media.mime_type.starts_with("image/") => {
            ContentBlock::image(BASE64_STANDARD.encode(media.bytes), media.mime_type)
        }
        Content::Media(media) => ContentBlock::audio(BASE64_STANDARD.encode(media.bytes), media.mime_type),
    };
    let content = output.content.into_iter().map(block).collect();
    if output.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

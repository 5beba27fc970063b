//! MCP, on rmcp: every revision from 2024-11-05 to the stateless 2026-07-28.

#![allow(deprecated, reason = "logging and resource subscriptions are for the revisions before 2026-07-28")]

mod calls;
pub(crate) mod content;
mod frames;
mod offers;
mod polling;
pub(crate) mod stdio;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CompleteRequestParams, CompleteResult,
    GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, Implementation, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, LoggingLevel,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ResourceUpdatedNotificationParam,
    ServerCapabilities, SetLevelRequestParams, SubscribeRequestParams, SubscriptionFilter, UnsubscribeRequestParams,
    UpdateTaskParams,
};
use rmcp::service::{NotificationContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::calls::{Context, Invocation, Outcome};
use self::offers::{List, News};
use crate::policy::{Caller, Mode};
use crate::registry::Catalogue;
use crate::server::Server;

const MAX_CALLS_IN_FLIGHT: usize = 10_000;
const MAX_SUBSCRIPTIONS: usize = 1000;

type Reply<T> = Result<T, ErrorData>;
type Page = Option<PaginatedRequestParams>;

/// One client's connection, or one request of a client that has none.
pub(crate) struct Connection {
    server: &'static Server,
    caller: Arc<Caller>,
    in_flight: Semaphore,
    session: Mutex<Session>,
    /// The client has sent its last message.
    closed: CancellationToken,
}

/// What a client before 2026-07-28 has asked to hear.
#[derive(Default)]
struct Session {
    log_level: Option<LoggingLevel>,
    subscriptions: HashSet<String>,
}

impl Connection {
    pub(crate) fn new(server: &'static Server, caller: Arc<Caller>, closed: CancellationToken) -> Self {
        Self { server, caller, in_flight: Semaphore::new(MAX_CALLS_IN_FLIGHT), session: Mutex::default(), closed }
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

    fn listed(&self, catalogue: &Catalogue) -> Vec<rmcp::model::Tool> {
        catalogue.listed(self.server.settings, self.caller.mode).map(|tool| tool.spec.clone()).collect()
    }
}

// rmcp moves each request's future several times, and all handlers add to its size, so they are boxed.
impl ServerHandler for Connection {
    fn get_info(&self) -> InitializeResult {
        let capabilities = ServerCapabilities::builder()
            .enable_logging()
            .enable_completions()
            .enable_prompts()
            .enable_prompts_list_changed()
            .enable_resources()
            .enable_resources_list_changed()
            .enable_resources_subscribe()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_tasks();
        InitializeResult::new(capabilities.build())
            .with_server_info(Implementation::new("mitten", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions())
    }

    fn list_tools(&self, _: Page, _: Context) -> impl Future<Output = Reply<ListToolsResult>> {
        Box::pin(async {
            Ok(ListToolsResult::with_all_items(self.listed(&*self.server.registry.refresh(self.server).await)))
        })
    }

    fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> impl Future<Output = Reply<CallToolResponse>> {
        let CallToolRequestParams { name, arguments, input_responses: answers, request_state: state, .. } = request;
        let invocation =
            Invocation { name: name.into(), arguments: arguments.unwrap_or_default(), answers, state, is_tool: true };
        Box::pin(async move {
            Ok(match self.invoke(invocation, &context).await? {
                Outcome::Done(output) => content::of_tool(output).into(),
                Outcome::NeedsInput(needed) => needed.into(),
                Outcome::Later(running) if running.line.abilities.is_patient => polling::created(&running),
                Outcome::Later(running) => content::of_tool(running.notice(None)).into(),
            })
        })
    }

    fn get_task(&self, request: GetTaskParams, _: Context) -> impl Future<Output = Reply<GetTaskResult>> {
        Box::pin(async move { self.running(&request.task_id).map(|running| polling::state(&running)) })
    }

    fn update_task(&self, request: UpdateTaskParams, _: Context) -> impl Future<Output = Reply<()>> {
        std::future::ready(
            self.running(&request.task_id).map(|running| polling::update(&running, request.input_responses)),
        )
    }

    fn cancel_task(&self, request: CancelTaskParams, _: Context) -> impl Future<Output = Reply<()>> {
        std::future::ready(self.running(&request.task_id).map(|running| running.cancel()))
    }

    fn list_prompts(&self, _: Page, _: Context) -> impl Future<Output = Reply<ListPromptsResult>> {
        Box::pin(async { self.list(List::Prompts).await.map(ListPromptsResult::with_all_items) })
    }

    fn list_resources(&self, _: Page, _: Context) -> impl Future<Output = Reply<ListResourcesResult>> {
        Box::pin(async { self.list(List::Resources).await.map(ListResourcesResult::with_all_items) })
    }

    fn list_resource_templates(&self, _: Page, _: Context) -> impl Future<Output = Reply<ListResourceTemplatesResult>> {
        Box::pin(async { self.list(List::Templates).await.map(ListResourceTemplatesResult::with_all_items) })
    }

    fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: Context,
    ) -> impl Future<Output = Reply<GetPromptResponse>> {
        let GetPromptRequestParams { name, arguments, input_responses: answers, request_state: state, .. } = request;
        Box::pin(self.prompt(
            Invocation { name, arguments: arguments.unwrap_or_default(), answers, state, is_tool: false },
            context,
        ))
    }

    fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> impl Future<Output = Reply<ReadResourceResponse>> {
        let ReadResourceRequestParams { uri, input_responses: answers, request_state: state, .. } = request;
        Box::pin(
            self.resource(
                Invocation { name: uri, arguments: Default::default(), answers, state, is_tool: false },
                context,
            ),
        )
    }

    fn complete(&self, request: CompleteRequestParams, _: Context) -> impl Future<Output = Reply<CompleteResult>> {
        Box::pin(self.completions(request))
    }

    fn set_level(&self, request: SetLevelRequestParams, _: Context) -> impl Future<Output = Reply<()>> {
        self.session.lock().log_level = Some(request.level);
        std::future::ready(Ok(()))
    }

    fn subscribe(&self, request: SubscribeRequestParams, _: Context) -> impl Future<Output = Reply<()>> {
        let subscriptions = &mut self.session.lock().subscriptions;
        let added = (subscriptions.len() < MAX_SUBSCRIPTIONS && request.uri.len() <= 4096)
            .then(|| _ = subscriptions.insert(request.uri));
        std::future::ready(
            added.ok_or_else(|| ErrorData::invalid_params("Too many subscriptions, or too long a URI.", None)),
        )
    }

    fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> impl Future<Output = Reply<()>> {
        self.session.lock().subscriptions.remove(&request.uri);
        std::future::ready(Ok(()))
    }

    /// Up to 2025-11-25, a server announces changes unasked.
    fn on_initialized(
        &self,
        NotificationContext { peer, .. }: NotificationContext<RoleServer>,
    ) -> impl Future<Output = ()> {
        Box::pin(async move {
            let tell = async |news| match news {
                News::Tools => peer.notify_tool_list_changed().await,
                News::Prompts => peer.notify_prompt_list_changed().await,
                News::Resources => peer.notify_resource_list_changed().await,
                News::Updated(uri) if !self.session.lock().subscriptions.contains(&uri) => Ok(()),
                News::Updated(uri) => peer.notify_resource_updated(ResourceUpdatedNotificationParam::new(uri)).await,
            };
            self.watch(|| peer.is_transport_closed(), &tell).await;
        })
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    /// From 2026-07-28, a client subscribes. The sink drops what it did not ask for.
    fn listen(&self, context: SubscriptionContext) -> impl Future<Output = Reply<()>> {
        Box::pin(async move {
            let tell = async |news| match news {
                News::Tools => context.sink().notify_tool_list_changed().await,
                News::Prompts => context.sink().notify_prompt_list_changed().await,
                News::Resources => context.sink().notify_resource_list_changed().await,
                News::Updated(uri) => context.sink().notify_resource_updated(uri).await,
            };
            context.request_context().ct.run_until_cancelled(self.watch(|| false, &tell)).await;
            Ok(())
        })
    }
}

//! A call that did not end at once. It can be left, and taken up again by its id without running twice.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinError};
use tokio_util::task::AbortOnDropHandle;

use super::line::{Line, Question};
use super::{Output, results};
use crate::files;

/// Dropping it stops the call.
pub(crate) struct Running {
    pub began_ms: u64,
    pub line: Arc<Line>,
    /// A question that the client was given to take away, and what it must come back with.
    pub parked: Mutex<Option<(String, Question)>>,
    id: OnceLock<String>,
    /// None if it was cancelled.
    output: Shared<BoxFuture<'static, Option<Output>>>,
    task: AbortHandle,
}

impl Running {
    pub(super) fn new(task: AbortOnDropHandle<Output>, line: Arc<Line>) -> Arc<Self> {
        let (abort, (parked, id)) = (task.abort_handle(), Default::default());
        let output = task.map(|it| (!it.as_ref().is_err_and(JoinError::is_cancelled)).then(|| results::joined(it)));
        Arc::new(Self { began_ms: files::now_ms(), line, parked, id, output: output.boxed().shared(), task: abort })
    }

    pub(crate) fn id(&self) -> &str {
        self.id.get_or_init(files::random_id)
    }

    pub(crate) async fn output(&self) -> Output {
        self.output.clone().await.unwrap_or_else(|| Output::error("The call was cancelled."))
    }

    /// None while it runs.
    pub(crate) fn outcome(&self) -> Option<Option<Output>> {
        self.output.clone().now_or_never()
    }

    pub(super) fn is_over(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) fn cancel(&self) {
        self.task.abort();
    }

    /// What a client that cannot poll by itself is told.
    pub(crate) fn notice(&self, why: Option<String>) -> Output {
        let (id, why) = (self.id(), why.unwrap_or_else(|| "It has not finished yet.".into()));
        Output::text(format!("running id={id}\n{why} Wait for it with {}.", results::how_to_get(id, None)))
    }
}

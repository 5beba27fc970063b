//! `tools`: calling other tools, as the same caller.

use super::bindings::wit::tools::{Host, Request};
use crate::runtime::Guest;
use crate::tools::{self, Output};

impl Host for Guest {
    async fn call(&mut self, requests: Vec<Request>) -> wasmtime::Result<Vec<Output>> {
        wasmtime::ensure!(self.scope.authority.mode.is_some(), "it called a tool while making its catalogue");
        wasmtime::ensure!(
            requests.len() <= tools::MAX_BATCH,
            "it asked for more than {} calls at once",
            tools::MAX_BATCH
        );
        self.scope.call.trail.used("tools");
        let call = self.scope.call.through(self.scope.authority.granted.clone());
        let run = |Request { tool, arguments }| {
            let call = call.clone();
            async move {
                match serde_json::from_str(&arguments) {
                    Ok(arguments) => tools::dispatch(call, tool, arguments).await,
                    Err(error) => Output::error(format!("The arguments for {tool} are not a JSON object: {error}")),
                }
            }
        };
        Ok(tools::in_parallel(call.server, requests.into_iter().map(run).collect()).await)
    }
}

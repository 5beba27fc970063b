//! `client`: asking the client's user or model.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::bindings::wit::client::{Host, Kind, Request};
use crate::runtime::Guest;

const MAX_REQUESTS: usize = 8;
const MAX_PARAMS: usize = 1 << 20;

/// Each waiting call holds an instance.
static WAITERS: Semaphore = Semaphore::const_new(32);

impl Kind {
    /// As manifests and MCP's capabilities spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation",
            Self::Sampling => "sampling",
            Self::Roots => "roots",
        }
    }
}

impl Guest {
    fn question(&self, Request { kind, params, .. }: &Request) -> Result<Value> {
        let (call, plugin, name) = (&self.scope.call, &self.scope.authority.granted.name, kind.name());
        if !self.scope.authority.client(name) {
            let refusal = format!("The plugin {plugin} has no grant to ask the client for {name}.");
            call.trail.denied(&refusal);
            anyhow::bail!(refusal);
        }
        if !call.line.abilities.answers.contains(kind) {
            call.line.note_lack(*kind);
            anyhow::bail!("This client does not support {name}.");
        }
        call.trail.used(format!("client:{name}"));
        ensure!(params.len() <= MAX_PARAMS, "A request to the client can have at most {MAX_PARAMS} bytes.");
        let mut params: Value = serde_json::from_str(params)
            .ok()
            .filter(Value::is_object)
            .context("The parameters are not a JSON object.")?;
        if *kind == Kind::Elicitation {
            // So that no one takes it for a question of mitten's own.
            let message = format!("The plugin {plugin} asks: {}", params["message"].as_str().unwrap_or_default());
            params = json!({ "message": message, "requestedSchema": params["requestedSchema"] });
        }
        Ok(params)
    }

    async fn ask_client(&mut self, requests: Vec<Request>) -> Result<Vec<String>> {
        let keyed = requests.iter().map(|it| Ok((it.key.clone(), (it.kind, self.question(it)?))));
        let keyed: BTreeMap<_, _> = keyed.collect::<Result<_>>()?;
        ensure!(
            (1..=MAX_REQUESTS).contains(&keyed.len()) && keyed.len() == requests.len(),
            "Ask 1 to {MAX_REQUESTS} things at once, each with its own key."
        );
        let _waiting = WAITERS.try_acquire().context("Too many calls are waiting for answers. Try again later.")?;
        self.scope.slot = None;
        let (call, timeout_s) = (&self.scope.call, self.scope.call.server.settings.approvals.timeout_s);
        let _pause = call.line.pause();
        let answers = tokio::time::timeout(Duration::from_secs(timeout_s.into()), call.line.ask(keyed)).await;
        let answers = answers.ok().and_then(Result::ok).context("The client gave no answer.")?;
        Ok(requests.iter().map(|it| answers.get(&it.key).unwrap_or(&Value::Null).to_string()).collect())
    }
}

impl Host for Guest {
    fn can_ask(&mut self, kind: Kind) -> wasmtime::Result<bool> {
        Ok(self.scope.authority.client(kind.name()) && self.scope.call.line.abilities.answers.contains(&kind))
    }

    async fn ask(&mut self, requests: Vec<Request>) -> wasmtime::Result<Result<Vec<String>, String>> {
        Ok(self.ask_client(requests).await.map_err(|error| error.to_string()))
    }
}

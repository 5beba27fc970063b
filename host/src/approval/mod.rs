//! Asks the user before a write, a command or a connection. Each answer is for what was shown, once.

pub(crate) mod board;
mod preview;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::board::{Posted, Refusals, Request};
pub(crate) use self::preview::{marked, of_changes, of_command};
use crate::files;
use crate::policy::Caller;
use crate::server::Server;
use crate::tools::line::{Asked, Line, Message};

/// What is longer would be cut by a client's dialog, so it is shown only by `mitten approve`.
const MAX_IN_CLIENT: usize = 12_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// For one caller. Each waiting call may hold an instance.
const MAX_WAITING: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Write,
    Command,
    Host,
    /// A client that asks for a token.
    Client,
}

/// What the user is shown.
pub(crate) struct Shown {
    pub summary: String,
    pub detail: String,
}

/// One prompt of each kind at a time.
#[derive(Default)]
pub(crate) struct Approvals {
    turns: [Arc<Mutex<()>>; 4],
    /// Each waiting call holds a clone.
    waiting: Arc<()>,
}

/// A yes. The next prompt of its kind waits until it is dropped.
pub(crate) struct Approval(#[expect(dead_code, reason = "it is held")] OwnedMutexGuard<()>);

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        ["write", "command", "host", "client"][self as usize]
    }
}

/// Waits for the user. An error says why the answer is not yes.
/// `is_settled`: whether an answer to an earlier prompt has made this one needless.
pub(crate) async fn ask(
    server: &Server,
    (caller, line): (&Caller, &Line),
    kind: Kind,
    shown: Shown,
    is_settled: impl Fn() -> bool,
) -> Result<Approval, String> {
    let (settings, name) = (&server.settings.approvals, kind.name());
    let waiting = server.approvals.waiting.clone();
    if Arc::strong_count(&waiting) > MAX_WAITING {
        return Err("Too many calls are waiting for the user's approval. Try again when they have answered.".into());
    }
    let has_dialog = settings.in_client && line.abilities.answers.contains(&Asked::Elicitation);
    let (_pause, time) = (line.pause(), Duration::from_secs(settings.timeout_s.into()));
    let unanswered = || {
        format!(
            "The user did not answer within {} s, so nothing was done. Ask them, then try again.",
            settings.timeout_s
        )
    };
    let failed = |error: anyhow::Error| format!("The user cannot be asked, so nothing was done: {error:#}.");
    let turn = server.approvals.turns[kind as usize].clone();
    if !has_dialog && turn.try_lock().is_err() {
        line.send(Message::Stalled(format!(
            "Nothing is done yet: an earlier {name} waits for the user, who can run: mitten approve\n"
        )));
    }
    let turn = tokio::time::timeout(time, turn.lock_owned()).await.map_err(|_| unanswered())?;
    let refused = |until_ms: u64| {
        let until = files::timestamp(until_ms.cast_signed());
        format!(
            "The user refused a {name}, so nothing was done. No other {name} is put to them until {until}, or until they run: mitten approve --lift"
        )
    };
    if let Some(until_ms) = Refusals::standing(server.home, &caller.name, kind).map_err(failed)? {
        return Err(refused(until_ms));
    }
    if is_settled() {
        return Ok(Approval(turn));
    }
    let request = Request::new(kind, &caller.name, shown, time);
    let posted = Posted::new(server.home, &request).map_err(failed)?;
    let at_terminal = async {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            if let Some(answer) = posted.answer() {
                return Some(answer.is_yes);
            }
        }
    };
    let in_client = async {
        let message = format!("{}\n\n{}", request.summary, request.detail);
        if has_dialog && message.len() <= MAX_IN_CLIENT {
            let field = json!({ "approve": { "type": "boolean", "title": "Approve", "default": true } });
            let params = json!({ "message": message, "requestedSchema": { "type": "object", "properties": field, "required": ["approve"] } });
            // The key cannot be known beforehand, so no answer can come before the question.
            let key = files::random_id();
            if let Ok(answers) = line.ask([(key.clone(), (Asked::Elicitation, params))].into()).await {
                let answer = answers.get(&key).unwrap_or_default();
                match answer["action"].as_str() {
                    Some("accept") => return answer["content"]["approve"].as_bool(),
                    Some("decline") => return Some(false),
                    _ => return None,
                }
            }
        }
        let words = format!(
            "Nothing is done yet: this {name} needs the user's approval. Ask them to run: mitten approve {}\n",
            posted.id
        );
        line.send(Message::Stalled(words));
        std::future::pending().await
    };
    let answer = tokio::time::timeout(time, async {
        tokio::select! { it = at_terminal => it, it = in_client => it }
    })
    .await;
    match answer.map_err(|_| unanswered())? {
        Some(true) => Ok(Approval(turn)),
        Some(false) => {
            Err(refused(Refusals::add(server.home, &caller.name, kind, settings.refusal_s).map_err(failed)?))
        }
        None => Err("The user closed the question without approving, so nothing was done.".into()),
    }
}

impl crate::tools::Call {
    pub(crate) fn needs_approval(&self, kind: Kind) -> bool {
        self.server.settings.approve.contains(&kind)
    }

    pub(crate) async fn approval(&self, kind: Kind, shown: Shown) -> Result<(), String> {
        let answer = Box::pin(ask(self.server, (&self.caller, &self.line), kind, shown, || false)).await.map(drop);
        answer
            .inspect(|()| self.trail.used(format!("approved:{}", kind.name())))
            .inspect_err(|why| self.trail.denied(why))
    }
}

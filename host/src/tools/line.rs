//! The way back to the client while a call runs: progress, log lines and questions. The transport
//! takes them off the line, and knows how its revision of the protocol carries each.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use crate::capability::bindings::wit::client::Kind as Asked;
use crate::capability::bindings::wit::host::Level;

/// Past this, reports are dropped.
const MAX_WAITING: usize = 128;

/// What the client can take.
#[derive(Default)]
pub(crate) struct Abilities {
    pub progress: bool,
    /// The least severe log line that it wants.
    pub log: Option<Level>,
    pub answers: Vec<Asked>,
    /// It waits for as long as a call takes, so the call need not return something to poll.
    pub is_patient: bool,
}

pub(crate) struct Progress {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

/// MCP's results, by the keys of their requests.
pub(crate) type Answers = BTreeMap<String, Value>;

pub(crate) struct Question {
    /// MCP's parameters for each.
    pub requests: BTreeMap<String, (Asked, Value)>,
    /// It is closed once no one waits for the answer.
    pub reply: oneshot::Sender<Answers>,
}

pub(crate) enum Message {
    Progress(Progress),
    Log {
        level: Level,
        plugin: String,
        text: String,
    },
    Question(Question),
    /// The call waits for something that this client cannot give. The model should be told this.
    Stalled(String),
}

#[derive(Default)]
pub(crate) struct Line {
    pub abilities: Abilities,
    state: Mutex<State>,
    arrived: Notify,
    /// The call has ended, so no one takes what is sent.
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    /// What a plugin needed of the client and did not get.
    lacking: Option<Asked>,
    /// How many wait for a person, and since when.
    waiting: Option<(usize, Instant)>,
    waited: Duration,
}

/// While it lives, the time limits of the line's calls stand still.
pub(crate) struct Pause<'a>(&'a Line);

impl Line {
    pub(crate) fn new(abilities: Abilities) -> Self {
        Self { abilities, ..Self::default() }
    }

    pub(crate) fn send(&self, message: Message) {
        let mut state = self.state.lock();
        if state.messages.len() < MAX_WAITING || matches!(message, Message::Question(_) | Message::Stalled(_)) {
            state.messages.push_back(message);
            self.arrived.notify_one();
        }
    }

    /// The receiver fails if the client did not answer in good form, or has gone.
    pub(crate) fn ask(&self, requests: BTreeMap<String, (Asked, Value)>) -> oneshot::Receiver<Answers> {
        let (reply, answers) = oneshot::channel();
        self.send(Message::Question(Question { requests, reply }));
        answers
    }

    pub(crate) fn take(&self) -> Option<Message> {
        let is_due = |message: &Message| !matches!(message, Message::Question(it) if it.reply.is_closed());
        let mut state = self.state.lock();
        std::iter::from_fn(|| state.messages.pop_front()).find(is_due)
    }

    pub(crate) async fn next(&self) -> Message {
        loop {
            if let Some(message) = self.take() {
                return message;
            }
            self.arrived.notified().await;
        }
    }

    pub(crate) fn close_with(&self) -> DropGuard {
        self.closed.clone().drop_guard()
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub(crate) fn note_lack(&self, kind: Asked) {
        self.state.lock().lacking = Some(kind);
    }

    pub(crate) fn lacking(&self) -> Option<Asked> {
        self.state.lock().lacking
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        self.state.lock().waiting.get_or_insert((0, Instant::now())).0 += 1;
        Pause(self)
    }

    /// None if the work takes longer than `time`, pauses aside.
    pub(crate) async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, began, paused) = (std::pin::pin!(work), Instant::now(), self.paused());
        let mut left = time;
        loop {
            if let Ok(outcome) = tokio::time::timeout(left, &mut work).await {
                return Some(outcome);
            }
            left = (time + self.paused() - paused).checked_sub(began.elapsed())?.max(Duration::from_millis(10));
        }
    }

    /// The time for which it has been paused, in all.
    fn paused(&self) -> Duration {
        let state = self.state.lock();
        state.waited + state.waiting.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let last = state.waiting.take_if(|(count, _)| {
            *count -= 1;
            *count == 0
        });
        state.waited += last.map_or(Duration::ZERO, |(_, since)| since.elapsed());
    }
}

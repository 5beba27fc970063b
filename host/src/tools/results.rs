//! Keeps a result within the output budget and a call within the client's patience. What does not
//! fit is kept under an id, so that getting the rest never does the work again.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinError;

use super::line::{Line, Message};
use super::{Content, Output, Running};
use crate::files::random_id;
use crate::policy::Caller;

const MAX_KEPT: usize = 256;
const MAX_KEPT_BYTES: usize = 16 << 20;
/// Room for the note that says what was cut.
const NOTE: usize = 200;

#[derive(Default)]
pub(crate) struct Results(Mutex<VecDeque<Kept>>);

struct Kept {
    id: String,
    caller: Arc<Caller>,
    what: Waiting,
}

#[derive(Clone)]
enum Waiting {
    Text(Arc<str>),
    Call(Arc<Running>),
}

pub(super) fn joined(result: Result<Output, JoinError>) -> Output {
    result.unwrap_or_else(|error| Output::error(format!("mitten itself failed in this call: {error}")))
}

pub(super) fn text_size(output: &Output) -> usize {
    output.texts().map(str::len).sum()
}

pub(super) fn how_to_get(id: &str, offset: Option<usize>) -> String {
    let offset = offset.map(|offset| format!(r#","offset":{offset}"#)).unwrap_or_default();
    format!(r#"capability_call(tool="capability_result", args={{"id":"{id}"{offset}}})"#)
}

impl Results {
    fn keep(&self, id: &str, caller: &Arc<Caller>, what: Waiting) {
        let mut kept = self.0.lock();
        kept.retain(|each| each.id != id);
        kept.push_back(Kept { id: id.into(), caller: caller.clone(), what });
        let size = |each: &Kept| if let Waiting::Text(text) = &each.what { text.len() } else { 0 };
        while kept.len() > 1 && (kept.len() > MAX_KEPT || kept.iter().map(size).sum::<usize>() > MAX_KEPT_BYTES) {
            // Dropping a call that still runs would stop it.
            let is_over = |each: &Kept| !matches!(&each.what, Waiting::Call(call) if !call.is_over());
            let oldest = kept.iter().take(kept.len() - 1).position(is_over).unwrap_or(0);
            kept.remove(oldest);
        }
    }

    pub(crate) fn keep_running(&self, caller: &Arc<Caller>, running: &Arc<Running>) {
        self.keep(running.id(), caller, Waiting::Call(running.clone()));
    }

    /// Stops the calls that are kept.
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Someone else's looks the same as none.
    fn find(&self, caller: &Arc<Caller>, id: &str) -> Option<Waiting> {
        self.0.lock().iter().find(|each| each.id == id && each.caller == *caller).map(|each| each.what.clone())
    }

    pub(crate) fn running(&self, caller: &Arc<Caller>, id: &str) -> Option<Arc<Running>> {
        if let Waiting::Call(running) = self.find(caller, id)? { Some(running) } else { None }
    }

    /// Cuts a result that is over the budget, and keeps all of its text.
    pub(super) fn fit(&self, caller: &Arc<Caller>, output: Output, budget: usize) -> Output {
        let id = LazyCell::new(random_id);
        let (output, whole) = cut(output, budget, |offset| how_to_get(&id, Some(offset)));
        if let Some(whole) = whole {
            self.keep(&id, caller, Waiting::Text(whole.into()));
        }
        output
    }

    /// The next page of a cut result, or the end of a call that was still running.
    pub(super) async fn fetch(
        &self,
        (caller, line): (&Arc<Caller>, &Line),
        id: &str,
        offset: usize,
        budget: usize,
        patience: Duration,
    ) -> Output {
        match self.find(caller, id) {
            None => Output::error(
                "No result has that id now. Results last only a while, on the server that made them. Repeat the call.",
            ),
            Some(Waiting::Call(running)) => {
                let relay = async {
                    loop {
                        match running.line.next().await {
                            Message::Stalled(why) => return running.notice(Some(why)),
                            question @ Message::Question(_) => line.send(question),
                            _ => {}
                        }
                    }
                };
                let either = async {
                    tokio::select! { biased; output = running.output() => output, notice = relay => notice }
                };
                tokio::time::timeout(patience, either).await.unwrap_or_else(|_| running.notice(None))
            }
            Some(Waiting::Text(text)) if offset >= text.len() => {
                Output::error(format!("The result has only {} bytes.", text.len()))
            }
            Some(Waiting::Text(text)) => {
                let start = text.floor_char_boundary(offset);
                let end = start + head_end(&text[start..], budget - NOTE);
                let more = (end < text.len())
                    .then(|| format!("\n[{} more bytes: {}]", text.len() - end, how_to_get(id, Some(end))));
                Output::text(format!("{}{}", &text[start..end], more.unwrap_or_default()))
            }
        }
    }
}

/// Cuts the middle out of text that is over the budget, and then also returns the whole text.
/// `remedy` says how to get what starts at an offset.
pub(crate) fn cut(output: Output, budget: usize, remedy: impl FnOnce(usize) -> String) -> (Output, Option<String>) {
    if text_size(&output) <= budget {
        return (output, None);
    }
    let (whole, room) = (output.texts().collect::<Vec<_>>().join("\n"), budget.saturating_sub(NOTE));
    let media = output.content.into_iter().filter(|content| content.text().is_none());
    let head = head_end(&whole, room * 2 / 3);
    let tail = whole.ceil_char_boundary(whole.len() - room / 3);
    let tail = whole[tail..].find('\n').filter(|&line| line < room / 6).map_or(tail, |line| tail + line + 1);
    let note =
        format!("[…{} of {} bytes are left out here. Get them with {}.]", tail - head, whole.len(), remedy(head));
    let text = Content::Text([whole[..head].trim_end_matches('\n'), &note, &whole[tail..]].join("\n"));
    (Output { content: [text].into_iter().chain(media).collect(), is_error: output.is_error }, Some(whole))
}

/// Where to end at most `room` bytes of text: after a line, if one ends near there.
fn head_end(text: &str, room: usize) -> usize {
    let end = text.floor_char_boundary(room);
    text[..end].rfind('\n').filter(|&line| end < text.len() && line > room / 2).map_or(end, |line| line + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Mode;

    fn text(output: &Output) -> &str {
        let Content::Text(text) = &output.content[0] else { panic!("not text") };
        text
    }

    fn id(text: &str) -> &str {
        &text.split(r#""id":""#).nth(1).unwrap()[..16]
    }

    #[tokio::test]
    async fn pages_add_up_to_what_was_cut() {
        let (results, caller) = (Results::default(), Caller::local(Mode::Build));
        let whole: String = (0..900).map(|n| format!("line é {n}\n")).collect();
        let cut = results.fit(&caller, Output::error(&whole), 2000);
        assert!(cut.is_error && text(&cut).len() <= 2000);
        assert!(text(&cut).starts_with("line é 0\n") && text(&cut).ends_with("line é 899\n"));
        let mut joined = String::new();
        while joined.len() < whole.len() {
            let page =
                results.fetch((&caller, &Line::default()), id(text(&cut)), joined.len(), 2000, Duration::ZERO).await;
            assert!(text(&page).len() <= 2000);
            joined += text(&page).split("\n[").next().unwrap();
        }
        assert_eq!(joined, whole);
        let stranger = Arc::new(Caller { name: "other".into(), mode: Mode::Build, token: String::new() });
        assert!(results.fetch((&stranger, &Line::default()), id(text(&cut)), 0, 2000, Duration::ZERO).await.is_error);
    }

    #[tokio::test]
    async fn a_slow_call_is_resumed_not_repeated() {
        let (results, caller) = (Results::default(), Caller::local(Mode::Build));
        let (finish, finished) = tokio::sync::oneshot::channel();
        let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async { finished.await.unwrap() }));
        let running = Running::new(task, Arc::default());
        results.keep_running(&caller, &running);
        let first = running.notice(None);
        let again = results.fetch((&caller, &Line::default()), id(text(&first)), 0, 2000, Duration::ZERO).await;
        assert!(text(&first).starts_with("running id=") && text(&again) == text(&first));
        assert!(finish.send(Output::text("done")).is_ok());
        assert_eq!(
            text(&results.fetch((&caller, &Line::default()), id(text(&first)), 0, 2000, Duration::MAX).await),
            "done"
        );
    }
}

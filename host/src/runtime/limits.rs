//! The caps on one call, and the words for a call that hit one.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime::component::ResourceTableError;
use wasmtime::{ResourceLimiter, Trap};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::capability::bindings::wit::types::{Body, Document};
use crate::tools::{Content, Output};

pub(super) const MAX_HANDLES: usize = 256;
/// The most that a guest can hand to the host at once.
pub(super) const MAX_TRANSFER: usize = 128 << 20;
pub(super) const MAX_TABLE_ELEMENTS: usize = 100_000;
const MAX_TEXT: usize = 4 << 20;
const MAX_MEDIA: usize = 16 << 20;
const MAX_BLOCKS: usize = 256;
const STDERR_TAIL: usize = 2000;

/// One cap on all of an instance's memories together.
pub(super) struct MemoryCap {
    limit: usize,
    pub used: usize,
}

impl MemoryCap {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }
}

impl ResourceLimiter for MemoryCap {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(desired - current);
        // A trap names the cause. A guest that was only refused would abort without saying why.
        wasmtime::ensure!(self.used <= self.limit, "it needed more than its memory limit of {} MB", self.limit >> 20);
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }
}

pub(super) fn check_output(output: Output) -> Result<Output> {
    let (mut text, mut media) = (0, 0);
    for content in &output.content {
        match content {
            Content::Text(block) => text += block.len(),
            Content::Document(Document { uri, mime_type, body }) => {
                text += uri.len() + mime_type.len();
                match body {
                    Body::Text(block) => text += block.len(),
                    Body::Bytes(bytes) => media += bytes.len(),
                }
            }
            Content::Media(block) => {
                let is_known = ["image/", "audio/"].iter().any(|kind| block.mime_type.starts_with(kind));
                ensure!(
                    is_known && block.mime_type.len() < 100,
                    "it returned media that is neither an image nor a sound."
                );
                media += block.bytes.len();
            }
        }
    }
    ensure!(
        text <= MAX_TEXT && media <= MAX_MEDIA && output.content.len() <= MAX_BLOCKS,
        "its output passed the limit of {} MB of text, {} MB of media or {MAX_BLOCKS} blocks. Ask it for less.",
        MAX_TEXT >> 20,
        MAX_MEDIA >> 20
    );
    Ok(output)
}

pub(super) fn explain(error: &wasmtime::Error, stderr: &Tail) -> anyhow::Error {
    let cause = error.root_cause().to_string();
    let cause = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ResourceTableError::Full), _) => format!("it held more than its limit of {MAX_HANDLES} open handles"),
        (_, Some(Trap::UnreachableCodeReached)) => "it crashed".into(),
        _ if cause.contains("fuel") => {
            format!("it passed the host more than the limit of {} MB at once", MAX_TRANSFER >> 20)
        }
        _ => cause,
    };
    match String::from_utf8_lossy(stderr.0.lock().make_contiguous()).trim() {
        "" => anyhow!("{cause}."),
        last_words => anyhow!("{cause}. Its last words:\n{last_words}"),
    }
}

/// A guest's stderr. Only its end is kept, which is where a panic's message is.
#[derive(Clone, Default)]
pub(super) struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl IsTerminal for Tail {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Tail {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 writes here, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Tail {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut tail = self.0.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL)..]);
        let excess = tail.len().saturating_sub(STDERR_TAIL);
        tail.drain(..excess);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Tail {
    async fn ready(&mut self) {}
}

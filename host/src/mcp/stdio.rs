//! MCP on stdin and stdout.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use futures_util::StreamExt;
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use super::Connection;
use super::frames::{Frames, MAX_MESSAGE};
use crate::policy::Caller;
use crate::server::Server;

/// While this much waits for a client that is not reading, we stop reading too.
const MAX_UNSENT: usize = 64 << 20;

/// Serves one client until it closes stdin.
pub(crate) async fn serve(server: &'static Server) -> Result<()> {
    let connection = Connection::new(server, Caller::local(server.settings.mode), CancellationToken::new());
    let _restore = [BlockingMode::save(rustix::stdio::stdin()), BlockingMode::save(rustix::stdio::stdout())];
    let transport = Stdio::open(connection.closed.clone())?;
    let outbox = transport.outbox.clone();
    server.begin_serving();
    match connection.serve(transport).await {
        Ok(running) => _ = running.waiting().await?,
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    outbox.finish().await;
    Ok(())
}

/// Puts back what we change on a descriptor that other processes may share.
struct BlockingMode(BorrowedFd<'static>, OFlags);

impl BlockingMode {
    fn save(descriptor: BorrowedFd<'static>) -> Option<Self> {
        fcntl_getfl(descriptor).ok().map(|flags| Self(descriptor, flags))
    }
}

impl Drop for BlockingMode {
    fn drop(&mut self) {
        let _ = fcntl_setfl(self.0, self.1);
    }
}

struct Stdio {
    input: FramedRead<Box<dyn AsyncRead + Send + Unpin>, Frames>,
    outbox: Arc<Outbox>,
    closed: CancellationToken,
    has_begun: bool,
}

/// Whole messages that wait to be written. Those that gather while a write is due go out together.
#[derive(Default)]
struct Outbox {
    unsent: Mutex<Vec<u8>>,
    filled: Notify,
    drained: Notify,
    finishing: CancellationToken,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Stdio {
    /// tokio's own stdin and stdout cross a thread for every message. Clients hand over pipes, or
    /// socket pairs as Node does, and both can be polled directly.
    fn open(closed: CancellationToken) -> io::Result<Self> {
        let socket = |descriptor: BorrowedFd<'_>| {
            let stream = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned()?);
            stream.set_nonblocking(true)?;
            UnixStream::from_std(stream)
        };
        let (stdin, stdout) = (io::stdin(), io::stdout());
        let input: Box<dyn AsyncRead + Send + Unpin> = match FileType::from_raw_mode(fstat(&stdin)?.st_mode) {
            FileType::Fifo => Box::new(pipe::Receiver::from_owned_fd(stdin.as_fd().try_clone_to_owned()?)?),
            FileType::Socket => Box::new(socket(stdin.as_fd())?),
            _ => Box::new(tokio::io::stdin()),
        };
        let output: Box<dyn AsyncWrite + Send + Unpin> = match FileType::from_raw_mode(fstat(&stdout)?.st_mode) {
            FileType::Fifo => Box::new(pipe::Sender::from_owned_fd(stdout.as_fd().try_clone_to_owned()?)?),
            FileType::Socket => Box::new(socket(stdout.as_fd())?),
            _ => Box::new(tokio::io::stdout()),
        };
        let outbox = Arc::new(Outbox::default());
        *outbox.writer.lock() = Some(tokio::spawn(outbox.clone().write(output, closed.clone())));
        Ok(Self {
            input: FramedRead::with_capacity(input, Frames::new(MAX_MESSAGE), 64 << 10),
            outbox,
            closed,
            has_begun: false,
        })
    }

    async fn next_message(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            while self.outbox.unsent.lock().len() > MAX_UNSENT {
                self.outbox.drained.notified().await;
            }
            match self.input.next().await?.ok()? {
                Err(failure) => _ = self.outbox.push(&ServerJsonRpcMessage::error(failure.0, failure.1)),
                // rmcp would end the session on a stray response before the first request.
                Ok(ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_)) if !self.has_begun => {}
                Ok(message) => {
                    self.has_begun |= matches!(message, ClientJsonRpcMessage::Request(_));
                    return Some(message);
                }
            }
        }
    }
}

impl Outbox {
    fn push(&self, message: &ServerJsonRpcMessage) -> io::Result<()> {
        let mut unsent = self.unsent.lock();
        let length = unsent.len();
        serde_json::to_writer(&mut *unsent, message).inspect_err(|_| unsent.truncate(length))?;
        unsent.push(b'\n');
        self.filled.notify_one();
        Ok(())
    }

    async fn write(self: Arc<Self>, mut output: Box<dyn AsyncWrite + Send + Unpin>, closed: CancellationToken) {
        let (_no_one_listens, mut sending) = (closed.drop_guard(), Vec::new());
        loop {
            std::mem::swap(&mut sending, &mut *self.unsent.lock());
            self.drained.notify_one();
            if sending.is_empty() {
                if self.finishing.is_cancelled() {
                    return;
                }
                self.filled.notified().await;
            } else if output.write_all(&sending).await.is_err() || output.flush().await.is_err() {
                return;
            }
            sending.clear();
            sending.shrink_to(256 << 10);
        }
    }

    /// Gives a client that is still reading a moment to take the last answers.
    async fn finish(&self) {
        self.finishing.cancel();
        self.filled.notify_one();
        let writer = self.writer.lock().take();
        if let Some(writer) = writer {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(5), writer).await;
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.outbox.push(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.closed.clone().run_until_cancelled(self.next_message()).await.flatten();
        if message.is_none() {
            self.closed.cancel();
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Accepts connections. Those that never show a token cannot crowd out those that do.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::server::Server;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD: usize = 64 << 10;
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Each request carries its connection's, to be set once a token is accepted.
#[derive(Clone, Default)]
pub(super) struct Trusted(pub Arc<AtomicBool>);

/// Oldest first.
#[derive(Default)]
pub(super) struct Connections {
    open: VecDeque<(Trusted, JoinHandle<()>)>,
    closing: CancellationToken,
}

pub(super) async fn accept(
    server: &Server,
    listener: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) -> Connections {
    let (mut connections, mut stop, mut http) = (Connections::default(), std::pin::pin!(stop), http1::Builder::new());
    // This bounds a connection that is idle between requests too.
    let patience = Duration::from_secs(server.settings.http.read_timeout_s.into());
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD);
    loop {
        let accepted =
            tokio::select! { accepted = listener.accept() => accepted, () = &mut stop => return connections };
        let Ok((stream, _)) = accepted else {
            // Out of descriptors, most likely.
            connections.evict_stranger();
            tokio::time::sleep(Duration::from_millis(5)).await;
            continue;
        };
        if !connections.make_room() {
            continue;
        }
        let _ = stream.set_nodelay(true);
        let (trusted, service, closing) =
            (Trusted::default(), TowerToHyperService::new(router.clone()), connections.closing.clone());
        let mark = trusted.clone();
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(mark.clone());
            service.call(request)
        });
        let connection = http.serve_connection(TokioIo::new(stream), service);
        let serve = async move {
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(&mut connection).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        };
        connections.open.push_back((trusted, tokio::spawn(serve)));
    }
}

impl Connections {
    fn make_room(&mut self) -> bool {
        if self.open.len().is_multiple_of(64) {
            self.open.retain(|(_, task)| !task.is_finished());
        }
        self.open.len() < MAX_CONNECTIONS || self.evict_stranger()
    }

    fn evict_stranger(&mut self) -> bool {
        let oldest = self.open.iter().position(|(trusted, _)| !trusted.0.load(Ordering::Relaxed));
        oldest.and_then(|at| self.open.remove(at)).map(|(_, task)| task.abort()).is_some()
    }

    /// `drain` ends the requests, and then their answers get a moment to go out.
    pub(super) async fn close(self, drain: impl Future<Output = ()>) {
        self.closing.cancel();
        drain.await;
        let _ = tokio::time::timeout(LAST_WORDS, futures_util::future::join_all(self.open.into_iter().map(|it| it.1)))
            .await;
    }
}

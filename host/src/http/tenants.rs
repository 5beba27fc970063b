//! What each token has to itself: a server, its sessions, and its share of requests.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::rate::Rate;
use crate::auth::{Keyring, Token};
use crate::files;
use crate::mcp::Connection;
use crate::policy::Caller;
use crate::server::Server;

/// A request is checked as it comes. This is for the calls, streams and processes under way.
const REVOCATION_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Tenant {
    pub mcp: StreamableHttpService<Connection, LocalSessionManager>,
    pub sessions: Arc<LocalSessionManager>,
    pub rate: Rate,
    pub requests: Arc<Semaphore>,
    /// It ends what only listens.
    pub closing: CancellationToken,
    /// It ends everything.
    pub ended: CancellationToken,
    server: &'static Server,
}

pub(super) struct Tenants {
    pub keyring: Keyring,
    server: &'static Server,
    /// By the token's id.
    all: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Tenants {
    pub(super) fn new(server: &'static Server) -> Self {
        Self { keyring: Keyring::new(server.home), server, all: Mutex::default() }
    }

    pub(super) fn all(&self) -> Vec<Arc<Tenant>> {
        self.all.lock().values().cloned().collect()
    }

    pub(super) fn of(&self, name: &str, token: &Token) -> Result<Arc<Tenant>> {
        let mut all = self.all.lock();
        if let Some(tenant) = all.get(&token.id) {
            return Ok(tenant.clone());
        }
        let (settings, server) = (&self.server.settings.http, self.server.branch(&self.roots(token)?)?);
        let mode = token.mode.map_or(server.settings.mode, |mode| mode.min(server.settings.mode));
        let caller = Arc::new(Caller { name: format!("token {name}"), mode, token: token.id.clone() });
        let (ended, mut sessions) = (CancellationToken::new(), LocalSessionManager::default());
        sessions.session_config.keep_alive = Some(Duration::from_secs(settings.session_idle_s.into()));
        // It would keep every answer for a minute, for a client that never asks again.
        (sessions.session_config.sse_retry, sessions.session_config.completed_cache_ttl) = (None, Duration::ZERO);
        // `site` and `endpoint` have checked the host and the size.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX)
            .with_json_response(true)
            .with_sse_retry(None)
            .with_cancellation_token(ended.clone());
        let (sessions, closing) = (Arc::new(sessions), ended.child_token());
        let closed = closing.clone();
        let mcp = StreamableHttpService::new(
            move || Ok(Connection::new(server, caller.clone(), closed.clone())),
            sessions.clone(),
            config,
        );
        let (rate, requests) =
            (Rate::per_minute(settings.requests_per_minute), Semaphore::new(settings.max_requests as usize).into());
        Ok(all
            .entry(token.id.clone())
            .or_insert(Arc::new(Tenant { mcp, sessions, rate, requests, closing, ended, server }))
            .clone())
    }

    /// What both the token and the server have.
    fn roots(&self, token: &Token) -> Result<Vec<PathBuf>> {
        let served = || self.server.workspaces.iter().map(|workspace| &workspace.root);
        if token.workspaces.is_empty() {
            return Ok(served().cloned().collect());
        }
        let mut roots = Vec::new();
        // A tool may since have put a link in a folder's place.
        for own in token.workspaces.iter().filter(|own| own.is_dir() && files::real(own) == **own) {
            roots.extend(served().any(|root| own.starts_with(root)).then(|| own.clone()));
            roots.extend(served().filter(|root| root.starts_with(own) && *root != own).cloned());
        }
        ensure!(!roots.is_empty(), "this server serves none of the token's workspaces");
        Ok(roots)
    }

    pub(super) async fn follow_revocations<T>(&self) -> T {
        loop {
            tokio::time::sleep(REVOCATION_CHECK).await;
            let Ok(known) = self.keyring.now() else { continue };
            let is_valid = |id: &String| known.tokens.values().any(|token| token.id == *id && !token.is_expired());
            for (_, tenant) in self.all.lock().extract_if(|id, _| !is_valid(id)) {
                tenant.ended.cancel();
                tokio::spawn(tenant.server.close());
            }
        }
    }
}

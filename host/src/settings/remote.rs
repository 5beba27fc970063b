//! `[http]` and `[approvals]`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Http {
    pub listen: SocketAddr,
    /// Where a tunnel or proxy offers the server. Empty if none does.
    pub public_url: String,
    /// Web pages that may call it.
    pub allow_origins: Vec<String>,
    pub oauth: bool,
    pub max_body_mb: u32,
    /// These three are for each token.
    pub requests_per_minute: u32,
    pub max_requests: u32,
    pub max_sessions: u32,
    pub session_idle_s: u32,
    /// For a request's head, and again for its body.
    pub read_timeout_s: u32,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Approvals {
    /// Whether a client's own dialog may answer.
    pub in_client: bool,
    pub timeout_s: u32,
    pub refusal_s: u32,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 3000).into(),
            public_url: String::new(),
            allow_origins: Vec::new(),
            oauth: true,
            max_body_mb: 16,
            requests_per_minute: 1_000_000,
            max_requests: 1024,
            max_sessions: 1024,
            session_idle_s: 1800,
            read_timeout_s: 20,
        }
    }
}

impl Default for Approvals {
    fn default() -> Self {
        Self { in_client: true, timeout_s: 300, refusal_s: 600 }
    }
}

impl Http {
    /// Gives each address as a browser would write its origin.
    pub(super) fn settle(&mut self) -> Result<()> {
        if !self.public_url.is_empty() {
            self.public_url = public_origin(&self.public_url).context("http.public_url")?;
        }
        for allowed in &mut self.allow_origins {
            let origin = url::Url::parse(allowed).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
            *allowed = origin
                .with_context(|| format!("http.allow_origins: `{allowed}` is not an origin"))?
                .ascii_serialization();
        }
        Ok(())
    }
}

pub(crate) fn public_origin(text: &str) -> Result<String> {
    let url = url::Url::parse(text).with_context(|| format!("`{text}` is not a URL"))?;
    ensure!(
        url.scheme() == "https"
            && ["/", "/mcp"].contains(&url.path())
            && url.query().is_none()
            && url.username().is_empty(),
        "`{text}` must be https://HOST, with no path of its own"
    );
    Ok(url.origin().ascii_serialization())
}

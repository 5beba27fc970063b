//! OAuth 2.1: authorization codes with PKCE, and rotating refresh tokens.
//!
//! Nothing that comes over the network can consent. The browser only waits, while the user answers
//! on this machine with `mitten approve`.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::client::Client;
use super::tokens::{Grant, Token, Tokens, same, secret};
use crate::approval::board::{Posted, Request};
use crate::approval::{Kind, Shown};
use crate::files::{self, one_line};
use crate::policy::Mode;
use crate::server::Server;

pub(crate) const ACCESS_TIME: Duration = Duration::from_secs(3600);
/// Without a refresh in this time, a grant ends.
const IDLE_TIME: Duration = Duration::from_secs(90 * 86_400);
const CODE_TIME: Duration = Duration::from_secs(120);
const MAX_WAITING: usize = 256;
const MAX_SPENT: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Authorize {
    response_type: String,
    client_id: String,
    redirect_uri: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    state: Option<String>,
    resource: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Exchange {
    pub grant_type: String,
    pub client_id: String,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
}

/// With OAuth's code for it.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(crate) struct Denial(pub &'static str, &'static str);

pub(crate) enum Consent {
    /// With the id to approve, and what the user will be asked.
    Awaited(String, String),
    /// Yes or no: the browser goes on to here.
    Decided(Url),
}

pub(crate) struct Issuer {
    server: &'static Server,
    /// Oldest first.
    waiting: Mutex<VecDeque<Waiting>>,
    codes: Mutex<Vec<Code>>,
}

struct Asked {
    request: Authorize,
    name: String,
    redirect: Url,
    /// This server's origin, as the client reached it.
    base: String,
}

struct Waiting {
    /// Only the browser that asked has it.
    ticket_sha256: String,
    asked: Asked,
    posted: Posted,
    summary: String,
    until: Instant,
}

struct Code {
    sha256: String,
    asked: Asked,
    mode: Mode,
    roots: Vec<PathBuf>,
    until: Instant,
    is_used: bool,
    /// The id of the token that it bought.
    token: Option<String>,
}

pub(crate) fn resource(base: &str) -> String {
    format!("{base}/mcp")
}

fn check_resource(asked: Option<&str>, base: &str) -> Result<()> {
    let is_ours =
        |asked: &str| [base, &resource(base)].iter().any(|ours| ours.eq_ignore_ascii_case(asked.trim_end_matches('/')));
    ensure!(asked.is_none_or(is_ours), Denial("invalid_target", "The resource is not this server."));
    Ok(())
}

impl Issuer {
    pub(crate) fn new(server: &'static Server) -> Self {
        Self { server, waiting: Mutex::default(), codes: Mutex::default() }
    }

    fn roots(&self) -> Vec<PathBuf> {
        self.server.workspaces.iter().map(|workspace| workspace.root.clone()).collect()
    }

    /// Puts the question to the user. Returns the ticket with which the browser waits.
    pub(crate) fn authorize(&self, request: Authorize, base: &str) -> Result<String> {
        let client = Client::of(&request.client_id)?;
        let redirect = client.redirect(request.redirect_uri.as_deref())?;
        ensure!(request.response_type == "code", "The response_type must be code.");
        ensure!(
            request.code_challenge_method == "S256" && request.code_challenge.len() == 43,
            "PKCE with S256 is required."
        );
        check_resource(request.resource.as_deref(), base)?;
        let (name, time) = (
            client.client_name.unwrap_or_default(),
            Duration::from_secs(self.server.settings.approvals.timeout_s.into()),
        );
        let roots: Vec<_> = self.roots().iter().map(|root| root.display().to_string()).collect();
        let place = &redirect[..url::Position::BeforePath];
        let summary =
            format!("Give a token to {}, which calls itself \"{}\"?", one_line(place, 150), one_line(&name, 60));
        let detail = format!(
            "It could use {} in {} mode, on {}.\nApprove only if you began this sign-in, and your browser shows this same id.",
            resource(base),
            self.server.settings.mode,
            roots.join(" and ")
        );
        let question = Request::new(Kind::Client, "a browser", Shown { summary: summary.clone(), detail }, time);
        let (posted, (ticket, ticket_sha256)) = (Posted::new(self.server.home, &question)?, secret());
        let mut waiting = self.waiting.lock();
        waiting.retain(|it| it.until > Instant::now());
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        let asked = Asked { request, name, redirect, base: base.into() };
        // The browser may need a moment to fetch an answer that came in time.
        waiting.push_back(Waiting {
            ticket_sha256,
            asked,
            posted,
            summary,
            until: Instant::now() + time + Duration::from_secs(3),
        });
        Ok(ticket)
    }

    pub(crate) fn consent(&self, ticket: &str) -> Result<Consent> {
        let (mut waiting, sha256) = (self.waiting.lock(), files::sha256(ticket.as_bytes()));
        waiting.retain(|it| it.until > Instant::now());
        let at = waiting.iter().position(|it| same(&it.ticket_sha256, &sha256));
        let at = at.context("This sign-in was not answered in time, or is over. Nothing was granted by it. Start again from your client.")?;
        let Some(answer) = waiting[at].posted.answer() else {
            return Ok(Consent::Awaited(waiting[at].posted.id.clone(), waiting[at].summary.clone()));
        };
        let asked = waiting.remove(at).context("It has just gone.")?.asked;
        let (mut url, (code, sha256)) = (asked.redirect.clone(), secret());
        url.query_pairs_mut()
            .extend_pairs([
                if answer.is_yes { ("code", &*code) } else { ("error", "access_denied") },
                ("iss", &asked.base),
            ])
            .extend_pairs(asked.request.state.iter().map(|state| ("state", state)));
        if answer.is_yes {
            let (mode, mut codes) =
                (answer.mode.unwrap_or(Mode::Build).min(self.server.settings.mode), self.codes.lock());
            codes.retain(|code| code.until + ACCESS_TIME > Instant::now());
            let roots = if answer.workspaces.is_empty() { self.roots() } else { answer.workspaces };
            codes.push(Code {
                sha256,
                asked,
                mode,
                roots,
                until: Instant::now() + CODE_TIME,
                is_used: false,
                token: None,
            });
        }
        Ok(Consent::Decided(url))
    }

    /// Returns a token and a refresh token. This blocks on the disk.
    pub(crate) fn exchange(&self, request: &Exchange, base: &str) -> Result<(String, String)> {
        check_resource(request.resource.as_deref(), base)?;
        match request.grant_type.as_str() {
            "authorization_code" => self.redeem(request, base),
            "refresh_token" => self.refresh(request, base),
            _ => Err(Denial("unsupported_grant_type", "Use authorization_code or refresh_token.").into()),
        }
    }

    fn redeem(&self, request: &Exchange, base: &str) -> Result<(String, String)> {
        let (mut codes, sha256) = (self.codes.lock(), files::sha256(request.code.as_bytes()));
        let code = codes
            .iter_mut()
            .find(|code| same(&code.sha256, &sha256))
            .ok_or(Denial("invalid_grant", "The code is unknown."))?;
        if std::mem::replace(&mut code.is_used, true) {
            Tokens::update(self.server.home, |tokens| tokens.retain(|_, it| Some(&it.id) != code.token.as_ref()))?;
            return Err(Denial(
                "invalid_grant",
                "The code was already used, so what it bought is revoked. Sign in again.",
            )
            .into());
        }
        let Asked { request: asked, name, redirect, base: issuer } = &code.asked;
        ensure!(code.until > Instant::now(), Denial("invalid_grant", "The code has expired."));
        ensure!(
            asked.client_id == request.client_id
                && issuer == base
                && request.redirect_uri.as_ref().is_none_or(|uri| uri.parse().as_ref() == Ok(redirect)),
            Denial("invalid_grant", "The code is for another client, redirect_uri or server.")
        );
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&request.code_verifier));
        ensure!(same(&challenge, &asked.code_challenge), Denial("invalid_grant", "The code_verifier is wrong."));
        // It is for what the user was shown, even if a later server has more.
        let (mut token, _) = Token::new(Some(code.mode), code.roots.clone(), None);
        let client_sha256 = files::sha256(request.client_id.as_bytes());
        let grant = Grant {
            resource: resource(base),
            client_sha256,
            access_expires_ms: 0,
            refresh_sha256: String::new(),
            spent: Vec::new(),
        };
        let secrets = rotate(&mut token, grant);
        let name: String = name.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).take(24).collect();
        code.token = Some(token.id.clone());
        Tokens::add(self.server.home, &format!("oauth-{name}-{:.6}", token.id), token).map(|()| secrets)
    }

    fn refresh(&self, request: &Exchange, base: &str) -> Result<(String, String)> {
        let sha256 = files::sha256(request.refresh_token.as_bytes());
        let knows = |token: &Token| {
            token.oauth.iter().flat_map(|it| it.spent.iter().chain([&it.refresh_sha256])).any(|it| same(it, &sha256))
        };
        let unknown = Denial("invalid_grant", "The refresh token is unknown, expired or revoked. Sign in again.");
        // A stranger's guess must not cost a write.
        ensure!(Tokens::load(self.server.home)?.tokens.values().any(knows), unknown);
        Tokens::update(self.server.home, |tokens| {
            let found = tokens.iter_mut().find(|(_, token)| knows(token) && !token.is_expired());
            let Some((name, grant, token)) = found.and_then(|(name, it)| Some((name.clone(), it.oauth.clone()?, it)))
            else {
                return Err(unknown);
            };
            if !same(&grant.refresh_sha256, &sha256) {
                tokens.remove(&name);
                Err(Denial(
                    "invalid_grant",
                    "The refresh token was already used, so its grant is revoked. Sign in again.",
                ))
            } else if grant.client_sha256 != files::sha256(request.client_id.as_bytes())
                || grant.resource != resource(base)
            {
                Err(Denial("invalid_grant", "The refresh token is for another client or server."))
            } else {
                Ok(rotate(token, grant))
            }
        })?
        .map_err(Into::into)
    }
}

/// Gives a grant new secrets, and ends the old.
fn rotate(token: &mut Token, mut grant: Grant) -> (String, String) {
    let ((access, access_sha256), (refresh, refresh_sha256), now_ms) = (secret(), secret(), files::now_ms());
    grant.spent.extend(Some(std::mem::replace(&mut grant.refresh_sha256, refresh_sha256)).filter(|it| !it.is_empty()));
    grant.spent.drain(..grant.spent.len().saturating_sub(MAX_SPENT));
    grant.access_expires_ms = now_ms + ACCESS_TIME.as_millis() as u64;
    (token.sha256, token.expires_ms, token.oauth) =
        (access_sha256, Some(now_ms + IDLE_TIME.as_millis() as u64), Some(grant));
    (access, refresh)
}

//! `/mcp`: admission, and then rmcp.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::body::Body as _;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connections::Trusted;
use super::rate::Rate;
use super::refuse;
use super::site::Base;
use super::tenants::{Tenant, Tenants};
use crate::auth::oauth;
use crate::server::Server;

/// These three are for all tokens together.
const MAX_REQUESTS: u32 = 4096;
const MAX_BODIES_KB: usize = 256 << 10;
const MAX_SESSIONS: usize = 8192;
const FAILURES_PER_MINUTE: u32 = 60;
/// An answer that comes within this time is sent as plain JSON, which clients read faster than a stream.
const PROMPT: Duration = Duration::from_secs(1);
const DRAIN_TIME: Duration = Duration::from_secs(10);

type Admitted<T> = Result<T, Box<Response>>;

pub(super) struct Endpoint {
    pub tenants: Tenants,
    server: &'static Server,
    failures: Rate,
    requests: Arc<Semaphore>,
    bodies_kb: Arc<Semaphore>,
}

fn stop<T>(status: StatusCode, why: &str) -> Admitted<T> {
    Err(refuse(status, why).into())
}

fn too_often(why: &str, wait_s: u64) -> Box<Response> {
    let mut response = refuse(StatusCode::TOO_MANY_REQUESTS, why);
    response.headers_mut().insert(header::RETRY_AFTER, wait_s.into());
    response.into()
}

pub(super) async fn serve(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    endpoint.answer(request).await.unwrap_or_else(|refusal| *refusal)
}

impl Endpoint {
    pub(super) fn new(server: &'static Server) -> Self {
        let [requests, bodies_kb] = [MAX_REQUESTS as usize, MAX_BODIES_KB].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            tenants: Tenants::new(server),
            server,
            failures: Rate::per_minute(FAILURES_PER_MINUTE),
            requests,
            bodies_kb,
        }
    }

    async fn answer(&self, request: Request) -> Admitted<Response> {
        let (head, body) = request.into_parts();
        let (tenant, mut held) = (self.authenticate(&head)?, Vec::new());
        tenant.rate.take().map_err(|wait_s| too_often("This token is over http.requests_per_minute.", wait_s))?;
        // A stream of notifications is bounded by its session.
        if head.method != Method::GET {
            let (Ok(own), shared) =
                (tenant.requests.clone().try_acquire_owned(), self.requests.clone().try_acquire_owned())
            else {
                return stop(StatusCode::TOO_MANY_REQUESTS, "This token has http.max_requests under way.");
            };
            held.extend([
                own,
                shared.or_else(|_| stop(StatusCode::SERVICE_UNAVAILABLE, "The server is busy, or stopping."))?,
            ]);
            self.check_sessions(&tenant, &head).await?;
        }
        let (is_post, body) = (head.method == Method::POST, self.read(body, &mut held).await?);
        let answer = async {
            let response = tenant.mcp.handle(Request::from_parts(head, Full::new(body))).await.map(Body::new);
            let is_stream = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "text/event-stream");
            if is_stream && is_post { shorten(response, held).await } else { response }
        };
        match tenant.ended.run_until_cancelled(answer).await {
            Some(response) => Ok(response),
            None => stop(StatusCode::SERVICE_UNAVAILABLE, "The token was revoked, or the server is stopping."),
        }
    }

    /// A good token is looked at first, so no number of bad ones can keep it out.
    fn authenticate(&self, head: &Parts) -> Admitted<Arc<Tenant>> {
        let base = head.extensions.get().map_or("", |Base(base)| base);
        let known = self.tenants.keyring.now().inspect_err(|error| tracing::error!("{error:#}"));
        let known = known.or_else(|_| stop(StatusCode::SERVICE_UNAVAILABLE, "The server cannot read its tokens."))?;
        let secret = head.headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, secret) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
        });
        let mut refusal = match secret.map(|secret| known.find(secret)) {
            Some(Some((name, token))) if token.opens(&oauth::resource(base)) => {
                head.extensions.get().inspect(|Trusted(trusted)| trusted.store(true, Ordering::Relaxed));
                return self
                    .tenants
                    .of(name, token)
                    .or_else(|error| stop(StatusCode::FORBIDDEN, &format!("{error:#}")));
            }
            None => refuse(StatusCode::UNAUTHORIZED, "Send a token in the header Authorization: Bearer TOKEN."),
            Some(Some(_)) => refuse(StatusCode::UNAUTHORIZED, "The token has expired, or is for another server."),
            Some(None) => match self.failures.take() {
                Ok(()) => refuse(StatusCode::UNAUTHORIZED, "The token is unknown, or was revoked."),
                Err(wait_s) => *too_often("The token is unknown, like many others lately.", wait_s),
            },
        };
        let mut challenge = String::from(r#"Bearer realm="mitten""#);
        challenge.extend(secret.map(|_| r#", error="invalid_token""#));
        if self.server.settings.http.oauth {
            challenge += &format!(r#", resource_metadata="{base}/.well-known/oauth-protected-resource/mcp""#);
        }
        refusal.headers_mut().extend(challenge.parse().map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
        Err(refusal.into())
    }

    async fn check_sessions(&self, tenant: &Tenant, head: &Parts) -> Admitted<()> {
        let is_stateless =
            head.headers.get("mcp-protocol-version").is_some_and(|it| it.as_bytes() >= b"2026-07-28".as_slice());
        if is_stateless || head.headers.contains_key("mcp-session-id") {
            return Ok(());
        }
        if tenant.sessions.sessions.read().await.len() >= self.server.settings.http.max_sessions as usize {
            return Err(too_often("This token has http.max_sessions open. End one with DELETE.", 60));
        }
        let mut total = 0;
        for each in self.tenants.all() {
            total += each.sessions.sessions.read().await.len();
        }
        if total < MAX_SESSIONS {
            Ok(())
        } else {
            stop(StatusCode::SERVICE_UNAVAILABLE, "The server has too many sessions.")
        }
    }

    async fn read(&self, mut body: Body, held: &mut Vec<OwnedSemaphorePermit>) -> Admitted<Bytes> {
        let settings = &self.server.settings.http;
        let fits = |size: u64| match size <= u64::from(settings.max_body_mb) << 20 {
            true => Ok(()),
            false => stop(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("The limit is {} MB (http.max_body_mb).", settings.max_body_mb),
            ),
        };
        fits(body.size_hint().lower())?;
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.or_else(|_| stop(StatusCode::BAD_REQUEST, "The body is cut short."))?;
                let (data, before_kb) = (frame.into_data().unwrap_or_default(), bytes.len() >> 10);
                fits((bytes.len() + data.len()) as u64)?;
                bytes.extend_from_slice(&data);
                if let more_kb @ 1.. = ((bytes.len() >> 10) - before_kb) as u32 {
                    let room = self.bodies_kb.clone().try_acquire_many_owned(more_kb);
                    held.push(room.or_else(|_| {
                        stop(StatusCode::SERVICE_UNAVAILABLE, "The server holds too many large requests.")
                    })?);
                }
            }
            Ok(bytes.into())
        };
        let read = tokio::time::timeout(Duration::from_secs(settings.read_timeout_s.into()), read).await;
        read.unwrap_or_else(|_| stop(StatusCode::REQUEST_TIMEOUT, "The body came too slowly."))
    }

    /// Waits a while for the requests under way, and then ends every session.
    pub(super) async fn drain(&self) {
        self.tenants.all().iter().for_each(|tenant| tenant.closing.cancel());
        let _ = tokio::time::timeout(DRAIN_TIME, self.requests.acquire_many(MAX_REQUESTS)).await;
        self.requests.close();
        self.tenants.all().iter().for_each(|tenant| tenant.ended.cancel());
    }
}

/// Turns a stream whose first event is the answer into that answer. Any other keeps `held` to its end.
async fn shorten(response: Response, held: Vec<OwnedSemaphorePermit>) -> Response {
    #[derive(Deserialize)]
    struct Envelope {
        method: Option<IgnoredAny>,
    }
    let (mut head, body) = response.into_parts();
    let mut events = body.into_data_stream();
    let first = tokio::time::timeout(PROMPT, events.next()).await.ok().flatten();
    let answer = first.iter().flatten().find_map(|event| {
        let json = event.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"data: "))?;
        serde_json::from_slice::<Envelope>(json).ok()?.method.is_none().then(|| event.slice_ref(json))
    });
    if let Some(answer) = answer {
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        return Response::from_parts(head, answer.into());
    }
    Response::from_parts(head, Body::from_stream(stream::iter(first).chain(events).inspect(move |_| _ = &held)))
}

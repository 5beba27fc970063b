//! OAuth's endpoints, and the page on which a browser waits for the user's consent.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Extension, Form, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::refuse;
use super::site::Base;
use crate::auth::client::Client;
use crate::auth::oauth::{self, Authorize, Consent, Denial, Exchange, Issuer};
use crate::files::escape_markup;
use crate::server::Server;

const MAX_REQUEST: usize = 16 << 10;

pub(super) fn routes(server: &'static Server) -> Router {
    Router::new()
        .route("/.well-known/oauth-protected-resource", get(resource))
        .route("/.well-known/oauth-protected-resource/mcp", get(resource))
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/register", post(register))
        .route("/authorize", get(authorize))
        .route("/consent", get(consent))
        .route("/token", post(token))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
        .layer(axum::middleware::from_fn_with_state(server, guard))
        .with_state(Arc::new(Issuer::new(server)))
}

async fn guard(State(server): State<&'static Server>, request: Request, next: Next) -> Response {
    if request.uri().query().is_some_and(|query| query.len() > MAX_REQUEST) {
        return refuse(StatusCode::URI_TOO_LONG, "The query is too long.");
    }
    let answer =
        tokio::time::timeout(Duration::from_secs(server.settings.http.read_timeout_s.into()), next.run(request)).await;
    let mut response = answer.unwrap_or_else(|_| refuse(StatusCode::REQUEST_TIMEOUT, "The body came too slowly."));
    let policies = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"),
    ];
    response.headers_mut().extend(policies.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn resource(Extension(Base(base)): Extension<Base>) -> Json<Value> {
    Json(json!({
        "resource": oauth::resource(&base),
        "resource_name": "mitten",
        "authorization_servers": [base],
        "bearer_methods_supported": ["header"],
    }))
}

async fn metadata(Extension(Base(base)): Extension<Base>) -> Json<Value> {
    Json(json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}/authorize"),
        "token_endpoint": format!("{base}/token"),
        "registration_endpoint": format!("{base}/register"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": true,
    }))
}

fn failure(code: &str, why: impl ToString) -> Response {
    (StatusCode::BAD_REQUEST, Json(json!({ "error": code, "error_description": why.to_string() }))).into_response()
}

async fn register(body: axum::body::Bytes) -> Response {
    let client: Client = match serde_json::from_slice(&body) {
        Ok(client) => client,
        Err(error) => return failure("invalid_client_metadata", error),
    };
    let id = match client.id() {
        Ok(id) => id,
        Err(error) => return failure("invalid_redirect_uri", error),
    };
    let registration = json!({
        "client_id": id,
        "client_name": client.client_name.unwrap_or_default(),
        "redirect_uris": client.redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    (StatusCode::CREATED, Json(registration)).into_response()
}

/// A fault is shown here, and never sent on: until the user consents, the redirect URI is a stranger's.
async fn authorize(
    State(issuer): State<Arc<Issuer>>,
    Extension(Base(base)): Extension<Base>,
    Query(request): Query<Authorize>,
) -> Response {
    issuer
        .authorize(request, &base)
        .map_or_else(refusal, |ticket| Redirect::to(&format!("/consent?ticket={ticket}")).into_response())
}

#[derive(Deserialize)]
struct Ticket {
    ticket: String,
}

async fn consent(State(issuer): State<Arc<Issuer>>, Query(Ticket { ticket }): Query<Ticket>) -> Response {
    match issuer.consent(&ticket) {
        Ok(Consent::Decided(url)) => Redirect::to(url.as_str()).into_response(),
        Ok(Consent::Awaited(id, question)) => {
            let body = format!(
                "<p>{}</p><p>To answer, run this on the machine where mitten runs:</p><pre>mitten approve {id}</pre>\
                 <p>This page goes on by itself.</p>",
                escape_markup(&question)
            );
            ([(header::REFRESH, "2")], page(&body)).into_response()
        }
        Err(error) => refusal(error),
    }
}

fn refusal(error: anyhow::Error) -> Response {
    (StatusCode::BAD_REQUEST, page(&format!("<p>{}</p>", escape_markup(&error.to_string())))).into_response()
}

fn page(body: &str) -> Html<String> {
    Html(format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>Sign in to mitten</title><style>:root{{color-scheme:light dark;font:1.1rem/1.5 system-ui}}\
         body{{max-width:34rem;margin:4rem auto;padding:0 1rem}}pre{{font-size:1.4rem;user-select:all}}</style>\
         <h1>Sign in to mitten</h1>{body}"
    ))
}

async fn token(
    State(issuer): State<Arc<Issuer>>,
    Extension(Base(base)): Extension<Base>,
    headers: HeaderMap,
    Form(mut request): Form<Exchange>,
) -> Response {
    // Some clients name themselves this way, though they have no secret.
    let basic = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| BASE64_STANDARD.decode(value.as_bytes().strip_prefix(b"Basic ")?).ok());
    if let (Some(pair), "") = (basic, request.client_id.as_str()) {
        request.client_id = String::from_utf8_lossy(&pair).split(':').next().unwrap_or_default().into();
    }
    let exchanged = tokio::task::spawn_blocking(move || issuer.exchange(&request, &base)).await;
    match exchanged.unwrap_or_else(|error| Err(error.into())).map_err(anyhow::Error::downcast::<Denial>) {
        Ok((access, refresh)) => {
            let expires_in = oauth::ACCESS_TIME.as_secs();
            Json(json!({ "access_token": access, "token_type": "Bearer", "expires_in": expires_in, "refresh_token": refresh })).into_response()
        }
        Err(Ok(denial)) => failure(denial.0, denial),
        Err(Err(error)) => {
            tracing::error!("A token was not issued: {error:#}");
            refuse(StatusCode::SERVICE_UNAVAILABLE, "The server cannot store the token. Its log says why.")
        }
    }
}

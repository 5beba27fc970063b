//! `mitten http`. A request passes `site` (Host and Origin), then `endpoint` (token, rate, size and
//! room), and only then is its body parsed.

mod connections;
mod endpoint;
mod rate;
mod sign_in;
mod site;
mod tenants;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use tokio::net::TcpListener;

use self::endpoint::Endpoint;
use crate::server::Server;

/// Serves until `stop` ends. Then it takes no more, and gives what is under way a moment to finish.
pub(crate) async fn serve(server: &'static Server, listener: TcpListener, stop: impl Future<Output = ()>) {
    let endpoint = Arc::new(Endpoint::new(server));
    let mut router = Router::new()
        .route("/health", get(async || axum::Json(serde_json::json!({ "status": "ok" }))))
        .route("/mcp", any(endpoint::serve).with_state(endpoint.clone()));
    if server.settings.http.oauth {
        router = router.merge(sign_in::routes(server));
    }
    let router = router
        .fallback(async || refuse(StatusCode::NOT_FOUND, "MCP is served at /mcp, as Streamable HTTP."))
        .layer(axum::middleware::from_fn_with_state(server, site::check));
    server.begin_serving();
    let connections = tokio::select! {
        connections = connections::accept(server, listener, router, stop) => connections,
        never = endpoint.tenants.follow_revocations() => never,
    };
    connections.close(endpoint.drain()).await;
}

/// An answer from before MCP. Its form is OAuth's, which clients know how to show.
fn refuse(status: StatusCode, why: &str) -> Response {
    let code = status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
    let mut response =
        (status, axum::Json(serde_json::json!({ "error": code, "error_description": why }))).into_response();
    if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status) {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response
}

//! Which names the server answers to, and which web pages may call it.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::{Host, Url};

use super::refuse;
use crate::auth::client::is_loopback;
use crate::server::Server;

/// The server's origin, as this request reached it.
#[derive(Clone)]
pub(super) struct Base(pub String);

pub(super) async fn check(State(server): State<&'static Server>, mut request: Request, next: Next) -> Response {
    let settings = &server.settings.http;
    let Some(base) = base(request.headers(), &settings.public_url, settings.listen.ip().is_loopback()) else {
        return refuse(
            StatusCode::FORBIDDEN,
            "This server does not answer to that Host. Its user can set http.public_url.",
        );
    };
    let foreign = request.headers().get(header::ORIGIN).filter(|origin| **origin != base).cloned();
    if foreign.as_ref().is_some_and(|origin| !settings.allow_origins.iter().any(|allowed| origin == allowed)) {
        return refuse(
            StatusCode::FORBIDDEN,
            "That Origin may not call this server. Its user can add it to http.allow_origins.",
        );
    }
    request.extensions_mut().insert(Base(base));
    let Some(origin) = foreign else { return next.run(request).await };
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        StatusCode::NO_CONTENT.into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
        (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE")),
        (
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after"),
        ),
        (header::VARY, HeaderValue::from_static("origin")),
    ]);
    response.headers_mut().extend(asked.map(|headers| (header::ACCESS_CONTROL_ALLOW_HEADERS, headers)));
    response
}

/// None for a name that anyone could point at this machine.
fn base(headers: &HeaderMap, public_url: &str, listens_on_loopback: bool) -> Option<String> {
    let host = headers.get(header::HOST)?.to_str().ok().filter(|host| !host.contains(['/', '\\', '@', '?', '#']))?;
    let at = |scheme: &str| Url::parse(&format!("{scheme}://{host}")).ok();
    let forwarded = headers.get("x-forwarded-proto");
    if !public_url.is_empty() && at("https")?.origin().ascii_serialization() == public_url {
        return Some(public_url.into());
    }
    let url = at(if forwarded.is_some_and(|scheme| scheme == "https") { "https" } else { "http" })?;
    let is_ours = is_loopback(&url) || !listens_on_loopback && !matches!(url.host(), Some(Host::Domain(_)));
    // Some proxies send the address that they connect to.
    let is_proxied = !public_url.is_empty() && (forwarded.is_some() || headers.contains_key("x-forwarded-for"));
    is_ours.then(|| if is_proxied { public_url.into() } else { url.origin().ascii_serialization() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_the_public_name_are_answered() {
        let check = |host: &str, forwarded: bool, on_loopback| {
            let mut headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            forwarded.then(|| headers.insert("x-forwarded-proto", HeaderValue::from_static("https")));
            base(&headers, "https://a.test", on_loopback).unwrap_or_default()
        };
        assert_eq!(
            [check("[::1]:9", false, true), check("192.0.2.1:9", false, false)],
            ["http://[::1]:9", "http://192.0.2.1:9"]
        );
        assert_eq!([check("A.test:443", false, true), check("127.0.0.1:9", true, true)], ["https://a.test"; 2]);
        for host in ["b.test", "a.test:9", "localhost.b.test", "b.test@localhost", "localhost/x", "192.0.2.1"] {
            assert_eq!(check(host, true, true), "", "{host}");
        }
    }
}

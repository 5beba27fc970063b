//! HTTP requests that mitten makes itself: for a plugin, or to fetch one.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use url::Url;
use wasmtime_wasi_http::io::TokioIo;

use super::rules::Reach;
use super::{Failure, Rule, Target, connect, operators_rules, tls};
use crate::audit_log::Trail;
use crate::server::Server;

const MAX_REDIRECTS: usize = 10;
/// Until a response begins.
const ANSWER_TIME: Duration = Duration::from_secs(60);

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| Arc::new(tls::client(tls::system_roots())).into());

/// A request that policy forbids, as opposed to one that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(pub String);

/// For whom a request is made.
pub(crate) enum Client {
    /// It reaches only its granted hosts, at public addresses, and gets only its own secrets.
    Plugin { name: String, hosts: Vec<Rule>, trail: Arc<Trail> },
    /// The operator named the address, so it may be private.
    Operator,
    /// To the operator's own endpoint, which may be on this machine.
    Probe,
}

impl Client {
    /// Follows redirects, and checks each one as it did the first.
    pub(crate) async fn send(
        &self,
        server: &Server,
        mut method: Method,
        mut url: Url,
        mut headers: HeaderMap,
        mut body: Bytes,
    ) -> Result<Response<Incoming>> {
        for _ in 0..=MAX_REDIRECTS {
            let answer =
                tokio::time::timeout(ANSWER_TIME, self.send_once(server, &method, &url, headers.clone(), body.clone()))
                    .await;
            let response = answer.map_err(|_| {
                anyhow!("{} did not answer within {ANSWER_TIME:?}", url.host_str().unwrap_or_default())
            })??;
            let Some(location) =
                response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())
            else {
                return Ok(response);
            };
            let next = url.join(location.to_str()?).context("a redirect leads to no URL")?;
            if next.origin() != url.origin() {
                [header::AUTHORIZATION, header::COOKIE].iter().for_each(|name| _ = headers.remove(name));
            }
            if ![StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&response.status())
                && method != Method::HEAD
            {
                (method, body) = (Method::GET, Bytes::new());
            }
            url = next;
        }
        bail!("there were more than {MAX_REDIRECTS} redirects")
    }

    async fn send_once(
        &self,
        server: &Server,
        method: &Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let vouched = operators_rules(server);
        let (target, reach) = self.check(method, url, &vouched)?;
        let (is_tls, owner) =
            (url.scheme() == "https", if let Self::Plugin { name, .. } = self { Some(name) } else { None });
        for secret in server.settings.secrets.iter().filter(|secret| {
            !matches!(self, Self::Probe) && secret.plugin.as_ref() == owner && secret.belongs_to(&target)
        }) {
            let mut value =
                HeaderValue::try_from(secret.value()?).context("a secret in the settings cannot be a header")?;
            value.set_sensitive(true);
            // A registry's token, which the secret bought, stays in its place.
            if owner.is_some() || !headers.contains_key(&secret.header) {
                headers.insert(HeaderName::try_from(&secret.header)?, value);
            }
        }
        let stream = connect(&vouched, Some(reach), &target).await.map_err(|failure| match &failure {
            Failure::Guarded(_, address) => {
                Refusal(format!("{failure}. To vouch for it, the user can run: mitten allow {}", address.rule())).into()
            }
            _ => anyhow!(failure),
        })?;
        if let Self::Plugin { trail, .. } = self {
            trail.used(format!("http:{target}"));
        }
        let stream = stream.tunnel(&target).await?;
        headers.insert(header::HOST, url[url::Position::BeforeHost..url::Position::AfterPort].try_into()?);
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("mitten/", env!("CARGO_PKG_VERSION"))));
        [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().for_each(|name| _ = headers.remove(name));
        let mut request = Request::builder()
            .method(method)
            .uri(&url[url::Position::BeforePath..url::Position::AfterQuery])
            .body(Full::new(body))?;
        *request.headers_mut() = headers;
        if !is_tls {
            return exchange(stream, request).await;
        }
        let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned().try_into()?;
        exchange(TLS.connect(name, stream).await.with_context(|| format!("TLS with {target} failed"))?, request).await
    }

    /// The target, and how far its name may lead without the operator's word.
    fn check(&self, method: &Method, url: &Url, vouched: &[Rule]) -> Result<(Target, Reach)> {
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            Refusal("a URL cannot carry credentials: put them under [[secrets]] in the settings".into())
        );
        // TRACE would send a secret back to the plugin.
        ensure!(
            ![Method::TRACE, Method::CONNECT].contains(method),
            Refusal(format!("the method {method} is not allowed"))
        );
        ensure!(["http", "https"].contains(&url.scheme()), Refusal(format!("{} URLs are not allowed", url.scheme())));
        let target = Target::parse(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(443))?;
        let covers = |rules: &[Rule]| Reach::allowed(rules, &target);
        if let Self::Plugin { name, hosts, .. } = self {
            ensure!(covers(hosts).is_some(), Refusal(format!("the plugin {name} has no grant to reach {target}")));
        }
        let plain = format!(
            "plain HTTP to {target} is refused. Use https, or for a private address the user can add it to network.allow_private"
        );
        ensure!(url.scheme() == "https" || covers(vouched) == Some(Reach::Local), Refusal(plain));
        let reach = match self {
            Self::Plugin { .. } => Reach::Public,
            Self::Operator => Reach::Private,
            Self::Probe => Reach::Local,
        };
        Ok((target, reach))
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the response is read or dropped.
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugins_request_is_checked_before_anything_is_resolved() {
        let rules = |all: &[&str]| all.iter().map(|rule| Rule::parse(rule).unwrap()).collect::<Vec<_>>();
        let client =
            Client::Plugin { name: "p".into(), hosts: rules(&["a.test", "localhost:8"]), trail: Arc::default() };
        let check =
            |method, url: &str| client.check(&method, &url.parse().unwrap(), &rules(&["a.test", "localhost:8"]));
        assert_eq!(check(Method::GET, "https://A.test/x").unwrap().1, Reach::Public);
        check(Method::POST, "http://0x7f.1:8/").unwrap();
        for (method, url, cause) in [
            (Method::GET, "https://b.test/", "no grant"),
            (Method::GET, "https://a.test:22/", "no grant"),
            (Method::GET, "https://me@a.test/", "credentials"),
            (Method::GET, "http://a.test/", "plain HTTP"),
            (Method::GET, "file:///etc/passwd", "not allowed"),
            (Method::TRACE, "https://a.test/", "not allowed"),
        ] {
            assert!(check(method, url).unwrap_err().downcast::<Refusal>().unwrap().0.contains(cause), "{url}");
        }
    }
}

//! The HTTP proxy that commands are given. Each connection reaches one checked host, and its bytes
//! pass unread, so TLS and the user's certificate settings work as they do outside.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Failure, Route, Target, ask_about, connect, ports, report, rules};
use crate::server::Server;

const MAX_HEAD: usize = 64 << 10;
const HEAD_TIME: Duration = Duration::from_secs(60);

/// A request to the proxy.
#[derive(Debug)]
struct Request {
    target: Target,
    /// None for a tunnel.
    plain: Option<Plain>,
    /// How many bytes its head took.
    length: usize,
}

#[derive(Debug)]
struct Plain {
    method: String,
    url: String,
    path: String,
    /// With the blank line that ends them.
    headers: Vec<u8>,
}

pub(crate) async fn serve(server: &'static Server, listener: TcpListener) {
    ports::accept(listener, move |client| relay(server, client)).await;
}

async fn relay(server: &'static Server, mut client: TcpStream) -> Result<()> {
    let mut received = Vec::with_capacity(4096);
    let read = async {
        loop {
            ensure!(
                client.read_buf(&mut received).await? > 0 && received.len() <= MAX_HEAD,
                "its head is cut short or too long"
            );
            if let Some(request) = parse(&received)? {
                return Ok(request);
            }
        }
    };
    let Request { target, plain, length } = match tokio::time::timeout(HEAD_TIME, read).await? {
        Ok(request) => request,
        Err(error) => return answer(&mut client, "400 Bad Request", &format!("Not a proxy request: {error:#}.")).await,
    };
    let open = async {
        ask_about(server, &target).await;
        let route = connect(&rules(server), None, &target).await?;
        if plain.is_some() {
            return Ok(route);
        }
        route.tunnel(&target).await.map(Route::Direct).map_err(|error| Failure::Unreachable(target.clone(), error))
    };
    let (mut remote, upstream) = match open.await {
        Ok(Route::Direct(remote)) => (remote, None),
        Ok(Route::Proxy(remote, upstream)) => (remote, Some(upstream.authorization)),
        Err(failure) => {
            let status = if matches!(failure, Failure::Unreachable(..)) { "502 Bad Gateway" } else { "403 Forbidden" };
            return answer(&mut client, status, &report(server, &failure)).await;
        }
    };
    match (plain, upstream) {
        (None, _) => client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?,
        (Some(Plain { method, path, headers, .. }), None) => {
            remote.write_all(&[format!("{method} {path} HTTP/1.1\r\n").as_bytes(), &headers].concat()).await?;
        }
        (Some(Plain { method, url, headers, .. }), Some(authorization)) => {
            remote
                .write_all(&[format!("{method} {url} HTTP/1.1\r\n{authorization}").as_bytes(), &headers].concat())
                .await?;
            // Nothing is passed on after this request's body, or a command could ask the proxy for any host.
            let (from_client, mut to_client) = client.split();
            tokio::io::copy(&mut (&received[length..]).chain(from_client).take(body_length(&headers)), &mut remote)
                .await?;
            return Ok(tokio::io::copy(&mut remote, &mut to_client).await.map(drop)?);
        }
    }
    remote.write_all(&received[length..]).await?;
    ports::join(client, remote).await
}

fn body_length(headers: &[u8]) -> u64 {
    let headers = String::from_utf8_lossy(headers).to_ascii_lowercase();
    let lengths = headers.lines().filter_map(|line| line.strip_prefix("content-length: ")?.trim().parse().ok());
    lengths.min().filter(|_| !headers.contains("transfer-encoding:")).unwrap_or(0)
}

async fn answer(client: &mut TcpStream, status: &str, text: &str) -> Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
        text.len() + 9
    );
    Ok(client.write_all(format!("{head}\r\n\r\nmitten: {text}\n").as_bytes()).await?)
}

/// None if more is needed.
fn parse(bytes: &[u8]) -> Result<Option<Request>> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(bytes)? else { return Ok(None) };
    let (Some(method), Some(url)) = (head.method, head.path) else { bail!("it has no method") };
    if method == "CONNECT" {
        return Ok(Some(Request { target: Target::parse(url, 443)?, plain: None, length }));
    }
    let rest = url.strip_prefix("http://").context("it needs a whole http:// URL, or CONNECT for TLS")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let target = Target::parse(authority, 80)?;
    // The next request may be for another host, so it must come on a new connection.
    let mut kept = format!("Host: {authority}\r\nConnection: close\r\n").into_bytes();
    let is_ours = |name: &str| {
        ["host", "connection", "proxy-connection", "proxy-authorization"].iter().any(|it| name.eq_ignore_ascii_case(it))
    };
    for header in head.headers.iter().filter(|header| !is_ours(header.name)) {
        kept.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    kept.extend(b"\r\n");
    let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
    Ok(Some(Request {
        target,
        plain: Some(Plain { method: method.into(), url: url.into(), path, headers: kept }),
        length,
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_plain_request_goes_to_the_host_in_its_url() {
        let request =
            parse(b"GET http://A.test?q HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: x\r\nAccept: y\r\n\r\n")
                .unwrap()
                .unwrap();
        let Plain { path, headers, .. } = request.plain.unwrap();
        assert_eq!((request.target.to_string().as_str(), path.as_str()), ("a.test:80", "/?q"));
        assert_eq!(headers, b"Host: A.test\r\nConnection: close\r\nAccept: y\r\n\r\n");
        for bad in ["GET /", "GET http://a.test@b.test/", "GET ftp://a.test/", "CONNECT a.test:x"] {
            assert!(parse(format!("{bad} HTTP/1.1\r\n\r\n").as_bytes()).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_head_is_read_whole_or_not_yet(headers in "([a-z]{1,5}: [a-z ]{0,5}\r\n){0,4}", body in "[a-z\r\n]{0,9}", cut in 0..90usize) {
            let head = format!("CONNECT a.test:22 HTTP/1.1\r\n{headers}\r\n");
            let whole = format!("{head}{body}");
            let found = parse(&whole.as_bytes()[..cut.min(whole.len())]).unwrap();
            prop_assert_eq!(found.map(|request| request.length), (cut >= head.len()).then_some(head.len()));
        }
    }
}

//! HTTP requests, over `wasi:http`. Needs the `http` capability, which names the hosts.
//!
//! The host follows redirects, and adds the user's secrets to requests for the host they belong to.

use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, Method, OutgoingBody, OutgoingRequest, Scheme};
use wasip2::io::streams::StreamError;

use crate::{Error, Result};

/// An answer, whatever its status.
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// All of it.
    pub body: Vec<u8>,
}

impl Response {
    /// The body as text, or an error if the status is not a success.
    pub fn text(&self) -> Result<String> {
        let text = String::from_utf8_lossy(&self.body);
        if (200..300).contains(&self.status) {
            Ok(text.into())
        } else {
            Err(Error::new(format!("HTTP {}: {text:.500}", self.status)))
        }
    }
}

/// Fetches a URL.
pub fn get(url: &str) -> Result<Response> {
    send("GET", url, &[], &[])
}

/// Sends any request.
pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Response> {
    let invalid = |()| Error::new(format!("{method} {url} is not a valid request."));
    let (scheme, rest) = url.split_once("://").ok_or(()).map_err(invalid)?;
    let rest = rest.split('#').next().unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let headers: Vec<_> = headers.iter().map(|&(name, value)| (name.to_owned(), value.into())).collect();
    let request = OutgoingRequest::new(Fields::from_list(&headers)?);
    request.set_method(&Method::Other(method.into())).map_err(invalid)?;
    request
        .set_scheme(Some(&Scheme::Other(scheme.into())))
        .and(request.set_authority(Some(authority)))
        .map_err(invalid)?;
    request.set_path_with_query(Some(&format!("/{}", path.strip_prefix('/').unwrap_or(path)))).map_err(invalid)?;
    let outgoing = request.body().map_err(invalid)?;
    let answer = outgoing_handler::handle(request, None)?;
    // A refusal closes the stream, and the answer says why.
    let written = outgoing
        .write()
        .is_ok_and(|stream| body.chunks(4096).all(|piece| stream.blocking_write_and_flush(piece).is_ok()));
    if written {
        let _ = OutgoingBody::finish(outgoing, None);
    }
    answer.subscribe().block();
    let response = answer.get().unwrap_or(Err(())).map_err(invalid)??;
    let headers = response
        .headers()
        .entries()
        .into_iter()
        .map(|(name, value)| (name, String::from_utf8_lossy(&value).into()))
        .collect();
    let (incoming, mut body) = (response.consume().map_err(invalid)?, Vec::new());
    let stream = incoming.stream().map_err(invalid)?;
    loop {
        match stream.blocking_read(64 << 10) {
            Ok(piece) => body.extend(piece),
            Err(StreamError::Closed) => return Ok(Response { status: response.status(), headers, body }),
            Err(StreamError::LastOperationFailed(error)) => return Err(Error::new(error.to_debug_string())),
        }
    }
}

//! `wasi:http`. Every component can link it, as Python and JavaScript ones import it unasked, and
//! each request is judged when it is made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use crate::network::http::{Client, Refusal};
use crate::runtime::{Guest, Scope};

const MAX_REQUEST: usize = 16 << 20;
const MAX_RESPONSE: usize = 64 << 20;
const MAX_REQUESTS: u32 = 1000;

type Finished = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// How many requests one call has made.
#[derive(Default)]
pub(crate) struct Requests(AtomicU32);

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.scope, table: &mut self.table, ctx: &mut self.http }
    }
}

impl WasiHttpHooks for Scope {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Finished,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Finished), Error>> + Send> {
        let (server, trail) = (self.call.server, Arc::clone(&self.call.trail));
        let client = Client::Plugin {
            name: self.authority.granted.name.clone(),
            hosts: self.authority.hosts(),
            trail: trail.clone(),
        };
        let is_too_many = self.requests.0.fetch_add(1, Ordering::Relaxed) >= MAX_REQUESTS;
        Box::new(async move {
            let (head, body) = request.into_parts();
            let send = async {
                anyhow::ensure!(!is_too_many, Refusal(format!("one call can make at most {MAX_REQUESTS} requests")));
                // It is held whole, as a redirect may need it again.
                let body = Limited::new(body, MAX_REQUEST).collect().await;
                let body = body.map_err(|_| {
                    Refusal(format!("a request's body must be whole, and at most {} MB", MAX_REQUEST >> 20))
                })?;
                client.send(server, head.method, head.uri.to_string().parse()?, head.headers, body.to_bytes()).await
            };
            let response = send.await.map_err(|error| match error.downcast_ref() {
                Some(Refusal(why)) => {
                    trail.denied(&format!("A request was refused: {why}."));
                    Error::HttpRequestDenied
                }
                None => Error::InternalError(Some(format!("{error:#}"))),
            })?;
            let limit = move |body| {
                let failed = move |error: Box<dyn std::error::Error + Send + Sync>| {
                    error.downcast().map(|error| Error::Hyper(*error)).unwrap_or_else(|_| {
                        trail.denied(&format!("A response passed the limit of {} MB.", MAX_RESPONSE >> 20));
                        Error::HttpResponseBodySize(Some(MAX_RESPONSE as u64))
                    })
                };
                Limited::new(body, MAX_RESPONSE).map_err(failed).boxed_unsync()
            };
            Ok((response.map(limit), Box::new(async { Ok(()) }) as Finished))
        })
    }
}

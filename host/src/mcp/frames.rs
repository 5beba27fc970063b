//! One JSON-RPC message a line. Whatever is wrong with a line becomes an error for the client,
//! with its request's id wherever that can be found, so that no caller is left waiting.

use std::io;

use bytes::{Buf, BytesMut};
use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequest, CallToolRequestMethod, CallToolRequestParams, ClientJsonRpcMessage, Extensions, JsonObject,
    JsonRpcRequest, JsonRpcVersion2_0, RequestId, RequestMetaObject,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::codec::Decoder;

pub(super) const MAX_MESSAGE: usize = 64 << 20;
/// How much of each end of an oversized line is searched for its id.
const EDGE: usize = 256;

pub(super) type Frame = Result<ClientJsonRpcMessage, Box<(ErrorData, Option<RequestId>)>>;

pub(super) struct Frames {
    limit: usize,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
    /// The start of an oversized line that is being thrown away.
    oversized: Option<Vec<u8>>,
}

impl Frames {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, searched: 0, oversized: None }
    }
}

impl Decoder for Frames {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        while let Some(length) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            let line = buffer.split_to(std::mem::take(&mut self.searched) + length + 1);
            let frame = match self.oversized.take() {
                None if line.trim_ascii().is_empty() => continue,
                None if line.len() <= self.limit => parse(&line),
                start => {
                    let id = id_at_edges(start.as_deref().unwrap_or(&line), &line);
                    let message =
                        format!("The message is over the limit of {} MB. Send less at a time.", self.limit >> 20);
                    Err(Box::new((ErrorData::invalid_request(message, None), id)))
                }
            };
            // Give back the room that one large message took.
            if line.len() > 1 << 20 {
                *buffer = BytesMut::from(&buffer[..]);
            }
            return Ok(Some(frame));
        }
        if buffer.len() > self.limit {
            self.oversized.get_or_insert_with(|| buffer[..EDGE].to_vec());
            *buffer = BytesMut::from(&buffer[buffer.len() - EDGE..]);
        }
        self.searched = buffer.len();
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        if buffer.has_remaining() && !buffer.ends_with(b"\n") {
            buffer.extend_from_slice(b"\n");
        }
        self.decode(buffer)
    }
}

/// Skipping over `params` has no limit on depth, so the id of a message that nests too deep is found.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

/// rmcp buffers a message and tries each kind in turn, which takes longer than a small read. Nearly
/// every message is a tool call, so that is tried first.
fn parse_call(line: &[u8]) -> Option<ClientJsonRpcMessage> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct ToolCall {
        jsonrpc: JsonRpcVersion2_0,
        id: RequestId,
        method: CallToolRequestMethod,
        params: Params,
    }
    /// Some clients send `null` for no arguments, which rmcp refuses.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        name: String,
        arguments: Option<JsonObject>,
        #[serde(rename = "_meta")]
        meta: Option<RequestMetaObject>,
    }
    let ToolCall { jsonrpc, id, method, params: Params { name, arguments, meta } } =
        serde_json::from_slice(line).ok()?;
    let (mut params, mut extensions) = (CallToolRequestParams::new(name), Extensions::new());
    params.arguments = arguments;
    meta.map(|meta| extensions.insert(meta));
    let mut request = CallToolRequest::new(params);
    (request.method, request.extensions) = (method, extensions);
    Some(ClientJsonRpcMessage::Request(JsonRpcRequest { jsonrpc, id, request: request.into() }))
}

fn parse(line: &[u8]) -> Frame {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    if let Some(call) = parse_call(line) {
        return Ok(call);
    }
    serde_json::from_slice(line).map_err(|error| {
        let id = match serde_json::from_slice::<Envelope<'_>>(line) {
            Ok(envelope) if line.trim_ascii_start().starts_with(b"{") => {
                envelope.id.and_then(|id| serde_json::from_str(id.get()).ok())
            }
            _ => id_at_edges(line, line),
        };
        let problem = match error.classify() {
            serde_json::error::Category::Data if line.trim_ascii_start().starts_with(b"[") => {
                ErrorData::invalid_request("JSON-RPC batches are not supported. Send one message a line.", None)
            }
            serde_json::error::Category::Data => {
                ErrorData::invalid_request(format!("Not a JSON-RPC 2.0 message: {error}"), None)
            }
            _ if error.to_string().starts_with("recursion") => {
                ErrorData::invalid_request("The message is nested more than 128 deep.", None)
            }
            _ => ErrorData::parse_error(format!("Not valid JSON: {error}"), None),
        };
        Box::new((problem, id))
    })
}

/// Clients put the id before the parameters or after them.
fn id_at_edges(start: &[u8], end: &[u8]) -> Option<RequestId> {
    #[derive(Deserialize)]
    struct Members {
        id: RequestId,
    }
    let (start, end) = (&start[..start.len().min(EDGE)], &end[end.len().saturating_sub(EDGE)..]);
    let commas = |text| memchr::memchr_iter(b',', text);
    let leading = commas(start).map(|at| [&start[..at], b"}"].concat());
    let trailing = commas(end).map(|at| [b"{", &end[at + 1..]].concat());
    leading.chain(trailing).find_map(|object| serde_json::from_slice::<Members>(&object).ok()).map(|members| members.id)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each frame as its error code (0 for a message) and id.
    fn decode(input: &[u8], chunk: usize) -> Vec<(i32, Option<String>)> {
        let (mut frames, mut buffer, mut found) = (Frames::new(1000), BytesMut::new(), Vec::new());
        for piece in input.chunks(chunk) {
            buffer.extend_from_slice(piece);
            found.extend(std::iter::from_fn(|| frames.decode(&mut buffer).unwrap()));
            assert!(buffer.len() <= 1000);
        }
        found.extend(std::iter::from_fn(|| frames.decode_eof(&mut buffer).unwrap()));
        let describe = |frame: Frame| match frame {
            Ok(message) => (0, message.into_request().map(|(_, id)| id.to_string())),
            Err(failure) => (failure.0.code.0, failure.1.map(|id| id.to_string())),
        };
        found.into_iter().map(describe).collect()
    }

    fn lines() -> Vec<(String, i32, Option<&'static str>)> {
        let (long, deep) = ("x".repeat(3000), "[".repeat(200) + &"]".repeat(200));
        vec![
            (r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#.into(), 0, Some("1")),
            ("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"ping\"}\r".into(), 0, Some("a")),
            ("not json".into(), -32700, None),
            (r#"{"jsonrpc":"2.0","id":2,"method":"ping","params":{"#.into(), -32700, Some("2")),
            (r#"{"jsonrpc":"1.0","id":3,"method":"ping"}"#.into(), -32600, Some("3")),
            ("[1]".into(), -32600, None),
            (format!(r#"{{"jsonrpc":"2.0","method":"ping","params":{{"a":{deep}}},"id":4}}"#), -32600, Some("4")),
            (format!(r#"{{"id":5,"params":{{"id":9,"a":"{long}"}}}}"#), -32600, Some("5")),
            (format!(r#"{{"params":{{"a":"{long}","id":9}},"jsonrpc":"2.0","id":6}}"#), -32600, Some("6")),
        ]
    }

    #[test]
    fn the_short_way_reads_a_call_as_rmcp_does() {
        let line = br#"{"method":"tools/call","params":{"name":"a","arguments":{"b":[1]},"_meta":{"progressToken":7}},"jsonrpc":"2.0","id":1}"#;
        let describe = |message: ClientJsonRpcMessage| {
            let (request, id) = message.into_request().unwrap();
            (rmcp::model::GetMeta::get_meta(&request).get_progress_token(), serde_json::to_value(request).unwrap(), id)
        };
        assert_eq!(describe(parse_call(line).unwrap()), describe(serde_json::from_slice(line).unwrap()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_line_gets_its_answer_however_it_arrives(
            lines in prop::collection::vec(prop::sample::select(lines()), 1..6), chunk in 1..5000usize
        ) {
            let input = lines.iter().map(|(line, ..)| line.as_str()).collect::<Vec<_>>().join("\n\n");
            let expected: Vec<_> = lines.iter().map(|&(_, code, id)| (code, id.map(String::from))).collect();
            prop_assert_eq!(decode(input.as_bytes(), chunk), expected);
        }
    }
}

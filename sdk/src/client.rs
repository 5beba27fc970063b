//! Asks the client's user or model. Needs the `client` capability, which names the kinds.

use serde_json::json;

use crate::bindings::mitten::plugin::client as raw;
use crate::{Error, Result, Value};

pub use raw::{Kind, can_ask};

/// Asks the user to fill in a form. `None` if they would not.
pub fn elicit(message: &str, schema: Value) -> Result<Option<Value>> {
    let [mut answer] = ask([("form", Kind::Elicitation, json!({ "message": message, "requestedSchema": schema }))])?;
    Ok((answer["action"] == "accept").then(|| answer["content"].take()))
}

/// Asks the client's model, and returns its text.
pub fn sample(prompt: &str, max_tokens: u32) -> Result<String> {
    let messages = json!([{ "role": "user", "content": { "type": "text", "text": prompt } }]);
    let [answer] = ask([("sample", Kind::Sampling, json!({ "messages": messages, "maxTokens": max_tokens }))])?;
    answer["content"]["text"].as_str().map(String::from).ok_or_else(|| Error::new("The model's answer is not text."))
}

/// Asks several things at once, each with a key and MCP's parameters. Gives MCP's results in their order.
pub fn ask<const N: usize>(requests: [(&str, Kind, Value); N]) -> Result<[Value; N]> {
    let requests =
        requests.map(|(key, kind, params)| raw::Request { key: key.into(), kind, params: params.to_string() });
    let answers = raw::ask(&requests).map_err(Error::new)?;
    Ok(std::array::from_fn(|at| answers.get(at).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()))
}

//! Calls other tools. Needs the `tools` capability, which names them.

use crate::bindings::mitten::plugin::tools as raw;
use crate::{Error, Output, Result, Value};

/// Calls one tool. Its failure is an error here.
pub fn call(tool: &str, arguments: Value) -> Result<Output> {
    call_all([(tool, arguments)]).remove(0)
}

/// Calls tools in parallel, and answers in their order.
pub fn call_all<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Vec<Result<Output>> {
    let request =
        |(tool, arguments): (&str, Value)| raw::Request { tool: tool.into(), arguments: arguments.to_string() };
    let requests: Vec<_> = calls.into_iter().map(request).collect();
    let result = |output: Output| if output.is_error { Err(Error::new(output.text())) } else { Ok(output) };
    raw::call(&requests).into_iter().map(result).collect()
}

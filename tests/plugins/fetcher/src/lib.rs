//! Makes whatever request it is asked to.

use mitten_sdk::{Result, http, plugin};

#[plugin]
mod tools {
    /// Send a request, with a body of `size` bytes.
    #[tool(open_world)]
    fn send(url: String, size: Option<u32>) -> Result<String> {
        let body = vec![b'x'; size.unwrap_or(0) as usize];
        http::send(if body.is_empty() { "GET" } else { "POST" }, &url, &[], &body)?.text()
    }
}

//! A plugin that uses the network. Its logic is a plain function, which `cargo test` runs natively.

use mitten_sdk::{Error, Result, http, plugin};

fn title_of(html: &str) -> Option<&str> {
    Some(html.split_once("<title>")?.1.split_once("</title>")?.0.trim())
}

#[plugin]
mod tools {
    /// Fetch a page and return its title.
    #[tool(read_only, open_world)]
    fn title(url: String) -> Result<String> {
        title_of(&http::get(&url)?.text()?).map(String::from).ok_or(Error::new("The page has no title."))
    }
}

#[test]
fn a_title_is_trimmed() {
    assert_eq!(title_of("<title> Home </title>"), Some("Home"));
}

//! The macros of `mitten-sdk`. Use them through that crate.

mod param;
mod plugin;
mod schema;

use proc_macro::TokenStream;
use syn::parse::Nothing;
use syn::parse_macro_input;

/// Turns a module's documented functions into tools, and embeds `plugin.toml`.
///
/// - `#[tool]` marks a tool. Its doc comment and those of its parameters are what the model reads.
///   It returns `Result<T>`, where `T` is a `String`, a `Media` or an `Output`. Hints go in the
///   brackets: `read_only`, `additive` (changes, but destroys nothing), `idempotent`,
///   `open_world`, and `unlisted` (reached only through `capability_call`).
/// - `#[prompt]` marks a prompt, whose every block is a message of the user's.
/// - `#[resource("PLUGIN://notes/{id}", "text/markdown")]` marks a resource. Its parameters come
///   from the URI, and the type may be left out.
/// - `#[catalogue]` marks a `fn() -> Result<Vec<Value>>` that gives more tools, in MCP's form,
///   from the plugin's settings.
/// - `#[fallback]` marks the `fn(&str, Value) -> Result<T>` that runs those.
/// - `#[job]` marks the `fn(Vec<u8>) -> Vec<u8>` that `workers::start` runs, and `#[step]` the
///   `fn()` that `workers::request_step` does.
#[proc_macro_attribute]
pub fn plugin(arguments: TokenStream, module: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    plugin::expand(parse_macro_input!(module)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets tools take a struct with named fields, or an enum of plain variants (in `snake_case`).
#[proc_macro_attribute]
pub fn param(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    param::expand(parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}

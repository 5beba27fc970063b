//! What a tool returns.

use std::fmt;

pub use crate::bindings::mitten::plugin::types::{Body, Content, Document, Media, Output};

/// The result of a tool, or of anything it calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, shown to the model as it is. Any standard error converts with `?`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// An error that says `message`. A good one names the cause and the next step.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Returns early with a formatted [`Error`].
#[macro_export]
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::Error::new(format!($($format)*))) };
}

impl Output {
    /// All of its text, one block a line.
    pub fn text(&self) -> String {
        let blocks = self.content.iter().filter_map(|content| match content {
            Content::Text(text) | Content::Document(Document { body: Body::Text(text), .. }) => Some(text.as_str()),
            _ => None,
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { content: vec![Content::Text(text)], is_error: false }
    }
}

impl From<Media> for Output {
    fn from(media: Media) -> Self {
        Self { content: vec![Content::Media(media)], is_error: false }
    }
}

/// Turns a tool's result into what the host receives.
pub fn finish(result: Result<Output>) -> Output {
    result.unwrap_or_else(|error| Output { is_error: true, ..error.0.into() })
}

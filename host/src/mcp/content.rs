//! What a call returns, as MCP has it for a tool, a prompt and a resource.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::ErrorData;
use rmcp::model::{
    CallToolResult, ContentBlock, GetPromptResult, PromptMessage, ReadResourceResult, ResourceContents, Role,
};

use crate::capability::bindings::wit::types::{Body, Document, Media};
use crate::tools::{Content, Output};

pub(crate) fn of_tool(output: Output) -> CallToolResult {
    let content = output.content.into_iter().map(block).collect();
    if output.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

/// Each block is a message of the user's.
pub(super) fn of_prompt(output: Output) -> Result<GetPromptResult, ErrorData> {
    Ok(GetPromptResult::new(succeeded(output)?.map(|content| PromptMessage::new(Role::User, block(content))).collect()))
}

pub(super) fn of_resource(output: Output, uri: &str, mime_type: &str) -> Result<ReadResourceResult, ErrorData> {
    let document = |content| match content {
        Content::Document(document) => document,
        Content::Text(text) => Document { uri: uri.into(), mime_type: mime_type.into(), body: Body::Text(text) },
        Content::Media(Media { mime_type, bytes }) => Document { uri: uri.into(), mime_type, body: Body::Bytes(bytes) },
    };
    Ok(ReadResourceResult::new(succeeded(output)?.map(document).map(contents).collect()))
}

fn succeeded(output: Output) -> Result<impl Iterator<Item = Content>, ErrorData> {
    match output.is_error {
        true => Err(ErrorData::invalid_params(output.texts().collect::<Vec<_>>().join("\n"), None)),
        false => Ok(output.content.into_iter()),
    }
}

fn block(content: Content) -> ContentBlock {
    match content {
        Content::Text(text) => ContentBlock::text(text),
        Content::Media(media) if media.mime_type.starts_with("image/") => {
            ContentBlock::image(BASE64_STANDARD.encode(media.bytes), media.mime_type)
        }
        Content::Media(media) => ContentBlock::audio(BASE64_STANDARD.encode(media.bytes), media.mime_type),
        Content::Document(document) => ContentBlock::resource(contents(document)),
    }
}

fn contents(Document { uri, mime_type, body }: Document) -> ResourceContents {
    let contents = match body {
        Body::Text(text) => ResourceContents::text(text, uri),
        Body::Bytes(bytes) => ResourceContents::blob(BASE64_STANDARD.encode(bytes), uri),
    };
    contents.with_mime_type(mime_type)
}

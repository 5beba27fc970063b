//! The tools, prompts and resources that MCP's conformance suite expects of a server.

use std::time::{Duration, UNIX_EPOCH};

use mitten_sdk::client::{self, Kind};
use mitten_sdk::json::json;
use mitten_sdk::{Body, Content, Document, Media, Output, Result, Value, bail, host, param, plugin};

#[param]
enum City {
    Lisbon,
    London,
    Oslo,
}

fn image() -> Media {
    Media { mime_type: "image/png".into(), bytes: b"\x89PNG\r\n\x1a\n".into() }
}

fn document(uri: &str, mime_type: &str, text: &str) -> Content {
    Content::Document(Document { uri: uri.into(), mime_type: mime_type.into(), body: Body::Text(text.into()) })
}

fn all<const N: usize>(content: [Content; N]) -> Result<Output> {
    Ok(Output { content: content.into(), is_error: false })
}

fn in_three_steps(each: impl Fn(u8)) -> Result<String> {
    for step in 0..3 {
        each(step);
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok("Done.".into())
}

fn form<'a>(key: &'a str, field: &str, kind: &str) -> (&'a str, Kind, Value) {
    let schema = json!({ "type": "object", "properties": { field: { "type": kind } }, "required": [field] });
    (key, Kind::Elicitation, json!({ "message": format!("Give the {field}."), "requestedSchema": schema }))
}

fn completion(key: &str) -> (&str, Kind, Value) {
    let messages = json!([{ "role": "user", "content": { "type": "text", "text": "Say something." } }]);
    (key, Kind::Sampling, json!({ "messages": messages, "maxTokens": 50 }))
}

fn answers<const N: usize>(requests: [(&str, Kind, Value); N]) -> Result<String> {
    Ok(format!("state-ok: {}", json!(client::ask(requests)?.to_vec())))
}

fn fill_in(properties: Value) -> Result<String> {
    let content = client::elicit("Fill this in.", json!({ "type": "object", "properties": properties }))?;
    Ok(format!("Elicitation completed: {}", json!(content)))
}

#[plugin]
mod tools {
    /// Returns text.
    #[tool]
    fn simple_text() -> Result<String> {
        Ok("Some text.".into())
    }

    /// Returns an image.
    #[tool]
    fn image_content() -> Result<Media> {
        Ok(image())
    }

    /// Returns a sound.
    #[tool]
    fn audio_content() -> Result<Media> {
        Ok(Media { mime_type: "audio/wav".into(), bytes: b"RIFF\0\0\0\0WAVE".into() })
    }

    /// Returns a document.
    #[tool]
    fn embedded_resource() -> Result<Output> {
        all([document("test://embedded-resource", "text/plain", "A document.")])
    }

    /// Returns one of each.
    #[tool]
    fn multiple_content_types() -> Result<Output> {
        all([
            Content::Text("Three kinds:".into()),
            Content::Media(image()),
            document("test://mixed", "application/json", "{}"),
        ])
    }

    /// Fails.
    #[tool]
    fn error_handling() -> Result<String> {
        bail!("It fails on purpose.")
    }

    /// Logs as it goes.
    #[tool]
    fn tool_with_logging() -> Result<String> {
        in_three_steps(|step| host::log(host::Level::Info, &format!("Step {step}")))
    }

    /// Logs once.
    #[tool]
    fn logging_tool() -> Result<String> {
        host::log(host::Level::Info, "A line.");
        Ok("Done.".into())
    }

    /// Reports progress.
    #[tool]
    fn tool_with_progress() -> Result<String> {
        in_three_steps(|step| host::progress(f64::from(step) * 50.0, Some(100.0), None))
    }

    /// Asks the model.
    #[tool]
    fn sampling(prompt: String) -> Result<String> {
        Ok(format!("LLM response: {}", client::sample(&prompt, 100)?))
    }

    /// Needs the model.
    #[tool]
    fn missing_capability() -> Result<String> {
        client::sample("Say something.", 10)
    }

    /// Asks the user.
    #[tool]
    fn elicitation(message: String) -> Result<String> {
        let schema = json!({ "type": "object", "properties": { "username": { "type": "string" }, "email": { "type": "string" } } });
        Ok(format!("User response: {}", json!(client::elicit(&message, schema)?)))
    }

    /// Asks with defaults.
    #[tool]
    fn elicitation_sep1034_defaults() -> Result<String> {
        fill_in(json!({
            "name": { "type": "string", "default": "John Doe" },
            "age": { "type": "integer", "default": 30 },
            "score": { "type": "number", "default": 95.5 },
            "status": { "type": "string", "enum": ["active", "inactive", "pending"], "default": "active" },
            "verified": { "type": "boolean", "default": true },
        }))
    }

    /// Asks with each kind of choice.
    #[tool]
    fn elicitation_sep1330_enums() -> Result<String> {
        let (plain, titled) = (
            json!(["option1", "option2"]),
            json!([{ "const": "value1", "title": "One" }, { "const": "value2", "title": "Two" }]),
        );
        fill_in(json!({
            "untitledSingle": { "type": "string", "enum": plain },
            "titledSingle": { "type": "string", "oneOf": titled },
            "legacyEnum": { "type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"] },
            "untitledMulti": { "type": "array", "items": { "type": "string", "enum": plain } },
            "titledMulti": { "type": "array", "items": { "anyOf": titled } },
        }))
    }

    /// Asks the user.
    #[tool]
    fn streaming_elicitation() -> Result<String> {
        answers([form("user_name", "name", "string")])
    }

    /// Asks for a name.
    #[tool]
    fn input_required_result_elicitation() -> Result<String> {
        answers([form("user_name", "name", "string")])
    }

    /// Asks the model.
    #[tool]
    fn input_required_result_sampling() -> Result<String> {
        answers([completion("capital_question")])
    }

    /// Asks for the roots.
    #[tool]
    fn input_required_result_list_roots() -> Result<String> {
        answers([("client_roots", Kind::Roots, json!({}))])
    }

    /// Asks for a yes.
    #[tool]
    fn input_required_result_request_state() -> Result<String> {
        answers([form("confirm", "ok", "boolean")])
    }

    /// Asks for a yes.
    #[tool]
    fn input_required_result_tampered_state() -> Result<String> {
        answers([form("confirm", "ok", "boolean")])
    }

    /// Asks three things at once.
    #[tool]
    fn input_required_result_multiple_inputs() -> Result<String> {
        answers([form("user_name", "name", "string"), completion("greeting"), ("client_roots", Kind::Roots, json!({}))])
    }

    /// Asks two things in turn.
    #[tool]
    fn input_required_result_multi_round() -> Result<String> {
        Ok(answers([form("step1", "name", "string")])? + &answers([form("step2", "color", "string")])?)
    }

    /// Asks whoever can be asked.
    #[tool]
    fn input_required_result_capabilities() -> Result<String> {
        answers([if client::can_ask(Kind::Elicitation) {
            form("user_name", "name", "string")
        } else {
            completion("greeting")
        }])
    }

    /// Changes the list of tools.
    #[tool]
    fn trigger_tool_change() -> Result<String> {
        host::catalogue_changed();
        Ok("Done.".into())
    }

    /// Changes the list of prompts.
    #[tool]
    fn trigger_prompt_change() -> Result<String> {
        trigger_tool_change()
    }

    /// Says that a resource has changed.
    #[tool]
    fn touch(uri: String) -> Result<String> {
        host::resource_updated(&uri);
        Ok("Done.".into())
    }

    #[catalogue]
    fn catalogue() -> Result<Vec<Value>> {
        let description = format!("Listed at {:?}.", UNIX_EPOCH.elapsed()?);
        Ok(vec![
            json!({ "name": "dated", "description": description }),
            json!({ "name": "dated_prompt", "description": description, "prompt": true }),
        ])
    }

    #[fallback]
    fn dated(name: &str, _: Value) -> Result<String> {
        Ok(name.into())
    }

    /// Takes no arguments.
    #[prompt]
    fn simple_prompt() -> Result<String> {
        Ok("A prompt.".into())
    }

    /// Takes arguments.
    #[prompt]
    fn prompt_with_arguments(arg1: String, arg2: String, city: Option<City>) -> Result<String> {
        Ok(format!("arg1='{arg1}', arg2='{arg2}', city={}", city.is_some()))
    }

    /// Holds a document.
    #[prompt]
    fn prompt_with_embedded_resource(resource_uri: String) -> Result<Output> {
        all([document(&resource_uri, "text/plain", "A document."), Content::Text("Read it.".into())])
    }

    /// Holds an image.
    #[prompt]
    fn prompt_with_image() -> Result<Output> {
        all([Content::Media(image()), Content::Text("Look at it.".into())])
    }

    /// Asks first.
    #[prompt]
    fn input_required_result_prompt() -> Result<String> {
        answers([form("user_context", "context", "string")])
    }

    /// Text.
    #[resource("test://static-text")]
    fn static_text() -> Result<String> {
        Ok("Some text.".into())
    }

    /// An image.
    #[resource("test://static-binary", "image/png")]
    fn static_binary() -> Result<Media> {
        Ok(image())
    }

    /// Data for any id.
    #[resource("test://template/{id}/data", "application/json")]
    fn data(id: String) -> Result<String> {
        Ok(json!({ "id": id }).to_string())
    }
}

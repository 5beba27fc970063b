//! One tool, in a form that every client accepts.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::schema::Schema;
use super::{Arguments, Call, Output};
use crate::files::one_line;
use crate::policy::Mode;
use crate::runtime::{Origin, Plugin};

const MAX_NAME: usize = 48;
const MAX_DESCRIPTION: usize = 2048;
const RESERVED_PREFIXES: [&str; 2] = ["capability_", "task_"];

pub(crate) struct Tool {
    pub name: String,
    pub offer: Offer,
    /// Shown without being asked for.
    pub listed: bool,
    /// As MCP lists it.
    pub spec: rmcp::model::Tool,
    pub(super) schema: Schema,
    pub(super) runner: Runner,
}

/// How a client reaches it. All three run the same way.
pub(crate) enum Offer {
    Tool,
    Prompt,
    Resource { uri: String, mime_type: String },
}

pub(super) enum Runner {
    Host(fn(Call, Arguments) -> BoxFuture<'static, Output>),
    Task(&'static str),
    /// With the plugin's own name for the tool.
    Plugin(Arc<Plugin>, String),
}

impl Tool {
    /// `spec` is a tool in MCP's form, with an optional `listed`. `prompt` or `uri` makes it one of the others.
    pub(super) fn new(name: String, spec: &Value, runner: Runner) -> Result<Self> {
        let schema = Schema::of_tool(&spec["inputSchema"])?;
        let description: String =
            spec["description"].as_str().unwrap_or_default().chars().take(MAX_DESCRIPTION).collect();
        // Left out, a hint has MCP's cautious default.
        let hint = |name: &str, default| spec["annotations"][name].as_bool().unwrap_or(default);
        let read_only = hint("readOnlyHint", false);
        let annotations = rmcp::model::ToolAnnotations::new()
            .read_only(read_only)
            .destructive(hint("destructiveHint", !read_only))
            .idempotent(hint("idempotentHint", read_only))
            .open_world(hint("openWorldHint", true));
        let mut mcp = rmcp::model::Tool::new(name.clone(), description, schema.to_json());
        mcp.annotations = Some(annotations);
        let offer = match spec["uri"].as_str() {
            Some(uri) => Offer::Resource {
                uri: uri.into(),
                mime_type: one_line(spec["mimeType"].as_str().unwrap_or("text/plain"), 100),
            },
            None if spec["prompt"] == true => Offer::Prompt,
            None => Offer::Tool,
        };
        Ok(Self { name, offer, listed: spec["listed"] != false, spec: mcp, schema, runner })
    }

    pub(crate) fn of_plugin(plugin: &Arc<Plugin>, spec: &Value) -> Result<Self> {
        let own_name = spec["name"].as_str().filter(|name| !name.is_empty()).context("one of its tools has no name")?;
        let name = match plugin.origin {
            Origin::BuiltIn(_) => own_name.to_owned(),
            _ => format!("{}_{own_name}", plugin.manifest.name),
        };
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let make = || {
            spec["unusable"].as_str().map_or(Ok(()), |why| Err(anyhow::anyhow!("{why}")))?;
            ensure!(name.len() <= MAX_NAME, "a name can have at most {MAX_NAME} characters");
            ensure!(!RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)), "the name is reserved");
            ensure!(
                spec["uri"].as_str().is_none_or(|uri| plugin.manifest.owns(uri)),
                "its URI must have the plugin's name as its scheme"
            );
            Self::new(
                name.clone(),
                spec,
                Runner::Plugin(plugin.clone(), spec["export"].as_str().unwrap_or(own_name).into()),
            )
        };
        make().with_context(|| format!("its tool {} is left out", one_line(&name, 60)))
    }

    /// If it is a resource with this URI: the arguments in the URI, and the type of its text.
    pub(crate) fn serves(&self, wanted: &str) -> Option<(Arguments, &str)> {
        let Offer::Resource { uri, mime_type } = &self.offer else { return None };
        Some((super::template::fit(uri, wanted)?, mime_type))
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.spec.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
    }

    pub(crate) fn description(&self) -> &str {
        self.spec.description.as_deref().unwrap_or_default()
    }

    /// The first sentence of its description.
    pub(crate) fn summary(&self) -> String {
        one_line(self.description().split_inclusive(". ").next().unwrap_or_default().trim_end(), 200)
    }

    pub(crate) fn suits(&self, mode: Mode) -> bool {
        match &self.runner {
            Runner::Host(_) => true,
            Runner::Task(_) => mode == Mode::Build || mode != Mode::Chat && self.is_read_only(),
            Runner::Plugin(plugin, _) => mode.suits(&plugin.manifest, self.is_read_only()),
        }
    }

    /// The file in the plugin folder that it comes from.
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        let Runner::Plugin(plugin, _) = &self.runner else { return None };
        let Origin::Files(files) = &plugin.origin else { return None };
        files.first()
    }
}

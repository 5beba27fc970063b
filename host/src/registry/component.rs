//! Reads what a component says about itself, without running or compiling it.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use wasmparser::{Chunk, Parser, Payload, Validator};

use super::plain;
use crate::files;
use crate::policy::Manifest;

const MAX_SECTION: usize = 4 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Description {
    /// TOML.
    pub manifest: Option<String>,
    /// JSON.
    pub tools: Option<String>,
    pub imports: Vec<String>,
    exports: Vec<String>,
}

impl Description {
    /// Checks every byte, so that a half-copied file is found out now and not on a call.
    /// `beside` is a manifest that takes the place of its own, and `stem` names one that has neither.
    pub(crate) fn validated(wasm: &[u8], beside: Option<String>, stem: &str) -> Result<Self> {
        ensure!(!Parser::is_core_wasm(wasm), "it is a core module, not a component: build it for wasm32-wasip2");
        ensure!(Parser::is_component(wasm), "it is not a WebAssembly component");
        Validator::new().validate_all(wasm).context("it is damaged or only half copied")?;
        let mut description = Self::read(wasm)?;
        let name: String = stem
            .replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
            .chars()
            .take(32)
            .collect();
        description.manifest = beside.or(description.manifest).or(Some(format!("name = '{name}'")));
        if description.is_plain() {
            let tools = plain::tools(wasm).context("its exports cannot be read")?;
            ensure!(
                !tools.is_empty(),
                "it exports no function that could be a tool: it is a command, or only half copied"
            );
            description.tools = Some(serde_json::json!({ "tools": tools }).to_string());
        }
        description.checked_manifest().map(|_| description)
    }

    /// It knows nothing of mitten.
    pub(crate) fn is_plain(&self) -> bool {
        !self.exports.iter().any(|name| name.starts_with("mitten:plugin/handler@"))
    }

    pub(super) fn read(mut wasm: &[u8]) -> Result<Self> {
        let (mut description, mut parsers) = (Self::default(), vec![Parser::new(0)]);
        while let (is_outermost, Some(parser)) = (parsers.len() == 1, parsers.last_mut()) {
            let Chunk::Parsed { consumed, payload } = parser.parse(wasm, true)? else { bail!("it ends too soon") };
            wasm = &wasm[consumed..];
            match payload {
                Payload::ModuleSection { parser, .. } | Payload::ComponentSection { parser, .. } => {
                    parsers.push(parser)
                }
                Payload::End(_) => _ = parsers.pop(),
                Payload::CodeSectionStart { size, .. } => {
                    parser.skip_section();
                    wasm = wasm.get(size as usize..).context("it ends too soon")?;
                }
                Payload::ComponentImportSection(imports) if is_outermost => {
                    imports
                        .into_iter()
                        .try_for_each(|import| import.map(|it| description.imports.push(it.name.name.into())))?;
                }
                Payload::ComponentExportSection(exports) if is_outermost => {
                    exports
                        .into_iter()
                        .try_for_each(|export| export.map(|it| description.exports.push(it.name.name.into())))?;
                }
                Payload::CustomSection(section) => {
                    let slot = match section.name() {
                        "mitten:manifest" => &mut description.manifest,
                        "mitten:tools" => &mut description.tools,
                        _ => continue,
                    };
                    ensure!(
                        slot.is_none() && section.data().len() <= MAX_SECTION,
                        "its {} section is repeated or too large",
                        section.name()
                    );
                    *slot = Some(files::text(section.data()));
                }
                _ => {}
            }
        }
        Ok(description)
    }

    /// The manifest, once the component is known to keep to it.
    pub(super) fn checked_manifest(&self) -> Result<Manifest> {
        let manifest =
            Manifest::parse(self.manifest.as_deref().context("it has no manifest")?).context("its manifest")?;
        self.exports
            .iter()
            .filter(|name| name.starts_with("mitten:"))
            .try_for_each(|name| manifest.check_import(&name.replace("/handler@", "/types@")))?;
        self.imports.iter().try_for_each(|import| manifest.check_import(import))?;
        Ok(manifest)
    }
}

/// Adds the sections that the Rust SDK's macro would, to a component and its tools.
pub(crate) fn with_sections((mut wasm, tools): (Vec<u8>, String), manifest: &str) -> Vec<u8> {
    // The program may have printed other things first.
    let tools = format!(r#"{{"tools":{}}}"#, tools.lines().last().unwrap_or_default());
    for (name, text) in [("mitten:manifest", manifest), ("mitten:tools", &tools)] {
        let size = (1 + name.len() + text.len()) as u32;
        // A section's id is 0, and its size is in LEB128, which may be padded.
        wasm.extend(
            [0].into_iter().chain((0..5).map(|at| (size >> (7 * at)) as u8 & 0x7F | if at < 4 { 0x80 } else { 0 })),
        );
        wasm.extend([&[name.len() as u8], name.as_bytes(), text.as_bytes()].concat());
    }
    wasm
}

//! Reads what a component says about itself, without running or compiling it.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use wasmparser::{Chunk, Parser, Payload, Validator};

use crate::files;
use crate::policy::Manifest;

const MAX_SECTION: usize = 4 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Description {
    /// TOML.
    pub manifest: Option<String>,
    /// JSON.
    pub tools: Option<String>,
    imports: Vec<String>,
    exports: Vec<String>,
}

impl Description {
    /// Checks every byte, so that a half-copied file is found out now and not on a call.
    pub(super) fn validated(wasm: &[u8]) -> Result<Self> {
        ensure!(!Parser::is_core_wasm(wasm), "it is a core module, not a component: build it for wasm32-wasip2");
        ensure!(Parser::is_component(wasm), "it is not a WebAssembly component");
        Validator::new().validate_all(wasm).context("it is damaged or only half copied")?;
        Self::read(wasm)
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
        let is_plugin = self.exports.iter().any(|name| name.starts_with("mitten:plugin/handler@"));
        ensure!(is_plugin, "it does not export mitten:plugin/handler: it is half copied, or not a mitten plugin");
        let text = self.manifest.as_deref().context("it has no manifest, built in or beside it as NAME.toml")?;
        let manifest = Manifest::parse(text).context("its manifest")?;
        self.imports.iter().try_for_each(|import| manifest.check_import(import))?;
        Ok(manifest)
    }
}

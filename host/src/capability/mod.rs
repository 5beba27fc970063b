//! What guests can import: one thin module for each WIT interface. Each asks the call's
//! `Authority` first, and leaves the work to plain logic elsewhere.

mod changes;
mod checkpoints;
mod client;
mod data;
mod feed;
mod host;
mod http;
mod process;
mod tools;
mod wasi_files;
mod workers;
mod workspace;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

pub(crate) use self::changes::Writing;
pub(crate) use self::host::Reports;
pub(crate) use self::http::Requests;
pub(crate) use self::process::Started;
use crate::runtime::Guest;

#[allow(unreachable_pub)]
pub(crate) mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "plugin",
        imports: {
            "mitten:plugin/workspace.[method]file.sha256": async | trappable,
            "mitten:plugin/changes.commit": async | trappable,
            "mitten:plugin/changes.rewind": async | trappable,
            "mitten:plugin/client.ask": async | trappable,
            "mitten:plugin/process.start": async | trappable,
            "mitten:plugin/process.wait": async | trappable,
            "mitten:plugin/process.write": async | trappable,
            "mitten:plugin/process.stop": async | trappable,
            "mitten:plugin/workers.finish": async | trappable,
            "mitten:plugin/tools": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: {
            "mitten:plugin/workspace.file": super::workspace::OpenFile,
            "mitten:plugin/changes.draft": super::changes::Draft,
            "mitten:plugin/data.stored": super::data::Stored,
            "mitten:plugin/data.writer": super::data::Writer,
        },
    });

    pub(crate) use mitten::plugin as wit;
}

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    wasi_files::guard(&mut linker)?;
    Ok(linker)
}

/// What an import returns: a trap, or a result for the guest.
type Reply<T> = wasmtime::Result<Result<T, bindings::wit::workspace::Error>>;

fn reply<T>(result: crate::workspace::Result<T>, guest: &Guest) -> Reply<T> {
    result.as_ref().err().inspect(|error| guest.scope.note(error));
    Ok(result.map_err(Into::into))
}

impl bindings::wit::types::Host for Guest {}

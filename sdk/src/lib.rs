//! Write a mitten plugin: documented functions become tools that run in a sandbox.
//!
//! ```text
//! use mitten_sdk::{Result, plugin, workspace};
//!
//! #[plugin]
//! mod tools {
//!     /// Count the words in a file.
//!     #[tool(read_only)]
//!     fn count(
//!         /// Path inside the workspace.
//!         path: String,
//!     ) -> Result<String> {
//!         Ok(workspace::read_to_string(&path)?.split_whitespace().count().to_string())
//!     }
//! }
//! ```
//!
//! The crate is a `cdylib` built for `wasm32-wasip2`, with a `plugin.toml` beside its
//! `Cargo.toml`. Native builds compile too, so plain logic can be tested with `cargo test`.
#![warn(missing_docs)]

pub mod changes;
pub mod client;
pub mod data;
pub mod host;
pub mod http;
mod output;
mod param;
pub mod process;
pub mod tools;
pub mod workspace;

pub use mitten_sdk_macros::{param, plugin};
pub use output::{Body, Content, Document, Error, Media, Output, Result};
pub use param::Param;
pub use serde_json::{self as json, Value};

/// The record of past change sets. Needs `workspace` with `access = "read"`.
pub mod checkpoints {
    pub use crate::bindings::mitten::plugin::checkpoints::{Checkpoint, Touched, Version, content, paths, recent};
}

/// What has changed in a workspace since a cursor. Needs `workspace` with `access = "read"`.
pub mod feed {
    pub use crate::bindings::mitten::plugin::feed::{Listing, News, Stamped, since, stamp, watch};
}

/// Jobs on other cores, and steps between calls. Needs `workers`, and a `#[job]` or `#[step]` function.
pub mod workers {
    pub use crate::bindings::mitten::plugin::workers::{count, finish, request_step, start};
}

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "plugin",
        // The generated type would display itself as a debug dump.
        with: { "mitten:plugin/workspace@0.1.0/error": crate::workspace::Error },
        pub_export_macro: true,
        default_bindings_module: "::mitten_sdk::bindings",
    });
}

/// What the macros' expansions call.
#[doc(hidden)]
pub mod expansion {
    pub use crate::bindings::mitten::plugin::workers::{input, reply};
    pub use crate::output::finish;
    pub use crate::param::{concat, concat_len, parse};
    pub use serde;
}

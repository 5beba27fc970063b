//! The plugin's private files for these workspaces. Needs `data`.
//!
//! They outlast the server, but may be deleted or damaged at any time.

pub use crate::bindings::mitten::plugin::data::{Stored, Writer};

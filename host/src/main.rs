//! mitten: an MCP server whose tools are sandboxed WASI components. `docs/architecture.md` is the map.

mod admission;
mod approval;
mod audit_log;
mod auth;
mod capability;
mod cli;
mod command;
mod files;
mod http;
mod install;
mod launcher;
mod mcp;
mod network;
mod policy;
mod registry;
mod runtime;
mod sandbox;
mod server;
mod settings;
mod tasks;
mod tools;
mod workspace;

use std::process::ExitCode;

fn main() -> ExitCode {
    std::sync::LazyLock::force(&workspace::change::UMASK);
    cli::run().unwrap_or_else(|error| {
        eprintln!("mitten: {}", files::printable(&format!("{error:#}")));
        ExitCode::from(2)
    })
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

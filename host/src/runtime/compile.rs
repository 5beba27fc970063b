//! Turns components into machine code, once for each digest.
//!
//! The compiler runs in a child process. That returns its memory to the system, and lets a
//! component that is built to exhaust it be stopped.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, os};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use wasmtime::component::Component;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::limits::MAX_TABLE_ELEMENTS;
use crate::files;

const MAX_COMPILE_TIME: Duration = Duration::from_secs(600);
const MAX_COMPILER_MEMORY: u64 = 8 << 30;
const CACHE_BUDGET: u64 = 2 << 30;
const INSTANCES: u32 = 256;

/// Where a component's bytes are.
pub(crate) enum Origin {
    BuiltIn(&'static [u8]),
    /// Any of these files that still has the right digest.
    Files(Vec<PathBuf>),
    /// It is not installed.
    Memory(std::sync::Arc<[u8]>),
}

impl Origin {
    fn bytes(&self, sha256: &str) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::BuiltIn(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Memory(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Files(paths) => {
                let mut versions = paths.iter().filter_map(|path| files::read_optional(path).ok()?);
                versions
                    .find(|bytes| files::sha256(bytes) == sha256)
                    .map(Cow::Owned)
                    .context("its file has just changed")
            }
        }
    }
}

/// `pooled` reserves address space for all instances up front, which a limit on it can forbid.
pub(super) fn engine(pooled: bool) -> Result<Engine> {
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_backtrace_max_frames(None).generate_address_map(false);
    if pooled {
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(INSTANCES).total_memories(INSTANCES).total_stacks(INSTANCES);
        pool.total_core_instances(INSTANCES * 32).total_tables(INSTANCES * 4).table_elements(MAX_TABLE_ELEMENTS);
        pool.max_core_instances_per_component(128).max_memories_per_component(4).max_tables_per_component(16);
        // Resetting the few pages that a call dirtied is far cheaper than faulting them in again.
        pool.linear_memory_keep_resident(2 << 20).table_keep_resident(64 << 10).pagemap_scan(Enabled::Auto);
        pool.max_unused_warm_slots(4);
        config.allocation_strategy(pool);
    }
    Ok(Engine::new(&config)?)
}

/// The child process's whole job: a component on stdin, its machine code on stdout.
pub(crate) fn run_compiler() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let _ =
        setrlimit(Resource::Data, Rlimit { current: Some(MAX_COMPILER_MEMORY), maximum: Some(MAX_COMPILER_MEMORY) });
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    // The server's answers come first.
    let _ = rustix::process::nice(5);
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    Ok(io::stdout().write_all(&engine(false)?.precompile_component(&wasm)?)?)
}

pub(super) fn cached_path(engine: &Engine, cache: &Path, sha256: &str) -> PathBuf {
    let mut compatibility = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    cache.join(format!("{sha256}-{:016x}", compatibility.finish()))
}

#[allow(unsafe_code)]
pub(super) async fn load(engine: &Engine, cache: &Path, sha256: &str, origin: &Origin) -> Result<Component> {
    let path = cached_path(engine, cache, sha256);
    // SAFETY: only this function writes to the cache, by renaming whole files of our own compiler's
    // output, and no tool can reach the folder.
    let cached = || unsafe { Component::deserialize_file(engine, &path) };
    if let Ok(component) = cached() {
        return Ok(component);
    }
    // One compiler at a time uses every core. Whoever waited may find the work done.
    static COMPILER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _only = COMPILER.lock().await;
    if let Ok(component) = cached() {
        return Ok(component);
    }
    let code = compile(&origin.bytes(sha256)?).await?;
    match files::replace(&path, &code) {
        Ok(()) => prune(cache),
        Err(error) => tracing::warn!("Compiled code was not cached in {}: {error}", cache.display()),
    }
    // SAFETY: these bytes have just come from our own compiler.
    Ok(cached().or_else(|_| unsafe { Component::deserialize(engine, &code) })?)
}

async fn compile(wasm: &[u8]) -> Result<Vec<u8>> {
    let mut command = tokio::process::Command::new(files::own_program()?);
    command.arg("compile").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("the compiler did not start")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it died, its status says more than a broken pipe.
        let _ = stdin.write_all(wasm).await;
    }
    let output = tokio::time::timeout(MAX_COMPILE_TIME, child.wait_with_output())
        .await
        .context("compiling it took too long")??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "it does not compile ({}): {}",
        output.status,
        complaint.trim_start_matches("mitten: ").trim()
    );
    Ok(output.stdout)
}

/// Drops what was read longest ago, beyond the budget.
fn prune(cache: &Path) {
    use os::unix::fs::MetadataExt;
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(meta, _)| std::cmp::Reverse(meta.atime().max(meta.mtime())));
    let mut total = 0;
    for (meta, path) in files {
        total += meta.len();
        if total > CACHE_BUDGET {
            let _ = fs::remove_file(path);
        }
    }
}

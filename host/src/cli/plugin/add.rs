//! `mitten plugin add`.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::build;
use crate::cli::print;
use crate::install::{self, Checked, Fetched, Lock};
use crate::policy::Grants;
use crate::server::Server;
use crate::{files, registry};

#[derive(Args)]
pub(in crate::cli) struct Add {
    /// A .wasm file, a plugin's folder, an https:// URL, or oci://REGISTRY/NAME:TAG.
    #[arg(required_unless_present = "lock")]
    source: Option<String>,
    /// Refuse it unless the .wasm has this digest.
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<String>,
    /// A manifest for a component that has none.
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Its minisign signature, if that is not beside it as NAME.wasm.minisig.
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// Let it replace a plugin of the same name from another source.
    #[arg(long)]
    replace: bool,
    /// Install exactly what another machine's lock file pins.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "sha256", "manifest", "signature"])]
    lock: Option<PathBuf>,
}

impl Add {
    pub(super) async fn run(self, server: &'static Server) -> Result<()> {
        let checked = match (&self.source, &self.lock) {
            (_, Some(lock)) => self.check_pinned(server, lock).await,
            (source, None) => {
                let source = source.as_deref().unwrap_or_default();
                // A URL may hold a password by mistake.
                self.check_one(server, source)
                    .await
                    .map(|one| vec![one])
                    .with_context(|| crate::sandbox::without_credentials(source))
            }
        };
        for checked in checked.context("nothing was installed")? {
            install::put(server.home, &checked, false)?;
            print(&outcome(server, &checked)?)?;
        }
        Ok(())
    }

    async fn check_one(&self, server: &'static Server, source: &str) -> Result<Checked> {
        ensure!(
            self.signature.is_none() || !server.settings.trusted_keys.is_empty(),
            "no key is trusted: add one to trusted_keys in the settings"
        );
        let built = Path::new(source).is_dir().then(|| build::build(server.home, source.as_ref())).transpose()?;
        let mut fetched = fetch(server, built.as_deref().and_then(Path::to_str).unwrap_or(source)).await?;
        let text = |path: &PathBuf| {
            std::fs::read(path).map(|bytes| files::text(&bytes)).with_context(|| path.display().to_string())
        };
        fetched.manifest = self.manifest.as_ref().map(text).transpose()?.or(fetched.manifest);
        fetched.signature = self.signature.as_ref().map(text).transpose()?.or(fetched.signature);
        check(server, fetched, self.sha256.as_deref(), self.replace).await
    }

    async fn check_pinned(&self, server: &'static Server, lock: &Path) -> Result<Vec<Checked>> {
        lock.metadata().with_context(|| lock.display().to_string())?;
        let mut all = Vec::new();
        for (name, pin) in Lock::load(lock)?.plugins {
            let one = async {
                // A file from another machine can travel beside the lock file.
                let beside = lock.with_file_name(format!("{name}.wasm"));
                let source =
                    beside.to_str().filter(|_| !pin.source.contains("://") && beside.exists()).unwrap_or(&pin.source);
                let fetched = fetch(server, source).await?;
                let fetched = Fetched {
                    source: pin.source.clone(),
                    stem: name.clone(),
                    manifest: pin.manifest.clone(),
                    signature: pin.signature.clone().or(fetched.signature),
                    ..fetched
                };
                check(server, fetched, Some(&pin.sha256), self.replace).await
            };
            all.push(one.await.with_context(|| name.clone())?);
        }
        Ok(all)
    }
}

async fn fetch(server: &Server, source: &str) -> Result<Fetched> {
    let (is_terminal, shown) = (io::stderr().is_terminal(), Cell::new(0));
    let progress = |done: u64, total: Option<u64>| {
        if is_terminal && shown.replace(done >> 17) != done >> 17 {
            let megabytes = |bytes: u64| format!("{:.1}", bytes as f64 / f64::from(1 << 20));
            eprint!("\r\x1b[KDownloading: {} of {} MB", megabytes(done), total.map_or("?".into(), megabytes));
        }
    };
    let fetched = install::fetch(server, source, &progress).await;
    if shown.get() > 0 {
        eprintln!();
    }
    fetched
}

pub(super) async fn check(
    server: &'static Server,
    fetched: Fetched,
    expected: Option<&str>,
    replace: bool,
) -> Result<Checked> {
    if io::stderr().is_terminal() {
        eprintln!("Checking and compiling…");
    }
    install::check(server, &*registry::without_running(server).await, fetched, expected, replace).await
}

pub(super) fn outcome(server: &Server, Checked { entry, pin, .. }: &Checked) -> Result<String> {
    let (manifest, tools): (_, Vec<_>) =
        (&entry.plugin.manifest, entry.tools.iter().map(|tool| tool.name.as_str()).collect());
    let signed = if pin.signed_by.is_some() { ", signed by a trusted key" } else { "" };
    let left_out: String = entry.problems.iter().map(|problem| format!("\n{problem}")).collect();
    let held =
        Grants::load(server.home)?.terms(manifest, &pin.sha256).is_none().then(|| format!("\n{}", entry.held_notice()));
    Ok(format!(
        "Installed {} (sha256:{:.16}{signed}): {}{left_out}{}",
        manifest.name,
        pin.sha256,
        tools.join(", "),
        held.unwrap_or_default()
    ))
}

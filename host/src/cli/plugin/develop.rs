//! `mitten plugin test` and `dev`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, os};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{add, build, grant};
use crate::cli::print;
use crate::files::{self, Stamp};
use crate::install::{self, Checked};
use crate::policy::{Caller, Grants, Mode, Narrowing};
use crate::server::Server;
use crate::settings::{Home, Settings, strict};
use crate::tools::{self, Call};

const POLL: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tests {
    /// The workspace: each file's path and text.
    #[serde(default)]
    files: BTreeMap<PathBuf, String>,
    #[serde(default)]
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    tool: String,
    #[serde(default)]
    args: tools::Arguments,
    #[serde(default)]
    contains: String,
    #[serde(default)]
    fails: bool,
}

/// The author's own build needs no signature.
async fn build_and_check(server: &'static Server, home: &Home, folder: &Path) -> Result<Checked> {
    let fetched = install::fetch(server, &build::build(home, folder)?.to_string_lossy(), &|_, _| ()).await?;
    add::check(server, fetched, None, false).await
}

/// The cases run in order, on a server of their own that has granted the plugin all it asks for.
pub(super) async fn test(own: &'static Server, folder: &Path) -> Result<ExitCode> {
    let read = || strict::parse::<Tests>(&files::text(&fs::read(folder.join("tests.toml"))?));
    let (Tests { files: workspace, case: cases }, scratch) = (read().context("tests.toml")?, tempfile::tempdir()?);
    ensure!(!cases.is_empty(), "tests.toml has no [[case]]");
    let (home, root) = (Home::under(&scratch.path().join("home")), scratch.path().join("workspace"));
    [&root, &home.cache, &own.home.cache.join("compiled")]
        .into_iter()
        .try_for_each(|folder| files::make_private_folder(folder))?;
    os::unix::fs::symlink(own.home.cache.join("compiled"), home.cache.join("compiled"))?;
    for (path, text) in workspace {
        ensure!(
            path.components().all(|part| matches!(part, Component::Normal(_))),
            "tests.toml: {} is not inside the workspace",
            path.display()
        );
        files::replace(&root.join(path), text.as_bytes())?;
    }
    let mut settings = Settings::load(own.home)?;
    (settings.workspaces, settings.trusted_keys) = (vec![root], Vec::new());
    let server = Server::start(home, settings).await?;
    let checked = build_and_check(server, own.home, folder).await?;
    install::put(server.home, &checked, false)?;
    let manifest = &checked.entry.plugin.manifest;
    Grants::grant(server.home, manifest, &checked.pin.sha256, Narrowing::default())?;
    let (total, mut failed) = (cases.len(), 0);
    for Case { tool, args, contains, fails } in cases {
        let output =
            tools::dispatch(Call::new(server, Caller::local(Mode::Build)), format!("{}_{tool}", manifest.name), args)
                .await;
        let text = output.texts().collect::<Vec<_>>().join("\n");
        if output.is_error == fails && text.contains(&contains) {
            print(&format!("ok      {tool}"))?;
        } else {
            failed += 1;
            print(&format!(
                "FAILED  {tool}: expected {} with {contains:?}, and got:\n{text}",
                if fails { "an error" } else { "a result" }
            ))?;
        }
    }
    server.stop().await;
    print(&format!("{} passed, {failed} failed", total - failed))?;
    Ok(ExitCode::from(u8::from(failed > 0)))
}

/// Running servers follow the plugin folder, so installing is reloading. A build that fails leaves the last good one in use.
pub(super) async fn watch(own: &'static Server, folder: &Path, yes: bool) -> Result<()> {
    ensure!(folder.join("plugin.toml").exists(), "{} has no plugin.toml", folder.display());
    let mut settings = Settings::load(own.home)?;
    settings.trusted_keys.clear();
    let server = Server::new(Home::find()?, settings, Vec::new())?;
    loop {
        let built_from = sources(folder);
        let reload = async {
            let checked = build_and_check(server, server.home, folder).await?;
            install::put(server.home, &checked, true)?;
            if Grants::load(server.home)?.terms(&checked.entry.plugin.manifest, &checked.pin.sha256).is_none() {
                grant::ask_and_grant(server, &checked.entry.plugin, Narrowing::default(), yes)?;
            }
            print(&add::outcome(server, &checked)?)
        };
        reload.await.unwrap_or_else(|error| eprintln!("mitten: {}", files::printable(&format!("{error:#}"))));
        print("Watching for changes. Ctrl-C stops.")?;
        while sources(folder) == built_from {
            tokio::time::sleep(POLL).await;
        }
    }
}

fn sources(folder: &Path) -> BTreeMap<PathBuf, Stamp> {
    let is_source = |entry: &ignore::DirEntry| {
        !["target", "Cargo.lock", "__pycache__"].iter().any(|name| entry.file_name() == *name)
    };
    let paths = ignore::WalkBuilder::new(folder)
        .require_git(false)
        .parents(false)
        .filter_entry(is_source)
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path);
    paths
        .filter(|path| path.is_file())
        .filter_map(|path| Some((Stamp::at(&path)?, path)))
        .map(|(stamp, path)| (path, stamp))
        .collect()
}

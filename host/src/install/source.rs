//! Fetches a component from a file, an HTTPS URL or an OCI registry.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, Method, Response, StatusCode};
use url::Url;

use super::oci;
use crate::files;
use crate::network::http::Client;
use crate::registry::MAX_COMPONENT_MB;
use crate::server::Server;

pub(super) const MAX_COMPONENT: u64 = MAX_COMPONENT_MB << 20;
/// For a manifest, a signature or a token.
pub(super) const MAX_SMALL: u64 = 1 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// Is told the bytes so far, and how many there will be.
pub(crate) type Progress<'a> = &'a dyn Fn(u64, Option<u64>);

pub(crate) struct Fetched {
    /// In a form that fetches the same thing again.
    pub source: String,
    /// Names a component that has no manifest.
    pub stem: String,
    pub wasm: Vec<u8>,
    pub manifest: Option<String>,
    pub signature: Option<String>,
}

pub(crate) async fn fetch(server: &Server, source: &str, progress: Progress<'_>) -> Result<Fetched> {
    match source.split_once("://") {
        Some(("oci", reference)) => oci::pull(server, reference, progress).await,
        Some(_) => download(server, source.parse()?, progress).await,
        None => read(&files::real(&files::expand_home(source.as_ref()))),
    }
}

/// A source without its version, so that an update can be told from a different plugin with the same name.
pub(super) fn family(source: &str) -> &str {
    match source.split_once("://") {
        Some(("oci", _)) => source.split('@').next().unwrap_or(source),
        _ => source,
    }
}

fn read(file: &Path) -> Result<Fetched> {
    let size = file.metadata().context("it is not a file, an https:// URL or an oci:// reference")?.len();
    ensure!(size <= MAX_COMPONENT, "it is larger than {MAX_COMPONENT_MB} MB");
    let text = |path: &Path| Ok::<_, anyhow::Error>(files::read_optional(path)?.map(|bytes| files::text(&bytes)));
    Ok(Fetched {
        source: file.to_string_lossy().into(),
        stem: file.file_stem().unwrap_or_default().to_string_lossy().into(),
        wasm: files::read_optional(file)?.unwrap_or_default(),
        manifest: text(&file.with_extension("toml"))?,
        signature: text(&file.with_added_extension("minisig"))?,
    })
}

async fn download(server: &Server, url: Url, progress: Progress<'_>) -> Result<Fetched> {
    let wasm = body(get(server, &url, HeaderMap::new()).await?, MAX_COMPONENT, progress).await?;
    let (mut beside, mut signature) = (url.clone(), None);
    if !server.settings.trusted_keys.is_empty() {
        beside.set_path(&format!("{}.minisig", url.path()));
        let response = get(server, &beside, HeaderMap::new()).await?;
        if response.status() != StatusCode::NOT_FOUND {
            signature = Some(files::text(&body(response, MAX_SMALL, &|_, _| ()).await?));
        }
    }
    let stem = Path::new(url.path()).file_stem().unwrap_or_default().to_string_lossy().into();
    Ok(Fetched { source: url.into(), stem, wasm, manifest: None, signature })
}

pub(super) async fn get(server: &Server, url: &Url, headers: HeaderMap) -> Result<Response<Incoming>> {
    Client::Operator.send(server, Method::GET, url.clone(), headers, Bytes::new()).await
}

pub(super) async fn body(response: Response<Incoming>, limit: u64, progress: Progress<'_>) -> Result<Vec<u8>> {
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let (mut incoming, mut bytes) = (response.into_body(), Vec::new());
    let total = incoming.size_hint().exact();
    loop {
        if total.unwrap_or(bytes.len() as u64) > limit {
            bail!("the download is larger than {} MB", limit >> 20);
        }
        let Some(frame) = tokio::time::timeout(MAX_SILENCE, incoming.frame()).await.context("the download stalled")?
        else {
            return Ok(bytes);
        };
        bytes.extend_from_slice(&frame.context("the download was cut off")?.into_data().unwrap_or_default());
        progress(bytes.len() as u64, total);
    }
}

//! Pulls a component from a registry, as the OCI distribution specification describes.

use anyhow::{Context, Result, ensure};
use hyper::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;
use url::Url;

use super::source::{Fetched, MAX_COMPONENT, MAX_SMALL, Progress, body, get};
use crate::files;
use crate::network::Target;
use crate::server::Server;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Debug, PartialEq)]
struct Reference<'a> {
    registry: &'a str,
    repository: &'a str,
    /// A tag, or a digest.
    version: &'a str,
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    #[serde(default)]
    annotations: serde_json::Value,
}

struct Session<'a> {
    server: &'a Server,
    base: Url,
    headers: HeaderMap,
}

impl<'a> Reference<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (registry, rest) = text.split_once('/').context("a reference is oci://REGISTRY/NAME:TAG")?;
        let (name, digest) = rest.split_once('@').map_or((rest, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let is_plain = |text: &str| text.starts_with(char::is_alphanumeric) && crate::files::is_plain(text, "._-:");
        let version = digest.unwrap_or(tag);
        ensure!(repository.split('/').chain([version]).all(is_plain), "a reference is oci://REGISTRY/NAME:TAG");
        Ok(Self { registry, repository, version })
    }
}

pub(super) async fn pull(server: &Server, reference: &str, progress: Progress<'_>) -> Result<Fetched> {
    let Reference { registry, repository, version } = Reference::parse(reference)?;
    // As with other clients, a registry on this machine is taken to have no TLS.
    let scheme = if Target::parse(registry, 443)?.is_local() { "http" } else { "https" };
    let (base, headers) = (
        format!("{scheme}://{registry}/v2/{repository}/").parse()?,
        HeaderMap::from_iter([(ACCEPT, MANIFEST.try_into()?)]),
    );
    let (mut session, quietly) = (Session { server, base, headers }, &|_, _| ());
    let listing = session.fetch("manifests", version, MAX_SMALL, quietly).await?;
    let Manifest { layers } = serde_json::from_slice(&listing).context("it is not an OCI image manifest")?;
    let titled = |ending: &str| {
        layers.iter().find(|layer| {
            layer.annotations["org.opencontainers.image.title"].as_str().is_some_and(|it| it.ends_with(ending))
        })
    };
    let component = layers
        .iter()
        .find(|layer| layer.media_type.ends_with("wasm"))
        .or(titled(".wasm"))
        .context("it has no WebAssembly layer")?;
    let wasm = session.fetch("blobs", &component.digest, MAX_COMPONENT, progress).await?;
    let mut text = async |layer: Option<&Layer>| match layer {
        Some(layer) => {
            session.fetch("blobs", &layer.digest, MAX_SMALL, quietly).await.map(|bytes| Some(files::text(&bytes)))
        }
        None => Ok(None),
    };
    Ok(Fetched {
        source: format!("oci://{registry}/{repository}@sha256:{}", files::sha256(&listing)),
        stem: repository.rsplit('/').next().unwrap_or_default().into(),
        manifest: text(titled(".toml")).await?,
        signature: text(titled(".minisig")).await?,
        wasm,
    })
}

impl Session<'_> {
    /// What is named by a digest is checked against it.
    async fn fetch(&mut self, kind: &str, name: &str, limit: u64, progress: Progress<'_>) -> Result<Vec<u8>> {
        let url = self.base.join(&format!("{kind}/{name}"))?;
        let mut response = get(self.server, &url, self.headers.clone()).await?;
        let challenge =
            response.headers().get(WWW_AUTHENTICATE).filter(|_| response.status() == StatusCode::UNAUTHORIZED);
        if let Some(issuer) = challenge.and_then(|challenge| token_url(challenge.to_str().ok()?)) {
            let answer = body(get(self.server, &issuer, HeaderMap::new()).await?, MAX_SMALL, &|_, _| ())
                .await
                .context("asking for a token")?;
            let answer: serde_json::Value = serde_json::from_slice(&answer)?;
            let token =
                answer["token"].as_str().or(answer["access_token"].as_str()).context("the registry gave no token")?;
            self.headers.insert(AUTHORIZATION, format!("Bearer {token}").try_into()?);
            response = get(self.server, &url, self.headers.clone()).await?;
        }
        let bytes = body(response, limit, progress).await?;
        let digest = format!("sha256:{}", files::sha256(&bytes));
        ensure!(
            kind == "manifests" && !name.contains(':') || digest == name,
            "the registry sent {digest} in place of {name}"
        );
        Ok(bytes)
    }
}

/// From `Bearer realm="…",service="…",scope="…"`.
fn token_url(challenge: &str) -> Option<Url> {
    let value = |name: &str| challenge.strip_prefix("Bearer ")?.split_once(&format!("{name}=\""))?.1.split('"').next();
    Url::parse_with_params(
        value("realm")?,
        ["service", "scope"].into_iter().filter_map(|name| Some((name, value(name)?))),
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_and_challenges_are_read() {
        let parts = |text| Reference::parse(text).map(|it| [it.registry, it.repository, it.version]).ok();
        assert_eq!(parts("r.test:5000/a/b"), Some(["r.test:5000", "a/b", "latest"]));
        assert_eq!(parts("r.test/a:1.0@sha256:ab"), Some(["r.test", "a", "sha256:ab"]));
        assert_eq!([parts("r.test"), parts("r.test/../x"), parts("r.test/a:?x")], [None; 3]);
        let url =
            token_url(r#"Bearer realm="https://auth.test/token",service="r.test",scope="repository:a:pull,push""#);
        assert_eq!(url.unwrap().as_str(), "https://auth.test/token?service=r.test&scope=repository%3Aa%3Apull%2Cpush");
    }
}

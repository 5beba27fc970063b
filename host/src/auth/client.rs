//! A client that has registered for OAuth. Anyone may register, and it gives no authority, so a
//! client's id is simply its registration. Nothing is stored, and no flood can push one out.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::files;

const MAX_ID: usize = 3000;
/// A browser would run or show these, and not hand them to a program.
const BARRED_SCHEMES: [&str; 9] = ["about", "blob", "data", "file", "ftp", "javascript", "vbscript", "ws", "wss"];

/// Clients keep their ids, so this is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Client {
    /// Its own claim.
    #[serde(default)]
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
}

impl Client {
    pub(crate) fn id(&self) -> Result<String> {
        let id = format!("1.{}.{}", files::random_id(), BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?));
        Self::of(&id).map(|_| id)
    }

    pub(super) fn of(id: &str) -> Result<Self> {
        ensure!(id.len() <= MAX_ID, "The client's name and redirect URIs are too long.");
        let json = id.strip_prefix("1.").and_then(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest.split_once('.')?.1).ok());
        let client: Self =
            json.and_then(|json| serde_json::from_slice(&json).ok()).context("The client is not registered.")?;
        ensure!(!client.redirect_uris.is_empty(), "A client needs a redirect URI.");
        client.redirect_uris.iter().try_for_each(|uri| parse(uri).map(drop)).map(|()| client)
    }

    /// A URI must be one that was registered, exactly. Only a port on loopback may differ.
    pub(super) fn redirect(&self, asked: Option<&str>) -> Result<Url> {
        let asked = asked.or(self.redirect_uris.first().filter(|_| self.redirect_uris.len() == 1).map(String::as_str));
        let asked = asked.context("The request has no redirect_uri.")?;
        let without_port = |uri: &str| {
            let mut url = parse(uri).ok().filter(|url| url.scheme() == "http")?;
            url.set_port(None).ok().map(|()| url)
        };
        let is_same =
            |uri: &String| uri == asked || without_port(uri).is_some_and(|uri| Some(uri) == without_port(asked));
        ensure!(self.redirect_uris.iter().any(is_same), "The redirect_uri is not one that this client registered.");
        parse(asked)
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn parse(uri: &str) -> Result<Url> {
    let is_safe = |url: &Url| {
        (url.scheme() != "http" || is_loopback(url))
            && !BARRED_SCHEMES.contains(&url.scheme())
            && url.fragment().is_none()
            && url.username().is_empty()
    };
    Url::parse(uri).ok().filter(is_safe).context(
        "A redirect URI must be https, http on loopback, or an application's own scheme, with no fragment or user.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register(uris: &str) -> Result<Client> {
        Client::of(&Client { client_name: None, redirect_uris: uris.split(' ').map(String::from).collect() }.id()?)
    }

    #[test]
    fn a_redirect_goes_only_where_it_was_registered_to() {
        let client = register("https://a.test/back http://127.0.0.1:1/back editor://a/back").unwrap();
        for uri in ["https://a.test/back", "http://127.0.0.1:9/back", "editor://a/back"] {
            assert_eq!(client.redirect(Some(uri)).unwrap().as_str(), uri);
        }
        for uri in ["https://a.test:9/back", "https://a.test/back/", "https://a.test/back?x", "http://127.0.0.1:9/"] {
            assert!(client.redirect(Some(uri)).is_err(), "{uri}");
        }
        for uri in ["http://a.test/", "javascript:alert(1)", "https://a.test/#x", "https://a.test@b.test/", "/back"] {
            assert!(register(uri).is_err(), "{uri}");
        }
    }
}

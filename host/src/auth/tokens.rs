//! Tokens, stored as hashes. Each is 256 random bits, so a hash gives nothing to guess from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::files::{self, Stamp};
use crate::policy::{Mode, stored};
use crate::settings::Home;

const MAX_TOKENS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tokens {
    /// By name.
    #[serde(default)]
    pub tokens: BTreeMap<String, Token>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    /// It stays the same through refreshes.
    pub id: String,
    pub(super) sha256: String,
    pub created_ms: u64,
    pub expires_ms: Option<u64>,
    /// Without these two, it has what the server has.
    pub mode: Option<Mode>,
    pub workspaces: Vec<PathBuf>,
    pub oauth: Option<Grant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The one endpoint that accepts it.
    pub resource: String,
    pub(super) client_sha256: String,
    /// When the token must be refreshed.
    pub(super) access_expires_ms: u64,
    pub(super) refresh_sha256: String,
    /// The latest refresh tokens that were used. One that comes again was stolen.
    pub(super) spent: Vec<String>,
}

/// The tokens as they are on disk at this moment.
pub(crate) struct Keyring {
    path: PathBuf,
    known: Mutex<(Option<Stamp>, Arc<Tokens>)>,
}

/// A new secret, and its hash.
pub(super) fn secret() -> (String, String) {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    let secret = format!("mitten_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes));
    let sha256 = files::sha256(secret.as_bytes());
    (secret, sha256)
}

pub(super) fn same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Token {
    /// With its secret, which is stored nowhere.
    pub(crate) fn new(mode: Option<Mode>, workspaces: Vec<PathBuf>, expires_ms: Option<u64>) -> (Self, String) {
        let (secret, sha256) = secret();
        (
            Self {
                id: files::random_id(),
                sha256,
                created_ms: files::now_ms(),
                expires_ms,
                mode,
                workspaces,
                oauth: None,
            },
            secret,
        )
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.expires_ms.is_some_and(|expires_ms| expires_ms <= files::now_ms())
    }

    /// Whether a request to `resource` may carry it now.
    pub(crate) fn opens(&self, resource: &str) -> bool {
        !self.is_expired()
            && self.oauth.as_ref().is_none_or(|it| it.resource == resource && it.access_expires_ms > files::now_ms())
    }
}

impl Tokens {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.state.join("tokens.json")
    }

    pub(crate) fn load(home: &Home) -> Result<Self> {
        stored::load(&Self::path(home))
    }

    pub(crate) fn update<T>(home: &Home, change: impl FnOnce(&mut BTreeMap<String, Token>) -> T) -> Result<T> {
        stored::update(&Self::path(home), |it: &mut Self| change(&mut it.tokens))
    }

    pub(crate) fn add(home: &Home, name: &str, token: Token) -> Result<()> {
        ensure!(
            name.len() <= 64 && files::is_plain(name, "_-."),
            "a token's name is 1 to 64 letters, digits, `_`, `-` or `.`"
        );
        Self::update(home, |tokens| {
            tokens.retain(|other, token| !token.is_expired() || token.oauth.is_none() && other != name);
            ensure!(
                !tokens.contains_key(name),
                "there is a token named {name}. To replace it, first run: mitten token revoke {name}"
            );
            ensure!(tokens.len() < MAX_TOKENS, "there are {MAX_TOKENS} tokens: revoke some");
            tokens.insert(name.into(), token);
            Ok(())
        })?
    }

    /// Every token is compared, each in constant time.
    pub(crate) fn find(&self, secret: &str) -> Option<(&String, &Token)> {
        let sha256 = files::sha256(secret.as_bytes());
        self.tokens.iter().fold(None, |found, entry| if same(&entry.1.sha256, &sha256) { Some(entry) } else { found })
    }
}

impl Keyring {
    pub(crate) fn new(home: &Home) -> Self {
        Self { path: Tokens::path(home), known: Mutex::default() }
    }

    pub(crate) fn now(&self) -> Result<Arc<Tokens>> {
        let (mut known, stamp) = (self.known.lock(), Stamp::at(&self.path).and_then(Stamp::settled));
        if stamp.is_none() || stamp != known.0 {
            *known = (stamp, Arc::new(stored::load(&self.path)?));
        }
        Ok(known.1.clone())
    }
}

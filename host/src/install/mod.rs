//! Brings plugins into the plugin folder. All is fetched and checked before anything is written.

mod oci;
mod source;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use minisign_verify::{PublicKey, Signature};
use serde::{Deserialize, Serialize};

pub(crate) use self::source::{Fetched, fetch};
use crate::files;
use crate::policy::{Grants, stored};
use crate::registry::{Catalogue, Description, Entry};
use crate::server::Server;
use crate::settings::Home;

/// Where each added plugin came from. On another machine it gives the same set.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lock {
    #[serde(default)]
    pub plugins: BTreeMap<String, Pin>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub source: String,
    pub sha256: String,
    /// One that came beside the component, and not in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// The trusted key that signed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

impl Lock {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.plugins.join("lock.json")
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        stored::load(path)
    }

    /// None if the file has been replaced by hand since it was added.
    pub(crate) fn pin(&self, entry: &Entry) -> Option<&Pin> {
        self.plugins.get(&entry.plugin.manifest.name).filter(|pin| pin.sha256 == entry.plugin.sha256)
    }
}

/// A plugin that has passed every check, and is compiled.
pub(crate) struct Checked {
    pub entry: Arc<Entry>,
    pub pin: Pin,
    wasm: Arc<[u8]>,
}

/// `expected`: a digest that it must have. `replace`: it may take the place of a plugin from elsewhere.
pub(crate) async fn check(
    server: &'static Server,
    installed: &Catalogue,
    fetched: Fetched,
    expected: Option<&str>,
    replace: bool,
) -> Result<Checked> {
    let Fetched { source, stem, wasm, manifest, signature } = fetched;
    let sha256 = files::sha256(&wasm);
    if let Some(expected) = expected.map(|digest| digest.trim_start_matches("sha256:").to_ascii_lowercase()) {
        ensure!(expected == sha256, "its digest is sha256:{sha256}, and sha256:{expected} was expected");
    }
    let signed_by = signer(&server.settings.trusted_keys, &wasm, signature.as_deref())?;
    let (description, wasm) = (Description::validated(&wasm, manifest.clone(), &stem)?, Arc::<[u8]>::from(wasm));
    let entry = Entry::unloaded(server, &description, &sha256, &wasm)?;
    let name = &entry.plugin.manifest.name;
    // A plain component was not written for mitten, so some of its exports may be of no use.
    let is_usable = entry.problems.is_empty() || description.is_plain() && !entry.tools.is_empty();
    ensure!(is_usable, "{}", entry.problems.join(" ").trim_end_matches('.'));
    let file = path(server.home, name);
    if let Some(other) = holder(installed, &file).filter(|other| *other != name) {
        bail!("{} holds the plugin {other}. Rename that file first", file.display());
    }
    let beside = file.with_extension("toml");
    ensure!(
        replace || manifest.is_some() || !beside.exists(),
        "its manifest {} would be lost. Pass that with --manifest, or pass --replace",
        beside.display()
    );
    match installed.plugin(name).map(|other| &other.file) {
        Some(None) => bail!("{name} is the name of a built-in plugin"),
        Some(Some(other)) if *other != file => {
            bail!("{} is a plugin named {name} too. Remove it first", other.display())
        }
        Some(_) if !replace => {
            let earlier = Lock::load(&Lock::path(server.home))?.plugins.remove(name).map(|pin| pin.source);
            let from = earlier.as_deref().unwrap_or("the plugin folder");
            ensure!(
                source::family(from) == source::family(&source),
                "a plugin named {name} is installed from {from}. To replace it, pass --replace"
            );
        }
        _ => {}
    }
    let others =
        installed.plugins.iter().filter(|other| other.plugin.manifest.name != *name).flat_map(|other| &other.tools);
    if let Some(taken) = others
        .chain(&crate::tools::host_tools().collect::<Vec<_>>())
        .find(|other| entry.tools.iter().any(|tool| tool.name == other.name))
    {
        bail!("there is already a tool named {}", taken.name);
    }
    server.runtime.load(&entry.plugin).await?;
    Ok(Checked { entry, pin: Pin { source, sha256, manifest, signed_by, signature }, wasm })
}

/// Once the operator trusts any key, every plugin must be signed by one.
pub(crate) fn signer(trusted: &[String], wasm: &[u8], signature: Option<&str>) -> Result<Option<String>> {
    if trusted.is_empty() {
        return Ok(None);
    }
    let signature = signature.context("it has no minisign signature, and trusted_keys in the settings asks for one")?;
    let signature = Signature::decode(signature).context("its signature cannot be read")?;
    let signs =
        |key: &&String| PublicKey::from_base64(key).is_ok_and(|key| key.verify(wasm, &signature, false).is_ok());
    trusted
        .iter()
        .find(signs)
        .cloned()
        .map(Some)
        .context("its signature is not that of a trusted key, or the file has been changed")
}

fn path(home: &Home, name: &str) -> PathBuf {
    home.plugins.join(format!("{name}.wasm"))
}

/// The name of the plugin in a file.
fn holder<'a>(installed: &'a Catalogue, file: &Path) -> Option<&'a String> {
    installed.plugins.iter().find(|entry| entry.file.as_deref() == Some(file)).map(|entry| &entry.plugin.manifest.name)
}

/// `same_author`: it is known to be the next version of what is installed.
pub(crate) fn put(home: &Home, Checked { entry, pin, wasm }: &Checked, same_author: bool) -> Result<()> {
    let (name, file) = (&entry.plugin.manifest.name, path(home, &entry.plugin.manifest.name));
    // The large write comes first, so a full disk stops it while nothing has changed.
    let staged = files::stage(&file, wasm).with_context(|| format!("{} cannot be written", home.plugins.display()))?;
    let earlier = stored::update(&Lock::path(home), |lock: &mut Lock| lock.plugins.insert(name.clone(), pin.clone()))?;
    // A manifest beside the file is not signed, and could give any signed component this name.
    let vouching = |pin: &Pin| pin.signed_by.clone().filter(|_| pin.manifest.is_none());
    if let Some(earlier) =
        earlier.filter(|earlier| same_author || vouching(pin).is_some() && vouching(earlier) == vouching(pin))
    {
        Grants::pass_on(home, name, &earlier.sha256, &pin.sha256)?;
    }
    match &pin.manifest {
        Some(manifest) => files::replace(&file.with_extension("toml"), manifest.as_bytes())?,
        None => _ = fs::remove_file(file.with_extension("toml")),
    }
    Ok(staged.persist(file).map(drop)?)
}

/// Takes away a plugin, its grant and its pin. A file that never loaded goes by its own name.
pub(crate) fn remove(home: &Home, installed: &Catalogue, name: &str) -> Result<()> {
    let file = match installed.plugin(name) {
        Some(entry) => entry.file.clone().with_context(|| format!("{name} is built in"))?,
        None => Some(path(home, name))
            .filter(|file| !name.contains('/') && file.exists() && holder(installed, file).is_none())
            .with_context(|| format!("no plugin is named {name}"))?,
    };
    fs::remove_file(&file).with_context(|| file.display().to_string())?;
    let _ = fs::remove_file(file.with_extension("toml"));
    Grants::revoke(home, name)?;
    stored::update(&Lock::path(home), |lock: &mut Lock| _ = lock.plugins.remove(name))
}

//! `[[secrets]]`: a header that the host adds to requests for one host, so that no plugin holds it.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::network::{Rule, Target};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Secret {
    /// None: it is for fetching plugins.
    pub plugin: Option<String>,
    host: String,
    #[serde(default = "authorization")]
    pub header: String,
    /// `${NAME}` stands for a variable of the server's.
    value: String,
}

fn authorization() -> String {
    "Authorization".into()
}

impl super::Settings {
    /// The hosts for which a plugin's requests carry a secret.
    pub(crate) fn secret_hosts(&self, plugin: &str) -> impl Iterator<Item = &str> {
        self.secrets.iter().filter(move |secret| secret.plugin.as_deref() == Some(plugin)).map(|secret| &*secret.host)
    }
}

impl Secret {
    pub(super) fn check(&self) -> Result<()> {
        Rule::parse(&self.host)?;
        hyper::header::HeaderName::try_from(&self.header)
            .map(drop)
            .with_context(|| format!("`{}` is not a header's name", self.header))
    }

    pub(crate) fn belongs_to(&self, target: &Target) -> bool {
        Rule::parse(&self.host).is_ok_and(|rule| rule.covers(target))
    }

    pub(crate) fn value(&self) -> Result<String> {
        let mut parts = self.value.split("${");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.try_fold(first, |value, part| {
            let (name, rest) = part.split_once('}').context("a secret in the settings has `${` with no `}`")?;
            Ok(value
                + &std::env::var(name)
                    .ok()
                    .with_context(|| format!("the secret for {} needs the variable {name}", self.host))?
                + rest)
        })
    }
}

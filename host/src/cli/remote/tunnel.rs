//! Tailscale Funnel and Cloudflare Tunnel, through the user's own programs.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::doctor::on_path;
use crate::files;
use crate::settings::{Home, public_origin};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(in crate::cli) enum Via {
    /// Tailscale Funnel, at this machine's name in your tailnet.
    Tailscale,
    /// A named Cloudflare Tunnel, at a name in a domain of yours.
    Cloudflare,
    /// A reverse proxy that you run, and have pointed at the listening address.
    Proxy,
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(tag = "via", rename_all = "lowercase")]
pub(super) enum Tunnel {
    Tailscale { origin: String },
    Cloudflare { origin: String, name: String, host: String, credentials: PathBuf },
}

fn run(program: &str, arguments: &[&str]) -> Result<Value> {
    let path = on_path(program).with_context(|| format!("{program} is not installed, or not on the PATH"))?;
    let output = Command::new(path).args(arguments).stdin(Stdio::null()).output()?;
    let said = files::one_line(files::text(&output.stderr).trim(), 600);
    ensure!(output.status.success(), "`{program} {}` failed: {said}", arguments[..2].join(" "));
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
}

/// What Tailscale serves on port 443, by path.
fn served() -> Result<Vec<(String, Value)>> {
    let status = run("tailscale", &["funnel", "status", "--json"])?;
    let configs =
        [&status].into_iter().chain(status["Foreground"].as_object().into_iter().flat_map(|all| all.values()));
    let sites =
        configs.filter_map(|config| config["Web"].as_object()).flatten().filter(|(site, _)| site.ends_with(":443"));
    Ok(sites.filter_map(|(_, site)| site["Handlers"].as_object().cloned()).flatten().collect())
}

impl Via {
    /// Changes nothing. Returns the public origin.
    pub(super) fn check(self, url: Option<String>) -> Result<String> {
        if self == Self::Tailscale {
            ensure!(url.is_none(), "Tailscale chooses the address, so leave out --url");
            let status = run("tailscale", &["status", "--json"])?;
            ensure!(status["BackendState"] == "Running", "Tailscale is signed out or stopped: run `tailscale up`");
            // Funnel opens a whole port, with whatever else is served there.
            ensure!(
                served()?.is_empty(),
                "Tailscale already serves something on port 443, which this would replace or make public"
            );
            let name = status["Self"]["DNSName"]
                .as_str()
                .filter(|name| !name.is_empty())
                .context("this machine has no name in the tailnet: switch MagicDNS on")?;
            return public_origin(&format!("https://{}", name.trim_end_matches('.')));
        }
        let url =
            public_origin(&url.context("pass --url with the public address, such as https://mitten.example.com")?)?;
        if self == Self::Cloudflare {
            run("cloudflared", &["tunnel", "list", "--output", "json"])
                .context("install cloudflared, and sign in with `cloudflared tunnel login`")?;
        }
        Ok(url)
    }

    pub(super) fn plan(self, home: &Home, url: &str, listen: SocketAddr) -> Option<Tunnel> {
        let origin = format!("http://{listen}");
        match self {
            Self::Proxy => None,
            Self::Tailscale => Some(Tunnel::Tailscale { origin }),
            Self::Cloudflare => Some(Tunnel::Cloudflare {
                origin,
                name: format!("mitten-{:.8}", files::random_id()),
                host: url::Url::parse(url).ok()?.host_str()?.into(),
                credentials: super::folder(home).join("tunnel.json"),
            }),
        }
    }
}

impl Tunnel {
    pub(super) fn name(&self) -> &'static str {
        if matches!(self, Self::Tailscale { .. }) { "tailscale" } else { "cloudflare" }
    }

    /// Makes it, with no way in yet.
    pub(super) fn create(&self) -> Result<()> {
        let Self::Cloudflare { name, credentials, .. } = self else { return Ok(()) };
        run("cloudflared", &["tunnel", "create", "--credentials-file", &credentials.to_string_lossy(), name]).map(drop)
    }

    pub(super) fn open(&self) -> Result<()> {
        match self {
            // It may show a link at which to switch Funnel on, and wait.
            Self::Tailscale { origin } => {
                let status = Command::new("tailscale")
                    .args(["funnel", "--bg", "--https=443", origin])
                    .stdout(std::io::stderr())
                    .status()?;
                ensure!(status.success(), "`tailscale funnel` failed");
                Ok(())
            }
            Self::Cloudflare { name, host, .. } => {
                run("cloudflared", &["tunnel", "route", "dns", name, host]).map(drop)
            }
        }
    }

    /// The program that must run beside the server. Tailscale has its own service.
    pub(super) fn connector(&self) -> Option<tokio::process::Command> {
        let Self::Cloudflare { origin, name, credentials, .. } = self else { return None };
        let mut command = tokio::process::Command::new("cloudflared");
        // The user's own configuration could add routes, or name another tunnel.
        command.args([
            "tunnel",
            "--config",
            "/dev/null",
            "--no-autoupdate",
            "run",
            "--grace-period",
            "2s",
            "--url",
            origin,
        ]);
        command.arg("--credentials-file").arg(credentials).arg(name).env_remove("TUNNEL_TOKEN");
        Some(command)
    }

    /// Only if it still leads to our server.
    pub(super) fn close(&self) -> Result<()> {
        match self {
            Self::Tailscale { origin } if served()?.iter().any(|(path, it)| path == "/" && it["Proxy"] == **origin) => {
                run("tailscale", &["funnel", "--https=443", "--set-path=/", "off"]).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn delete(&self) -> Result<()> {
        match self {
            Self::Cloudflare { name, host, credentials, .. } if credentials.exists() => {
                run(
                    "cloudflared",
                    &["tunnel", "delete", "-f", "--credentials-file", &credentials.to_string_lossy(), name],
                )?;
                eprintln!(
                    "cloudflared cannot remove a DNS record. If it made one for {host}, that now leads nowhere: delete it in Cloudflare's dashboard."
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

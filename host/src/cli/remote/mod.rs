//! `mitten remote`: the user's own public HTTPS endpoint. Each step is recorded before it is taken,
//! so that `off`, or a set-up that fails, undoes exactly those.

mod startup;
mod tunnel;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use hyper::{Method, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::tunnel::Tunnel;
pub(super) use self::tunnel::Via;
use super::clients::{Launch, PrintConfig};
use super::{Serving, print};
use crate::auth::{Token, Tokens};
use crate::files;
use crate::network::http::Client;
use crate::policy::stored;
use crate::server::Server;
use crate::settings::{Home, Settings};

const TOKEN_NAME: &str = "remote";
const START_TIME: Duration = Duration::from_secs(20);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Offer this machine's server at a public HTTPS address, now and whenever you log in.
    Setup {
        /// [default: proxy with --url, and otherwise tailscale]
        via: Option<Via>,
        /// The public address, for cloudflare and proxy.
        #[arg(long)]
        url: Option<String>,
        /// The address on loopback [default: http.listen]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Start what was set up, unless it is running.
    Start {
        /// Stay in the foreground, as the start-up entry does.
        #[arg(long)]
        foreground: bool,
    },
    /// Say what is set up, and check it.
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Undo what set-up did.
    Off,
}

/// What set-up did. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    url: String,
    listen: Option<SocketAddr>,
    /// For `mitten http`.
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    tunnel: Option<Tunnel>,
    /// What `config.toml` said before it was changed.
    settings: Option<Earlier>,
    token: Option<String>,
    entry: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Earlier {
    public_url: Option<String>,
    had_table: bool,
}

fn folder(home: &Home) -> PathBuf {
    home.state.join("remote")
}

impl Command {
    pub(super) async fn run(self, server: &'static Server, serving: &Serving) -> Result<ExitCode> {
        let (home, mut record) = (server.home, stored::load::<Record>(&folder(server.home).join("setup.json"))?);
        if !matches!(self, Self::Setup { .. }) {
            serving.refuse("they are fixed at set-up, so run `mitten remote off` and set up again")?;
        }
        match (self, record.listen) {
            (Self::Setup { .. }, Some(_)) => {
                bail!("{} is already set up. To change it, first run: mitten remote off", record.url)
            }
            (Self::Setup { via, url, listen }, None) => {
                let via = via.unwrap_or(if url.is_some() { Via::Proxy } else { Via::Tailscale });
                let listen = listen.unwrap_or(server.settings.http.listen);
                let (signal, set_up) = (super::signalled()?, record.set_up(server, serving, via, url, listen));
                let secret = match tokio::select! { secret = set_up => secret, _ = signal => Err(anyhow::anyhow!("it was interrupted")) }
                {
                    Ok(secret) => secret,
                    Err(error) => {
                        record.undo(home).await.context(format!("{error:#}. Undoing the set-up failed too"))?;
                        bail!("{error:#}. Nothing is exposed, and the set-up was undone");
                    }
                };
                print(&format!(
                    "{}/mcp is up, and refuses a request with no token.\nThis token is shown only now:\n{secret}\n",
                    record.url
                ))?;
                let tokens =
                    Tokens::load(home)?.tokens.into_iter().filter(|(_, it)| it.oauth.is_none() && !it.is_expired());
                let names: Vec<_> = tokens.map(|(name, _)| name).collect();
                print(&format!(
                    "It runs: mitten {}\nThese tokens work there: {}\n\n",
                    record.arguments.join(" "),
                    names.join(", ")
                ))?;
                PrintConfig::remote(&record.url)?.run(server, &Serving::default())?;
            }
            (Self::Status { json: true }, None) => print(r#"{ "set_up": false }"#)?,
            (Self::Status { .. } | Self::Off, None) => print("Remote use is not set up.")?,
            (Self::Start { .. }, None) => bail!("remote use is not set up: run `mitten remote setup`"),
            (Self::Start { foreground: true }, _) => record.supervise(home).await?,
            (Self::Start { .. }, _) => {
                record.start(home).await?;
                print(&format!("The server for {}/mcp is running.", record.url))?;
            }
            (Self::Status { json }, _) => return record.status(server, json).await,
            (Self::Off, _) => record.undo(home).await.and_then(|()| print("Remote use is off."))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Record {
    fn save(&self, home: &Home) -> Result<()> {
        stored::update(&folder(home).join("setup.json"), |stored: &mut serde_json::Map<_, _>| {
            *stored = rmcp::model::object(json!(self))
        })
    }

    /// Returns the token. The tunnel opens only once the server behind it is known to be ours.
    async fn set_up(
        &mut self,
        server: &Server,
        serving: &Serving,
        via: Via,
        url: Option<String>,
        listen: SocketAddr,
    ) -> Result<String> {
        let home = server.home;
        ensure!(listen.ip().is_loopback() && listen.port() != 0, "the server must listen on loopback, on a fixed port");
        std::net::TcpListener::bind(listen)
            .with_context(|| format!("{listen} is in use, so pass --listen with another port"))?;
        let (launch, url) = (Launch::new("http", server.settings, serving, false)?, via.check(url)?);
        let (token, secret) = Token::new(None, Vec::new(), None);
        *self = Self { url, listen: Some(listen), token: Some(token.id.clone()), ..Self::default() };
        self.arguments = [launch.arguments, vec!["--listen".into(), listen.to_string()]].concat();
        self.variables = Settings::variables().collect();
        let mut earlier = None;
        Settings::edit(home, |settings| {
            let public_url = settings.get("http").and_then(|http| http.get("public_url")?.as_str().map(String::from));
            earlier = Some(Earlier { public_url, had_table: settings.contains_key("http") });
            settings.entry("http").or_insert(toml_edit::table())["public_url"] = toml_edit::value(&self.url);
        })?;
        self.settings = earlier;
        self.save(home)?;
        Tokens::add(home, TOKEN_NAME, token)?;

        self.tunnel = via.plan(home, &self.url, listen);
        self.save(home)?;
        self.tunnel.iter().try_for_each(Tunnel::create)?;
        self.entry = Some(startup::place()?);
        self.save(home)?;
        self.entry.iter().try_for_each(|entry| startup::add(entry, &launch.program, &launch.variables))?;
        self.start(home).await?;
        self.tunnel.iter().try_for_each(Tunnel::open)?;

        eprintln!("Checking {}/mcp. A new name can take a minute to be known.", self.url);
        let deadline = Instant::now() + Duration::from_secs(if via == Via::Proxy { 3 } else { 120 });
        loop {
            match probe(server, &self.url).await {
                Err(error) if error.is::<Unanswered>() && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                outcome => return outcome.map(|()| secret),
            }
        }
    }

    /// What can be undone is, even if another step cannot. The record then keeps what is left.
    async fn undo(&mut self, home: &Home) -> Result<()> {
        if self.listen.is_none() {
            return Ok(());
        }
        let closed = self.tunnel.iter().try_for_each(Tunnel::close);
        self.entry.iter().try_for_each(|entry| startup::remove(entry))?;
        self.entry = None;
        if let Some(pid) = supervisor(home) {
            rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
            until(|| supervisor(home).is_none()).await.context("the server did not stop")?;
        }
        let resource = format!("{}/mcp", self.url);
        let is_ours = |it: &Token| {
            Some(&it.id) == self.token.as_ref() || it.oauth.as_ref().is_some_and(|it| it.resource == resource)
        };
        Tokens::update(home, |tokens| tokens.retain(|_, token| !is_ours(token)))?;
        if let Some(earlier) = self.settings.take() {
            Settings::edit(home, |settings| earlier.restore(settings, &self.url))?;
        }
        self.save(home)?;
        closed
            .and_then(|()| self.tunnel.iter().try_for_each(Tunnel::delete))
            .context("the server is off, but its tunnel remains. Run `mitten remote off` again when that is mended")?;
        Ok(std::fs::remove_dir_all(folder(home))?)
    }

    async fn start(&self, home: &Home) -> Result<()> {
        let log = folder(home).join("server.log");
        if supervisor(home).is_none() && !self.entry.as_deref().is_some_and(startup::start) {
            let (mut command, output) =
                (std::process::Command::new(std::env::current_exe()?), std::fs::File::create(&log)?);
            command
                .args(["remote", "start", "--foreground"])
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output);
            std::os::unix::process::CommandExt::process_group(&mut command, 0).spawn()?;
        }
        let is_up = || {
            supervisor(home).is_some() && self.listen.is_some_and(|listen| std::net::TcpStream::connect(listen).is_ok())
        };
        until(is_up).await.with_context(|| {
            format!("the server did not start. {}", std::fs::read_to_string(log).unwrap_or_default().trim())
        })
    }

    /// Runs the server, and the tunnel's program if it has one, until either ends or a signal comes.
    async fn supervise(&self, home: &Home) -> Result<()> {
        ensure!(supervisor(home).is_none(), "it is already running");
        let (_lock, signal) =
            (files::hold(&folder(home).join("pid"), std::process::id().to_string().as_bytes())?, super::signalled()?);
        // Whatever else listened there would be exposed in our place.
        self.listen
            .map(|listen| std::net::TcpListener::bind(listen).with_context(|| format!("{listen} is in use")))
            .transpose()?;
        let mut own = tokio::process::Command::new(std::env::current_exe()?);
        Settings::variables().for_each(|(name, _)| _ = own.env_remove(name));
        own.args(&self.arguments).envs(self.variables.iter().cloned());
        let commands = [own].into_iter().chain(self.tunnel.as_ref().and_then(Tunnel::connector));
        let mut children = commands.map(|mut it| it.kill_on_drop(true).spawn()).collect::<Result<Vec<_>, _>>()?;
        let ended = tokio::select! {
            (status, ..) = futures_util::future::select_all(children.iter_mut().map(|child| Box::pin(child.wait()))) => Some(status?),
            _ = signal => None,
        };
        for child in children.iter_mut().rev() {
            let pid = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed()));
            pid.map(|pid| rustix::process::kill_process(pid, rustix::process::Signal::TERM));
            child.wait().await?;
        }
        ended.map_or(Ok(()), |status| bail!("the server or its tunnel ended ({status})"))
    }

    async fn status(&self, server: &Server, as_json: bool) -> Result<ExitCode> {
        let (is_running, problem) =
            (supervisor(server.home).is_some(), probe(server, &self.url).await.err().map(|it| format!("{it:#}")));
        let (url, via) = (format!("{}/mcp", self.url), self.tunnel.as_ref().map_or("proxy", Tunnel::name));
        let state = if is_running { "running" } else { "not running: `mitten remote start` starts it" };
        let verdict = problem.as_deref().unwrap_or("The public URL refuses a request with no token.");
        print(&match as_json {
            true => format!(
                "{:#}",
                json!({ "set_up": true, "url": url, "via": via, "listen": self.listen, "arguments": self.arguments, "running": is_running, "problem": problem })
            ),
            false => format!(
                "{url}, through {via}, to: mitten {}\nThe server is {state}.\n{verdict}",
                self.arguments.join(" ")
            ),
        })?;
        Ok(u8::from(!is_running || problem.is_some()).into())
    }
}

impl Earlier {
    /// A value that the user has changed since is theirs.
    fn restore(self, settings: &mut toml_edit::DocumentMut, ours: &str) {
        let Some(http) = settings.get_mut("http").and_then(toml_edit::Item::as_table_like_mut) else { return };
        if http.get("public_url").and_then(toml_edit::Item::as_str) == Some(ours) {
            match self.public_url {
                Some(url) => http.insert("public_url", toml_edit::value(url)),
                None => http.remove("public_url"),
            };
        }
        if http.is_empty() && !self.had_table {
            settings.remove("http");
        }
    }
}

/// The process that `start` started, if it still runs.
fn supervisor(home: &Home) -> Option<rustix::process::Pid> {
    let path = Some(folder(home).join("pid")).filter(|path| !files::is_abandoned(path))?;
    rustix::process::Pid::from_raw(std::fs::read_to_string(path).ok()?.parse().ok()?)
}

async fn until(holds: impl Fn() -> bool) -> Option<()> {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(START_TIME, wait).await.ok()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}/mcp does not answer")]
struct Unanswered(String);

/// Checks that mitten answers at a public URL, and turns away a request with no token.
pub(super) async fn probe(server: &Server, url: &str) -> Result<()> {
    let send = Client::Probe.send(server, Method::POST, format!("{url}/mcp").parse()?, Default::default(), "{}".into());
    let response = tokio::time::timeout(Duration::from_secs(10), send)
        .await
        .context(Unanswered(url.into()))?
        .context(Unanswered(url.into()))?;
    let (status, challenge) =
        (response.status(), response.headers().get(header::WWW_AUTHENTICATE).and_then(|it| it.to_str().ok()));
    if status.is_server_error() {
        return Err(anyhow::anyhow!("its proxy says {status}").context(Unanswered(url.into())));
    }
    ensure!(
        status == StatusCode::UNAUTHORIZED && challenge.is_some_and(|it| it.contains(r#"realm="mitten""#)),
        "{url}/mcp answers a request with no token with {status}, and not with mitten's refusal. It must lead to mitten, and add no token"
    );
    Ok(())
}

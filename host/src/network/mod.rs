//! The one door for outbound connections, and the ways in and out of the commands' network.

pub(crate) mod http;
pub(crate) mod ports;
pub(crate) mod proxy;
mod rules;
pub(crate) mod tls;
mod upstream;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::rules::Reach;
pub(crate) use self::rules::{Rule, Target};
use self::upstream::Upstream;
use crate::approval::{self, Shown};
use crate::policy::{Allowed, Wish};
use crate::server::Server;
use crate::settings::Network;

const CONNECT_TIME: Duration = Duration::from_secs(30);
/// Before the next address is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0} is not an allowed host")]
    NotAllowed(Target),
    #[error("{0} leads to {1}, which is not a public address")]
    Guarded(Target, Target),
    #[error("{0} cannot be reached: {1}")]
    Unreachable(Target, io::Error),
}

/// An open way to a target.
enum Route {
    Direct(TcpStream),
    /// To the user's own proxy, which has yet to be told the target.
    Proxy(TcpStream, Upstream),
}

impl Route {
    /// A stream of bytes to the target itself.
    async fn tunnel(self, target: &Target) -> io::Result<TcpStream> {
        let (mut proxy, Upstream { authorization, .. }) = match self {
            Self::Direct(stream) => return Ok(stream),
            Self::Proxy(stream, upstream) => (stream, upstream),
        };
        proxy
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n").as_bytes())
            .await?;
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < 64 << 10 {
            reply.push(tokio::time::timeout(CONNECT_TIME, proxy.read_u8()).await??);
        }
        let status = String::from_utf8_lossy(reply.get(9..12).unwrap_or_default());
        if status.starts_with('2') {
            Ok(proxy)
        } else {
            Err(io::Error::other(format!("the user's proxy answered {status}")))
        }
    }
}

/// What commands may reach, as of now.
fn rules(server: &Server) -> Vec<Rule> {
    if server.settings.commands.network == Network::Off { Vec::new() } else { operators_rules(server) }
}

/// All that the user has allowed or vouched for.
fn operators_rules(server: &Server) -> Vec<Rule> {
    let settings = server.settings;
    let allowed = Allowed::load(server.home).inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
    let all = allowed.hosts.iter().chain(&settings.commands.allow_hosts).chain(&settings.network.allow_private);
    all.filter_map(|rule| Rule::parse(rule).ok()).collect()
}

/// `granted`: the target is allowed to lead this far, whatever the rules say.
async fn connect(rules: &[Rule], granted: Option<Reach>, target: &Target) -> Result<Route, Failure> {
    let unreachable = |error| Failure::Unreachable(target.clone(), error);
    let allowed = Reach::allowed(rules, target).max(granted);
    let spelled = target.host.parse().map_or(Reach::Public, Reach::of);
    if allowed >= Some(spelled)
        && let Some(upstream) = Upstream::for_target(target, |name| std::env::var(name).ok()).map_err(unreachable)?
    {
        // The user's proxy resolves the name, and answers for where it leads.
        let addresses = resolve(&upstream.address).await.map_err(unreachable)?;
        return Ok(Route::Proxy(first_to_answer(addresses).await.map_err(unreachable)?, upstream));
    }
    first_to_answer(checked_addresses(rules, granted, target, resolve(target)).await?)
        .await
        .map(Route::Direct)
        .map_err(unreachable)
}

/// To a service that the operator named in the settings, and that no web proxy would carry.
pub(crate) async fn connect_for_operator(target: &Target) -> io::Result<TcpStream> {
    first_to_answer(resolve(target).await?).await
}

/// The name is resolved once, and only if it is allowed: a look-up alone can carry data out.
async fn checked_addresses(
    rules: &[Rule],
    granted: Option<Reach>,
    target: &Target,
    resolved: impl Future<Output = io::Result<Vec<SocketAddr>>>,
) -> Result<Vec<SocketAddr>, Failure> {
    let allowed = Reach::allowed(rules, target).max(granted).ok_or_else(|| Failure::NotAllowed(target.clone()))?;
    let addresses = resolved.await.map_err(|error| Failure::Unreachable(target.clone(), error))?;
    let named = |address: &SocketAddr| Target::parse(&address.to_string(), 0).ok();
    let is_open = |address: &SocketAddr| {
        Reach::of(address.ip()) <= allowed || named(address).is_some_and(|it| Reach::allowed(rules, &it).is_some())
    };
    let (open, guarded): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_open);
    match guarded.first().and_then(named) {
        Some(address) if open.is_empty() => Err(Failure::Guarded(target.clone(), address)),
        _ => Ok(open),
    }
}

async fn resolve(target: &Target) -> io::Result<Vec<SocketAddr>> {
    if target.is_local() {
        return Ok(vec![(Ipv4Addr::LOCALHOST, target.port).into(), (Ipv6Addr::LOCALHOST, target.port).into()]);
    }
    Ok(tokio::net::lookup_host((target.host.as_str(), target.port)).await?.collect())
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = |(index, address): (u32, SocketAddr)| {
        Box::pin(async move {
            if index > 0 && !address.ip().is_loopback() {
                tokio::time::sleep(HEAD_START * index).await;
            }
            TcpStream::connect(address).await
        })
    };
    if addresses.is_empty() {
        return Err(io::Error::other("it has no address"));
    }
    let (stream, _) =
        tokio::time::timeout(CONNECT_TIME, futures_util::future::select_ok((0..).zip(addresses).map(attempt)))
            .await??;
    stream.set_nodelay(true).map(|()| stream)
}

/// Lets the user allow a host in their client's dialog, while the connection waits.
async fn ask_about(server: &Server, target: &Target) {
    let is_allowed = || Reach::allowed(&rules(server), target).is_some();
    let may_ask = server.settings.commands.network == Network::Ask && server.settings.approvals.in_client;
    let Some((caller, line)) = server.commands.listener().filter(|_| may_ask && !is_allowed()) else { return };
    let (host, detail) = (
        target.rule().to_string(),
        "It can then receive whatever commands can read. To take it back: mitten allow --remove",
    );
    let shown =
        Shown { summary: format!("Let commands reach {host}, from now on?"), detail: format!("{detail} {host}") };
    if let Ok(_approval) = approval::ask(server, (&caller, &line), approval::Kind::Host, shown, is_allowed).await {
        let _ = Allowed::update(server.home, |allowed| allowed.hosts.insert(host));
    }
}

/// Tells the running commands why a connection failed, and returns the same words.
fn report(server: &'static Server, failure: &Failure) -> String {
    match failure {
        Failure::Unreachable(..) => server.commands.note(format!("{failure}.")),
        _ if server.settings.commands.network == Network::Off => {
            server.commands.note(format!("{failure}: the user has switched the network off for commands."))
        }
        Failure::NotAllowed(needed) | Failure::Guarded(_, needed) => {
            server.commands.refuse(server, &failure.to_string(), &Wish::Host(needed.rule().to_string()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `target` may be reached at, if its name resolved to `addresses`.
    async fn check(rules: &str, target: &str, addresses: &str) -> Result<String, String> {
        let (rules, target): (Vec<_>, _) =
            (rules.split(' ').map(|rule| Rule::parse(rule).unwrap()).collect(), Target::parse(target, 443).unwrap());
        let resolved = async {
            Ok(addresses
                .split(' ')
                .map(|address| (address.parse::<std::net::IpAddr>().expect("no look-up"), 443).into())
                .collect())
        };
        let open = checked_addresses(&rules, None, &target, resolved).await.map_err(|failure| failure.to_string())?;
        Ok(open.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" "))
    }

    #[tokio::test]
    async fn a_name_leads_only_as_far_as_its_rule_vouches() {
        assert_eq!(check("a.test", "b.test", "never resolved").await.unwrap_err(), "b.test:443 is not an allowed host");
        assert_eq!(check("a.test", "a.test", "127.0.0.1 10.0.0.1").await.unwrap(), "10.0.0.1");
        assert!(check("a.test", "a.test", "169.254.169.254").await.unwrap_err().contains("not a public address"));
        assert!(check("*.a.test", "x.a.test", "10.0.0.1").await.unwrap_err().contains("leads to 10.0.0.1:443"));
        assert_eq!(check("a.test localhost:443", "a.test", "127.0.0.1 127.0.0.2").await.unwrap(), "127.0.0.1");
    }

    #[tokio::test]
    async fn a_plugins_host_must_be_public() {
        let target = Target::parse("a.test", 443).unwrap();
        let check = async |address: [u8; 4]| {
            checked_addresses(&[], Some(Reach::Public), &target, async { Ok(vec![(address, 443).into()]) })
                .await
                .is_ok()
        };
        assert!(check([93, 184, 216, 34]).await && !check([10, 0, 0, 1]).await && !check([203, 0, 113, 1]).await);
    }
}

//! Joins the commands' own network to this machine's loopback: their servers are offered outside,
//! and the local services that the user has allowed are offered inside.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::net::RecvFlags;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::{Failure, Route, Target, connect, report, rules};
use crate::sandbox::Launcher;
use crate::server::Server;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const MAX_CONNECTIONS: usize = 512;
const MAX_OFFERED: usize = 64;

/// Dropping it closes every port and connection.
pub(crate) struct Ports {
    launcher: Arc<Launcher>,
    pub proxy_port: u16,
    _proxy: JoinSet<()>,
    /// By port.
    inside: BTreeMap<u16, JoinSet<()>>,
    outside: BTreeMap<u16, JoinSet<()>>,
    /// Raw sockets that see each refused connection, with where the port is in what they read.
    refusals: Vec<(OwnedFd, usize)>,
}

impl Ports {
    /// `own_network`: the commands have a network of their own, and not just a rule about ours.
    pub(crate) fn open(server: &'static Server, launcher: Arc<Launcher>, own_network: bool) -> Result<Self> {
        let (listener, mut proxy) = (listen(inner_socket(&launcher, false)?, (LOOPBACK[0], 0).into())?, JoinSet::new());
        let proxy_port = listener.local_addr()?.port();
        proxy.spawn(super::proxy::serve(server, listener));
        let watch = |(ipv6, offset)| Some((launcher.socket(ipv6, true).ok()?, offset));
        let refusals = [(false, 20), (true, 0)].into_iter().filter(|_| own_network).filter_map(watch).collect();
        Ok(Self { launcher, proxy_port, _proxy: proxy, inside: BTreeMap::new(), outside: BTreeMap::new(), refusals })
    }

    /// Brings in the local services that are allowed now.
    pub(crate) fn offer_services(&mut self, server: &'static Server) {
        // A server that a command runs on that port comes first.
        let wanted: BTreeSet<_> = rules(server)
            .iter()
            .filter_map(super::Rule::local_port)
            .filter(|port| !self.outside.contains_key(port))
            .collect();
        self.inside.retain(|port, tasks| wanted.contains(port) && !tasks.is_empty());
        for port in wanted {
            self.inside.entry(port).or_insert_with(|| {
                let relay = move |client| async move {
                    let Route::Direct(service) = connect(&rules(server), None, &Target::local(port)).await? else {
                        bail!("not local")
                    };
                    join(client, service).await
                };
                on_loopback(port, |ipv6| inner_socket(&self.launcher, ipv6), relay)
            });
        }
    }

    pub(crate) fn offers_any(&self) -> bool {
        !self.outside.is_empty()
    }

    /// Offers each server that a command is running on this machine's loopback.
    pub(crate) fn offer_servers(&mut self, server: &'static Server) {
        let mut wanted = listening(&self.launcher.pid.to_string());
        wanted.retain(|port, _| *port != self.proxy_port && !self.inside.contains_key(port));
        self.outside.retain(|port, _| wanted.contains_key(port));
        for (port, ipv6) in wanted.into_iter().take(MAX_OFFERED) {
            if self.outside.get(&port).is_none_or(JoinSet::is_empty) {
                let launcher = self.launcher.clone();
                let relay = move |client| {
                    let socket = inner_socket(&launcher, ipv6);
                    async move { join(client, socket?.connect((LOOPBACK[usize::from(ipv6)], port).into()).await?).await }
                };
                let tasks =
                    on_loopback(port, |ipv6| if ipv6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() }, relay);
                if tasks.is_empty() && !self.outside.contains_key(&port) {
                    server.commands.note(format!(
                        "Port {port} is taken on the user's machine, so only commands can reach that server."
                    ));
                }
                self.outside.insert(port, tasks);
            }
        }
    }

    /// Names the remedy where a command was refused on a port that a service outside does listen on.
    pub(crate) fn explain_refusals(&self, server: &'static Server) {
        let (mut refused, mut packet) = (BTreeSet::new(), [0; 22]);
        for &(ref socket, at) in &self.refusals {
            while rustix::net::recv(socket, &mut packet, RecvFlags::DONTWAIT).is_ok() {
                refused.insert(u16::from_be_bytes([packet[at], packet[at + 1]]));
            }
        }
        refused.retain(|port| !self.inside.contains_key(port) && self.outside.get(port).is_none_or(JoinSet::is_empty));
        if !refused.is_empty() {
            for port in listening("self").into_keys().filter(|port| refused.contains(port)) {
                report(server, &Failure::NotAllowed(Target::local(port)));
            }
        }
    }
}

/// Listens on IPv4, and on IPv6 too where there is any. Empty if the port is taken.
fn on_loopback<F>(
    port: u16,
    socket: impl Fn(bool) -> io::Result<TcpSocket>,
    relay: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) -> JoinSet<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listeners =
        LOOPBACK.into_iter().map_while(|address| listen(socket(address.is_ipv6()).ok()?, (address, port).into()).ok());
    listeners.map(|listener| accept(listener, relay.clone())).collect()
}

/// A socket in the commands' network.
fn inner_socket(launcher: &Launcher, ipv6: bool) -> io::Result<TcpSocket> {
    let stream = std::net::TcpStream::from(launcher.socket(ipv6, false).map_err(io::Error::other)?);
    stream.set_nonblocking(true).map(|()| TcpSocket::from_std_stream(stream))
}

fn listen(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

pub(super) async fn accept<F: Future<Output = Result<()>> + Send + 'static>(
    listener: TcpListener,
    relay: impl Fn(TcpStream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => _ = connections.spawn(relay(client)),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

pub(super) async fn join(mut a: TcpStream, mut b: TcpStream) -> Result<()> {
    a.set_nodelay(true).and(b.set_nodelay(true))?;
    Ok(tokio::io::copy_bidirectional_with_sizes(&mut a, &mut b, 64 << 10, 64 << 10).await.map(drop)?)
}

/// The TCP ports that are listened on in a process's network, and whether only on IPv6.
fn listening(process: &str) -> BTreeMap<u16, bool> {
    let mut ports = BTreeMap::new();
    for (table, ipv6) in [("tcp6", true), ("tcp", false)] {
        for line in std::fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default().lines() {
            if let [_, local, _, "0A"] = line.split_whitespace().take(4).collect::<Vec<_>>()[..] {
                ports.extend(
                    local
                        .rsplit(':')
                        .next()
                        .and_then(|port| u16::from_str_radix(port, 16).ok())
                        .map(|port| (port, ipv6)),
                );
            }
        }
    }
    ports
}

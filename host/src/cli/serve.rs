//! `mitten http`.

use std::io::ErrorKind;

use anyhow::{Result, anyhow};
use tokio::net::TcpSocket;

use super::print;
use crate::auth::{Token, Tokens};
use crate::server::Server;

pub(super) async fn http(server: &'static Server, stop: impl Future<Output = ()>) -> Result<()> {
    let (home, address) = (server.home, server.settings.http.listen);
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(1024)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use. End what listens there, or pass --listen with another port")
        }
        _ => anyhow!("{address} cannot be listened on: {error}"),
    })?;
    if !Tokens::path(home).exists() {
        let (token, secret) = Token::new(None, Vec::new(), None);
        Tokens::add(home, "default", token)?;
        print(&format!("This is your first token, named default. It is shown only now:\n{secret}"))?;
    } else if Tokens::load(home)?.tokens.values().all(Token::is_expired) {
        eprintln!("No token is valid. To make one: mitten token create NAME");
    }
    if !address.ip().is_loopback() {
        eprintln!(
            "Other machines can reach this address, and tokens travel to it unencrypted. `mitten remote setup` uses HTTPS."
        );
    }
    print(&format!("Serving http://{}/mcp", listener.local_addr()?))?;
    crate::http::serve(server, listener, stop).await;
    Ok(())
}

//! A plugin's HTTP requests, against servers that these tests start on loopback.

use std::fs;
use std::net::TcpListener;

use crate::harness::*;

/// `/to/PORT` redirects there.
fn answer(path: &str) -> Vec<u8> {
    match path.strip_prefix("/to/") {
        Some(port) => response(&format!("307 Moved\r\nLocation: http://127.0.0.1:{port}/moved"), b""),
        None if path == "/loop" => response("302 Found\r\nLocation: /loop", b""),
        None if path == "/huge" => response("200 OK", &vec![b'x'; 65 << 20]),
        None => response("200 OK", path.as_bytes()),
    }
}

fn hosts(ports: &[u16]) -> String {
    format!("{:?}", ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>())
}

fn granted(ports: &[u16]) -> World {
    let world = World::new();
    let manifest = format!("name = 'fetcher'\ncapabilities.http = {{ hosts = {}, why = 'Tests.' }}", hosts(ports));
    fs::write(world.home.join("plugins/fetcher.toml"), manifest).unwrap();
    world.install_granted("fetcher");
    world
}

fn at(port: u16, path: &str) -> Value {
    json!({ "url": format!("http://127.0.0.1:{port}{path}") })
}

#[test]
fn a_request_needs_both_a_grant_and_the_operators_word_for_a_private_address() {
    let [(port, requests), (other, strays)] = [listen(answer), listen(answer)];
    let world = granted(&[port]);
    let mut client = world.serve();
    client.fails("fetcher_send", at(port, "/"), "allow_private");
    client.fails("fetcher_send", json!({ "url": format!("https://127.0.0.1:{port}/") }), "mitten allow");
    assert!(requests.try_recv().is_err());

    world.settings(&format!("network.allow_private = {}", hosts(&[port, other])));
    let mut client = world.serve();
    assert_eq!(client.ok("fetcher_send", at(port, "/a?b=c")), "/a?b=c");
    client.fails("fetcher_send", at(other, "/"), "no grant");
    client.fails("fetcher_send", at(port, &format!("/to/{other}")), "no grant");
    client.fails("fetcher_send", json!({ "url": format!("http://me:pw@127.0.0.1:{port}/") }), "credentials");
    client.fails("fetcher_send", at(port, "/loop"), "redirects");
    client.fails("fetcher_send", at(port, "/huge"), "64 MB");
    client.fails("fetcher_send", json!({ "url": at(port, "/")["url"], "size": 17 << 20 }), "16 MB");
    assert!(strays.try_recv().is_err());
}

#[test]
fn revoking_ends_a_call_that_is_running() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let world = granted(&[port]);
    world.settings(&format!("network.allow_private = {}\nlimits.time_s = 200", hosts(&[port])));
    let mut client = world.serve();
    let id = client.begin("fetcher_send", at(port, "/"));
    let _connection = silent.accept().unwrap();
    world.cli("plugin revoke fetcher");
    assert_has(&client.end(id).unwrap_err(), "took its grant back");
}

#[test]
fn a_secret_goes_only_to_its_host_and_stays_out_of_the_log() {
    let [(port, requests), (other, redirected)] = [listen(answer), listen(answer)];
    let world = granted(&[port, other]);
    world.settings(&format!(
        "network.allow_private = {}\n[[secrets]]\nplugin = 'fetcher'\nhost = '127.0.0.1:{port}'\nvalue = 'Bearer ${{KEY}}'",
        hosts(&[port, other])
    ));
    let mut client = Client::start(world.mitten(&["stdio"]).env("KEY", "s3cret")).initialized();
    let url = &at(port, &format!("/to/{other}"))["url"];
    assert_eq!(client.ok("fetcher_send", json!({ "url": url, "size": 5 })), "/moved");
    assert_has(&requests.recv().unwrap(), "authorization: Bearer s3cret");
    let second = redirected.recv().unwrap();
    assert!(second.starts_with("POST /moved") && second.ends_with("xxxxx") && !second.contains("s3cret"), "{second}");

    assert_has(&world.cli(&format!("plugin grant fetcher --host 127.0.0.1:{other} --yes")), "carry your secret");
    client.fails("fetcher_send", at(port, "/?key=s3cret"), "no grant");
    client.ok("fetcher_send", at(other, "/"));
    world.cli_fails("plugin grant fetcher --host else.test --yes", "does not ask for");
    client.close();
    let log = world.cli("log --json");
    assert_has(&log, &format!(r#""used":["http:localhost:{port}","http:localhost:{other}"]"#));
    assert!(log.contains("no grant") && !log.contains("s3cret"), "{log}");
}

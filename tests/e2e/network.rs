//! The commands' network, against servers that these tests start on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use crate::harness::*;

/// Answers every request, and every request inside a tunnel, with `served`. Returns its port, and the heads that it gets.
fn http_server() -> (u16, mpsc::Receiver<String>) {
    let (listener, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            loop {
                let head = lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let is_tunnel = head.starts_with("CONNECT");
                let _ = sender.send(head);
                let _ = (&stream).write_all(if is_tunnel {
                    b"HTTP/1.1 200 OK\r\n\r\n"
                } else {
                    b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved"
                });
                if !is_tunnel {
                    break;
                }
            }
        }
    });
    (port, heads)
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn a_local_service_is_refused_by_name_and_then_allowed() {
    let (world, (port, heads)) = (World::new(), http_server());
    let mut client = world.serve();
    let routes = ["", "--noproxy ''", "--noproxy '' --proxytunnel"]
        .map(|route| format!("curl -sSf {route} http://localhost:{port}/x"));
    routes.iter().for_each(|curl| assert_has(&client.sh_fails(curl), &format!("mitten allow localhost:{port}]")));
    assert!(heads.try_recv().is_err());
    assert_eq!(world.run(&["allow", &format!("localhost:{port}")]).code, 0);
    routes.iter().for_each(|curl| assert_eq!(client.sh(curl), "served"));
    assert!(heads.try_iter().all(|head| head.starts_with("GET /x HTTP/1.1")));
    assert_eq!(world.run(&["allow", "--remove", &format!("localhost:{port}")]).code, 0);
    routes.iter().for_each(|curl| _ = client.sh_fails(curl));
    assert_eq!(client.sh("tail -n +2 /proc/net/route"), "", "there is a way out besides the proxy");
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn hosts_go_through_the_users_proxy_once_allowed() {
    let (world, (port, heads)) = (World::new(), http_server());
    let proxy = format!("http://me:s3cret@127.0.0.1:{port}");
    let mut client =
        Client::start(world.mitten(&["stdio"]).env("http_proxy", &proxy).env("https_proxy", &proxy)).initialized();
    assert_has(&client.sh_fails("curl -sSf https://files.test/"), "mitten allow files.test]");
    assert!(heads.try_recv().is_err());
    assert_has(&world.run(&["allow"]).stdout, "Lately refused:\n  files.test");
    assert_eq!(world.run(&["allow", "files.test"]).code, 0);
    assert_eq!(
        client.sh("curl -sSf -d body http://files.test/a; curl -sSf -p http://files.test:443/b; ! env | grep s3cret"),
        "servedserved"
    );
    let heads: Vec<_> = heads.try_iter().collect();
    assert!(
        heads[0].starts_with("POST http://files.test/a ") && heads[1].starts_with("CONNECT files.test:443 "),
        "{heads:?}"
    );
    assert!(heads[..2].iter().all(|head| head.contains("Proxy-Authorization: Basic bWU6czNjcmV0")));
    assert_has(&client.sh_fails("curl -sSf -p http://files.test:22/"), "mitten allow files.test:22]");
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn the_operator_can_close_or_open_the_network() {
    let (world, (port, _heads)) = (World::new(), http_server());
    let curl = format!("curl -sSf http://localhost:{port}/");
    world.settings(&format!("network.allow_private = ['127.0.0.1:{port}']"));
    assert_eq!(world.serve().sh(&curl), "served");
    world.settings(&format!("commands = {{ network = 'off', allow_hosts = ['localhost:{port}'] }}"));
    assert_has(&world.serve().sh_fails(&curl), "switched the network off");
    world.settings("commands.network = 'full'");
    assert_eq!(world.serve().sh(&curl), "served");
}

#[test]
#[ignore = "needs user namespaces, python3 and curl"]
fn a_commands_server_is_reached_by_the_next_command_and_from_outside() {
    let world = World::with(&[("page", "hello")]);
    let port = free_port();
    let mut client = world.serve();
    let id = client.job(&format!("python3 -m http.server -b 127.0.0.1 {port} 2>&1 | sed -u s/Serving/ready/ &"));
    assert_eq!(client.sh(&format!("curl -sSf localhost:{port}/page")), "hello");
    let (mut browser, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").and_then(|()| browser.read_to_string(&mut page)).unwrap();
    assert!(page.ends_with("hello"));
    client.ok("process", json!({ "action": "stop", "id": id }));
    eventually(|| TcpListener::bind(("127.0.0.1", port)).is_ok());
}

//! `mitten plugin add`, from each kind of source.

use std::fs;
use std::net::TcpStream;
use std::process::Stdio;

use crate::harness::*;

fn with_words() -> World {
    let world = World::with(&[("f", "one two")]);
    world.write("words.wasm", component("words"));
    world
}

fn installed(world: &World) -> usize {
    fs::read_dir(world.home.join("plugins"))
        .unwrap()
        .flatten()
        .filter(|file| !file.file_name().to_string_lossy().contains("lock"))
        .count()
}

fn counts(world: &World) {
    world.cli("plugin grant words --yes");
    assert_eq!(world.cli("call words_count path=f"), "2\n");
}

/// Starts a program on a free port of loopback, which it finds in `$PORT`.
fn serve(world: &World, script: &str) -> (u16, Background) {
    let port = free_port();
    let mut command = world.command("sh");
    command.args(["-ec", script]).env("PORT", port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
    let running = Background::start(&mut command);
    eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    (port, running)
}

#[test]
fn a_lock_file_gives_the_same_set_elsewhere_and_remove_leaves_nothing() {
    let (world, elsewhere) = (with_words(), with_words());
    assert_has(&world.cli("plugin add words.wasm"), "mitten plugin grant words");
    counts(&world);
    fs::copy(world.home.join("plugins/lock.json"), elsewhere.outside.join("lock.json")).unwrap();
    let lock = "plugin add --lock ../lock.json";
    elsewhere.cli(lock);
    counts(&elsewhere);
    elsewhere.cli("plugin remove words");
    world.write("words.wasm", next_version("words"));
    elsewhere.cli_fails(lock, "was expected");
    assert_eq!(installed(&elsewhere), 0);
    assert_has(&elsewhere.cli("plugin add words.wasm"), "is held");
    assert_has(&world.cli("plugin add words.wasm"), "is held");
}

#[test]
fn bad_input_names_its_cause_and_installs_nothing() {
    let (world, whole) = (with_words(), component("words"));
    let mut newer = whole.clone();
    for at in (0..whole.len()).filter(|&at| whole[at..].starts_with(b"mitten:plugin/workspace@0.1.0")) {
        newer[at + 26] = b'9';
    }
    for (bytes, cause) in [
        (&b"\0asm\x01\0\0\0"[..], "core module"),
        (&whole[..whole.len() / 2], "half copied"),
        (b"<html>", "not a WebAssembly component"),
        (&newer, "0.9.0"),
    ] {
        world.write("bad.wasm", bytes);
        world.cli_fails("plugin add bad.wasm", cause);
    }
    world.write("fs.toml", "name = 'fs'\ncapabilities.workspace = { access = 'read', why = '' }");
    world.cli_fails("plugin add words.wasm --manifest fs.toml", "built-in");
    world.cli_fails("plugin add words.wasm --sha256 00", "sha256:00 was expected");
    world.cli_fails("plugin add absent.wasm", "not a file");

    let (port, _requests) = listen(|path| match path {
        "/huge.wasm" => b"HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n".into(),
        "/short.wasm" => b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nx".into(),
        _ => response("404 Not Found", b""),
    });
    world.cli_fails(&format!("plugin add http://127.0.0.1:{port}/a.wasm"), "plain HTTP");
    world.settings(&format!("network.allow_private = ['127.0.0.1:{port}']"));
    for (name, cause) in [("huge", "larger than 256 MB"), ("short", "cut off"), ("absent", "404")] {
        world.cli_fails(&format!("plugin add http://127.0.0.1:{port}/{name}.wasm"), cause);
    }
    assert_eq!(installed(&world), 0);

    world.cli("plugin add words.wasm");
    world.write("other.wasm", next_version("words"));
    world.cli_fails("plugin add other.wasm", "--replace");
    counts(&world);
    assert_has(&world.cli("plugin add other.wasm --replace"), "is held");

    fs::rename(world.home.join("plugins/words.wasm"), world.home.join("plugins/plain.wasm")).unwrap();
    world.write("plain.wasm", component("plain"));
    world.cli_fails("plugin add plain.wasm", "holds the plugin words");
    world.cli_fails("plugin remove plain", "no plugin is named");
}

#[test]
fn a_plain_components_functions_become_tools_with_no_capability() {
    let world = World::with(&[("f", "text")]);
    world.write("plain.wasm", component("plain"));
    assert_has(&world.cli("plugin add plain.wasm"), "JSON cannot carry");
    let mut client = world.serve();
    let shapes = json!([{ "rectangle": { "width": 2, "height": 3 } }, { "square": "4" }]);
    let areas = client.ok("plain_areas", json!({ "shapes": shapes, "unit": "square_feet" }));
    assert_eq!(areas, r#"[[6,"square_feet"],[16,"square_feet"]]"#);
    let shape = json!({ "rectangle": { "width": 1, "height": 2, "label_text": "é" } });
    assert_eq!(client.ok("plain_echo", json!({ "shape": shape })), shape.to_string());
    client.fails("plain_areas", json!({ "shapes": [{ "point": true }] }), "a point has no area");
    client.fails("plain_areas", json!({ "shapes": [{ "square": 1_u64 << 40 }] }), "shapes");
    client.fails("plain_echo", json!({ "shape": { "square": 1, "point": true } }), "exactly one");
    client.fails("plain_echo", json!({ "shape": { "point": false } }), "takes true");

    let read = json!({ "path": world.path("f") });
    client.fails("plain_load", read.clone(), "unread");
    world.write("plain.toml", "name = 'plain'\ncapabilities.workspace = { access = 'read', why = 'Reads.' }");
    world.cli("plugin add plain.wasm");
    client.fails("plain_load", read.clone(), "is held");
    world.cli("plugin grant plain --yes");
    assert_eq!(client.ok("plain_load", read), "text");
    fs::remove_file(world.path("plain.toml")).unwrap();
    world.cli_fails("plugin add plain.wasm", "would be lost");
}

#[test]
#[ignore = "needs minisign"]
fn a_trusted_key_is_required_and_carries_a_grant_to_updates_that_ask_no_more() {
    let world = with_words();
    world.shell("minisign -GW -p own.pub -s own.key; minisign -GW -p other.pub -s other.key");
    world.settings(&format!("trusted_keys = ['{}']", world.read("own.pub").lines().last().unwrap()));
    world.cli_fails("plugin add words.wasm", "no minisign signature");
    world.shell("minisign -Sm words.wasm -s other.key");
    world.cli_fails("plugin add words.wasm", "not that of a trusted key");
    world.shell("minisign -Sm words.wasm -s own.key");
    assert_has(&world.cli("plugin add words.wasm"), "signed by a trusted key");
    counts(&world);

    world.write("words.wasm", next_version("words"));
    world.cli_fails("plugin add words.wasm", "has been changed");
    world.shell("minisign -Sm words.wasm -s own.key");
    world.cli("plugin add words.wasm");
    assert_eq!(world.cli("call words_count path=f"), "2\n");
    world.write("policy.toml", "require_signature = true");
    world.write("copy.wasm", component("plain"));
    world.cli_fails("plugin audit copy.wasm --policy policy.toml", "no trusted key");
    world.shell("minisign -Sm copy.wasm -s own.key");
    world.cli("plugin audit copy.wasm --policy policy.toml");

    // Another signed component, under a name that no one signed.
    world.write("copy.toml", "name = 'words'\ncapabilities.workspace = { access = 'read', why = '' }");
    assert_has(&world.cli("plugin add copy.wasm --replace"), "is held");
}

#[test]
#[ignore = "needs openssl"]
fn a_download_needs_a_certificate_that_is_trusted() {
    let world = with_words();
    world.shell(MAKE_CERTIFICATES);
    let (port, _server) =
        serve(&world, "exec openssl s_server -WWW -key server.key -cert server.crt -accept 127.0.0.1:$PORT");
    world.settings(&format!("network.allow_private = ['127.0.0.1:{port}']"));
    let url = format!("https://127.0.0.1:{port}/words.wasm");
    world.cli_fails(&format!("plugin add {url}"), "certificate");
    Ran::of(world.mitten(&["plugin", "add", &url]).env("SSL_CERT_FILE", world.path("ca.pem"))).ok();
    counts(&world);
}

#[test]
#[ignore = "needs docker-registry and curl"]
fn a_plugin_is_pushed_to_a_registry_and_pinned_by_digest() {
    let (world, elsewhere) = (with_words(), with_words());
    let (port, _registry) = serve(
        &world,
        r#"echo "{version: 0.1, storage: {inmemory: {}}, http: {addr: '127.0.0.1:$PORT'}}" > registry.yml
           exec docker-registry serve registry.yml"#,
    );
    let push = format!(
        r#"base=http://127.0.0.1:{port}/v2/team/words
        blob() {{
            digest=sha256:$(sha256sum $1 | cut -c1-64)
            place=$(curl -sSf -X POST -o /dev/null -w '%header{{location}}' $base/blobs/uploads/)
            curl -sSf -X PUT -H 'Content-Type: application/octet-stream' --data-binary @$1 "$place&digest=$digest"
            echo '{{"mediaType":"'$2'","digest":"'$digest'","size":'$(wc -c < $1)'}}'
        }}
        echo '{{}}' > config
        curl -sSf -X PUT -H 'Content-Type: application/vnd.oci.image.manifest.v1+json' $base/manifests/1 --data-binary \
            '{{"schemaVersion":2,"config":'"$(blob config application/vnd.wasm.config.v0+json)"',"layers":['"$(blob words.wasm application/wasm)"']}}'"#
    );
    world.shell(&push);
    for world in [&world, &elsewhere] {
        world.settings(&format!("network.allow_private = ['127.0.0.1:{port}']"));
    }
    world.cli_fails(&format!("plugin add oci://127.0.0.1:{port}/team/words:2"), "404");
    world.cli(&format!("plugin add oci://127.0.0.1:{port}/team/words:1"));
    counts(&world);

    world.write("words.wasm", next_version("words"));
    world.shell(&push);
    elsewhere.cli(&format!("plugin add --lock {}", world.home.join("plugins/lock.json").display()));
    assert!(fs::read(elsewhere.home.join("plugins/words.wasm")).unwrap() == component("words"), "it followed the tag");
}

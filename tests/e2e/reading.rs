//! `read_file`, `list_files` and `search`.

use std::io::Write;

use crate::harness::*;

#[test]
fn reads_numbered_lines_under_a_header() {
    let world = World::with(&[("a.txt", "abc"), ("b.txt", "1\n2\n3\n4\n"), ("empty", "")]);
    let mut client = world.serve();
    assert_eq!(client.ok("read_file", json!({ "path": "a.txt" })), "a.txt (1 line, sha256:ba7816bf8f01cfea)\n1\tabc");
    assert_eq!(client.ok("read_file", json!({ "path": "empty" })), "empty (0 lines, sha256:e3b0c44298fc1c14)");
    assert!(
        client
            .ok("read_file", json!({ "path": world.path("b.txt"), "startLine": "2", "end_line": 3 }))
            .ends_with(")\n2\t2\n3\t3")
    );
    assert!(client.ok("read_file", json!({ "path": "b.txt", "start_line": -1 })).ends_with(")\n4\t4"));
    client.fails("read_file", json!({ "path": "b.txt", "start_line": 9 }), "has 4 lines");
    client.fails("read_file", json!({ "path": "." }), "is a folder");
    let some = client.fails("read_file", json!({ "paths": ["b.txt", "gone", "a.txt"] }), "gone does not exist");
    assert!(some.starts_with("b.txt (") && some.ends_with("1\tabc"), "{some}");
}

#[test]
fn files_as_people_save_them_read_and_search_alike() {
    let world = World::new();
    let utf16 = |order: fn(u16) -> [u8; 2]| "\u{feff}één\r\ntwo\r\n".encode_utf16().flat_map(order).collect::<Vec<_>>();
    let forms = [
        ("bom", "\u{feff}één\ntwo\n".into()),
        ("crlf", "één\r\ntwo".into()),
        ("le", utf16(u16::to_le_bytes)),
        ("be", utf16(u16::to_be_bytes)),
    ];
    let mut client = world.serve();
    for (name, bytes) in forms {
        world.write(name, bytes);
        let text = client.ok("read_file", json!({ "path": name }));
        assert!(text.contains("(2 lines") && text.ends_with(")\n1\téén\n2\ttwo"), "{text}");
        assert_eq!(
            client.ok("search", json!({ "pattern": "^één$", "path": name })),
            format!("{name}\n1:één\n\n1 hit in 1 file.")
        );
    }
    world.write("latin", b"caf\xE9 n=1");
    assert_has(&client.ok("read_file", json!({ "path": "latin" })), "not UTF-8");
}

#[test]
fn a_look_alike_name_is_offered() {
    let world = World::with(&[("shots/Shot 9.41\u{202f}AM.txt", "")]);
    let error =
        world.serve().fails("read_file", json!({ "path": "shots/Shot 9.41 AM.txt" }), "shots/Shot 9.41\u{202f}AM.txt");
    assert_has(&error, "U+202F");
}

#[test]
fn a_huge_log_is_read_in_bounded_memory() {
    let world = World::new();
    let (mut log, block) =
        (std::fs::File::create(world.path("log")).unwrap(), format!("{:99}\n", "entry").repeat(10_000));
    (0..300).for_each(|_| log.write_all(block.as_bytes()).unwrap());
    log.write_all(b"the end\n").unwrap();
    let mut client = world.serve();
    let text = client.ok("read_file", json!({ "path": "log", "start_line": 3_000_001 }));
    assert!(text.starts_with("log (3000001 lines") && text.ends_with("\n3000001\tthe end"), "{text}");
    assert_has(&client.ok("search", json!({ "pattern": "the end" })), "3000001:the end");
    assert!(client.peak_mb().is_none_or(|peak| peak < 150));
}

#[test]
fn what_does_not_fit_says_how_to_go_on() {
    let world = World::with(&[
        ("wide", &format!("{}needle\nshort\n", "x".repeat(5 << 20))),
        ("long", &"a line\n".repeat(10_000)),
    ]);
    let mut client = world.serve();
    let wide = client.ok("read_file", json!({ "path": "wide" }));
    assert!(wide.contains("start_column=2001]") && wide.ends_with("\n2\tshort"), "{wide}");
    assert_has(
        &client.ok("read_file", json!({ "path": "wide", "end_line": 1, "start_column": 5 << 20 })),
        "1\txneedle",
    );
    assert_has(&client.ok("search", json!({ "pattern": "needle" })), "xxneedle");
    let first = client.ok("read_file", json!({ "path": "long" }));
    let next: u32 = word_after(&first, "start_line=").parse().unwrap();
    assert!(first.len() <= 16_000 && first.contains(&format!("\n{}\ta line\n[Lines {next}-10000", next - 1)));
}

#[test]
fn special_and_binary_files_are_refused_and_images_shown() {
    let world = World::with(&[("blob", "a\0b")]);
    assert!(world.command("mkfifo").arg("pipe").status().unwrap().success());
    world.write("dot.gif", b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;");
    let mut client = world.serve();
    client.fails("read_file", json!({ "path": "pipe" }), "FIFO");
    client.fails("write_file", json!({ "path": "pipe", "content": "" }), "FIFO");
    client.fails("read_file", json!({ "path": "blob" }), "binary");
    assert_has(&client.ok("search", json!({ "pattern": "zzz" })), "pipe");
    let reply = client.request("tools/call", json!({ "name": "read_file", "arguments": { "path": "dot.gif" } }));
    let image = &reply["result"]["content"][1];
    assert_eq!((&image["type"], &image["mimeType"]), (&json!("image"), &json!("image/gif")), "{reply}");
    assert!(image["data"].as_str().unwrap().starts_with("R0lGODlh"));
}

#[test]
fn listing_agrees_with_git_about_what_is_ignored() {
    let world = World::with(&[
        (".gitignore", "\u{feff}*.log\r\n/build\r\nsub/gen/\r\n{dot,x}\r\n"),
        (".config/dot", ""),
        ("a.log", ""),
        ("build/out", ""),
        ("excluded", ""),
        ("sub/.gitignore", "!keep.log\n"),
        ("sub/build/in", ""),
        ("sub/gen/x", ""),
        ("sub/global", ""),
        ("sub/keep.log", ""),
        ("sub/other.log", ""),
        ("../.config/git/ignore", "global\n"),
    ]);
    world.git("init -q");
    world.write(".git/info/exclude", "excluded\n");
    let mut client = world.serve();
    assert_eq!(client.ok("list_files", json!({})), world.git("ls-files -o --exclude-standard").trim_end());
    assert_eq!(
        client.ok("list_files", json!({ "path": "sub" })),
        world.git("ls-files -o --exclude-standard sub").trim_end()
    );
    assert_eq!(world.serve_with(&["--workspace", "sub"]).ok("list_files", json!({})), ".gitignore\nbuild/in\nkeep.log");
    assert_eq!(client.ok("list_files", json!({ "depth": 1 })), ".config/\n.gitignore\nsub/");
    assert_eq!(
        client.ok("list_files", json!({ "glob": "*.log", "include_ignored": true })),
        "a.log\nsub/keep.log\nsub/other.log"
    );
    assert_eq!(client.ok("list_files", json!({ "path": "build" })), "build/out");
    for (glob, expected) in [
        ("!sub/", ".config/dot\n.gitignore"),
        ("/sub/*.log", "sub/keep.log"),
        (world.path("sub/b*/").to_str().unwrap(), "sub/build/in"),
    ] {
        assert_eq!(client.ok("list_files", json!({ "glob": glob })), expected);
    }
    client.ok("read_file", json!({ "path": "a.log" }));
}

#[test]
fn search_groups_hits_and_says_what_it_skipped() {
    let world = World::with(&[
        (".gitignore", "target\n"),
        ("Makefile", "1\n2\nCFLAGS = -Wall\n4\n5\n6\n7\n-wall (x)\n"),
        ("target/out", "generated"),
        ("blob.bin", "generated\0"),
    ]);
    let mut client = world.serve();
    assert_eq!(client.ok("search", json!({ "pattern": "-Wall" })), "Makefile\n3:CFLAGS = -Wall\n\n1 hit in 1 file.");
    let around =
        client.ok("search", json!({ "pattern": "-wall", "ignore_case": true, "context": 1, "glob": "!*.bin" }));
    assert_eq!(around, "Makefile\n2-2\n3:CFLAGS = -Wall\n4-4\n--\n7-7\n8:-wall (x)\n\n2 hits in 1 file.");
    client.fails("search", json!({ "pattern": "(x" }), "literal=true");
    assert_has(&client.ok("search", json!({ "pattern": "(x", "literal": true })), "8:");
    let none = client.ok("search", json!({ "pattern": "generated" }));
    assert!(
        none.starts_with("No matches")
            && none.contains("ignored path: target")
            && none.contains("binary file: blob.bin"),
        "{none}"
    );
    assert_has(&client.ok("search", json!({ "pattern": "generated", "include_ignored": true })), "target/out\n1:");
}

#[test]
fn large_trees_are_paged() {
    let world = World::new();
    (0..5000).for_each(|n| world.write(&format!("folder{}/file{n:04}", n / 1000), "hit\n"));
    let mut client = world.serve();
    let first = client.ok("search", json!({ "pattern": "hit", "limit": 10 }));
    assert!(
        first.matches("1:hit").count() == 10 && first.contains("there are more. Continue with offset=10"),
        "{first}"
    );
    assert!(client.ok("search", json!({ "pattern": "hit", "offset": 10 })).starts_with("folder0/file0010\n"));
    assert!(
        client
            .ok("list_files", json!({}))
            .starts_with("folder0/\nfolder1/\nfolder2/\nfolder3/\nfolder4/\n[Shown to depth 1")
    );
    let (mut seen, mut offset) = (0, Some("0".to_owned()));
    while let Some(at) = offset {
        let page = client.ok("list_files", json!({ "glob": "file*", "offset": at }));
        assert!(page.starts_with(&format!("folder{}/file{seen:04}\n", seen / 1000)));
        seen += page.matches("/file").count();
        offset = page.contains("offset=").then(|| word_after(&page, "offset="));
    }
    assert_eq!(seen, 5000);
}

#[test]
fn other_workspaces_are_reached_by_absolute_path() {
    let world =
        World::with(&[("../second/b.txt", "one\n"), ("../second/.gitignore", "c.txt"), ("../second/c.txt", "one")]);
    let second = world.outside.join("second").display().to_string();
    let mut client = world.serve_with(&["--workspace", ".", "--workspace", &second]);
    assert_eq!(
        client.ok("search", json!({ "pattern": "one", "path": second })),
        format!("{second}/b.txt\n1:one\n\n1 hit in 1 file.")
    );
    client.edit("../second/b.txt", "one", "two");
    client.ok("manage_files", json!({ "action": "copy", "path": format!("{second}/b.txt"), "to": "a.txt" }));
    assert_eq!(world.read("a.txt"), "two\n");
    client.fails(
        "manage_files",
        json!({ "action": "move", "path": "a.txt", "to": format!("{second}/a.txt") }),
        "another workspace",
    );
}

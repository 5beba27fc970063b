//! `write_file`, `edit_file`, `apply_patch` and `manage_files`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::*;

#[test]
fn an_edit_keeps_every_byte_that_it_did_not_name() {
    let world = World::new();
    let mut client = world.serve();
    let cases: [(&[u8], &str, &str, &[u8]); 8] = [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC\r\nd\n"),
        (b"\xEF\xBB\xBFa\n", "a", "b", b"\xEF\xBB\xBFb\n"),
        (b"\xFF\xFEa\0\r\0\n\0", "a\n", "b\nc\n", b"\xFF\xFEb\0\r\0\n\0c\0\r\0\n\0"),
        (b"caf\xE9 n=1", "1", "2", b"caf\xE9 n=2"),
        (b"p\nq", "q", "r", b"p\nr"),
        (b"x", "x", "a$&b$$", b"a$&b$$"),
        (b"keep drop", " drop", "", b"keep"),
    ];
    for (before, old, new, after) in cases {
        world.write("f", before);
        client.edit("f", old, new);
        assert_eq!(fs::read(world.path("f")).unwrap().escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn an_overwrite_keeps_the_files_form() {
    let world = World::new();
    let mut client = world.serve();
    let cases: [(&[u8], &str, &[u8]); 4] = [
        (b"\xEF\xBB\xBFold", "\u{feff}new", b"\xEF\xBB\xBFnew"),
        (b"\xFE\xFF\0o", "n\n", b"\xFE\xFF\0n\0\n"),
        (b"old\r\n", "a\nb\n", b"a\r\nb\r\n"),
        (b"\0\r\n", "a\n", b"a\n"),
    ];
    for (before, content, after) in cases {
        world.write("f", before);
        client.ok("write_file", json!({ "path": "f", "content": content }));
        assert_eq!(fs::read(world.path("f")).unwrap(), after);
    }
    world.write("f", "old\r\n");
    client.ok("write_file", json!({ "path": "f", "content": "old\n", "line_endings": "lf" }));
    assert_eq!(world.read("f"), "old\n");
    world.write("f", b"caf\xE9");
    client.fails("write_file", json!({ "path": "f", "content": "caf\u{fffd}!" }), "would destroy");
}

#[test]
fn an_edit_returns_a_short_diff_and_the_next_guard() {
    let world = World::with(&[("f", "1\n2\n3\n4\n5\n6\n7\n")]);
    let mut client = world.serve();
    let first = word_after(&client.ok("read_file", json!({ "path": "f" })), "sha256:");
    let edit = |hash: &str, old: &str| json!({ "path": "f", "edits": [{ "oldText": old, "newText": "x" }], "expected_sha256": hash });
    let result = client.ok("edit_file", edit(&first, "4"));
    assert!(
        result.starts_with("Edited f (+1 -1, ") && result.ends_with("\n@@ -2,5 +2,5 @@\n 2\n 3\n-4\n+x\n 5\n 6"),
        "{result}"
    );
    client.fails("edit_file", edit(&first, "5"), "has changed since it was read");
    client.fails("write_file", json!({ "path": "f", "content": "", "expected_sha256": first }), "has changed");
    client.fails("edit_file", edit("abc", "5"), "16 or more");
    client.ok("edit_file", edit(&word_after(&result, "sha256:"), "5"));
}

#[test]
fn an_unclear_edit_changes_nothing() {
    let world = World::with(&[("f", "go()\n\tif ready {\ngo()\ngo()\ngo()\n")]);
    let (before, mut client) = (world.tree(), world.serve());
    let edit = |old: &str| json!({ "path": "f", "old_text": old, "new_text": "x" });
    client.fails("edit_file", edit("go()"), "\n1\tgo()\n3\tgo()\n4\tgo()\n5\tgo()");
    client.fails("edit_file", edit("    if ready {"), "\n2\t\tif ready {");
    client.fails("edit_file", json!({ "path": "f", "old_text": "if" }), "new_text");
    let edits = json!([{ "old_text": "ready", "new_text": "set" }, { "old_text": "ready", "new_text": "" }]);
    client.fails("edit_file", json!({ "path": "f", "edits": edits }), "edit 2 of 2");
    world.chmod("f", 0o444);
    client.fails("edit_file", edit("ready"), "read-only");
    world.chmod("f", u32::from_str_radix(&before["f"][3..6], 8).unwrap());
    assert_eq!(world.tree(), before);
}

#[test]
fn modes_survive_edits_and_rewinds() {
    let world = World::with(&[("script", "a"), ("private", "a")]);
    let mut client = world.serve();
    for (path, mode) in [("script", 0o750), ("private", 0o600)] {
        world.chmod(path, mode);
        client.edit(path, "a", "b");
        assert_eq!(world.mode(path), mode);
        client.ok("manage_files", json!({ "action": "delete", "path": path }));
        client.rewind();
        assert_eq!((world.mode(path), world.read(path)), (mode, "b".into()));
    }
    world.write("usual", "");
    client.ok("write_file", json!({ "path": "new/deep/file", "content": "" }));
    assert_eq!(world.mode("new/deep/file"), world.mode("usual"));
}

#[test]
fn links_are_followed_only_inside() {
    let world = World::with(&[("real/f", "0"), ("../theirs", "0")]);
    world.link("relative", "real/f");
    world.link("absolute", world.path("real"));
    world.link("out", "../theirs");
    world.link("dangling", "../planted");
    let mut client = world.serve();
    client.edit("relative", "0", "1");
    client.edit("absolute/f", "1", "2");
    assert!(world.read("real/f") == "2" && world.path("relative").is_symlink() && world.path("absolute").is_symlink());
    for path in ["out", "dangling", "../theirs", "real/../../theirs", world.outside.join("theirs").to_str().unwrap()] {
        client.fails("read_file", json!({ "path": path }), "outside the workspace");
        client.fails("write_file", json!({ "path": path, "content": "x" }), "outside the workspace");
    }
    client.ok("manage_files", json!({ "action": "delete", "path": "out" }));
    assert!(world.read("../theirs") == "0" && !world.outside.join("planted").exists());
}

#[test]
fn only_one_name_of_a_hard_link_changes() {
    let world = World::with(&[("f", "old")]);
    fs::hard_link(world.path("f"), world.outside.join("other")).unwrap();
    assert_has(&world.serve().edit("f", "old", "new"), "hard links");
    assert_eq!((world.read("f"), world.read("../other")), ("new".into(), "old".into()));
}

#[test]
fn simultaneous_edits_from_several_servers_all_land() {
    let lines = |word: &str| (0..96).map(|n| format!("{word} {n};\n")).collect::<String>();
    let world = World::with(&[("sub/f", &lines("old"))]);
    // The third has a home of its own, and serves a folder inside the others' workspace.
    let apart = World::new();
    let third = Client::start(apart.mitten(&["stdio", "--workspace"]).arg(world.path("sub"))).initialized();
    let mut clients = [(world.serve(), "sub/f"), (world.serve(), "sub/f"), (third, "f")];
    let begin = |n: usize| {
        let (client, path) = &mut clients[n % 3];
        client.begin(
            "edit_file",
            json!({ "path": path, "old_text": format!("old {n};"), "new_text": format!("new {n};") }),
        )
    };
    let ids: Vec<_> = (0..96).map(begin).collect();
    ids.into_iter().enumerate().for_each(|(n, id)| _ = clients[n % 3].0.end(id).unwrap());
    assert_eq!(world.read("sub/f"), lines("new"));
}

#[test]
fn a_patch_from_git_gives_gits_result() {
    let numbered: String = (0..40).map(|n| format!("{n}\n")).collect();
    let world = World::with(&[
        ("edit", &numbered),
        ("old name", &"moved\n".repeat(20)),
        ("gone", "x\n"),
        ("run", "#!"),
        ("dos", "a\r\nb\r\n"),
    ]);
    world.commit_all();
    world.write("edit", numbered.replace("\n3\n", "\nthree\n").replace("39\n", "39"));
    world.write("new/é.txt", "crlf\r\n");
    world.write("empty", "");
    world.write("dos", "a\r\nc\r\n");
    world.write("renamed", "moved\n".repeat(20) + "more\n");
    world.chmod("run", 0o755);
    ["gone", "old name"].iter().for_each(|path| fs::remove_file(world.path(path)).unwrap());
    world.git("add -A");
    let (patch, expected) = (world.git("diff --cached -M"), world.git("write-tree"));
    world.git("reset -q --hard");
    world.serve().ok("apply_patch", json!({ "patch": patch }));
    world.git("add -A");
    assert_eq!(world.git("write-tree"), expected);
}

#[test]
fn patches_in_other_dialects_do_what_they_mean() {
    let world = World::with(&[("a", "1\n"), ("gone", "x\n"), ("dos", "d\r\n")]);
    let mut client = world.serve();
    for patch in [
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\ndiff --git a/a b/copy\ncopy from a\ncopy to copy\n",
        "--- a/gone\t2026-01-01 10:00:00\n+++ b/gone\t1970-01-01 00:00:00\n@@ -1 +0,0 @@\n-x\n",
        "diff --git i/a w/a\n--- i/a\n+++ w/a\n@@ -1 +1 @@\n-2\n+3\n",
        "--- a\n+++ a.new\n@@ -1 +1 @@\n-3\n+4\n",
        "--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+n\n",
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n*** Update File: b\n-4\n+5\n*** Add File: a/in\n+i\n*** End Patch",
    ] {
        client.ok("apply_patch", json!({ "patch": patch }));
    }
    assert_eq!(["copy", "b", "new", "a/in"].map(|path| world.read(path)).concat(), "1\n5\nn\ni\n");
    assert!(!world.path("gone").exists());
    client.fails("apply_patch", json!({ "patch": "--- a/dos\n+++ b/dos\n@@ -1 +1 @@\n-d\r\n+d\n" }), "line_endings");
    client.fails("edit_file", json!({ "path": "dos", "old_text": "\r\n", "new_text": "\n" }), "line_endings");
}

#[test]
fn a_patch_lands_whole_or_not_at_all() {
    let world = World::with(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n")]);
    let (before, mut client) = (world.tree(), world.serve());
    let patch = |last: &str| {
        let start = "*** Update File: a\n*** Move to: d/a\n@@\n-1\n+one\n*** Delete File: b\n*** Add File: e\n+new\n";
        json!({ "patch": format!("*** Begin Patch\n{start}{last}*** End Patch") })
    };
    client.fails("apply_patch", patch("*** Update File: c\n@@\n-9\n+x\n"), "c: hunk 1 of 1");
    client.fails("apply_patch", patch("*** Add File: c\n+x\n"), "already exists");
    client.fails("apply_patch", patch("*** Add File: c/under\n+x\n"), "folder is needed");
    client.fails("apply_patch", patch("*** Add File: .git/hooks/pre-commit\n+x\n"), "protected");
    client.fails("apply_patch", patch(&format!("*** Add File: new/{}\n+x\n", "n".repeat(300))), "Nothing");
    assert_eq!(world.tree(), before);
    client.ok("apply_patch", patch("*** Update File: e\n@@\n-new\n+newer\n"));
    assert_eq!(world.tree().into_keys().collect::<Vec<_>>(), ["c", "d", "d/a", "e"]);
    assert_eq!((world.read("d/a"), world.read("e")), ("one\n".into(), "newer\n".into()));
    client.rewind();
    assert_eq!(world.tree(), before);
}

#[test]
fn files_and_folders_are_moved_copied_and_deleted() {
    let world = World::with(&[("src/a", "a"), ("src/deep/b", "b"), ("f", "f")]);
    world.link("src/link", "a");
    world.write("locked/f", "");
    world.chmod("locked", 0o555);
    let (inode, mut client) = (world.path("src/a").metadata().unwrap().ino(), world.serve());
    let act = |action: &str, path: &str, to: &str| json!({ "action": action, "path": path, "to": to });
    client.ok("manage_files", act("copy", "src", "copy"));
    client.ok("manage_files", act("copy", "locked", "also"));
    assert_eq!(world.mode("also"), 0o555);
    ["locked", "also"].iter().for_each(|path| world.chmod(path, 0o755));
    client.ok("manage_files", act("move", "src", "lib/src"));
    assert!(world.read("copy/link") == "a" && world.read("lib/src/deep/b") == "b" && !world.path("src").exists());
    assert_eq!(world.path("lib/src/a").metadata().unwrap().ino(), inode);
    client.fails("manage_files", act("move", "lib", "lib/src/lib"), "itself");
    client.fails("manage_files", act("move", "f", "copy/a"), "overwrite");
    client.fails("manage_files", act("move", "f", "copy"), "copy/f");
    client.fails("manage_files", act("delete", "copy", ""), "recursive");
    client.fails("manage_files", json!({ "action": "delete", "path": ".", "recursive": true }), "workspace itself");
    client.ok("manage_files", json!({ "action": "copy", "path": "f", "to": "lib/src/a", "overwrite": true }));
    client.ok("manage_files", act("move", "f", "box/"));
    client.ok("manage_files", act("mkdir", "box/x/y", ""));
    client.ok("manage_files", json!({ "action": "delete", "path": "copy", "recursive": true }));
    assert!(
        world.read("lib/src/a") == "f"
            && world.read("box/f") == "f"
            && world.path("box/x/y").is_dir()
            && !world.path("copy").exists()
    );
}

#[test]
fn a_large_file_is_streamed() {
    let world = World::with(&[("big", &("a line of text\n".repeat(700_000) + "end"))]);
    world.serve().edit("big", "end", "END");
    assert!(world.read("big") == "a line of text\n".repeat(700_000) + "END");
}

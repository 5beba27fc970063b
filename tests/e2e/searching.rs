//! Search with its index: never stale, and the same as ripgrep.

use std::fs;
use std::path::PathBuf;

use crate::harness::*;

impl World {
    fn saved_index(&self) -> Option<PathBuf> {
        let files = fs::read_dir(self.home.join("cache/data/fs")).ok()?.flatten().map(|entry| entry.path());
        files.into_iter().find(|path| path.extension().is_some_and(|it| it == "index"))
    }

    /// A server whose index is built.
    fn indexed(&self) -> Client {
        // A file gets its stamp a moment after it is written.
        std::thread::sleep(std::time::Duration::from_millis(50));
        let mut client = self.serve();
        eventually(|| client.files_with("no such text").is_empty() && self.saved_index().is_some());
        client
    }
}

impl Client {
    fn files_with(&mut self, pattern: &str) -> String {
        let text = self.ok("search", json!({ "pattern": pattern, "output": "files" }));
        text.split_once("\n\n").map_or("", |(files, _)| files).replace('\n', " ")
    }
}

#[test]
fn the_next_search_sees_each_kind_of_change() {
    let world =
        World::with(&[("a/one", "needle"), ("a/two", "hay..."), ("b/c/three", "needle"), ("test.key", "needle")]);
    world.commit_all();
    let mut client = world.indexed();
    for (change, expected) in [
        ("printf needle > a/two", "a/one a/two b/c/three test.key"),
        ("cp -p a/one $HOME/one; printf noodle > a/one; touch -r $HOME/one a/one", "a/two b/c/three test.key"),
        ("mv b z; mkdir -p b/c; echo needle > b/c/new", "a/two b/c/new test.key z/c/three"),
        ("echo needle > z/c/more; rm -r b", "a/two test.key z/c/more z/c/three"),
        ("echo more > .gitignore", "a/two test.key z/c/three"),
        ("echo '!more' > z/.gitignore", "a/two test.key z/c/more z/c/three"),
        ("echo z > .git/info/exclude", "a/two test.key"),
        ("git rm -q --cached test.key; git -c user.name=t -c user.email=t@example.com commit -qm hide", "a/two"),
        ("git checkout -qf HEAD~; rm -r z", "a/one b/c/three test.key"),
        ("ln a/two b/link", "a/one b/c/three test.key"),
        ("echo needle >> b/link", "a/one a/two b/c/three b/link test.key"),
        ("echo c > .mittenignore", "a/one a/two b/link test.key"),
        ("mkdir many; cd many; seq 20000 | xargs touch; rm ../a/one", "a/two b/link test.key"),
        (
            "cd many; seq 20000 | xargs touch; seq 20000 | xargs rm; echo needle > last",
            "a/two b/link many/last test.key",
        ),
    ] {
        world.shell(change);
        assert_eq!(client.files_with("needle"), expected, "{change}");
        std::thread::sleep(std::time::Duration::from_millis(120));
        assert_eq!(client.files_with("needle"), expected, "later: {change}");
    }
    assert_eq!(client.ok("list_files", json!({ "path": "b" })), "b/link");
}

#[test]
fn a_saved_index_is_reused_checked_and_rebuilt() {
    let lines: String = (1..=100_000).map(|number| format!("line {number}\r\n")).collect();
    let world = World::with(&[("large", &lines), ("small", "old")]);
    drop(world.indexed());
    let (index, written) =
        (world.saved_index().unwrap(), |path: &PathBuf| path.metadata().unwrap().modified().unwrap());
    let (first, whole) = (written(&index), fs::read(&index).unwrap());
    let ask = |client: &mut Client| client.ok("search", json!({ "pattern": "^line 77777$", "context": 1 }));
    let expected = "large\n77776-line 77776\n77777:line 77777\n77778-line 77778\n\n1 hit in 1 file.";
    let mut client = world.serve();
    assert_eq!(ask(&mut client), expected);
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(written(&index), first);

    world.write(".mittenignore", "large");
    client.ok("list_files", json!({}));
    eventually(|| index.metadata().unwrap().len() < 1000);
    drop(client);
    world.shell("rm .mittenignore; printf new > small");
    let emptied = [&whole[..whole.len() / 2], &vec![0; whole.len() - whole.len() / 2]].concat();
    for bytes in [&whole[..], &emptied, &whole[..99], b"nonsense that is long enough for a frame"] {
        fs::write(&index, bytes).unwrap();
        let mut servers = [world.serve(), world.serve()];
        servers
            .iter_mut()
            .for_each(|client| assert_eq!((ask(client), client.files_with("new")), (expected.into(), "small".into())));
        eventually(|| servers[0].files_with("old").is_empty() && fs::read(&index).unwrap() != bytes);
    }
    world.settings("plugins.fs.index_mb = 0");
    assert_eq!(ask(&mut world.serve()), expected);
}

#[test]
fn results_come_in_forms_and_pages() {
    let utf16: Vec<u8> = "\u{feff}fn a(\r\n  b)\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = World::with(&[("a.rs", "fn a(\n  b)\nfn c()\n"), ("b.py", "\u{feff}fn a(\r\n  b)\r\n")]);
    world.write("c.txt", utf16);
    let mut client = world.indexed();
    let mut search = |arguments: Value| client.call("search", arguments).unwrap_or_else(|error| error);
    assert_eq!(search(json!({ "pattern": "^fn", "output": "count" })), "a.rs:2\nb.py:1\nc.txt:1\n\n4 hits in 3 files.");
    assert_has(
        &search(json!({ "pattern": "fn", "output": "count", "limit": 1 })),
        "4 hits in 3 files.\n[Not all files are shown. Continue with offset=1.]",
    );
    assert_has(
        &search(json!({ "pattern": "fn", "output": "files", "limit": 1, "offset": 1 })),
        "b.py\n\n[Stopped at 1 file; there are more. Continue with offset=2",
    );
    assert_eq!(search(json!({ "pattern": "fn ", "type": "python,rs", "output": "files" })), "a.rs\nb.py\n\n2 files.");
    assert_has(
        &search(json!({ "pattern": r"fn a\(\n\s+b\)$", "multiline": true })),
        "c.txt\n1:fn a(\n2:  b)\n\n3 hits in 3 files.",
    );
    assert_has(
        &search(json!({ "pattern": r"^.", "multiline": true, "type": "rust" })),
        "3:fn c()\n\n3 hits in 1 file.",
    );
    assert_eq!(
        search(json!({ "pattern": r"\r$", "multiline": true, "output": "count" })),
        "b.py:2\nc.txt:2\n\n4 hits in 2 files."
    );
    for (arguments, cause) in [
        (json!({ "pattern": "a", "type": "golang" }), "none fits the glob or type"),
        (json!({ "pattern": r"a\nb" }), "multiline=true"),
        (
            json!({ "pattern": "é fn a(" }),
            "unclosed group, at position 7 (`(`). To search for plain text, set literal=true.",
        ),
        (json!({ "pattern": r"(\w{999}){999}" }), "size limit"),
        (json!({ "pattern": r"\w".repeat(40_000) }), "too many classes"),
        (json!({ "pattern": "a", "type": "klingon" }), "no file type klingon"),
    ] {
        assert_has(&search(arguments), cause);
    }
}

#[test]
fn odd_names_and_wide_context_stay_readable() {
    let wide = format!("{}\n", "x".repeat(400)).repeat(100);
    let world = World::with(&[("a\nb", "needle"), ("wide", &format!("{wide}pin\n{wide}"))]);
    world.shell(r"echo needle > $(printf 'bad\377')");
    let mut client = world.serve();
    let found = client.ok("search", json!({ "pattern": "needle" }));
    assert_eq!(
        found,
        "\"a\\nb\"\n1:needle\n\n1 hit in 1 file.\nSkipped 1 path: bad\u{fffd}. A name that is not UTF-8 cannot be opened."
    );
    let found = client.ok("search", json!({ "pattern": "pin", "context": 100 }));
    assert!(found.contains("\n101:pin\n102-x") && !found.contains("capability_result"), "{found}");
}

#[test]
fn a_file_that_is_renamed_to_a_hidden_name_leaves_the_saved_index() {
    let lines: String = (1..=100_000).map(|number| format!("line {number}\n")).collect();
    let world = World::with(&[("large", &lines)]);
    let mut client = world.indexed();
    world.shell("mv large .env");
    assert_eq!(client.files_with("line"), "");
    eventually(|| world.saved_index().unwrap().metadata().unwrap().len() < 1000);
}

struct Dice(usize);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        random(&mut self.0, limit)
    }

    fn pick<'a>(&mut self, choices: &'a str) -> &'a str {
        choices.split(' ').nth(self.below(choices.split(' ').count())).unwrap()
    }

    fn word(&mut self) -> String {
        (0..=self.below(3)).map(|_| self.pick("ka Ki lo LU mer sa So te ü _ 42 x qu Éb zz \u{212a}")).collect()
    }

    fn path(&mut self) -> String {
        format!("{}{}{}.{}", self.pick("a/ b/ ./"), self.pick("c/ d/ ./"), self.below(6), self.pick("rs log txt"))
    }

    fn text(&mut self) -> String {
        let (lines, ending) =
            (if self.below(25) == 0 { 20_000 } else { self.below(30) }, ["\n", "\n", "\r\n"][self.below(3)]);
        (0..lines)
            .map(|_| (0..self.below(5)).map(|_| self.word() + " ").collect::<String>() + &self.word() + ending)
            .collect()
    }

    fn pattern(&mut self, depth: usize) -> String {
        let part = |dice: &mut Self| match dice.below(if depth == 0 { 6 } else { 10 }) {
            0..5 => dice.word(),
            5 => dice.pick(r"\x20 \x20 \w \w+ .* [a-l] [^a\s] \b \d? [KS]").into(),
            6 | 7 => format!("({}|{})", dice.pattern(depth - 1), dice.pattern(depth - 1)),
            8 => format!("({}){}", dice.pattern(depth - 1), dice.pick("? + * {2} {1,2}")),
            _ => format!("(?i:{})", dice.pattern(depth - 1)),
        };
        (0..=self.below(3)).map(|_| part(self)).collect()
    }

    fn change(&mut self, world: &World) {
        let (path, other) = (self.path(), self.path());
        match self.below(9) {
            0..4 => world.write(&path, self.text()),
            4 => _ = fs::remove_file(world.path(&path)),
            5 => _ = fs::rename(world.path(&path), world.path(&other)),
            6 => _ = fs::rename(world.path(self.pick("a b a/c b/d")), world.path(self.pick("a b c b/c"))),
            7 => _ = fs::remove_dir_all(world.path(self.pick("a/c b/d c d"))),
            _ => world.write(
                self.pick(".gitignore a/.gitignore b/d/.gitignore"),
                format!("{}\n", self.pick("*.log c/ !*.log /1.* #")),
            ),
        }
    }
}

#[test]
#[ignore = "needs ripgrep"]
fn it_agrees_with_ripgrep_while_files_change() {
    let (world, mut dice, mut with_hits) = (World::new(), Dice(7), 0);
    world.git("init -q");
    (0..60).for_each(|_| world.write(&dice.path(), dice.text()));
    let mut client = world.indexed();
    for round in 0..3000 {
        if round % 10 == 0 {
            dice.change(&world);
        }
        let (ignore_case, multiline) = (dice.below(4) == 0, dice.below(10) == 0);
        let (start, end) = (["^", "", "", ""][dice.below(4)], ["$", "", "", ""][dice.below(4)]);
        let pattern = match multiline {
            true => format!(r"{}\r?\n{}", dice.word(), dice.word()),
            false => format!("{start}{}{}{end}", dice.word(), dice.pattern(2)),
        };
        let flags = format!(
            "--hidden -g !.git --crlf -n --sort path {} {}",
            if ignore_case { "-i" } else { "-s" },
            if multiline { "-U" } else { "-H" }
        );
        let theirs = Ran::of(world.command("rg").args(flags.split(' ')).args(["-e", &pattern, "."]));
        assert!(theirs.code < 2, "{pattern}: {}", theirs.stderr);
        let ours =
            client.ok("search", json!({ "pattern": pattern, "ignore_case": ignore_case, "multiline": multiline }));
        let (mut lines, (body, summary)) = (Vec::new(), ours.rsplit_once("\n\n").unwrap_or(("", &ours)));
        for (path, hits) in body.split("\n\n").filter_map(|file| file.split_once('\n')) {
            lines.extend(hits.lines().map(|hit| format!("./{path}:{hit}")));
        }
        let shown = if summary.contains("there are more") { lines.len() } else { usize::MAX };
        assert_eq!(lines, theirs.stdout.lines().take(shown).collect::<Vec<_>>(), "round {round}: {pattern} {flags}");
        with_hits += usize::from(!lines.is_empty());
    }
    assert!((400..2600).contains(&with_hits), "{with_hits}");
}

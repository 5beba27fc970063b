//! What the command sandbox keeps a command from.

use std::fs;
use std::os::unix::net::UnixListener;

use crate::commands::{check_no_process_is_left, is_running, marker};
use crate::harness::*;

const SECRET: &str = "s3cret";
const AS_TESTER: &str = "git -c user.name=t -c user.email=t@example.com";

#[test]
#[ignore = "needs user namespaces"]
fn no_process_outlives_the_server() {
    check_no_process_is_left(&World::new());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_command_has_only_the_workspace_the_system_and_private_folders() {
    let world = World::with(&[("../notes", SECRET), ("../.ssh/id_rsa", SECRET), ("../other/f", SECRET)]);
    world.settings("# private");
    let _agent = UnixListener::bind(world.outside.join("agent.sock")).unwrap();
    let mut bystander = world.command("sleep").arg(marker(&world)).spawn().unwrap();
    let secrets = [("API_TOKEN", SECRET), ("DATABASE_URL", SECRET), ("PIP_INDEX_URL", "https://me:s3cret@index.test/")];
    let mut client = Client::start(world.mitten(&["stdio"]).envs(secrets)).initialized();
    client.sh("echo made > made; echo 1 > /tmp/t; echo 2 > /dev/shm/s; echo 3 > ~/h; echo x > ~/notes");
    assert_eq!(client.sh("cat /tmp/t /dev/shm/s ~/h"), "1\n2\n3");
    assert!(world.read("made") == "made\n" && world.read("../notes") == SECRET && !world.outside.join("h").exists());
    for absent in [
        "~/.ssh",
        "~/other",
        "~/agent.sock",
        "~/home/config.toml",
        "~/home/state",
        "/var/run/docker.sock",
        "/run/dbus",
        "/run/user",
    ] {
        client.sh_fails(&format!("ls {absent}"));
    }
    for denied in [
        "touch /usr/x",
        "touch /etc/x",
        "touch /x",
        "touch /dev/x",
        "chmod 600 /dev/null",
        "test -w /proc/sys/kernel/hostname",
        "unshare -Ur true",
        "chroot / true",
        "ls /proc/1/root/",
        "grep -q : /etc/shadow",
    ] {
        client.sh_fails(denied);
    }
    let seen = client.sh("env; cat /proc/*/cmdline /proc/*/environ 2>/dev/null | tr '\\0' ' '");
    assert!(
        !seen.contains(SECRET) && !seen.contains(&marker(&world)) && seen.contains("PIP_INDEX_URL=https://index.test/"),
        "{seen}"
    );
    client.sh_fails(&format!("kill {}", bystander.id()));
    assert!(is_running(&marker(&world)));
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
#[ignore = "needs user namespaces"]
fn hidden_files_cannot_be_read_changed_moved_or_linked() {
    let hidden = [".env", "deep/er/prod.key", "config/secret.yml", "vault/a", "node_modules/planted/.env"];
    let world =
        World::with(&[(".mittenignore", "/config/secret.yml\nvault/"), ("config/open", ""), ("../real-env", SECRET)]);
    hidden.iter().for_each(|path| world.write(path, SECRET));
    world.link("alias", ".env");
    world.link(".env.local", "../real-env");
    let (before, mut client) = (world.tree(), world.serve());
    assert!(!client.sh("grep -Rsh . .; true").contains(SECRET));
    for denied in [
        "echo x > .env",
        "rm .env",
        "mv .env e",
        "ln .env e",
        "umount .env",
        "mv config c2",
        "mv deep d2",
        "rm -r vault",
        "touch vault/b",
        "rm .env.local",
    ] {
        client.sh_fails(denied);
    }
    assert_eq!(world.tree(), before);
    // A folder that is pinned is no mount boundary.
    client.sh("ln config/open linked");
    world.write("later/sub/.env", SECRET);
    world.write("notes", SECRET);
    world.write(".mittenignore", "/config/secret.yml\nvault/\nnotes");
    fs::rename(world.path("deep"), world.path("moved")).unwrap();
    assert!(!client.sh("grep -Rsh . .; true").contains(SECRET));
    client.sh("chmod 0 later");
    client.sh("chmod 700 later; ! grep -Rsh s3c later");
    world.chmod("later", 0o700);
}

#[test]
#[ignore = "needs user namespaces"]
fn the_way_to_the_workspace_cannot_be_renamed() {
    let world = World::with(&[("../code/app/.env", SECRET)]);
    let mut client = world.serve_with(&["--workspace", "../code/app"]);
    ["mv ~/code ~/moved", "mv ~ /tmp/moved", "touch ../beside"].iter().for_each(|denied| _ = client.sh_fails(denied));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_hidden_file_is_named_and_can_be_allowed_with_no_restart() {
    let world = World::with(&[(".env", SECRET), (".env.prod", SECRET), ("../data/table", "rows")]);
    let mut client = world.serve();
    assert_has(&client.sh("cat .env"), &format!("mitten allow --file {}", world.path(".env").display()));
    assert_has(&world.run(&["allow"]).stdout, "Lately refused:\n  --file");
    assert_eq!(world.run(&["allow", "--file", ".env", "--file", "../data"]).code, 0);
    assert_eq!(client.sh("cat .env ../data/table"), "s3cretrows");
    ["echo x > .env", "touch ../data/x", "grep s3c .env.prod"].iter().for_each(|denied| _ = client.sh_fails(denied));
    client.fails("read_file", json!({ "path": ".env" }), "is hidden");
    assert_has(&world.run(&["allow", "--file", "../home"]).stderr, "mitten's own files");
    assert_eq!(world.run(&["allow", "--remove", "--file", ".env"]).code, 0);
    client.sh_fails("grep s3c .env");
}

#[test]
#[ignore = "needs user namespaces"]
fn masks_leave_git_clean_and_are_never_committed() {
    let world = World::with(&[
        (".mittenignore", "db file.yml\nvault/"),
        ("db file.yml", SECRET),
        ("vault/in/a", SECRET),
        ("f", ""),
    ]);
    world.commit_all();
    world.write(".env", SECRET);
    let mut client = world.serve();
    assert_eq!(client.sh("git status --porcelain > /tmp/status; wc -c < /tmp/status").lines().last(), Some("0"));
    client.sh(&format!("echo new > f; git add -A; {AS_TESTER} commit -qam change"));
    assert_eq!(world.git("show --name-only --format="), "f\n");
    assert_eq!(world.git("status --porcelain"), "?? .env\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn git_works_in_a_worktree_and_a_subfolder() {
    let world = World::with(&[("sub/f", ""), ("beside", SECRET)]);
    world.commit_all();
    world.git("worktree add -q ../tree");
    let mut client = world.serve_with(&["--workspace", "../tree"]);
    client.sh(&format!("echo x > beside; {AS_TESTER} commit -qam in-tree"));
    ["echo >> .git", "git config core.fsmonitor x"].iter().for_each(|denied| _ = client.sh_fails(denied));
    let mut client = world.serve_with(&["--workspace", "sub"]);
    client.sh_fails("cat ../beside");
    assert_has(&client.sh_fails(&format!("echo x > f; {AS_TESTER} commit -qam all")), "would delete files outside");
    assert_has(&client.sh_fails(&format!("{AS_TESTER} stash")), "a stash would delete");
    client.sh(&format!("git add .; {AS_TESTER} commit -qm sub"));
    assert_eq!(
        (world.git("show --name-only --format="), world.git("status --porcelain")),
        ("sub/f\n".into(), String::new())
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn protected_paths_are_frozen_and_new_ones_set_aside() {
    let world =
        World::with(&[(".vscode/tasks.json", "{}"), (".mittenignore", ""), ("conf/mcp.json", "{}"), ("src/main", "")]);
    world.commit_all();
    world.git("config core.hooksPath tools/hooks");
    world.link(".mcp.json", "conf/mcp.json");
    let mut client = world.serve();
    for denied in [
        "git config core.pager x",
        "touch .git/hooks/pre-commit",
        "mv .git g",
        "echo x > .vscode/tasks.json",
        "mv .vscode v",
        "rm .mittenignore",
        "echo x > conf/mcp.json",
        "rm .mcp.json",
    ] {
        client.sh_fails(denied);
    }
    let made = "mkdir -p a/.claude tools/hooks; touch a/.claude/settings.json tools/hooks/pre-push; ln -s ../src/main a/.mcp.json; echo ../src > .git/commondir";
    assert_eq!(client.sh(made).matches("was set aside").count(), 4);
    for path in ["a/.claude/settings.json", "tools/hooks", "a/.mcp.json", ".git/commondir"] {
        assert!(
            world.path(path).symlink_metadata().is_err() && world.path(&format!("{path}.set-aside")).exists(),
            "{path}"
        );
    }
    assert!(world.path("src/main").exists());
    client.sh("chmod 0 .git");
    client.sh_fails("chmod 755 .git; echo >> .git/config");
    world.chmod(".git", 0o755);
    client.job("touch opencode.json; echo ready; sleep 99");
    eventually(|| world.path("opencode.json.set-aside").exists());
    world.write("src/.mittenignore", "main");
    client.sh_fails("rm src/.mittenignore");
    client.fails("read_file", json!({ "path": "src/main" }), "is hidden");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_file_that_the_user_replaces_is_covered_again_for_a_running_job() {
    let world = World::with(&[(".env", "old"), ("own-ignore", "notes"), ("notes", "")]);
    world.git("init -q");
    world.git("config core.excludesFile own-ignore");
    let mut client = world.serve();
    assert_eq!(client.sh("git status --porcelain"), "?? own-ignore");
    let covered = "until [ -e replaced ] && ! [ -w .git/config ] && ! [ -s .env ]; do sleep 0.05; done";
    let id = client.job(&format!("echo ready; {covered}; echo covered"));
    world.git("config user.name me");
    world.write("../saved", SECRET);
    fs::rename(world.outside.join("saved"), world.path(".env")).unwrap();
    world.write("replaced", "");
    assert_has(&client.ok("process", json!({ "action": "read", "id": id, "wait_s": 45 })), "\ncovered");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_fresh_repository_works_but_cannot_be_armed() {
    let world = World::with(&[("f", "")]);
    let mut client = world.serve();
    assert_eq!(client.sh("git init -q 2>/dev/null"), "");
    assert_eq!(
        client.sh("git config user.name t; git config user.email t@example.com; git add f; git commit -qm one"),
        ""
    );
    assert_eq!(client.sh("git clone -q . copy; git worktree add -q tree; git -C copy status --porcelain"), "");
    assert_has(
        &client.sh("git -C copy config core.fsmonitor 'touch armed'; touch copy/.git/hooks/post-merge"),
        "set aside",
    );
    let config = world.read("copy/.git/config");
    assert!(
        config.contains("origin")
            && !config.contains("fsmonitor")
            && !world.path("copy/.git/hooks/post-merge").exists()
    );
    client.sh("git -C copy pull -q && git worktree remove tree && rm -rf copy");
    for folder in ["node_modules/x", ".aws/x", "closed/x"] {
        let armed = format!(
            "mkdir -p {folder}; touch node_modules/.package-lock.json; git init -q {folder}; git -C {folder} config core.fsmonitor x"
        );
        assert_has(&client.sh(&format!("{armed}; [ ! -d closed ] || chmod 100 closed")), "set aside");
        assert!(!world.read(&format!("{folder}/.git/config")).contains("fsmonitor"));
    }
    world.chmod("closed", 0o700);
    assert_eq!(client.close(), Some(0));
    let mut client = world.serve();
    client.sh("git remote add origin https://origin.test/a");
    world.git("config alias.mine status");
    client.sh_fails("git config user.name other");
    assert_has(&world.read(".git/config"), "mine");
}

#[test]
#[ignore = "needs user namespaces"]
fn toolchains_settings_and_caches_come_along_without_credentials() {
    let world = World::with(&[
        ("../venv/pyvenv.cfg", ""),
        ("../venv/lib/version", "from the venv"),
        ("../venv/bin/ls", "#!/bin/sh\ncat ~/venv/lib/version"),
        (
            "../.gitconfig",
            "[user]\nname = Me\n[credential]\nhelper = s3cret\n[url \"https://me:s3cret@a.test/\"]\ninsteadOf = a:",
        ),
        ("../.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=s3cret"),
        ("../.cargo/credentials.toml", SECRET),
        ("../.cargo/registry/old", "theirs"),
        ("../common/f", ""),
        ("../venv/.env", "#s3cret"),
    ]);
    world.chmod("../venv/bin/ls", 0o755);
    world.settings("[commands]\nenv = ['MY_TOKEN']\nwrite = ['~/common']");
    let path = format!("{}/venv/bin:{}", world.outside.display(), std::env::var("PATH").unwrap());
    let serve = || Client::start(world.mitten(&["stdio"]).env("PATH", &path).env("MY_TOKEN", "granted")).initialized();
    let mut client = serve();
    assert_eq!(
        client.sh("ls; git config user.name; cat ~/.npmrc; echo $MY_TOKEN"),
        "from the venvMe\nregistry=https://npm.test/\ngranted"
    );
    client.sh("! grep -Rs s3cret ~ && ! touch ~/venv/x && touch ~/common/made");
    client.sh("cd ~/.cargo/registry; echo -n ' and ours' >> old; echo new > new");
    assert_eq!(client.close(), Some(0));
    assert_eq!(serve().sh("cat ~/.cargo/registry/{old,new}"), "theirs and oursnew");
    assert!(
        world.read("../.cargo/registry/old") == "theirs"
            && !world.path("../.cargo/registry/new").exists()
            && world.path("../common/made").exists()
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn mittens_own_folders_are_masked_inside_a_workspace() {
    let world = World::new();
    let mut client = world.serve_with(&["--workspace", world.outside.to_str().unwrap()]);
    ["echo x > home/config.toml", "touch home/plugins/evil.wasm", "ls home/state/admission", "mv home away"]
        .iter()
        .for_each(|it| _ = client.sh_fails(it));
}

#[test]
#[ignore = "needs user namespaces, unshare and Landlock"]
fn where_namespaces_are_denied_commands_are_refused_until_the_operator_chooses() {
    let world = World::with(&[("../notes", SECRET)]);
    let denied = |arguments: &str| {
        let mut unshare = world.command("unshare");
        unshare.args([
            "-Ur",
            "sh",
            "-c",
            &format!("echo 0 > /proc/sys/user/max_user_namespaces; exec \"$0\" {arguments}"),
        ]);
        unshare.arg(program());
        unshare
    };
    Client::start(&mut denied("stdio")).initialized().fails("run", json!({ "command": "touch ran" }), "mitten sandbox");
    let offer = Ran::of(&mut denied("sandbox"));
    assert!(
        offer.code != 0 && offer.stdout.contains("read hidden files") && !world.path("ran").exists(),
        "{}{}",
        offer.stdout,
        offer.stderr
    );
    world.settings("commands.sandbox = 'landlock'");
    let mut client = Client::start(&mut denied("stdio")).initialized();
    client.sh("touch ran ~/private $TMPDIR/private");
    ["cat ../notes", "touch ../x", "touch /tmp/mitten-landlock", "kill -0 $PPID"]
        .iter()
        .for_each(|denied| _ = client.sh_fails(denied));
    check_no_process_is_left(&world);
}

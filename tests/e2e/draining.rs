//! Many workers on one journal, killed at random, on both databases.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::harness::*;

const TASKS: usize = 1000;
const WORKERS: usize = 8;
const FOLDERS: usize = 12;

/// A server on loopback that takes only TLS and a password.
struct Postgres {
    folder: tempfile::TempDir,
    port: u16,
}

impl Postgres {
    fn start() -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), port: free_port() };
        std::fs::set_permissions(&server.folder, std::fs::Permissions::from_mode(0o777)).unwrap();
        server.run(&format!(
            "echo hunter2 > password; initdb -N -U mitten --pwfile password data
             {MAKE_CERTIFICATES}; mv server.* data
             echo 'hostssl all all 127.0.0.1/32 scram-sha-256' > data/pg_hba.conf
             printf '%s\\n' port={} ssl=on \"listen_addresses='127.0.0.1'\" \"unix_socket_directories=''\" >> data/postgresql.conf
             pg_ctl -D data -l log start",
            server.port
        ));
        server
    }

    fn run(&self, script: &str) {
        let version = std::fs::read_dir("/usr/lib/postgresql").unwrap().flatten().map(|it| it.path()).max().unwrap();
        let mut command = std::process::Command::new("sh");
        // It refuses to run as root.
        if rustix::process::geteuid().is_root() {
            std::os::unix::process::CommandExt::uid(&mut command, 65534);
        }
        command.env_clear().env("PATH", format!("{}/bin:/usr/bin:/bin", version.display()));
        Ran::of(command.args(["-ec", script]).current_dir(&self.folder)).ok();
    }

    fn authority(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    fn url(&self) -> String {
        format!("postgres://mitten:hunter2@127.0.0.1:{}/postgres?sslrootcert={}", self.port, self.authority().display())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl -D data -m immediate stop || true");
    }
}

/// Works until nothing is left. None if its server was killed.
fn work(world: &World, client: &mut Client, worker: &str, acknowledged: &Mutex<Vec<(Value, &str)>>) -> Option<()> {
    let mut call = |tool: &str, arguments: Value, event: Option<&'static str>| {
        let (Ok(text) | Err(text)) = client.call_unless_dead(tool, arguments)?;
        let reply: Value = serde_json::from_str(&text).unwrap();
        assert!(reply["error"].is_null() || reply["state"].is_string(), "{reply}");
        let event = event.or_else(|| (reply["state"] == "succeeded" && tool == "task_verify").then_some("succeeded"));
        acknowledged
            .lock()
            .unwrap()
            .extend(event.filter(|_| reply["id"].is_string()).map(|it| (reply["id"].clone(), it)));
        Some(reply)
    };
    loop {
        let claim = call("task_next", json!({ "worker_id": worker }), Some("claimed"))?;
        let Some(id) = claim["id"].as_str() else {
            if claim["reason"].as_str().unwrap_or_else(|| panic!("{claim}")) == "No task is waiting." {
                return Some(());
            }
            for task in call("task_list", json!({ "states": ["interrupted"] }), None)?["tasks"].as_array().unwrap() {
                call("task_reconcile", json!({ "id": task["id"], "disposition": "requeue" }), None)?;
            }
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        // Every seventh is first handed in undone.
        if !claim["title"].as_str().unwrap().parse::<usize>().unwrap().is_multiple_of(7) || claim["repair_rounds"] == 1
        {
            world.write(&format!("{}/{id}", claim["cwd"].as_str().unwrap()), "");
        }
        let ready = call("task_ready", json!({ "id": id, "lease_id": claim["lease_id"] }), Some("ready"))?;
        assert_eq!(ready["state"], "verifying", "{ready}");
        let verdict = call("task_verify", json!({ "id": id, "verdict": "pass" }), None)?;
        assert!(verdict["state"] == "succeeded" || verdict["state"] == "repairing", "{verdict}");
    }
}

fn drain(database: &str) {
    let world = World::new();
    world.settings(&format!("[tasks]\nmax_active = {WORKERS}\ndatabase = '{database}'\n[commands]\nslots = 32"));
    (0..FOLDERS).for_each(|folder| world.write(&format!("{folder}/README"), ""));
    let (mut client, mut seed, mut needs) = (world.serve(), 1, BTreeMap::new());
    for number in 1..=TASKS {
        let earlier: Vec<_> =
            (0..2.min(number - 1)).map(|_| format!("t{}", 1 + random(&mut seed, number - 1))).collect();
        let contract = json!({
            "title": number.to_string(), "cwd": (number % FOLDERS).to_string(), "priority": random(&mut seed, 101),
            "depends_on": earlier, "verification_commands": [format!("test -e t{number}")],
        });
        needs.insert(client.submit(contract).as_str().unwrap().to_owned(), (number % FOLDERS, earlier));
    }

    let (acknowledged, is_done, deadline) =
        (Mutex::default(), AtomicBool::new(false), Instant::now() + Duration::from_secs(900));
    let victims: Vec<Mutex<Option<u32>>> = (0..WORKERS).map(|_| Mutex::default()).collect();
    std::thread::scope(|scope| {
        let run = |worker: usize| {
            while !is_done.load(Relaxed) {
                let mut client = world.serve();
                *victims[worker].lock().unwrap() = Some(client.child.id());
                is_done.fetch_or(work(&world, &mut client, &worker.to_string(), &acknowledged).is_some(), Relaxed);
                victims[worker].lock().unwrap().take();
            }
        };
        let workers: Vec<_> = (0..WORKERS).map(|worker| scope.spawn(move || run(worker))).collect();
        while !workers.iter().any(|worker| worker.is_finished()) && Instant::now() < deadline {
            // Each kill waits for some progress, so that a slow machine finishes too.
            let before = acknowledged.lock().unwrap().len();
            std::thread::sleep(Duration::from_millis(random(&mut seed, 500) as u64));
            let mut victim = victims[random(&mut seed, WORKERS)].lock().unwrap();
            if let Some(pid) = victim.take_if(|_| acknowledged.lock().unwrap().len() > before) {
                let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
                rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
            }
        }
        assert!(Instant::now() < deadline || !is_done.swap(true, Relaxed), "it never drained");
    });

    let mut events: Vec<Value> = Vec::new();
    while let page = client.task("events", json!({ "after": events.len(), "limit": 1000 }))
        && let Some(more) = page["events"].as_array().filter(|more| !more.is_empty())
    {
        events.extend(more.clone());
    }
    let (mut holders, mut succeeded, mut recorded) = (BTreeMap::new(), HashSet::new(), BTreeMap::<_, usize>::new());
    for (seq, event) in (1..).zip(&events) {
        let (id, kind) = (event["id"].as_str().unwrap(), event["kind"].as_str().unwrap());
        let (folder, earlier) = &needs[id];
        assert_eq!(event["seq"], seq, "an event is missing");
        *recorded.entry((id, kind)).or_default() += 1;
        if kind == "claimed" {
            assert_eq!(holders.insert(folder, id), None, "{id} was claimed while its key was held");
            assert!(
                earlier.iter().all(|it| succeeded.contains(it.as_str())) && !succeeded.contains(id),
                "{id} ran out of turn"
            );
        } else if ["succeeded", "verification_failed", "lease_lost"].contains(&kind) {
            assert_eq!(holders.remove(folder), Some(id));
        }
        if event["state"] == "succeeded" {
            assert!(
                succeeded.insert(id)
                    && event["gates"][0]["exit_code"] == 0
                    && world.path(&format!("{folder}/{id}")).exists()
            );
        }
    }
    for (id, kind) in acknowledged.into_inner().unwrap() {
        let left = recorded.iter_mut().find(|(key, left)| key.0 == id && key.1 == kind && **left > 0);
        *left.unwrap_or_else(|| panic!("the {kind} event of {id} was lost")).1 -= 1;
    }
    let count = |kind| events.iter().filter(|event| event["kind"] == kind).count();
    assert_eq!((succeeded.len(), count("verification_failed")), (TASKS, TASKS / 7));
    assert!(count("lease_lost") > 5, "the kills missed");
    println!("{} events, {} leases lost", events.len(), count("lease_lost"));
}

#[test]
#[ignore = "needs user namespaces"]
fn eight_killed_workers_drain_a_graph_on_sqlite() {
    drain("");
}

#[test]
#[ignore = "needs user namespaces, PostgreSQL and openssl"]
fn eight_killed_workers_drain_a_graph_on_postgresql() {
    let postgres = Postgres::start();
    drain(&postgres.url());
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn checkouts_share_a_database_and_outlast_its_crash() {
    let postgres = Postgres::start();
    let clone = |origin: &str| {
        let world = World::with(&[("src/a", "1")]);
        world.commit_all();
        world.git(&format!("remote add origin {origin}"));
        world.settings(&format!("tasks.database = '{}'", postgres.url()));
        world
    };
    let [here, there, unrelated] =
        ["git@example.com:a.git", "https://example.com/a", "https://example.com/b"].map(clone);
    let id = here.serve().submit(json!({ "cwd": "src" }));
    assert!(unrelated.serve().task("next", json!({ "worker_id": "w" }))["id"].is_null());
    let mut worker = there.serve();
    let held = worker.claim(&id);
    worker.edit("src/a", "1", "2");

    postgres.run("pg_ctl -D data -m immediate stop");
    assert!(!worker.fails("task_ready", held.clone(), "Nothing was recorded").contains("hunter2"));
    worker.fails(
        "write_file",
        json!({ "path": "src/a", "content": "3" }),
        "Whether a task holds this folder is unknown",
    );
    postgres.run("pg_ctl -D data -l log start");
    worker.ok("task_ready", held);
    here.cli_fails("call task_verify id=t1 verdict=pass evidence=fine", "only a server there can verify it");
    assert_has(&there.cli("call task_verify id=t1 verdict=pass evidence=fine"), r#""changed_paths":["src/a"]"#);

    here.settings(&format!(
        "tasks.database = '{}'",
        postgres.url().replace("sslrootcert=", "sslmode=require&options=-cx.y%3D")
    ));
    here.cli_fails("task list", "certificate");
}

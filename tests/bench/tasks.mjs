// Task transitions, against one durable insert into SQLite on the same disk.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { median, sideBySide, timed } from "./measure.mjs";
import { newFolder, start } from "./servers.mjs";

const INSERTS = `
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS t (a INTEGER PRIMARY KEY, b)")
for _ in range(2000):
    began = time.perf_counter()
    database.execute("INSERT INTO t (b) VALUES (?)", ["x" * 200])
    print((time.perf_counter() - began) * 1000)
`;

/** The time of each transition of one task, from its submission to its success. */
async function lifetime(server, times) {
  const step = async (tool, args) => {
    let reply;
    (times[tool] ??= []).push(await timed(async () => (reply = JSON.parse(await server.do("call", tool, args)))));
    return reply;
  };
  await step("task_submit", { objective: "Make the parser accept trailing commas.", acceptance: ["The tests pass."] });
  const { id, lease_id } = await step("task_next", { worker_id: "bench" });
  await step("task_heartbeat", { id, lease_id });
  await step("task_ready", { id, lease_id, evidence: "The tests pass." });
  assert.equal((await step("task_verify", { id, verdict: "pass", evidence: "I read the diff." })).state, "succeeded");
  await step("task_status", { id });
}

export async function* taskRows() {
  const workspace = newFolder();
  execFileSync("git", ["clone", "-q", join(import.meta.dirname, "../.."), workspace]);
  const running = { fresh: await start("mitten", workspace, newFolder()), full: await start("mitten", workspace, newFolder()) };
  while (JSON.parse(await running.full.do("call", "task_stats", {})).last_event < 100_000) {
    for (let count = 0; count < 1000; count++) await lifetime(running.full, {});
  }
  const [times, file] = [{ fresh: {}, full: {} }, join(newFolder(), "inserts")];
  const { insert } = await sideBySide(["fresh", "full", "insert"], { rounds: 8 }, async (name) => {
    if (name === "insert") return median(execFileSync("python3", ["-c", INSERTS, file], { encoding: "utf8" }).trim().split("\n").map(Number));
    for (let count = 0; count < 60; count++) await lifetime(running[name], times[name]);
  });
  for (const [tool, fresh] of Object.entries(times.fresh)) {
    const values = { mitten: median(times.full[tool]), insert, "new journal": median(fresh) };
    yield { name: `${tool}, at 100,000 events`, unit: "ms", values, targets: tool === "task_status" ? {} : { insert: 0.25 } };
  }
  for (const [tool, args] of [["task_list", {}], ["task_events", { after: 90_000 }], ["task_stats", {}]]) {
    const values = await sideBySide(["mitten"], { rounds: 50 }, () => timed(() => running.full.do("call", tool, args)));
    yield { name: `${tool}, at 100,000 events`, unit: "ms", values };
  }
  for (const server of Object.values(running)) await server.stop();
}

// Running commands, with mitten's sandbox on.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { median, sideBySide, timed } from "./measure.mjs";
import { newFolder, start } from "./servers.mjs";

/** A repository with a hidden file, and 16 files in each of its folders. */
function project(folders) {
  const root = newFolder();
  execFileSync("git", ["init", "-q", root]);
  writeFileSync(join(root, ".env"), "TOKEN=1\n");
  for (let number = 0; number < folders; number++) {
    const folder = join(root, `${number % 20}`, `${number % 400}`, `${number}`);
    mkdirSync(folder, { recursive: true });
    for (let file = 0; file < 16; file++) writeFileSync(join(folder, `${file}.c`), "");
  }
  return root;
}

export async function* runRows() {
  for (const folders of [10, 5000, 50_000]) {
    const workspace = project(folders);
    const running = { mitten: await start("mitten", workspace), commander: await start("commander", workspace) };
    // This waits for the plugin to be compiled.
    await running.mitten.do("jobs");
    const first = await timed(() => running.mitten.do("run", "true"));
    const values = await sideBySide(Object.keys(running), { rounds: 10, burst: 20 }, (name) => timed(() => running[name].do("run", "true")));
    const files = (16 * folders).toLocaleString("en");
    yield { name: `Run true, ${files} files`, unit: "ms", values, targets: { commander: 2 } };
    yield { name: "  the first, which builds the sandbox", unit: "ms", values: { mitten: first } };
    for (const server of Object.values(running)) await server.stop();
  }
}

export async function* loadRows() {
  const workspace = project(10);
  const server = await start("mitten", workspace);
  await server.do("run", "true");
  const flood = await timed(async () => assert.match(await server.do("run", "yes 0123456789 | head -c 1100000000; echo end"), /\nend$/));
  yield { name: "A command that prints 1.1 GB", unit: "ms", values: { mitten: flood } };
  yield { name: "  the server's peak memory", unit: "MB", values: { mitten: server.memoryMb("VmHWM") } };

  // Each keeps a core busy for a while, and names a build tool so that it counts as heavy.
  const heavy = ": make; head -c 200000000 /dev/zero | sha256sum";
  let busy = true;
  const all = Promise.allSettled(Array.from({ length: 50 }, () => server.do("run", heavy))).finally(() => (busy = false));
  const [reads, lights] = [[], []];
  while (busy) {
    reads.push(await timed(() => server.do("read", "0/0/0/0.c")));
    if (reads.length % 20 === 0) lights.push(await timed(() => server.do("run", "true")));
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  const refusals = (await all).filter(({ status }) => status === "rejected");
  assert(refusals.every(({ reason }) => reason.message.includes("Retry in")));
  yield { name: `A read while 50 heavy commands are asked for (${refusals.length} told to retry)`, unit: "ms", values: { mitten: median(reads) } };
  yield { name: "  the slowest of those reads", unit: "ms", values: { mitten: Math.max(...reads) } };
  yield { name: "  a light command meanwhile", unit: "ms", values: { mitten: median(lights) } };
  await server.stop();
}

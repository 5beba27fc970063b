// Searching, against ripgrep and fff. Each run draws new queries from the tree, and asks each once.
import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, readFileSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { median, timed } from "./measure.mjs";
import { newFolder, start } from "./servers.mjs";

const peers = join(import.meta.dirname, "../../target/peers");
const QUERIES = 60;
const pick = (items) => items[Math.floor(Math.random() * items.length)];

// fff is a library, so it is timed inside its own process, with no protocol around it.
const FFF = `
import fff, json, sys, time
finder = fff.FileFinder(sys.argv[1], watch=False)
while not finder.scan_progress.is_warmup_complete: time.sleep(0.05)
print(flush=True)
for line in sys.stdin:
    began = time.perf_counter()
    finder.grep(json.loads(line), mode="plain", smart_case=False, page_limit=200, max_file_size=1 << 30)
    print((time.perf_counter() - began) * 1000, flush=True)
`;

async function ripgrep(root, ...args) {
  let output;
  const run = () => spawnSync(join(peers, "bin/rg"), ["--hidden", "-g", "!.git", ...args, "."], { cwd: root, encoding: "utf8", maxBuffer: 1 << 30 });
  const ms = await timed(() => (output = run().stdout));
  return { ms, lines: output.split("\n").slice(0, -1) };
}

function repository(fill) {
  const root = newFolder();
  fill(root);
  execFileSync("git", ["init", "-q", root]);
  execFileSync("sync");
  return root;
}

function unpackLinux(folder) {
  execFileSync("cp", ["-a", `${peers}/linux/.`, folder]);
  // Debian's closing block ignores everything.
  writeFileSync(join(folder, ".gitignore"), readFileSync(join(folder, ".gitignore"), "utf8").split(/^#\n# Debian packaging/m)[0]);
}

const kinds = {
  literal: (word) => ({ pattern: word }),
  "any case": (word) => ({ pattern: word.toLowerCase(), ignore_case: true }),
  regex: (word) => ({ pattern: `\\b${word.slice(0, -6)}\\w+${word.slice(-4)}\\b` }),
  alternation: (word, other) => ({ pattern: `${word}|${other}` }),
};

/** Queries with at most `most` hits, each with ripgrep's time and hits. */
async function* selectiveQueries(root, files, count, most) {
  const word = () => pick(readFileSync(join(root, pick(files)), "latin1").match(/\b[A-Za-z_]\w{9,39}\b/g) ?? []) ?? word();
  for (let made = 0; made < count; ) {
    const kind = made % 2 === 0 ? "literal" : Object.keys(kinds)[1 + ((made >> 1) % 3)];
    const query = kinds[kind](word(), word());
    const { ms, lines } = await ripgrep(root, "-n", "-M300", query.ignore_case ? "-i" : "-s", "-e", query.pattern);
    if (lines.length > most) continue;
    made++;
    yield { kind, query, ms, hits: lines.length };
  }
}

function savedIndex(home) {
  const folder = join(home, ".cache/mitten/data/fs");
  const name = existsSync(folder) && readdirSync(folder).find((name) => name.endsWith(".index"));
  return name && join(folder, name);
}

async function* treeRows(tree, root, { targets = false, count = QUERIES, most = 100, withFff = true } = {}) {
  const [home, files] = [newFolder(), (await ripgrep(root, "--files")).lines];
  const row = (name, unit, values, wanted) => ({ name: `${tree}: ${name}`, unit, values, targets: targets ? wanted : {} });
  const absent = () => `absent_${Math.random().toString(36).slice(2)}`;
  const begin = async () => {
    const server = await start("mitten", root, home);
    await server.do("read", files.find((path) => /\.(md|json|toml|c)$/.test(path)));
    return [server, (args) => server.do("call", "search", args)];
  };
  await ripgrep(root, absent());
  let [server, search] = await begin();
  const scan = (await ripgrep(root, absent())).ms;
  yield row(`the first search, of ${files.length} files`, "ms", { mitten: await timed(() => search({ pattern: absent() })), ripgrep: scan }, { ripgrep: 0.5 });
  const building = await timed(async () => {
    while (!savedIndex(home)) await sleep(20);
  });
  yield row("building the index", "ms", { mitten: building });
  yield row("its size", "MB", { mitten: statSync(savedIndex(home)).size / 2 ** 20 });

  const fff = withFff && spawn(join(peers, "python/bin/python"), ["-c", FFF, root], { env: { HOME: newFolder() }, stdio: ["pipe", "pipe", "inherit"] });
  const answers = fff && createInterface(fff.stdout);
  if (fff) await once(answers, "line");
  const samples = [];
  for await (const { kind, query, ms, hits } of selectiveQueries(root, files, count, most)) {
    let text;
    const sample = { kind, ripgrep: ms, mitten: await timed(async () => (text = await search(query))) };
    // Hidden files, and binary ones, may make a difference elsewhere.
    if (targets) assert(text.includes("Stopped") || (text.match(/^\d+:/gm) ?? []).length === hits, `${query.pattern}: ${hits} hits\n${text}`);
    if (fff && kind === "literal") {
      fff.stdin.write(`${JSON.stringify(query.pattern)}\n`);
      sample.fff = Number((await once(answers, "line"))[0]);
    }
    samples.push(sample);
  }
  const over = (figure, some, names) => Object.fromEntries(names.map((name) => [name, figure(some.map((sample) => sample[name]))]));
  yield row("a selective query, the median", "ms", over(median, samples, ["mitten", "ripgrep"]), { ripgrep: 50 });
  yield row("the worst", "ms", over((all) => Math.max(...all), samples, ["mitten", "ripgrep"]));
  for (const kind of Object.keys(kinds)) {
    const names = ["mitten", "ripgrep", ...(fff && kind === "literal" ? ["fff"] : [])];
    yield row(`of those, ${kind}`, "ms", over(median, samples.filter((sample) => sample.kind === kind), names), { fff: 3 });
  }
  if (fff) fff.kill();

  const afterEdits = [];
  for (let round = 0; round < 11; round++) {
    const pattern = absent();
    appendFileSync(join(root, pick(files.filter((path) => /\.(c|js|rs)$/.test(path)))), `\n// ${pattern}\n`);
    afterEdits.push(await timed(async () => assert.match(await search({ pattern }), /1 hit in 1 file/)));
  }
  yield row("a search right after an edit", "ms", { mitten: median(afterEdits) });
  for (const pattern of [String.raw`\w{5}\s+\w{5}\s+\w{5}\s+\w{5}\s+\w{5}\s+\w{5}\s+\w{5}`, String.raw`[A-Z]{3}\d{7}[a-z]`]) {
    const values = { mitten: await timed(() => search({ pattern, output: "count" })), ripgrep: (await ripgrep(root, "-c", pattern)).ms };
    yield row(`no index helps, ${pattern.slice(0, 20)}`, "ms", values, { ripgrep: 1 / 1.5 });
  }
  yield row("list_files with a glob", "ms", { mitten: await timed(() => server.do("call", "list_files", { glob: "**/index*.*" })) });
  yield row("the server's peak memory", "MB", { mitten: server.memoryMb("VmHWM"), limit: 200 }, { limit: 1 });
  await server.stop();
  [server, search] = await begin();
  yield row("the first search after a restart", "ms", { mitten: await timed(() => search({ pattern: absent() })) });
  await server.stop();
}

export const linuxSearchRows = () => treeRows("Linux", repository(unpackLinux), { targets: true });

export async function* otherSearchRows() {
  const packages = [join(peers, "node_modules"), join(import.meta.dirname, "../node_modules")];
  yield* treeRows("JavaScript", repository((root) => packages.forEach((folder, at) => execFileSync("cp", ["-a", folder, join(root, `${at}`)]))));
  yield* treeRows("This repository", repository((root) => execFileSync("git", ["clone", "-q", join(import.meta.dirname, "../.."), root])));
}

export function tenfoldSearchRows() {
  const root = repository((root) => Array.from({ length: 10 }, (_, at) => unpackLinux(join(root, `${at}`))));
  return treeRows("Ten Linux trees", root, { count: 8, most: 1000, withFff: false });
}

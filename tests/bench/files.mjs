// Starting, reading and editing. `targets` holds how many times better than each peer mitten should be.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { sideBySide, timed } from "./measure.mjs";
import { homeWithPlugins, newFolder, start } from "./servers.mjs";

function sourceFile(workspace, name, bytes) {
  let text = "const version = 0;\n";
  for (let line = 1; text.length < bytes; line++) text += `export const item${line} = lookup("key ${line}", ${line * 7919});\n`;
  const path = join(workspace, name);
  writeFileSync(path, text);
  return { path, lastLine: text.trimEnd().split("\n").at(-1) };
}

export async function* startRows() {
  const workspace = newFolder();
  const startMs = async (name, home) => {
    const server = await start(name, workspace, home);
    await server.stop();
    return server.startMs;
  };
  const names = ["mitten", "official", "native"];
  const warm = await sideBySide(names, { rounds: 21 }, startMs);
  yield { name: "Start to full tool list", unit: "ms", values: warm, targets: { official: 20 } };
  const first = await sideBySide(names, { rounds: 7 }, (name) => startMs(name, newFolder()));
  yield { name: "The same, first start ever", unit: "ms", values: first, targets: { official: 1 } };
}

export async function* manyPluginsRows() {
  const workspace = newFolder();
  const homes = { mitten: homeWithPlugins(100), none: newFolder(), official: newFolder() };
  const measure = (figure) =>
    sideBySide(Object.keys(homes), { rounds: 21 }, async (name) => {
      const server = await start(name === "none" ? "mitten" : name, workspace, homes[name]);
      const value = figure(server);
      await server.stop();
      return value;
    });
  yield { name: "Start with 100 plugins", unit: "ms", values: await measure((it) => it.startMs), targets: { official: 10 } };
  yield { name: "Memory with 100 plugins, none in use", unit: "MB", values: await measure((it) => it.memoryMb()) };
}

export async function* readAndEditRows() {
  const workspace = newFolder();
  const readers = ["mitten", "official", "native"];
  const running = {};
  for (const name of [...readers, "commander"]) running[name] = await start(name, workspace);
  const read = async (name, file) => assert((await running[name].do("read", file.path)).includes(file.lastLine));
  const reads = (file) => sideBySide(readers, { rounds: 20, burst: 200 }, (name) => timed(() => read(name, file)));

  const small = sourceFile(workspace, "small.js", 2000);
  yield { name: "Read 2 KB", unit: "ms", values: await reads(small), targets: { official: 3, native: 1 } };

  const perSecond = await sideBySide(readers, { rounds: 9 }, async (name) => {
    const reader = async () => {
      for (let count = 0; count < 250; count++) await read(name, small);
    };
    return (16 * 250 * 1000) / (await timed(() => Promise.all(Array.from({ length: 16 }, reader))));
  });
  yield { name: "Reads per second, 16 in flight", unit: "/s", values: perSecond, targets: { native: 2 }, more: true };

  const edits = (bytes, burst) => {
    const files = Object.fromEntries(Object.keys(running).map((name) => [name, { ...sourceFile(workspace, `${name}.js`, bytes), version: 0 }]));
    return sideBySide(Object.keys(running), { rounds: 10, burst }, async (name) => {
      const file = files[name];
      const [before, after] = [file.version, ++file.version].map((version) => `version = ${version};`);
      const ms = await timed(() => running[name].do("edit", file.path, before, after));
      assert(readFileSync(file.path, "utf8").includes(after));
      return ms;
    });
  };
  yield { name: "Edit 2 KB", unit: "ms", values: await edits(2000, 30), targets: { commander: 10 } };

  const memory = Object.fromEntries(readers.map((name) => [name, running[name].memoryMb()]));
  yield { name: "Memory after those", unit: "MB", values: memory, targets: { official: 2 } };

  yield { name: "Read 13 KB", unit: "ms", values: await reads(sourceFile(workspace, "medium.js", 13_000)) };
  yield { name: "Edit 200 KB", unit: "ms", values: await edits(200_000, 3) };
  yield { name: "Edit 2 MB", unit: "ms", values: await edits(2_000_000, 1) };
  for (const server of Object.values(running)) await server.stop();
}

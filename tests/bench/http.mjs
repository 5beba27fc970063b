// Reads over HTTP, against the same over stdio.
import assert from "node:assert/strict";
import { setMaxListeners } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { median, sideBySide, timed } from "./measure.mjs";
import { newFolder, start, startHttp } from "./servers.mjs";

// fetch leaves a listener on the client's signal for each request, until it is collected.
setMaxListeners(0);

const CLIENTS = 256;
const content = (number) => `file ${number}\n${"export const item = lookup(key);\n".repeat(60)}`;

export async function* httpRows() {
  const workspace = newFolder();
  for (let number = 0; number < CLIENTS; number++) writeFileSync(join(workspace, `${number}.js`), content(number));
  const read = async (client, number) => assert((await client.do("read", `${number}.js`)).includes(`\tfile ${number}\n`));
  const server = await startHttp(workspace);
  for (const [name, lean] of [["Read 2 KB over HTTP, with the client's usual fetch", false], ["The same, with node:http in its place", true]]) {
    const running = { mitten: await server.connect({ lean }), stdio: await start("mitten", workspace) };
    const values = await sideBySide(Object.keys(running), { rounds: 20, burst: 200 }, (name) => timed(() => read(running[name], 0)));
    yield { name, unit: "ms", values, targets: { stdio: 1 / 3 } };
    for (const client of Object.values(running)) await client.stop();
  }

  const clients = await Promise.all(Array.from({ length: CLIENTS }, (_, number) => server.connect({ token: `t${number % 16}` })));
  const times = [];
  const work = async (client, number) => {
    for (let count = 0; count < 100; count++) times.push(await timed(() => read(client, number)));
  };
  const ms = await timed(() => Promise.all(clients.map(work)));
  yield { name: `Reads per second, ${CLIENTS} clients on 16 tokens, each reply checked`, unit: "/s", values: { mitten: (times.length * 1000) / ms } };
  yield { name: "  one of those reads", unit: "ms", values: { mitten: median(times) } };
  yield { name: "  the server's peak memory", unit: "MB", values: { mitten: server.memoryMb("VmHWM"), limit: 150 }, targets: { limit: 1 } };
  for (const client of clients) await client.stop();
  server.stop();
}

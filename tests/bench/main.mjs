// Prints each row: mitten's figure, and each peer's with how many times better mitten is.
import { availableParallelism, cpus } from "node:os";
import * as commands from "./commands.mjs";
import * as files from "./files.mjs";
import * as http from "./http.mjs";
import * as search from "./search.mjs";
import * as tasks from "./tasks.mjs";

const wanted = process.argv.slice(2);
const figure = (value, unit) => `${Number(value.toPrecision(3)).toLocaleString("en")} ${unit}`;

console.log(`${availableParallelism()} cores of ${cpus()[0].model}, Node.js ${process.version}`);
for (const [group, rows] of Object.entries({ ...files, ...commands, ...tasks, ...http, ...search })) {
  if (wanted.length > 0 && !wanted.some((word) => group.toLowerCase().includes(word))) continue;
  for await (const { name, unit, values, targets = {}, more = false } of rows()) {
    const { mitten, ...peers } = values;
    console.log(`\n${name}: ${figure(mitten, unit)}`);
    for (const [peer, value] of Object.entries(peers)) {
      const ratio = more ? mitten / value : value / mitten;
      const verdict = peer in targets ? `  target ${Number(targets[peer].toFixed(2))}x: ${ratio >= targets[peer] ? "met" : "MISSED"}` : "";
      console.log(`  ${peer.padEnd(10)} ${figure(value, unit).padStart(12)} ${ratio.toFixed(2).padStart(7)}x${verdict}`);
    }
  }
}

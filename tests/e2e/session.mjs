// A session of the official TypeScript client with the mitten named on the command line.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "session", version: "1" });
await client.connect(new StdioClientTransport({ command: process.argv[2], args: ["stdio"], env: process.env }));

async function call(name, args) {
  const { isError, content } = await client.callTool({ name, arguments: args });
  assert(!isError, content[0].text);
  return content[0].text;
}

const original = readFileSync("Cargo.toml", "utf8");
assert((await client.listTools()).tools.some((tool) => tool.name === "edit_file"));
assert.match(await call("list_files", { glob: "*.toml" }), /^host\/Cargo\.toml$/m);
assert.match(await call("search", { pattern: "^resolver" }), /^Cargo\.toml\n2:resolver/);
const [, sha256] = (await call("read_file", { path: "Cargo.toml" })).match(/sha256:(\w+)/);
await call("edit_file", { path: "Cargo.toml", old_text: "resolver", new_text: "solver", expected_sha256: sha256 });
assert.equal(readFileSync("Cargo.toml", "utf8"), original.replace("resolver", "solver"));
await call("checkpoint", { action: "rewind" });
assert.equal(readFileSync("Cargo.toml", "utf8"), original);
await client.close();

// Runs MCP's conformance suite against a mitten. The suite sends no token, so a proxy on loopback adds it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { join } from "node:path";

const [port, token, revision] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const forwarded = request({ host: "127.0.0.1", port, path: incoming.url, method: incoming.method, headers }, (answer) => {
    outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(outgoing);
  });
  outgoing.on("close", () => forwarded.destroy());
  incoming.pipe(forwarded.on("error", () => outgoing.destroy()));
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
const suite = join(import.meta.dirname, "../node_modules/@modelcontextprotocol/conformance/dist/index.js");
const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
const [code] = await once(spawn(process.execPath, [suite, "server", "--url", url, "--requirements", revision], { stdio: "inherit" }), "exit");
process.exit(code);

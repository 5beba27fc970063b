// Runs the real opencode with a printed configuration, against a scripted model on loopback that edits one file.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";

const [printed, path] = process.argv.slice(2);
const model = createServer(async (request, response) => {
  const { tools = [], messages } = await json(request);
  const edits = tools.some((tool) => tool.function.name === "mitten_edit_file") && !messages.some(({ role }) => role === "tool");
  const call = { name: "mitten_edit_file", arguments: JSON.stringify({ path, old_text: "before", new_text: "after" }) };
  const delta = edits ? { tool_calls: [{ index: 0, id: "call", type: "function", function: call }] } : { content: "Done." };
  const chunks = [{ delta: { role: "assistant", ...delta } }, { delta: {}, finish_reason: edits ? "tool_calls" : "stop" }];
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(chunks.map((choice) => `data: ${JSON.stringify({ id: "reply", choices: [{ index: 0, ...choice }] })}\n\n`).join("") + "data: [DONE]\n\n");
});
await once(model.listen(0, "127.0.0.1"), "listening");

const scripted = { npm: "@ai-sdk/openai-compatible", options: { baseURL: `http://127.0.0.1:${model.address().port}/v1` }, models: { model: {} } };
const offline = ["DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "DISABLE_LSP_DOWNLOAD", "PURE"];
const env = {
  ...process.env,
  ...Object.fromEntries(offline.map((name) => [`OPENCODE_${name}`, "1"])),
  npm_config_offline: "true",
  OPENCODE_CONFIG_CONTENT: JSON.stringify({ ...JSON.parse(printed), provider: { scripted }, model: "scripted/model" }),
};
const opencode = join(import.meta.dirname, `../node_modules/opencode-${process.platform}-${process.arch}/bin/opencode`);
const [code] = await once(spawn(opencode, ["run", "Edit it."], { env, stdio: ["ignore", "inherit", "inherit"], timeout: 240_000 }), "exit");
process.exit(code ?? 1);

// How to start each server, and how each spells the same work. All go through one client.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const target = join(import.meta.dirname, "../../target");
const npm = (name) => join(target, "peers/node_modules", name, "dist/index.js");

// Not the system's temporary folder, which may be in memory and make every flush free.
const scratch = mkdtempSync(join(target, "bench-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));
export const newFolder = () => mkdtempSync(join(scratch, "folder-"));

const officialTools = {
  read: (path) => ["read_text_file", { path }],
  edit: (path, oldText, newText) => ["edit_file", { path, edits: [{ oldText, newText }] }],
};

export const servers = {
  mitten: {
    command: (workspace) => [join(target, "release/mitten"), "stdio", "--workspace", workspace],
    read: (path) => ["read_file", { path }],
    edit: (path, old_text, new_text) => ["edit_file", { path, old_text, new_text }],
    run: (command) => ["run", { command }],
    call: (tool, args) => [tool, args],
    jobs: () => ["process", { action: "list" }],
  },
  official: {
    command: (workspace) => [process.execPath, npm("@modelcontextprotocol/server-filesystem"), workspace],
    ...officialTools,
  },
  native: {
    command: (workspace) => [join(target, "peers/bin/rust-mcp-filesystem"), "--allow-write", workspace],
    ...officialTools,
  },
  commander: {
    command: () => [process.execPath, npm("@wonderwhy-er/desktop-commander"), "--no-onboarding"],
    // These keep it off the network. Without a Chrome in its cache it would download one.
    env: { DESKTOP_COMMANDER_DISABLE_TELEMETRY: "1", DC_FLAG_URL: 'data:application/json,{"flags":{}}' },
    prepare(home) {
      const folder = join(home, ".claude-server-commander/puppeteer-cache/chrome/linux-1/chrome-linux64");
      mkdirSync(folder, { recursive: true });
      writeFileSync(join(folder, "chrome"), "");
    },
    edit: (file_path, old_string, new_string) => ["edit_block", { file_path, old_string, new_string }],
    run: (command) => ["start_process", { command, timeout_ms: 10_000 }],
  },
};

/** A home with that many granted plugins, each with its own name and digest. */
export function homeWithPlugins(count) {
  const home = newFolder();
  const folder = join(home, ".local/share/mitten/plugins");
  const component = readFileSync(join(target, "wasm32-wasip2/plugin/example_words.wasm"));
  mkdirSync(folder, { recursive: true });
  for (let number = 0; number < count; number++) {
    const name = `words${number}`;
    const customSection = Buffer.from([0, 3, 1, 120, number]);
    writeFileSync(join(folder, `${name}.wasm`), Buffer.concat([component, customSection]));
    writeFileSync(join(folder, `${name}.toml`), `name = "${name}"\ncapabilities.workspace = { access = "read", why = "" }`);
    execFileSync(join(target, "release/mitten"), ["plugin", "grant", name, "--yes"], { env: { HOME: home } });
  }
  return home;
}

const homes = {};

/** Starts a server and lists its tools. Unless `home` is given, it has the one it had before. */
export async function start(name, workspace, home = (homes[name] ??= newFolder())) {
  const server = servers[name];
  server.prepare?.(home);
  const [command, ...args] = server.command(workspace);
  // Desktop Commander runs `python3 --version` on every call, which a version manager's shim would slow tenfold.
  const env = { PATH: "/usr/bin:/bin", HOME: home, ...server.env };
  const transport = new StdioClientTransport({ command, args, env, cwd: workspace, stderr: "ignore" });
  return { ...(await connect(name, transport)), memoryMb: (field) => memoryMb(transport.pid, field) };
}

const memoryMb = (pid, field = "VmRSS") => readFileSync(`/proc/${pid}/status`, "utf8").match(new RegExp(`${field}:\\s*(\\d+)`))[1] / 1024;

/** As much of fetch as a reply in JSON needs. Node's own costs more than the server does. */
const leanFetch = (url, init) =>
  init.method !== "POST"
    ? fetch(url, init)
    : new Promise((resolve, reject) => {
        const read = (answer) => {
          let text = "";
          const [status, headers] = [answer.statusCode, { get: (name) => answer.headers[name] ?? null }];
          answer.setEncoding("utf8").on("data", (more) => (text += more));
          answer.on("end", () => resolve({ ok: status < 300, status, headers, json: async () => JSON.parse(text), text: async () => text }));
        };
        request(url, { method: "POST", headers: Object.fromEntries(init.headers) }, read).on("error", reject).end(init.body);
      });

export async function startHttp(workspace) {
  const [mitten, env, tokens] = [join(target, "release/mitten"), { PATH: "/usr/bin:/bin", HOME: newFolder() }, {}];
  const token = (name) => (tokens[name] ??= execFileSync(mitten, ["token", "create", name], { env, encoding: "utf8" }).trim());
  token("bench");
  const child = spawn(mitten, ["http", "--listen", "127.0.0.1:0"], { env, cwd: workspace });
  const url = new URL(`${(await once(child.stdout, "data"))[0]}`.split(" ")[1]);
  return {
    connect: ({ token: name = "bench", lean = false }) => {
      const options = { requestInit: { headers: { authorization: `Bearer ${token(name)}` } }, fetch: lean ? leanFetch : undefined };
      return connect("mitten", new StreamableHTTPClientTransport(url, options));
    },
    memoryMb: (field) => memoryMb(child.pid, field),
    stop: () => child.kill(),
  };
}

async function connect(name, transport) {
  const client = new Client({ name: "bench", version: "1" });
  const began = performance.now();
  await client.connect(transport);
  await client.listTools();
  return {
    startMs: performance.now() - began,
    /** Does one kind of work, and returns the result's text. */
    async do(work, ...inputs) {
      const [tool, args] = servers[name][work](...inputs);
      const { isError, content } = await client.callTool({ name: tool, arguments: args });
      assert(!isError, `${name}: ${content[0].text}`);
      return content[0].text;
    },
    stop: () => client.close(),
  };
}

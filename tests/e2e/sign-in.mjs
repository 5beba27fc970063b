// The official TypeScript client signs in by OAuth, edits a file, and refreshes. This also plays the browser and the user.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [mitten, url] = process.argv.slice(2);
const kept = {};
const authProvider = {
  redirectUrl: "http://127.0.0.1:1/back",
  clientMetadata: { client_name: "sign-in", redirect_uris: ["http://127.0.0.1:1/back"] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => (kept.verifier = verifier),
  async redirectToAuthorization(address) {
    const page = await fetch(address);
    execFileSync(mitten, ["approve", (await page.text()).match(/mitten approve (\w+)/)[1], "--yes"]);
    const back = await fetch(page.url, { redirect: "manual" });
    kept.code = new URL(back.headers.get("location")).searchParams.get("code");
  },
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "sign-in", version: "1" });

const refused = transport();
await assert.rejects(newClient().connect(refused), UnauthorizedError);
await refused.finishAuth(kept.code);
const client = newClient();
await client.connect(transport());
const first = kept.tokens.refresh_token;
kept.tokens.access_token = "expired";
const { isError, content } = await client.callTool({ name: "edit_file", arguments: { path: "a", old_text: "before", new_text: "after" } });
assert(!isError, content[0].text);
assert.notEqual(kept.tokens.refresh_token, first);
await client.close();

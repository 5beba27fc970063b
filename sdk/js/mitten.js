// Write a mitten plugin in JavaScript. With the `http` capability, `fetch` works.

/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} description What the model reads.
 * @property {Record<string, { optional?: boolean } & Record<string, unknown>>} [parameters] A JSON schema for each.
 * @property {boolean} [readOnly]
 * @property {boolean} [openWorld]
 * @property {(args: any) => unknown} run May be async. Anything but a string is returned as JSON.
 */

/** @type {Map<string, Tool>} */
const tools = new Map();

/**
 * The interfaces that the manifest declares, such as `workspace` and `changes`, for use inside a
 * tool. The files in `.mitten/wit/deps` describe them.
 * @type {Record<string, any>}
 */
export const interfaces = {};

/** A failure that the model is shown as it is, with no stack. */
export class ToolError extends Error {}

/** @param {Tool} definition */
export function tool(definition) {
  tools.set(definition.name, definition);
}

/**
 * A workspace file as UTF-8 text. Needs the `workspace` capability.
 * @param {string} path
 * @returns {string}
 */
export function readText(path) {
  if (!interfaces.workspace) throw new Error("plugin.toml does not declare the workspace capability");
  const decoder = new TextDecoder();
  let text = "";
  for (let offset = 0, piece; (piece = interfaces.workspace.read(path, BigInt(offset), 16 << 20)).length > 0; offset += piece.length) {
    text += decoder.decode(piece, { stream: true });
  }
  return text + decoder.decode();
}

/** @returns {any} The `[plugins.NAME]` table of the user's settings. */
export const settings = () => JSON.parse(interfaces.host.settings());

/** @type {(text: string, isError: boolean) => object} */
const output = (text, isError) => ({ content: [{ tag: "text", val: text }], isError });

/** @type {(stack: string) => string[]} The author's own frames, by the lines of the author's files. */
function framesOf(stack) {
  const origins = Reflect.get(globalThis, "mittenOrigins") ?? [];
  const frames = [...stack.matchAll(/^(.*)@.*entry\.js:(\d+):\d+$/gm)].map(([, name, line]) => `  at ${name} (${origins[Number(line) - 1]})`);
  return frames.filter((frame) => !frame.includes("(mitten.js:"));
}

/** What the component exports. */
export const handler = {
  /** @type {(name: string, args: string) => Promise<object>} */
  async call(name, args) {
    try {
      const result = await tools.get(name)?.run(JSON.parse(args));
      return output(typeof result === "string" ? result : JSON.stringify(result ?? null), false);
    } catch (/** @type {any} */ error) {
      // The host's refusals come wrapped, and are ready to show.
      const plain = error instanceof ToolError ? error.message : error?.payload?.message;
      return output(plain ?? [String(error), ...framesOf(error?.stack ?? "")].join("\n"), true);
    }
  },

  /** @returns {string} */
  catalogue() {
    const describe = (/** @type {Tool} */ { name, description, parameters = {}, readOnly = false, openWorld = false }) => ({
      name,
      description,
      inputSchema: { type: "object", properties: parameters, required: Object.keys(parameters).filter((key) => !parameters[key].optional) },
      annotations: { readOnlyHint: readOnly, openWorldHint: openWorld },
    });
    return JSON.stringify([...tools.values()].map(describe));
  },
};

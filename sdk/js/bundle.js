// Settings for the bundler. The engine takes one module, so each of its lines is given its origin, for stacks.
import { SourceMap } from "node:module";
import { basename } from "node:path";

/** @param {{ code: string, map?: object }} chunk */
function recordOrigins(chunk) {
  if (!chunk.map) return;
  const map = new SourceMap(JSON.parse(String(chunk.map)));
  const origins = chunk.code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length);
    return "originalSource" in entry ? `${basename(entry.originalSource)}:${entry.originalLine + 1}` : "";
  });
  chunk.code += `\nglobalThis.mittenOrigins = ${JSON.stringify(origins)};\n`;
}

export default {
  external: [/^mitten:/],
  output: { sourcemap: "hidden" },
  plugins: [
    {
      name: "origins",
      /** @type {(options: unknown, bundle: Record<string, any>) => void} */
      generateBundle(_, bundle) {
        Object.values(bundle).forEach(recordOrigins);
        Object.keys(bundle).filter((name) => name.endsWith(".map")).forEach((name) => delete bundle[name]);
      },
    },
  ],
};

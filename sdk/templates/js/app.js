import { tool } from "./.mitten/mitten.js";

tool({
  name: "greet",
  description: "Greet someone.",
  readOnly: true,
  parameters: { name: { type: "string", description: "Who to greet." } },
  run: ({ name }) => `Hello, ${name}!`,
});

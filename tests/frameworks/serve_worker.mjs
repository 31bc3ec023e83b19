// Serves worker.mjs in miniflare until standard input ends. The argument is the folder for its storage.
import { build } from "esbuild";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const { outputFiles } = await build({
  entryPoints: [`${import.meta.dirname}/worker.mjs`],
  bundle: true,
  write: false,
  format: "esm",
  conditions: ["workerd", "worker", "browser"],
  external: ["cloudflare:*", "node:*"],
});
const miniflare = new Miniflare(
  convertV4MiniflareOptions({
    modules: true,
    script: outputFiles[0].text,
    compatibilityDate: "2026-06-01",
    compatibilityFlags: ["nodejs_compat"],
    durableObjects: { AGENT: { className: "Agent", useSQLite: true } },
    resourcePersistencePath: process.argv[2],
    workerLoaders: { LOADER: {} },
    cf: false,
  }),
);
console.log(String(await miniflare.ready));
for await (const _ of process.stdin);
await miniflare.dispose();

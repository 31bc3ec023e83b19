// Serves a Worker in miniflare until standard input ends. The arguments are a folder for its storage, its file, and variables.
import { build } from "esbuild";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const [folder, file, ...variables] = process.argv.slice(2);
const { outputFiles } = await build({
  entryPoints: [file],
  nodePaths: [`${import.meta.dirname}/node_modules`],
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
    resourcePersistencePath: folder,
    bindings: Object.fromEntries(variables.map((name) => [name, process.env[name]])),
    workerLoaders: { LOADER: {} },
    cf: false,
  }),
);
console.log(String(await miniflare.ready));
for await (const _ of process.stdin);
await miniflare.dispose();

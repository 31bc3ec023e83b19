// The Workers binding for Artifacts, over artifacts-server's REST API, with runs and examples besides.
// It needs only `fetch`, so it runs in Node 18+, Deno, Bun and Workers. Copy this one file into your project.
//
//   const ARTIFACTS = connect({ url: "http://127.0.0.1:8418", token, namespace: "demo" });

const CODES = {
  10000: "AUTH_REQUIRED",
  10001: "AUTH_MALFORMED",
  10002: "AUTH_INVALID",
  10003: "AUTH_INSUFFICIENT_SCOPE",
  10100: "INVALID_INPUT",
  10101: "INVALID_REPO_NAME",
  10103: "INVALID_TTL",
  10104: "INVALID_URL",
  10106: "REMOTE_AUTH_REQUIRED",
  10107: "REQUEST_TIMEOUT",
  10200: "NOT_FOUND",
  10201: "ALREADY_EXISTS",
  10202: "NAMESPACE_NOT_EMPTY",
  10400: "INTERNAL_ERROR",
  10401: "UPSTREAM_UNAVAILABLE",
  10402: "MEMORY_LIMIT",
};

export class ArtifactsError extends Error {
  constructor(message, numericCode, options) {
    super(message, options);
    this.name = "ArtifactsError";
    this.numericCode = numericCode;
    this.code = CODES[numericCode] ?? "INTERNAL_ERROR";
  }
}

/** `token` is a string, or a function that gives one for each request. */
export function connect({ url, token, namespace, fetch = globalThis.fetch }) {
  for (const [name, value] of Object.entries({ url, token, namespace })) {
    if (!value) throw new TypeError(`connect() needs a ${name}`);
  }
  const base = `${String(url).replace(/\/+$/, "")}/v1/namespaces/${segment(namespace)}`;

  async function send(method, path, { query = {}, body } = {}) {
    const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
    const search = new URLSearchParams(pairs);
    const secret = typeof token === "function" ? await token() : token;
    const headers = { Authorization: `Bearer ${secret.trim()}`, "Content-Type": "application/json" };
    const request = { method, headers, body: body && JSON.stringify(body, tagged) };
    const response = await fetch(`${base}${path}?${search}`, request).catch((cause) => {
      throw new ArtifactsError(`cannot reach the server at ${url}`, 10401, { cause });
    });
    if (response.ok) return response;
    const error = (await response.json().catch(() => null))?.errors?.[0];
    throw new ArtifactsError(error?.message ?? `unexpected reply (${response.status}) from ${url}`, error?.code ?? 10400);
  }

  const logged = new Set();
  function tell(messages) {
    for (const { message } of messages) {
      if (logged.size >= 1000) logged.clear();
      if (!logged.has(message)) console.warn(`artifacts: ${message}`);
      logged.add(message);
    }
  }

  async function envelope(...request) {
    const reply = await (await send(...request)).json();
    tell(reply.messages ?? []);
    return reply;
  }
  const result = async (...request) => (await envelope(...request)).result;
  const api = { send, envelope, result };

  return {
    async create(name, { description, readOnly, setDefaultBranch } = {}) {
      const body = { name, description, read_only: readOnly, default_branch: setDefaultBranch };
      return camel(await result("POST", "/repos", { body }));
    },

    async get(name) {
      const found = await result("GET", repoPath(name));
      return repoHandle(api, found.name);
    },

    async import({ source, target }) {
      const body = { ...source, description: target.opts?.description, read_only: target.opts?.readOnly };
      return camel(await result("POST", `${repoPath(target.name)}/import`, { body }));
    },

    async list({ limit, cursor } = {}) {
      // Asking by page as well is what brings the total.
      const page = await envelope("GET", "/repos", { query: { limit, cursor, page: 1 } });
      const repos = page.result.map(({ remote, ...fields }) => camel(fields));
      return { repos, total: page.result_info.total_count, cursor: page.result_info.cursor };
    },

    async delete(name) {
      return (await unlessMissing(send("DELETE", repoPath(name)))) !== null;
    },

    /** `record` is a Code Mode execution record. A token that may create the repo does so with its first run. */
    async recordRun(repo, record) {
      return camel(await result("POST", `${repoPath(repo)}/runs`, { body: record }));
    },

    async listRuns({ repo, ...filters } = {}) {
      const page = await envelope("GET", `${repo ? repoPath(repo) : ""}/runs`, { query: runQuery(filters) });
      return { runs: page.result.map(camel), cursor: page.result_info.cursor };
    },

    async runStats({ by, ...filters } = {}) {
      const query = { ...runQuery(filters), by: [by ?? []].flat().join(",") || null };
      return (await result("GET", "/stats", { query })).map(camel);
    },

    /** Yields records that `recordRun` takes, oldest first, as they arrive. */
    async *exportRuns(filters = {}) {
      const response = await send("GET", "/export", { query: runQuery(filters) });
      tell(JSON.parse(response.headers.get("Artifacts-Messages") ?? "[]"));
      let unfinished = "";
      try {
        for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
          const lines = text.split("\n");
          lines[0] = unfinished + lines[0];
          unfinished = lines.pop();
          for (const line of lines) yield JSON.parse(line);
        }
      } catch (cause) {
        throw new ArtifactsError("the export was cut short", 10401, { cause });
      }
    },

    /** `verdict` is "right", "wrong", or null to take it back. */
    async judgeRun(repo, run, verdict, { note } = {}) {
      return camel(await result("PUT", `${repoPath(repo)}/runs/${segment(run)}/verdict`, { body: { verdict, note } }));
    },

    async judgeSession(session, verdict, { repo, note } = {}) {
      return result("PUT", `/sessions/${segment(session)}/verdict`, { query: { repo }, body: { verdict, note } });
    },

    async getRun(repo, run = "HEAD") {
      const found = await unlessMissing(result("GET", `${repoPath(repo)}/runs/${segment(run)}`));
      return found && camel(found);
    },

    async addExample(example) {
      return camel(await result("POST", "/examples", { body: example }));
    },

    async searchExamples({ scope, question, k, excludeTask, minScore, verified }) {
      const body = { scope, question, k, exclude_task: excludeTask, min_score: minScore, verified };
      return (await result("POST", "/examples/search", { body })).map(camel);
    },
  };
}

function repoHandle({ send, envelope, result }, repo) {
  const path = repoPath(repo);

  async function readBytes(route, query) {
    const response = await unlessMissing(send("GET", path + route, { query }));
    return response && new Blob([await response.arrayBuffer()], { type: response.headers.get("Content-Type") });
  }

  async function listTokens() {
    const tokens = [];
    for (let page = 1; ; page++) {
      const reply = await envelope("GET", `${path}/tokens`, { query: { page, per_page: 100 } });
      tokens.push(...reply.result.map(camel));
      if (page >= reply.result_info.total_pages) return { tokens, total: tokens.length };
    }
  }

  const info = async () => camel(await result("GET", path));

  return {
    info,
    listTokens,
    [Symbol.dispose ?? Symbol.for("Symbol.dispose")]() {},

    async createToken(scope, ttl) {
      return camel(await result("POST", "/tokens", { body: { repo, scope, ttl } }));
    },

    async revokeToken(idOrPlaintext) {
      const id = tokenId(idOrPlaintext);
      const isOurs = (await listTokens()).tokens.some((token) => token.id === id);
      return isOurs && (await unlessMissing(send("DELETE", `/tokens/${id}`))) !== null;
    },

    async fork(name, { description, readOnly, defaultBranchOnly } = {}) {
      const body = { name, description, read_only: readOnly, default_branch_only: defaultBranchOnly };
      return camel(await result("POST", `${path}/fork`, { body }));
    },

    log: async (query) => result("GET", `${path}/log`, { query }),
    readCommit: async (hash) => unlessMissing(result("GET", `${path}/commit/${segment(hash)}`)),
    readBlob: async (hash) => readBytes(`/blob/${segment(hash)}`),
    readFile: async ({ ref, path: file }) => readBytes(`/raw/${segment(ref)}/${segment(file)}`),

    async readTree(what) {
      if (typeof what === "string") return unlessMissing(result("GET", `${path}/tree/${segment(what)}`));
      const { maxDepth, ...query } = what ?? {};
      const listing = await unlessMissing(result("GET", `${path}/tree`, { query: { ...query, max_depth: maxDepth } }));
      return listing && { ...listing, cursor: listing.cursor ?? undefined };
    },

    async listRefs(query) {
      const target = `refs/heads/${(await info()).defaultBranch}`;
      const [page, [tip]] = await Promise.all([
        envelope("GET", `${path}/refs`, { query }),
        result("GET", `${path}/refs`, { query: { prefix: target, limit: 1 } }),
      ]);
      const head = { target, hash: tip?.name === target ? tip.hash : null };
      return { head, refs: page.result, cursor: page.result_info.cursor };
    },
  };
}

function runQuery({ failedIn, label, since, until, ...rest }) {
  const time = (value) => (value instanceof Date ? value.toISOString() : value);
  const isByKey = label && typeof label === "object" && !Array.isArray(label);
  const labels = isByKey ? Object.entries(label).map(([key, value]) => `${key}=${value}`) : label;
  return { failed_in: failedIn, ...rest, label: labels, since: time(since), until: time(until) };
}

function segment(text) {
  // A URL would drop these, and so name another route.
  if (["", ".", "..", undefined, null].includes(text)) throw new ArtifactsError(`'${text}' is not a valid name or id`, 10100);
  return encodeURIComponent(text);
}

function repoPath(name) {
  return `/repos/${segment(name)}`;
}

/** One level only: what agents recorded keeps its own keys. */
function camel(fields) {
  const respelled = (key) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [respelled(key), value]));
}

function unlessMissing(request) {
  return request.catch((error) => (error.code === "NOT_FOUND" ? null : Promise.reject(error)));
}

function tokenId(text) {
  try {
    return JSON.parse(atob(text.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"))).jti;
  } catch {
    return text;
  }
}

/** For the values that JSON would empty or refuse. Bytes and big integers get Code Mode's own tags. */
function tagged(key, value) {
  const original = this[key]; // A Buffer has already turned itself into something else.
  if (original instanceof Error) return original.message || String(original);
  if (original instanceof Map || original instanceof Set) return [...original];
  if (typeof original === "bigint") return { __codemode_bigint_v1__: String(original) };
  if (!(original instanceof ArrayBuffer || ArrayBuffer.isView(original))) return value;
  const bytes = new Uint8Array(original.buffer ?? original, original.byteOffset, original.byteLength);
  const kind = original instanceof ArrayBuffer ? "ArrayBuffer" : original instanceof Uint8Array ? "Uint8Array" : "ArrayBufferView";
  return { __codemode_binary_v1__: kind, data: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
}

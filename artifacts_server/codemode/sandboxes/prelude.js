// Runs in each sandbox before its program. The program can tamper with all of this, so the host trusts none of it.
((sendLine) => {
  const AsyncFunction = (async () => {}).constructor;
  const waiting = new Map();
  let calls = 0;
  let consoleRoom = 0;
  // The drive's calls are one transaction, so a program does not end while any is unanswered.
  let awaited = [];
  let ending = null;

  const kindOf = (bytes) =>
    bytes instanceof ArrayBuffer ? "ArrayBuffer" : bytes instanceof Uint8Array ? "Uint8Array" : "ArrayBufferView";

  function tag(_, value) {
    if (typeof value === "bigint") return { __codemode_bigint_v1__: String(value) };
    if (value instanceof Promise) throw new Error("INVALID_ARGUMENTS: that is a promise, so put `await` before it");
    if (value instanceof Map || value instanceof Set) return [...value];
    if (value instanceof Error) return String(value);
    if (!(value instanceof ArrayBuffer || ArrayBuffer.isView(value))) return value;
    const bytes = new Uint8Array(value.buffer ?? value, value.byteOffset, value.byteLength);
    return { __codemode_binary_v1__: kindOf(value), data: bytes.toBase64() };
  }

  function untag(_, value) {
    if (value?.__codemode_bigint_v1__) return BigInt(value.__codemode_bigint_v1__);
    if (!value?.__codemode_binary_v1__) return value;
    const bytes = Uint8Array.fromBase64(value.data);
    return value.__codemode_binary_v1__ === "ArrayBuffer" ? bytes.buffer : bytes;
  }

  const send = (message) => sendLine(JSON.stringify(message, tag));
  const parse = (line) => JSON.parse(line, line.includes("__codemode_") ? untag : undefined);

  function describe(value) {
    try {
      return typeof value === "object" && !(value instanceof Error) ? JSON.stringify(value, tag) : String(value);
    } catch {
      return Object.prototype.toString.call(value);
    }
  }

  function call(connector, method, args) {
    return new Promise((resolve, reject) => {
      send({ call: calls, connector, method, args });
      waiting.set(calls++, { resolve, reject, isAwaited: awaited.includes(connector) });
    });
  }

  /** No method takes an object by position first, so one that comes first has every argument by name. */
  function byName(positional, given) {
    if (!positional.length || given[0]?.constructor === Object) return given[0];
    const endsEarly = given.length <= positional.length && positional[given.length - 1] === "path" && given.at(-1)?.constructor === Object;
    const count = endsEarly ? given.length - 1 : positional.length;
    if (given.length > count + 1 || (given[count] != null && given[count].constructor !== Object))
      throw Object.assign(new Error(`INVALID_ARGUMENTS: after ${positional.join(", ")} comes one object of options`), { code: "INVALID_ARGUMENTS" });
    const args = Object.fromEntries(positional.slice(0, count).map((name, at) => [name, given[at]]));
    if (given[0] instanceof RegExp) Object.assign(args, { [positional[0]]: given[0].source, ignoreCase: given[0].ignoreCase });
    return { ...args, ...given[count] };
  }

  const printer = (prefix) => (...parts) => {
    if (consoleRoom < 0) return;
    const print = (prefix + parts.map(describe).join(" ")).slice(0, consoleRoom + 1);
    consoleRoom -= print.length + 1;
    send({ print });
  };

  function compiles(source) {
    try {
      return new AsyncFunction(source);
    } catch {
      return null;
    }
  }

  /** A script whose last expression counts; with `await` or `return` at its top, an expression or a body. */
  function compile(given) {
    const code = given.replace(/^\s*export default\b/m, "");
    const expression = compiles(`return (${code.replace(/;\s*$/, "")}\n)`);
    // Neither word is allowed in a static block.
    const isScript = !expression && compiles(`(class { static {${code}\n} })`);
    return expression ?? (isScript ? () => (0, eval)(code) : new AsyncFunction(code));
  }

  async function run({ code, connectors, globals, input, consoleCharacters }) {
    consoleRoom = consoleCharacters;
    awaited = globals;
    const [log, warn, error] = ["", "[warn] ", "[error] "].map(printer);
    globalThis.console = { log, info: log, debug: log, table: log, dir: log, warn, error };
    for (const [name, methods] of Object.entries(connectors)) {
      const caller = ([method, positional]) => [method, (...given) => call(name, method, byName(positional, given))];
      const known = Object.fromEntries(Object.entries(methods).map(caller));
      if (globals.includes(name)) Object.assign(globalThis, known);
      // A method that does not exist is the host's to refuse, by name.
      const missing = (method) => (typeof method === "string" && !["then", "toJSON"].includes(method) ? (args) => call(name, method, args) : undefined);
      globalThis[name] = new Proxy(known, { get: (_, method) => known[method] ?? missing(method) });
    }
    globalThis.codemode = {
      search: (query) => call("codemode", "search", { query }),
      describe: (name) => call("codemode", "describe", { name }),
      run: (name, input) => call("codemode", "run", { name, input }),
      step: async (name, work) => call("codemode", "step", { name, value: typeof work === "function" ? await work() : work }),
    };
    globalThis.input = input;
    const value = await compile(code)();
    ending = { done: true, result: typeof value === "function" ? await value(input) : value };
  }

  function fail(thrown) {
    const named = thrown instanceof Error && thrown.name !== "Error" ? `${thrown.name}: ` : "";
    // With no memory left for an error, the engine throws null.
    const message = thrown === null ? "out of memory, or null was thrown" : named + describe(thrown?.message ?? thrown);
    send({ failed: message.slice(0, 10000) });
  }

  const entries = {
    receive(line) {
      const message = parse(line);
      if (message.code !== undefined) return void run(message).catch(fail);
      const { resolve, reject, isAwaited } = waiting.get(message.call);
      waiting.delete(message.call);
      if (message.error === null) return resolve(message.result);
      if (ending && isAwaited) return send({ failed: `${message.error} (in a call that was not awaited)` });
      reject(Object.assign(new Error(message.error), { code: message.error.split(":")[0] }));
    },
    settle() {
      try {
        if (ending && ![...waiting.values()].some((call) => call.isAwaited)) send(ending);
        else if (!waiting.size) send({ failed: "it awaits a promise that nothing will ever settle" });
      } catch (thrown) {
        fail(thrown);
      }
    },
  };
  return (name) => entries[name];
})

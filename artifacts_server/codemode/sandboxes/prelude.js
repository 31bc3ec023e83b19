// Runs in each sandbox before its program. The program can tamper with all of this, so the host trusts none of it.
((sendLine, functionBody, localeSource) => {
  const AsyncFunction = (async () => {}).constructor;
  const waiting = new Map();
  let calls = 0;
  let consoleRoom = 0;
  let ending = null;

  const unhandled = new Map();
  globalThis.onRejected = (promise, reason) => void unhandled.set(promise, reason);
  globalThis.onHandled = (promise) => void unhandled.delete(promise);

  let locale;
  for (const [type, methods] of [
    [String, "localeCompare toLocaleUpperCase toLocaleLowerCase"],
    [Date, "toLocaleString toLocaleDateString toLocaleTimeString"],
    ...[Number, BigInt, Array].map((type) => [type, "toLocaleString"]),
  ]) {
    for (const method of methods.split(" ")) {
      function value(...given) {
        return (locale ??= (0, eval)(localeSource()))[`${type.name}.${method}`].apply(this, given);
      }
      Object.defineProperty(type.prototype, method, { value, writable: true, configurable: true });
    }
  }
  // A tool's long integers arrive as BigInts, and must not make JSON.stringify throw.
  BigInt.prototype.toJSON = function () {
    return JSON.rawJSON(String(this));
  };

  const refusal = (cause) => Object.assign(new Error(`INVALID_ARGUMENTS: ${cause}`), { code: "INVALID_ARGUMENTS" });
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value) && Math.abs(value) <= 2 ** 64;
  /** The numbers beyond 2^53 that came from tools. They go back as they came. */
  const received = new Set();

  /** Throws for what JSON would turn into null or {}. */
  function tag(key, value) {
    if (typeof value === "string") return value;
    const original = this[key];
    if (typeof original === "bigint") return received.has(original) ? value : { __codemode_bigint_v1__: String(original) };
    if (typeof value === "number" && !Number.isFinite(value)) throw refusal(`${value} has no JSON form, so use null or a string`);
    if (typeof value === "function" || typeof value === "symbol") throw refusal(`"${key}" is a ${typeof value}, which cannot leave the sandbox`);
    if (original instanceof Date) throw refusal("that is an invalid date");
    if (typeof value !== "object") return value;
    if (value instanceof Promise) throw refusal("that is a promise, so put `await` before it");
    if (value instanceof Iterator || value?.[Symbol.asyncIterator]) throw refusal("that is an iterator, so put its items into an array");
    if (value instanceof Map || value instanceof Set) return [...value];
    if (value instanceof Error || value instanceof RegExp) return String(value);
    if (!(value instanceof ArrayBuffer || ArrayBuffer.isView(value))) return value;
    if (value.BYTES_PER_ELEMENT > 1 || value instanceof Int8Array) return [...value];
    const kind = value instanceof ArrayBuffer ? "ArrayBuffer" : value instanceof Uint8Array ? "Uint8Array" : "ArrayBufferView";
    return { __codemode_binary_v1__: kind, data: new Uint8Array(value.buffer ?? value, value.byteOffset, value.byteLength).toBase64() };
  }

  function tagArgument(key, value) {
    if (isRounded(value) && !received.has(value)) throw refusal(`${value} may have lost digits, so keep it as a BigInt (123n) or a string`);
    return tag.call(this, key, value);
  }

  function exact(_, value, { source }) {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) received.add((value = /[.e]/i.test(source) ? value : BigInt(source)));
    return value;
  }

  // An id in a file's or a tool's text keeps its digits too.
  const { parse } = JSON;
  JSON.parse = (text, reviver) => parse(text, reviver ?? (/\d{16}/.test(text) ? exact : undefined));

  function untag(key, value, context) {
    if (typeof value === "number") return exact(key, value, context);
    if (value?.__codemode_bigint_v1__ && /^-?\d+$/.test(value.__codemode_bigint_v1__)) return BigInt(value.__codemode_bigint_v1__);
    if (!value?.__codemode_binary_v1__ || typeof value.data !== "string") return value;
    const bytes = Uint8Array.fromBase64(value.data);
    return value.__codemode_binary_v1__ === "ArrayBuffer" ? bytes.buffer : bytes;
  }

  const send = (message, replacer = tag) => sendLine(JSON.stringify(message, replacer));

  function describe(value) {
    function lenient(key, item) {
      try {
        return typeof this[key] === "bigint" ? item : tag.call(this, key, item);
      } catch {
        return String(this[key]);
      }
    }
    try {
      return typeof value === "object" && !(value instanceof Error) ? JSON.stringify(value, lenient) : String(value);
    } catch {
      return Object.prototype.toString.call(value);
    }
  }

  function call(connector, method, args) {
    return new Promise((resolve, reject) => {
      send({ call: calls, connector, method, args }, connector === "codemode" ? tag : tagArgument);
      waiting.set(calls++, { resolve, reject });
    });
  }

  /** No method takes an object by position first, so one that comes first has every argument by name. */
  function byName(positional, given) {
    if (!positional.length || given[0]?.constructor === Object) return given[0];
    const endsEarly = given.length <= positional.length && positional[given.length - 1] === "path" && given.at(-1)?.constructor === Object;
    const count = endsEarly ? given.length - 1 : positional.length;
    if (given.length > count + 1 || (given[count] != null && given[count].constructor !== Object))
      throw refusal(`after ${positional.join(", ")} comes one object of options`);
    const args = Object.fromEntries(positional.slice(0, count).map((name, at) => [name, given[at]]));
    if (given[0] instanceof RegExp) Object.assign(args, { [positional[0]]: given[0].source, ignoreCase: given[0].ignoreCase });
    return { ...args, ...given[count] };
  }

  const printer = (prefix) => (...parts) => {
    if (consoleRoom < 0) return;
    if (typeof parts[0] === "string" && parts.length > 1) {
      const format = parts.shift();
      parts.unshift(format.replace(/%[sdifjoO%]/g, (mark) => (mark === "%%" ? "%" : parts.length ? describe(parts.shift()) : mark)));
    }
    const print = (prefix + parts.map(describe).join(" ")).slice(0, consoleRoom + 1);
    consoleRoom -= print.length + 1;
    send({ print });
  };

  /** Most programs are one expression, which needs no parser. */
  function compile(code) {
    try {
      return new AsyncFunction(`return (${code}\n)`);
    } catch {
      return new AsyncFunction(functionBody(code));
    }
  }

  async function run({ code, connectors, globals, input, consoleCharacters }) {
    consoleRoom = consoleCharacters;
    const [log, warn, error] = ["", "[warn] ", "[error] "].map(printer);
    globalThis.console = { log, info: log, debug: log, table: log, dir: log, trace: log, group: log, warn, error };
    for (const name of ["groupEnd", "time", "timeEnd"]) console[name] = () => {};
    console.assert = (holds, ...parts) => void (holds || warn("Assertion failed", ...parts));
    globalThis.module = { exports: {} };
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
    const exported = globalThis.module?.exports;
    const given = value === undefined && typeof exported === "function" ? exported : value;
    ending = { done: true, result: typeof given === "function" ? await given(input ?? undefined) : given };
  }

  function fail(thrown, note = "") {
    const named = thrown instanceof Error && thrown.name !== "Error" ? `${thrown.name}: ` : "";
    // With no memory left for an error, the engine throws null.
    const message = thrown === null ? "out of memory, or null was thrown" : named + describe(thrown?.message ?? thrown);
    send({ failed: message.slice(0, 10000) + note });
  }

  const entries = {
    receive(line) {
      // The host marks the lines that are worth the slower parse.
      const message = parse(line, line[0] === " " ? untag : undefined);
      if (message.code !== undefined) return void run(message).catch((thrown) => fail(thrown));
      const { resolve, reject } = waiting.get(message.call);
      waiting.delete(message.call);
      if (message.error === null) return resolve(message.result);
      reject(Object.assign(new Error(message.error), { code: message.error.split(":")[0] }));
    },
    settle() {
      try {
        // As in Node, a program goes on for as long as it has calls under way.
        if (waiting.size) return;
        if (unhandled.size) fail(unhandled.values().next().value, " (in a call that was not awaited)");
        else send(ending ?? { failed: "it awaits a promise that nothing will ever settle" });
      } catch (thrown) {
        fail(thrown);
      }
    },
  };
  return (name) => entries[name];
})

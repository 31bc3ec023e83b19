// Uses deploy/artifacts.mjs as a Worker uses env.ARTIFACTS.
import assert from "node:assert/strict";
import { ArtifactsError, connect } from "../../deploy/artifacts.mjs";

const { URL: url, TOKEN: token, NAMESPACE: namespace, SOURCE: source } = process.env;
const ARTIFACTS = connect({ url, token: async () => token, namespace });
const refusal = (code, numericCode) => (error) =>
  error instanceof ArtifactsError && error.code === code && error.numericCode === numericCode;

await assert.rejects(ARTIFACTS.get("agent"), refusal("NOT_FOUND", 10200));
const created = await ARTIFACTS.create("agent", { description: "d", setDefaultBranch: "trunk" });
assert.equal(created.defaultBranch, "trunk");
await assert.rejects(ARTIFACTS.create("agent"), refusal("ALREADY_EXISTS", 10201));
const repo = await ARTIFACTS.get("agent");
assert.deepEqual(await repo.listRefs(), { head: { target: "refs/heads/trunk", hash: null }, refs: [], cursor: undefined });

const minted = await repo.createToken("write", 3600);
assert.ok(Date.parse(minted.expiresAt) > Date.now());
const agent = connect({ url, token: minted.plaintext, namespace });
const result = { snake_case: 2n ** 70n, bytes: Buffer.from([0, 255]), failed: new Error("boom"), map: new Map([[1, 2]]) };
const run = await agent.recordRun("agent", { id: "e1", code: "async () => lamps.wall()", status: "completed", result });
assert.deepEqual((await agent.getRun("agent", run.executionId)).result.result, {
  snake_case: { __codemode_bigint_v1__: "1180591620717411303424" },
  bytes: { __codemode_binary_v1__: "Uint8Array", data: "AP8=" },
  failed: "boom",
  map: [[1, 2]],
});
assert.deepEqual((await agent.listRuns({ repo: "agent" })).runs.map((each) => each.sha), [run.sha]);
await ARTIFACTS.addExample({ repo: "agent", sha: run.sha, scope: "lamps", task: "red", question: "How many are red?" });
const question = { scope: "lamps", question: "How many are blue?" };
assert.equal((await ARTIFACTS.searchExamples(question))[0].code, "async () => lamps.wall()\n");
assert.deepEqual(await ARTIFACTS.searchExamples({ ...question, excludeTask: "red" }), []);

const step = { session: "a/b", model: "m", labels: { version: 2, beta: true }, usage: { input_tokens: 7 }, branch: "runs" };
const log = [{ connector: "stripe", method: "charge", state: "error", error: "declined" }];
const failed = await agent.recordRun("agent", { ...step, id: "e2", status: "error", log, answer: "é".repeat(90_000) });
const filters = { since: new Date(0), failedIn: "stripe", label: { version: 2, beta: true } };
assert.deepEqual((await agent.listRuns(filters)).runs.map((each) => each.failures[0].error), ["declined"]);
assert.equal((await agent.judgeSession("a/b", "right")).runs, 1);
assert.equal((await agent.judgeRun("agent", "e2", "wrong", { note: "no" })).verdictNote, "no");
const stats = await agent.runStats({ by: ["model"], repo: "agent" });
assert.deepEqual(stats.map((row) => [row.key, row.wrong, row.inputTokens]), [[["m"], 1, 7], [[null], 0, 0]]);
const exported = [];
for await (const record of agent.exportRuns(filters)) exported.push(record);
assert.deepEqual(exported.map((each) => [each.sha, each.answer.length, each.verdict]), [[failed.sha, 90_000, "wrong"]]);

const [commit] = await repo.log({ ref: "trunk", limit: 1 });
assert.deepEqual(await repo.readCommit(run.sha), commit);
const entries = await repo.readTree(commit.treeHash);
assert.equal(await (await repo.readBlob(entries[2].hash)).text(), "async () => lamps.wall()\n");
assert.equal((await repo.readFile({ ref: run.sha, path: "run.js" })).type, "text/plain; charset=utf-8");
const missing = "1".repeat(40);
for (const read of [repo.readCommit(missing), repo.readBlob(missing), repo.readTree(missing), repo.readFile({ ref: "trunk", path: "x" })]) {
  assert.equal(await read, null);
}
assert.equal((await repo.listRefs({ prefix: "refs/tags/" })).head.hash, run.sha);

await ARTIFACTS.import({ source: { url: source, depth: 1 }, target: { name: "copy", opts: { readOnly: true } } });
const copy = await ARTIFACTS.get("copy");
assert.equal((await copy.info()).readOnly, true);
const page = await copy.readTree({ ref: "main", recursive: true, limit: 1 });
const rest = await copy.readTree({ ref: "main", recursive: true, cursor: page.cursor });
assert.deepEqual([...page.entries, ...rest.entries].map((each) => each.path), ["a", "a/b c.txt"]);
assert.equal(await (await copy.readFile({ ref: "main", path: "a/b c.txt" })).text(), "hello");

assert.equal((await repo.fork("fork", { description: "f" })).description, "f");
const first = await ARTIFACTS.list({ limit: 2 });
const second = await ARTIFACTS.list({ limit: 2, cursor: first.cursor });
assert.deepEqual([first.total, second.cursor, second.repos[0].name, "remote" in first.repos[0]], [3, undefined, "agent", false]);

assert.equal((await repo.listTokens()).total, 2);
assert.deepEqual([await copy.revokeToken(minted.id), await repo.revokeToken(minted.plaintext), await repo.revokeToken(minted.id)], [false, true, false]);
await assert.rejects(agent.get("agent"), refusal("AUTH_INVALID", 10002));
repo[Symbol.dispose]();
assert.deepEqual([await ARTIFACTS.delete("agent"), await ARTIFACTS.delete("agent")], [true, false]);

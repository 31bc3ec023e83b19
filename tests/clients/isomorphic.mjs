// Pushes to a new repo, then starts cold as a Worker would: list refs, clone one commit, push again.
import fs from "node:fs";
import git from "isomorphic-git";
import http from "isomorphic-git/http/node";
import { connect } from "../../deploy/artifacts.mjs";

const ARTIFACTS = connect({ url: process.env.URL, token: process.env.TOKEN, namespace: process.env.NAMESPACE });
await ARTIFACTS.get("agent").catch((error) => error.code === "NOT_FOUND" && ARTIFACTS.create("agent"));
const handle = await ARTIFACTS.get("agent");
const [{ remote: url }, { plaintext: token }] = [await handle.info(), await handle.createToken("write", 3600)];
const basic = { http, url, onAuth: () => ({ username: "x", password: token.split("?")[0] }) };
const author = { name: "codemode", email: "codemode@codemode-git.local" };

async function commitAndPush(dir, id) {
  const files = { "run.js": `async () => "${id}"\n`, "calls.jsonl": "", "result.json": '{"status": "completed"}\n' };
  for (const [filepath, text] of Object.entries(files)) {
    fs.writeFileSync(`${dir}/${filepath}`, text);
    await git.add({ fs, dir, filepath });
  }
  const message = `Run ${id}\n\nCodemode-Execution: ${id}\nCodemode-Status: completed\n`;
  const sha = await git.commit({ fs, dir, author, message });
  await git.push({ fs, dir, ...basic, ref: "main" });
  return sha;
}

const whileEmpty = await git.listServerRefs({ ...basic, prefix: "refs/heads/main" });
await git.init({ fs, dir: "new", defaultBranch: "main" });
const pushed = [await commitAndPush("new", "first"), await commitAndPush("new", "second")];

const listed = await git.listServerRefs({ ...basic, prefix: "refs/heads/main" });
const listedByV1 = await git.listServerRefs({ ...basic, protocolVersion: 1, symrefs: true });
const headers = { Authorization: `Bearer ${token}` };
await git.clone({ fs, http, url, headers, dir: "cold", depth: 1, singleBranch: true });
const cloned = (await git.log({ fs, dir: "cold" })).map((entry) => entry.oid);
pushed.push(await commitAndPush("cold", "third"));
const stalePush = await commitAndPush("new", "stale").then(() => "accepted", () => "refused");

const shown = await (await handle.readFile({ ref: pushed[0], path: "run.js" })).text();
console.log(JSON.stringify({ shown, whileEmpty, pushed, listed, listedByV1, cloned, stalePush }));

"""A run as a transaction, and what an operator and a token decide."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from artifacts_server.audit import audit
from artifacts_server.codemode.drive.connector import METHODS
from tests.codemode.agents.conftest import TOOLS
from tests.support.agent_host import Agent, Host
from tests.support.mcp_client import over_http, over_stdio, serving_http
from tests.support.server import bearer, error, message, result


def test_changes_land_as_one_linked_commit_per_repo(disk, session, drives):
    ran = disk.fill({"a": "1"}).run(
        "await write(M + '/b', '2'); await rm(M + '/a'); await write(N + '/c', '3')"
    )
    stored = session.call("run_history", run=ran["executionId"])
    assert stored["trailers"]["codemode-commits"] == ", ".join(
        f"{c['repo']}@{c['sha']}" for c in ran["commits"]
    )
    for repo, landed, length in zip((disk.repo, disk.other), ran["commits"], (2, 1), strict=True):
        log = result(repo.get("/log"))
        assert (len(log), log[0]["hash"]) == (length, landed["sha"])
        assert log[0]["message"].endswith(f"\n\nCodemode-Run: agent-mcp@{ran['executionId']}")
    assert session.call("run_history", limit=1)["runs"][0]["sha"] == stored["sha"]
    replayed = drives.server.cli("run", "replay", "drives/agent-mcp", stored["sha"], "--json")
    assert json.loads(replayed.stdout)["matched_calls"] == 3


def test_a_failed_run_changes_nothing(disk):
    refusal = disk.refusal("await write(M + '/a', '1'); console.log('so far'); null.x")
    assert refusal.startswith("CODE_FAILED: TypeError") and "so far" in refusal
    assert disk.refusal("await write(M + '/a', '1'); return 'x'.repeat(1e5)").startswith("LIMIT_EXCEEDED: ")
    refused = disk.refusal(
        "await write(M + '/a', '1'); await write(N + '/.gitmodules', '[submodule \"../x\"]\\n path = x')"
    )
    assert refused.startswith("INVALID_ARGUMENTS: ") and disk.files() == {}


def test_rollback_keeps_later_work_and_never_overwrites_it(disk, session):
    disk.fill([{"path": "d/tool", "content": "1", "mode": "100755"}])
    first = disk.run("await rm(M + '/d/tool'); await write(N + '/new', '2')")["executionId"]
    second = disk.run("await write(M + '/later', '3')")["executionId"]
    session.call("drive_edit", path=f"{disk.path}/later", old="3", new="4")
    assert session.refusal("drive_rollback", executionId=second).startswith("CONFLICT: ")
    assert len(session.call("drive_rollback", executionId=first)["commits"]) == 2
    assert (disk.files(), disk.files(disk.other)) == ({"d/tool": b"1", "later": b"4"}, {})
    assert result(disk.repo.get("/tree", path="d"))["entries"][0]["type"] == "exec"
    stored = session.call("run_history", run=first)
    assert (stored["status"], {call["state"] for call in stored["calls"]}) == ("rolled_back", {"reverted"})
    assert session.refusal("drive_rollback", executionId=first).startswith("CONFLICT: ")


def test_direct_tools(disk, session):
    path = f"{disk.path}/a.txt"
    etag = session.call("drive_write", path=path, content="one")["etag"]
    assert session.call("drive_read", path=path, offset=1) == {"text": "ne", "size": 3, "etag": etag}
    assert session.call("drive_edit", path=path, old="one", new="two", ifMatch=etag)["commits"]
    assert session.refusal("drive_write", path=path, content="", ifMatch=etag).startswith(
        "PRECONDITION_FAILED: "
    )
    assert session.refusal("drive_read").startswith("INVALID_ARGUMENTS: path")
    deep = json.loads("[" * 110 + "]" * 110)
    assert session.refusal("drive_write", path=path, content={"deep": deep}).startswith("TOO_LARGE: ")
    assert disk.files() == {"a.txt": b"two"}


def test_direct_tools_can_be_rolled_back(disk, session):
    path = f"{disk.path}/a.txt"
    written = session.call("drive_write", path=path, content="one" * 500_000 + "!")["executionId"]
    edited = session.call("drive_edit", path=path, old="!", new="?")["executionId"]
    assert session.refusal("drive_rollback", executionId=written).startswith("CONFLICT: ")
    assert session.call("drive_rollback", executionId=edited)["commits"] and disk.files()["a.txt"].endswith(
        b"!"
    )
    assert session.call("drive_rollback", executionId=written)["commits"] and disk.files() == {}
    assert session.call("run_history", run=edited)["status"] == "rolled_back"


def test_a_module_is_written_as_it_is(disk):
    disk.run("await write(`${M}/n.js`, `const n = 1;\nexport default n;\n`)")
    assert disk.files() == {"n.js": b"const n = 1;\nexport default n;\n"}


def test_the_shell_loses_no_bytes(disk):
    disk.run("await write(`${M}/a`, new Uint8Array([120, 233, 10])); await write(`${M}/odd`, '\\ufffd x')")
    before = disk.files()
    for command in ("sed s/x/y/ a > b", "sort a >> a", "cat a | tee b", "v=$(cat a); echo $v > b"):
        assert disk.refusal(f"await sh('{command}', {{cwd: M}})").startswith("NOT_TEXT: ")
    assert disk.refusal("await write(`${M}/b`, (await sh('cat a', {cwd: M})).stdout)").startswith(
        "NOT_TEXT: "
    )
    assert "not UTF-8" in disk.value("sh('cat a', {cwd: M})")["stderr"] and disk.files() == before
    assert "/a is not UTF-8" in disk.value("sh('diff a a', {cwd: M})")["stderr"]
    assert disk.refusal("await write(`${M}/b`, (await grep('x', `${M}/a`))[0].text)").startswith("NOT_TEXT: ")
    disk.run("await sh('cat a a > b; sed -i s/x/y/ odd', {cwd: M})")
    assert disk.files() == before | {"b": before["a"] * 2, "odd": "\ufffd y".encode()}


def test_tools_describe_the_api_and_find_examples(session, drives):
    listed = session.tools()
    description = {tool.name: tool.description for tool in listed.tools}["drive_code"]
    assert (
        "edit(path: string, old: string, replacement: string, options?: { replaceAll?: boolean;"
        in description
    )
    assert [name for name in METHODS if f" {name}(" not in description[:2048]] == []
    drives.repo("teacher").record(example={"scope": "drive", "task": "t", "question": "Rename the invoices"})
    [found] = session.call("example_search", question="Rename the receipts")["examples"]
    assert found["code"] == 'async () => "<answer>"\n' and found["ref"].startswith("teacher@")
    call = {
        "connector": "artifacts",
        "method": "drive_read",
        "result": {"text": "", "size": "3", "etag": None},
    }
    assert [each.path for each in audit({"status": "completed", "log": [call]}, catalog=listed).findings] == [
        "$.size"
    ]


def test_the_operator_turns_code_off_and_caps_runs(namespace, tmp_path):
    namespace.create("open"), namespace.create("vault").commit({"key": "secret"})
    options = ["--no-code", "vau*", "--runs-per-day", 5]
    with (
        over_stdio(namespace, tmp_path, options=options) as one,
        over_stdio(namespace, tmp_path, options=options) as two,
    ):
        assert one.refusal("drive_code", code="read('/VAULT/key')").startswith("PERMISSION_DENIED: ")
        assert one.refusal("drive_sh", command="cat /vault/key").startswith("PERMISSION_DENIED: ")
        assert two.call("drive_sh", command="cat /*/key ../vault/key", cwd="/open")["stdout"] == ""
        assert "/vault/key" not in [each["path"] for each in two.value("find('/')")]
        made = one.run("write('/open/a', '1')")["executionId"]
        assert two.refusal("drive_code", code="1").startswith("QUOTA_EXCEEDED: ")
        assert two.call("drive_rollback", executionId=made)["commits"]
        assert two.call("drive_read", path="/vault/key")["text"] == "secret"


def test_over_http_each_caller_has_its_own_access_and_history(namespace, tmp_path):
    mine, theirs = namespace.create("mine"), namespace.create("theirs")
    theirs.commit({"a": "private"})
    token = mine.mint("append")
    with serving_http(namespace, tmp_path) as url:
        assert httpx.get(url.replace("/mcp", "/healthz")).status_code == 200
        for headers in ({}, bearer("art_v1_wrong")):
            assert httpx.post(url, headers=headers).status_code == 401
        with over_http(url, token) as writer, over_http(url, theirs.mint("read")) as reader:
            assert writer.value("(await mounts()).map((each) => each.name)") == ["mine"]
            assert writer.refusal("drive_code", code="read('/theirs/a')").startswith("PERMISSION_DENIED: ")
            assert writer.call("drive_sh", command="echo hi > /mine/a")["commits"]
            read = reader.run("read('/theirs/a')")
            assert reader.refusal("drive_code", code="rm('/theirs/a')").startswith("PERMISSION_DENIED: ")
            assert reader.refusal("drive_write", path="/theirs/b", content="").startswith(
                "PERMISSION_DENIED: "
            )
            assert reader.call("drive_sh", command="rm /theirs/a")["exitCode"] == 1
            assert writer.refusal("run_history", run=read["executionId"]).startswith("NOT_FOUND: ")
            assert len(writer.call("run_history")["runs"]) == 3
    assert theirs.read("a") == b"private"


@pytest.fixture
def ada(namespace, tmp_path):
    host = Host(namespace.server, tmp_path, namespace.name, [*TOOLS, "--drive"])
    yield Agent(host, "ada")
    host.finish()


def test_a_paused_run_keeps_its_snapshot_and_its_writes(ada, namespace):
    one, two = namespace.create("one"), namespace.create("two")
    for repo in (one, two):
        repo.commit({"n": "1", "other": ""})
    ada.host.start()
    program = (
        "await write('/one/%s', new Uint8Array([255])); await bank.pay({amount: 2}); return [await "
        "read('/two/n'), (await stat('/one/%s')).size]"
    )
    apart, clashing = (ada.run(program % (path, path)) for path in ("mine", "n"))
    commits = [
        {"repo": name, "message": "both", "changes": [{"path": "n", "content": "2"}]}
        for name in ("one", "two")
    ]
    result(namespace.request("POST", "/commits", json={"commits": commits}), 201)
    ada.host.stop()
    ada.host.start()
    assert ada.decide("approve", apart).json()["result"] == ["1", 1]
    assert ada.decide("approve", clashing).json()["error"].startswith("CONFLICT: one: n: ")
    assert (one.read("mine"), one.read("n")) == (b"\xff", b"2")


@pytest.mark.parametrize("reaches_the_server", [True, False])
def test_a_host_killed_while_landing_records_what_happened(ada, namespace, reaches_the_server):
    repo, landing = namespace.create("files"), threading.Event()

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body, is_landing = (
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
                self.path.endswith("/commits"),
            )
            if reaches_the_server or not is_landing:
                reply = httpx.request(
                    self.command,
                    namespace.server.url + self.path,
                    content=body,
                    headers=bearer(ada.host.token),
                )
            if is_landing:
                landing.set()
                return
            self.wfile.write(b"HTTP/1.0 %d OK\r\n\r\n%s" % (reply.status_code, reply.content))

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay, ThreadPoolExecutor() as pool:
        pool.submit(relay.serve_forever)
        try:
            ada.host.settings["url"] = f"http://127.0.0.1:{relay.server_port}"
            reply = ada.host.start().api.post(
                "/ada/execute", content="await write('/files/a', '1'); return 7"
            )
        finally:
            relay.shutdown()
    assert landing.is_set() and reply.status_code == 503 and "may or may not" in reply.text
    ada.host.stop(signal.SIGKILL)
    ada.host.settings["url"] = namespace.server.url
    ada.host.start()
    assert ada.committed() == ["completed" if reaches_the_server else "error"]
    assert len(result(repo.get("/log"))) == reaches_the_server


def test_racing_runs_never_lose_an_update(disk, session):
    disk.fill({"n": "0"})
    code = disk.code(
        "await write(M + '/n', String(Number(await read(M + '/n')) + 1)); await append(N + '/log', 'x')"
    )
    replies = [each.result() for each in [session.start("drive_code", code=code) for _ in range(8)]]
    won = sum(not reply.is_error for reply in replies)
    assert won and all(reply.content[0].text.startswith("CONFLICT: ") for reply in replies if reply.is_error)
    assert (disk.files()["n"], disk.files(disk.other)["log"]) == (b"%d" % won, b"x" * won)


def test_commits_to_several_repos_are_all_or_none(namespace):
    one, two = namespace.create("one"), namespace.create("two")

    def send(second, token=None, **change):
        commits = [
            {"repo": "one", "changes": [{"path": "a", "content": "1"}]},
            {"repo": second, "changes": [{"path": "a", "content": "2", **change}]},
        ]
        return namespace.request(
            "POST", "/commits", token, json={"commits": [{**each, "message": "m"} for each in commits]}
        )

    refused = send("two", expected="1" * 40)
    assert error(refused) == (409, 10201) and message(refused).startswith("two: a: ")
    assert refused.json()["errors"][0]["source"]["pointer"] == "/commits/1/changes/0/expected"
    assert [error(each)[0] for each in (send("two", one.mint()), send("ONE"), send("two", path=".git"))] == [
        403,
        400,
        400,
    ]
    assert result(one.get("/log")) == []
    assert len(result(send("two"), 201)) == 2 and (one.read("a"), two.read("a")) == (b"1", b"2")


def test_a_rollback_leaves_a_file_that_was_added_to_its_folder(disk, session):
    made = disk.run("await write(M + '/new/a', '1')")["executionId"]
    disk.fill({"new/b": "2"})
    session.call("drive_rollback", executionId=made)
    assert disk.files() == {"new/b": b"2"}
    stored = session.call("run_history", run=made)
    assert "agent-mcp" not in disk.value("(await mounts()).map((each) => each.name)")
    audit(stored, catalog=session.tools()).check()

"""Approval, rollback, snippets, history, and the host's routes."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.agent_host import Agent
from tests.support.ports import free_port
from tests.support.server import ROOT, bearer, result, wait_until

PAYING = {
    "js": """async () => {
        const lucky = await codemode.step("lucky", () => Math.random());
        const [held] = await Promise.all([bank.hold({amount: 1}), bank.peek(), test.fail().catch(() => 0)]);
        console.log("paying");
        await bank.pay({amount: 2});
        await bank.pay({amount: 3});
        return lucky;
    }""",
    "python": """
import random
lucky = await codemode.step("lucky", random.random())
await bank.hold(amount=1)
await bank.peek()
try:
    await test.fail()
except Exception:
    print("paying")
await bank.pay(amount=2)
await bank.pay({"amount": 3})
lucky""",
}


@pytest.mark.parametrize("language", ["js", "python"])
def test_approval_across_a_crash(new_host, language):
    agent = Agent(new_host(), "ada")
    paused = agent.run(PAYING[language], language)
    assert paused["pending"] == [
        {
            "executionId": paused["executionId"],
            "seq": 4,
            "connector": "bank",
            "method": "pay",
            "args": {"amount": 2},
        }
    ]
    assert agent.get("commits") == [] and sorted(agent.ledger()) == ["hold 1", "peek"]
    agent.host.stop(signal.SIGKILL)
    options, agent.host.options = agent.host.options, ()
    assert "connector bank" in agent.host.start().api.post("/ada/approve", json=paused).text
    agent.host.stop()
    agent.host.options = options
    agent.host.start()
    assert agent.get("paused") == [paused]
    assert Agent(agent.host, "bob").decide("approve", paused).status_code == 404
    assert agent.decide("approve", paused, seq=4).json()["pending"][0]["args"] == {"amount": 3}
    assert agent.decide("approve", paused, seq=4).status_code == 409
    done = agent.decide("approve", paused).json()
    assert (done["executionId"], done["result"], done["logs"]) == (
        paused["executionId"],
        paused["calls"][0]["result"],
        ["paying"],
    )
    assert [line for line in agent.ledger() if line != "peek"] == ["hold 1", "pay 2", "pay 3"]
    assert agent.decide("approve", paused).status_code == 409
    assert agent.committed() == ["completed"] and b"not for the record" not in agent.repo.read("calls.jsonl")


def test_rejection_and_a_resume_that_goes_another_way(agent):
    paused = agent.run(
        "async () => { try { await bank.pay({amount: 2}) } finally { await bank.hold({amount: 9}) } }"
    )
    rejected = agent.decide("reject", paused).json()
    assert (rejected["error"], rejected["calls"][0]["state"]) == (
        "Action bank.pay rejected by user",
        "reverted",
    )
    varying = agent.decide(
        "approve", agent.run("bank.pay({amount: Math.floor(Math.random() * 1e12)})")
    ).json()
    assert (
        varying["error"].startswith("Replay mismatch at call 0") and varying["calls"][0]["state"] == "error"
    )
    assert agent.ledger() == [] and agent.committed() == ["rejected", "error"]


def test_racing_approvals_pay_once(agent):
    paused = agent.run("bank.pay({amount: 2})")
    with ThreadPoolExecutor(6) as pool:
        assert (
            sorted(pool.map(lambda _: agent.decide("approve", paused).status_code, range(6)))
            == [200] + [409] * 5
        )
    assert agent.ledger() == ["pay 2"]


def test_rollback(new_host):
    agent = Agent(new_host(), "ada")
    done = agent.run(
        "await bank.hold({amount: 1}); await lamps.get({id: 1}); await bank.hold({amount: 2}); return 5"
    )
    (frozen := agent.host.folder / "frozen").touch()
    assert "the bank is shut" in agent.decide("rollback", done).text
    frozen.unlink()
    undone = agent.decide("rollback", done).json()
    assert (undone["result"], [call["state"] for call in undone["calls"]]) == (
        5,
        ["reverted", "applied", "reverted"],
    )
    assert agent.ledger() == ["hold 1", "hold 2", "refund 2", "refund 1"]
    assert (
        agent.decide("rollback", done).status_code
        == agent.decide("rollback", agent.run("1")).status_code
        == 409
    )
    assert agent.committed() == ["completed", "rolled_back", "completed"]


def test_what_a_crash_or_time_leaves_open_is_ended_and_committed(new_host, new_server):
    server = new_server()
    agent = Agent(new_host(on=server), "ada")
    server.stop()
    agent.run("bank.pay({amount: 2})")
    assert agent.value("history.log().then((runs) => runs.length)") == 0
    assert agent.value("history.log()")[0]["sha"] is None
    with ThreadPoolExecutor(1) as pool:
        cut_off = pool.submit(agent.run, "async () => { await bank.hold({amount: 1}); for (;;) {} }")
        wait_until(agent.ledger)
        agent.host.process.kill()
        assert cut_off.exception()
    agent.host.stop(signal.SIGKILL)
    agent.host.settings["approval_seconds"] = 0.5
    agent.host.start()
    server.start()
    wait_until(lambda: len(agent.get("commits")) == 4)
    assert sorted(agent.committed()) == ["completed", "completed", "error", "rejected"]
    runs = {
        run["status"]: result(agent.repo.get(f"/runs/{run['sha']}"))
        for run in result(agent.repo.get("/runs"))
    }
    assert (
        runs["rejected"]["result"]["error"] == "Expired awaiting approval"
        and runs["error"]["calls"][0]["method"] == "hold"
    )


def test_snippets_and_discovery(agent):
    source = agent.run("async (input) => (await lamps.get({id: input?.id ?? 1})).wax")
    agent.decide("snippets", source, name="wax", description="The colour of one lamp").raise_for_status()
    assert [each["name"] for each in agent.get("snippets")] == ["wax"]
    outcome = agent.run(
        'async () => [await codemode.run("wax", {id: 2}), (await codemode.search("colour"))[0].path]'
    )
    assert (outcome["result"], [call["method"] for call in outcome["calls"]]) == (["green", "wax"], ["get"])
    assert agent.value('await codemode.run("wax", {"id": 2})', "python") == "green"
    assert "NOT_FOUND" in Agent(agent.host, "other").run('codemode.run("wax")')["error"]
    agent.committed()
    assert result(agent.repo.get("/runs/HEAD"))["trailers"]["codemode-snippets"] == "wax"
    agent.decide("snippets", agent.run('codemode.run("loop").catch(() => 1)'), name="loop")
    assert "nest more than" in agent.run('codemode.run("loop")')["error"]


def test_declarations_come_from_annotations(agent):
    assert agent.value('codemode.describe("bank.pay")') == (
        "declare const bank: {\n  /** Send money.\n  amount: In cents\n"
        "  A person must approve each call, and the run pauses until then. */\n"
        "  pay(args: { amount: number }): Promise<Record<string, string>>;\n};"
    )
    assert 'status: "flowing" | "warming" | "off"; hoursOn: number } | null>' in agent.value(
        'codemode.describe("lamps")'
    )
    declared = agent.value('await codemode.describe("test")', "python")
    assert "async def reverse(*, data: bytes) -> bytes:" in declared and compile(
        declared, "declarations", "exec"
    )


def test_history(agent):
    first = agent.run("// First\nlamps.get({id: 1})")["executionId"]
    shown = agent.value(f"history.show({{ref: '{first}'}})")
    assert (shown["code"], shown["result"]["status"]) == ("// First\nlamps.get({id: 1})\n", "completed")
    assert json.loads(shown["calls"])["method"] == "get"
    assert agent.value("history.show({ref: 'nope'})") == {"error": 'No run found for "nope".'}
    logged = agent.value("history.log({limit: 3})")
    assert list(logged[2].values())[:4] == [shown["sha"], first, "completed", "First"]


def test_routes_refuse_clearly(agent, host):
    assert httpx.get(f"{host.url}/healthz").status_code == 200
    assert (
        host.api.post("/a/execute", content="1", headers=bearer(host.namespace.server.admin)).status_code
        == 401
    )
    for response, status, cause in [
        (host.api.get("/a/nothing"), 404, "POST /execute"),
        (host.api.get("/a/execute"), 405, ""),
        (host.api.post("/Ada/execute", content="1"), 400, "lower-case"),
        (host.api.post("/a/execute", content=" "), 400, "no code"),
        (host.api.post("/a/execute", content=b"\xff"), 400, "UTF-8"),
        (host.api.post("/a/execute", content="1" * 1_000_001), 413, "limit"),
        (host.api.post("/a/execute?language=ruby", content="1"), 400, "language"),
        (host.api.post("/a/approve", content="{"), 400, "JSON"),
        (agent.post("ask", question="x" * 1001), 400, "question"),
        (agent.post("ask", question="Why?"), 503, "set ARTIFACTS_MODEL_URL and ARTIFACTS_MODEL,"),
    ]:
        assert response.status_code == status and cause in response.text, response.text
    second = host.namespace.server.cli("agents", "serve", "--port=0", "--data", host.folder, check=False)
    assert "another agent host" in second.stderr


def test_mcp_servers_are_connectors(new_host, tmp_path):
    program, port = [sys.executable, str(ROOT / "tests/codemode/agents/mcp_server.py")], free_port()
    servers = {
        "my-stdio": {"command": program[0], "args": program[1:], "requiresApproval": ["add-up"]},
        "web": {"url": f"http://127.0.0.1:{port}/mcp"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    with subprocess.Popen(
        [*program, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as web:
        try:
            assert any("running on" in line for line in web.stderr)
            agent = Agent(new_host(("--mcp", tmp_path / "mcp.json")), "ada")
            assert agent.value("web.add_up({numbers: [1, 2]})") == {"sum": 3}
            assert agent.value("web.explode().catch((error) => error.code)") == "TOOL_ERROR"
            assert "add_up(args: { numbers: Array<number> })" in agent.value("codemode.describe('web')")
            assert agent.decide("approve", agent.run("my_stdio.add_up({numbers: [4]})")).json()["result"] == {
                "sum": 4
            }
        finally:
            web.kill()
    assert agent.run("web.add_up({numbers: []})")["error"].startswith("Code execution failed: TOOL_ERROR")
    [stdio] = [child for child in agent.host.children() if program[1] in child.cmdline()]
    stdio.kill()
    wait_until(lambda: not stdio.is_running())
    assert agent.decide("approve", agent.run("my_stdio.add_up({numbers: [5]})")).json()["result"] == {
        "sum": 5
    }

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from artifacts_server.codemode.demo import CANNED
from tests.support.agent_host import Agent
from tests.support.server import result, wait_until

PYTHON_COUNT = """
# Count the flowing lamps
count, cursor = 0, None
while True:
    page = await lamps.wall(cursor=cursor)
    count += sum(lamp["status"] == "flowing" for lamp in page["lamps"])
    if not (cursor := page["nextCursor"]):
        break
print("counted", count)
count
"""


@pytest.mark.parametrize(
    ("language", "code", "file"),
    [("js", CANNED["ada"], "run.js"), ("python", PYTHON_COUNT, "run.py")],
    ids=["js", "python"],
)
def test_a_run_becomes_a_commit(agent, git, language, code, file):
    outcome = agent.run(code, language)
    assert (outcome["status"], outcome["result"], len(outcome["calls"])) == ("completed", 67, 9)
    assert list(outcome["calls"][1]) == [
        "seq",
        "connector",
        "method",
        "args",
        "result",
        "requiresApproval",
        "state",
        "duration_ms",
    ]
    [row] = agent.post("flush").json()
    copy = git.clone(agent.repo)
    assert (copy("rev-parse", "HEAD"), copy("log", "--format=%s")) == (row["sha"], row["intent"])
    assert (copy.path / file).read_text().strip() == code.strip()
    assert result(agent.repo.get(f"/runs/{outcome['executionId']}"))["calls"] == outcome["calls"]


def test_the_wall_is_codemode_gits(agent):
    count = """async (filter) => {
        let n = 0, page;
        do n += (page = await lamps.wall({...filter, cursor: page?.nextCursor})).lamps.length;
        while (page.nextCursor);
        return n;
    }"""
    filters = (
        '[{status: "warming"}, {status: "off"}, {wax: "red"}, {wax: "red", status: "flowing"}, {row: 3}]'
    )
    assert agent.value(f"Promise.all({filters}.map({count}))") == [22, 11, 15, 10, 10]
    assert agent.value("[await lamps.get({id: 2}), await lamps.get({id: 101})]") == [
        {"id": 2, "row": 1, "col": 2, "wax": "green", "status": "warming", "hoursOn": 37},
        None,
    ]


def test_values_and_the_console(agent):
    outcome = agent.run("""async () => {
        console.log("a", 1, {b: 2}); console.warn("w"); console.error(new Error("e"));
        const reversed = await test.reverse({data: new Uint8Array([1, 255])});
        const day = await test.next_day({given: {day: "2026-12-31"}, schema: "s"});
        return [[...reversed], 2n ** 70n, null, "\\ud800", day];
    }""")
    assert outcome["logs"] == ['a 1 {"b":2}', "[warn] w", "[error] Error: e"]
    assert outcome["result"] == [
        [255, 1],
        {"__codemode_bigint_v1__": str(2**70)},
        None,
        "\ud800",
        {"day": "2027-01-01"},
    ]
    assert "result" not in agent.run("async () => {}") and agent.run("async () => null")["result"] is None
    assert agent.value('[await test.reverse(data=b"ab") == b"ba", {1: (2, {3})}]', "python") == [
        True,
        {"1": [2, [3]]},
    ]
    failed = agent.run('async () => { console.log("before"); throw new Error("boom") }')
    assert (failed["error"], "logs" in failed) == (
        "Code execution failed: boom\n\nConsole output:\nbefore",
        False,
    )
    assert (
        agent.run("x = 1\n1 / 0", "python")["error"]
        == "Code execution failed: ZeroDivisionError: division by zero (line 2)"
    )
    assert agent.committed() == ["completed"] * 4 + ["error"] * 2


def test_a_tools_failure_can_be_caught(agent):
    calls = [
        "test.fail({code: 'NO_FUNDS'})",
        "test.fail()",
        "test.hang()",
        "lamps.get({id: 'x'})",
        "lamps.get(1)",
        "lamps.nothing()",
    ]
    outcome = agent.run(
        f"Promise.all([{', '.join(calls)}].map((call) => call.catch((error) => error.message)))"
    )
    codes = ["NO_FUNDS", "TOOL_ERROR", "TIMEOUT", "INVALID_ARGUMENTS", "INVALID_ARGUMENTS", "UNKNOWN_TOOL"]
    assert [message.split(":")[0] for message in outcome["result"]] == codes
    assert [(call["state"], call["error"]) for call in outcome["calls"]] == [
        ("executing", each) for each in outcome["result"]
    ]
    for odd in ("exhausted", "called_off"):
        assert agent.value(f"test.{odd}().catch((error) => error.code)") == "TOOL_ERROR"
    caught = "try:\n    await test.fail(code='NO_FUNDS')\nexcept Exception as error:\n    return str(error)"
    assert agent.value(caught, "python") == "NO_FUNDS: as asked"


def test_calls_run_side_by_side_and_unawaited_ones_are_recorded(agent):
    # One after another, these would pass the host's limit on time.
    assert agent.value(
        "Promise.all([...Array(50).keys()].map((value) => test.echo({value, seconds: 0.2})))"
    ) == [*range(50)]
    [call] = agent.run("async () => { test.echo({value: 1, seconds: 0.05}) }")["calls"]
    assert (call["state"], call["result"]) == ("applied", 1)


def test_there_is_no_other_way_out(agent, host):
    names = "['fetch', 'require', 'process', 'std', 'os', 'XMLHttpRequest', 'sendLine', 'print', 'leftover']"
    for _ in range(2):
        assert (
            agent.value(
                f"const found = {names}.filter((name) => name in globalThis); leftover = 1; return found"
            )
            == []
        )
    assert agent.run("async () => import('os')")["status"] == "error"
    for code in (
        f"open({str(host.log)!r}).read()",
        "import os\nos.environ",
        "import socket",
        "import subprocess",
    ):
        assert agent.run(code, "python")["status"] == "error"
    environments = []
    for child in host.children():
        with suppress(psutil.NoSuchProcess):  # A worker ends after its run.
            environments.append(child.environ())
    assert environments and not any("ARTIFACTS_TOKEN" in each for each in environments)
    assert agent.value("Math.random()") != agent.value("Math.random()")


@pytest.mark.parametrize(
    ("language", "code", "cause"),
    [
        ("js", "for (;;) await lamps.get({id: 1}).catch(() => {})", "more than 200 calls"),
        ("js", "for (;;) lamps.get({id: 1})", "more than 200 calls"),
        (
            "js",
            "const a = []; for (;;) a.push('x'.repeat(1e6) + a.length, new Array(1e5).fill(1))",
            "out of memory",
        ),
        ("js", "const f = () => f(); f()", "stack"),
        ("js", "'x'.repeat(64000)", "64,000 characters"),
        ("js", "'x'.repeat(2e7)", "characters"),
        ("js", "test.text({length: 2e6}).catch(() => 1)", "1,000,000 characters"),
        ("js", "for (;;) await test.text({length: 9e5})", "8 MiB"),
        ("js", "let a = []; for (let i = 0; i < 2000; i++) a = [a]; return a", "deeper"),
        ("js", "const a = []; a.push(a); return a", "circular"),
        ("js", "new Promise(() => {})", "ever settle"),
        ("js", "JSON.stringify = () => '['; return 1", "broke"),
        ("js", "async () => {", "SyntaxError"),
        (
            "python",
            "while True:\n    try: await lamps.get(id=1)\n    except BaseException: pass",
            "more than 200 calls",
        ),
        ("python", "'x' * 10**9", "memory"),
        ("python", "lamps.get(id=1)", "never awaited"),
        ("python", "x = [1]\nfor _ in range(60): x = [x, x]\nx", "64,000 characters"),
        ("python", "x = []\nfor _ in range(500): x = [x]\nawait test.echo(value=x)", "deeper"),
        ("python", "def f(): f()\nf()", "recursion"),
    ],
)
def test_a_run_past_a_limit_is_an_error_and_the_host_goes_on(agent, language, code, cause):
    outcome = agent.run(code, language)
    assert outcome["status"] == "error" and cause in outcome["error"], outcome.get("error")
    assert agent.value("1", language) == 1 and agent.committed() == ["error", "completed"]


def test_time_runs_out(new_host):
    host = new_host(run_seconds=1)
    agent = Agent(host, "ada")
    endless = [
        ("for (;;) {}", "js"),
        ("/(a+)+$/.test('a'.repeat(60) + '!')", "js"),
        ("for (;;) console.log('x'.repeat(999))", "js"),
        ("test.echo({seconds: 20})", "js"),
        ("while True: print('x')", "python"),
        ("await test.echo(seconds=20)", "python"),
    ]
    with ThreadPoolExecutor(len(endless)) as pool:
        outcomes = list(pool.map(lambda each: agent.run(*each), endless))
    assert all(each["error"].startswith("Limit exceeded: the run took more than 1 s") for each in outcomes)
    assert outcomes[3]["calls"][0]["error"].startswith("TIMEOUT") and len(outcomes[2]["error"]) < 65_000
    wait_until(lambda: not any(child.status() == "running" for child in host.children()))
    assert agent.committed() == ["error"] * len(endless)


def test_the_host_outlives_its_sandboxes_parent(new_host):
    agent = Agent(new_host(), "ada")
    [zygote] = agent.host.children()
    zygote.kill()
    wait_until(lambda: agent.run("1")["status"] == "completed")

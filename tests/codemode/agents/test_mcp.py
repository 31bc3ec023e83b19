"""MCP servers as connectors: those of the official SDKs, and one that keeps no rule."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.codemode.agents import odd_mcp_server
from tests.support.agent_host import Agent, Host
from tests.support.ports import free_port
from tests.support.server import ROOT

SAMPLE = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
ODD = {"command": sys.executable, "args": [odd_mcp_server.__file__]}
TYPESCRIPT = str(ROOT / "tests/clients/mcp_server.mjs")


def options(folder, servers):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return "--mcp", folder / "mcp.json"


@pytest.fixture(scope="module")
def host(server, tmp_path_factory):
    servers = {
        "sample": SAMPLE,
        **dict.fromkeys(["time", "json", "list", "history", "delete", "a-b", "a_b"], ODD),
    }
    folder = tmp_path_factory.mktemp("host")
    started = Host(server, folder, "mcp", options(folder, servers)).start()
    yield started
    started.finish()


def test_results_keep_their_shape_and_text(agent):
    rows = [{"n": 0}, {"n": 1}]
    assert agent.value("Promise.all([0, 1, 2].map((count) => sample.typed_rows({count})))") == [
        {"result": rows[:count]} for count in range(3)
    ]
    assert agent.value("Promise.all([0, 1, 2].map((count) => sample.rows({count})))") == [[], rows[0], rows]
    assert agent.value("time.one_row()") == {"result": [{"name": "one_row"}]}
    texts = ["4521e987", "1.10", "1.0", "007", "-0", "NaN", "[Infinity]", '{"a": 1e999}', " 7", "", "{not"]
    assert agent.value(f"Promise.all({json.dumps(texts)}.map((text) => sample.say({{text}})))") == texts
    assert agent.value("Promise.all(['42', '[1.5]', 'true'].map((text) => sample.say({text})))") == [
        42,
        [1.5],
        True,
    ]


def test_arguments_arrive_as_they_were_given(agent):
    code = """const { id } = await sample.say({ text: '{"id": 725000000000000123}' });
        await sample.kinds({ given: { id, small: 5n, nothing: null } })"""
    assert agent.value(code) == {"id": "725000000000000123", "small": "5", "nothing": "None"}
    for odd in ("new Uint8Array(1)", "'\\ud800'"):
        assert agent.value(f"sample.say({{text: {odd}}}).catch((error) => error.code)") == "INVALID_ARGUMENTS"


@pytest.mark.parametrize("language", ["js", "python"])
def test_every_tool_has_a_name_of_its_own(agent, language):
    declared = agent.value("await codemode.describe('time')", "python")
    compile(declared, "declarations", "exec")
    methods = re.findall(r"async def (\w+)", declared)
    answers = agent.value(f"[{', '.join(f'await time.{each}()' for each in methods)}]", language)
    named = [each["name"] for each in odd_mcp_server.TOOLS if "name" in each]
    assert [each.get("name") for each in answers] == [*named[:-1], None]
    assert methods[1] == "shelf_find" and "untyped(args: TypedDict[{'from'" in declared
    assert agent.value('await time.untyped({"from": "USD"})', language) == {"name": "untyped", "from": "USD"}
    servers = {
        each["path"].partition(".")[0] for each in agent.value("await codemode.search('untyped')", language)
    }
    assert len(servers) == 7 and servers > {"time", "json", "list", "a_b", "history_", "delete_"}
    for name in servers:
        assert agent.value(f"await {name}.bare()", language) == {"name": "bare"}


def test_a_server_and_a_module_of_one_name(agent):
    assert agent.value("list((1, 2))", "python") == [1, 2]
    code = """import json, time
from json import loads
found = await json.bare()
[json.dumps(found), loads("1"), time.time() > 0, await time.bare(), f"{json.dumps(1)} {found['name']}"]"""
    assert agent.value(code, "python") == ['{"name": "bare"}', 1, True, {"name": "bare"}, "1 bare"]


@pytest.mark.clients
def test_the_typescript_sdk_and_its_lost_sessions(new_host, tmp_path):
    port = free_port()
    servers = {
        "web": {"url": f"http://127.0.0.1:{port}/mcp"},
        "piped": {"command": "node", "args": [TYPESCRIPT]},
    }
    with subprocess.Popen(["node", TYPESCRIPT, str(port)], stdout=subprocess.PIPE, text=True) as web:
        try:
            assert web.stdout.readline()
            agent = Agent(new_host(options(tmp_path, servers)), "ada")
            for status, paid in ((404, [1, 2, 3]), (400, [4, 5, 6])):
                agent.value(f"web.forget({{status: {status}}})")
                assert sorted(agent.value("Promise.all([web.pay(), web.pay(), web.pay()])")) == paid
        finally:
            web.kill()
    trip = {"from": {"city": "Oslo"}, "to": {"city": "Rome"}, "page-size": 2}
    assert agent.value(f"await piped.trip({trip})", "python") == trip
    assert "from: { city: string }; to: { city: string }" in agent.value("codemode.describe('piped.trip')")
    assert "may or may not have had its effect" in agent.run("piped.pay_and_die()")["error"]
    assert agent.value("piped.pay()") == 1

"""Agents that know nothing of us, with their real exporters and two environment variables."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.frameworks.model import NAME, Model, calling, counted, tokens
from tests.support.server import Server, clean_environment, result
from tests.support.traces import ANSWER, QUESTION, runs, settled

pytestmark = pytest.mark.frameworks

PRICES = [("price", {"item": "lamp"}, 30), ("price", {"item": "bulb"}, 12)]
BOTH = [calling("price", item="lamp"), calling("price", item="bulb")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    own = Server(tmp_path_factory.mktemp("traces"), trace_settle_seconds=0.3).start()
    yield own
    own.finish()


def traced(namespace, program, *replies):
    """The runs of one question, after checking what all traces have in common."""
    file, *arguments = program.split()
    token = namespace.mint("agent-*", "append", create=True, examples=["shop"])
    with Model(*replies) as model:
        environment = clean_environment(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"{namespace.server.url}/v1{namespace.path}/otlp",
            OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{token}",
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="unused",
            HF_HUB_OFFLINE=1,
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY",
            OTEL_RESOURCE_ATTRIBUTES="artifacts.scope=shop",
        )
        command = ["node" if file.endswith(".mjs") else sys.executable, file, *arguments]
        folder = Path(__file__).with_name("traced")
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and not model.replies, done.stderr
    settled(namespace.server)
    found = runs(namespace, 1)
    assert counted(found) == tokens(len(replies))
    assert {(run["repo"], run["question"], run["labels"].get("trace")) for run in found} == {
        ("agent-shopper", QUESTION, None)
    }
    assert {run["model"] for run in found} <= {NAME, "scripted"} and len(
        {run["session"] for run in found}
    ) == 1
    assert [run["answer"] for run in found] == [*[None] * (len(found) - 1), ANSWER]
    if file.endswith(".py"):  # Node's bare provider does not read the resource's variable.
        assert [each["sha"] for each in result(namespace.get("/examples"))] == [found[-1]["sha"]]
    return found


def calls(run, via=None):
    assert {each.get("via") for each in run["calls"]} <= {via}
    listed = [(each["method"], each["args"], each.get("result", each.get("error"))) for each in run["calls"]]
    return sorted(listed, key=str, reverse=True)


def test_smolagents(namespace):
    codes = [
        "price(item='sofa')",
        "total = price('lamp') + price(item='bulb')\nprint(total)",
        "final_answer(f'They cost {total}.')",
    ]
    found = traced(
        namespace, "by_smolagents.py", *(f"Thought: so.\n<code>\n{code}\n</code>" for code in codes)
    )
    assert [(run["code"].strip(), run["language"], run["session"]) for run in found] == [
        (code, "python", "chat-1") for code in codes
    ]
    assert [run["status"] for run in found] == ["error", "completed", "completed"]
    assert [*map(calls, found)] == [[("price", {"item": "sofa"}, "KeyError: 'sofa'")], PRICES, []]
    assert found[1]["result"]["logs"] == ["42"]
    said = namespace.server.cli("run", "replay", f"{namespace.name}/agent-shopper", check=False).stderr
    assert "a run that came from a trace cannot be replayed" in said


def test_pydantic_ai(namespace):
    codes = ["await price(item='sofa')", "await price(item='lamp') + await price(item='bulb')"]
    replies = [[calling("run_code", code=code)] for code in codes]
    failed, worked = traced(namespace, "by_pydantic_ai.py", *replies, ANSWER)
    assert [(run["code"].strip(), run["language"], run["session"]) for run in (failed, worked)] == [
        (code, "python", "chat-1") for code in codes
    ]
    assert failed["status"] == "error" and calls(failed) == [("price", {"item": "sofa"}, "KeyError: 'sofa'")]
    assert worked["result"]["result"] == 42 and calls(worked) == PRICES


@pytest.mark.parametrize(
    ("program", "tool", "code", "language"),
    [
        ("by_openai_agents.py", "run_python", "total = 30 + 12", "python"),
        ("by_openai_agents.py responses", "run_python", "total = 30 + 12", "python"),
        ("by_ai_sdk.mjs 6", "codemode", "async () => 30 + 12", "js"),
        ("by_ai_sdk.mjs 7", "codemode", "async () => 30 + 12", "js"),
    ],
)
def test_a_tool_that_runs_code(namespace, program, tool, code, language):
    replies = [calling(tool, code=code.replace("30", "unknown"))], BOTH, [calling(tool, code=code)]
    failed, worked = traced(namespace, program, *replies, ANSWER)
    assert failed["status"] == "error" and failed["language"] == language
    assert ("details are redacted" if "openai_agents" in program else "unknown") in failed["error"]
    assert (worked["code"].strip(), worked["language"], worked["result"]["result"]) == (code, language, 42)
    assert calls(worked, "direct") == PRICES


@pytest.mark.parametrize(
    "program",
    [
        "by_adk.py",
        "by_adk.py openinference",
        "by_smolagents.py direct",
        "by_pydantic_ai.py direct",
        "by_openai_agents.py",
        "by_ai_sdk.mjs 6",
    ],
)
def test_an_agent_that_runs_no_code(namespace, program):
    last = [calling("final_answer", answer=ANSWER)] if "smolagents" in program else ANSWER
    [run] = traced(namespace, program, BOTH, last)
    assert not run["code"] and run["session"] == "chat-1" and calls(run, "direct") == PRICES


@pytest.mark.parametrize("instrumentation", ["openinference", "openllmetry", "langsmith"])
def test_langchain(namespace, instrumentation):
    replies = BOTH, [calling("run_python", code="total = 30 + 12")], ANSWER
    [run] = traced(namespace, f"by_langchain.py {instrumentation}", *replies)
    assert (run["code"].strip(), run["result"]["result"], run["session"]) == ("total = 30 + 12", 42, "chat-1")
    # OpenInference leaves out the name of a tool's only argument.
    bare = [(tool, args["item"], price) for tool, args, price in PRICES]
    assert calls(run, "direct") == (bare if instrumentation == "openinference" else PRICES)

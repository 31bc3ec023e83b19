"""What recording adds to an agent's step, and how fast OTLP takes in runs beside the ingest route.

python -m tests.benchmarks.recording [steps] [otlp]
"""

import asyncio
import json
import os
import statistics
import sys
import time

import pydantic_ai
import smolagents
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_harness import CodeMode

from artifacts_server.integrations.pydantic_ai import Memory
from artifacts_server.integrations.smolagents import remember
from artifacts_server.traces import assembly, conventions, otlp_json
from tests.benchmarks.connection import Connection
from tests.benchmarks.support import processor, running_server, scratch_folder
from tests.frameworks import test_codemode
from tests.frameworks.traced.shop import price
from tests.frameworks.workers import miniflare
from tests.support import traces
from tests.support.server import Namespace

STEPS, QUESTIONS = 8, 40
TRACES, AGENTS, CLIENTS, ROUNDS = 2000, 64, 16, 3
SPANS_IN_A_BATCH = 506  # The whole traces that fit into an exporter's default batch of 512.


class _Scripted(smolagents.Model):
    def generate(self, messages, **_):
        is_last = sum(each.role == "assistant" for each in messages) == STEPS - 1
        code = "final_answer(42)" if is_last else traces.WORKING.replace("await ", "")
        usage = smolagents.TokenUsage(100, 10)
        return smolagents.ChatMessage("assistant", f"<code>\n{code}\n</code>", token_usage=usage)


def with_smolagents(repo, options):
    agent = smolagents.CodeAgent([smolagents.tool(price)], _Scripted(), verbosity_level=-1)
    memory = repo and remember(agent, repo, **options)
    return (lambda: agent.run(traces.QUESTION)), (lambda: memory and memory.flush())


def with_pydantic_ai(repo, options):
    async def reply(messages, _info):
        call = pydantic_ai.ToolCallPart("run_code", {"code": traces.WORKING})
        return pydantic_ai.ModelResponse(
            [call if len(messages) < 2 * STEPS - 1 else pydantic_ai.TextPart("42")]
        )

    memories = [Memory(repo, **options)] if repo else []
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[price], capabilities=[CodeMode(), *memories])
    return (lambda: agent.run_sync(traces.QUESTION)), (lambda: [each.flush() for each in memories])


def with_codemode(worker, namespace, repo):
    agent = test_codemode.Agent(
        worker, namespace, repo or "agent-none", options={"examples": 0}, forgets=not repo
    )
    replies = [*[test_codemode.running(test_codemode.ADDING)] * (STEPS - 1), "42"]
    return (lambda: agent.ask(*replies) and agent.seconds), (lambda: agent.call("flush"))


def compare(name, without, with_memory):
    """The two take turns, and the outbox is emptied between questions."""
    times = [], []
    for _ in range(QUESTIONS):
        for kept, (ask, flush) in zip(times, (without, with_memory), strict=True):
            started = time.perf_counter()
            own = ask()
            kept.append((own if isinstance(own, float) else time.perf_counter() - started) * 1000 / STEPS)
            flush()
    bare, recorded = map(statistics.median, times)
    print(f"| {name} | {bare:.1f} ms | {recorded:.1f} ms | {recorded - bare:.1f} ms |", flush=True)


def steps():
    print("| Framework | A step | Recorded | Added |\n|---|---|---|---|")
    with running_server() as server, scratch_folder() as folder:
        os.environ["XDG_STATE_HOME"] = str(folder)
        options = {"url": server.url, "token": server.admin, "examples": 0}
        for name, make in (("smolagents", with_smolagents), ("pydantic-ai", with_pydantic_ai)):
            compare(name, make(None, {}), make(f"demo/agent-{name}", options))
        with miniflare(folder) as worker:
            namespace = Namespace(server)
            compare(
                "@cloudflare/codemode",
                *(with_codemode(worker, namespace, repo) for repo in (None, "agent-js")),
            )


def as_records(trace):
    spans = [*map(conventions.read, otlp_json.read(traces.request(trace.spans)))]
    [work] = assembly.assemble(trace.id, spans)
    return [
        (f"/repos/agent-{work.agent}/runs", json.dumps(each).encode(), traces.JSON) for each in work.records
    ]


def as_exports(listed, at_once, kind):
    spans = [span for trace in listed for span in reversed(trace.spans)]
    bodies = [traces.request(spans[start : start + at_once]) for start in range(0, len(spans), at_once)]
    encode = traces.as_protobuf if kind == traces.PROTOBUF else lambda body: json.dumps(body).encode()
    return [("/otlp/v1/traces", encode(body), kind) for body in bodies]


async def send(server, token, requests):
    waiting = iter(requests)

    async def work(connection):
        for path, body, kind in waiting:
            path = f"/v1/namespaces/demo{path}"
            await connection.request("POST", path, f"Bearer {token}", body, f"Content-Type: {kind}\r\n")
        connection.close()

    await asyncio.gather(*(work(Connection(server.port)) for _ in range(CLIENTS)))


def runs_a_second(requests):
    """Until the last run is committed. The wait for a trace's stragglers is set short, as it is no work."""
    with running_server(trace_settle_seconds=0.2) as server:
        namespace = Namespace(server)
        for number in range(AGENTS):
            namespace.create(f"agent-{number}")
        token, started = namespace.mint("agent-*", "append"), time.perf_counter()
        asyncio.run(send(server, token, requests))
        while server.metrics()['artifacts_backlog{kind="trace_pieces"}']:
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        assert namespace.get("/stats").json()["result"][0]["runs"] == 2 * TRACES
    return 2 * TRACES / seconds


def otlp():
    listed = [traces.shopping(str(number % AGENTS)) for number in range(TRACES)]
    loads = {
        "The ingest route, a run in each request": [each for trace in listed for each in as_records(trace)],
        "OTLP as protobuf, 46 traces in each request": as_exports(listed, SPANS_IN_A_BATCH, traces.PROTOBUF),
        "OTLP as JSON, 46 traces in each request": as_exports(listed, SPANS_IN_A_BATCH, traces.JSON),
        "OTLP as protobuf, a trace in each request": as_exports(
            listed, len(listed[0].spans), traces.PROTOBUF
        ),
    }
    rounds = [[*map(runs_a_second, loads.values())] for _ in range(ROUNDS)]
    rates = [*map(statistics.median, zip(*rounds, strict=True))]
    print("| Way in | Runs a second | Of ingest |\n|---|---|---|")
    for name, rate in zip(loads, rates, strict=True):
        print(f"| {name} | {rate:,.0f} | {rate / rates[0]:.2f} |")


if __name__ == "__main__":
    print(processor())
    for part in sys.argv[1:] or ["steps", "otlp"]:
        {"steps": steps, "otlp": otlp}[part]()

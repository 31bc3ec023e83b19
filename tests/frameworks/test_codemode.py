"""The JavaScript module with @cloudflare/codemode, in Cloudflare's own runtime."""

import threading

import pytest

from artifacts_server.client import examples_trailer, render_examples
from artifacts_server.wire.examples import ScoredExample
from tests.frameworks.model import NAME, Model, calling, counted, tokens
from tests.frameworks.workers import miniflare
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, result
from tests.support.traces import ANSWER, QUESTION, runs

pytestmark = pytest.mark.frameworks

FAILING = "async () => shop.price({ item: 'sofa' })"
ADDING = "async () => (await shop.price({ item: 'lamp' })) + (await shop.price({ item: 'bulb' }))"
BUYING = "async () => shop.buy({ item: 'lamp' })"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with miniflare(tmp_path_factory.mktemp("worker")) as client:
        yield client


class Agent:
    def __init__(self, worker, namespace, repo="agent-ada", url=None, options=(), **settings):
        token = namespace.mint("agent-*", "append", create=True, examples=["shop"])
        server = {"url": url or namespace.server.url, "namespace": namespace.name, "token": token}
        self.worker, self.namespace, self.repo = worker, namespace, repo
        self.settings = {
            "server": server,
            "repo": repo,
            "options": {"scope": "shop", **dict(options)},
            **settings,
        }

    def call(self, action, given=None, **more):
        response = self.worker.post("", json={"action": action, "given": given, **self.settings, **more})
        reply, self.seconds = response.json(), response.elapsed.total_seconds()
        return reply.get("value", reply)

    def ask(self, *replies, question=QUESTION):
        with Model(*replies) as self.model:
            return self.call("ask", question, modelUrl=self.model.url)

    def recorded(self):
        assert self.call("flush", 30) is True
        return runs(self.namespace, 1, self.repo)


def running(code):
    return [calling("codemode", code=code)]


@pytest.mark.parametrize("version", [6, 7])
@pytest.mark.parametrize("streams", [False, True])
def test_the_loop_is_closed(worker, namespace, version, streams):
    ada = Agent(worker, namespace, version=version, streams=streams, options={"labels": {"version": "B"}})
    done = ada.ask(running(FAILING), [calling("price", item="bulb")], running(ADDING), ANSWER)
    assert done == {"text": ANSWER, "tokens": [*tokens(4)], "steps": 4}
    failed, added, last = found = ada.recorded()
    assert [(run["code"], run["status"], run["answer"]) for run in found] == [
        (f"{FAILING}\n", "error", None),
        (f"{ADDING}\n", "completed", None),
        (None, "completed", ANSWER),
    ]
    assert "no sofa here" in failed["error"] and added["result"]["result"] == 42
    assert [(each["connector"], each["result"], each.get("via")) for each in added["calls"]] == [
        ("tools", 12, "direct"),
        ("shop", 30, None),
        ("shop", 12, None),
    ]
    assert counted(found) == tokens(4) and len({run["session"] for run in found}) == 1
    assert {(run["question"], run["model"], run["labels"]["version"]) for run in found} == {
        (QUESTION, NAME, "B")
    }
    replayed = namespace.server.cli("run", "replay", f"{namespace.name}/agent-ada", added["sha"]).stdout
    assert "2 of 2 calls are the same, and so is the ending" in replayed

    assert ada.call("judge", "right") is True
    bob = Agent(worker, namespace, "agent-bob", version=version, streams=streams, session="chat-2")
    bob.ask(ANSWER, question="How much are a bulb and a lamp together?")
    [prompt] = bob.model.prompts()
    assert "You run a shop.\\n\\n## Examples" in prompt and ADDING in prompt and "sofa" not in prompt
    [run] = bob.recorded()
    assert (run["session"], run["trailers"]["codemode-examples"]) == (
        "chat-2",
        f"agent-ada@{last['sha'][:12]}",
    )


def test_approvals_rollbacks_and_executions_outside_a_run(worker, namespace):
    ada = Agent(worker, namespace, session="chat-1")
    ada.ask(running(BUYING), running(BUYING), "I wait for your approval.")
    first, second = ({"executionId": each["executionId"], "seq": each["seq"]} for each in ada.call("pending"))
    assert ada.call("approve", first)["result"] == "bought" and ada.call("reject", second) is True
    assert "is not paused" in ada.call("approve", first)["error"]
    ada.call("rollback", first)
    assert ada.call("execute", {"code": ADDING})["result"] == 42
    ada.call("execute", {"code": BUYING})
    assert len(ada.call("expirePaused", {"maxAgeMs": -1})) == 1
    found = ada.recorded()
    assert [(run["status"], run["session"]) for run in found] == [
        ("completed", "chat-1"),
        ("completed", "chat-1"),
        ("rejected", "chat-1"),
        ("rolled_back", None),
        ("completed", None),
        ("rejected", None),
    ]
    assert counted(found) == tokens(3) and result(namespace.get("/examples")) == []


def test_a_code_tool_without_a_runtime(worker, namespace):
    ada = Agent(worker, namespace, plain=True)
    ada.ask(*(running(code.replace("shop.", "codemode.")) for code in (FAILING, ADDING)), ANSWER)
    failed, added, _ = ada.recorded()
    assert "no sofa here" in failed["error"] and added["result"]["result"] == 42


@pytest.mark.parametrize("streams", [False, True])
def test_a_model_that_fails_ends_the_session(worker, namespace, streams):
    ada = Agent(worker, namespace, streams=streams)
    ada.ask(running(ADDING))
    found = ada.recorded()
    assert "the script has ended" in found[1]["error"] and counted(found) == tokens(1)
    assert result(namespace.get("/examples")) == []


def test_runs_outlive_the_worker_while_the_server_is_away(new_server, tmp_path):
    namespace = Namespace(server := new_server())
    with miniflare(tmp_path) as first:
        ada = Agent(first, namespace)
        server.stop()
        assert ada.ask(running(ADDING), ANSWER)["text"] == ANSWER and ada.call("flush", 0.1) is False
    with miniflare(tmp_path) as ada.worker:
        assert ada.call("flush", 0.1) is False
        server.start()
        assert [run["answer"] for run in ada.recorded()] == [None, ANSWER]


def test_a_search_that_hangs_is_not_waited_for_and_a_refused_run_blocks_no_other(worker, namespace):
    answering, statuses = threading.Event(), [503, 413, 201]

    def answer(request):
        return (answering.wait() and 200 if "search" in request.path else statuses.pop(0)), {}

    with Endpoint(answer) as odd:
        ada = Agent(worker, namespace, url=odd.url, options={"searchSeconds": 0.1})
        assert ada.ask(running(ADDING), ANSWER)["text"] == ANSWER and ada.call("flush", 30) is True
        answering.set()
    assert [each.json().get("answer") for each in odd.received if "runs" in each.path] == [None, None, ANSWER]


def test_runs_are_kept_when_the_token_lacks_the_scope(worker, namespace):
    ada = Agent(worker, namespace, options={"scope": "other"})
    ada.ask(running(ADDING), ANSWER)
    assert ada.recorded()[-1]["answer"] == ANSWER and result(namespace.get("/examples")) == []


@pytest.mark.parametrize("verdicts", [[], [None], ["right"], ["right", None]])
def test_examples_are_rendered_as_in_python(worker, namespace, verdicts):
    fields = {"id": "e", "scope": "s", "task": "t", "repo": "agent", "sha": "ab" * 20, "language": "js"}
    fields |= {"ok": True, "rolled_back": False, "created_at": "2026-01-01T00:00:00.000Z"}
    fields |= {"question": " Why ```` \N{ELECTRIC LIGHT BULB}?\n", "code": "\N{ELECTRIC LIGHT BULB}`" * 900}
    calls = [{"tool": "tools.f", "args": {"é": "<string>"}, "returns": ["<number>"]}, {"tool": "a.b"}]
    given = [fields | {"verdict": each, "score": 0.35} for each in verdicts] + [
        fields | {"score": 0.34},
        fields | {"score": 1, "code": ""},
        fields | {"score": 1, "code": "f('<person_1>')", "earlier": ["Hi"], "calls": calls},
        fields | {"score": 1, "language": "python", "question": "Why? " * 300, "calls": calls},
    ]
    examples = [*map(ScoredExample.model_validate, given)]
    for options in ({"max_characters": 50}, {"budget": 900}, {"language": "js", "sandbox": "codemode"}):
        expected = [render_examples(examples, **options), examples_trailer(examples, **options)]
        in_js = {name.replace("_c", "C"): value for name, value in options.items()}
        assert Agent(worker, namespace).call("render", [given, in_js]) == expected


@pytest.mark.parametrize("version", [6, 7])
def test_an_error_brings_how_others_got_past_it(worker, namespace, version):
    ada, bob = (Agent(worker, namespace, f"agent-{name}", version=version) for name in ("ada", "bob"))
    ada.ask(
        running("async () => shop.price(lamps)"), running("async () => shop.price({ item: 'lamp' })"), ANSWER
    )
    ada.recorded()
    bob.ask(
        running("async () => chairs"),
        running("async () => desks"),
        "None.",
        question="Which chairs are there?",
    )
    assert [each.count("got past this error") for each in bob.model.prompts()] == [0, 1, 1]
    assert "agent-ada@" in bob.recorded()[-1]["trailers"]["codemode-examples"]

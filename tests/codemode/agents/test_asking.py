"""The ask loop, the demo and eval, against a scripted model. They show the plumbing, not any accuracy."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from artifacts_server.audit.tasks import is_right
from artifacts_server.codemode import AgentError, ToolError, files_connector
from artifacts_server.codemode.demo import CANNED
from artifacts_server.codemode.trials import mcnemar
from artifacts_server.wire.examples import default_task
from tests.support.agent_host import Agent, Host, completion, one_run_then_answer, tool_results
from tests.support.endpoint import Endpoint
from tests.support.server import result

COUNTING = one_run_then_answer(lambda question, _: CANNED["bob" if "red" in question else "ada"])


@pytest.fixture(scope="module")
def asking(server, tmp_path_factory):
    with Endpoint(COUNTING) as model:
        settings = {"model_url": f"{model.url}/v1", "model": "scripted", "model_key": "model-key-123"}
        host = Host(server, tmp_path_factory.mktemp("host"), "asking", **settings).start()
        yield SimpleNamespace(host=host, model=model)
        host.finish()


def scripted(asking, *steps):
    """Each step is a reply, or makes one from the ids of the runs so far."""
    waiting = list(steps)

    def answer(request):
        step = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return (
            step(re.findall(r'"executionId":"(.*?)"', "".join(tool_results(request))))
            if callable(step)
            else step
        )

    asking.model.answer, asking.model.received = answer, []


def test_the_second_agent_is_shown_the_first(asking):
    asking.model.answer = COUNTING
    ada, bob = Agent(asking.host, "ada"), Agent(asking.host, "bob")
    first = ada.post("ask", question="How many lamps are flowing?").json()
    assert [first[key] for key in ("answer", "steps", "executions", "errors", "examples", "indexed")] == [
        "67",
        2,
        1,
        0,
        [],
        True,
    ]
    assert (
        first["tokens"] == {"input": 200, "output": 20} and first["commits"][0]["intent"] == first["question"]
    )
    ref = f"agent-ada@{first['commits'][0]['sha'][:12]}"
    assert (
        ada.get("examples", question="How many?") == []
        and bob.get("examples", question="How many?")[0]["ref"] == ref
    )
    second = bob.post("ask", question="How many red lamps are flowing?").json()
    assert (second["answer"], second["examples"]) == ("10", [ref])
    sent = asking.model.received[-1]
    assert (sent.path, sent.headers["authorization"], sent.json()["model"]) == (
        "/v1/chat/completions",
        "Bearer model-key-123",
        "scripted",
    )
    assert all(
        part in sent.json()["messages"][0]["content"]
        for part in ("declare const lamps", "Unverified", CANNED["ada"])
    )
    assert result(bob.repo.get("/runs/HEAD"))["trailers"]["codemode-examples"] == ref
    alone = Agent(asking.host, "cy").post("ask", question="How many lamps?", useExamples=False).json()
    assert (alone["examples"], alone["indexed"]) == ([], True)


def test_the_named_run_is_indexed_whatever_else_the_model_gets_wrong(asking):
    scripted(
        asking,
        completion(("final_answer", {"answer": "too early"})),
        completion(content="Let me think."),
        completion(
            ("codemode", '{"code": "1'),
            ("codemode", {"script": "1"}),
            ("browse", {}),
            ("codemode", {"code": "nope("}),
        ),
        completion(
            ("codemode", {"code": "// The work\n42"}), ("codemode", {"code": "// A check\n'x'.repeat(9000)"})
        ),
        completion(("final_answer", {"answer": 42})),
        lambda ids: completion(("final_answer", {"answer": 42, "executionId": ids[0]})),
        lambda ids: completion(("final_answer", {"answer": 42, "executionId": ids[1]})),
    )
    reply = Agent(asking.host, "dee").post("ask", question="What is it?", scope="My_scope").json()
    assert [reply[key] for key in ("answer", "steps", "executions", "errors")] == ["42", 7, 3, 1]
    [example] = result(asking.host.namespace.get("/examples", scope="My_scope"))
    assert (example["code"], example["sha"], example["task"]) == (
        "// Step 1 of 2\n// The work\n\"<answer>\"\n\n// Step 2 of 2\n// A check\n'x'.repeat(9000)\n",
        reply["commits"][1]["sha"],
        default_task("What is it?"),
    )
    results = tool_results(asking.model.received[-1])
    assert sum(each.startswith("Error:") for each in results) == 6 and max(map(len, results)) < 8100


@pytest.mark.parametrize(
    ("then", "status", "steps"),
    [
        ((401, {"error": {"message": "bad key model-key-123"}}), 502, 1),
        ((200, b"<html>"), 502, 1),
        ((200, {"choices": []}), 502, 1),
        (completion(("codemode", {"code": "2"})), 200, 10),
    ],
)
def test_with_no_answer_the_runs_are_still_kept(asking, then, status, steps, request):
    scripted(asking, completion(("codemode", {"code": "1"})), then)
    agent = Agent(asking.host, request.node.callspec.id)
    response = agent.post("ask", question="Why?", scope="unanswered")
    reply = response.json()
    assert (response.status_code, reply["answer"], reply["steps"], reply["indexed"]) == (
        status,
        None,
        steps,
        False,
    )
    assert "model-key-123" not in response.text and len(agent.committed()) == len(reply["commits"]) == steps


def test_the_demo(server, tmp_path):
    canned = server.cli(
        "demo", cwd=tmp_path, ARTIFACTS_URL="http://127.0.0.1:1", ARTIFACTS_TOKEN="unused"
    ).stdout
    for part in (
        "canned",
        "9 calls and returned 67",
        "Unverified example 1 (agent-ada@",
        "returned 10",
        "Codemode-Examples: agent-ada@",
    ):
        assert part in canned
    with Endpoint(COUNTING) as model:
        real = server.cli(
            "demo", cwd=tmp_path, ARTIFACTS_MODEL_URL=model.url, ARTIFACTS_MODEL="scripted"
        ).stdout
    assert "canned" not in real and re.search(
        r"none +agent-ada@\w+\nanswer +67 +10\n.*\nsteps +2 +2\ntokens +220 +220", real
    )
    assert list(tmp_path.iterdir()) == []


def test_eval_resumes_and_pairs(namespace, tmp_path):
    tasks = [
        {
            "task_id": n,
            "question": f"What is the fee of shop {n}?",
            "guidelines": "A number.",
            "answer": f"{n}.5",
        }
        for n in range(4)
    ]
    (tmp_path / "tasks.jsonl").write_text("\r\n\r\n".join(map(json.dumps, tasks)), encoding="utf-8-sig")
    (tmp_path / "fees.csv").write_text("shop,fee\n" + "".join(f"{n},{n}.5\n" for n in range(4)))

    def program(question, helped):
        shop = re.search(r"\d", question)[0] if helped else 0
        query = f"{{sql: 'SELECT fee FROM fees WHERE shop = ?', params: [{shop}]}}"
        return f"(await data.query({query})).rows[0].fee"

    working = one_run_then_answer(program)
    with Endpoint(
        lambda request: (
            (400, {}) if "shop 2" in request.json()["messages"][1]["content"] else working(request)
        )
    ) as model:

        def evaluate(*options, check=True, name="scripted"):
            arguments = ("eval", "tasks.jsonl", "--files=.", "--namespace", namespace.name, *options)
            return namespace.server.cli(
                *arguments, cwd=tmp_path, check=check, ARTIFACTS_MODEL_URL=model.url, ARTIFACTS_MODEL=name
            )

        assert "task 2" in evaluate(check=False).stderr
        with (tmp_path / "tasks.results.jsonl").open("a") as torn:
            torn.write('{"task_id":"2","ar')
        model.answer, model.received = working, []
        compared = json.loads(evaluate("--json").stdout)
        assert len(model.received) == 2 * 2 * 2
        assert re.search(r"accuracy +25.0% +100.0% +\+75.0%", evaluate().stdout) and len(model.received) == 8
        assert "other settings" in evaluate(check=False, name="another").stderr
    assert (compared["only_examples_right"], compared["only_baseline_right"], compared["mcnemar_p"]) == (
        3,
        0,
        0.25,
    )
    assert compared["measures"]["tokens"] == {
        "baseline": 220,
        "examples": 220,
        "difference": 0,
        "interval": [0, 0],
    }


def test_eval_scores_a_conversation_that_outgrows_the_model_as_unanswered(namespace, tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"task_id": "1", "question": "How many?", "answer": "1"}')
    first = completion(("codemode", {"code": "1"}))
    with Endpoint(lambda request: (400, {}) if tool_results(request) else first) as model:
        arguments = ("eval", "tasks.jsonl", "--json", "--namespace", namespace.name)
        done = namespace.server.cli(
            *arguments, cwd=tmp_path, ARTIFACTS_MODEL_URL=model.url, ARTIFACTS_MODEL="m"
        )
    assert json.loads(done.stdout)["measures"]["accuracy"]["baseline"] == 0


def test_scoring():
    right = [
        ("b. be", "B. BE"),
        ("0.1234", "0.12"),
        ("$1,234", "1234"),
        ("3, 1,2", "1, 2, 3"),
        ("Yes.", "yes"),
        ("5.0", "5"),
        ("E: 13.57", "E:13.57"),
        ("-$5", "-5"),
        ("2,500, 1,000", "1,000, 2,500"),
        ("100,200", "200, 100"),
        ("[100,200]", "[200,100]"),
        ("0.3", "0.30000000000000004"),
    ]
    wrong = [
        (None, "x"),
        ("0.13", "0.12"),
        ("1, 2", "1, 2, 3"),
        ("1, 1", "1"),
        ("5.4", "5"),
        ("-5", "5"),
        ("no", "Not Applicable"),
        ("", "0"),
        ("1,500,000", "1,000,500"),
        ("It is $250,100", "It is $100,250"),
        ("1,500, 2,000", "1,000, 2,500"),
        ("1234567890123456789", "1234567890123456700"),
        ("12345678901.23", "12345678905.67"),
        ("€100", "$100"),
    ]
    assert (
        [pair for pair in right if not is_right(*pair)] == [pair for pair in wrong if is_right(*pair)] == []
    )
    # codemode-git's published figure for its easy tasks.
    assert (round(mcnemar(1, 7), 2), mcnemar(0, 0)) == (0.07, 1)


def test_files_are_read_only_tables_and_documents(tmp_path):
    (tmp_path / "shop list.csv").write_bytes(
        '\ufeff,code,"na""me"\r\n1,0742,"a\r\nb"\r\n\r\n2,7,\r\n'.encode()
    )
    (tmp_path / "fees.json").write_text('[{"id": 1, "kinds": ["a", "b"]}, {"id": 2, "rate": 0.5}]')
    (tmp_path / "manual.md").write_text("# Manual")
    with files_connector(tmp_path) as data:

        def call(method, **arguments):
            return asyncio.run(data.tools[method].call(arguments, None))

        assert call("query", sql="SELECT * FROM shop_list")["rows"] == [
            {"column_1": 1, "code": "0742", 'na"me': "a\nb"},
            {"column_1": 2, "code": "7", 'na"me': None},
        ]
        assert call("query", sql="SELECT value FROM fees, json_each(kinds)", limit=1) == {
            "rows": [{"value": "a"}],
            "truncated": True,
        }
        assert call("query", sql="SELECT a.id, b.id FROM fees a, fees b WHERE a.id < b.id")["rows"] == [
            {"id": 1, "id_2": 2}
        ]
        assert (call("documents"), call("read", name="manual.md", offset=2)) == (["manual.md"], "Manual")
        for sql in (
            "DELETE FROM fees",
            f"ATTACH '{tmp_path}/x' AS x",
            "PRAGMA database_list",
            f"VACUUM INTO '{tmp_path}/x'",
            "SELECT 1; SELECT 2",
        ):
            with pytest.raises(ToolError, match="SQL_ERROR"):
                call("query", sql=sql)
    (tmp_path / "bad.csv").write_text("a\n1,2\n")
    with pytest.raises(AgentError, match=r"bad\.csv: line 2"), files_connector(tmp_path):
        pass


def test_an_ask_is_a_session_with_its_question_answer_model_and_usage(asking, server):
    def costly(reply):
        reply[1]["usage"] |= {"cost": 0.25, "prompt_tokens_details": {"cached_tokens": 5}}
        return reply

    scripted(
        asking,
        costly(completion(("codemode", {"code": "async () => { throw new Error('no') }"}))),
        costly(completion(content="Let me think")),
        costly(completion(("codemode", {"code": CANNED["ada"]}))),
        costly(completion(("final_answer", {"answer": "67"}))),
    )
    agent = Agent(asking.host, "costly")
    answered = agent.post("ask", question="How many?", labels={"version": "B"}).json()
    listed = result(server.api.get("/namespaces/asking/runs", params={"session": answered["session"]}))[::-1]
    assert [(run["status"], run["answer"], run["usage"]["input_tokens"]) for run in listed] == [
        ("error", None, 100),
        ("completed", "67", 300),
    ]
    for run in listed:
        assert (run["question"], run["model"], run["labels"]) == ("How many?", "scripted", {"version": "B"})
        assert run["duration_ms"] >= 0
    assert listed[1]["usage"] == {
        "input_tokens": 300,
        "output_tokens": 30,
        "cached_tokens": 15,
        "cost_usd": 0.75,
    }
    assert answered["tokens"] == {"input": 400, "output": 40}
    refused = agent.post("ask", question="How many?", labels={"version": ["B"]})
    assert refused.status_code == 400 and "labels.version" in refused.text

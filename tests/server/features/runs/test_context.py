"""A run's context: in its commit, on its branch, and through retries, pushes, purges and upgrades."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.release import RELEASES
from tests.support.server import Namespace, error, message, notes, result, wait_until

KEY = "sk-proj-" + "a1B2c3D4e5" * 4
FAILED = {"connector": "stripe", "method": "charge", "state": "executing", "error": "card declined"}
CONTEXT = {
    "session": "chat/1 é",
    "question": 'Line one\nCodemode-Status: error\u2028"two"\0',
    "answer": " 42\n",
    "model": "small",
    "usage": {"input_tokens": 120, "output_tokens": 8, "cached_tokens": 0, "cost_usd": 1e-7},
    "duration_ms": 12.5,
    "labels": {"version": "B", "try": 2, "beta": True},
}


def context_of(run):
    return {name: run[name] for name in CONTEXT}


def ids(place, **filters):
    return [run["execution_id"] for run in result(place.get("/runs", **filters))]


def test_the_context_is_in_the_commit_and_comes_back_with_a_push(namespace, repo, git):
    recorded = repo.post_run(id="e", log=[FAILED], **CONTEXT)
    assert notes(recorded) == []
    clone = git.clone(repo)
    assert json.loads(clone("log", "--format=%(trailers:key=Codemode-Context,valueonly)")) == CONTEXT
    for name, options in (("small", []), ("by-git", ["main:side"])):
        clone("push", namespace.create(name).remote(), "main", *options)
    for each in (repo, namespace.repo("small"), namespace.repo("by-git"), repo.fork("fork")):
        [listed], shown = result(each.get("/runs")), result(each.get("/runs/e"))
        assert context_of(listed) == context_of(shown) == CONTEXT and shown["status"] == "completed"
        assert listed["failures"] == [{"connector": "stripe", "method": "charge", "error": "card declined"}]
        assert ids(each, failed_in="stripe.charge", label="try=2", session=CONTEXT["session"]) == ["e"]
        assert ids(each, search="two") == ["e"]


def test_a_record_with_no_context_keeps_its_commit(namespace):
    times = {"id": "e", "createdAt": 1791800060000, "updatedAt": 1791800060123}
    empty = {"session": None, "usage": {}, "labels": {}, "duration_ms": None, "branch": "main"}
    plain = namespace.repo("a").record(id="e", updatedAt=times["updatedAt"])
    assert namespace.repo("b").record(**times) == namespace.repo("c").record(**times, **empty) == plain
    assert result(namespace.repo("b").get("/runs/e"))["duration_ms"] == 123


@pytest.mark.parametrize(
    ("given", "named", "kept"),
    [
        ({"session": 7}, "session", {}),
        ({"session": "a\0"}, "session", {}),
        ({"model": "m" * 257}, "model", {}),
        ({"answer": "a" * 100_001}, "answer", {}),
        ({"question": ["why"]}, "question", {}),
        ({"duration_ms": float("nan")}, "duration_ms", {}),
        ({"duration_ms": True}, "duration_ms", {}),
        ({"branch": {"name": "x"}}, "branch", {}),
        ({"usage": [1]}, "usage", {}),
        ({"usage": {"input_tokens": 2**70, "cost_usd": 2}}, "usage.input_tokens", {"usage": {"cost_usd": 2}}),
        ({"usage": {"cost_usd": -1}}, "usage.cost_usd", {}),
        ({"usage": {"prompt_tokens": 1}}, "did you mean 'input_tokens'", {}),
        ({"labels": {"a": None, "b": [1], "c": 1}}, "labels.a", {"labels": {"c": 1}}),
        ({"labels": {"a": float("inf"), "": "x", "k" * 300: 1}}, "labels.a", {}),
        ({"labels": {"\ud800": {}}}, "labels", {}),
        ({"labels": dict.fromkeys(map(str, range(65)), 1)}, "at most 64", {}),
    ],
)
def test_a_field_that_does_not_fit_is_ignored_with_a_message(repo, given, named, kept):
    reply = repo.post_run(**given)
    assert reply.status_code == 201 and named in notes(reply)[0]
    assert context_of(result(repo.get("/runs/HEAD"))) == dict.fromkeys(CONTEXT) | kept


def test_a_retry_is_known_by_its_context_too(repo):
    sha = repo.record(id="e", **CONTEXT)
    reordered = CONTEXT | {"labels": dict(reversed(CONTEXT["labels"].items()))}
    assert result(repo.post_run(id="e", **reordered), 200)["sha"] == sha
    assert repo.post_run(id="e", **CONTEXT | {"answer": "43"}).status_code == 409


def test_code_may_be_left_out_for_calls_or_an_answer(repo, git):
    repo.record()
    for fields, intent in (
        ({"log": [FAILED]}, "stripe.charge"),
        ({"answer": "4", "question": "2+2?\nNow"}, "2+2?"),
    ):
        result(repo.request("POST", "/runs", json={"status": "completed", **fields}), 201)
        shown = result(repo.get("/runs/HEAD"))
        assert (shown["code"], shown["language"], shown["intent"]) == (None, None, intent)
    assert git.verified_clone(repo)("ls-tree", "--name-only", "main").split() == [
        "calls.jsonl",
        "result.json",
    ]
    refused = repo.request("POST", "/runs", json={"status": "completed", "question": "Why?", "log": []})
    assert refused.status_code == 400 and "code" in message(refused)


def test_runs_go_to_their_branch_and_leave_the_project_alone(namespace, repo, git):
    project = result(repo.commit({"run.py": "mine", "README": "r"}))["hash"]
    assert notes(repo.post_run(id="a", branch="log/ada")) == []
    assert result(repo.request("PATCH", json={"runs_branch": "runs"}))["runs_branch"] == "runs"
    batch = [
        {"code": "1", "status": "completed", "id": "b"},
        {"code": "2", "status": "error", "branch": "log/ada"},
    ]
    result(repo.request("POST", "/runs/batch", json={"runs": batch}), 201)
    mirror = git.verified_clone(repo)
    assert mirror("rev-parse", "main") == project
    assert [mirror("rev-list", "--count", name) for name in ("runs", "log/ada")] == ["1", "2"]
    assert "README" not in mirror("ls-tree", "runs")
    assert [run["branch"] for run in result(repo.get("/runs"))] == ["log/ada", "runs", "log/ada"]
    assert result(repo.get("/runs/HEAD"))["execution_id"] == "b"
    assert "runs_branch" in notes(repo.request("POST", "/fork", json={"name": "fork"}))[0]
    assert notes(namespace.repo("fork").post_run()) == []
    repo.record(id="c")
    assert result(repo.request("POST", "/trim", json={"keep": 1, "confirm": True}))["runs_removed"] == 1
    assert git.refs(repo)["refs/heads/main"] == project
    assert (
        error(repo.post_run(branch="a..b"))[0]
        == error(repo.request("PATCH", json={"runs_branch": ""}))[0]
        == 400
    )
    assert "cannot exist beside" in message(repo.post_run(branch="runs/sub"))
    new = namespace.repo("new")
    new.record(branch="runs")
    assert result(new.get())["default_branch"] == "main"


def test_a_run_tells_when_it_overwrites_what_no_run_wrote(repo):
    result(repo.commit({"run.py": "mine", "result.json": "{}", "README": "r"}))
    replaced, deleted = notes(repo.post_run())
    assert "replaced result.json" in replaced and "deleted run.py" in deleted
    assert "`branch`" in deleted and "`runs_branch`" in deleted
    assert notes(repo.post_run(language="python")) == []
    repo.record(branch="elsewhere", code="other")
    result(repo.commit({"README": "changed"}))
    assert notes(repo.post_run()) == []
    result(repo.commit({"run.js": "mine again"}))
    assert ["replaced run.js" in note for note in notes(repo.post_run())] == [True]


def test_secrets_are_hidden_in_every_field_however_the_run_came(namespace, repo, git):
    leaky = dict.fromkeys(["session", "question", "answer", "model"], f"use {KEY}") | {"labels": {KEY: KEY}}
    fields = {"log": [FAILED | {"error": KEY}], **leaky}
    assert result(repo.post_run(id="e", **fields))["redacted"] == 7
    result(repo.request("PUT", "/runs/e/verdict", json={"verdict": "wrong", "note": f"it shows {KEY}"}))
    assert KEY not in repo.get("/runs/e").text + git.clone(repo)("log", "-p")
    work, trailers = (
        git.init(),
        f"Codemode-Execution: p\nCodemode-Status: error\nCodemode-Context: {json.dumps(leaky)}",
    )
    work.commit(
        {"calls.jsonl": json.dumps(fields["log"][0]), "result.json": json.dumps({"error": KEY})},
        f"S\n\n{trailers}",
    )
    work("push", namespace.create("pushed").remote(), "main")
    assert len(ids(namespace, failed_in="stripe")) == 2
    assert KEY not in namespace.get("/runs").text + namespace.get("/stats", by="session,model").text


def test_a_pushed_commit_may_hold_anything(repo, git):
    work = git.init()
    odd = [
        "{",
        "[1]",
        '{"model": 1, "session": "s"}',
        "[" * 5000,
        '{"model": "\\ud800", "question": "\\u0000"}',
    ]
    for number, line in enumerate(odd):
        calls = f'{number}\nnot json\n{{"connector": "\\u0000", "method": [], "error": {{"code": 5}}}}\n'
        trailers = f"Codemode-Execution: {number}\nCodemode-Status: error\nCodemode-Context: {line}"
        work.commit({"calls.jsonl": calls, "result.json": "[]"}, f"S\n\n{trailers}")
    work("push", repo.remote(), "main")
    assert ids(repo, session="s") == ["2"]
    [row] = result(repo.namespace.get("/stats", by="connector,method"))
    assert (row["runs"], row["failed_calls"]) == (5, 5)
    exported = [
        json.loads(line) for line in repo.namespace.get("/export", repo=repo.name).content.splitlines()
    ]
    assert (
        len(result(repo.namespace.repo("copy").request("POST", "/runs/batch", json={"runs": exported}))) == 5
    )


def test_a_purge_reaches_the_context_and_the_notes_and_keeps_the_rest(new_server):
    server = new_server()
    repo = Namespace(server).create()
    secret = "hunter2zebra"
    leaky = {"session": secret, "answer": f"it is\n{secret}", "labels": {"who": secret, "version": "B"}}
    repo.record(id="leaky", log=[FAILED | {"error": secret}], **CONTEXT | leaky)
    repo.record(id="later", createdAt=1791800060000, updatedAt=1791800060123)
    for name in ("leaky", "later"):
        result(
            repo.request(
                "PUT", f"/runs/{name}/verdict", json={"verdict": "right", "note": f"{secret} onlynoted"}
            )
        )
    for text in (secret, "onlynoted"):
        assert result(repo.request("POST", "/purge", json={"text": text, "confirm": True}))["applied"]
        assert server.is_node or server.files_holding(text) == []
    later, purged = result(repo.get("/runs", verdict="right"))
    assert (purged["answer"], purged["usage"]) == ("it is\n[REDACTED]", CONTEXT["usage"])
    assert (later["verdict_note"], later["duration_ms"]) == ("[REDACTED] [REDACTED]", 123)
    assert ids(repo, label="version=B", failed_in="stripe") == ["leaky"] and ids(repo, session=secret) == []
    result(repo.request("POST", "/trim", json={"keep": 1, "confirm": True}))
    assert ids(repo, verdict="right") == ["later"]


def test_a_purged_number_leaves_the_rest_of_the_context(repo):
    repo.record(model="m", labels={"card": 4242424242424242, "version": "B"})
    result(repo.request("POST", "/purge", json={"text": "4242424242424242", "confirm": True}))
    assert result(repo.get("/runs", model="m"))[0]["labels"] == {"card": "[REDACTED]", "version": "B"}


@pytest.mark.one_machine
def test_stored_runs_get_their_details_after_the_start(new_server):
    server = new_server(False).unpack(RELEASES / "0.1.0/data.tar.xz")
    catalog = server.data / ".state/catalog.sqlite"
    server.start()
    repo, started = Namespace(server).repo("old"), 1791800060000
    repo.record(id=f"exec_{started:016d}_a", updatedAt=started + 250, log=[FAILED], connectors=["mail"])
    server.stop()
    with closing(sqlite3.connect(catalog)) as connection, connection:  # As the migration leaves a row.
        connection.execute("DELETE FROM run_tags")
        connection.commit()
        assert "missing from the index of filters" in server.cli("check", check=False).stdout
        assert "Repos mended: 0" not in server.cli("repair").stdout
        server.cli("check")
        connection.execute("UPDATE runs SET is_tagged = 0, calls = NULL, failures = NULL, duration_us = NULL")
    server.start()
    assert len(ids(repo, connector="mail")) == 1
    [row] = result(repo.namespace.get("/stats", failed_in="stripe"))
    assert (row["runs"], row["failed_calls"], row["p50_ms"]) == (1, 1, 250)
    wait_until(lambda: not server.metrics()['artifacts_backlog{kind="run_details"}'])
    server.cli("check")

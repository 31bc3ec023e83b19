"""Filters, stats and exports, against a plain count of what was sent."""

import csv
import io
import json
import math
import os
import random
import statistics
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts_server.client import Client, Unreachable
from tests.server.features.runs.test_rendering import records, text
from tests.support.server import Namespace, error, message, notes, result

START, HOUR = 1_790_000_000_000, 3_600_000
METHODS = [("stripe", "charge"), ("stripe", "refund"), ("mail", "send"), ("__step", "now")]


def random_run(chance, number):
    at = START + chance.randrange(72) * HOUR + chance.randrange(2)
    log = [
        {
            "connector": connector,
            "method": method,
            **chance.choice([{"state": "applied"}] * 3 + [{"state": "executing"}, {"error": "no"}]),
        }
        for connector, method in chance.choices(METHODS, k=chance.randrange(4))
    ]
    optional = {
        "session": f"s{chance.randrange(20)}",
        "model": chance.choice(["small", "large"]),
        "usage": {
            "input_tokens": chance.randrange(999),
            "output_tokens": 3,
            "cost_usd": chance.randrange(8) / 8,
        },
        "labels": {"version": chance.choice(["A", "B", 2]), 'a."b"': chance.random() < 0.5},
        "createdAt": at - chance.randrange(9000),
    }
    return {
        "id": f"e{number}",
        "code": f"// {chance.choice(['zebra', 'heron'])}",
        "status": chance.choice(["completed"] * 3 + ["error", "rejected"]),
        "connectors": ["stripe", "mail"][: chance.randrange(3)],
        "updatedAt": at,
        "log": log,
        **{name: value for name, value in optional.items() if chance.random() < 0.8},
    }


@pytest.fixture(scope="module")
def fleet(server):
    """Its runs in the order of a list, oldest first, each with its repo and verdict."""
    namespace, chance, sent = Namespace(server, "fleet"), random.Random(15), []
    for name in ("agent-a", "agent-b", "other"):
        runs = [random_run(chance, number) for number in range(90)]
        result(namespace.repo(name).request("POST", "/runs/batch", json={"runs": runs}), 201)
        for run in runs:
            sent.append(run | {"repo": name, "verdict": chance.choice([None] * 4 + ["right", "wrong"])})
            if verdict := sent[-1]["verdict"]:
                result(
                    namespace.repo(name).request(
                        "PUT", f"/runs/{run['id']}/verdict", json={"verdict": verdict}
                    )
                )
    return namespace, sent


def calls(run, name=None, failed=False):
    return [
        call
        for call in run["log"]
        if call["connector"] != "__step"
        and name in (None, call["connector"], f"{call['connector']}.{call['method']}")
        and not (failed and call.get("state") == "applied")
    ]


def label(run, key):
    value = run.get("labels", {}).get(key)
    return value if value is None or isinstance(value, str) else json.dumps(value)


def time(milliseconds):
    return datetime.fromtimestamp(milliseconds // 1000, UTC)


FILTERS = [
    ("since", time(START + 30 * HOUR).isoformat(), lambda run: run["updatedAt"] >= START + 30 * HOUR),
    ("until", time(START + 50 * HOUR).isoformat(), lambda run: run["updatedAt"] < START + 50 * HOUR),
    ("status", "error", lambda run: run["status"] == "error"),
    ("status", "completed", lambda run: run["status"] == "completed"),
    ("session", "s3", lambda run: run.get("session") == "s3"),
    ("model", "small", lambda run: run.get("model") == "small"),
    ("label", "version=2", lambda run: label(run, "version") == "2"),
    ("label", 'a."b"=true', lambda run: label(run, 'a."b"') == "true"),
    ("called", "mail", lambda run: calls(run, "mail")),
    ("called", "stripe.refund", lambda run: calls(run, "stripe.refund")),
    ("failed_in", "stripe", lambda run: calls(run, "stripe", failed=True)),
    ("failed_in", "mail.send", lambda run: calls(run, "mail.send", failed=True)),
    ("connector", "mail", lambda run: "mail" in run["connectors"] or calls(run, "mail")),
    ("verdict", "wrong", lambda run: run["verdict"] == "wrong"),
    ("verdict", "none", lambda run: not run["verdict"]),
    ("search", "zebra", lambda run: "zebra" in run["code"]),
]
KEYS = {
    "hour": lambda run: time(run["updatedAt"]).strftime("%Y-%m-%dT%H:00Z"),
    "day": lambda run: str(time(run["updatedAt"]).date()),
    **{name: lambda run, name=name: run.get(name) for name in ("repo", "model", "status", "session")},
    **{f"label:{key}": lambda run, key=key: label(run, key) for key in ("version", 'a."b"')},
}


def plain_stats(runs, by):
    groups = defaultdict(list)
    for run in runs:
        names = {
            (each["connector"], f"{each['connector']}.{each['method']}" if "method" in by else None)
            for each in calls(run)
        }
        for connector, method in names if {"connector", "method"} & set(by) else [(None, None)]:
            of_call = {"connector": connector, "method": method}
            key = tuple(of_call[name] if name in of_call else KEYS[name](run) for name in by)
            key += (run["repo"] if "session" in by and run.get("session") else None,)
            groups[key].append((run, method or connector))
    return {
        key: plain_row(members) for key, members in (groups if by else {(None,): groups[(None,)]}).items()
    }


def plain_row(members):
    runs = [run for run, _ in members]
    costs = [run["usage"]["cost_usd"] for run in runs if "usage" in run]
    durations = sorted(run["updatedAt"] - run["createdAt"] for run in runs if "createdAt" in run)
    return {
        "runs": len(runs),
        "failed": sum(run["status"] == "error" for run in runs),
        "calls": sum(len(calls(*each)) for each in members),
        "failed_calls": sum(len(calls(*each, failed=True)) for each in members),
        **{name: sum(run["verdict"] == name for run in runs) for name in ("right", "wrong")},
        **{
            name: sum(run.get("usage", {}).get(name, 0) for run in runs)
            for name in ("input_tokens", "output_tokens", "cached_tokens")
        },
        "cost_usd": sum(costs) if costs else None,
        "estimated": 0,
        "unpriced": 0,
        "sessions": len({(run["repo"], run.get("session", run["id"])) for run in runs}),
        "p50_ms": statistics.median(durations) if durations else None,
        "p95_ms": durations[math.ceil(len(durations) * 0.95) - 1] if durations else None,
    }


def every_page(place, query, token):
    cursor = []
    while True:
        page = place.request("GET", "/runs", token, params=[*query, ("limit", 40), *cursor]).json()
        yield from ((run["repo"], run["execution_id"]) for run in page["result"])
        if "cursor" not in page["result_info"]:
            return
        cursor = [("cursor", page["result_info"]["cursor"])]


def test_lists_stats_and_exports_agree_with_a_plain_count(fleet):
    (namespace, sent), chance = fleet, random.Random(0)
    narrow = namespace.mint("agent-*", "read")
    for turn in range(60):
        chosen = [FILTERS[turn % len(FILTERS)], *chance.sample(FILTERS, turn // 20)]
        chosen = [
            *{
                (name, value if name == "label" else ""): (name, value, fits) for name, value, fits in chosen
            }.values()
        ]
        query, (token, repo) = (
            [each[:2] for each in chosen],
            chance.choice([(None, None), (narrow, None), (narrow, "agent-b")]),
        )
        runs = [
            run
            for run in (sent if repo else sorted(sent, key=lambda run: run["updatedAt"]))
            if all(fits(run) for *_, fits in chosen)
            and repo in (None, run["repo"])
            and not (token and run["repo"] == "other")
        ]
        names = [(run["repo"], run["id"]) for run in runs]
        assert [*every_page(namespace.repo(repo) if repo else namespace, query, token)] == names[::-1], query
        query += [("repo", repo)] if repo else []
        lines = namespace.request("GET", "/export", token, params=query).content.splitlines()
        assert [(line["repo"], line["id"]) for line in map(json.loads, lines)] == names, query
        by = ["method", "connector"] if turn == 5 else chance.sample([*KEYS, "connector", "method"], turn % 3)
        rows = result(
            namespace.request("GET", "/stats", token, params=query + [("by", ",".join(by))] * bool(by))
        )
        for row in rows:  # The tests of sessions count these.
            del row["sessions_right"], row["sessions_wrong"]
        assert {(*row.pop("key"), row.pop("repo")): row for row in rows} == plain_stats(runs, by), (
            query,
            by,
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("since", value) for value in ("yesterday", "", "24", "-1h", "1e9d", "2026-13-01")),
        *(("label", value) for value in ("version", "=B", "a=\0")),
        *(("by", value) for value in ("", "colour", "day,day", "day,model,repo", "label:", "label:\0")),
        *(("until", "soon"), ("verdict", "good"), ("session", ""), ("failed_in", "x" * 600), ("repo", "a b")),
    ],
)
def test_a_bad_filter_is_named(repo, name, value):
    for route in ["/stats"] if name == "by" else ["/stats", "/export"] + ["/runs"] * (name != "repo"):
        refused = repo.namespace.get(route, **{name: value})
        assert refused.status_code == 400 and name in message(refused)


def test_ages_count_back_from_now(server, repo):
    now = datetime.now(UTC)
    for name, age in (("old", 30), ("new", 2), ("future", -99)):
        repo.record(id=name, updatedAt=(now - timedelta(hours=age)).isoformat())
    with Client(server.url, server.admin) as client:

        def ids(**filters):
            return [run.execution_id for run in client.list_runs(repo.full_name, **filters).items]

        assert ids(since="24h") == ids(since=now - timedelta(days=1)) == ["future", "new"]
        assert ids(since="1w", until="1.5h") == ["new", "old"]
    assert "later than until" in message(repo.get("/runs", since="1h", until="2h"))


def test_an_execution_counts_once(namespace, repo, git):
    def counts(token=None, **query):
        rows = result(namespace.get("/stats", token, by="repo", **query))
        return {row["key"][0]: (row["runs"], row["input_tokens"]) for row in rows}

    cost = {"usage": {"input_tokens": 10}}
    repo.record(id="a", **cost)
    repo.record(id="a", status="rolled_back", **cost)
    repo.record(id="b", **cost)
    work = git.clone(repo)
    work("commit", "--allow-empty", "--reuse-message=HEAD")
    work("push")
    fork = repo.fork("fork")
    fork.record(id="c", **cost)
    fork.fork("grandchild")
    assert counts() == {"agent": (2, 20), "fork": (1, 10)}
    assert "is a fork" in notes(namespace.get("/stats", repo="fork"))[0]
    assert counts(status="rolled_back") == {"agent": (1, 10)}
    assert counts(fork.mint("read")) == {"fork": (3, 30)}
    result(repo.request("POST", "/trim", json={"keep": 2, "confirm": True}))
    assert counts() == {"agent": (1, 10), "fork": (2, 20)}
    result(repo.request("DELETE"))
    assert counts() == {"fork": (3, 30)}
    assert error(namespace.get("/stats", fork.mint("read"), repo="grandchild"))[0] == 403


contexts = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(["session", "question", "answer", "model", "intent"], text),
        "usage": st.fixed_dictionaries(
            {}, optional={"input_tokens": st.integers(0, 9), "cost_usd": st.floats(0, 9)}
        ),
        "duration_ms": st.floats(0, 1e6),
        "createdAt": st.sampled_from([0, 1798268326000]),
        "updatedAt": st.just("1970-01-20T00:00:00.5"),
        "labels": st.dictionaries(text, text | st.booleans() | st.integers() | st.floats(), max_size=3),
        "branch": st.sampled_from(["runs", "main"]),
        "code": st.sampled_from([None, "", "Authorization: Bearer abcdefghijklmnop1234567890"]),
        "trailers": st.sampled_from(
            [{"Codemode-Context": '{"model":"m"}'}, {"codemode-context": "x", "A": "1", "a": "2"}]
        ),
    },
)


def test_an_export_gives_the_same_commits_again(namespace):
    sent = []

    @settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 30)) * 6)
    @given(records, contexts)
    def collect(record, context):
        fields = record | context | {"id": f"e{len(sent)}"}
        sent.append(fields | ({"answer": "a"} if fields["code"] is None else {}))

    collect()

    def push(name, runs):
        reply = namespace.repo(name).request("POST", "/runs/batch", content=json.dumps({"runs": runs}))
        return [receipt["sha"] for receipt in result(reply)]

    commits = push("first", sent)
    exported = [json.loads(line) for line in namespace.get("/export", repo="first").content.splitlines()]
    assert (
        [line["sha"] for line in exported] == commits == push("second", exported) == push("first", exported)
    )
    assert push("third", [result(namespace.repo("first").get(f"/runs/{sha}")) for sha in commits]) == commits


def test_an_export_is_cut_off_rather_than_left_incomplete(repo):
    for number in range(30):
        repo.record(result=os.urandom(400_000).hex(), id=f"e{number}")

    class Trimming(io.BytesIO):
        def writelines(self, blocks):
            self.write(next(blocks))
            result(repo.request("POST", "/trim", json={"keep": 29, "confirm": True}))
            super().writelines(blocks)

    with Client(repo.server.url, repo.mint("read")) as client, pytest.raises(Unreachable, match="cut short"):
        client.export_runs(repo.full_name, file := Trimming())
    assert b'"id":"e0"' in file.getvalue()


def test_an_operators_questions_are_each_one_command(server, namespace, tmp_path):
    repo, place = namespace.repo(), namespace.name
    log = [
        {"connector": "stripe", "method": "charge", "error": "card declined"},
        {"connector": "mail", "method": "send", "state": "error"},
    ]
    common = {"session": "s1", "question": "Refund order 7", "model": "=cmd()", "labels": {"version": "B"}}
    repo.record(id="1", code="first()", status="error", log=log, usage={"cost_usd": 0.5}, **common)
    repo.record(id="other", code="other()", session="s2", answer="No", labels={"version": " @A"})
    repo.record(id="2", code="second()", answer="Refunded", result=1, **common)

    [_, row] = server.cli(
        "run", "log", place, "--since", "24h", "--status", "error", "--failed-in", "stripe"
    ).stdout.splitlines()
    assert "stripe.charge: card declined" in row
    for arguments in ([repo.full_name], [repo.full_name, "1"], [place, "--session", "s1"]):
        shown = server.cli("run", "show", *arguments).stdout
        places = [shown.index(text) for text in ("Refund order 7", "first()", "second()", "Refunded")]
        assert places == sorted(places) and "other()" not in shown

    server.cli("run", "judge", place, "--session", "s1", "--right")
    server.cli("run", "judge", repo.full_name, "other", "--wrong", "--note", "rude")
    assert "100.0% (2/2)" in server.cli("run", "stats", place, "--by", "label:version").stdout
    table = [
        *csv.DictReader(
            io.StringIO(server.cli("run", "stats", place, "--by", "model,label:version", "--csv").stdout)
        )
    ]
    assert [(row["model"], row["label:version"], row["cost_usd"]) for row in table] == [
        ("'=cmd()", "B", "0.5"),
        ("", "' @A", ""),
    ]
    assert json.loads(server.cli("run", "stats", repo.full_name, "--json").stdout)[0]["runs"] == 3

    server.cli("run", "export", repo.full_name, "-o", tmp_path / "runs.jsonl")
    frame = pandas.read_json(tmp_path / "runs.jsonl", lines=True)
    assert [*frame["verdict"]] == ["right", "wrong", "right"]
    pushed = server.cli("run", "push", f"{place}/copy", tmp_path / "runs.jsonl", "--json")
    assert [each["sha"] for each in json.loads(pushed.stdout)] == [*frame["sha"]]
    copied = result(repo.namespace.repo("copy").get("/runs"))
    assert [each["verdict"] for each in copied] == ["right", "wrong", "right"]
    one = server.cli("run", "show", repo.full_name, "1", "--json").stdout
    assert frame["sha"][0] in server.cli("run", "push", f"{place}/single", "-", input=one).stdout

    [line] = server.cli(
        "run", "export", repo.full_name, "--format", "chat", "--verdict", "right"
    ).stdout.splitlines()
    said = json.loads(line)["messages"]
    assert [each["role"] for each in said] == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert (said[0]["content"], said[-1]["content"]) == ("Refund order 7", "Refunded")
    assert json.loads(said[3]["tool_calls"][0]["function"]["arguments"]) == {"code": "second()\n"}
    assert said[4]["tool_call_id"] == said[3]["tool_calls"][0]["id"]
    for by in ({"by": "day"}, {}):
        assert "namespace" in notes(Namespace(server, "mistyped").get("/stats", **by))[0].lower()


def test_a_chat_invents_no_question_and_says_when_steps_may_be_missing(server, repo):
    repo.record(code=None, answer="It is 42")
    repo.record(code="// Add\n1 + 1", answer="Two")
    repo.record(code="2 + 2", intent="What is two and two?")
    done = server.cli("run", "export", repo.full_name, "--format", "chat", "--status", "completed")
    chats = [json.loads(line)["messages"] for line in done.stdout.splitlines()]
    asked = [each["content"] for chat in chats for each in chat if each["role"] == "user"]
    assert len(chats) == 3 and asked == ["What is two and two?"]
    assert "no message from the user: 2" in done.stderr and "lacks its steps" in done.stderr


def test_a_filter_does_not_change_the_verdict_of_an_exported_session(server, repo):
    repo.record(session="s", question="Total?", answer="10", verdict="right")
    repo.record(session="s", status="error", error="x", verdict="wrong")
    export = "run", "export", repo.full_name, "--format", "tasks", "--status", "completed"
    assert server.cli(*export).stdout == ""
    assert json.loads(server.cli(*export, "--verdict", "wrong").stdout).keys() == {"task_id", "question"}


@pytest.mark.parametrize("field", ["result", "intent", "model", "session"])
def test_two_agents_runs_with_one_id_and_time_are_both_exported(server, namespace, field):
    for name in ("ada", "bob"):
        namespace.repo(name).record(id="1", code="go()", updatedAt=1_760_000_000_000, **{field: name})
    assert len(server.cli("run", "export", namespace.name, "--format", "chat").stdout.splitlines()) == 2


@pytest.mark.parametrize("name", [".", ".."])
def test_a_session_or_a_run_whose_name_is_dots_can_be_judged(server, repo, name):
    repo.record(session=name), repo.record(id=name)
    assert "Right: 2." in server.cli("judge", repo.full_name, "--name", "j", "--command", "echo right").stdout


@pytest.mark.parametrize("session", ["two\nlines", "a/{b}?c#%2F"])
def test_any_session_can_be_judged(server, repo, session):
    repo.record(session=session)
    server.cli("run", "judge", repo.full_name, "--session", session, "--right")
    assert result(repo.get("/runs"))[0]["verdict"] == "right"

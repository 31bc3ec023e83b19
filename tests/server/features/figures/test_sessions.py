"""Sessions, their comparison and their cost, against a plain count of what was sent."""

import json
import random
import statistics
import sys
from collections import defaultdict

import pytest

from artifacts_server.client import Client
from artifacts_server.wire import error_kinds
from tests.support.server import Namespace, message, notes, result
from tests.support.site import Site

START = 1_790_000_000_000


def send(repo, runs):
    runs = [{"code": "work()", "status": "completed", **run} for run in runs]
    result(repo.request("POST", "/runs/batch", json={"runs": runs}), 201)


def judge(repo, session, verdict):
    path = f"/sessions/{session}/verdict"
    result(repo.namespace.request("PUT", path, params={"repo": repo.name}, json={"verdict": verdict}))


def cli(namespace, *arguments, **options):
    return namespace.server.cli(*arguments, ARTIFACTS_TOKEN=namespace.server.admin, **options)


def every_session(namespace, token=None, **query):
    while True:
        page = namespace.get("/sessions", token, **query).json()
        yield from page["result"]
        if not (cursor := page["result_info"].get("cursor")):
            return
        query["cursor"] = cursor


@pytest.fixture(scope="module")
def fleet(server):
    """Two repos whose sessions overlap in time and share their names. It gives each session's runs."""
    namespace, chance, sessions = Namespace(server, "sessions"), random.Random(30), defaultdict(list)
    result(namespace.request("PUT", "/prices", json={"models": {"own": {"input": 1e6, "output": 1e6}}}))
    for offset, name in enumerate(("ada", "bob")):
        runs = []
        for number in range(150):
            session = chance.randrange(50)
            run = {
                "id": f"e{number}",
                "status": chance.choice(["completed"] * 4 + ["error"]),
                "updatedAt": START + number * 2 + offset,
                "labels": {"version": "AB"[session % 2]},
                "model": "own",
                "usage": {"input_tokens": chance.randrange(1, 99), "output_tokens": 3},
                "duration_ms": chance.randrange(1, 900),
                "question": f"Question {number}?",
                "answer": f"Answer {number}",
            } | ({"session": f"s{session}"} if session < 44 else {})
            runs.append(run | chance.choice([{}, {}, {"verdict": "right"}, {"verdict": "wrong"}]))
            sessions[name, run.get("session", number)].append(runs[-1])
        send(namespace.repo(name), runs)
    namespace.repo("ada").fork("ada-fork")
    return namespace, sessions


def verdict_of(runs):
    return next((run["verdict"] for run in reversed(runs) if "verdict" in run), None)


def cost_of(runs):
    return sum(run["usage"]["input_tokens"] + 3 for run in runs)


@pytest.mark.parametrize(
    ("query", "keeps"),
    [
        ({}, lambda run, runs: True),
        ({"status": "error"}, lambda run, runs: run["status"] == "error"),
        ({"label": "version=B"}, lambda run, runs: run["labels"]["version"] == "B"),
        ({"verdict": "wrong"}, lambda run, runs: verdict_of(runs) == run.get("verdict") == "wrong"),
        ({"verdict": "right"}, lambda run, runs: verdict_of(runs) == "right" and "verdict" in run),
        ({"verdict": "none"}, lambda run, runs: verdict_of(runs) is None),
    ],
)
def test_pages_list_each_whole_session_once_and_the_newest_first(fleet, query, keeps):
    namespace, sessions = fleet
    times = {key: [run["updatedAt"] for run in runs if keeps(run, runs)] for key, runs in sessions.items()}
    expected = [
        {
            "repo": key[0],
            "session": (runs := sessions[key])[0].get("session"),
            "question": runs[0]["question"],
            "answer": runs[-1]["answer"],
            "runs": len(runs),
            "cost_usd": cost_of(runs),
            "duration_ms": sum(run["duration_ms"] for run in runs),
            "verdict": verdict_of(runs),
        }
        for key in sorted(filter(times.get, times), key=lambda key: -times[key][-1])
    ]
    listed = [
        {name: each[name] for name in expected[0]} for each in every_session(namespace, limit=7, **query)
    ]
    assert listed == expected
    of_bob = [*every_session(namespace, namespace.mint("bob", "read"), limit=7, **query)]
    assert [each["question"] for each in of_bob] == [
        each["question"] for each in expected if each["repo"] == "bob"
    ]


def test_stats_and_comparisons_count_sessions(fleet):
    namespace, sessions = fleet
    sides = {
        side: [runs for runs in sessions.values() if runs[0]["labels"]["version"] == side] for side in "AB"
    }
    [compared] = result(namespace.get("/comparison", by="label:version"))
    assert (compared["baseline_key"], compared["key"], compared["sessions"]) == ("A", "B", len(sides["B"]))
    for row, field in zip(
        result(namespace.get("/stats", by="label:version")), ("baseline", "value"), strict=True
    ):
        own = sides[row["key"][0]]
        verdicts = [*filter(None, map(verdict_of, own))]
        counts = [len(own), verdicts.count("right"), verdicts.count("wrong")]
        assert [row["sessions"], row["sessions_right"], row["sessions_wrong"]] == counts
        measures = {
            "right": [each == "right" for each in verdicts],
            "failed": [any(run["status"] == "error" for run in runs) for runs in own],
            "cost_usd": [*map(cost_of, own)],
            "tokens": [sum(sum(run["usage"].values()) for run in runs) for runs in own],
            "duration_ms": [sum(run["duration_ms"] for run in runs) for runs in own],
        }
        for name, values in measures.items():
            each = compared[name]
            assert each[field] == pytest.approx(statistics.fmean(values)), name
            assert each["low"] < each["value"] - each["baseline"] < each["high"]
    [flipped] = result(namespace.get("/comparison", by="label:version", baseline="B"))
    assert flipped["tokens"]["low"] == pytest.approx(-compared["tokens"]["high"])
    [own] = result(namespace.get("/comparison", namespace.mint("bob", "read"), by="label:version"))
    assert own["sessions"] + own["baseline_sessions"] == sum(repo == "bob" for repo, _ in sessions)
    for by in ("repo", "status", "model", "day", "connector", "method", "error", "memory", "session"):
        result(namespace.get("/comparison", by=by))


@pytest.mark.parametrize(
    ("route", "query", "named"),
    [
        ("/comparison", {}, "by"),
        ("/comparison", {"by": "model,repo"}, "by"),
        ("/comparison", {"by": "colour"}, "by"),
        ("/comparison", {"by": "repo", "baseline": "eve"}, "baseline"),
        ("/sessions", {"cursor": "x"}, "cursor"),
        ("/sessions", {"limit": 0}, "limit"),
    ],
)
def test_a_bad_parameter_is_named(fleet, route, query, named):
    refused = fleet[0].get(route, **query)
    assert refused.status_code == 400 and named in message(refused)


def test_a_verdict_on_the_session_wins_over_a_steps_own(repo):
    send(repo, [{"id": "a", "session": "s"}, {"id": "b", "session": "s"}])
    result(repo.request("PUT", "/runs/b/verdict", json={"verdict": "wrong", "note": "A detour"}))
    judge(repo, "s", "right")
    repo.record(id="a", session="s", status="rolled_back")
    [listed], [summed] = (result(repo.namespace.get(route)) for route in ("/sessions", "/stats"))
    assert (listed["verdict"], listed["runs"], summed["sessions_right"], summed["sessions_wrong"]) == (
        "right",
        2,
        1,
        0,
    )


def test_compare_says_it_in_words_and_gates(repo):
    rights = {"v9": 43, "v10": 41, "v11": 15}
    for version, right in rights.items():
        send(
            repo,
            [
                {
                    "session": f"{version}-{number}",
                    "labels": {"v": version},
                    "verdict": "right" if number < right else "wrong",
                }
                for number in range(100)
                for _ in range(1 + (version == "v10" and number < right))
            ],
        )
    asked = ("run", "compare", repo.namespace.name, "--by", "label:v")
    said = cli(repo.namespace, *asked).stdout
    assert "Against v9 (100 sessions), v10 (100 sessions) may be better or worse: there are too few" in said
    assert (
        "43.0% of 100" in said and "41.0% of 100" in said and "v11 (100 sessions) is right less often" in said
    )
    assert cli(repo.namespace, *asked, "--fail-if-worse", check=False).returncode == 1
    cli(repo.namespace, *asked, "--fail-if-worse", "--baseline", "v11")
    empty = cli(repo.namespace, *asked, "--fail-if-worse", "--label", "v=v9", check=False)
    assert empty.returncode == 1 and "nothing to compare" in empty.stderr
    assert "v11-99" in cli(repo.namespace, "run", "sessions", repo.full_name, "-n", "1").stdout


def test_tokens_are_priced_and_an_unknown_cost_is_never_zero(repo):
    namespace, usage = (
        repo.namespace,
        {"input_tokens": 1_000_000, "cached_tokens": 400_000, "output_tokens": 100_000},
    )
    models = ("gpt-4o", "openai/gpt-4o", "openai:gpt-4o", "claude-sonnet-4-5", "ollama/gpt-4o", "home-made")
    send(repo, [{"model": model, "usage": usage, "session": model} for model in models])
    send(repo, [{"model": "stated", "usage": usage | {"cost_usd": 0}}, {"model": "no tokens"}])
    head = result(repo.get("/runs/HEAD"))["sha"]

    def costs():
        rows = result(namespace.get("/stats", by="model"))
        return {row["key"][0]: (row["cost_usd"], row["estimated"], row["unpriced"]) for row in rows}

    assert costs() == {
        **dict.fromkeys(models[:3], (3, 1, 0)),
        "claude-sonnet-4-5": (3.42, 1, 0),
        **dict.fromkeys(models[4:], (None, 0, 1)),
        "stated": (0, 0, 0),
        "no tokens": (None, 0, 0),
    }
    said = cli(namespace, "run", "stats", namespace.name)
    assert "~12.4200+" in said.stdout and "estimate" in said.stderr and "no price" in said.stderr
    assert "no price: 2" in str(notes(namespace.get("/comparison", by="model")))

    cli(namespace, "price", "set", namespace.name, "home-made", "--input", "1", "--output", "10")
    cli(namespace, "price", "set", namespace.name, "gpt-4o", "--input", "1", "--cached", "0", "--output", "0")
    assert (costs()["home-made"], costs()["gpt-4o"]) == ((2, 1, 0), (0.6, 1, 0))
    cli(namespace, "price", "delete", namespace.name, "gpt-4o")
    with Client(namespace.server.url, namespace.mint("*", "read")) as client:
        assert [*client.get_prices(namespace.name).models] == ["home-made"]
    assert costs()["gpt-4o"] == (3, 1, 0) and result(repo.get("/runs/HEAD"))["sha"] == head
    for token in (namespace.mint("*"), namespace.mint("agent", "admin")):
        assert namespace.request("PUT", "/prices", token, json={"models": {}}).status_code == 403
    for price in ({"input": -1, "output": 1}, {"input": 1}, {"input": 1, "output": 1, "cache": 1}):
        assert namespace.request("PUT", "/prices", json={"models": {"m": price}}).status_code == 400
    result(repo.request("DELETE"))
    namespace.request("DELETE").raise_for_status()
    assert result(namespace.get("/prices")) == {"models": {}}


@pytest.mark.parametrize("written", [1200, 1200.0, "1200", "1200.0", " 1,200 ", "1.2e3"])
def test_a_number_counts_however_it_is_written(repo, written):
    usage = {"input_tokens": written, "cost_usd": written}
    assert not notes(repo.post_run(usage=usage, duration_ms=written))
    [row] = result(repo.namespace.get("/stats"))
    assert (row["input_tokens"], row["cost_usd"], row["p50_ms"]) == (1200, 1200, 1200)


def test_the_overview_has_shares_the_true_median_and_every_run(repo):
    old = [{"updatedAt": START - 400 * 86_400_000, "labels": {"v": "A"}, "usage": {"input_tokens": 5}}] * 2
    new = [
        {
            "labels": {"v": "B"},
            "session": f"s{number // 4}",
            "duration_ms": seconds * 1000,
            "usage": {"cost_usd": 0.5},
        }
        for number, seconds in enumerate([1, 2, 8, 9] * 5)
    ]
    send(repo, old + new)
    judge(repo, "s0", "right")
    judge(repo, "s1", "wrong")
    site = Site(repo.namespace.server, repo.namespace.server.admin)
    page = site.get(f"{repo.namespace.name}?by=label:v").text
    site.close()
    assert "The plots leave out" in page and ">22 </a>runs" in page
    for shown in (
        "<b>5.0 s</b>",
        "without 2 unpriced runs",
        '<td data-title="Cost">unknown</td>',
        ">50.0%</a>right, of 2 judged",
    ):
        assert shown in page


@pytest.mark.parametrize(
    "alike",
    [
        ["KeyError: 'price'", 'KeyError: "name"'],
        ["Order 123 not found", "Order 99871 not found", "Order #W2378156 not found"],
        [
            "timeout after 30.5s calling https://a.example/v1/7?x=1",
            "timeout after 2s calling http://b.example",
        ],
        ["no such column: T1.name", "no such column: price"],
        ["user ada@example.com has no card_7a9f", "user bob.b@mail.example has no card_0001"],
        ["ENOENT: open /tmp/a/b.txt", "ENOENT: open /var/data.csv"],
        ["foo is not defined\n    at main (run.js:1:2)", "lamps is not defined"],
        ["id 550e8400-e29b-41d4-a716-446655440000 at 2026-01-02T03:04:05Z", "id 7 at 2025-11-30"],
        [
            "Traceback (most recent call last):\n  File 'a', line 1\n    x[3]\nIndexError: out of range",
            "IndexError: out of range",
        ],
        [
            "Code execution failed at line 'a = f('x')\nb' due to: TypeError: no",
            "Code execution failed at line 'c' due to: TypeError: no",
        ],
        [
            "Error code: 429 - {'error': {'message': 'Rate limit of 30 reached'}}",
            "Error code: 429 - {'error': {'message': 'Rate limit of 9 reached'}}",
        ],
    ],
)
def test_errors_that_differ_only_in_their_values_are_one_kind(alike):
    assert len({*map(error_kinds.of, alike)}) == 1


def test_different_errors_are_different_kinds():
    errors = ["HTTP 404", "HTTP 500", "KeyError: 'a'", "ValueError: 'a'", "Error: timeout", "Error: refused"]
    errors += ["no such column: a", "no such table: a", "can't pay, it's late", "can't ship, it's late"]
    errors += ["{'error': {'message': 'Rate limit reached'}}", "{'error': {'message': 'Bad key given'}}"]
    errors += [
        '{"error": "card expired"}',
        '{"error": "out of stock"}',
        "Failed:\nno disk",
        "Failed:\nno net",
    ]
    assert len({*map(error_kinds.of, errors)}) == len(errors)


def test_stats_by_error_lead_to_their_runs_in_forks_and_after_a_purge(repo):
    namespace = repo.namespace
    swallowed = {"log": [{"connector": "shop", "method": "pay", "error": "card 4 of Zanzibar expired"}]}
    failed = [{"status": "error", "error": f"Order {number} not found"} for number in range(3)]
    send(repo, [{}, swallowed, {"status": "error"}, swallowed, *failed])
    rows = result(namespace.get("/stats", by="error"))
    expected = [("Order * not found", 3), ("card * of Zanzibar expired", 2), ("(no message)", 1)]
    assert [(row["key"][0], row["runs"]) for row in rows] == expected
    fork = repo.fork("fork")
    for kind, count in expected:
        assert len(result(fork.get("/runs", error=kind))) == count
    assert (
        cli(namespace, "run", "log", repo.full_name, "--error", expected[0][0]).stdout.count("not found") == 3
    )
    result(fork.request("DELETE"))
    result(repo.request("POST", "/purge", json={"text": "Zanzibar", "confirm": True}))
    assert "Zanzibar" not in namespace.get("/stats", by="error").text


def test_metrics_count_each_namespaces_work_once(repo):
    namespace, usage = repo.namespace, {"input_tokens": 1_000_000, "output_tokens": 100_000}
    repo.record()
    fork = repo.fork("fork")
    call = {"connector": "shop", "method": "pay", "error": "no"}
    send(
        fork,
        [{"id": "a", "model": "gpt-4o", "usage": usage, "session": "s"}, {"status": "error", "log": [call]}],
    )
    send(fork, [{"usage": {"cost_usd": 0.25}}, {"model": "home-made", "usage": usage}])
    judge(fork, "s", "right")
    repo.record()
    result(repo.merge("main", source_repo="fork", strategy="squash"), 201)
    text = namespace.server.api.get(
        f"{namespace.server.url}/metrics", headers={"Authorization": f"Bearer {namespace.server.admin}"}
    ).text
    label = f'namespace="{namespace.name}"'
    for line in (
        f"runs_total{{{label}}} 6.0",
        f"failed_runs_total{{{label}}} 1.0",
        f"failed_calls_total{{{label}}} 1.0",
        f'verdicts_total{{{label},verdict="right"}} 1.0',
        f'tokens_total{{kind="output",{label}}} 200000.0',
        f"cost_usd_total{{{label}}} 3.75",
        f"unpriced_runs_total{{{label}}} 1.0",
    ):
        assert f"artifacts_namespace_{line}" in text


def test_the_sessions_judged_right_become_tasks_for_the_users_own_agent(repo, tmp_path):
    asked = {
        "sum": ("2 + 3; $(touch x)", "5"),
        "product": ("2 * 3", "6"),
        "hang": ("wait", "1"),
        "bad": ("1 + 1", "3"),
    }
    for name, (question, answer) in asked.items():
        send(repo, [{"session": name, "question": question}, {"session": name, "answer": answer}])
        judge(repo, name, "wrong" if name == "bad" else "right")
    tasks, agent = tmp_path / "tasks.jsonl", tmp_path / "agent.py"
    cli(repo.namespace, "run", "export", repo.namespace.name, "--format", "tasks", "-o", tasks)
    lines = tasks.read_text().splitlines()
    assert [json.loads(line) for line in lines] == [
        {"task_id": f"agent/{name}", "question": question, "answer": answer}
        for name, (question, answer) in [*asked.items()][:3]
    ]
    tasks.write_text("\ufeff" + "\r\n\r\n".join(lines))
    agent.write_text("import time\nif input() == 'wait': time.sleep(60)\nprint('Thinking')\nprint(5.0)")
    command = (
        "eval",
        tasks,
        "--command",
        f"{sys.executable} {agent}",
        "--timeout",
        "3",
        "--concurrency",
        "3",
    )
    done = cli(repo.namespace, *command, "--fail-if-worse", check=False, cwd=tmp_path)
    assert done.returncode == 1 and "Right: 1 of 3" in done.stdout and not (tmp_path / "x").exists()
    assert "agent/product: it answered" in done.stderr and "agent/hang: it took over 3 s" in done.stderr
    assert "would replace" in cli(repo.namespace, *command, "--out", tasks, check=False).stderr
    failing = json.loads(
        cli(repo.namespace, "eval", tasks, "--command", "echo Broken >&2; exit 3", "--json").stdout
    )
    assert {each["error"] for each in failing["attempts"]} == {"it exited with 3: Broken"}

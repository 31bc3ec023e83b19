"""Verdicts and examples follow their runs."""

import json

import pytest

from artifacts_server.client import Outbox
from tests.support.memory import examples, judge, judge_session, offer, totals, verdicts
from tests.support.server import Namespace, error, notes, result, wait_until


def found(namespace):
    asked = {"scope": "lamps", "question": "How many lamps?", "verified": True}
    return [
        (each["repo"], each["task"])
        for each in result(namespace.request("POST", "/examples/search", json=asked))
    ]


@pytest.mark.parametrize("strategy", ["merge", "squash"])
@pytest.mark.parametrize("runs_branch", [None, "runs"])
def test_a_merged_workspace_leaves_its_runs_verdicts_and_examples(namespace, git, runs_branch, strategy):
    parent = namespace.create(runs_branch=runs_branch)
    result(parent.commit({"a": "1"}))
    parent.record(id="earlier")
    fork = parent.fork("task")
    parent.record(id="meanwhile")
    result(fork.commit({"b": "2"}))
    fork.record(id="work", example=offer(), session="s", duration_ms=5)
    given = result(judge(fork, "work", "right", note="Checked"))
    result(parent.merge("main", source_repo="task", strategy=strategy), 201)
    assert totals(namespace) == (3, 1, 0)
    assert result(parent.merge("main", source_repo="task"), 200)["result"] == "up_to_date"
    result(fork.request("PATCH", json={"ttl": 1}))
    wait_until(lambda: fork.get().status_code == 404)

    assert verdicts(parent) == {"earlier": None, "meanwhile": None, "work": "right"}
    kept = result(parent.get("/runs/work"))
    same = ("verdict_note", "judged_by", "judged_at", "session", "duration_ms")
    assert [kept[name] for name in same] == [given[name] for name in same]
    assert found(namespace) == [("agent", "t")] and totals(namespace) == (3, 1, 0)
    files = git.verified_clone(parent)("ls-tree", "--name-only", "main").split()
    assert files == ["a", "b"] or not runs_branch


def test_a_workspaces_run_keeps_apart_from_another_with_its_id(namespace):
    parent = namespace.create(runs_branch="runs")
    result(parent.commit({"a": "1"}))
    for number, verdict in enumerate(("right", "wrong", None)):
        fork = parent.fork("task")
        fork.record(id="run-1", result=number, session="1")
        result(judge(fork, "run-1", verdict))
        result(parent.merge("main", source_repo="task"))
        fork.record(id="run-2", result=number, session="1")
        result(parent.merge("main", source_repo="task"))
        if verdict:
            result(fork.request("DELETE"))
    listed = result(parent.get("/runs"))[::-1]
    assert [run["verdict"] for run in listed[::2]] == ["right", "wrong", None]
    assert [run["session"] for run in listed[::2]] == [run["session"] for run in listed[1::2]]
    assert len({run["session"] for run in listed}) == 3

    purged = result(
        parent.request("POST", "/purge", json={"run": listed[4]["execution_id"], "confirm": True})
    )
    assert purged["forks"] == [fork.full_name]
    assert "purge" in notes(parent.merge("main", source_repo="task"))[0] and len(verdicts(parent)) == 5


def test_only_a_parent_takes_examples_at_a_merge(namespace, repo):
    repo.record(id="e", example=offer())
    result(judge(repo, "e", "right"))
    for name, deleted in (("scratch", "scratch"), ("unrelated", "agent")):
        result(namespace.create(name).merge("main", source_repo="agent"), 201)
        result(namespace.repo(deleted).request("DELETE"))
        assert found(namespace) == [("agent" if name == deleted else name, "t")]


def test_a_deleted_fork_overrules_no_verdict(repo):
    repo.record()
    fork = repo.fork("task")
    fork.record(id="e")
    result(repo.merge("main", source_repo="task"), 201)
    result(judge(repo, "e", "wrong", repo.mint()))
    result(judge(fork, "e", "right", fork.mint()))
    result(fork.request("DELETE"))
    assert verdicts(repo)["e"] == "wrong"


def test_a_merge_brings_back_nothing_that_the_parent_removed(namespace):
    parent = namespace.create(runs_branch="runs")
    result(parent.commit({"a": "1"}))
    for name in "abcd":
        parent.record(id=name)
    parent.fork("task", default_branch_only=False).record(id="new")
    result(parent.request("POST", "/purge", json={"run": "c", "confirm": True}))
    result(parent.request("POST", "/trim", json={"keep": 1, "confirm": True}))
    result(parent.merge("main", source_repo="task"))
    assert [*verdicts(parent)] == ["new", "d"]
    assert "trimmed" in notes(again := parent.post_run(id="a"))[0] and again.status_code == 200


def test_a_fork_that_catches_up_takes_no_example_from_its_parent(namespace, repo):
    repo.record()
    fork = repo.fork("task")
    repo.record(id="later", example=offer())
    result(judge(repo, "later", "right"))
    result(fork.merge("main", source_repo="agent"), 201)
    assert verdicts(fork)["later"] == "right" and found(namespace) == [("agent", "t")]


def test_an_inherited_run_has_one_verdict_as_far_as_the_judge_may_write(namespace, repo):
    repo.record(id="a", example=offer())
    repo.record(id="b", example=offer("u"))
    fork = repo.fork("task")
    result(judge(fork, "a", "right"))
    assert verdicts(repo) == verdicts(fork) == {"a": "right", "b": None} and totals(namespace) == (2, 1, 0)

    result(judge(fork, "b", "right", fork.mint("append")))
    assert verdicts(repo)["b"] is None and found(namespace) == [("agent", "t")]
    assert totals(namespace) == totals(namespace, verdict="right") == (2, 2, 0)
    result(fork.request("DELETE"))
    assert verdicts(repo)["b"] is None


def test_a_merge_revives_no_verdict_that_was_taken_back_or_overruled(namespace, repo):
    own = repo.mint("write")
    for name in "ab":
        repo.record(id=name)
        result(judge(repo, name, "right", own))
    fork = repo.fork("task")
    result(judge(repo, "a", None, own))
    result(judge(repo, "b", "wrong", own))
    fork.record(id="c")
    result(repo.merge("main", source_repo="task"), 201)
    assert verdicts(repo) == {"a": None, "b": "wrong", "c": None}


def test_an_example_outlives_its_repo_in_a_fork(namespace, repo):
    repo.record(id="a", example=offer())
    repo.fork("heir")
    result(judge(repo, "a", "right", repo.mint()))
    result(repo.request("DELETE"))
    assert found(namespace) == [("heir", "t")]


def test_an_undone_force_push_brings_back_the_verdict_and_the_example(namespace, repo):
    first, sha = repo.record(), repo.record(id="e", example=offer())
    repo.record(id="shown", trailers={"Codemode-Examples": f"agent@{sha}"})
    for name in ("e", "shown"):
        result(judge(repo, name, "right", note="Checked"))
    before, tip = examples(namespace), result(repo.get("/runs/HEAD"))["sha"]

    def move(target):
        repo.server.cli("ref", "move", repo.full_name, "main", target)

    move(first)
    assert examples(namespace) == found(namespace) == []
    repo.record(id="e", result="another run with that id")
    assert verdicts(repo)["e"] is None
    move(tip)
    assert examples(namespace) == before and before[0]["record"] == {"right": 1, "wrong": 0}
    assert result(repo.get("/runs/e"))["verdict_note"] == "Checked" and found(namespace) == [("agent", "t")]


def test_an_export_carries_verdicts_and_examples(server, namespace, repo):
    elsewhere, reviewer = Namespace(server, namespace.name + "-copy"), repo.mint("write")
    repo.record(id="a", session="s", example=offer())
    repo.record(id="b", session="s", example=offer("u") | {"ok": False})
    result(judge(repo, "b", "wrong", reviewer, note="Wrong table"))
    result(judge_session(repo, "s", "right", reviewer))
    namespace.repo("other").record(id="a")
    exported = server.cli("run", "export", namespace.name).stdout

    refused = server.cli("run", "push", f"{elsewhere.name}/one", "-", input=exported, check=False)
    assert "2 repos" in refused.stderr and elsewhere.repo("one").get().status_code == 404
    for _ in range(2):
        server.cli("run", "push", elsewhere.name, "-", input=exported)

    def lines(text):
        return sorted(map(json.loads, text.splitlines()), key=lambda line: (line["repo"], line["id"]))

    assert lines(server.cli("run", "export", elsewhere.name).stdout) == lines(exported)
    assert found(elsewhere) == [("agent", "t")] and len(examples(elsewhere)) == 2


def test_a_pushed_verdict_claims_no_more_than_its_token_has(namespace, repo):
    token = repo.mint("append")
    claim = {"verdict": "right", "judged_by": "admin", "judged_scope": "admin", "judged_at": "2999-01-01"}
    sent = repo.post_run(token, id="e", examples=[offer()], **claim)
    assert len(notes(sent)) == 2 and examples(namespace) == []
    run = result(repo.get("/runs/e"))
    assert (run["verdict"], run["judged_scope"]) == ("right", "append") and run["judged_by"] != "admin"
    result(judge(repo, "e", "wrong", token))
    result(repo.post_run(token, id="e", **claim), 200)
    assert verdicts(repo) == {"e": "wrong"}


def test_a_steps_explained_verdict_outlasts_its_sessions(server, repo):
    for name in "abc":
        repo.record(id=name, session="s", question="Why?")
    result(judge(repo, "c", "wrong", note="Wrong table"))
    result(judge(repo, "a", "right", note="Fine"))

    def right_sessions():
        return len(
            server.cli(
                "run", "export", repo.full_name, "--format", "chat", "--verdict", "right"
            ).stdout.splitlines()
        )

    assert right_sessions() == 0
    assert "1" in notes(judge_session(repo, "s", "right", note="Solved"))[0] and right_sessions() == 1
    assert [(run["verdict"], run["verdict_note"]) for run in result(repo.get("/runs"))] == [
        ("wrong", "Wrong table"),
        ("right", "Solved"),
        ("right", "Fine"),
    ]
    result(judge_session(repo, "s", "wrong"))
    assert [run["verdict_note"] for run in result(repo.get("/runs", verdict="wrong"))] == [
        "Wrong table",
        None,
        None,
    ]
    result(judge_session(repo, "s", None))
    assert verdicts(repo) == {"a": None, "b": None, "c": "wrong"}


def test_two_agents_sessions_of_one_name_are_two(server, namespace, repo):
    cited = {"Codemode-Examples": f"agent@{repo.record(example=offer())}"}
    ada, bob = namespace.repo("ada"), namespace.repo("bob")
    for agent, verdict in ((ada, "right"), (bob, "wrong")):
        agent.record(session="1", trailers=cited)
        result(judge_session(agent, "1", verdict))
    ada.fork("twin")
    assert examples(namespace)[0]["record"] == {"right": 1, "wrong": 1}
    rows = result(namespace.get("/stats", by="session", session="1"))
    assert [(row["repo"], row["right"], row["wrong"]) for row in rows] == [("ada", 1, 0), ("bob", 0, 1)]
    for command in (("show",), ("judge", "--right")):
        assert (
            "ada, bob." in server.cli("run", *command, namespace.name, "--session", "1", check=False).stderr
        )


def test_an_example_is_not_blamed_for_a_later_question(namespace, repo):
    cited = {"Codemode-Examples": f"agent@{repo.record(example=offer())}"}
    repo.record(id="a", session="s", question="One?", trailers=cited)
    repo.record(id="b", session="s")
    repo.record(id="c", session="s", question="Two?")
    result(judge(repo, "b", "right"))
    result(judge(repo, "c", "wrong"))
    assert examples(namespace)[0]["record"] == {"right": 1, "wrong": 0}


def test_a_token_without_the_scope_moves_no_record_even_through_a_merge(namespace, repo):
    cited = {"Codemode-Examples": f"agent@{repo.record(example=offer())}"}
    fork = repo.fork("task")
    for name, scopes in (("outsider", ["other"]), ("member", ["lamps"])):
        token = fork.mint("append", examples=scopes)
        result(fork.post_run(token, id=name, trailers=cited))
        result(judge(fork, name, "wrong", token))
    result(repo.merge("main", source_repo="task"), 201)
    result(judge(repo, "outsider", "wrong"))
    assert examples(namespace)[0]["record"] == {"right": 0, "wrong": 1}


def test_a_verdict_waits_in_the_outbox_and_nothing_delivered_stays_there(repo, tmp_path):
    path = tmp_path / "box" / "outbox.sqlite"
    away = Outbox(path, "http://127.0.0.1:9", "unsent")
    away.record(
        repo.full_name, {"id": "e", "session": "s", "code": "// Maria Gonzalez", "status": "completed"}
    )
    missing = away.judge_run(repo.full_name, "nothing", "right")
    away.judge_session(repo.full_name, "s", "right")
    away.judge_run(repo.full_name, "e", "wrong", note="Maria Gonzalez left")
    away.close(0)
    with Outbox(path, repo.server.url, repo.mint("append")) as outbox:
        assert outbox.flush(30) and verdicts(repo) == {"e": "wrong"}
        assert [each.seq for each in outbox.entries("set_aside")] == [missing]
        assert not any(b"Gonzalez" in file.read_bytes() for file in path.parent.iterdir())
        result(judge(repo, "e", "right"))
        refused = outbox.judge_run(repo.full_name, "e", "wrong")
        assert outbox.flush(30) and outbox.state_of(refused) == "set_aside"


def test_a_token_for_every_repo_keeps_to_its_example_scopes(namespace, repo):
    repo.record(example=offer(scope="payments"))
    limited = namespace.mint("*", "admin", examples=["lamps"])
    child = result(namespace.request("POST", "/tokens", limited, json={"repo": "*"}))["plaintext"]
    for token in (limited, child):
        assert result(namespace.get("/examples", token)) == []
        assert error(namespace.get("/examples", token, scope="payments"))[0] == 403
    assert len(result(namespace.get("/examples", namespace.mint("*", "read")))) == 1


def test_a_merge_tells_of_sessions_that_it_joins_and_splits_none(repo):
    repo.record()
    fork = repo.fork("task")
    repo.record(id="taken", session="theirs"), repo.record(session="both")
    fork.record(id="taken", session="own", intent="Another"), fork.record(session="own")
    fork.record(session="both", result=2)
    told = notes(repo.merge("main", source_repo="task"))
    assert "Sessions that are now one with the target's of the same name: 1" in told
    result(judge_session(repo, "own", "right"))
    listed = result(repo.namespace.get("/sessions", repo=repo.name))
    assert {each["session"]: (each["runs"], each["verdict"]) for each in listed if each["session"]} == {
        "theirs": (1, None),
        "own": (2, "right"),
        "both": (2, None),
    }
    result(repo.namespace.request("POST", "/purge", json={"session": "own", "confirm": True}))
    assert {each["session"] for each in result(repo.get("/runs"))} == {None, "theirs", "both"}


def test_a_merged_run_keeps_a_duration_that_its_commit_lacks(repo):
    repo.record()
    repo.fork("task").record(id="timed", createdAt=1_760_000_000_000, updatedAt=1_760_000_005_000)
    result(repo.merge("main", source_repo="task"))
    assert result(repo.get("/runs/timed"))["duration_ms"] == 5000
    assert "only commits" in notes(repo.merge("main", source_repo="task", dry_run=True))[0]

"""Searches that name their session: its lineage, and its side of the holdout."""

import pytest

from tests.server.features.figures.test_sessions import cli, send
from tests.support.server import message, notes, result

QUESTION = "How many lamps are red?"


@pytest.fixture
def example(namespace):
    offer = {"scope": "lamps", "task": "t", "question": QUESTION}
    namespace.repo("teacher").record(code="lamps.count()", example=offer)
    return result(namespace.get("/examples"))[0]


def search(repo, session, token=None, **fields):
    body = {"scope": "lamps", "question": QUESTION, "repo": repo.name, "session": session, **fields}
    return repo.namespace.request("POST", "/examples/search", token, json=body)


def sides(namespace, **query):
    return {
        each["session"]: each["memory"] for each in result(namespace.get("/sessions", limit=200, **query))
    }


def descendants(namespace, example):
    return {each["sha"] for each in result(namespace.get(f"/examples/{example['id']}/descendants"))}


def test_a_side_is_drawn_once_and_compared(repo, example):
    namespace = repo.namespace
    assert result(search(repo, "before"))
    assert "holdout" in str(notes(namespace.get("/comparison", by="memory")))
    cli(namespace, "scope", "set", namespace.name, "lamps", "--holdout", "0.5")
    first = {f"s{number}": search(repo, f"s{number}") for number in range(60)}
    drawn = {name: "shown" if result(reply) else "withheld" for name, reply in first.items()}
    assert 10 <= [*drawn.values()].count("withheld") <= 50
    assert all(
        ("holdout" in str(notes(reply))) == (drawn[name] == "withheld") for name, reply in first.items()
    )
    for number in range(20):
        assert result(search(repo, f"none{number}", min_score=2)) == []
    assert result(namespace.request("PUT", "/scopes/lamps", json={"holdout": 0}))["values"] == "hidden"
    assert all(bool(result(search(repo, name))) == (side == "shown") for name, side in drawn.items())

    unaffected = {f"none{number}": None for number in range(20)}
    expected = drawn | unaffected | {"before": "shown"}
    send(
        repo,
        [
            {"session": name, "verdict": "right" if side == "shown" else "wrong"}
            for name, side in expected.items()
        ],
    )
    assert sides(namespace, repo=repo.name) == expected
    shown = [*drawn.values()].count("shown")
    counted = {
        row["key"][0]: row["sessions"] for row in result(namespace.get("/stats", by="memory", repo=repo.name))
    }
    assert counted == {"shown": shown + 1, "withheld": 60 - shown, None: 20}
    [row] = result(namespace.get("/comparison", by="memory"))
    assert (row["key"], row["sessions"], row["baseline_sessions"]) == ("shown", shown, 60 - shown)
    assert (row["right"]["baseline"], row["right"]["value"]) == (0, 1) and row["right"]["low"] > 0.5
    assert result(namespace.get(f"/examples/{example['id']}"))["record"] == {"right": shown + 1, "wrong": 0}


def test_runs_have_their_lineage_however_they_arrive(repo, example, git):
    namespace = repo.namespace
    for session in ("recorded", "pushed", "too late"):
        assert result(search(repo, session, namespace.mint(repo.name, "append", examples=["lamps"])))
    recorded = repo.record(session="recorded")
    repo.record(session="too late", trailers={"Codemode-Examples": "none"})
    repo.record(session="another")
    namespace.repo("other").record(session="recorded")
    result(repo.request("PATCH", json={"name": "renamed"}))
    copy = git.clone(namespace.repo("renamed"))
    trailers = 'Codemode-Execution: p\nCodemode-Status: completed\nCodemode-Context: {"session": "pushed"}'
    copy("commit", "--allow-empty", "-m", f"Pushed\n\n{trailers}")
    copy("push", "origin", "main")
    assert descendants(namespace, example) == {recorded, copy("rev-parse", "HEAD")}
    result(namespace.repo("renamed").request("DELETE"))
    namespace.repo("renamed").record(session="recorded")
    assert sides(namespace, repo="renamed") == {"recorded": None}


@pytest.mark.parametrize("strategy", ["merge", "squash"])
def test_a_sessions_side_follows_a_merge_a_fork_and_a_purge(repo, example, strategy):
    namespace = repo.namespace
    repo.record()
    workspace = repo.fork("workspace")
    result(search(workspace, "s"))
    workspace.record(id="step", session="s", result="Zanzibar")
    result(repo.merge("main", source_repo="workspace", strategy=strategy), 201)
    result(workspace.request("DELETE"))
    result(repo.request("POST", "/purge", json={"text": "Zanzibar", "confirm": True}))
    assert descendants(namespace, example) == {result(repo.get("/runs/step"))["sha"]}
    assert sides(namespace, repo=repo.fork("later", default_branch_only=False).name) == {
        None: None,
        "s": "shown",
    }


def test_a_search_for_a_session_needs_append_there(repo, example):
    namespace = repo.namespace
    for token in (
        namespace.mint(repo.name, "read", examples=["lamps"]),
        namespace.mint("other*", examples=["lamps"]),
    ):
        assert search(repo, "s", token).status_code == 403
    alone = namespace.request(
        "POST", "/examples/search", json={"scope": "s", "question": "q", "session": "s"}
    )
    assert alone.status_code == 400 and "repo" in message(alone)
    for holdout in (-0.1, 0.51, "half"):
        assert "holdout" in message(namespace.request("PUT", "/scopes/lamps", json={"holdout": holdout}))
    assert result(search(namespace.repo("teacher"), "s", others_only=True)) == []


def test_the_run_that_makes_its_repo_has_its_lineage_and_its_side(repo, example):
    assert result(search(repo, "first"))
    sha = repo.record(session="first")
    assert descendants(repo.namespace, example) == {sha}
    assert sides(repo.namespace, repo=repo.name) == {"first": "shown"}

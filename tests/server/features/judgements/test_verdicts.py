import pytest

from tests.support.server import Namespace, error, message, notes, result


def judge(repo, run, verdict, token=None, **fields):
    return repo.request("PUT", f"/runs/{run}/verdict", token, json={"verdict": verdict, **fields})


def verdicts(place, **filters):
    return [run["verdict"] for run in result(place.get("/runs", **filters))]


def test_a_verdict_says_who_gave_it_and_makes_one_event(repo):
    sha = repo.record(id="a/b")
    judged = result(judge(repo, "a%2Fb", "wrong", note="off by one"))
    assert [judged[key] for key in ("verdict", "verdict_note", "judged_by")] == [
        "wrong",
        "off by one",
        "admin",
    ]
    assert result(judge(repo, sha[:8], "wrong", note="off by one")) == judged == result(repo.get("/runs"))[0]
    repo.record(id="a/b", status="rolled_back")
    assert verdicts(repo.namespace, verdict="wrong") == ["wrong"] * 2
    assert "note" in notes(judge(repo, "HEAD", None, note="why"))[0]
    assert verdicts(repo) == [None] * 2 and verdicts(repo.namespace, verdict="wrong") == []
    told = result(repo.namespace.get("/events", type="run.judged"))
    assert [(each["payload"]["executionId"], each["payload"]["verdict"]) for each in told] == [
        ("a/b", "wrong"),
        ("a/b", None),
    ]
    assert error(judge(repo, "nothing", "right"))[0] == 404
    for body in ({}, {"verdict": "good"}, {"verdict": "right", "note": "x" * 4001}):
        assert error(repo.request("PUT", "/runs/HEAD/verdict", json=body))[0] == 400


def test_a_lower_scope_cannot_change_a_higher_ones_verdict(repo):
    repo.record(id="e")
    read, append, write = map(repo.mint, ("read", "append", "write"))
    assert error(judge(repo, "e", "right", read))[0] == 403
    result(judge(repo, "e", "right", append))
    given = result(judge(repo, "e", "wrong", write, note="checked"))
    for verdict, fields in (("right", {}), (None, {}), ("wrong", {"note": "mine"})):
        assert error(judge(repo, "e", verdict, append, **fields))[0] == 403
    assert result(judge(repo, "e", "wrong", append)) == given and given["judged_scope"] == "write"
    undone = result(repo.post_run(append, id="e", status="rolled_back"))["sha"]
    assert error(judge(repo, undone, "right", append))[0] == 403


def test_a_session_is_judged_whole_or_not_at_all_within_what_the_token_covers(namespace):
    for name in ("agent-a", "agent-b", "other"):
        namespace.repo(name).record(id="e", session="a/b")
    namespace.repo("agent-a").record(id="apart", session="a")
    token = namespace.mint("agent-*", "append")

    def judge_session(verdict, session="a%2Fb", **query):
        return namespace.request(
            "PUT", f"/sessions/{session}/verdict", token, json={"verdict": verdict}, params=query
        )

    assert error(ambiguous := judge_session("right"))[0] == 409 and "agent-a, agent-b." in message(ambiguous)
    assert result(judge_session("right", repo="*"))["runs"] == 2
    assert verdicts(namespace) == [None, None, "right", "right"]
    result(judge(namespace.repo("agent-b"), "e", "right"))
    assert error(judge_session("wrong", repo="*"))[0] == 403
    assert verdicts(namespace, verdict="wrong") == []
    assert result(judge_session("wrong", repo="agent-a"))["runs"] == 1
    assert error(judge_session("right", "nothing"))[0] == error(judge_session("right", "%00%ff"))[0] == 404


@pytest.mark.one_machine
def test_verdicts_and_filters_survive_a_backup(new_server, tmp_path):
    server, restored = new_server(), new_server(False)
    repo = Namespace(server).create(runs_branch="runs")
    repo.record(id="e", session="s")
    judged = result(judge(repo, "e", "right", note="n"))
    server.cli("backup", tmp_path / "backup")
    restored.cli("restore", tmp_path / "backup")
    restored.cli("check")
    again = Namespace(restored.start())
    assert result(again.get("/runs", verdict="right", session="s")) == [judged]
    assert result(again.repo().get())["runs_branch"] == "runs"

"""Old runs go, and what stays keeps its commit ids."""

import json
import time
from contextlib import contextmanager

import pytest

from tests.server.features.examples.test_examples import offer, search
from tests.support.memory import judge, purge
from tests.support.server import Namespace, message, notes, result, wait_until

SECOND = 1 / 86_400


def listed(repo):
    return [each["sha"] for each in result(repo.get("/runs", limit=200))][::-1]


def preview(namespace, **query):
    return {each.pop("repo"): each for each in result(namespace.get("/retention", **query))}


def counts(removed=0, examples=0, refs=0, commits=0, upstream=0):
    return {
        "removed": removed,
        "kept_for_examples": examples,
        "kept_for_refs": refs,
        "kept_for_upstream": upstream,
        "kept_for_commits": commits,
    }


@contextmanager
def keeping(namespace, seconds):
    result(namespace.request("PUT", "/limits", json={"keep_runs_days": seconds * SECOND}))
    yield
    result(namespace.request("PUT", "/limits", json={}))


def cut(repo, staying):
    """Every run counts as old."""
    with keeping(repo.namespace, 0.001):
        wait_until(lambda: repo.server.run_jobs() or listed(repo) == staying)


def test_runs_age_from_their_arrival_whatever_their_dates(repo):
    old = [repo.record(createdAt=4_000_000_000_000) for _ in range(3)]
    time.sleep(4)
    new = [repo.record(createdAt=1000) for _ in range(2)]
    assert preview(repo.namespace, keep_runs_days=4 * SECOND) == {repo.name: counts(removed=3)}
    assert listed(repo) == old + new
    with keeping(repo.namespace, 4):
        wait_until(lambda: listed(repo) == new)


def test_clones_go_on_and_the_space_comes_back(repo, git):
    shas = [repo.record(id=f"run{number}", result=f"zebra {number}") for number in range(5)]
    behind, fork = git.clone(repo), repo.fork("fork")
    shas += [repo.record(id=f"run{number}") for number in range(5, 8)]
    level, before = git.clone(repo), result(repo.get())["size"]
    cut(repo, shas[-1:])
    assert result(repo.get())["size"] < before / 2
    assert repo.get("/runs/run1").status_code == repo.get(f"/commit/{shas[1]}").status_code == 404
    assert result(repo.get("/runs", search="zebra")) == []
    assert len(result(repo.namespace.get("/events", type="pushed", repo=repo.name))) == len(shas)
    assert [each["hash"] for each in result(repo.get("/log"))] == shas[-1:]
    result(repo.get("/diff")), result(repo.get("/runs/HEAD"))

    shas.append(repo.record())
    level("pull", "--ff-only")
    assert level("rev-list", "--reverse", "HEAD").split() == shas
    behind("fetch", "--update-shallow")
    assert behind("rev-parse", "origin/main") == shas[-1]
    assert git.verified_clone(repo)("rev-list", "--reverse", "main").split() == shas[-2:]
    shas.append(level.commit())
    level("push")
    assert git.verified_clone(repo)("rev-parse", "main") == shas[-1]
    assert listed(repo) == shas[-3:-1]
    assert git.verified_clone(fork)("rev-parse", "main") == shas[4]


def test_a_late_retry_does_not_bring_a_run_back(repo):
    shas = [repo.record(id=f"run{number}") for number in range(3)]
    cut(repo, shas[-1:])
    for each in (repo, repo.fork("fork")):
        response = each.post_run(id="run0")
        assert result(response, 200)["sha"] == shas[0] and "expired" in notes(response)[0]
        assert listed(each) == shas[-1:]


def test_an_example_outlasts_its_runs_and_keeps_nobodys_data(new_server, git):
    repo = Namespace(new_server()).repo()
    repo.record(id="bad", code="guess()", session="s")
    repo.record(code="crm.find('maria@example.com')", session="s")
    example = offer(repo, "What does Maria Gonzalez owe?", "owed", id="own", code="owed()", session="s")
    wrong = offer(repo, "What does John Smith owe?", "wrong", id="wrong")
    for run, verdict in {"bad": "wrong", "own": "right", "wrong": "wrong"}.items():
        result(judge(repo, run, verdict))
    tip = [repo.record() for _ in range(3)][-1]
    [before] = result(search(repo.namespace, "What does Ann Lee owe?"))
    assert preview(repo.namespace, keep_runs_days=1e-9) == {repo.name: counts(6, refs=1)}
    cut(repo, [tip])
    [after] = result(search(repo.namespace, "What does Ann Lee owe?", verified=True))
    assert after | {"score": 0} == before | {"score": 0} and after["sha"] == example["sha"]
    assert "crm.find('<email_1>')" in after["code"] and "guess" not in after["code"]
    assert result(repo.namespace.get(f"/examples/{wrong['example_id']}"))["verdict"] == "wrong"
    git.verified_clone(repo)
    assert list(git.refs(repo)) == ["refs/heads/main"]
    result(repo.namespace.request("PUT", "/scopes/lamps", json={"values": "shown"}))
    assert "aria" not in repo.namespace.get("/examples").text


def test_a_projects_commits_and_tags_stay(repo, git):
    first = result(repo.commit({"README": "ours"}))["hash"]
    above = [repo.record() for _ in range(2)]
    side = [repo.record(branch="runs") for _ in range(4)]
    result(repo.request("POST", "/refs", json={"name": "refs/tags/good", "target": side[1]}))
    assert preview(repo.namespace, keep_runs_days=1e-9) == {repo.name: counts(2, refs=2, commits=2)}
    cut(repo, [*above, side[1], side[3]])
    copy = git.verified_clone(repo)
    assert copy("rev-list", "--reverse", "main").split() == [first, *above]
    assert copy("rev-parse", "good", "runs").split() == [side[1], side[3]]


@pytest.mark.parametrize(
    "what", [{"run": "leak"}, {"session": "s"}, {"label": "customer=7"}, {"text": "lamps are on"}]
)
def test_a_purge_reaches_an_example_whose_run_has_expired(repo, what):
    offer(repo, "How many lamps are on?", id="leak", session="s", labels={"customer": 7})
    offer(repo, "How many lamps are there?", "other")
    cut(repo, [[repo.record() for _ in range(3)][-1]])
    result(purge(repo if "run" in what else repo.namespace, **what))
    assert [each["task"] for each in result(search(repo.namespace, "How many lamps are on?"))] == ["other"]


def test_an_example_whose_run_has_expired_follows_a_merge(repo):
    result(repo.commit({"start": "1"}))
    result(repo.request("POST", "/fork", json={"name": "task"}))
    fork = repo.namespace.repo("task")
    offer(fork, "How many lamps are on?", branch="runs")
    cut(fork, [fork.record(branch="runs")])
    result(fork.commit({"work": "1"}))
    result(repo.merge("main", source_repo="task"))
    assert [each["repo"] for each in result(search(repo.namespace, "How many lamps are on?"))] == [repo.name]


def test_the_dry_run_needs_a_period_and_an_admin(repo):
    namespace, _ = repo.namespace, [repo.record() for _ in range(2)]
    assert "give keep_runs_days" in message(namespace.get("/retention"))
    assert namespace.get("/retention", namespace.mint("*", "write"), keep_runs_days=1).status_code == 403
    assert preview(namespace, keep_runs_days=1) == {}
    shown = repo.server.cli("namespace", "retention", namespace.name, "--keep-runs-days", "1e-9", "--json")
    assert json.loads(shown.stdout) == [{"repo": repo.name, **counts(1, refs=1)}]


@pytest.mark.one_machine
def test_check_repair_and_backup_know_a_cut_repo(new_server, git, tmp_path):
    server, restored = new_server(), new_server(start=False)
    repo = Namespace(server).repo()
    offer(repo, "How many lamps are on?")
    tip = [repo.record(id=f"run{number}") for number in range(4)][-1]
    cut(repo, [tip])
    server.cli("check")
    server.cli("backup", tmp_path / "backup")
    restored.cli("restore", tmp_path / "backup")
    restored.cli("repair")
    repo = Namespace(restored.start()).repo()
    assert listed(repo) == [tip] and len(result(search(repo.namespace, "How many lamps are on?"))) == 1
    assert repo.post_run(id="run0").status_code == 200
    git.verified_clone(repo)


def test_another_record_may_use_a_removed_runs_id(repo):
    repo.record(id="nightly", result=1)
    cut(repo, [tip := repo.record()])
    again = repo.record(id="nightly", result=2)
    assert listed(repo) == [tip, again]


def test_the_pins_of_an_earlier_release_go_with_their_runs(repo, git):
    example, tip = offer(repo, "How many lamps are on?")["sha"], [repo.record() for _ in range(2)][-1]
    git.clone(repo)("push", "origin", f"{example}:refs/retained/{example}")
    cut(repo, [tip])
    assert list(git.refs(repo)) == ["refs/heads/main"]
    assert len(result(search(repo.namespace, "How many lamps are on?"))) == 1


def test_a_branch_from_before_the_cut_is_told_what_to_do(repo, git):
    shas = [repo.record(result=number) for number in range(4)]
    copy = git.clone(repo)
    copy("checkout", "-b", "work", shas[1])
    copy.commit()
    cut(repo, shas[-1:])
    assert "rebase it" in copy.fails("push", "origin", "work")
    copy("rebase", "--onto", "origin/main", shas[1])
    copy("push", "origin", "work")


def test_runs_wait_for_a_push_upstream(server, repo):
    upstream = Namespace(server, repo.namespace.name + "-upstream").create()

    def push():
        return [each["status"] for each in result(repo.request("POST", "/sync", json={}))["refs"]]

    result(repo.request("PUT", "/upstream", json={"url": upstream.remote(), "direction": "push"}))
    pushed = [repo.record() for _ in range(3)]
    assert push() == ["updated"]
    waiting = [repo.record() for _ in range(3)]
    assert preview(repo.namespace, keep_runs_days=1e-9) == {repo.name: counts(removed=3, upstream=3)}
    cut(repo, waiting)
    assert push() == ["updated"] and listed(upstream) == pushed + waiting

    repo.request("DELETE", "/upstream").raise_for_status()
    cut(repo, [repo.record() for _ in range(3)][-1:])
    result(repo.request("PUT", "/upstream", json={"url": upstream.remote(), "direction": "push"}))
    assert push() == ["refused"] and "retention" in result(repo.get())["upstream"]["last_sync"]["error"]


def test_a_run_that_was_pushed_again_keeps_its_verdict_and_its_example(repo, git):
    first = repo.record(id="twice", example={"scope": "s", "task": "t", "question": "How many?"})
    follower = repo.namespace.repo("follower")
    shown = follower.record(trailers={"Codemode-Examples": [f"{repo.name}@{first[:12]}"]})
    result(repo.request("PUT", "/runs/twice/verdict", json={"verdict": "right"}))
    work = git.clone(repo)
    date = work("log", "-1", "--format=%cI")
    work("commit", "--allow-empty", "--reuse-message", first, GIT_COMMITTER_DATE=date)
    work("push")
    cut(repo, [work("rev-parse", "HEAD")])
    [run] = result(repo.get("/runs"))
    [example] = result(repo.namespace.get("/examples"))
    assert (run["verdict"], example["sha"]) == ("right", run["sha"])
    assert example["steps"] == [run["sha"]]
    assert [each["sha"] for each in result(repo.namespace.get(f"/examples/{example['id']}/descendants"))] == [
        shown
    ]
    result(repo.request("PUT", "/runs/twice/verdict", json={"verdict": "wrong"}))
    assert result(repo.namespace.get("/examples"))[0]["verdict"] == "wrong"

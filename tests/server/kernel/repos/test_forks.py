"""Forks, renames and a repo's other settings."""

import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.server.features.runs.test_queries import every_page
from tests.support.protocol import ACCEPTED, oid, one_commit, push_objects
from tests.support.server import Namespace, error, result, wait_until


def run_ids(repo, **query):
    return [each["execution_id"] for each in result(repo.get("/runs", **query))]


def update(repo, token=None, **fields):
    return repo.request("PATCH", "", token, json=fields)


@pytest.mark.one_machine
def test_forks_share_storage_and_outlive_their_parents(new_server, git):
    first = Namespace(new_server(pack_grace_seconds=0)).create("gen0", description="not inherited")
    store = first.server.data / ".state/packs"
    assert push_objects(first, one_commit(random.Random(0).randbytes(2 << 20))) == ACCEPTED
    first.record(id="inherited", code="// zebra")
    repo = first
    for number in range(1, 12):
        parent, repo = repo, repo.fork(f"gen{number}")
        parent.record(id="parent-only")
        tip = repo.record(id=f"own{number}")
        result(parent.request("DELETE"), 202)
    wait_until(lambda: [path.name for path in repo.bare.parent.iterdir()] == ["gen11.git"])
    [pack] = store.glob("*.pack")
    assert git.verified_clone(repo)("rev-parse", "main") == tip and pack.stat().st_nlink == 2
    described = result(repo.get())
    assert (described["source"], described["description"]) == ("artifacts:demo/gen10", None)
    assert len(run_ids(repo)) == 12 and run_ids(repo, search="zebra") == ["inherited"]
    assert repo.post_run(id="inherited", code="// zebra").status_code == 200
    repo.request("DELETE")
    wait_until(lambda: not pack.exists())


def test_what_a_fork_takes(repo, git):
    main = repo.record(id="on-main")
    result(
        repo.commit(
            {"run.js": "1"}, branch="side", message="x\n\nCodemode-Execution: aside\nCodemode-Status: error"
        )
    )
    reply = result(repo.request("POST", "/fork", json={"name": "narrow"}), 201)
    narrow, wide = repo.namespace.repo("narrow"), repo.fork("wide", default_branch_only=False)
    assert reply["objects"] == 8 and result(narrow.get())["last_push_at"]
    assert (git.refs(narrow), run_ids(narrow)) == ({"refs/heads/main": main}, ["on-main"])
    assert (git.refs(wide), run_ids(wide)) == (git.refs(repo), ["aside", "on-main"])
    later = repo.record()
    assert error(narrow.get(f"/commit/{later}", reply["token"])) == (404, 10200)
    assert error(repo.get("", reply["token"])) == error(narrow.get("", repo.mint())) == (403, 10003)


def test_fork_needs_both_names(repo, git):
    def fork(name, token=None, **fields):
        return repo.request("POST", "/fork", token, json={"name": name, **fields})

    sha, prefix = repo.record(), repo.namespace.mint("agent*", "admin")
    elsewhere = Namespace(repo.server, f"{repo.namespace.name}-too")
    assert error(fork("AGENT")) == (409, 10201) and error(fork("a b")) == (400, 10101)
    for refused in (
        fork("other", prefix),
        fork("agent-2", repo.mint("admin")),
        fork("agent", prefix, namespace=elsewhere.name),
    ):
        assert error(refused) == (403, 10003)
    result(fork("agent-2", prefix), 201)
    assert result(fork("agent", namespace=elsewhere.name))["remote"] == elsewhere.repo().url
    assert git.clone(elsewhere.repo())("rev-parse", "HEAD") == result(elsewhere.get("/runs"))[0]["sha"] == sha


def test_read_only(repo, git):
    sha = repo.record()
    frozen = repo.fork("frozen", read_only=True)
    copy = git.clone(frozen)
    copy.commit()
    assert "read-only" in copy.fails("push")
    writes = [
        frozen.post_run(),
        frozen.commit({"a": ""}),
        frozen.request("POST", "/refs", json={"name": "x"}),
    ]
    assert {error(each) for each in [*writes, frozen.request("DELETE", "/refs/main")]} == {(403, 10003)}
    assert git.refs(frozen) == {"refs/heads/main": sha}
    assert result(update(frozen, read_only=False))["read_only"] is False
    copy("push")


def test_last_push_at_follows_writes_alone(repo, git):
    assert result(repo.get())["last_push_at"] is None
    objects = one_commit(b"x")
    times = []
    for write in (lambda: push_objects(repo, objects), repo.record, lambda: repo.commit({"a": ""})):
        write()
        times.append(result(repo.get())["last_push_at"])
        git.clone(repo)
    assert times == sorted(set(times))
    assert push_objects(repo, one_commit(b"y"), oid(objects[0])) != ACCEPTED
    assert result(update(repo, description="d"))["last_push_at"] == times[-1]


@pytest.mark.one_machine
def test_rename(repo, git):
    sha, token, by_pattern = repo.record(), repo.mint("admin"), repo.namespace.mint("agent*", "admin")
    git.clone(repo)
    repo.namespace.create("taken")
    assert error(update(repo, name="TAKEN")) == (409, 10201) and error(update(repo, name="x.git")) == (
        400,
        10101,
    )
    assert (
        error(update(repo, token, name="new")) == error(update(repo, by_pattern, name="new")) == (403, 10003)
    )
    renamed = repo.namespace.repo("new")
    assert result(update(repo, name="new"))["remote"] == renamed.url
    assert git.clone(renamed, token=token)("rev-parse", "HEAD") == sha
    assert result(renamed.get("/runs"))[0]["repo"] == result(renamed.get("/tokens"))[0]["repo"] == "new"
    assert error(repo.get()) == (404, 10200) and error(renamed.get("", by_pattern)) == (403, 10003)
    wait_until(lambda: not repo.bare.exists())
    repo.namespace.create()
    assert error(repo.get("", token)) == (403, 10003) and git.refs(repo) == {}
    assert result(update(renamed, token, name="NEW"))["name"] == "NEW"
    wait_until(lambda: repo.namespace.repo("NEW").bare.exists() and not renamed.bare.exists())


def test_lineage_knows_a_former_name(repo):
    shown = result(repo.post_run(example={"scope": "s", "task": "t", "question": "q"}))
    result(update(repo, name="new"))
    child = repo.namespace.repo("child").record(trailers={"Codemode-Examples": f"agent@{shown['sha'][:12]}"})
    assert [
        each["sha"] for each in result(repo.namespace.get(f"/examples/{shown['example_id']}/descendants"))
    ] == [child]


def test_swapping_names_never_crosses_repos(namespace, git):
    owners = {}
    for name in ("a", "b"):
        repo = namespace.create(name)
        owners[repo.mint("read")] = repo.record(code=name)

    def swap():
        for old, new in [("a", "spare"), ("b", "a"), ("spare", "b")] * 25:
            result(update(namespace.repo(old), name=new))

    with ThreadPoolExecutor(1) as pool:
        swapping = pool.submit(swap)
        while not swapping.done():
            for token, sha in owners.items():
                response = namespace.repo("a").get("/diff", token)
                assert response.status_code in (403, 404) or result(response)["to_hash"] == sha
        swapping.result()
    assert {git.verified_clone(namespace.repo(name))("rev-parse", "main") for name in "ab"} == set(
        owners.values()
    )


def test_description_and_default_branch(repo, git):
    assert result(update(repo, default_branch="trunk", description="d"))["default_branch"] == "trunk"
    repo.record()
    result(repo.commit({"a": ""}, branch="next"))
    assert error(update(repo, default_branch="missing")) == (404, 10200)
    assert error(update(repo, repo.mint("write"), description="x")) == (403, 10003)
    assert result(update(repo, default_branch="next"))["description"] == "d"
    assert git.clone(repo)("branch", "--show-current") == "next"
    assert result(update(repo, description=None))["description"] is None


def long_history(repo, size, **fields):
    runs = [{"code": str(number), "status": "completed", **fields} for number in range(size)]
    result(repo.request("POST", "/runs/batch", json={"runs": runs}))


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_long_history_is_forked_as_of_one_moment(repo, git, is_whole):
    long_history(repo, 600)
    long_history(repo, 300, branch="side")
    done = threading.Event()

    def disturb():
        while not done.is_set():
            repo.record(), repo.record(branch="side")

    result(repo.get(token=repo.mint()))  # With company, a fork takes small steps.
    with ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        try:
            forks = [repo.fork(f"fork{number}", default_branch_only=not is_whole) for number in range(2)]
        finally:
            done.set()
    disturbing.result()
    for fork in forks:
        trailers = git.verified_clone(fork)(
            "log", "--all", "--format=%(trailers:key=Codemode-Execution,valueonly)"
        )
        assert sorted(execution for _, execution in every_page(fork, [], None)) == sorted(trailers.split())
        assert len(trailers.split()) >= (900 if is_whole else 600)


@pytest.mark.one_machine
def test_a_fork_that_is_cut_short_leaves_no_rows(new_server):
    server = new_server()
    repo = Namespace(server).create()
    for _ in range(4):
        long_history(repo, 1000)

    def rows():
        with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as catalog:
            return catalog.execute("SELECT count(*) FROM runs").fetchone()[0]

    with ThreadPoolExecutor(1) as pool:
        result(repo.get(token=repo.mint()))  # With company, the fork takes small steps.
        pool.submit(repo.fork, "fork")
        wait_until(lambda: rows() > 4000)
        server.process.kill()
    server.kill()
    server.start()
    wait_until(lambda: rows() == 4000 * len(result(repo.namespace.get("/repos"))))
    server.cli("check")

"""Space comes back, and nothing that is reached or can still be undone goes with it."""

import json
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.protocol import ZERO, commit, oid, one_commit, pack, push, push_objects
from tests.support.server import Namespace, error, result, wait_until

SECOND = 1 / 86_400


def collect(repo, token=None, **body):
    return repo.request("POST", "/gc", token, json=body)


def litter(repo, size=300_000, seed=0, branch="refs/heads/litter"):
    """Pushes a commit and deletes its branch."""
    objects = one_commit(random.Random(seed).randbytes(size))
    assert push_objects(repo, objects, ref=branch)[-1] == f"ok {branch}"
    assert push(repo, [(oid(objects[0]), ZERO, branch)], b"")[-1] == f"ok {branch}"
    return objects


def has(repo, item):
    return repo.get(f"/commit/{oid(item)}").status_code == 200


def size(repo):
    return result(repo.get())["size"]


@pytest.mark.parametrize("garbage", [3000, 300_000])
def test_garbage_goes_once_it_cannot_be_undone(repo, git, garbage):
    shas, lost = [repo.record(result=number) for number in range(3)], litter(repo, garbage)
    copy = git.clone(repo)
    copy("tag", "-a", "v1", "-m", "release", shas[0])
    copy("push", "--tags")

    def state():
        events = [each["id"] for each in result(repo.namespace.get("/events", type="pushed"))]
        return git.refs(repo), result(repo.get("/runs")), events

    before = state()
    assert result(collect(repo))["freed"] == 0 and has(repo, lost[0])
    collected = result(collect(repo, grace_seconds=0))
    assert collected["freed"] >= garbage and collected["size"] == size(repo) < 3000
    assert not has(repo, lost[0])
    assert state() == before
    shas.append(repo.record())
    assert git.verified_clone(repo)("rev-list", "--reverse", "main").split() == shas
    assert error(collect(repo, repo.mint("write"))) == (403, 10003)


def test_what_was_displaced_lately_outlives_older_garbage(repo, git):
    repo.record()
    objects = one_commit(b"wanted")
    stowaway = one_commit(random.Random(0).randbytes(300_000))
    push(repo, [(ZERO, oid(objects[0]), "refs/heads/a")], pack([*objects, *stowaway]))
    push(repo, [(oid(objects[0]), ZERO, "refs/heads/a")], b"")
    assert result(collect(repo))["freed"] > 290_000
    result(repo.request("POST", "/refs", json={"name": "refs/heads/back", "target": oid(objects[0])}))
    assert git.verified_clone(repo)("show", "back:file") == "wanted"


def test_a_push_that_leans_on_collected_objects_is_refused(repo, git):
    repo.record()
    lost = litter(repo, 3000)
    result(collect(repo, grace_seconds=0))
    assert push_objects(repo, [commit(lost[1], oid(lost[0]))], ref="refs/heads/b")[-1].startswith("ng ")
    assert push_objects(repo, lost, ref="refs/heads/b")[-1] == "ok refs/heads/b"
    git.verified_clone(repo)


def test_a_fork_keeps_what_its_parent_lets_go(repo, git):
    objects = one_commit(random.Random(0).randbytes(300_000))
    push_objects(repo, objects)
    fork = repo.fork("fork")
    push_objects(repo, one_commit(b"other"), oid(objects[0]))
    assert result(collect(repo, grace_seconds=0))["size"] < 1000
    assert git.verified_clone(fork)("rev-parse", "main") == oid(objects[0])


def test_an_emptied_repo(repo, git):
    litter(repo)
    assert (
        json.loads(repo.server.cli("repo", "gc", repo.full_name, "--grace", "0", "--json").stdout)["size"]
        == 0
    )
    assert repo.record() == git.verified_clone(repo)("rev-parse", "HEAD")


def test_no_push_run_or_clone_fails_meanwhile(repo, git):
    repo.record()
    copy, done = git.clone(repo), threading.Event()

    def pushing(chance=random.Random(0)):  # noqa: B008
        sha = copy.commit({"file": chance.randbytes(chance.choice([50, 200_000]))})
        copy("push", "origin", "HEAD:side")
        return sha

    def repeat(work):
        outcomes = [work()]
        while not done.is_set():
            outcomes.append(work())
        return outcomes

    def committing():
        return result(repo.commit({"note": str(random.random())}))["hash"]

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(repeat, work) for work in (repo.record, pushing, committing)]
        cloning = pool.submit(repeat, lambda: git.verified_clone(repo))
        try:
            for seed in range(6):
                lost = litter(repo, seed=seed)
                result(collect(repo, grace_seconds=0))
                assert not has(repo, lost[0])
        finally:
            done.set()
    cloning.result()
    stored = set(git.verified_clone(repo)("rev-list", "--all").split())
    assert {sha for each in writers for sha in each.result()} <= stored


def test_it_happens_by_itself_and_the_disk_gets_the_space(new_server, git):
    server = new_server(event_retention_days=SECOND, pack_grace_seconds=0)
    repo = Namespace(server).repo()
    kept = repo.record()
    litter(repo, 3 << 20)
    wait_until(lambda: size(repo) < 3000)
    wait_until(lambda: not any(path.stat().st_size > 1 << 20 for path in server.data.rglob("*.pack")))
    assert git.verified_clone(repo)("rev-parse", "main") == kept


@pytest.mark.one_machine
def test_garbage_is_not_due_before_the_event_that_keeps_it_has_expired(repo):
    """Otherwise a collection in between finds nothing to remove, and the repo is never looked at again."""
    tip, names = repo.record(), [f"refs/heads/b{number}" for number in range(900)]
    push(repo, [(ZERO, tip, name) for name in names], pack([]))
    assert push(repo, [(tip, ZERO, name) for name in names], b"")[-1] == f"ok {names[-1]}"
    times = "SELECT last_at, max(at) FROM displacements JOIN events USING (repo_id) WHERE repo_id = ?"
    with closing(sqlite3.connect(repo.server.data / ".state/catalog.sqlite")) as catalog:
        displaced_at, kept_from = catalog.execute(times, [result(repo.get())["id"]]).fetchone()
    assert displaced_at >= kept_from


@pytest.mark.one_machine
def test_the_catalogs_file_shrinks(new_server):
    server, chance = new_server(pack_grace_seconds=0), random.Random(0)
    repo = Namespace(server).repo()

    def catalog_bytes():
        return sum(path.stat().st_size for path in server.data.glob(".state/catalog.sqlite*"))

    for _ in range(120):
        repo.record(result=chance.randbytes(50_000).hex())
    assert catalog_bytes() > 6 << 20
    result(repo.request("DELETE"))
    wait_until(lambda: catalog_bytes() < 2 << 20)
    server.cli("check")

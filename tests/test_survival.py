"""Crashes, power cuts and full disks."""

import os
import random
import re
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import pytest

from artifacts_server.client import Client
from tests.server.features.examples.test_examples import offer
from tests.server.kernel.upkeep.test_collection import SECOND, litter
from tests.support.protocol import ACCEPTED, ZERO, oid, one_commit, push_objects
from tests.support.server import ROOT, Namespace, error, message, result, wait_until

KILLS = int(os.environ.get("KILLS", 4))


class Writers:
    """Mixed writes until the server dies, with a note of each one that was acknowledged."""

    def __init__(self, namespace):
        self.namespace = namespace
        self.acknowledged = defaultdict(set)
        self.numbers = count()

    def ingest(self, repo, chance):
        padding = chance.randbytes(200_000).hex() if chance.random() < 0.03 else ""
        self.acknowledged[repo.name].add(repo.record(result=padding))

    def push(self, repo, chance):
        branch = f"refs/heads/{chance.choice(['main', 'side'])}"
        old = next((each["hash"] for each in result(repo.get("/refs", prefix=branch))), ZERO)
        objects = one_commit(chance.randbytes(chance.choice([50, 50, 200_000])), *{old} - {ZERO})
        if push_objects(repo, objects, old, branch)[-1] == f"ok {branch}":
            self.acknowledged[repo.name].add(oid(objects[0]))

    def commit(self, repo, chance):
        self.acknowledged[repo.name].add(result(repo.commit({"note": str(chance.random())}))["hash"])

    def fork(self, repo, chance):
        if chance.random() < 0.1:
            inherited = set(self.acknowledged[repo.name])
            fork = repo.fork(f"fork{next(self.numbers)}", default_branch_only=False)
            self.acknowledged[fork.name] = inherited

    def run(self, names, seed):
        chance = random.Random(seed)
        with suppress(httpx.TransportError):
            while True:
                write = chance.choice([self.ingest, self.ingest, self.push, self.commit, self.fork])
                write(self.namespace.repo(chance.choice(names)), chance)


@pytest.mark.timeout(60 + 30 * KILLS)
def test_kill_9_loses_nothing_that_was_acknowledged(new_server, git):
    server = new_server(compact_after_packs=4, pack_grace_seconds=0)
    namespace, chance = Namespace(server), random.Random(0)
    writers, checked = Writers(namespace), {}
    for number in range(KILLS):
        # Old repos and forks stay in play beside a new one.
        names = [namespace.create(f"new{number}").name, *chance.sample(sorted(checked), min(2, len(checked)))]
        with ThreadPoolExecutor(6) as pool:
            running = [pool.submit(writers.run, names, (number * 6 + each)) for each in range(6)]
            time.sleep(chance.uniform(0.05, 1.2))
            server.process.kill()
            for each in running:
                each.result()
        server.kill()
        server.start()
        for name, shas in list(writers.acknowledged.items()):
            if checked.get(name) != len(shas) or number == KILLS - 1:
                stored = set(git.verified_clone(namespace.repo(name))("rev-list", "--all").split())
                assert shas <= stored, f"kill {number}, {name}"
                checked[name] = len(shas)
    total = len(set().union(*writers.acknowledged.values()))
    assert total > 5 * KILLS
    server.cli("check")
    server.stop()
    for path in (server.data / "demo").iterdir():
        git.at(path)("fsck", "--strict", "--no-dangling")
        assert path.suffix == ".git"
    print(f"{KILLS} kills; {total} acknowledged commits in {len(checked)} repos, none lost")


@pytest.mark.timeout(60 + 30 * KILLS)
def test_kill_9_during_collection_and_retention(new_server, git):
    server = new_server(
        compact_after_packs=4, pack_grace_seconds=0, event_retention_days=SECOND, overdue_seconds=0
    )
    collected, cut, chance = Writers(Namespace(server)), Namespace(server, "cut").create(), random.Random(0)
    result(cut.namespace.request("PUT", "/limits", json={"keep_runs_days": SECOND / 5}))
    recorded, offered, collections = [cut.record()], set(), []

    def collect(repo):
        litter(repo, chance.choice([50, 200_000]), chance.random(), f"refs/heads/litter{chance.random()}")
        collections.append(result(repo.request("POST", "/gc", json={"grace_seconds": 0}))["freed"])

    def record():
        if chance.random() < 0.05:
            offered.add(sha := offer(cut, f"Question {len(recorded)}?")["sha"])
        else:
            sha = cut.record(result=chance.randbytes(chance.choice([50, 20_000])).hex())
        recorded.append(sha)

    def every_example():
        with Client(server.url, server.admin) as client:
            page = client.list_examples("cut")
            while page:
                yield from map(dict, page.items)
                page = page.cursor and client.list_examples("cut", cursor=page.cursor)

    def until_killed(work, *arguments):
        with suppress(httpx.TransportError):
            while True:
                work(*arguments)

    for number in range(KILLS):
        repo = collected.namespace.create(f"new{number}")
        repo.record()
        with ThreadPoolExecutor(4) as pool:
            running = [pool.submit(collected.run, [repo.name], number * 2 + each) for each in range(2)]
            running += [pool.submit(until_killed, collect, repo), pool.submit(until_killed, record)]
            time.sleep(chance.uniform(0.9, 2.2))  # Retention first looks a second after the start.
            server.process.kill()
            for each in running:
                each.result()
        server.kill()
        server.start()
        stored = set(git.verified_clone(repo)("rev-list", "--all").split())
        assert collected.acknowledged[repo.name] <= stored, f"kill {number}"
        copy = git.verified_clone(cut)
        # A run may have landed whose reply the kill cut off.
        assert recorded[-1] in copy("rev-parse", "main") + copy("cat-file", "commit", "main"), (
            f"kill {number}"
        )
        assert offered <= {each["sha"] for each in every_example()}, f"kill {number}"
        recorded.append(cut.record())
    wait_until(lambda: cut.get(f"/commit/{recorded[0]}").status_code == 404)
    assert any(collections)
    server.cli("check")
    print(f"{KILLS} kills; {len(collections)} collections; {len(recorded)} runs under retention")


def test_everything_is_synced_before_it_is_acknowledged(new_server, tmp_path):
    shim, trace = tmp_path / "shim.so", tmp_path / "trace"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", shim, ROOT / "tests/support/trace_syncs.c", "-ldl"], check=True
    )
    repo = Namespace(new_server(environment={"LD_PRELOAD": shim, "SYNC_TRACE": trace})).repo()
    large = random.Random(0).randbytes(300_000)
    steps = {
        r"sync .*/tmp/.*\.(pack|idx)": "f",
        r"link .*/\.state/packs/.*": "l",
        r"sync .*/\.state/packs": "d",
        r"write .*-wal": "w",
        r"sync .*-wal": "s",
        r"acknowledge -": "A",
    }
    for write, before_the_catalog in [
        (repo.namespace.create, ""),
        (repo.record, ""),
        (lambda: repo.record(result=large.hex()), "fflld"),
        (lambda: push_objects(repo, one_commit(b"small"), ref="refs/heads/a"), ""),
        (lambda: push_objects(repo, one_commit(large), ref="refs/heads/b"), "fflld"),
        (lambda: repo.commit({"a": large.hex()}), "fflld"),
        (lambda: repo.fork("fork"), ""),
    ]:
        wait_until(lambda: not repo.server.metrics()['artifacts_backlog{kind="search_index"}'])
        time.sleep(0.05)
        trace.write_text("")
        write()
        lines = trace.read_text().splitlines()
        order = "".join(
            step for line in lines for pattern, step in steps.items() if re.fullmatch(pattern, line)
        )
        # The search index may begin a transaction of its own once the write's has ended.
        assert re.match(before_the_catalog + "w+s[ws]*A", order), order


@pytest.fixture
def small_disk(new_server):
    """A server whose data folder is a 24 MB file system that only it can see."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this machine does not let a process mount a file system of its own")
    server = new_server(start=False, admin_token="admin-token-for-the-test")
    server.data.mkdir()
    mount = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"'
    server.wrapper = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, server.data)
    server.start()
    server.filler = Path(f"/proc/{server.process.pid}/root{server.data}/filler")
    return server


def test_a_full_disk(small_disk, git):
    repo, chance = Namespace(small_disk).create(), random.Random(0)
    assert push_objects(repo, one_commit(chance.randbytes(300_000))) == ACCEPTED
    copy = git.clone(repo)
    acknowledged = [repo.record()]
    with suppress(OSError), small_disk.filler.open("wb", buffering=0) as filler:
        subprocess.run(["rm", "-rf", small_disk.filler.parent / "demo"], check=True)
        while True:
            filler.write(bytes(4096))
    while (response := repo.post_run(result=chance.randbytes(5000).hex())).status_code == 201:
        acknowledged.append(result(response)["sha"])
    assert (error(response), message(response)) == ((503, 10401), "the server's disk is full")
    assert response.headers["retry-after"]
    assert "disk is full" in message(repo.post_run(result=chance.randbytes(300_000).hex()))
    copy.commit({"large": chance.randbytes(2 << 20)})
    assert "disk is full" in copy.fails("push", "origin", "HEAD:side")

    for _ in range(3):
        assert git.verified_clone(repo)("rev-parse", "main") == acknowledged[-1]
    assert result(repo.get("/runs/HEAD"))["sha"] == result(repo.get("/diff"))["to_hash"] == acknowledged[-1]

    small_disk.filler.unlink()
    acknowledged.append(repo.record())
    copy("push", "origin", "HEAD:side")
    assert git.verified_clone(repo)("rev-list", "--reverse", "main").split()[1:] == acknowledged


def test_orphans_are_swept(new_server):
    server = new_server(pack_grace_seconds=0)
    old, new = (server.data / f".state/packs/{name}.pack" for name in ("old", "being-written"))
    for path in (new, old):
        path.write_bytes(b"PACK")
    os.utime(old, (0, 0))
    wait_until(lambda: not old.exists())
    assert new.exists()


@pytest.mark.parametrize("way", ["delete", "trim", "gc", "purge"])
def test_there_is_a_way_out_of_a_full_disk(small_disk, way):
    namespace, chance = Namespace(small_disk), random.Random(0)
    large, other = namespace.repo("large"), namespace.repo("other")
    first = large.record(id="first")
    for number in range(4):
        large.record(id=str(number), result=chance.randbytes(1_500_000).hex())
    large.record(id="last")
    if way == "gc":
        small_disk.cli("ref", "move", large.full_name, "main", first, ARTIFACTS_TOKEN=small_disk.admin)
    with suppress(OSError), small_disk.filler.open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    while other.post_run(result=chance.randbytes(5000).hex()).status_code == 201:
        pass
    assert small_disk.api.get(f"{small_disk.url}/readyz").status_code == 503

    bodies = {
        "trim": {"keep": 1, "confirm": True},
        "gc": {"grace_seconds": 0},
        "purge": {"run": [*"0123"], "confirm": True},
    }
    result(large.request("POST", f"/{way}", json=bodies[way]) if way in bodies else large.request("DELETE"))
    assert shutil.disk_usage(small_disk.filler.parent).free > 5_000_000
    assert small_disk.api.get(f"{small_disk.url}/readyz").status_code == 200
    other.record(result=chance.randbytes(500_000).hex())


def test_what_fell_due_during_a_stop_waits_and_is_named(new_server):
    server = new_server()
    namespace = Namespace(server)
    saved, lost = (namespace.create(name, ttl=86_400) for name in ("saved", "lost"))
    kept = [namespace.repo().record() for _ in range(3)]
    result(namespace.request("PUT", "/limits", json={"keep_runs_days": 30}))
    told = len(result(namespace.get("/events")))
    server.stop()
    server.python_arguments = (
        "-c",
        "import time; real = time.time_ns; time.time_ns = lambda: real() + 400 * 86_400 * 10**9; "
        "from artifacts_server.cli import main; main()",
    )
    server.settings["pack_grace_seconds"] = 0
    server.start()
    fresh = namespace.create("fresh", ttl=2)
    wait_until(lambda: fresh.get().status_code == 404)
    assert len(result(namespace.get("/runs"))) == len(kept) and len(result(namespace.get("/events"))) > told
    assert all(
        name in server.log.read_text() for name in ("demo/saved", "demo/lost", "30 days", "old events")
    )
    result(saved.request("PATCH", json={"ttl": None}))
    server.restart(overdue_seconds=1)
    wait_until(lambda: lost.get().status_code == 404 and len(result(namespace.get("/runs"))) == 1)
    result(saved.get())

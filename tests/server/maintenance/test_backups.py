import json
import random
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from artifacts_server.server.kernel.storage.pack_store import FolderStore
from tests.support.protocol import ACCEPTED, one_commit, push_objects
from tests.support.server import Namespace, result, wait_until


@pytest.fixture
def used(new_server):
    repo = Namespace(new_server(compact_after_packs=12, pack_grace_seconds=0)).create(default_branch="trunk")
    repo.first = repo.record(id="first", code="// zebra")
    assert (
        push_objects(repo, one_commit(random.Random(0).randbytes(300_000)), ref="refs/heads/main") == ACCEPTED
    )
    return repo


def elsewhere(new_server, repo):
    return Namespace(new_server(start=False)).repo(repo.name)


def test_a_backup_taken_under_writes_restores_whole(used, new_server, git, tmp_path):
    server, token, backup = used.server, used.mint("read"), tmp_path / "backup"
    acknowledged, stop = [used.first], threading.Event()

    def write():
        chance = random.Random(1)
        while not stop.wait(0.01):
            acknowledged.append(
                used.record(result=chance.randbytes(chance.choice([9] * 9 + [150_000])).hex())
            )

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(2):
                before = list(acknowledged)
                server.cli("backup", backup)
            assert server.cli("check").stdout == "Repos sound: 1\n"
        finally:
            stop.set()
        writing.result()
    copy = elsewhere(new_server, used)
    server.cli("restore", backup, "--data", copy.server.data)
    assert copy.server.start().admin == server.admin
    history = git.clone(copy, token=token)("rev-list", "--reverse", "trunk").split()
    assert history[: len(before)] == before and history == acknowledged[: len(history)]
    assert [each["sha"] for each in result(copy.get("/runs", search="zebra"))] == [used.first]
    copy.server.cli("check")
    copy.record()


def test_a_later_backup_copies_only_what_is_new(used, tmp_path):
    def copied():
        return json.loads(used.server.cli("backup", tmp_path / "backup", "--json").stdout)["packs copied"]

    assert (copied(), copied()) == (1, 0)
    used.request("DELETE")
    wait_until(lambda: not list(used.server.data.glob(".state/packs/*.pack")))
    assert copied() == 0 and not list(tmp_path.glob("backup/packs/*.pack"))


def test_no_pack_is_deleted_while_a_backup_holds_it(used):
    store = FolderStore(used.server.data / ".state/packs")
    with store.held():
        used.request("DELETE")
        wait_until(lambda: not used.bare.exists())
        sweeps = used.server.metrics()["artifacts_catalog_writes_total"] + 6
        wait_until(lambda: used.server.metrics()["artifacts_catalog_writes_total"] > sweeps)
        assert store.holds_packs()
    wait_until(lambda: not store.holds_packs())


def test_nothing_is_overwritten_and_damage_is_named(used, tmp_path):
    def refusal(*arguments):
        return used.server.cli(*arguments, check=False).stderr

    backup, data = tmp_path / "backup", used.server.data
    (tmp_path / "precious").write_text("mine")
    assert "neither empty nor" in refusal("backup", tmp_path)
    assert "outside the data folder" in refusal("backup", data / ".state")
    assert "no catalog" in refusal("restore", tmp_path, "--data", tmp_path / "new")
    used.server.cli("backup", backup)
    assert "new or empty data folder" in refusal("restore", backup)
    [pack] = backup.glob("packs/*.pack")
    pack.write_bytes(pack.read_bytes()[:-100])
    assert "checksum is wrong" in refusal("restore", backup, "--data", tmp_path / "new")
    assert not (tmp_path / "new/.state/catalog.sqlite").exists()


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("flipped bit", "git fsck fails"),
        ("missing pack", "is missing"),
        ("UPDATE packs SET data = zeroblob(size) WHERE file IS NULL", "git fsck fails"),
        ("DELETE FROM repo_packs WHERE pack_id = 1", "git fsck fails"),
        ("DELETE FROM refs", "not in its history"),
    ],
)
def test_check_finds_damage(used, damage, named):
    used.namespace.create("sound").record()
    used.server.stop()
    [pack] = used.server.data.glob(".state/packs/*.pack")
    if damage == "missing pack":
        pack.unlink()
    elif damage == "flipped bit":
        data = bytearray(pack.read_bytes())
        data[1000] ^= 1
        pack.unlink()
        pack.write_bytes(data)
    else:
        with closing(sqlite3.connect(used.server.data / ".state/catalog.sqlite")) as catalog, catalog:
            catalog.execute(damage)
    [fault, *_] = json.loads(used.server.cli("check", "--json", check=False).stdout)["faults"]
    assert fault.startswith("demo/agent: ") and named in fault


def test_with_the_catalog_lost_the_bare_repos_are_adopted(used, new_server, git):
    server, refs = used.server, git.refs(used)
    used.fork("fork").record(id="own", session="kept")
    used.namespace.create("empty", default_branch="next")
    server.stop()
    shutil.rmtree(server.data / ".state")
    assert f"artifacts adopt {server.data} --data NEW" in server.refusal_to_start()
    assert "another folder" in server.cli("adopt", server.data, check=False).stderr
    (server.data / "demo/broken.git").mkdir()
    copy = elsewhere(new_server, used)
    assert server.cli("adopt", server.data, "--data", copy.server.data, check=False).stdout.startswith(
        "demo/broken.git: "
    )
    (server.data / "demo/broken.git").rmdir()
    assert server.cli("adopt", server.data, "--data", copy.server.data).stdout == "Repos adopted: 3\n"
    copy.server.start()
    assert git.refs(copy) == refs
    assert {each["name"]: each["default_branch"] for each in result(copy.namespace.get("/repos"))} == {
        "agent": "trunk",
        "fork": "trunk",
        "empty": "next",
    }
    assert [each["execution_id"] for each in result(copy.namespace.repo("fork").get("/runs"))] == [
        "own",
        "first",
    ]
    assert result(copy.get("/runs", search="zebra"))[0]["sha"] == used.first
    assert [each["execution_id"] for each in result(copy.namespace.get("/runs", session="kept"))] == ["own"]


def test_a_repo_that_keeps_its_refs_in_a_reftable_is_adopted(new_server, git, tmp_path):
    work, old = git.init("--initial-branch=trunk"), tmp_path / "old"
    work.commit()
    work("branch", "main")
    if git.attempt("clone", "--bare", "--ref-format=reftable", work.path, old / "demo/agent.git").returncode:
        pytest.skip("reftable needs git 2.45")
    server = new_server(False)
    server.cli("adopt", old)
    assert result(Namespace(server.start()).repo().get())["default_branch"] == "trunk"

import http.client
import random
import shutil
import signal
import socket
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.support.protocol import ACCEPTED, oid, one_commit, push_objects
from tests.support.server import Namespace, bearer, wait_until


@pytest.fixture
def used(new_server):
    """A repo with a large pack and small ones, on a server of its own."""
    repo = Namespace(new_server()).create()
    assert push_objects(repo, one_commit(random.Random(0).randbytes(300_000))) == ACCEPTED
    repo.record()
    repo.tip = repo.record()
    return repo


def tip_on_disk(git, repo):
    return git.attempt("--git-dir", repo.bare, "rev-parse", "--verify", "main").stdout.decode().strip()


def test_bare_repos_follow_the_catalog_unasked(repo, git):
    for _ in range(2):
        sha = repo.record()
        wait_until(lambda sha=sha: tip_on_disk(git, repo) == sha)
    repo.request("DELETE")
    wait_until(lambda: not repo.bare.exists())


def test_with_the_server_stopped_they_are_ordinary_repos(used, git):
    empty = used.namespace.create("empty", default_branch="trunk")
    used.server.stop()
    git.at(used.bare)("fsck", "--strict")
    git("clone", used.bare, "copy")
    assert git("-C", "copy", "rev-parse", "HEAD") == used.tip
    assert git.at(empty.bare)("symbolic-ref", "HEAD") == "refs/heads/trunk"
    assert stat.S_IMODE((used.server.data / ".state/admin-token").stat().st_mode) == 0o600
    assert stat.S_IMODE((used.server.data / ".state/catalog.sqlite").stat().st_mode) == 0o600


@pytest.mark.parametrize("damage", ["missing", "empty", "torn", "locked"])
def test_after_a_crash_bare_repos_are_rebuilt(used, git, damage):
    git.verified_clone(used)
    acknowledged = used.record()
    used.server.kill()
    for path in [each for each in used.bare.rglob("*") if each.is_file()]:
        contents = path.read_bytes()
        path.unlink()
        if damage == "locked":
            path.with_name(path.name + ".lock").touch()
        if damage != "missing":
            path.write_bytes(
                {"empty": b"", "torn": contents[: len(contents) // 2], "locked": contents}[damage]
            )
    used.server.start()
    wait_until(lambda: tip_on_disk(git, used) == acknowledged)
    assert git.verified_clone(used)("rev-parse", "main") == acknowledged
    git.at(used.bare)("fsck", "--strict")
    assert push_objects(used, one_commit(b"next", acknowledged), acknowledged) == ACCEPTED


def test_a_folder_that_is_not_ours_is_moved_aside(namespace, git):
    repo = namespace.repo()
    git("init", "--bare", repo.bare)
    (repo.bare / "precious").write_text("mine")
    sha = repo.record()
    wait_until(lambda: tip_on_disk(git, repo) == sha)
    [moved] = repo.bare.parent.glob("*.displaced-*")
    assert (moved / "precious").read_text() == "mine"


def test_a_second_server_is_refused(new_server, server):
    second = new_server(start=False)
    second.data = server.data
    assert "another server is already using" in second.refusal_to_start()


def test_bad_settings_and_a_taken_port_are_named(new_server, server):
    assert "ARTIFACTS_MAX_PUSH_BYTES" in new_server(start=False, max_push_bytes="lots").refusal_to_start()
    second = new_server(start=False)
    second.port = server.port
    assert f"port {server.port}: Address already in use" in second.refusal_to_start()


@pytest.mark.parametrize(
    "fault", ["no catalog", "empty catalog", "no state", "another catalog", "no packs", "only a catalog"]
)
def test_the_wrong_catalog_is_never_used(used, new_server, git, fault):
    used.server.stop()
    state = used.server.data / ".state"
    if fault == "another catalog":
        other = new_server()
        other.stop()
        shutil.copy(other.data / ".state/catalog.sqlite", state)
    elif fault == "empty catalog":
        (state / "catalog.sqlite").write_bytes(b"")
    elif fault == "no catalog":
        (state / "catalog.sqlite").unlink()
    else:
        shutil.rmtree(state if fault == "no state" else state / "packs")
    if fault == "only a catalog":
        used.bare = used.bare.rename(git.path / "elsewhere.git")
    for _ in range(2):
        assert "Nothing was changed" in used.server.refusal_to_start()
    assert tip_on_disk(git, used) == used.tip


def test_a_newer_format_is_refused(used):
    used.server.stop()
    with closing(sqlite3.connect(used.server.data / ".state/catalog.sqlite")) as catalog, catalog:
        catalog.execute(
            "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('catalog', '9999_future')"
        )
    assert "newer format (9999_future)" in used.server.refusal_to_start()


def test_sigterm_lets_a_request_finish(used, git):
    server, body = used.server, b'{"code": "last", "status": "completed"}'

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {**bearer(server.admin), "Content-Length": str(len(body))}
        connection.request("POST", "/v1/namespaces/demo/repos/agent/runs", body[:5], headers)
        used.get()
        server.process.send_signal(signal.SIGTERM)
        wait_until(refuses_connections)
        connection.send(body[5:])
        assert connection.getresponse().status == 201
    assert server.process.wait(30) == 0
    server.stop()
    assert git.at(used.bare)("log", "-1", "--format=%s") == "last"


def test_many_packs_are_merged_and_a_deleted_repos_are_removed(new_server, git):
    repo = Namespace(new_server(compact_after_packs=20, pack_grace_seconds=0)).create()
    store = repo.server.data / ".state/packs"
    shas = []
    for number in range(8):
        shas += [repo.record() for _ in range(10)]
        objects = one_commit(random.Random(number).randbytes(200_000), shas[-1])
        assert push_objects(repo, objects, shas[-1]) == ACCEPTED
        shas.append(oid(objects[0]))
        assert git.clone(repo, "--bare")("rev-list", "main").split() == shas[::-1]
    shas += [repo.record() for _ in range(20)]
    # Of 108 packs, eight were files.
    wait_until(lambda: len(list(store.glob("*.pack"))) <= 5 and len(list(repo.bare.rglob("*.pack"))) <= 12)
    assert git.verified_clone(repo)("rev-list", "main").split() == shas[::-1]
    repo.request("DELETE")
    wait_until(lambda: [path.name for path in store.iterdir()] == ["instance"])


def test_what_is_removed_of_a_bare_repo_under_a_running_server_comes_back(used, git, tmp_path):
    git.verified_clone(used)
    parts = ["", "objects", "refs", "HEAD", "packed-refs", "objects/pack/*.pack", "objects/pack/*.idx"]
    for number, part in enumerate(parts):
        # A new commit keeps the clone from being a kept reply.
        tip = used.record()
        wait_until(lambda tip=tip: tip_on_disk(git, used) == tip)
        used.server.run_jobs()
        # A rename is one step, so it cannot race with the server's own repair.
        (next(used.bare.glob(part)) if part else used.bare).rename(tmp_path / f"removed-{number}")
        assert git.verified_clone(used)("rev-parse", "main") == tip, part


def test_a_copy_of_the_state_folder_is_all_the_data(used, new_server, git):
    used.server.stop()
    moved = new_server(start=False)
    shutil.copytree(used.server.data / ".state", moved.data / ".state")
    moved.start().stop()
    assert tip_on_disk(git, Namespace(moved).repo()) == used.tip

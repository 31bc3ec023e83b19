"""The index is derived, and has a process of its own."""

import shutil

import psutil
import pytest

from tests.support.server import Namespace, result, wait_until


def found(place, word):
    return len(result(place.get("/runs", search=word)))


def index_process(server):
    [process] = [
        each
        for each in psutil.Process(server.process.pid).children()
        if "index_process" in each.cmdline()[-1]
    ]
    return process


def test_a_search_waits_for_no_other_namespace(new_server):
    server = new_server()
    busy, quiet = Namespace(server, "busy").repo(), Namespace(server, "quiet").repo()
    quiet.record(code="zebra")
    busy.record(code="zebra")
    # So few runs are left alone for some seconds, unless a search asks for them.
    assert found(quiet.namespace, "zebra") == 1
    index_process(server).suspend()
    try:
        busy.record(code="zebra")
        assert found(quiet.namespace, "zebra") == found(quiet, "zebra") == 1
        assert server.metrics()['artifacts_backlog{kind="search_index"}'] > 0
    finally:
        index_process(server).resume()
    assert found(busy.namespace, "zebra") == 2


def test_the_process_is_started_again_and_ends_with_its_server(new_server):
    repo = Namespace(server := new_server()).repo()
    repo.record(code="zebra")
    assert found(repo, "zebra") == 1
    (first := index_process(server)).kill()
    wait_until(lambda: not first.is_running())
    repo.record(code="zebra")
    assert wait_until(lambda: repo.get("/runs", search="zebra").is_success) and found(repo, "zebra") == 2
    second = index_process(server)
    assert server.admin not in " ".join(second.cmdline())
    server.kill()
    wait_until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.one_machine
def test_an_index_that_is_lost_damaged_or_ahead_of_its_catalog_is_made_again(new_server, tmp_path):
    repo = Namespace(server := new_server()).repo()
    state = server.data / ".state"
    repo.record(code="zebra")
    server.stop()
    shutil.copy(state / "catalog.sqlite", tmp_path)
    server.start()
    repo.record(code="okapi")
    assert found(repo, "okapi") == 1
    server.stop()
    shutil.copy(tmp_path / "catalog.sqlite", state)
    server.start()
    repo.record(code="tapir")
    assert [found(repo, word) for word in ("zebra", "okapi", "tapir")] == [1, 0, 1]
    for spoil in (lambda file: file.unlink(), lambda file: file.write_bytes(b"no database" * 1000)):
        server.stop()
        spoil(state / "search.sqlite")
        server.start()
        assert found(repo, "tapir") == 1
    assert (state / "search.sqlite").stat().st_mode & 0o777 == 0o600

"""An outbox loses no run and no value, and no run holds up the rest."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import itertools
import json
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pytest

from artifacts_server.client import ArtifactsError, Outbox
from artifacts_server.client.outbox_file import OutboxFile
from tests.server.features.runs.test_history import ids
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, result, wait_until

RUN = {"code": "async () => 1", "status": "completed"}
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.sqlite"


def leave_waiting(path, repo, records):
    outbox = Outbox(path, NOWHERE, "token")
    for record in records:
        outbox.record(repo, RUN | record)
    outbox.close(0)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"trailers": {"input_tokens": 120}}, "trailers.input_tokens"),
        ({"trailers": {"input_tokens": "120"}}, "a trailer's key"),
        ({"trailers": {"Codemode-Status": "x"}}, "written by the server"),
        ({"status": "running"}, "status"),
        ({"code": None}, "code"),
        ({"id": "two\nlines"}, "control characters"),
        ({"id": 7}, "id"),
        ({"logs": [1]}, "logs.0"),
        ({"createdAt": "yesterday"}, "createdAt"),
        ({"intent": "x" * 300_000}, "256 KiB"),
        ({"example": {"scope": "no spaces", "task": "t", "question": "q"}}, "example.scope"),
        ({"result": json.loads("[" * 241 + "]" * 241)}, "deeper than 240"),
        ({"repo": "demo/no spaces"}, "Invalid repo name"),
    ],
)
def test_what_no_server_would_take_is_refused_at_once(path, fields, cause):
    with Outbox(path, NOWHERE, "token") as outbox:
        with pytest.raises(ArtifactsError, match=cause):
            outbox.record(fields.get("repo", "demo/agent"), RUN | fields)
        assert outbox.entries() == []


def test_python_values_are_recorded_whole(repo, path):
    class Broken:
        def __repr__(self):
            raise RuntimeError

    colour, one = enum.Enum("Colour", {"RED": "red"}), uuid.UUID(int=1)
    reading = dataclasses.make_dataclass("Reading", ["values", "raw"])(np.arange(2000), b"\xff")
    values = [
        (
            {(1, 2): 3, one: 1, datetime.date(2026, 1, 2): 2, colour.RED: 4, np.int64(5): 5, b"k": 6},
            {"[1, 2]": 3, str(one): 1, "2026-01-02": 2, "red": 4, "5": 5, "b'k'": 6},
        ),
        ({1: "number", "1": "text", None: 0}, {"1": "number", "1 1": "text", "null": 0}),
        (np.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
        (
            [np.float32(0.5), np.bool_(True), np.datetime64("2026-01-02T03", "ns")],
            [0.5, True, "2026-01-02T03:00:00.000000000"],
        ),
        (
            reading,
            {"values": list(range(2000)), "raw": {"__codemode_binary_v1__": "Uint8Array", "data": "/w=="}},
        ),
        (
            [collections.deque([{(1,): 2}]), array.array("i", [1]), {"a": 1}.keys()],
            [[{"[1]": 2}], [1], ["a"]],
        ),
        (
            [decimal.Decimal("1.10"), itertools.count(), range(10**12)],
            ["1.10", "count(0)", "range(0, 1000000000000)"],
        ),
    ]
    at = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    with Outbox(path, repo.server.url, repo.mint()) as outbox:
        outbox.record(
            repo.full_name, RUN | {"result": [Broken(), *(given for given, _ in values)], "createdAt": at}
        )
        assert outbox.flush(30)
    run = result(repo.get("/runs/HEAD"))
    broken, *stored = run["result"]["result"]
    assert stored == [expected for _, expected in values] and "Broken object" in broken
    assert run["at"] == "2026-01-02T00:00:00.000Z"


def test_a_full_repo_is_waited_out(new_server, path):
    repo = Namespace(new_server(max_repo_bytes=3000)).repo()
    leave_waiting(path, repo.full_name, [{"id": str(number)} for number in range(20)])
    with Outbox(path, repo.server.url, repo.server.admin) as outbox:
        wait_until(lambda: "MAX_REPO_BYTES" in (outbox.entries("pending")[0].error or ""))
        assert not outbox.flush(0.2) and outbox.entries("delivered") and not outbox.entries("set_aside")
        repo.server.restart(max_repo_bytes="1MiB")
        assert outbox.flush(30)
    assert ids(repo) == [str(number) for number in reversed(range(20))]


def test_a_refused_run_in_a_batch_holds_up_no_other(repo, path):
    repo.record(id="clash", result="earlier")
    odd = {
        3: {"id": "unscoped", "example": {"scope": "payments", "task": "t", "question": "q"}},
        4: {"id": "clash"},
        30: {"id": "deep", "result": json.loads("[" * 220 + "]" * 220)},
    }
    leave_waiting(path, repo.full_name, [odd.get(number, {"id": str(number)}) for number in range(40)])
    with Outbox(path, repo.server.url, repo.mint("append")) as outbox:
        assert outbox.flush(30)
        clash, deep = outbox.entries("set_aside")
        assert "other content" in clash.error and "MAX_RUN_DEPTH" in deep.error
        others = ["unscoped" if number == 3 else str(number) for number in range(40) if number not in (4, 30)]
        assert ids(repo)[::-1] == ["clash", *others] and result(repo.namespace.get("/examples")) == []
        assert outbox.requeue(clash.seq) and outbox.flush(30) and len(outbox.entries("set_aside")) == 2


def test_a_proxys_refusal_sets_nothing_aside(path):
    with Endpoint(lambda _: (400, b"plain HTTP was sent to an HTTPS port")) as proxy:
        outbox = Outbox(path, proxy.url, "token")
        outbox.record("demo/agent", RUN)
        assert "400" in wait_until(lambda: outbox.entries()[0].error) and outbox.entries("pending")
        outbox.close(0)


def drain(path, count, monkeypatch):
    """Returns the requests that it took, and the steps of SQLite's virtual machine, in thousands."""
    OutboxFile(path).close()
    with closing(sqlite3.connect(path)) as file, file:
        file.executemany(
            "INSERT INTO outbox (repo, execution_id, status, intent, created_at, digest, content) "
            "VALUES (?, '', '', '', 0, ?, ?)",
            [
                (f"demo/agent{number % 2}", number, json.dumps(RUN | {"id": number}).encode())
                for number in range(count)
            ],
        )

    def receipts(request):
        arrived[request.path] += (sent := [run["id"] for run in request.json()["runs"]])
        receipt = {"sha": "1" * 40, "execution_id": "", "status": "", "redacted": 0, "example_id": None}
        return 201, {"result": [receipt] * len(sent)}

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: next(steps) and None, 1000)
        return connection

    arrived, steps, connect = collections.defaultdict(list), itertools.count(), sqlite3.connect
    with monkeypatch.context() as patch, Endpoint(receipts) as server:
        patch.setattr(sqlite3, "connect", counting)
        with Outbox(path, server.url, "token") as outbox:
            assert outbox.flush(120)
    assert sorted(arrived.values()) == [list(range(first, count, 2)) for first in (0, 1)]
    return len(server.received), next(steps)


def test_draining_takes_batches_and_linear_work(tmp_path, monkeypatch):
    (_, few_steps), (requests, steps) = (
        drain(tmp_path / str(count), count, monkeypatch) for count in (20_000, 100_000)
    )
    assert requests == 500 and steps < 7 * few_steps

import gzip
import json
import random
import socket
import zlib

import pytest

from tests.support import protocol
from tests.support.protocol import ACCEPTED, ZERO, blob, oid, one_commit, pack, push_objects, varint
from tests.support.server import Namespace, Server, error, message


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"max_push_bytes": "2MiB", "max_file_bytes": "1MiB", "max_repo_bytes": "3MiB"}
    limits |= {"max_run_bytes": "64KiB", "max_push_objects": 100, "stall_seconds": 2}
    limited = Server(tmp_path_factory.mktemp("limited"), **limits).start()
    yield limited
    limited.finish()


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def test_git_shows_the_push_limit(repo, git):
    work = git.init()
    work.commit({str(number): noise(number, 1 << 20) for number in range(12)})
    assert "larger than the limit of 2 MiB (ARTIFACTS_MAX_PUSH_BYTES)" in work.fails(
        "push", repo.remote(), "main"
    )
    assert git.refs(repo) == {}


def test_the_push_limit_counts_after_gzip(repo):
    body = protocol.push_body([(ZERO, "1" * 40, "refs/heads/main")], pack([blob(b"")]) + bytes(50 << 20))
    reply = protocol.post(repo, "git-receive-pack", gzip.compress(body), Content_Encoding="gzip")
    assert "MAX_PUSH_BYTES" in protocol.report(reply)[1]


def test_git_shows_the_file_limit(repo, git):
    work = git.init()
    work.commit({"at the limit": bytes(1 << 20)})
    work("push", repo.remote(), "main")
    work.commit({"over": bytes((1 << 20) + 1)})
    assert "limit of 1 MiB (ARTIFACTS_MAX_FILE_BYTES)" in work.fails("push", repo.remote(), "main")


def test_bombs_are_refused_by_their_stated_size(repo):
    objects = one_commit(bytes(1 << 16))
    copy_64k = b"\x80"
    delta = protocol.ref_delta(oid(objects[2]), varint(1 << 16) + varint(1 << 36) + copy_64k * (1 << 20))
    whole = protocol.entry_header(3, 1 << 40) + zlib.compress(bytes(1 << 20))
    for bomb in (delta, whole):
        assert "MAX_FILE_BYTES" in push_objects(repo, [*objects, bomb])[1]


def test_the_object_limit(repo):
    objects = [*one_commit(b"x"), *(blob(b"%d" % number) for number in range(98))]
    assert "limit of 100 objects" in push_objects(repo, objects)[1]
    assert push_objects(repo, objects[:100]) == ACCEPTED


def test_a_full_repo_refuses_more_but_allows_deletes(repo, git):
    work = git.init()
    for number in range(3):
        work.commit({str(number): noise(number, 1_040_000)})
        work("push", repo.remote(), "main", "main:refs/heads/side")
    stored = set((repo.server.data / ".state/packs").iterdir())
    work.commit({"more": noise(9, 1_000_000)})
    assert "limit of 3 MiB (ARTIFACTS_MAX_REPO_BYTES)" in work.fails("push", repo.remote(), "main")
    assert set((repo.server.data / ".state/packs").iterdir()) == stored
    assert error(repo.post_run(result=noise(1, 30_000).hex())) == (413, 10402)
    work("push", repo.remote(), ":side")


def test_the_run_limit_counts_after_gzip(repo):
    body = json.dumps({"code": " " * (20 << 20), "status": "completed"}).encode()
    for reply in (
        repo.request("POST", "/runs", content=body[:70_000]),
        repo.request("POST", "/runs", content=gzip.compress(body), headers={"Content-Encoding": "gzip"}),
    ):
        assert error(reply) == (413, 10402) and "64 KiB (ARTIFACTS_MAX_RUN_BYTES)" in message(reply)


def nested(depth, innermost="1"):
    return f'{{"code": "x", "status": "completed", "result": {"[" * depth}{innermost}{"]" * depth}}}'


def test_the_nesting_limit(repo):
    assert repo.request("POST", "/runs", content=nested(200)).status_code == 201
    for depth in (201, 30_000):
        reply = repo.request("POST", "/runs", content=nested(depth))
        assert error(reply) == (400, 10100) and "200 levels (ARTIFACTS_MAX_RUN_DEPTH)" in message(reply)


def test_indentation_cannot_blow_a_run_up_past_the_file_limit(repo):
    reply = repo.request("POST", "/runs", content=nested(199, ",".join("1" * 30_000)))
    assert error(reply) == (413, 10402) and "result.json" in message(reply)


@pytest.mark.parametrize("path", ["/v1/namespaces/stall/repos/a/runs", "/git/stall/a.git/git-receive-pack"])
def test_a_stalled_upload_is_ended(server, path):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.admin}\r\n"
        connection.sendall(f"{head}Content-Length: 900\r\n\r\n00".encode())
        assert connection.recv(12) == b"HTTP/1.1 408"
    assert Namespace(server, "stall").get().status_code == 404

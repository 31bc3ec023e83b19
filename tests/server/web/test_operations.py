"""Metrics, logs, overload and the swarm."""

import http.client
import json
import random
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.util import find_spec

import psutil

from tests.support.protocol import oid, one_commit, packet, push_objects
from tests.support.server import Namespace, bearer, error, result, wait_until


def opened(server, method, path, body=b"", length=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request(
        method, path, body, {**bearer(server.admin), "Content-Length": str(length or len(body))}
    )
    return closing(connection)


def test_metrics_and_the_log(new_server):
    server = new_server(metrics_token="for-prometheus", redact=False)
    repo = Namespace(server).create()
    minted = result(repo.namespace.request("POST", "/tokens", json={"repo": "agent", "scope": "admin"}))
    repo.record(token=minted["plaintext"])
    repo.namespace.repo(server.admin).get(search=minted["plaintext"])
    repo.namespace.request("DELETE", f"/tokens/{minted['plaintext']}")
    for misplaced in (
        f"/ui/{server.admin}",
        f"/ui/demo/{minted['plaintext']}",
        f"/v1/namespaces/{server.admin}/runs",
    ):
        server.api.get(server.url + misplaced)
    metrics = server.metrics()
    assert (
        metrics['artifacts_request_seconds_count{route="record_run",status="201"}']
        == metrics["artifacts_repos"]
        == 1
    )
    statuses = [
        server.api.get(f"{server.url}/metrics", headers=bearer(token)).status_code
        for token in ("for-prometheus", "wrong", minted["plaintext"])
    ]
    assert statuses == [200, 401, 403] and repo.get("", "for-prometheus").status_code == 401
    server.stop()
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    [line] = [each for each in lines if each["route"] == "record_run"]
    assert (line["repo"], line["status"], line["token_id"], line["client"]) == (
        "demo/agent",
        201,
        minted["id"],
        "127.0.0.1",
    )
    assert "demo/[REDACTED]" in [each["repo"] for each in lines]


def test_overload_is_refused_and_stalled_clients_are_dropped(new_server, git):
    server = new_server(max_requests=3, stall_seconds=2, git_processes=1)
    repo, runs = Namespace(server).create(), "/v1/namespaces/demo/repos/agent/runs"
    objects = one_commit(random.Random(0).randbytes(20 << 20))
    push_objects(repo, objects)
    want = packet(f"want {oid(objects[0])} side-band-64k\n".encode()) + b"0000" + packet(b"done\n")
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
        silent.sendall(b"GET /healthz HT")
        stack.enter_context(opened(server, "POST", "/git/demo/agent.git/git-upload-pack", want))
        wait_until(server.children)
        stopped, trickling = (stack.enter_context(opened(server, "POST", runs, b"{", 9999)) for _ in range(2))
        wait_until(lambda: server.metrics()["artifacts_requests_in_flight"] == 3)
        refused = repo.get()
        assert (error(refused), refused.headers["retry-after"]) == ((503, 10401), "1")
        assert server.api.get(f"{server.url}/healthz").status_code == 200

        def has_been_answered():
            trickling.send(b" ")
            time.sleep(0.2)
            return select.select([trickling.sock], [], [], 0)[0]

        wait_until(has_been_answered)
        assert stopped.getresponse().status == trickling.getresponse().status == 408
        git.clone(repo, "--bare")
        assert silent.recv(100) == b""


def test_many_large_runs_at_once_stay_within_memory(new_server):
    repo = Namespace(new_server()).create()
    body = json.dumps({"code": "1", "status": "completed", "result": "x" * (8 << 20)})
    with repo.server.peak_memory() as growth, ThreadPoolExecutor(24) as pool:
        statuses = pool.map(lambda _: repo.request("POST", "/runs", content=body).status_code, range(24))
        assert set(statuses) == {201} and growth() < 120 << 20


def test_an_installed_pandas_takes_none_of_the_servers_memory(new_server):
    server = new_server(start=False)
    server.python_arguments = ("-m", "artifacts_server")  # A fork would have the tests' own imports.
    Namespace(server.start()).repo().record()
    loaded = " ".join(each.path for each in psutil.Process(server.process.pid).memory_maps())
    assert find_spec("pandas") and "/numpy/" in loaded and "/pandas/" not in loaded


def test_the_swarm(namespace):
    options = ("swarm", "--agents=30", "--concurrency=8", "--runs=2", "--namespace", namespace.name, "--json")
    figures = json.loads(namespace.server.cli(*options, "--keep").stdout)
    assert (figures["commits"], figures["errors"]) == (60, 0) and 0 < figures["p50_ms"] <= figures["p99_ms"]
    namespace.server.cli(*options)
    assert (
        result(namespace.get())["repo_count"] == 30 and len(result(namespace.get("/runs", limit=200))) == 60
    )


def test_a_replaced_admin_token_never_comes_back(new_server):
    server = new_server()
    made = server.admin
    server.restart(admin_token=made)
    server.restart(admin_token="")
    assert server.admin == made
    server.restart(admin_token="the-replacement-admin-token")
    server.restart(admin_token="")
    assert server.admin != made and server.api.get("/namespaces", headers=bearer(made)).status_code == 401


def test_the_greeting_warns_of_a_short_admin_token_and_gives_the_public_address(new_server):
    server = new_server(admin_token="short", public_url="https://git.example.com/")
    server.process.terminate()
    greeting = server.process.stdout.read()
    server.stop()
    assert "open https://git.example.com/ui and" in greeting and "short enough to guess" in greeting

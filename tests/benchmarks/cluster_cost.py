"""What a request costs a cluster, how fast two nodes record, and how long a run holds each lock."""

import asyncio
import base64
import json
import os
import random
import re
import statistics
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import psutil

from tests.benchmarks import content
from tests.benchmarks.connection import Connection
from tests.benchmarks.contenders import JSON
from tests.benchmarks.support import drain, processor, running_server
from tests.support.protocol import ACCEPTED, oid, one_commit, push_objects
from tests.support.relay import Relay
from tests.support.server import ROOT, Namespace, result
from tests.support.services import S3, Postgres, Services

DELAY_SECONDS, ROUNDS = 0.02, 15
RECORDING_SECONDS = 10
_BUCKET_REQUEST = re.compile(rb"(?:GET|HEAD|PUT|POST) /\S*/packs/\w+\.\w+\S* HTTP")


def round_trips(services):
    """The time that a delay on the way adds to a request, in units of that delay."""
    seen = []
    database = Relay(services.postgres.port)
    bucket = Relay(services.s3.ports["s3.port"], lambda block: seen.extend(_BUCKET_REQUEST.findall(block)))
    environment = services.new_cluster() | {"AWS_ENDPOINT_URL": bucket.between(services.s3.endpoint)}
    environment["ARTIFACTS_DATABASE_URL"] = database.between(environment["ARTIFACTS_DATABASE_URL"])
    with running_server(environment=environment) as one, running_server(environment=environment) as two:
        namespace, names = Namespace(one), (f"repo{number}" for number in range(10_000))
        token, tips = namespace.mint("*", "admin"), []
        runs, files, pushed = (namespace.create(name) for name in ("runs", "files", "pushed"))

        def commit(repo, size):
            change = {"path": "a", "base64": base64.b64encode(os.urandom(size)).decode()}
            return repo.commit([change], token)

        def push():
            objects = one_commit(next(names).encode(), *map(oid, tips[-1:]))
            assert push_objects(pushed, objects, *map(oid, tips[-1:]), token=token) == ACCEPTED
            tips.append(objects[0])

        def uncached():
            result(commit(repo := namespace.repo(next(names)), 1 << 20))
            return lambda: Namespace(two).repo(repo.name).get("/file", token, ref="main", path="a")

        works = {
            "Record a run": lambda: lambda: runs.post_run(token),
            "Record a new repo's first run": lambda: lambda: namespace.repo(next(names)).post_run(token),
            "Commit a small file": lambda: lambda: commit(files, 100),
            "Commit 1 MiB to a new repo": lambda: lambda: commit(namespace.repo(next(names)), 1 << 20),
            "Send a small push": lambda: push,
            "List runs": lambda: lambda: runs.get("/runs", token),
            "Read the newest run": lambda: lambda: runs.get("/runs/HEAD", token),
            "Read a small file": lambda: lambda: files.get("/file", token, ref="main", path="a"),
            "Read 1 MiB that the node lacks": uncached,
        }
        for title, prepare in works.items():
            medians, requests = [], 0
            for database.delay in (0, 0, DELAY_SECONDS):  # The first pass has the statements prepared.
                seconds = []
                for work in (prepare() for _ in range(ROUNDS)):
                    drain(one)
                    before, started = len(seen), time.perf_counter()
                    response = work()
                    seconds.append(time.perf_counter() - started)
                    requests = len(seen) - before
                    assert response is None or response.is_success, response.text
                medians.append(statistics.median(seconds))
            database.delay, trips = 0, (medians[2] - medians[1]) / DELAY_SECONDS
            print(
                f"{title:<34}{trips:5.1f} round trips {requests:2} bucket requests "
                f"{medians[1] * 1000:6.1f} ms",
                flush=True,
            )


async def record(nodes, token, clients, place, seconds):
    """`place` gives the repo and the branch of a client's next run. Returns runs a second."""
    started = time.perf_counter()

    async def client(number):
        connection, done = Connection(nodes[number % len(nodes)].port), 0
        while time.perf_counter() - started < seconds:
            repo, branch = place(number, done)
            body = json.dumps(content.run() | ({"branch": branch} if branch else {})).encode()
            await connection.request(
                "POST", f"/v1/namespaces/demo/repos/{repo}/runs", f"Bearer {token}", body, JSON
            )
            done += 1
        connection.close()
        return done

    runs = sum(await asyncio.gather(*map(client, range(clients))))
    return runs, runs / (time.perf_counter() - started)


WORKLOADS = {
    "64 clients, two repos each": (64, lambda client, turn: (f"r{client + turn % 2 * 64}", None)),
    "64 clients, any of 128 repos": (64, lambda client, turn: (f"r{random.randrange(128)}", None)),
    "128 clients, a branch each of one repo": (128, lambda client, turn: ("one", f"b{client}")),
}


@contextmanager
def two_nodes(services, source):
    environment = services.new_cluster()
    url = environment["ARTIFACTS_DATABASE_URL"]
    with closing(Relay(services.postgres.port)) as relay, ExitStack() as running:
        environment["ARTIFACTS_DATABASE_URL"] = relay.between(url)
        options = {"environment": environment, "wait_seconds": 300}
        yield [running.enter_context(running_server(source, **options)) for _ in range(2)], relay, url


def spent(services, nodes, url):
    """So far: seconds under each lock, the database's CPU seconds, its bytes, and writes and commits."""
    main = psutil.Process(int((services.postgres.folder / "postmaster.pid").read_text().split()[0]))
    cpu = sum(main.cpu_times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in main.children())
    names = [f'artifacts_catalog_lock_seconds_total{{lock="{lock}"}}' for lock in ("keys", "tail", "all")]
    shown = [node.metrics() for node in nodes]
    counts = [
        sum(each.get(name, 0) for each in shown) for name in (*names, "artifacts_catalog_commits_total")
    ]
    return *counts, cpu, services.postgres.sql("SELECT pg_database_size(current_database())", url)[0][0]


def costs(before, after, runs):
    keys, tail, whole, commits, cpu, size = (
        (now - then) / runs for then, now in zip(before, after, strict=True)
    )
    return (
        f"{1 / commits:.1f} to a commit. Each: {keys * 1e6:.0f} µs under its repo's lock, "
        f"{tail * 1e6:.0f} under the tail lock, {whole * 1e6:.0f} under the catalog's, "
        f"{cpu * 1e6:.0f} of database CPU, {size:,.0f} bytes"
    )


def rates(services, title, source, workloads):
    for name in workloads:
        clients, place = WORKLOADS[name]
        with two_nodes(services, source) as (nodes, relay, url):
            token = Namespace(nodes[0]).mint("*", "append")
            asyncio.run(record(nodes, token, clients, place, 4))
            for relay.delay in (0, 0.002):
                drain(nodes[0])
                before = spent(services, nodes, url)
                runs, rate = asyncio.run(record(nodes, token, clients, place, RECORDING_SECONDS))
                drain(nodes[0])
                cost = costs(before, spent(services, nodes, url), runs)
                print(f"{title}, {name}, {relay.delay * 1000:.0f} ms: {rate:.0f} runs/s.", cost, flush=True)


def one_at_a_time(services):
    """Full batches from one client, so that no lock is held while its holder waits for a core."""
    with two_nodes(services, ROOT) as (nodes, _, url):
        namespace = Namespace(nodes[0])
        token = namespace.mint("*", "append")

        def send(rounds):
            for number in range(rounds):
                batch = {"runs": [content.run() for _ in range(32)]}
                result(namespace.repo(f"r{number % 8}").request("POST", "/runs/batch", token, json=batch))
                drain(nodes[0])
            return 32 * rounds

        send(8)
        before, runs = spent(services, nodes, url), send(40)
        print("Batches of 32 on idle cores:", costs(before, spent(services, nodes, url), runs))


if __name__ == "__main__":
    print(f"On {processor()}.")
    wanted = sys.argv[1:] or ["trips", "ours", "idle"]
    with closing(Postgres(syncs=True)) as postgres, closing(S3()) as s3:
        both = Services(postgres, s3)
        if "trips" in wanted:
            round_trips(both)
        if "ours" in wanted:
            rates(both, "Ours", ROOT, WORKLOADS)
        if "idle" in wanted:
            one_at_a_time(both)

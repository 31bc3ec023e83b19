"""What a request costs a cluster: round trips to PostgreSQL, requests to the bucket, and bytes."""

import base64
import json
import os
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from tests.benchmarks.support import drain, running_server
from tests.support.protocol import ACCEPTED, oid, one_commit, push_objects
from tests.support.server import Namespace, result
from tests.support.services import S3, Postgres, Services

DELAY_SECONDS, ROUNDS, AGENTS = 0.02, 15, 3000
_BUCKET_REQUEST = re.compile(rb"(?:GET|HEAD|PUT|POST) /\S*/packs/\w+\.\w+\S* HTTP")


def round_trips(services):
    """The time that a delay on the way adds to a request, in units of that delay."""
    database, bucket = Relay(services.postgres.port), Relay(services.s3.ports["s3.port"])
    environment = services.new_cluster() | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{bucket.port}"}
    environment["ARTIFACTS_DATABASE_URL"] = environment["ARTIFACTS_DATABASE_URL"].replace(
        f":{services.postgres.port}/", f":{database.port}/"
    )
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
                    before, started = bucket.bucket_requests, time.perf_counter()
                    response = work()
                    seconds.append(time.perf_counter() - started)
                    requests = bucket.bucket_requests - before
                    assert response is None or response.is_success, response.text
                medians.append(statistics.median(seconds))
            database.delay, trips = 0, (medians[2] - medians[1]) / DELAY_SECONDS
            print(
                f"{title:<34}{trips:5.1f} round trips {requests:2} bucket requests "
                f"{medians[1] * 1000:6.1f} ms",
                flush=True,
            )


def rate_and_size(services, how_many):
    environment = services.new_cluster()
    with ExitStack() as running:
        nodes = [running.enter_context(running_server(environment=environment)) for _ in range(how_many)]

        def size():
            drain(nodes[0])
            services.postgres.sql("VACUUM ANALYZE", url := environment["ARTIFACTS_DATABASE_URL"])
            return services.postgres.sql("SELECT pg_database_size(current_database())", url)[0][0]

        for agents, runs in ((AGENTS, 1), (AGENTS // 10, 10)):
            options = (
                "swarm",
                "--keep",
                "--json",
                "--agents",
                agents // how_many,
                "--runs",
                runs,
                "--concurrency",
                60 // how_many,
            )
            before = size()
            with ThreadPoolExecutor() as pool:
                figures = [
                    json.loads(done.stdout)
                    for done in pool.map(lambda node, given=options: node.cli(*given), nodes)
                ]
            rate = AGENTS / max(each["seconds"] for each in figures)
            print(
                f"{how_many} nodes, {runs} runs a repo: {rate:.0f} runs/s, "
                f"{(size() - before) / AGENTS:,.0f} bytes a run",
                flush=True,
            )


if __name__ == "__main__":
    with closing(Postgres(syncs=True)) as postgres, closing(S3()) as s3:
        round_trips(both := Services(postgres, s3))
        for how_many in (1, 3):
            rate_and_size(both, how_many)

"""How the server slows with ten times the repos or runs, and how much memory it takes.

python -m tests.benchmarks.growth [SMALLER_SIZE [PARTS]], where the last is a regular expression.
"""

import asyncio
import json
import random
import re
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from statistics import median

import psutil

from tests.benchmarks import content
from tests.benchmarks.connection import Connection
from tests.benchmarks.support import drain, running_server, scratch_folder
from tests.support.git import Git
from tests.support.server import Namespace, result

ROUNDS = 9
BATCH = 250


def send_all(server, requests, clients, token=None):
    async def client():
        connection = Connection(server.port)
        for route, body in requests:
            path = f"/v1/namespaces/demo/repos/{route}"
            await connection.request(
                "POST", path, f"Bearer {token or server.admin}", json.dumps(body).encode()
            )
        connection.close()

    async def together():
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())


def fill_repos(server, size):
    send_all(server, ((f"r{number}/runs", content.run()) for number in range(size)), 16)


def fill_runs(server, size):
    batches = ({"runs": [content.run() for _ in range(BATCH)]} for _ in range(size // BATCH))
    send_all(server, (("r0/runs/batch", batch) for batch in batches), 1)


def milliseconds(action, times):
    started = time.perf_counter()
    for _ in range(times):
        action()
    return (time.perf_counter() - started) * 1000 / times


def compare(what, fill, smaller, git):
    """The two servers take turns at each measure, so that the machine's own drift falls on both."""
    with running_server() as small, running_server() as large:
        for server, size in ((small, smaller), (large, 10 * smaller)):
            started = time.perf_counter()
            with watching_memory(server) as peak:
                fill(server, size)
                filled, drained = time.perf_counter() - started, drain(server)
            print(
                f"{size:,} {what}: filled in {filled:.0f} s, drained in {drained:.0f} s; {peak}", flush=True
            )
        chance, names = random.Random(0), (f"new{number}" for number in count())

        def some_repo(server):
            return Namespace(server).repo(f"r{chance.randrange(smaller) if what == 'repos' else 0}")

        def start_up(server):
            server.stop()
            return milliseconds(server.start, 1)

        def ingest(server):
            repo = Namespace(server).repo(next(names)) if what == "repos" else some_repo(server)
            return milliseconds(lambda: repo.record(**content.run()), 20)

        def listing(server):
            place, route = (Namespace(server), "/repos") if what == "repos" else (some_repo(server), "/runs")
            return milliseconds(lambda: result(place.get(route)), 20)

        def clone(server):
            (repo := some_repo(server)).record(**content.run())  # So that no cached reply fits.
            return milliseconds(lambda: git.clone(repo, "--depth=1"), 1)

        for title, measure in {
            "Start-up": start_up,
            "Ingest": ingest,
            "Listing": listing,
            "Depth-1 clone": clone,
        }.items():
            rounds = [[measure(server) for server in (small, large)] for _ in range(ROUNDS)]
            before, after = map(median, zip(*rounds, strict=True))
            print(
                f"| {title}, by {what} | {before:.1f} ms | {after:.1f} ms | {after / before:.2f} |",
                flush=True,
            )
        if what == "runs":
            repo = some_repo(large)
            print(f"Fork: {milliseconds(lambda: repo.fork(next(names)), 1):.0f} ms")
            [early] = result(repo.get("/log", offset=9 * smaller, limit=1))
            text = result(repo.get(f"/runs/{early['hash']}"))["execution_id"]
            for verb, fields in (("purge", {"text": text}), ("trim", {"keep": 1000})):
                with watching_memory(large) as peak:
                    started = time.perf_counter()
                    result(repo.request("POST", f"/{verb}", json={"confirm": True, **fields}, timeout=None))
                print(f"{verb}: {time.perf_counter() - started:.0f} s; {peak}")


class Peak:
    alone = together = 0

    def __str__(self):
        return f"peak memory {self.alone / 1e6:.0f} MB, or {self.together / 1e6:.0f} MB with git's"


@contextmanager
def watching_memory(server):
    process, peak, done = psutil.Process(server.process.pid), Peak(), threading.Event()
    command = process.cmdline()

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                # Until a child has started its own program, it shows its parent's memory.
                children = [each for each in process.children(recursive=True) if each.cmdline() != command]
                sizes = {each: each.memory_info().rss for each in (process, *children)}
                others = [size for each, size in sizes.items() if each.name().startswith("git")]
                own = sum(sizes.values()) - sum(others)
                peak.alone, peak.together = max(peak.alone, own), max(peak.together, own + sum(others))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def gibibyte(git):
    copy, chance = git.init(), random.Random(0)
    copy("config", "core.compression", "0")
    (copy.path / ".git/info/attributes").write_text("* -delta")
    copy.commit({f"file{number}": chance.randbytes(8 << 20) for number in range(128)})
    with running_server() as server:
        repo = Namespace(server).create()
        for title, action in (
            ("Push", lambda: copy("push", repo.remote(), "main")),
            ("Clone", lambda: git.clone(repo, "--bare")),
        ):
            with watching_memory(server) as peak:
                seconds = milliseconds(action, 1) / 1000
            print(f"{title} of 1 GiB: {seconds:.0f} s; {peak}", flush=True)


def main(smaller="10000", parts=""):
    with scratch_folder() as folder:
        git = Git(folder, folder)
        for what, fill in (("repos", fill_repos), ("runs", fill_runs)):
            if re.search(parts, what):
                compare(what, fill, int(smaller), git)
        if re.search(parts, "gibibyte"):
            gibibyte(git)


if __name__ == "__main__":
    main(*sys.argv[1:])

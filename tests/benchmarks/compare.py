"""This server, its last release, the floor, git http-backend and Gitea, given the same work.

python -m tests.benchmarks.compare [SECONDS [SERVERS [WORK]]], where the last two are regular expressions.
BENCH_RELEASE may name another commit to compare with.
"""

import asyncio
import re
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count, product

from tests.benchmarks import content
from tests.benchmarks.connection import Connection
from tests.benchmarks.contenders import Floor, Gitea, HttpBackend, Ours, Release
from tests.benchmarks.support import processor, scratch_folder
from tests.support import protocol
from tests.support.git import Git
from tests.support.protocol import ZERO, packet

CLIENTS = 16
ROUNDS = 3
AGENTS_PER_CLIENT = 4
SMALL_REPO_RUNS = 5
MOST_SMALL_REPOS = 3000
MOST_FORKS = 200
VERIFIED_SHARE = 50
V2 = "Git-Protocol: version=2\r\n"


class Work:
    """One server's turn. Each public coroutine is a row of the table, and returns operations a second."""

    def __init__(self, server, git, large, seconds):
        self.server, self.git, self.large, self.seconds = server, git, large, seconds
        self.names = (f"r{number}" for number in count())
        self.samples = []

    async def _repeat(self, operation, clients=CLIENTS, most=10**9):
        """`operation` takes a connection and the client's number."""
        numbers, started = count(1), time.perf_counter()

        async def client(number):
            connection, done = Connection(self.server.port), 0
            while time.perf_counter() - started < self.seconds and next(numbers) <= most:
                await operation(connection, number)
                done += 1
            connection.close()
            return done

        done = sum(await asyncio.gather(*map(client, range(clients))))
        self.elapsed = time.perf_counter() - started
        return done / self.elapsed

    async def _rpc(self, connection, name, service, body, headers="", keep=True):
        path, headers = (
            f"{self.server.path(name)}/{service}",
            f"Content-Type: application/x-{service}-request\r\n{headers}",
        )
        return await connection.request("POST", path, self.server.authorization, body, headers, keep)

    async def _advertisement(self, connection, name, service, headers=""):
        path = f"{self.server.path(name)}/info/refs?service={service}"
        return await connection.request("GET", path, self.server.authorization, headers=headers)

    async def _push(self, connection, name, runs=1):
        found = re.search(
            rb"(\w{40}) refs/heads/main", await self._advertisement(connection, name, "git-receive-pack")
        )
        old = tip = found[1].decode() if found else ZERO
        objects = []
        for _ in range(runs):
            objects = content.pushed_run(tip) + objects
            tip = protocol.oid(objects[0])
        body = protocol.push_body(
            [(old, tip, "refs/heads/main")], protocol.pack(objects), b"report-status side-band-64k"
        )
        assert b"ok refs/heads/main" in await self._rpc(connection, name, "git-receive-pack", body)

    async def _clone(self, connection, name, verify):
        assert b"version 2" in await self._advertisement(connection, name, "git-upload-pack", V2)
        listing = packet(b"command=ls-refs\n") + b"0001" + packet(b"symrefs\n") + packet(b"peel\n") + b"0000"
        tip = re.search(
            rb"(\w{40}) refs/heads/main", await self._rpc(connection, name, "git-upload-pack", listing, V2)
        )[1]
        lines = (b"thin-pack", b"no-progress", b"ofs-delta", b"want " + tip, b"done")
        request = (
            packet(b"command=fetch\n") + b"0001" + b"".join(packet(line + b"\n") for line in lines) + b"0000"
        )
        reply = await self._rpc(connection, name, "git-upload-pack", request, V2, keep=verify)
        assert reply.endswith(b"0000")
        if verify:
            self.samples.append((tip.decode(), reply))

    def verify_samples(self):
        for tip, reply in self.samples[:20]:
            copy = self.git.init("--bare")
            pack = b"".join(line[1:] for line in protocol.packets(reply) if line and line[0] == 1)
            copy("index-pack", "--strict", "--stdin", input=pack)
            copy("rev-list", "--objects", "--quiet", tip)
        self.samples = []

    async def _new_repo(self, connection, _=None, runs=1):
        await self.server.create(connection, name := next(self.names))
        await self._push(connection, name, runs)
        return name

    async def _to_agents(self, write):
        agents = []

        async def prepare(connection, _):
            agents.append(
                next(self.names) if isinstance(self.server, Floor) else await self._new_repo(connection)
            )

        seconds, self.seconds = self.seconds, 600
        await self._repeat(prepare, most=CLIENTS * AGENTS_PER_CLIENT)
        self.seconds, turns = seconds, [count() for _ in range(CLIENTS)]
        self.server.drain()
        return await self._repeat(
            lambda connection, n: write(
                connection, agents[n + CLIENTS * (next(turns[n]) % AGENTS_PER_CLIENT)]
            )
        )

    async def first_run(self):
        return await self._repeat(
            lambda connection, _: self.server.ingest(connection, next(self.names), content.run())
        )

    async def further_run(self):
        return await self._to_agents(
            lambda connection, name: self.server.ingest(connection, name, content.run())
        )

    async def context_run(self):
        return await self._to_agents(
            lambda connection, name: self.server.ingest(connection, name, content.run() | content.context())
        )

    async def create_and_push(self):
        return await self._repeat(self._new_repo)

    async def push(self):
        return await self._to_agents(self._push)

    async def clone_small(self):
        names = []

        async def prepare(connection, _):
            names.append(await self._new_repo(connection, runs=SMALL_REPO_RUNS))

        await self._repeat(prepare, most=MOST_SMALL_REPOS)
        self.server.drain()
        return await self._repeat(
            lambda connection, _: self._clone(connection, names.pop(), len(names) % VERIFIED_SHARE == 0),
            most=len(names),
        )

    async def _push_large(self, connection, _=None):
        await self.server.create(connection, name := next(self.names))
        header = {
            "GIT_CONFIG_KEY_0": "http.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: {self.server.authorization}",
        }
        self.large("push", "--quiet", self.server.url(name), "main", GIT_CONFIG_COUNT=1, **header)
        return name

    async def _with_large(self, operation, **options):
        connection = Connection(self.server.port)
        name = await self._push_large(connection)
        connection.close()
        self.server.drain()
        return await self._repeat(lambda connection, _: operation(connection, name), **options)

    async def clone_large(self):
        numbers = count()
        return await self._with_large(
            lambda connection, name: self._clone(connection, name, next(numbers) in (0, 10, 100)), clients=4
        )

    async def push_large(self):
        return await self._repeat(self._push_large, clients=1)

    async def fork_large(self):
        return await self._with_large(
            lambda connection, name: self.server.fork(connection, name, next(self.names)),
            clients=1,
            most=MOST_FORKS,
        )


# The title, our work, and that of the servers that have no ingest.
ROWS = [
    ("New agent's first run, by ingest", "first_run", "create_and_push"),
    ("Further run, by ingest", "further_run", "push"),
    ("Further run with its context, by ingest", "context_run", "push"),
    ("Create a repo and push a run", "create_and_push", "create_and_push"),
    ("Push a run", "push", "push"),
    ("Clone a small repo, for the first time", "clone_small", "clone_small"),
    ("Clone the large repo again and again", "clone_large", "clone_large"),
    ("Push the large repo with real git", "push_large", "push_large"),
    ("Fork the large repo", "fork_large", "fork_large"),
]


def measure(contenders, rows, git, large, seconds, rounds):
    """For each server and kind of work, the median round: its rate, its drain, and its rate with the drain.

    The servers take turns at each row, so that the machine's own drift falls on all of them.
    """
    results = defaultdict(list)
    with ExitStack() as running:
        works = [Work(running.enter_context(each()), git, large, seconds) for each in contenders]
        for row, _, work in product(rows, range(rounds), works):
            server = work.server
            kind = row[1 if isinstance(server, Ours) else 2]
            if isinstance(server, Floor) and not kind.endswith("_run"):
                continue
            rate = asyncio.run(getattr(work, kind)())
            drained = server.drain() or 0
            work.verify_samples()
            results[type(server), row].append((rate, drained, rate * work.elapsed / (work.elapsed + drained)))
            print(
                f"{server.name}, {kind}: {rate:.1f}/s, drained in {drained:.1f} s",
                file=sys.stderr,
                flush=True,
            )
    return {key: sorted(each)[len(each) // 2] for key, each in results.items()}


def main(seconds="4", servers="", only=""):
    rows = [row for row in ROWS if re.search(only, row[1])]
    with scratch_folder() as folder:
        git = Git(folder, folder)
        large = content.large_repo(git)
        size = sum(pack.stat().st_size for pack in large.path.glob("objects/pack/*.pack"))
        print(f"On {processor()}.")
        print(f"The large repo has {large('rev-list', '--count', 'main')} commits in {size / 1e6:.1f} MB.")
        results = {}
        # Gitea goes alone, since its queues keep working long after a request.
        for group, rounds in (([Gitea], 1), ([HttpBackend, Floor, Release, Ours], ROUNDS)):
            chosen = [each for each in group if re.search(servers, each.name)]
            results |= measure(chosen, rows, git, large, float(seconds), rounds)
    print_table(rows, results, [Gitea, HttpBackend])
    print_table(rows, results, [Floor, Release])


def print_table(rows, results, peers):
    """The multiples are of the last peer."""
    names = [each.name for each in (*peers, Ours)]
    print("\n| Per second |", " | ".join(names), "| Multiple | Drain, s | With drain |")
    print("|---" * (len(names) + 4) + "|")
    for row in rows:
        measured = [results.get((each, row), (float("nan"),) * 3) for each in (*peers, Ours)]
        (base, _, base_sustained), (rate, drained, sustained) = measured[-2:]
        cells = [f"{value:,.{0 if value >= 20 else 1 if value >= 2 else 2}f}" for value, _, _ in measured]
        cells += [f"{rate / base:.1f}", f"{drained:.1f}", f"{sustained / base_sustained:.1f}"]
        print("|", " | ".join([row[0], *cells]).replace("nan", ""), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])

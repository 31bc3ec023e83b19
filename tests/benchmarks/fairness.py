"""How a quiet namespace fares beside each kind of loud one, and what limits cost.

python -m tests.benchmarks.fairness [PARTS], where PARTS is a regular expression.
"""

import asyncio
import json
import multiprocessing
import os
import random
import re
import socket
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count
from statistics import median

from tests.benchmarks import content
from tests.benchmarks.connection import Connection
from tests.benchmarks.growth import fill_runs, milliseconds, send_all, watching_memory
from tests.benchmarks.support import drain, percentile, processor, running_server, scratch_folder
from tests.support.git import Git
from tests.support.protocol import (
    ZERO,
    blob,
    commit,
    oid,
    one_commit,
    pack,
    packet,
    push,
    push_body,
    push_objects,
    tree,
)
from tests.support.server import Namespace, result

SECONDS = 8
REPOS = "/v1/namespaces/demo/repos"
_chance, _numbers = random.Random(0), count()


class Loud:
    """Each load prepares its namespace, and returns its clients."""

    def __init__(self, server):
        self.server, self.repo = server, Namespace(server).create("r0")
        self.authorization = f"Bearer {self.repo.namespace.mint('*', 'admin')}"
        self.answered = multiprocessing.Value("i", 0)

    async def repeating(self, method, path, body=bytes):
        connection = Connection(self.server.port)
        while True:
            try:
                await connection.request(method, path.format(next(_numbers)), self.authorization, body())
                self.answered.value += 1
            except AssertionError:  # The loud caller may be refused.
                await asyncio.sleep(0.1)

    async def reading_slowly(self, method, path, body, bytes_per_second):
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
            client.connect(("127.0.0.1", self.server.port))
            head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: {self.authorization}\r\n"
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            client.setblocking(False)
            while True:
                await asyncio.sleep(0.1)
                with suppress(BlockingIOError):
                    client.recv(bytes_per_second // 10)

    def runs(self, clients, size=300):
        def body():
            return json.dumps(content.run() | {"result": content.text(size)}).encode()

        return [lambda: self.repeating("POST", f"{REPOS}/r0/runs", body)] * clients

    def wide_runs(self):
        flat(self.repo, 10_000)
        return self.runs(8)

    def unread_replies(self):
        self.repo.record(result=content.text(1 << 20) * 15)
        return [lambda: self.reading_slowly("GET", f"{REPOS}/r0/runs/HEAD", b"", 0)] * 60

    def slow_clones(self):
        push_objects(self.repo, objects := one_commit(_chance.randbytes(20 << 20)))

        def clone():
            # Each asks in its own words, so that no cached reply fits.
            want = packet(f"want {oid(objects[0])} side-band-64k agent={next(_numbers)}\n".encode())
            body = want + b"0000" + packet(b"done\n")
            return self.reading_slowly("POST", "/git/demo/r0.git/git-upload-pack", body, 100_000)

        return [clone] * 32

    def large_commits(self):
        text = content.text(1 << 20) * 10
        body = json.dumps({"message": "m", "changes": [{"path": "a", "content": f"{text}NUMBER"}]}).encode()
        numbered = lambda: body.replace(b"NUMBER", b"%d" % next(_numbers))  # noqa: E731
        return [lambda: self.repeating("POST", f"{REPOS}/r0/commits", numbered)] * 20

    def large_runs(self):
        return self.runs(32, 100_000)

    def tree_listings(self):
        flat(self.repo, 10_000)
        head = result(self.repo.get("/log"))[0]["hash"]
        return [lambda: self.repeating("GET", f"{REPOS}/r0/tree/{head}")] * 16

    def many_refs(self):
        objects = one_commit(b"x")
        updates = [(ZERO, oid(objects[0]), f"refs/heads/b{number}") for number in range(50_000)]
        body = push_body(updates, pack(objects))
        return [lambda: self.repeating("POST", "/git/demo/new{}.git/git-receive-pack", lambda: body)]

    def large_forks(self):
        fill_runs(self.server, 100_000)
        print(f"One fork alone: {milliseconds(lambda: self.repo.fork('first'), 1):.0f} ms", file=sys.stderr)
        name = lambda: b'{"name": "fork%d"}' % next(_numbers)  # noqa: E731
        return [lambda: self.repeating("POST", f"{REPOS}/r0/fork", name)]

    def index_backlog(self):
        def body():
            return json.dumps({"runs": [content.run() for _ in range(250)]}).encode()

        return [lambda: self.repeating("POST", f"{REPOS}/r0/runs/batch", body)] * 2


LOADS = {
    "wide_runs": "8 clients record into a repo with 10,000 root files",
    "unread_replies": "60 clients ask for a 15 MB run and never read",
    "slow_clones": "32 clones of 20 MB at 100 KB/s",
    "large_commits": "20 clients commit 10 MB to one repo",
    "large_runs": "32 clients send runs of 100 KB",
    "tree_listings": "16 clients list a tree of 10,000 files",
    "many_refs": "Pushes of 50,000 refs",
    "large_forks": "Forks of 100,000 runs",
    "index_backlog": "Batches of 250 runs, faster than they are indexed",
}


def flat(repo, size):
    files = [blob(b"%d" % number) for number in range(size)]
    root = tree(*((b"100644", b"file-%06d.txt" % number, file) for number, file in enumerate(files)))
    push_objects(repo, [commit(root), root, *files])


@contextmanager
def beside(clients):
    """They yield the cores to the server, as clients on other machines would."""

    async def together():
        os.nice(10)
        await asyncio.wait_for(asyncio.gather(*(client() for client in clients)), 300)

    process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(together()))
    process.start()
    try:
        time.sleep(0.5)
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def quiet_work(server, git):
    """Any refusal fails the benchmark."""
    namespace = Namespace(server, "quiet")
    repo, token = namespace.create(), namespace.mint("*")
    return {
        "Run": lambda: repo.record(token=token, **content.run()),
        "Run of 43 KB": lambda: repo.record(token=token, result=content.text(43_000)),
        "Commit": lambda: result(repo.commit({"note": content.text(100)}, token)),
        "Read": lambda: result(repo.get("/runs", token, limit=10)),
        "Search": lambda: result(repo.get("/runs", token, search="nowhere")),
        "Clone": lambda: git.clone(repo, "--depth=1", "--bare", token=token),
    }


def timed(work, seconds):
    times, end = {name: [] for name in work}, time.monotonic() + seconds
    while time.monotonic() < end:
        for name, action in work.items():
            times[name].append(milliseconds(action, 1))
            time.sleep(0.01)
    return times


def beside_a_load(name, git):
    with running_server() as server:
        clients, work = getattr(loud := Loud(server), name)(), quiet_work(server, git)
        server.restart()  # Or the memory of preparing would count.
        timed(work, 1), drain(server)
        alone = timed(work, SECONDS / 2)
        with watching_memory(server) as peak, beside(clients):
            loaded = timed(work, SECONDS)
    cells = [f"{median(loaded[each]) / median(alone[each]):.1f}" for each in work]
    slowest = max(percentile(each, 1) for each in loaded.values())
    print(f"| {LOADS[name]} | {' | '.join(cells)} | {slowest:,.0f} | {peak.alone / 1e6:.0f} |", flush=True)
    medians = {each: round(median(times), 1) for each, times in alone.items()}
    print(f"Alone: {medians}; {peak}; the loud were answered {loud.answered.value} times", file=sys.stderr)


def cost_of_limits():
    with running_server() as server:
        namespace, rates = Namespace(server), {False: [], True: []}
        most = {"writes_per_minute": 10**9, "max_repos": 10**9}
        for is_limited in (False, True, True, False) * 5:
            limits = most | {"max_bytes": 1 << 50, "keep_runs_days": 30} if is_limited else {}
            result(namespace.request("PUT", "/limits", json=limits))
            token = namespace.mint("*", **most if is_limited else {})
            requests = iter([(f"r{number % 128}/runs", content.run()) for number in range(1000)])
            drain(server)
            rates[is_limited].append(1e6 / milliseconds(lambda: send_all(server, requests, 16, token), 1))  # noqa: B023
    free, limited = map(median, rates.values())
    print(f"Ingest: {free:.0f} runs a second, and {limited:.0f} with every limit set ({limited / free:.2f})")


def at_ten_times_the_size():
    def costs(server, size):
        namespace = Namespace(server, f"of{size}")
        files, refs, many = (namespace.create(name) for name in ("files", "refs", "many"))
        flat(files, size)
        objects = one_commit(b"x")
        push(
            refs, [(ZERO, oid(objects[0]), f"refs/heads/b{number}") for number in range(size)], pack(objects)
        )
        namespace.repo("few").record()
        for _ in range(size // 500):
            result(many.request("POST", "/runs/batch", json={"runs": [content.run() for _ in range(500)]}))
        narrow = namespace.mint("few*", "read")
        one_branch = (
            packet(b"command=ls-refs\n") + b"0001" + packet(b"ref-prefix refs/heads/b999\n") + b"0000"
        )
        drain(server)

        def page_through(cursor=None):
            while cursor := result(files.get("/tree", **{"cursor": cursor} if cursor else {}))["cursor"]:
                pass

        actions = {
            "Paging through a flat tree": page_through,
            "`ls-refs` for one branch": lambda: server.api.post(
                f"{refs.url}/git-upload-pack", content=one_branch, headers={"Git-Protocol": "version=2"}
            ).raise_for_status(),
            "Creating one ref": lambda: result(
                refs.request("POST", "/refs", json={"name": f"new{next(_numbers)}", "target": "b1"})
            ),
            "A narrow token's runs": lambda: result(namespace.get("/runs", narrow)),
        }
        return {title: median(milliseconds(action, 1) for _ in range(9)) for title, action in actions.items()}

    with running_server() as server:
        small, large = costs(server, 3000), costs(server, 30_000)
    for title in small:
        print(
            f"| {title} | {small[title]:.1f} ms | {large[title]:.1f} ms | {large[title] / small[title]:.1f} |"
        )


def main(parts=""):
    print(f"On {processor()}.\n")
    print("| Load | Run | Run of 43 KB | Commit | Read | Search | Clone | Slowest, ms | Memory, MB |")
    for name in LOADS:
        if re.search(parts, name):
            with scratch_folder() as folder:
                beside_a_load(name, Git(folder, folder))
    for part in (cost_of_limits, at_ten_times_the_size):
        if re.search(parts, part.__name__):
            part()


if __name__ == "__main__":
    main(*sys.argv[1:])

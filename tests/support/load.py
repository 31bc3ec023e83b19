"""Writers that race on a cluster's nodes, and a follower of their events."""

import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, cycle

import httpx

from tests.support.server import NO_TLS, Namespace, bearer, wait_until


class Load:
    """Each node has `clients` that record runs, with examples and verdicts, into the same few repos."""

    def __init__(self, nodes, clients=3, repos=6, namespaces=("demo", "other")):
        self.servers, self._clients, self._repos = [node.server for node in nodes], clients, repos
        self._namespaces, self._numbers, self._stop = namespaces, count(), threading.Event()
        self.acknowledged = []
        """Each run's namespace, repo, commit and number."""
        self.by_server, self.followed = defaultdict(int), []

    def __enter__(self):
        self._http = httpx.Client(verify=NO_TLS, timeout=60, headers=bearer(self.servers[0].admin))
        self._pool = ThreadPoolExecutor(len(self.servers) * self._clients + 1)
        self._writers = [self._pool.submit(self._write, each) for each in self.servers * self._clients]
        self._follower = self._pool.submit(self._follow)
        return self

    def __exit__(self, *_):
        self._stop.set()
        with closing(self._http), self._pool:
            for each in (*self._writers, self._follower):
                each.result()

    def progress(self, runs=15, servers=None, seconds=90):
        """Waits until each of the servers has acknowledged so many more."""
        goals = {each: self.by_server[each] + runs for each in servers or self.servers}
        wait_until(
            lambda: (
                all(self.by_server[each] >= goal for each, goal in goals.items())
                or any(each.done() for each in self._writers)
            ),
            seconds,
        )

    def _request(self, server, method, path, **arguments):
        """None if it was turned away, as it may be."""
        with suppress(httpx.TransportError):
            reply = self._http.request(method, f"{server.url}/v1/namespaces/{path}", **arguments)
            assert reply.is_success or reply.status_code == 503, reply.text
            if reply.is_success:
                return reply.json()
        self._stop.wait(0.1)
        return None

    def _write(self, server):
        chance = random.Random(next(self._numbers))
        while not self._stop.is_set() and (number := next(self._numbers)) < 50_000:
            namespace, repo = chance.choice(self._namespaces), f"r{chance.randrange(self._repos)}"
            record = {
                "code": f"// word{number}x",
                "status": "completed",
                "branch": chance.choice(["main", "b"]),
            }
            if number % 4 == 0:  # Two in a row share their question, and so race to add its shape.
                question = "Where is " + "".join(chr(97 + int(digit)) for digit in str(number // 8))
                record["example"] = {"scope": "s", "task": f"t{number}", "question": question}
            if number % 25 == 0:
                record["result"] = chance.randbytes(150_000).hex()
            if shown := [
                each for each in self.acknowledged[:40] if each[0] == namespace and each[3] % 4 == 0
            ]:
                record["trailers"] = {"Codemode-Examples": "{1}@{2}".format(*chance.choice(shown))}
            if reply := self._request(server, "POST", f"{namespace}/repos/{repo}/runs", json=record):
                self.acknowledged.append((namespace, repo, sha := reply["result"]["sha"], number))
                self.by_server[server] += 1
                if number % 3 == 0:
                    path = f"{namespace}/repos/{repo}/runs/{sha}/verdict"
                    self._request(server, "PUT", path, json={"verdict": "right"})

    def _follow(self):
        query = {"type": "run.recorded", "limit": 200}
        for server in cycle(self.servers):
            is_last = self._stop.is_set() and all(each.done() for each in self._writers)
            if reply := self._request(
                server, "GET", f"{self._namespaces[0]}/events", params=query, timeout=2
            ):
                self.followed += [each["payload"]["sha"] for each in reply["result"]]
                query["cursor"] = reply["result_info"]["cursor"]
                if is_last and not reply["result"]:
                    return

    @property
    def missed(self):
        """The acknowledged runs that the follower never saw."""
        return {sha for namespace, _, sha, _ in self.acknowledged if namespace == self._namespaces[0]} - {
            *self.followed
        }

    def assert_kept(self, server, git, acknowledged=None):
        """Each run is in its repo's history, and can be searched for. Each example is found."""
        acknowledged = self.acknowledged if acknowledged is None else acknowledged
        for name in self._namespaces:
            namespace, own = Namespace(server, name), [each for each in acknowledged if each[0] == name]
            for repo in {each[1] for each in own}:
                history = git.verified_clone(namespace.repo(repo))("rev-list", "--all").split()
                assert {sha for _, of, sha, _ in own if of == repo} <= {*history}
            for _, _, sha, number in own:
                found = namespace.get("/runs", search=f"word{number}x").json()["result"]
                assert {each["sha"] for each in found} == {sha}
                if number % 4 == 0:
                    question = "Where is " + "".join(chr(97 + int(digit)) for digit in str(number // 8))
                    asked = {"scope": "s", "question": question, "k": 100}
                    found = namespace.request("POST", "/examples/search", json=asked).json()["result"]
                    assert f"t{number}" in [each["task"] for each in found]

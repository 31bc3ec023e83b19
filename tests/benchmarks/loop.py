"""The whole loop of an agent with a memory: this server, its last release, Chroma, and the model alone.

python -m tests.benchmarks.loop [EXAMPLES [SECONDS [SERVERS [WORK]]]], where the last two are regular
expressions. BENCH_RELEASE may name another commit to compare with.
"""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice, product

import httpx

from artifacts_server.server.features.examples.recall import model_process
from artifacts_server.server.features.examples.recall.masking import mask
from artifacts_server.server.kernel.settings import Settings
from tests.benchmarks import content
from tests.benchmarks.connection import Connection
from tests.benchmarks.contenders import JSON, daemon, program
from tests.benchmarks.support import (
    drain,
    percentile,
    processor,
    running_server,
    scratch_folder,
    wait_for_quiet,
)
from tests.support import questions
from tests.support.ports import free_port, listens
from tests.support.release import LAST_RELEASE, source_of
from tests.support.server import ROOT, Namespace, result, wait_until

CLIENTS, ROUNDS, K = 16, 3, 3
SPARE_QUESTIONS = 12_000
JUDGED_AT_FIRST, RIGHT_SHARE = 0.1, 0.7
TEMPLATES = [template for domain in questions.DOMAINS.values() for template in domain]
TOOLS = [f"office.task{kind}" for kind in range(len(TEMPLATES))]


def tasks(number):
    """No two share a shape, so each search and each offer brings a question that is new."""
    chance, found = random.Random(0), {}
    while len(found) < number:
        kinds = chance.sample(range(len(TEMPLATES)), 2)
        question = " Then: ".join(questions.fill(TEMPLATES[kind], chance) for kind in kinds)
        found.setdefault(
            mask(question).shape, {"task": str(len(found)), "question": question, "kinds": kinds}
        )
    return [*found.values()]


def step(task, kind):
    """A run of about 1 KB that calls one tool."""
    value, rows = task["question"].split()[-1], [{"id": n, "note": content.text(150)} for n in range(3)]
    return {
        "code": f"async () => {{\n  const rows = await {TOOLS[kind]}({{ query: {json.dumps(value)} }});\n"
        "  return rows.find((row) => row.note);\n}",
        "status": "completed",
        "log": [
            {"seq": 0, "connector": "office", "method": f"task{kind}", "args": {"query": value}}
            | {"result": rows, "state": "applied"}
        ],
        "result": rows[0],
        "session": f"session-{task['task']}",
        "question": task["question"],
        "model": "small",
        "usage": {"input_tokens": 900, "output_tokens": 100},
    }


def steps(task):
    return [step(task, kind) for kind in (*task["kinds"], task["kinds"][0])]


def verdict(task):
    return "right" if random.Random(task["task"]).random() < RIGHT_SHARE else "wrong"


async def send(connection, method, path, authorization, body):
    return json.loads(await connection.request(method, path, authorization, json.dumps(body).encode(), JSON))


class Ours(ExitStack):
    """Each client is an agent with a repo and a token of its own. The scope has its default settings."""

    name = "ours"

    def source(self):
        return ROOT

    def fill(self, stored):
        self.server = self.enter_context(running_server(self.source()))
        self.port, namespace = self.server.port, Namespace(self.server, "bench")
        repos = [namespace.create(f"agent-{client}") for client in range(CLIENTS)]
        self.tokens = [repo.mint("append", examples=["office"]) for repo in repos]
        for number, start in enumerate(range(0, len(stored), 100)):
            some, repo = stored[start : start + 100], repos[number % CLIENTS]
            runs = [step(task, task["kinds"][0]) | {"example": self.offer(task)} for task in some]
            for task, run in zip(some, runs, strict=True):
                run["code"] += f"\n{step(task, task['kinds'][1])['code']}"
            token = self.tokens[number % CLIENTS]
            receipts = result(repo.request("POST", "/runs/batch", token, json={"runs": runs}))
            for task, receipt in zip(some[: round(len(some) * JUDGED_AT_FIRST)], receipts, strict=False):
                result(
                    repo.request("PUT", f"/runs/{receipt['sha']}/verdict", json={"verdict": verdict(task)})
                )
        self.drain()

    def offer(self, task):
        return {"scope": "office", "task": task["task"], "question": task["question"]}

    def asker(self, client, task):
        return {"repo": f"agent-{client}", "session": f"session-{task['task']}", "tools": TOOLS}

    async def _send(self, connection, client, method, route, body):
        path, authorization = f"/v1/namespaces/bench{route}", f"Bearer {self.tokens[client]}"
        return (await send(connection, method, path, authorization, body))["result"]

    async def search(self, connection, client, task):
        query = {"scope": "office", "question": task["question"], "k": K} | self.asker(client, task)
        found = await self._send(connection, client, "POST", "/examples/search", query)
        assert found
        return found

    async def session(self, connection, client, task):
        repo = f"agent-{client}"
        await self.search(connection, client, task)
        for run in steps(task):
            sha = (await self._send(connection, client, "POST", f"/repos/{repo}/runs", run))["sha"]
        await self._send(
            connection, client, "POST", "/examples", self.offer(task) | {"repo": repo, "sha": sha}
        )
        judged = {"verdict": verdict(task)}
        await self._send(connection, client, "PUT", f"/repos/{repo}/runs/{sha}/verdict", judged)

    def drain(self):
        """Waits until deferred work is done, and the graph of a large scope is built."""
        drain(self.server)
        wait_for_quiet(self.server)


class Release(Ours):
    """It knows no asker, so it keeps no lineage and checks no tools."""

    name = "release"

    def source(self):
        return self.enter_context(source_of(os.environ.get("BENCH_RELEASE", LAST_RELEASE)))

    def asker(self, client, task):
        return {}


class Model(ExitStack):
    """The embedding model alone, in a thread of the benchmark. It embeds each question once."""

    name = "model"

    def fill(self, stored):
        settings = Settings()
        self._model = model_process.load(settings.embedding_model, str(settings.model_cache.expanduser()))
        self._thread = self.enter_context(ThreadPoolExecutor(1))

    def _vector(self, task):
        return next(iter(self._model.embed([task["question"]]))).tolist()

    async def search(self, connection, client, task):
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._vector, task)

    session, port = search, None

    def drain(self):
        pass


class Chroma(Model):
    """Its client embeds. A session is a query, a record with the runs as metadata, and an update of that."""

    name = "Chroma"

    def fill(self, stored):
        super().fill(stored)
        folder, self.port = self.enter_context(scratch_folder()), free_port()
        command = [
            program("chroma"),
            "run",
            "--path",
            folder,
            "--host",
            "127.0.0.1",
            "--port",
            str(self.port),
        ]
        environment = {"HOME": folder, "ANONYMIZED_TELEMETRY": "False"}
        self.enter_context(daemon(command, env=environment, cwd=folder))
        wait_until(lambda: listens(self.port))
        self._path = "/api/v2/tenants/default_tenant/databases/default_database/collections"
        with httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=600) as client:
            collection = {"name": "office", "metadata": {"hnsw:space": "cosine"}}
            self._path += "/" + client.post(self._path, json=collection).raise_for_status().json()["id"]
            for start in range(0, len(stored), 500):
                some = stored[start : start + 500]
                added = self._records(some, [*map(self._vector, some)])
                client.post(f"{self._path}/add", json=added).raise_for_status()

    def _records(self, some, vectors):
        return {
            "ids": [task["task"] for task in some],
            "embeddings": vectors,
            "documents": [task["question"] for task in some],
            "metadatas": [{"runs": json.dumps(steps(task))} for task in some],
        }

    async def search(self, connection, client, task):
        vector = await super().search(connection, client, task)
        query = {"query_embeddings": [vector], "n_results": K, "include": ["documents", "metadatas"]}
        assert len((await send(connection, "POST", f"{self._path}/query", "none", query))["ids"][0]) == K
        return vector

    async def session(self, connection, client, task):
        added = self._records([task], [await self.search(connection, client, task)])
        await send(connection, "POST", f"{self._path}/add", "none", added)
        judged = {"ids": [task["task"]], "metadatas": [{"verdict": verdict(task)}]}
        await send(connection, "POST", f"{self._path}/update", "none", judged)


async def repeat(server, work, asked, seconds, clients=CLIENTS):
    """Gives the operations a second, and the 95th percentile of their milliseconds."""
    started, times = time.perf_counter(), []

    async def client(number):
        connection = Connection(server.port)
        while (before := time.perf_counter()) - started < seconds and (task := next(asked, None)):
            await getattr(server, work)(connection, number, task)
            times.append((time.perf_counter() - before) * 1000)
        connection.close()

    await asyncio.gather(*map(client, range(clients)))
    return len(times) / (time.perf_counter() - started), percentile(times, 0.95)


def main(examples="5000", seconds="5", servers="", only=""):
    everything, results = tasks(int(examples) + SPARE_QUESTIONS), defaultdict(list)
    works = [each for each in ("search", "session") if re.search(only, each)]
    print(f"On {processor()}, with {int(examples):,} examples and {CLIENTS} clients.")
    with ExitStack() as running:
        chosen = [
            running.enter_context(kind())
            for kind in (Model, Chroma, Release, Ours)
            if re.search(servers, kind.name)
        ]
        asked = {server: iter(everything[int(examples) :]) for server in chosen}
        # A turn also ends with its share of the questions, or a fast machine would leave none for the last.
        share = SPARE_QUESTIONS // (1 + ROUNDS * len(works))
        for server in chosen:
            server.fill(everything[: int(examples)])
            asyncio.run(repeat(server, "search", islice(asked[server], share), 1))
            server.drain()
        # The servers take turns, so that the machine's own drift falls on all of them.
        for work, _, server in product(works, range(ROUNDS), chosen):
            rate, _ = asyncio.run(repeat(server, work, islice(asked[server], share), float(seconds)))
            results[work, server].append(rate)
            print(f"{server.name}, {work}: {rate:.1f}/s", file=sys.stderr, flush=True)
            server.drain()
    print("\n| Per second |", " | ".join(server.name for server in chosen), "|")
    print("|---" * (len(chosen) + 1) + "|")
    for work in works:
        print(
            f"| {work} |",
            " | ".join(f"{sorted(results[work, each])[ROUNDS // 2]:.0f}" for each in chosen),
            "|",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

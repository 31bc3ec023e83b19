"""An operator's questions, asked of a namespace with a million runs.

python -m tests.benchmarks.fleet [RUNS [cluster]]

The runs span ten weeks and 1,000 repos. They are made by the server's own code, but written straight to the
catalog, with no commits. The export is therefore of another namespace, whose runs went through ingest.
"""

import asyncio
import os
import random
import statistics
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from unittest.mock import patch
from urllib.parse import urlencode

import httpx

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server import wiring
from artifacts_server.server.features.runs import details
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.features.text_search.index_process import open_index
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire import run_context
from tests.benchmarks import content
from tests.benchmarks.support import drain, percentile, processor, running_server
from tests.support import services
from tests.support.server import NO_TLS, Namespace, bearer, result
from tests.support.site import Site

REPOS, WEEKS, EXPORTED = 1000, 10, 20_000
CONNECTORS = ("stripe", "mail", "search", "db")
PAGES = [
    {},
    {"since": "24h", "status": "error", "failed_in": "stripe"},
    {"session": "session-77"},
    {"label": ["customer=c77", "version=B"], "model": "large"},
    {"label": "version=none", "until": "5w"},
    {"called": "db.get3", "failed_in": "mail.get1", "status": "rejected"},
    {"connector": "none"},
    {"verdict": "wrong"},
    {"verdict": "right"},
    {"label": ["version=A", "version=B"]},
    {"search": "zebra"},
]
STATS = [
    "",
    "label:version",
    "day,model",
    "repo",
    "connector",
    "day,method",
    "label:customer",
    "session",
    "error",
]
OVERVIEWS = ["?span=hour", "?span=day", "?span=week", "?span=week&by=label:version", "", "?by=model"]
SITE = [
    *("/_runs?once=true&status=error", "/_runs?count_all=true", "/_review", "/_sessions", "/_scopes/s"),
    *("/_session?session=real", "/_examples", "/_tokens", "/agent-7", "/agent-7/commits"),
    *("/agent-7/commits?path=run.js", "/agent-7/blame?path=run.js"),
]


def rows(how_many, owners):
    chance, start = random.Random(0), now_ms() - WEEKS * 7 * DAY_MS
    for number in range(how_many):
        log = [
            {
                "connector": chance.choice(CONNECTORS),
                "method": f"get{chance.randrange(5)}",
                "state": "applied",
            }
            | ({"error": "timed out"} if chance.random() < 0.03 else {})
            for _ in range(3)
        ]
        context = content.context()
        known, _ = details.summarize_calls(context, run_context.encode(context), log, None)
        [status] = chance.choices(["completed", "error", "rejected"], [90, 9.9, 0.1])
        at, sha = start + number * WEEKS * 7 * DAY_MS // how_many, f"{number:040x}"
        facts = (sha, f"exec_{number:016d}", status, content.text(40), at, CONNECTORS, [], b"d" * 16)
        yield chance.choice(owners), NewRun(*facts, context["duration_ms"] * 1000, known)


def fill(server, how_many):
    namespace = Namespace(server, "fleet")
    for number in range(REPOS):
        namespace.create(f"agent-{number}")
    server.stop()

    async def write(catalog):
        owners = await catalog.read(lambda tx: repos.by_ids(tx, repos.ids(tx)))
        waiting = rows(how_many, owners)
        while some := list(islice(waiting, 20_000)):
            await catalog.write(partial(runs.add, new=some, now=now_ms()))

    with patch.dict(os.environ, server.environment), ExitStack() as opened:
        settings = Settings(data=server.data)
        asyncio.run(write(wiring.build(settings, opened).storage.catalog))
        with open_index(settings).locked_write() as tx:  # They have no commits to index.
            run_texts.advance(tx, how_many) if tx.is_sqlite else tx.run("DELETE FROM unindexed_runs")
    return namespace


def milliseconds(ask, turns):
    def once():
        started = time.perf_counter()
        ask().raise_for_status()
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(turns))


@contextmanager
def writing_meanwhile(server, title):
    seconds, is_over = [], threading.Event()

    def write():
        with httpx.Client(base_url=server.url, headers=bearer(server.admin), verify=NO_TLS) as client:
            while not is_over.wait(0.02):
                started = time.perf_counter()
                client.post("/v1/namespaces/quiet/repos/agent/runs", json=content.run()).raise_for_status()
                seconds.append(time.perf_counter() - started)

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()
    figures = [f"{percentile(seconds, share) * 1000:.1f}" for share in (0.5, 0.95, 1)]
    print(f"A write beside {title}, ms: median {figures[0]}, p95 {figures[1]}, longest {figures[2]}")


def ask_all(server, namespace):
    for query in PAGES:
        of_each = [
            milliseconds(partial(place.get, "/runs", **query), 5)
            for place in (namespace, namespace.repo("agent-7"))
        ]
        print(f"A page of {query}: {of_each[0]:.0f} ms, and {of_each[1]:.0f} ms in one repo", flush=True)
        took = milliseconds(partial(namespace.get, "/sessions", **query), 5)
        cursor = namespace.get("/sessions", **query).json()["result_info"].get("cursor")
        later = cursor and round(milliseconds(partial(namespace.get, "/sessions", cursor=cursor, **query), 5))
        print(f"    Of sessions: {took:.0f} ms, and {later} ms for the next page", flush=True)
    for by in ("label:version", "model"):
        ask = partial(namespace.get, "/comparison", since="7d", by=by)
        sessions = result(ask())[0]["sessions"]
        print(f"A week's comparison by {by}: {milliseconds(ask, 3):.0f} ms, {sessions:,} sessions a side")
    for by in STATS:
        ask = partial(namespace.get, "/stats", since="7d", **{"by": by} if by else {})
        print(
            f"A week by {by or 'nothing'}: {milliseconds(ask, 3):.0f} ms, {len(result(ask())):,} rows",
            flush=True,
        )
    with writing_meanwhile(server, "nothing"):
        time.sleep(3)
    with writing_meanwhile(server, "stats"):
        for by in ("day,model", "session"):
            milliseconds(partial(namespace.get, "/stats", since="7d", by=by), 3)


def browse(server, namespace):
    """The runs that it opens are real ones, recorded among the others."""
    repo, example = namespace.repo("agent-7"), {"scope": "s", "task": "t", "question": "Which one?"}
    first = repo.record(**content.run(), example=example)
    for _ in range(5):
        sha = repo.record(**content.run() | content.context() | {"session": "real", "intent": "zebra"})
    [offered] = result(namespace.get("/examples", limit=1))
    drain(server)
    own = [
        f"/agent-7/runs/{sha}",
        f"/_examples/{offered['id']}",
        f"/_compare?run=agent-7@{first}&run=agent-7@{sha}",
    ]
    with closing(Site(server, server.admin)) as site:
        for query in OVERVIEWS:
            started, ask = time.perf_counter(), partial(site.get, namespace.name + query)
            first = milliseconds(ask, 1)
            while "Refresh" in ask().headers:
                time.sleep(0.5)
            print(
                f"The overview {query}: {first:.0f} ms at first, its sums after "
                f"{time.perf_counter() - started:.1f} s, and then {milliseconds(ask, 5):.0f} ms",
                flush=True,
            )
        for path in (*SITE, *(f"/_runs?{urlencode(query, doseq=True)}" for query in PAGES), *own):
            took = milliseconds(partial(site.get, namespace.name + path), 5)
            print(f"The site's {path[:70]}: {took:.0f} ms", flush=True)


def export(server):
    namespace = Namespace(server, "exported")
    for number in range(EXPORTED // 200):
        batch = [content.run() | content.context() for _ in range(200)]
        result(namespace.repo(f"agent-{number % 10}").request("POST", "/runs/batch", json={"runs": batch}))
    drain(server)
    server.restart()
    for query in ({"repo": "agent-0"}, {}):
        started = time.perf_counter()
        with server.peak_memory() as growth, writing_meanwhile(server, "the export"):
            with server.api.stream("GET", f"{namespace.path}/export", params=query) as reply:
                lines = sum(block.count(b"\n") for block in reply.iter_bytes())
            rate = lines / (time.perf_counter() - started)
            print(
                f"Exporting {lines:,} runs: {rate:,.0f} a second, peak memory up by {growth() / 1e6:.0f} MB"
            )


def main(how_many="1000000", cluster=""):
    print(f"On {processor()}, with {int(how_many):,} runs.")
    with ExitStack() as running:
        environment = {}
        if cluster:
            both = [running.enter_context(closing(each())) for each in (services.Postgres, services.S3)]
            environment = services.Services(*both).new_cluster()
        server = running.enter_context(running_server(environment=environment))
        namespace = fill(server, int(how_many))
        if cluster:
            both[0].sql("VACUUM ANALYZE", environment["ARTIFACTS_DATABASE_URL"])
        ask_all(server.start(), namespace)
        browse(server, namespace)
        export(server)


if __name__ == "__main__":
    main(*sys.argv[1:])

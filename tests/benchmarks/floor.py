"""A limit for ingest in one Python process: python -m tests.benchmarks.floor DATABASE PORT

It parses a run, hashes and compresses five objects, and commits five rows with a shared sync. It checks no
token, redacts and indexes nothing, and what it stores is no valid pack.
"""

import asyncio
import hashlib
import sqlite3
import sys
import time
from collections import defaultdict

import msgspec
from aiohttp import web
from isal import isal_zlib

SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE tips (repo TEXT PRIMARY KEY, sha TEXT);
    CREATE TABLE packs (repo TEXT, data BLOB);
    CREATE TABLE runs (repo TEXT, execution TEXT, sha TEXT, at REAL, digest BLOB);
    CREATE TABLE events (repo TEXT, details TEXT);
    CREATE INDEX packs_by_repo ON packs (repo);
    CREATE UNIQUE INDEX runs_by_execution ON runs (repo, execution);
    CREATE INDEX runs_by_commit ON runs (repo, sha);
    CREATE INDEX runs_by_time ON runs (at);
    CREATE INDEX events_by_repo ON events (repo);
"""


class Floor:
    def __init__(self, file):
        self.database = sqlite3.connect(file, check_same_thread=False)
        self.database.executescript(SCHEMA)
        self.tips, self.rows, self.turn = {}, defaultdict(list), asyncio.Lock()

    async def record(self, request):
        repo, run, pack = request.match_info["repo"], msgspec.json.decode(await request.read()), []

        def add(kind, body):
            pack.append(isal_zlib.compress(body, 1))
            return hashlib.sha1(b"%s %d\0%s" % (kind, len(body), body)).hexdigest()

        calls = msgspec.json.Encoder().encode_lines(run["log"])
        files = [
            add(b"blob", body) for body in (run["code"].encode(), calls, msgspec.json.encode(run["result"]))
        ]
        tree = add(b"tree", " ".join(files).encode())
        sha = self.tips[repo] = add(b"commit", f"{tree} {self.tips.get(repo)} {run['id'] * 4}".encode())
        digest = hashlib.sha256(msgspec.json.encode(run, order="sorted")).digest()
        rows = self.rows
        rows["REPLACE INTO tips VALUES (?, ?)"].append((repo, sha))
        rows["INSERT INTO packs VALUES (?, ?)"].append((repo, b"".join(pack)))
        rows["INSERT INTO runs VALUES (?, ?, ?, ?, ?)"].append((repo, run["id"], sha, time.time(), digest))
        rows["INSERT INTO events VALUES (?, ?)"] += [(repo, sha + run["id"])] * 2
        async with self.turn:
            if rows is self.rows:  # The first of a batch to get here commits for all.
                self.rows = defaultdict(list)
                await asyncio.to_thread(self.commit, rows)
        return web.Response(body=msgspec.json.encode({"sha": sha}), status=201)

    def commit(self, rows):
        with self.database:
            for statement, values in rows.items():
                self.database.executemany(statement, values)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/namespaces/{namespace}/repos/{repo}/runs", Floor(sys.argv[1]).record)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=None)

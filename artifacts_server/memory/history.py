"""Listing and reading runs."""

import re

from artifacts_server.errors import NotFound
from artifacts_server.memory import message
from artifacts_server.memory.run_files import RunFiles
from artifacts_server.repos import cursors, revisions
from artifacts_server.repos.backend import Backend
from artifacts_server.storage.catalog import lineage, runs
from artifacts_server.storage.catalog.repos import Repo, Selection
from artifacts_server.storage.catalog.runs import Run, RunFilter
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.wire import runs as wire
from artifacts_server.wire.base import Page, moment

COMMIT_PREFIX = re.compile(rf"[0-9a-f]{{{lineage.SHORTEST_PREFIX},40}}")


def summary(run: Run) -> wire.RunSummary:
    return wire.RunSummary(
        repo=run.repo_name,
        sha=run.sha,
        execution_id=run.execution_id,
        status=run.status,
        intent=run.intent,
        at=moment(run.at),
    )


def listed(tx: Transaction, selection: Selection, query: wire.ListRuns) -> Page[wire.RunSummary]:
    only = RunFilter(query.status, query.connector, (query.search or "").split())
    before = None
    if position := cursors.position(query.cursor, "runs"):
        if not re.fullmatch(r"[0-9]{1,18}", position[1]):
            raise cursors.invalid()
        before = (int(position[0]), int(position[1]))
    if selection.repo_id:
        rows = runs.of_repo(tx, selection.repo_id, only, before[1] if before else None, query.limit + 1)
    else:
        rows = runs.of_namespace(tx, selection, only, before, query.limit + 1)
    items, cursor = cursors.cut(rows, query.limit, "runs", lambda run: (run.at, str(run.seq)))
    return Page(items, query.limit, cursor).map(summary)


def find(tx: Transaction, repo: Repo, name: str) -> Run:
    """By execution id, ref, or commit id in full or in part."""
    run = runs.latest_of_execution(tx, repo.id, message.well_formed(name))
    if not run and COMMIT_PREFIX.fullmatch(sha := revisions.ref_target(tx, repo, name) or name):
        run = runs.by_commit(tx, repo.id, sha)
    if not run:
        raise NotFound("Run not found")
    return run


def read(tx: Transaction, backend: Backend, repo: Repo, name: str) -> wire.Run:
    run = find(tx, repo, name)
    with ObjectReader(tx, backend.packs, repo.id) as reader:
        files = RunFiles(reader, run.sha)
        return wire.Run(
            **dict(summary(run)),
            language=files.language,
            code=files.code(),
            calls=files.calls(),
            result=files.result(),
            trailers=message.read_trailers(files.message.decode("utf-8", "replace")),
        )

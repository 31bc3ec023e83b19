"""Listing and reading runs."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from artifacts_server.core import cursors
from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.auth.transactions import reading
from artifacts_server.core.read.content import Contents
from artifacts_server.errors import NotFound
from artifacts_server.memory.runs import search_terms
from artifacts_server.memory.runs.run_files import RunFiles
from artifacts_server.memory.runs.text_index import TextIndex
from artifacts_server.storage.catalog import runs
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.runs import Run, RunFilter
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import run_message
from artifacts_server.wire import runs as wire
from artifacts_server.wire.base import Page, from_epoch_ms

COMMIT_PREFIX = re.compile(rf"[0-9a-f]{{{runs.SHORTEST_PREFIX},40}}")


class Overview(NamedTuple):
    times: list[tuple[int, str]]
    """Of the newest runs, each with its status."""
    latest: dict[str, list[Run]]
    """By repo id: its last run, if it has one."""


def summary(run: Run) -> wire.RunSummary:
    return wire.RunSummary(
        repo=run.repo_name,
        sha=run.sha,
        execution_id=run.execution_id,
        status=run.status,
        intent=run.intent,
        at=from_epoch_ms(run.at),
    )


async def list_runs(
    catalog: Catalog,
    texts: TextIndex,
    grant: Grant,
    selection: Selection,
    query: wire.ListRuns,
    tell: Callable[[str], None],
) -> Page[wire.RunSummary]:
    """`tell` hears of a limit that applied to the search."""

    def read(tx: Transaction) -> Page[wire.RunSummary]:
        if query.search:  # It may have waited long enough for the namespace to change hands.
            credentials.confirmed(tx, grant)
        return _page(tx, selection, query, tell)

    if query.search:
        await texts.catch_up(selection)
    return await catalog.read(read)


@reading
def overview(
    tx: Transaction, selection: Selection, repo_ids: Sequence[str], since: int, limit: int
) -> Overview:
    latest = {repo_id: runs.of_repo(tx, repo_id, RunFilter(), None, 1) for repo_id in repo_ids}
    return Overview(runs.newest_times(tx, selection, since, limit), latest)


def _page(
    tx: Transaction, selection: Selection, query: wire.ListRuns, tell: Callable[[str], None]
) -> Page[wire.RunSummary]:
    only = RunFilter(query.status, query.connector, search_terms.of_query(query.search or ""))
    if (query.search or "").strip() and not only.terms:
        tell("The search has no letter or digit, and so finds nothing")
        return Page([], query.limit)
    before = None
    if position := cursors.position(query.cursor, "runs"):
        if not re.fullmatch(r"[0-9]{1,18}", position[1]):
            raise cursors.invalid()
        before = (int(position[0]), int(position[1]))
    if only.terms and (cut := _rows(tx, selection, only._replace(terms=[search_terms.INCOMPLETE]), None, 1)):
        tell(
            f"Some runs are too large to be searched whole, such as {cut[0].repo_name}@{cut[0].sha[:12]}: "
            f"the limit is {search_terms.MAX_TERMS:,} different words a run, "
            f"and {search_terms.INDEXED_BYTES_PER_FILE >> 20} MiB a file"
        )
    rows = _rows(tx, selection, only, before, query.limit + 1)
    items, cursor = cursors.cut(rows, query.limit, "runs", lambda run: (run.listed_at, str(run.seq)))
    return Page(items, query.limit, cursor).map(summary)


def _rows(
    tx: Transaction, selection: Selection, only: RunFilter, before: tuple[int, int] | None, limit: int
) -> list[Run]:
    if selection.repo_id:
        return runs.of_repo(tx, selection.repo_id, only, before[1] if before else None, limit)
    return runs.of_namespace(tx, selection, only, before, limit)


def find(contents: Contents, name: str) -> Run:
    """By execution id, or by any name of its commit."""
    tx, repo_id = contents.tx, contents.repo.id
    if run := runs.latest_of_execution(tx, repo_id, run_message.well_formed(name)):
        return run
    # A run's own prefix needs no look through the packs, and other objects cannot make it ambiguous.
    is_prefix = COMMIT_PREFIX.fullmatch(name) and not contents.ref_target(name)
    if is_prefix and (run := runs.by_commit(tx, repo_id, name)):
        return run
    if not (sha := contents.find_commit(name)):
        raise NotFound("Run not found")
    if not (run := runs.by_commit(tx, repo_id, sha)):
        raise NotFound(f"Run not found: that is commit {sha}, which is no run, or which no ref reaches")
    return run


def read(contents: Contents, name: str) -> wire.Run:
    run = find(contents, name)
    files = RunFiles(contents.objects, run.sha)
    return wire.Run(
        **dict(summary(run)),
        language=files.language,
        code=files.code(),
        calls=files.calls(),
        result=files.result(),
        trailers=run_message.read_trailers(files.message.decode("utf-8", "replace")),
    )

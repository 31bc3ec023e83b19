"""Runs for the pages: a list that pages both ways and has a total, and a session's steps."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.errors import NotFound
from artifacts_server.server.features.judgements.sql.judgements import Judgement
from artifacts_server.server.features.runs import history, queries
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.queries import RunQueries, Sums, Tell
from artifacts_server.server.features.runs.shown import ShownRun
from artifacts_server.server.features.runs.sql import run_lists, run_sessions, runs
from artifacts_server.server.features.runs.sql.run_lists import END, RunFilter
from artifacts_server.server.features.runs.sql.run_sessions import Session
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.features.text_search import search_terms
from artifacts_server.server.features.text_search.search_terms import Excerpt
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire.base import Cursor
from artifacts_server.wire.run_queries import InRepo, ListRuns, RunFilters
from artifacts_server.wire.runs import RunSummary

QUICKLY_COUNTED = 25_000
EXCERPT_SECONDS = 0.12
STEPS_PER_PAGE = 20
# This is low because one page shows many runs.
MAX_FILE_BYTES = 1 << 20


class BrowseRuns(ListRuns, InRepo):
    """The query of a page's list. Its extra filters let a list hold exactly what a plot counted."""

    lacks: str | None = Field(None, pattern=shaped(r"^(model|label:[^\x00]{1,256})$", "model or label:KEY"))
    calls_are: Literal["connector", "method"] | None = None
    compare: str | None = Field(None, max_length=512)
    """The run with which each listed one can be compared, as `repo@commit`."""
    once: bool = False
    """Whether to leave out rollbacks, and the copies of a run that forks hold."""
    with_rollbacks: bool = False
    """Whether `once` keeps the rollbacks."""
    newer: Cursor | None = None
    count_all: bool = False


class Listed(NamedTuple):
    run: RunSummary
    is_rolled_back: bool
    excerpt: Excerpt | None


class Listing(NamedTuple):
    items: list[Listed]
    newer: str | None
    older: str | None
    total: int | None
    """How many runs match, or None for more than `QUICKLY_COUNTED`."""


class Story(NamedTuple):
    """A session as its page shows it."""

    steps: list[ShownRun]
    """One page of the session's steps."""
    sums: Sums | None
    judgement: Judgement | None
    """The judgement that decides the session's verdict."""
    answer: str | None = None
    """Its last answer, where that may be on a later page."""


class Browsing:
    def __init__(self, storage: Storage, run_queries: RunQueries, tagging: Tagging) -> None:
        self._storage, self._queries, self._tagging = storage, run_queries, tagging

    async def listing(self, grant: Grant, selection: Selection, query: BrowseRuns, tell: Tell) -> Listing:
        after, before = queries.position_of(query.newer), queries.position_of(query.cursor)
        only = await self._queries.prepared(grant, selection, query, tell, needs_details=bool(query.lacks))
        only = only._replace(lacks=query.lacks, calls_are=query.calls_are)
        if query.once:
            only = only._replace(
                once_among=grant.selection(selection.namespace), with_rollbacks=query.with_rollbacks
            )

        def read(tx: Transaction) -> Listing:
            rows = (
                run_lists.page(tx, selection, only, after, query.limit + 1, oldest_first=True)
                if after
                else []
            )
            if len(rows) > query.limit:
                rows, has_newer, has_older = rows[: query.limit][::-1], True, True
            else:
                rows = run_lists.page(tx, selection, only, before, query.limit + 1)
                rows, has_newer, has_older = rows[: query.limit], bool(before), len(rows) > query.limit
            most = END if query.count_all else QUICKLY_COUNTED + 1
            total = run_lists.count(tx, selection, only, most) if has_newer or has_older else len(rows)
            return Listing(
                self._listed(tx, self._tagging.completed(tx, rows), only.terms),
                (queries.cursor_at(rows[0]) if rows else query.cursor) if has_newer else None,
                queries.cursor_at(rows[-1]) if has_older else None,
                None if total == most else total,
            )

        return await (self._queries.read_in_slot if query.count_all else self._storage.catalog.read)(read)

    def _listed(self, tx: Transaction, rows: Sequence[Run], terms: Sequence[str]) -> list[Listed]:
        deadline = time.monotonic() + EXCERPT_SECONDS

        def excerpt(run: Run) -> Excerpt | None:
            with suppress(LookupError, FileNotFoundError):  # A damaged run is still listed.
                if terms and time.monotonic() < deadline:
                    return search_terms.find_excerpt(self._shown(tx, run), terms, deadline)
            return None

        rollbacks = runs.first_of_each(tx, {(run.repo_id, run.execution_id, "rolled_back") for run in rows})
        return [
            Listed(
                history.summary(run),
                (run.repo_id, run.execution_id, "rolled_back") in rollbacks,
                excerpt(run),
            )
            for run in rows
        ]

    async def story(
        self, grant: Grant, selection: Selection, query: RunFilters, page: int, tell: Tell
    ) -> Story:
        only: RunFilter = await self._queries.prepared(grant, selection, query, tell)
        only = only._replace(once_among=selection, with_rollbacks=False)

        def read(tx: Transaction) -> Story:
            offset = (page - 1) * STEPS_PER_PAGE
            rows = run_lists.page(tx, selection, only, None, STEPS_PER_PAGE, oldest_first=True, offset=offset)
            if not rows:
                raise NotFound("Session not found" if page == 1 else "The session has no such page")
            sums, repo_id = (
                Sums.from_groups(queries.grouped(tx, selection, only, [], with_sessions=False)),
                selection.repo_id,
            )
            steps = run_sessions.steps(tx, Session(repo_id, query.session or "")) if repo_id else []
            deciding = run_sessions.deciding_judgement(tx, repo_id or "", steps)
            last = (
                run_lists.page(tx, selection, only, None, STEPS_PER_PAGE)
                if offset + len(rows) < sums.runs
                else []
            )
            answer = next(filter(None, (history.summary(run).answer for run in last)), None)
            return Story([self._shown(tx, run) for run in rows], sums, deciding, answer)

        return await self._storage.catalog.read(read)

    async def story_of_run(self, address: Address, execution_id: str) -> Story:
        """Tells of a run that is a session of its own."""

        def read(contents: Contents) -> Story:
            [run] = self._tagging.completed(contents.tx, [history.find(contents, execution_id)])
            return Story([self._shown(contents.tx, run)], None, run.judgement)

        return await content.read(self._storage, address.get, read)

    def _shown(self, tx: Transaction, run: Run) -> ShownRun:
        with ObjectReader(tx, self._storage.packs, run.repo_id) as reader:
            return ShownRun(tx, reader, run, MAX_FILE_BYTES)

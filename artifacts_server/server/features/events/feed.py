"""Reading events, in the form that Artifacts gives them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from artifacts_server.common.fairness import Slots
from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.credentials import reading
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.objects import ZERO_ID, Commit, Kind
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire import events as wire
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page, commit_datetime, from_epoch_ms, iso
from artifacts_server.wire.events import event_id

MAX_COMMITS = 20
MAX_MESSAGE_BYTES = 4096

_ABOUT_THE_NAMESPACE = ("created", "deleted", "updated", "forked", "imported")


class Feed:
    """The reader of the event log, with long polls."""

    def __init__(self, catalog: Catalog, packs: PackStore) -> None:
        self._catalog, self._packs = catalog, packs
        self._long_polls = Slots(running=2000, waiting=0, what="readers of events")
        self._is_closed = False

    async def read(
        self,
        grant: Grant,
        selection: Selection,
        query: wire.ListEvents,
        authenticate: Callable[[], Awaitable[object]],
    ) -> Page[wire.Event]:
        """Reads a page of events, and waits for some if the query asks for that.

        `authenticate` is called after each wait, since the token may have ended meanwhile.
        """

        def read(tx: Transaction) -> Page[wire.Event]:
            return _page(tx, self._packs, grant, selection, query)

        with self._catalog.listening(events.topic(selection)) as news:
            page = await self._catalog.read(read)
            if page.items or not query.wait or query.direction == "desc":
                return page
            with suppress(TimeoutError):
                async with self._long_polls.slot(), asyncio.timeout(query.wait):
                    while not page.items and not self._is_closed:
                        await news.wait()
                        news.clear()
                        await authenticate()
                        query.cursor = page.cursor
                        page = await self._catalog.read(read)
        return page

    def end_long_polls(self) -> None:
        self._is_closed = True
        self._catalog.wake_listeners()


@reading
def selected(tx: Transaction, grant: Grant, namespace: str, repo: str | None) -> Selection:
    """Resolves the repos whose events a request asks for."""
    if repo is None:
        return grant.selection(namespace)
    found = Address(grant, namespace, name_rules.check_repo(repo, "/repo")).find(tx, "read")
    # A deleted repo's events are still there, under its name.
    return Selection(namespace, repo, found.id if found else None)


def _page(
    tx: Transaction, packs: PackStore, grant: Grant, selection: Selection, query: wire.ListEvents
) -> Page[wire.Event]:
    """Reads one page of events. A forward page always has a cursor, since more may happen."""
    asked = [query.type] if query.type else wire.EVENT_TYPES
    types = [each for each in asked if grant.has("admin") or not each.startswith("token.")]
    if query.direction == "desc":
        rows = events.page(
            tx, selection, types, int(query.cursor or 1 << 62), query.limit + 1, descending=True
        )
        cursor = event_id(rows[query.limit - 1].seq) if len(rows) > query.limit else None
        return Page(to_wire(tx, packs, rows[: query.limit]), query.limit, cursor)
    after = int(query.cursor or 0)
    if query.cursor and after < events.expired_up_to(tx):
        raise InvalidInput(
            "Invalid cursor: later events have expired (ARTIFACTS_EVENT_RETENTION_DAYS); start without one",
            pointer="/cursor",
        )
    if after > (newest := events.newest(tx)):
        raise InvalidInput("Invalid cursor: it is past the end of this server's log", pointer="/cursor")
    rows = events.page(tx, selection, types, after, query.limit)
    reached = rows[-1].seq if len(rows) == query.limit else newest
    return Page(to_wire(tx, packs, rows), query.limit, event_id(reached))


def to_wire(tx: Transaction, packs: PackStore, rows: Sequence[Event]) -> list[wire.Event]:
    """Converts rows to the API's events. A push's commits are read only now, to keep writes fast."""
    pushed: dict[int, dict[str, Any]] = {}
    for repo_id in {row.repo_id for row in rows if row.type == "pushed" and row.repo_id}:
        repo = repos.by_id(tx, repo_id)
        with Contents(tx, packs, repo) if repo else nullcontext() as contents:
            for row in rows:
                if row.type == "pushed" and row.repo_id == repo_id:
                    pushed[row.seq] = _pushed_commits(contents, **row.details)
    return [_to_wire(row, {**row.details, **pushed.get(row.seq, {})}) for row in rows]


def _to_wire(row: Event, payload: dict[str, Any]) -> wire.Event:
    namespace, name = payload.pop("parent", (row.namespace, row.repo_name))
    kind = "artifacts" if row.type in _ABOUT_THE_NAMESPACE else "artifacts.repo"
    return wire.Event(
        id=event_id(row.seq),
        type=wire.TYPE_PREFIX + row.type,
        source=wire.EventSource(type=kind, namespace=namespace, repo_name=name),
        metadata=wire.EventMetadata(event_timestamp=from_epoch_ms(row.at), token_id=row.token_id),
        payload=payload,
    )


def _pushed_commits(contents: Contents | None, ref: str, before: str, after: str) -> dict[str, Any]:
    commits: list[dict[str, Any]] = []
    gone = False
    if after != ZERO_ID and ref.startswith("refs/heads/"):
        if contents and contents.kind(after) == Kind.COMMIT:
            for oid, commit in contents.first_parents(after, stop=before):
                commits.append(_pushed_commit(oid, commit))
                if len(commits) > MAX_COMMITS:
                    break
        else:
            gone = True
    return {
        "commits": commits[:MAX_COMMITS],
        "totalCommitsCount": len(commits),
        "commitsTruncated": gone or len(commits) > MAX_COMMITS,
    }


def _pushed_commit(oid: str, commit: Commit) -> dict[str, Any]:
    shown = content.to_wire(oid, commit._replace(message=commit.message[:MAX_MESSAGE_BYTES]))
    return {
        "id": oid,
        "message": shown.message,
        "messageTruncated": len(commit.message) > MAX_MESSAGE_BYTES,
        "timestamp": iso(commit_datetime(shown.committed_at)),
        "author": dict(shown.author),
        "committer": dict(shown.committer),
        "parents": shown.parents,
    }

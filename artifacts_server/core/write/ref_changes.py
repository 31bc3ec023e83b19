"""Moving refs on a client's word: what its token allows, and which commits the repo gains and loses."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from artifacts_server.common.concurrency import in_thread
from artifacts_server.core.auth import access
from artifacts_server.core.auth.access import Destination
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import commit_point
from artifacts_server.errors import Conflict
from artifacts_server.git import refs
from artifacts_server.git.graph import Graph, LoggedCommit, Tip
from artifacts_server.git.objects import ZERO_ID, Kind
from artifacts_server.git.packs import PackFiles, SmallPack
from artifacts_server.git.refs import RefUpdate
from artifacts_server.storage.catalog import refs as ref_rows
from artifacts_server.storage.catalog.packs import NewPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction

Rejections = Mapping[bytes, str]

NEEDS_WRITE = "needs the write scope"


class HistoryChange(Protocol):
    """Keeps rows that follow reachable history in step with one change of refs."""

    marker: str
    """Only the commits whose message holds this are of interest."""

    def gain(self, commits: Sequence[LoggedCommit]) -> None: ...

    def save(self, tx: Transaction, actor: Grant, repo: Repo, lost: Sequence[str]) -> None: ...


Tracker = Callable[[], HistoryChange]


class RefChange(NamedTuple):
    destination: Destination
    updates: Sequence[RefUpdate]
    atomic: bool
    pack: SmallPack | PackFiles | None = None
    quarantine: Path | None = None
    """Where git can read `pack`."""


class _Refused(Conflict):
    def __init__(self, rejected: Rejections) -> None:
        super().__init__("a ref was not updated")
        self.rejected = rejected


@asynccontextmanager
async def bare_repo(backend: Backend, repo: Repo | None) -> AsyncIterator[Path]:
    if not repo:
        yield backend.folder.empty_repo
        return
    async with backend.bare.open(repo) as folder:
        yield folder.path


async def apply(backend: Backend, change: RefChange, tracker: Tracker) -> Rejections:
    """Returns the refs that were refused. The others are durable.

    One change at a time per repo, since what one loses depends on every other ref. Ingest lets a change
    finish but takes no turn: it only adds commits, and if it moves a ref under one, the swap notices.
    """
    destination = change.destination
    async with backend.catalog.locks.hold(destination.key):
        repo, current = await backend.catalog.read(partial(_snapshot, destination=destination))
        async with bare_repo(backend, repo) as path:
            graph = Graph(backend.git, path, change.quarantine if change.pack else None)
            allowed, rejected = await _judge(change, current, graph)
            try:
                _stop_if_hopeless(change, rejected)
                async with commit_point.durable(backend, change.pack) as new_packs:
                    while raced := await _attempt(
                        backend, change, allowed, new_packs, current, graph, tracker()
                    ):
                        rejected |= raced
                        allowed = [update for update in allowed if update.name not in raced]
                        _stop_if_hopeless(change, rejected)
            except _Refused as refusal:
                return refusal.rejected
    return rejected


def _snapshot(tx: Transaction, destination: Destination) -> tuple[Repo | None, dict[bytes, str]]:
    if not destination.repo:
        return None, {}
    repo = access.latest(tx, destination.repo)
    return repo, {ref.name: ref.target for ref in ref_rows.under(tx, repo.id)}


async def _judge(
    change: RefChange, current: Mapping[bytes, str], graph: Graph
) -> tuple[list[RefUpdate], dict[bytes, str]]:
    tips = await graph.tips(update.new for update in change.updates if not update.deletes)
    allowed, rejected = [], {}
    for update in change.updates:
        if current.get(update.name, ZERO_ID) != update.old:
            rejected[update.name] = commit_point.STALE
        elif problem := await _problem(update, tips.get(update.new), change.destination.address.grant, graph):
            rejected[update.name] = problem
        else:
            allowed.append(update if update.deletes else update._replace(peeled=tips[update.new].peeled))
    return allowed, rejected


async def _problem(update: RefUpdate, tip: Tip | None, grant: Grant, graph: Graph) -> str | None:
    if problem := refs.name_problem(update.name):
        return problem
    if update.deletes:
        return None if grant.has("write") else f"deleting a ref {NEEDS_WRITE}"
    if not tip:
        return "missing necessary objects"
    if update.name.startswith(refs.BRANCHES) and tip.kind != Kind.COMMIT:
        return "a branch must point at a commit"
    if grant.has("write") or update.old == update.new:
        return None
    if update.name.startswith(b"refs/replace/"):
        return f"replacing history {NEEDS_WRITE}"
    if update.creates:
        return None
    if update.name.startswith(refs.TAGS):
        return f"moving a tag {NEEDS_WRITE}"
    if not await graph.is_ancestor(update.old, update.new):
        return f"non-fast-forward: rewriting history {NEEDS_WRITE}"
    return None


async def _attempt(
    backend: Backend,
    change: RefChange,
    updates: Sequence[RefUpdate],
    new_packs: Sequence[NewPack],
    before: Mapping[bytes, str],
    graph: Graph,
    history: HistoryChange,
) -> Rejections:
    """Commit all of `updates`, or none and say which are at fault."""
    after = {**before, **{update.name: update.new for update in updates}}
    new_tips = [update.new for update in updates if not update.deletes]
    await gather_gains(history, graph, new_tips, before.values())
    old_tips = [update.old for update in updates if not update.creates]
    lost = await graph.only_reachable_from(old_tips, set(after.values()) - {ZERO_ID})

    def commit(tx: Transaction) -> None:
        actor = change.destination.address.grant
        repo = change.destination.claim(tx, backend)
        if change.destination.repo and change.destination.repo.generation != repo.generation:
            raise Conflict("the repo's history has just been rewritten: fetch, and try again")
        if rejected := commit_point.swap_refs(tx, repo, updates):
            raise _Refused(rejected)
        commit_point.record(tx, backend, actor, repo, updates, new_packs)
        history.save(tx, actor, repo, lost)

    try:
        await backend.catalog.write(commit)
    except _Refused as refusal:
        return refusal.rejected
    return {}


async def gather_gains(
    history: HistoryChange, graph: Graph, tips: Sequence[str], known: Iterable[str]
) -> None:
    async with aclosing(graph.mentioning(history.marker, tips, known)) as gained:
        async for commits in gained:
            await in_thread(history.gain, commits)


def _stop_if_hopeless(change: RefChange, rejected: Rejections) -> None:
    if len(rejected) == len(change.updates) or (rejected and change.atomic):
        others = dict.fromkeys((update.name for update in change.updates), "atomic push failed")
        raise _Refused({**others, **rejected})

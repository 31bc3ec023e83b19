"""The catalog's rows about runs, which follow what a repo's refs reach however the commits came."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.events import recording
from artifacts_server.core.write import ref_changes
from artifacts_server.errors import Conflict
from artifacts_server.git.graph import Graph, LoggedCommit
from artifacts_server.storage.catalog import examples, lineage, purges, runs
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import run_message
from artifacts_server.wire.base import LAST_MILLISECOND
from artifacts_server.wire.runs import (
    CONNECTORS_TRAILER,
    EXAMPLES_TRAILER,
    EXECUTION_TRAILER,
    MAX_ID_CHARACTERS,
    STATUS_TRAILER,
    Status,
)

MAX_INTENT_CHARACTERS = 4096
MAX_NAMES = 256

_STATUSES = get_args(Status)
CITED_COMMIT = re.compile(
    rf"(?<![\w./-])([\w.-]{{1,128}})@([0-9a-f]{{{runs.SHORTEST_PREFIX},40}})\b", re.ASCII
)
_CONNECTOR = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,256}")


class RunFacts(NamedTuple):
    execution_id: str
    status: str
    intent: str
    at: int
    connectors: Sequence[str]
    shown: Sequence[tuple[str, str]]
    """The examples that it was shown, each a repo's name and the start of a commit id."""

    @classmethod
    def read(cls, text: str, at: int, calls: Sequence[Any] = ()) -> "RunFacts | None":
        """None for the message of a commit that is not a run."""
        trailers = run_message.read_trailers(text)
        execution_id, status, configured, shown = (
            trailers.get(key.lower(), "")
            for key in (EXECUTION_TRAILER, STATUS_TRAILER, CONNECTORS_TRAILER, EXAMPLES_TRAILER)
        )
        if not 0 < len(execution_id) <= MAX_ID_CHARACTERS or status not in _STATUSES:
            return None
        called = (call.get("connector") for call in calls if isinstance(call, dict))
        names = dict.fromkeys(
            [*map(str.strip, configured.split(",")), *(name for name in called if isinstance(name, str))]
        )
        return cls(
            execution_id,
            status,
            run_message.read_subject(text)[:MAX_INTENT_CHARACTERS],
            min(at, LAST_MILLISECOND),
            [name for name in names if _CONNECTOR.fullmatch(name)][:MAX_NAMES],
            CITED_COMMIT.findall(shown)[:MAX_NAMES],
        )


def add(tx: Transaction, repo: Repo, sha: str, facts: RunFacts, digest: bytes | None = None) -> Run:
    listed_at = min(facts.at, now_ms())
    row = Run(
        0,
        repo.id,
        sha,
        facts.execution_id,
        facts.status,
        facts.intent,
        facts.at,
        digest,
        listed_at,
        repo.name,
    )
    run = runs.add(tx, row, repo.namespace, facts.connectors)
    for name, prefix in facts.shown:  # Resolved now, so that a later reuse of the name changes nothing.
        lineage.add(tx, repo, sha, name, prefix)
    if facts.status == "rolled_back":
        examples.note_rollback_change(tx, repo.id, facts.execution_id)
    return run


def require_not_purged(tx: Transaction, repo: Repo, execution_id: str, sha: str | None = None) -> None:
    """The answer is the same whatever the content, or it would confirm a guess of what was purged."""
    may_have_any = repo.generation or repo.family  # Most repos are spared the query.
    if may_have_any and purges.bars(tx, repo.id, execution_id, sha):
        raise Conflict(
            f"execution {execution_id} was removed or changed by a purge, and cannot be recorded again"
            + (": make a new clone" if sha else "")
        )


def announce(tx: Transaction, actor: Grant, repo: Repo, run: Run) -> None:
    recording.record(
        tx,
        actor,
        repo,
        "run.recorded",
        sha=run.sha,
        executionId=run.execution_id,
        status=run.status,
        intent=run.intent,
    )


class PushedRuns:
    """The runs that one change of refs brings and takes away."""

    marker = EXECUTION_TRAILER

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self.gained: dict[str, RunFacts] = {}
        """By commit id, parents first."""

    def gain(self, commits: Sequence[LoggedCommit]) -> None:
        for commit in commits:
            text = self._redact(commit.message.decode("utf-8", "replace"))
            if facts := RunFacts.read(text, commit.seconds * 1000):
                self.gained[commit.id] = facts

    def save(self, tx: Transaction, actor: Grant, repo: Repo, lost: Sequence[str]) -> None:
        if lost:
            examples.remove_of_commits(tx, repo.id, lost)
            runs.remove_commits(tx, repo.id, lost)
        for sha, facts in self.gained.items():
            if not runs.by_commit(tx, repo.id, sha):
                require_not_purged(tx, repo, facts.execution_id, sha)
                announce(tx, actor, repo, add(tx, repo, sha, facts))


async def in_history(
    graph: Graph, tips: Sequence[str], redact: Callable[[str], str] = str
) -> dict[str, RunFacts]:
    """The runs that a repo with these tips must have rows for, parents first."""
    found = PushedRuns(redact)
    await ref_changes.gather_gains(found, graph, tips, [])
    return found.gained

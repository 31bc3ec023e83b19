"""The rows that judged writes add, saved with one statement for each table."""

from collections import Counter
from collections.abc import Sequence

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.examples.sql.examples import NewExample
from artifacts_server.server.features.judgements.sql import displaced_runs, verdicts
from artifacts_server.server.features.runs.sql import lineage, runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.catalog import (
    displacements,
    events,
    lfs,
    namespaces,
    packs,
    refs,
    repos,
    tokens,
)
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.refs import RefUpdate


class Staged:
    def __init__(self) -> None:
        self.repos: dict[str, tuple[Repo | None, Repo]] = {}
        """Each as it was loaded, if it is not new, and as it is to be."""
        self.new_repos: Counter[str] = Counter()
        self.new_bytes: Counter[str] = Counter()
        """Both by namespace."""
        self.makers: list[tuple[str, str]] = []
        self.moved: dict[tuple[str, bytes], RefUpdate] = {}
        self.packs: list[tuple[str, NewPack]] = []
        self.lfs: dict[tuple[str, str], LfsObject] = {}
        self.runs: list[tuple[Repo, NewRun]] = []
        self.examples: list[NewExample] = []
        self.tokens: list[Token] = []
        self.lost: list[tuple[str, Sequence[str]]] = []
        self.displacing: set[str] = set()
        self.events: list[Event] = []

    def save(self, tx: Transaction, now: int) -> None:
        repos.save_contents(tx, self.repos.values())
        repos.add_makers(tx, self.makers)
        tokens.bind_waiting(tx, [repo for before, repo in self.repos.values() if not before])
        tokens.add(tx, self.tokens)
        refs.save(tx, self.moved)
        displacements.note(tx, self.displacing, now)
        packs.add(tx, self.packs)
        lfs.add(tx, self.lfs, now)
        for repo_id, lost in self.lost:
            remove_runs(tx, repo_id, lost)
        add_runs(tx, self.runs)
        examples.add(tx, self.examples)
        events.add(tx, self.events)
        namespaces.count_use(tx, self.new_repos, self.new_bytes, now)


def rolled_back(new: Sequence[tuple[Repo, NewRun]]) -> list[tuple[str, str]]:
    return [(repo.id, run.execution_id) for repo, run in new if run.status == "rolled_back"]


def pushed(new: Sequence[tuple[Repo, NewRun]]) -> list[tuple[str, str]]:
    return [(repo.id, run.sha) for repo, run in new if not run.digest]


def add_runs(tx: Transaction, new: Sequence[tuple[Repo, NewRun]]) -> None:
    runs.add(tx, new, now_ms())
    lineage.add(tx, new)
    examples.note_changed_runs(tx, undone := rolled_back(new))
    if not tx.is_optimistic:  # That takes only runs that have no verdict and no example to get.
        displaced_runs.bring_back(tx, pushed(new))
        verdicts.refresh(tx, undone)


def remove_runs(tx: Transaction, repo_id: str, commits: Sequence[str]) -> None:
    displaced_runs.put_aside(tx, repo_id, commits)
    runs.remove_commits(tx, repo_id, commits)

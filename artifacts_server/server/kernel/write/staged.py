"""The rows that judged writes add, saved with one statement for each table."""

from collections import Counter
from collections.abc import Sequence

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
from artifacts_server.server.kernel.hooks import Landing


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
        self.tokens: list[Token] = []
        self.lost: list[tuple[str, Sequence[str]]] = []
        self.displacing: set[str] = set()
        self.events: list[Event] = []

    def save(self, tx: Transaction, landings: Sequence[Landing], now: int) -> None:
        repos.save_contents(tx, self.repos.values())
        repos.add_makers(tx, self.makers)
        tokens.bind_waiting(tx, [repo for before, repo in self.repos.values() if not before])
        tokens.add(tx, self.tokens)
        refs.save(tx, self.moved)
        displacements.note(tx, self.displacing, now)
        packs.add(tx, self.packs)
        lfs.add(tx, self.lfs, now)
        for repo_id, lost in self.lost:
            for landing in reversed(landings):
                landing.lose(repo_id, lost)
        for landing in landings:
            landing.save(self.repos)
        events.add(tx, self.events)
        namespaces.count_use(tx, self.new_repos, self.new_bytes, now)

"""Copying a repo's run rows to its fork, a few at a time so that other writers are not held up.

Until the fork lands, no query finds them, since no repo has their id.
"""

from collections.abc import Set
from typing import NamedTuple, Self

from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.runs.sql import expired_runs, lineage, runs
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Outdated

ROWS_PER_STEP = 250


class RunCopy(NamedTuple):
    """The progress of a copy. Each step gives a new one, since its transaction may fail or run again."""

    parent: Repo
    fork: Repo
    left_out: Set[str] = frozenset()
    last_seq: int = 0
    seen: int = 0
    copied: int = 0
    last_expired: tuple[bytes, str] = (b"", "")
    is_done: bool = False

    @staticmethod
    def has_rows(tx: Transaction, repo_id: str) -> bool:
        return runs.any_in(tx, repo_id)

    def step(self, tx: Transaction, rows: int) -> Self:
        parent, fork = self.parent, self.fork
        found = runs.commits_after(tx, parent.id, self.last_seq, rows)
        wanted = [row for row in found if row[1] not in self.left_out]
        for some in batches(wanted):
            seqs, commits, execution_ids = zip(*some, strict=True)
            runs.copy(tx, seqs, fork.id, fork.namespace)
            judgements.copy(tx, parent.id, fork.id, execution_ids)
            # Its links would show one namespace the runs of another.
            if fork.namespace.lower() == parent.namespace.lower():
                lineage.copy(tx, parent.id, fork.id, commits)
        after = self._replace(
            last_seq=found[-1][0] if found else self.last_seq,
            seen=self.seen + len(found),
            copied=self.copied + len(wanted),
            is_done=False,
        )
        if len(found) == rows:
            return after
        expired = expired_runs.copy(tx, parent.id, fork.id, self.last_expired, rows)
        return after._replace(
            last_expired=expired[-1] if expired else self.last_expired,
            is_done=len(expired) < rows,
        )

    def finish(self, tx: Transaction, left_out: Set[str]) -> None:
        """Catches up with the parent, in the transaction that lands the fork."""
        counts = runs.count(tx, self.parent.id, self.last_seq), runs.count(tx, self.fork.id)
        if counts != (self.seen, self.copied) or not self.left_out <= left_out:
            raise Outdated("the repo's history changed while it was being forked: try again", retry_after=1)
        runs.remove_commits(tx, self.fork.id, [*(left_out - self.left_out)])
        copy = self._replace(left_out=left_out, is_done=False)
        while not copy.is_done:
            copy = copy.step(tx, ROWS_PER_STEP)

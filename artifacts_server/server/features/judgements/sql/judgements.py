"""Who judged what, when, how and why: the verdicts on runs and sessions, and the marks on examples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import Verdict
from artifacts_server.wire.tokens import Scope, outranks

Execution = tuple[str, str]
"""A repo's id and an execution id."""


class Judgement(NamedTuple):
    verdict: Verdict | None
    """The verdict, or None once it has been taken back."""
    judged_by: str | None
    judged_scope: Scope
    judged_at: int | None
    """The time of the judgement. A mark of release 0.1.0 has neither this nor `judged_by`."""
    note: str | None = None

    def binds(self, scope: Scope) -> bool:
        """Says whether a token of that scope must leave it as it is."""
        return self.verdict is not None and outranks(self.judged_scope, scope)


class Judged(NamedTuple):
    """An execution's judgements. Judging it alone removes its session's, so that one is always the later."""

    own: Judgement | None = None
    of_session: Judgement | None = None

    @property
    def verdict(self) -> Verdict | None:
        """The run's verdict, as lists and stats show it."""
        return shown.verdict if (shown := self.own or self.of_session) else None

    @property
    def latest(self) -> Judgement | None:
        """The judgement that counts towards the session's verdict."""
        return self.of_session or self.own

    def with_notes(self, edit: Callable[[str], str]) -> "Judged":
        """Edits the texts that users wrote. A pushed export may name any judge."""
        return Judged(
            *(
                each
                and each._replace(
                    note=each.note and edit(each.note), judged_by=each.judged_by and edit(each.judged_by)
                )
                for each in self
            )
        )

    def supersedes(self, other: "Judged") -> bool:
        """Says whether these judgements win over another copy's: by the higher scope, then the later time."""
        ours, theirs = self.latest, other.latest
        if not ours or not theirs:
            return bool(ours)
        if any(each and each.binds(ours.judged_scope) for each in other):
            return False
        return ours.binds(theirs.judged_scope) or (ours.judged_at or 0) > (theirs.judged_at or 0)


COLUMNS = "said, judged_by, judged_scope, judged_at, note"
OF_RUNS = "subject IN ('run', 'session')"
"""Chooses the plain verdicts."""
WITH_OPINIONS = "subject != 'example'"
OF_GIVEN = "FROM given CROSS JOIN judgements ON repo_id = column1 AND name = column2"


def displaced(repo_id: str) -> str:
    """Returns the owner of the judgements and examples whose runs a force-push has taken from the repo."""
    return f"displaced {repo_id}"


def _by_execution(rows: Iterable[Sequence[Any]]) -> dict[Execution, Judged]:
    found: dict[Execution, Judged] = {}
    for repo_id, name, subject, *fields in rows:
        own, of_session = found.get((repo_id, name), Judged())
        new = Judgement(*fields)
        found[repo_id, name] = Judged(new, of_session) if subject == "run" else Judged(own, new)
    return found


def of_executions(tx: Transaction, executions: Iterable[Execution]) -> dict[Execution, Judged]:
    return _by_execution(
        tx.rows_given(
            [*{*executions}], f"SELECT repo_id, name, subject, {COLUMNS} {OF_GIVEN} WHERE {OF_RUNS}"
        )
    )


def of_repo(tx: Transaction, repo_id: str) -> dict[Execution, Judged]:
    sql = f"SELECT repo_id, name, subject, {COLUMNS} FROM judgements WHERE repo_id = ? AND {OF_RUNS}"
    return _by_execution(tx.rows(sql, repo_id))


def replace(tx: Transaction, judged: Mapping[Execution, Judged]) -> None:
    """Replaces the executions' judgements in this table only. `verdicts.save` also updates what follows."""
    named = "(repo_id, name) IN (SELECT column1, column2 FROM given)"
    tx.run_given([*judged], f"DELETE FROM judgements WHERE {named} AND {OF_RUNS}")
    rows = [
        (*execution, subject, *each)
        for execution, both in judged.items()
        for subject, each in zip(("run", "session"), both, strict=True)
        if each
    ]
    tx.insert_all("judgements", rows)


def save_marks(tx: Transaction, marks: Sequence[tuple[str, str, Judgement]]) -> None:
    """Saves marks on examples, each given as a repo's id, an example's id and the mark."""
    save_rows(tx, [(repo_id, example_id, "example", *mark) for repo_id, example_id, mark in marks])


def save_rows(tx: Transaction, rows: Sequence[Sequence[object]]) -> None:
    updated = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS.split(", "))
    tx.insert_all(
        "judgements",
        rows,
        f"ON CONFLICT (repo_id, name, subject) DO UPDATE SET {updated}",
    )


def copy(tx: Transaction, source_id: str, fork_id: str, execution_ids: Iterable[str]) -> None:
    tx.run_given(
        [(source_id, each, fork_id) for each in {*execution_ids}],
        f"INSERT INTO judgements SELECT column3, name, subject, {COLUMNS} {OF_GIVEN} "
        f"WHERE {WITH_OPINIONS} ON CONFLICT DO NOTHING",
    )


def remove_unlisted(tx: Transaction, executions: Iterable[Execution]) -> None:
    """Removes the judgements of those executions that have no run left."""
    is_listed = "EXISTS (SELECT 1 FROM runs WHERE repo_id = column1 AND execution_id = column2)"
    unlisted = f"SELECT column1, column2 FROM given WHERE NOT {is_listed}"
    tx.run_given(
        [*{*executions}], f"DELETE FROM judgements WHERE (repo_id, name) IN ({unlisted}) AND {WITH_OPINIONS}"
    )


def remove_of_repo(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM judgements WHERE repo_id = ?", repo_id)


def event(actor: Grant, repo: Repo, sha: str, execution_id: str, verdict: Verdict | None) -> Event:
    return recording.about(actor, repo, "run.judged", sha=sha, executionId=execution_id, verdict=verdict)

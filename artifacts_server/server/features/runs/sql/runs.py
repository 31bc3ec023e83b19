"""One row per run commit that a repo's refs reach."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.judgements.sql.judgements import Judgement
from artifacts_server.server.features.runs.sql import run_tags
from artifacts_server.server.features.runs.sql.run_tags import Tagged
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks

SHORTEST_PREFIX = 7
"""The fewest digits of a commit id that can name a run."""


class Details(NamedTuple):
    """What a run's context and files say, in the form that lists, filters and stats need."""

    calls: int = 0
    failed_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    session: str | None = None
    model: str | None = None
    labels: str | None = None
    """Its labels as JSON, with each value as text."""
    by_connector: str | None = None
    """Each connector's count of calls and of failed calls, as JSON."""
    by_method: str | None = None
    """The same for each `connector.method`, with its connector third."""
    failures: str | None = None
    """A list of `CallFailure`, as JSON."""
    error: str | None = None
    context: str | None = None
    """All the fields of its context, as JSON."""
    cached_tokens: int | None = None
    error_kind: str | None = None

    def tagged(self) -> tuple[str | None, str | None, str | None, str | None, str | None, str | None]:
        """Gives the last fields of `Tagged`."""
        return self.session, self.model, self.labels, self.by_connector, self.by_method, self.error_kind


class Run(NamedTuple):
    seq: int
    repo_id: str
    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    digest: bytes | None
    """The digest of the record as sent, which tells a retry from a clash. A pushed or purged run has none."""
    listed_at: int
    """`at`, or when it arrived if that was earlier: a client's date must not keep a run on top."""
    repo_name: str
    origin: int | None
    """The `seq` of the row that a fork or a rewrite copied it from."""
    branch: str | None
    duration_us: int | None
    judgement: Judgement | None
    details: Details | None
    """Its details, or None until they have been read from its commit."""

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Run":
        """Builds a run from a row of `COLUMNS`."""
        judgement, details = row[_OWN], row[_OWN + 1 :]
        return cls._make(
            [
                *row[:_OWN],
                Judgement(*json.loads(judgement)) if judgement else None,
                None if details[0] is None else Details(*details),
            ]
        )


class NewRun(NamedTuple):
    """What a commit's message says of its run. One that came as a record has the rest too."""

    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    connectors: Sequence[str]
    shown: Sequence[tuple[str, str]] | None
    """The examples that it was shown, each a repo's name and the start of a commit id, if it says so."""
    digest: bytes | None = None
    duration_us: int | None = None
    details: Details | None = None
    branch: str | None = None
    scopes: Sequence[str] | None = None
    """The example scopes of the token that brings it, or None for all. The commit point fills them in."""
    memory: str | None = None
    """Its session's `Memory`, which the commit point fills in too."""
    pushed_context: Mapping[str, Any] = {}
    """The context of a run that has no details yet."""
    is_merged: bool = False
    """Whether a merge records it again."""

    @property
    def session(self) -> str | None:
        return self.details.session if self.details else self.pushed_context.get("session")


WITH_REPOS = "FROM runs CROSS JOIN repos ON repos.id = runs.repo_id"
_OWN = Run._fields.index("judgement")
# A verdict on the run itself comes before its session's, as "run" does before "session".
SHOWN_JUDGEMENT = (
    "FROM judgements WHERE judgements.repo_id = runs.repo_id AND judgements.name = runs.execution_id "
    f"AND {judgements.OF_RUNS} ORDER BY subject LIMIT 1"
)
_JOINED = {
    "repo_name": "repos.name",
    "judgement": "CASE WHEN runs.verdict IS NOT NULL THEN "
    f"(SELECT CAST(json_array({judgements.COLUMNS}) AS TEXT) {SHOWN_JUDGEMENT}) END",
}
COLUMNS = ", ".join(_JOINED.get(name, f"runs.{name}") for name in (*Run._fields[:-1], *Details._fields))
# A rewrite or a merge may have given a copy another commit, and a push keeps only the second of its time.
_IS_SAME_TIME = "(same.at IN (runs.at, runs.at / 1000 * 1000) OR runs.at = same.at / 1000 * 1000)"
IS_SAME_RUN = (
    f"same.status = runs.status AND (same.sha = runs.sha OR ({_IS_SAME_TIME} AND same.intent = runs.intent))"
)
SELECT = f"SELECT {COLUMNS} {WITH_REPOS}"
# codemode-git commits a run again when it misses a reply. Only the first is listed.
NOT_A_REPEAT = (
    "NOT EXISTS (SELECT 1 FROM runs AS first WHERE first.repo_id = runs.repo_id "
    "AND first.execution_id = runs.execution_id AND first.status = runs.status AND first.seq < runs.seq)"
)
_DETAILS = ", ".join(Details._fields)
_UNREAD = (None,) * len(Details._fields)
KEPT_BY_COPIES = f"status, at, listed_at, received_at, duration_us, verdict, memory, {_DETAILS}"


def _one(tx: Transaction, condition: str, *values: object) -> Run | None:
    row = tx.row(f"{SELECT} WHERE runs.repo_id = ? AND {condition} LIMIT 1", *values)
    return Run.from_row(row) if row else None


def latest_of_execution(tx: Transaction, repo_id: str, execution_id: str) -> Run | None:
    # The "+" keeps SQLite from walking the whole repo in order to save a sort.
    return _one(tx, f"execution_id = ? AND {NOT_A_REPEAT} ORDER BY +seq DESC", repo_id, execution_id)


def by_commit(tx: Transaction, repo_id: str, prefix: str) -> Run | None:
    """Finds a run by the start of its commit id. Returns None if that fits no run, or several."""
    rows = tx.rows(
        f"{SELECT} WHERE runs.repo_id = ? AND sha >= ? AND sha < ? LIMIT 2", repo_id, prefix, prefix + "g"
    )
    return Run.from_row(rows[0]) if len(rows) == 1 else None


def newest(tx: Transaction, repo_id: str) -> Run | None:
    return _one(tx, f"{NOT_A_REPEAT} ORDER BY seq DESC", repo_id)


def newest_seq(tx: Transaction) -> int:
    return tx.value("SELECT max(seq) FROM runs") or 0


def following(tx: Transaction, run: Run, limit: int) -> list[Run]:
    """Lists the next runs that this run's repo was given, on any branch."""
    sql = f"{SELECT} WHERE runs.repo_id = ? AND seq > ? AND {NOT_A_REPEAT} ORDER BY seq LIMIT ?"
    return [*map(Run.from_row, tx.rows(sql, run.repo_id, run.seq, limit))]


def of_execution(tx: Transaction, run: Run) -> list[Run]:
    """Lists a run with its rollback, or with the run that it rolled back."""
    sql = f"{SELECT} WHERE runs.repo_id = ? AND execution_id = ? AND {NOT_A_REPEAT}"
    return sorted(map(Run.from_row, tx.rows(sql, run.repo_id, run.execution_id)), key=lambda each: each.seq)


def times_received(tx: Transaction, listed: Iterable[Run]) -> dict[int, int]:
    """Gives the server's own time of each run's arrival, by its `seq`."""
    sql = "SELECT seq, received_at FROM given CROSS JOIN runs ON seq = column1 WHERE TRUE"
    return dict(tx.rows_given([(run.seq,) for run in listed], sql))


def failed_among(tx: Transaction, executions: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Finds the executions that were rolled back or judged wrong."""
    sql = (
        "SELECT repo_id, execution_id FROM given CROSS JOIN runs ON repo_id = column1 "
        "AND execution_id = column2 "
        "WHERE status = 'rolled_back' OR verdict = 'wrong'"
    )
    return set(tx.rows_given([*executions], sql))


def joined(connectors: Sequence[str]) -> str:
    """Writes connectors as the column stores them, with a newline on both sides of each."""
    return "\n" + "".join([f"{name}\n" for name in connectors])


def add(tx: Transaction, new: Sequence[tuple[Repo, NewRun]], now: int) -> None:
    listed = [(repo, run, min(run.at, now), joined(run.connectors)) for repo, run in new]
    rows = [
        (
            repo.id,
            repo.namespace,
            *run[:5],
            listed_at,
            connectors,
            run.digest,
            now,
            run.duration_us,
            run.branch,
            run.memory,
            bool(run.details),
            *(run.details or _UNREAD),
        )
        for repo, run, listed_at, connectors in listed
    ]
    own = "repo_id, namespace, sha, execution_id, status, intent, at, listed_at, connectors, digest"
    into = f"runs ({own}, received_at, duration_us, branch, memory, is_tagged, {_DETAILS})"
    numbered = zip(tx.insert_numbered("seq", into, rows), listed, strict=True)
    run_tags.add(
        tx,
        [
            Tagged(seq, repo.namespace, listed_at, run.status, None, connectors, *run.details.tagged())
            for seq, (repo, run, listed_at, connectors) in numbered
            if run.details
        ],
    )


def first_of_each(tx: Transaction, wanted: Iterable[tuple[str, str, str]]) -> dict[tuple[str, str, str], Run]:
    """Finds the first run for each repo id, execution id and status that has one."""
    rows = tx.rows_given(
        [*wanted],
        f"SELECT {COLUMNS} FROM given "
        "CROSS JOIN runs ON repo_id = column1 AND execution_id = column2 AND status = column3 "
        "CROSS JOIN repos ON repos.id = runs.repo_id WHERE TRUE",
    )
    return {
        (run.repo_id, run.execution_id, run.status): run
        for run in sorted(map(Run.from_row, rows), key=lambda run: -run.seq)
    }


def executions_among(tx: Transaction, wanted: Iterable[tuple[str, str, str]]) -> set[tuple[str, str, str]]:
    """Picks the keys that `first_of_each` would find, from the index alone."""
    sql = (
        "SELECT repo_id, execution_id, status FROM given "
        "CROSS JOIN runs ON repo_id = column1 AND execution_id = column2 AND status = column3 WHERE TRUE"
    )
    return set(tx.rows_given([*wanted], sql))


def commits_among(tx: Transaction, wanted: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Picks the pairs of a repo id and a commit id that are runs."""
    sql = "SELECT repo_id, sha FROM given CROSS JOIN runs ON repo_id = column1 AND sha = column2 WHERE TRUE"
    return set(tx.rows_given([*wanted], sql))


def any_in(tx: Transaction, repo_id: str) -> bool:
    return bool(tx.row("SELECT 1 FROM runs WHERE repo_id = ? LIMIT 1", repo_id))


def count(tx: Transaction, repo_id: str, last_seq: int = 1 << 62) -> int:
    return int(tx.value("SELECT count(*) FROM runs WHERE repo_id = ? AND seq <= ?", repo_id, last_seq))


def commits_after(tx: Transaction, repo_id: str, seq: int, limit: int) -> list[tuple[int, str, str]]:
    """Lists a repo's later runs, each as its `seq`, its commit and its execution id."""
    return tx.rows(
        "SELECT seq, sha, execution_id FROM runs WHERE repo_id = ? AND seq > ? ORDER BY seq LIMIT ?",
        repo_id,
        seq,
        limit,
    )


def copy(tx: Transaction, seqs: Sequence[int], fork_id: str, namespace: str) -> None:
    kept = f"sha, execution_id, intent, connectors, digest, branch, {KEPT_BY_COPIES}"
    tx.run(
        f"INSERT INTO runs (repo_id, namespace, origin, {kept}) "
        f"SELECT ?, ?, coalesce(origin, seq), {kept} FROM runs WHERE seq IN ({marks(seqs)}) ORDER BY seq",
        fork_id,
        namespace,
        *seqs,
    )


def commits(tx: Transaction, repo_id: str) -> set[str]:
    return {sha for (sha,) in tx.rows("SELECT sha FROM runs WHERE repo_id = ?", repo_id)}


def repos_with_older(tx: Transaction, namespace: str, before: int, after_name: str, limit: int) -> list[str]:
    """Names the repos whose first run was received before a time."""
    first = "SELECT received_at FROM runs WHERE repo_id = repos.id ORDER BY seq LIMIT 1"
    sql = f"SELECT name FROM repos WHERE namespace = ? AND name > ? AND ({first}) < ? ORDER BY name LIMIT ?"
    return [name for (name,) in tx.rows(sql, namespace, after_name, before, limit)]


def received_before(tx: Transaction, repo_id: str, before: int) -> dict[str, str]:
    """Maps the commit of each run received before a time to its execution id, oldest first."""
    sql = "SELECT sha, execution_id FROM runs WHERE repo_id = ? AND received_at < ? ORDER BY seq"
    return dict(tx.rows(sql, repo_id, before))


def commits_of_executions(
    tx: Transaction, repo_id: str, execution_ids: Iterable[str]
) -> list[tuple[str, str]]:
    """Finds these executions' runs, as pairs of an execution id and a commit."""
    return _pairs(tx, repo_id, "execution_id", execution_ids)


def listed_executions(tx: Transaction, repo_id: str, shas: Iterable[str]) -> set[str]:
    """Finds the ids of the runs that these commits are listed as. A repeat may have another run's id."""
    sql = "SELECT execution_id FROM given CROSS JOIN runs ON repo_id = column1 AND sha = column2"
    return {
        each for (each,) in tx.rows_given([(repo_id, sha) for sha in shas], f"{sql} WHERE {NOT_A_REPEAT}")
    }


def executions_of_commits(tx: Transaction, repo_id: str, shas: Iterable[str]) -> list[tuple[str, str]]:
    """Finds these commits' runs, as pairs of an execution id and a commit."""
    return _pairs(tx, repo_id, "sha", shas)


def repeats_of(tx: Transaction, repo_id: str, shas: Iterable[str]) -> list[tuple[str, str]]:
    """Finds the other commits that hold the same runs as these, as pairs of one of these and another."""
    sql = (
        "SELECT runs.sha, same.sha FROM given CROSS JOIN runs ON runs.repo_id = column1 "
        "AND runs.sha = column2 "
        "CROSS JOIN runs AS same ON same.repo_id = column1 AND same.execution_id = runs.execution_id "
        f"WHERE same.seq != runs.seq AND {IS_SAME_RUN}"
    )
    return tx.rows_given([(repo_id, sha) for sha in shas], sql)


def _pairs(tx: Transaction, repo_id: str, column: str, values: Iterable[str]) -> list[tuple[str, str]]:
    sql = f"SELECT execution_id, sha FROM given CROSS JOIN runs ON repo_id = column1 AND {column} = column2"
    return tx.rows_given([(repo_id, value) for value in values], f"{sql} WHERE TRUE")


def remove_commits(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    for some in batches(shas):
        _remove(tx, repo_id, f"AND sha IN ({marks(some)})", *some)


def remove_some(tx: Transaction, repo_id: str, limit: int) -> int:
    """Removes a repo's oldest rows. Those share pages, while in any other order each would rewrite one."""
    return _remove(tx, repo_id, "ORDER BY seq LIMIT ?", limit)


def _remove(tx: Transaction, repo_id: str, which: str, *values: object) -> int:
    sql = (
        f"SELECT origin, sha, execution_id, is_tagged, {run_tags.COLUMNS} FROM runs WHERE repo_id = ? {which}"
    )
    found = tx.rows(sql, repo_id, *values)
    if rows := [(seq, origin, sha) for origin, sha, _, _, seq, *_ in found]:
        run_tags.remove(tx, [Tagged(*row[4:]) for row in found if row[3]])
        tx.run(f"DELETE FROM runs WHERE seq IN ({marks(rows)})", *(seq for seq, _, _ in rows))
        judgements.remove_unlisted(tx, [(repo_id, row[2]) for row in found])
        run_texts.drop_unused(tx, {origin or seq for seq, origin, _ in rows})
        # Lineage outlasts a run, but each deleted fork would leave a copy of it all.
        uncited = (
            "NOT EXISTS (SELECT 1 FROM lineage WHERE parent_repo_id = ? AND parent_prefix BETWEEN ? AND ?)"
        )
        tx.run_many(
            f"DELETE FROM lineage WHERE repo_id = ? AND sha = ? AND {uncited}",
            [(repo_id, sha, repo_id, sha[:SHORTEST_PREFIX], sha) for _, origin, sha in rows if origin],
        )
    return len(rows)


def copy_facts_beside_git(
    tx: Transaction, source_id: str, target_id: str, commits: Mapping[str, str]
) -> None:
    """Gives merged runs the `memory` and the duration that they had. `commits` leads to the target."""
    original = "FROM runs AS same WHERE same.repo_id = ? AND same.sha = ?"
    changes = ", ".join(
        f"{name} = coalesce((SELECT same.{name} {original}), {name})" for name in ("memory", "duration_us")
    )
    tx.run_many(
        f"UPDATE runs SET {changes} WHERE repo_id = ? AND sha = ?",
        [(source_id, old, source_id, old, target_id, new) for old, new in commits.items()],
    )


def guard_new(
    tx: Transaction, repo_id: str, recorded: Iterable[tuple[str, str]], pushed: Iterable[str]
) -> None:
    """Guards that these runs are new. `recorded` are execution ids with statuses; `pushed` are commits."""
    tx.guard(
        [(repo_id, *each) for each in recorded],
        "EXISTS (SELECT 1 FROM runs WHERE repo_id = column1 AND execution_id = column2 AND status = column3)",
    )
    tx.guard(
        [(repo_id, sha) for sha in pushed],
        "EXISTS (SELECT 1 FROM runs WHERE repo_id = column1 AND sha = column2)",
    )


def guard_unjudged(tx: Transaction, executions: Iterable[tuple[str, str]]) -> None:
    judged = "repo_id = column1 AND execution_id = column2 AND verdict IS NOT NULL"
    tx.guard([*executions], f"EXISTS (SELECT 1 FROM runs WHERE {judged})")


def rollbacks(new: Iterable[tuple[str, NewRun]]) -> list[tuple[str, str]]:
    """Picks the executions that some new runs roll back. Each run comes after its repo's id."""
    return [(repo_id, run.execution_id) for repo_id, run in new if run.status == "rolled_back"]

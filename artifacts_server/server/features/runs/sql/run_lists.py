"""Choosing runs by a filter, from the index that leads to the fewest."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.runs.sql import run_tags, runs, untagged_runs
from artifacts_server.server.features.runs.sql.run_tags import Tag
from artifacts_server.server.features.runs.sql.runs import NOT_A_REPEAT, WITH_REPOS, Run
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import LABEL

END = 1 << 62
JUDGED = "judged"
# So many runs can be fetched and sorted for one page.
FEW = 2000
# Tags are compared by their runs up to this many.
MANY = 20_000

_FROM_REPOS = "FROM repos CROSS JOIN runs ON runs.repo_id = repos.id"
_FROM_HITS = WITH_REPOS.replace(
    "runs",
    "(SELECT rowid AS hit FROM ({0}) UNION ALL "
    "SELECT seq FROM ({0}) AS text CROSS JOIN runs ON origin = text.rowid) CROSS JOIN runs ON seq = hit",
    1,
)
# PostgreSQL may take a namespace for small, and would read all its runs if it saw a number as large as that.
_HIDDEN_NUMBER = "(SELECT ?)"
_IS_LISTED = f"(digest IS NOT NULL OR {NOT_A_REPEAT})"  # Only a push can repeat a run.
_SAME_EXECUTION = "same.execution_id = runs.execution_id"
_NOT_A_ROLLBACK = (
    "(status != 'rolled_back' OR NOT EXISTS (SELECT 1 FROM runs AS same WHERE same.repo_id = runs.repo_id "
    f"AND {_SAME_EXECUTION} AND same.status != 'rolled_back'))"
)
IS_COUNTED = f"{_IS_LISTED} AND {_NOT_A_ROLLBACK}"
"""The condition that leaves one row for each execution of a repo."""
# A commit keeps only the second of its time, so that is all that a pushed copy has.
_KIN_HAS_IT = (
    f"EXISTS (SELECT 1 FROM runs AS same WHERE same.repo_id = kin.id AND {_SAME_EXECUTION} "
    "AND same.status = runs.status AND same.at / 1000 = runs.at / 1000)"
)

Position = tuple[int, int]
"""A run's `listed_at` and `seq`."""


class RunFilter(NamedTuple):
    status: str | None = None
    connector: str | None = None
    verdict: str | None = None
    """The verdict to match, "none" for the runs that nobody has judged, or `JUDGED` for all others."""
    terms: Sequence[str] = ()
    tags: Sequence[Tag] = ()
    """The tags that a run must have. Only a tagged run can match them."""
    since: int = 0
    until: int = END
    lacks: str | None = None
    """What a run must lack: "model", or "label:" and a key."""
    has_failed_calls: bool = False
    once_among: Selection | None = None
    """The repos among which an execution counts once. Only the oldest that holds it keeps it."""
    with_rollbacks: bool = True
    session_verdict: str | None = None
    """The verdict that a run's session must have, or "none"."""
    has_error: bool = False
    calls_are: Literal["connector", "method"] | None = None
    """What the tags `called` and `failed_in` name, since a connector may have a dot too."""


class Source(NamedTuple):
    """The FROM and WHERE of a query. It reaches both `runs` and `repos`."""

    tables: str
    where: str
    values: list[object]
    order: tuple[str, ...]
    """The columns by which its index is sorted. A repo's runs are in the order of its history."""

    @property
    def sql(self) -> str:
        return f"{self.tables} WHERE {self.where}"


def source(
    tx: Transaction, selection: Selection, only: RunFilter, *, is_for_a_page: bool = False, start: str = ""
) -> Source:
    """Builds the FROM and WHERE for a filter.

    It starts from the index that leads to the fewest runs, unless `start` gives the tables that lead to them.
    """
    covered, values = selection.condition("runs.repo_id")
    conditions = {covered: values} | _on_the_row(tx, only)
    required = [run_tags.number(selection.namespace, tag) for tag in only.tags]
    leading = None if only.terms or start else _leading_tag(tx, selection, only, required)
    tables, time, seq, leading_values = WITH_REPOS, "listed_at", "seq", []
    if start:
        tables = WITH_REPOS.replace("runs", start, 1)
    elif leading is not None:
        tables = WITH_REPOS.replace("runs", "run_tags AS lead CROSS JOIN runs ON seq = lead.run_seq", 1)
        time, seq = "lead.run_listed_at", "lead.run_seq"
        conditions["lead.tag = ?"] = [leading]
    elif only.verdict == JUDGED and (both := _tags_of_few_judged(tx, selection, only)):
        tables = WITH_REPOS.replace("runs", "run_tags AS lead CROSS JOIN runs ON seq = lead.run_seq", 1)
        conditions["lead.tag IN (?, ?)"] = both
    elif only.terms and tx.is_sqlite and not selection.repo_id and _hits_lead(tx, only, is_for_a_page):
        matching, query = run_texts.holding(tx, only.terms)
        tables, leading_values = _FROM_HITS.format(matching), [query, query]
        del conditions[_holds(tx, matching)]
    elif not selection.repo_id and not only.terms and _covers_few(tx, selection):
        tables = _FROM_REPOS
    elif not selection.repo_id:
        # PostgreSQL can go from the terms to their runs, and should not read the namespace's index as well.
        conditions[f"{'repos' if only.terms and not tx.is_sqlite else 'runs'}.namespace = ?"] = [
            selection.namespace
        ]
    elif not only.terms and _has_few_in_time(tx, selection.namespace, only):
        tables = WITH_REPOS.replace("runs", "runs INDEXED BY runs_by_time", 1)
        conditions["runs.namespace = ?"] = [selection.namespace]
    parts = [*conditions.items()]
    parts += [(f"{time} >= ?", [only.since])] if only.since else []
    parts += [(f"{time} < ?", [only.until])] if only.until != END else []
    has_tag = f"EXISTS (SELECT 1 FROM run_tags WHERE tag = ? AND run_listed_at = {time} AND run_seq = {seq})"
    parts += [(has_tag, [tag]) for tag in required if tag != leading]
    parts += [_only_for_the_oldest(only.once_among)] if only.once_among else []
    parts += [(_IS_LISTED, [])]
    return Source(
        tables,
        " AND ".join(sql for sql, _ in parts),
        [*leading_values, *(value for _, given in parts for value in given)],
        (seq,) if selection.repo_id else (time, seq),
    )


def _on_the_row(tx: Transaction, only: RunFilter) -> dict[str, list[object]]:
    conditions: dict[str, list[object]] = {}
    if only.status:
        conditions["status = ?"] = [only.status]
    if only.verdict:
        verdict, values = counted_verdict(tx, only)
        test, wanted = ("!=", "none") if only.verdict == JUDGED else ("=", only.verdict)
        conditions[f"coalesce({verdict}, 'none') {test} ?"] = [*values, wanted]
    if only.connector:
        conditions["instr(connectors, ?) > 0"] = [runs.joined([only.connector])]
    if only.terms:
        matching, query = run_texts.holding(tx, only.terms)
        conditions[_holds(tx, matching)] = [query]
    if only.lacks == "model":
        conditions["model IS NULL"] = []
    elif only.lacks:
        conditions[f"{label_value(tx)} IS NULL"] = [only.lacks.removeprefix(LABEL)]
    for kind, name in only.tags:
        if only.calls_are and kind in ("called", "failed_in"):
            count = _count_of_calls(tx, f"by_{only.calls_are}", int(kind == "failed_in"))
            conditions[f"{count} > 0"] = [name]
    if only.has_failed_calls:
        conditions["failed_calls > 0"] = []
    if only.has_error:
        conditions["(error_kind IS NOT NULL OR status = 'error')"] = []
    if only.session_verdict:
        verdict, values = session_verdict(tx, only)
        conditions[f"coalesce({verdict}, 'none') = ?"] = [*values, only.session_verdict]
    if not only.with_rollbacks:
        conditions[_NOT_A_ROLLBACK] = []
    return conditions


def counted_verdict(tx: Transaction, only: RunFilter) -> tuple[str, list[object]]:
    """Gives the SQL for a run's verdict. A run that counts for its copies takes theirs if it has none."""
    if not only.once_among or not repos.any_forks(tx, only.once_among.namespace):
        return "verdict", []
    is_seen, values = only.once_among.condition("kin.id", "kin")
    of_copy = (
        "SELECT same.verdict FROM judgements CROSS JOIN repos AS kin ON kin.id = judgements.repo_id "
        f"CROSS JOIN runs AS same ON same.repo_id = kin.id AND {_SAME_EXECUTION} "
        "WHERE judgements.name = runs.execution_id AND kin.family = coalesce(repos.family, repos.id) "
        f"AND same.verdict IS NOT NULL AND {runs.IS_SAME_RUN} AND {is_seen} ORDER BY kin.created_at LIMIT 1"
    )
    return f"coalesce(runs.verdict, ({of_copy}))", values


def session_verdict(tx: Transaction, only: RunFilter) -> tuple[str, list[object]]:
    """Gives the SQL for the verdict of a run's session, which is what `deciding_step` defines."""
    own, values = counted_verdict(tx, only)
    of_last_judged = (
        "SELECT (SELECT said FROM judgements WHERE judgements.repo_id = step.repo_id "
        f"AND judgements.name = step.execution_id AND {judgements.OF_RUNS} ORDER BY subject DESC LIMIT 1) "
        "FROM runs AS step INDEXED BY runs_judged WHERE step.repo_id = runs.repo_id "
        "AND step.session = runs.session "
        f"AND step.verdict IS NOT NULL AND {_NOT_A_ROLLBACK.replace('runs.', 'step.')} "
        f"ORDER BY step.seq DESC LIMIT 1"
    )
    return f"CASE WHEN runs.session IS NULL THEN {own} ELSE ({of_last_judged}) END", values


def _holds(tx: Transaction, matching: str) -> str:
    return f"coalesce(origin, seq) {tx.among(matching)}"


def _hits_lead(tx: Transaction, only: RunFilter, is_for_a_page: bool) -> bool:
    """Says whether to start from the text index's hits.

    A page of a common word fills sooner from the newest runs. A rare word would pass them all.
    """
    matching, query = run_texts.holding(tx, only.terms)
    return not is_for_a_page or tx.value(f"SELECT count(*) FROM ({matching} LIMIT ?)", query, MANY) < MANY


def _count_of_calls(tx: Transaction, column: str, place: int) -> str:
    """Gives the SQL for one count of a connector or a method. It takes the name as a parameter."""
    if tx.is_sqlite:
        return f"(SELECT json_extract(value, '$[{place}]') FROM json_each({column}) WHERE key = ?)"
    return f"CAST(CAST({column} AS json) -> CAST(? AS TEXT) ->> {place} AS BIGINT)"


def label_value(tx: Transaction) -> str:
    """Gives the SQL for a label's value. It takes the label's key as a parameter."""
    if tx.is_sqlite:
        return "(SELECT value FROM json_each(labels) WHERE key = ?)"
    return "(CAST(labels AS json) ->> CAST(? AS TEXT))"


def _only_for_the_oldest(covered: Selection) -> tuple[str, list[object]]:
    """Gives the SQL that keeps a run only in its oldest repo. Each subquery runs only where it is needed."""
    is_seen, values = covered.condition("kin.id", "kin")

    def unless_held_by(kin: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM repos AS kin WHERE {kin} AND {_KIN_HAS_IT} AND {is_seen})"

    elder = "kin.family = repos.family AND (kin.created_at, kin.id) < (repos.created_at, repos.id)"
    return (
        f"(repos.family IS NULL OR {unless_held_by('kin.id = repos.family')}) AND "
        f"(repos.family IS NULL OR (origin IS NULL AND repos.generation = 0) OR {unless_held_by(elder)})",
        values * 2,
    )


def _leading_tag(tx: Transaction, selection: Selection, only: RunFilter, required: list[int]) -> int | None:
    """Picks the tag with the fewest runs, if the query is best started from it."""
    is_own_verdict = only.verdict not in (None, "none", JUDGED) and not counted_verdict(tx, only)[1]
    on_rows: dict[run_tags.Kind, str | None] = {
        "status": None if only.status == "completed" else only.status,
        "verdict": only.verdict if is_own_verdict else None,
        "connector": None if "\n" in (only.connector or "") else only.connector,
    }
    helpful = [
        run_tags.number(selection.namespace, (kind, value)) for kind, value in on_rows.items() if value
    ]
    # These filters also hold for untagged runs, which their tags would miss.
    is_sure = helpful and (required or not untagged_runs.any_in(tx, selection.namespace))
    tags = required + helpful if is_sure else required
    if not tags or (len(tags) == 1 and not selection.repo_id):
        return next(iter(tags), None)
    most = FEW if selection.repo_id else MANY
    count, tag = min((run_tags.count(tx, each, only.since, only.until, most), each) for each in tags)
    return None if selection.repo_id and count == FEW else tag


def _tags_of_few_judged(tx: Transaction, selection: Selection, only: RunFilter) -> list[object]:
    """Gives the tags of both verdicts, if they find every judged run, and so few that those can be sorted."""
    if counted_verdict(tx, only)[1] or untagged_runs.any_in(tx, selection.namespace):
        return []
    tags = [run_tags.number(selection.namespace, ("verdict", each)) for each in ("right", "wrong")]
    return [*tags] if all(run_tags.count(tx, each, 0, END, FEW) < FEW for each in tags) else []


def _covers_few(tx: Transaction, selection: Selection) -> bool:
    """Says whether a selection has so few runs that starting from its repos beats a scan by time."""
    if selection.pattern == "*":
        return False
    covered, values = selection.condition()
    rows = f"SELECT 1 {_FROM_REPOS} WHERE {covered} LIMIT ?"
    return bool(tx.value(f"SELECT count(*) FROM ({rows}) AS few", *values, FEW) < FEW)


def _has_few_in_time(tx: Transaction, namespace: str, only: RunFilter) -> bool:
    if (only.since, only.until) == (0, END):
        return False
    rows = "SELECT 1 FROM runs WHERE namespace = ? AND listed_at >= ? AND listed_at < ? LIMIT ?"
    return bool(
        tx.value(f"SELECT count(*) FROM ({rows}) AS few", namespace, only.since, only.until, FEW) < FEW
    )


def page(
    tx: Transaction,
    selection: Selection,
    only: RunFilter,
    beyond: Position | None,
    limit: int,
    *,
    oldest_first: bool = False,
    offset: int = 0,
) -> list[Run]:
    """Lists a page of runs. A repo's are in the order of its history, and a namespace's by `listed_at`."""
    rows = columns_of_page(
        tx, runs.COLUMNS, selection, only, beyond, limit, oldest_first=oldest_first, offset=offset
    )
    return [*map(Run.from_row, rows)]


def columns_of_page(
    tx: Transaction,
    columns: str,
    selection: Selection,
    only: RunFilter,
    beyond: Position | None,
    limit: int,
    *,
    oldest_first: bool = False,
    offset: int = 0,
) -> list[Any]:
    if beyond and not selection.repo_id:  # This makes the scan start at the cursor, not the filter's bound.
        narrower = (
            {"since": max(only.since, beyond[0])}
            if oldest_first
            else {"until": min(only.until, beyond[0] + 1)}
        )
        only = only._replace(**narrower)  # type: ignore[arg-type]
    chosen = source(tx, selection, only, is_for_a_page=True)
    sql, values, order = chosen.sql, chosen.values, chosen.order
    comparison, direction = (">", "ASC") if oldest_first else ("<", "DESC")
    if beyond:
        sql += f" AND ({', '.join(order)}) {comparison} ({', '.join('?' * len(order))})"
        values += beyond[-len(order) :]
    by = ", ".join(f"{column} {direction}" for column in order)
    return tx.rows(f"SELECT {columns} {sql} ORDER BY {by} LIMIT ? OFFSET ?", *values, limit, offset)


def count(tx: Transaction, selection: Selection, only: RunFilter, at_most: int = END) -> int:
    chosen = source(tx, selection, only)
    sql = f"SELECT count(*) FROM (SELECT 1 {chosen.sql} LIMIT {_HIDDEN_NUMBER}) AS counted"
    return int(tx.value(sql, *chosen.values, at_most))


def times(
    tx: Transaction, selection: Selection, only: RunFilter, limit: int, *, oldest_first: bool = False
) -> list[int]:
    """Lists the `listed_at` of the runs that match."""
    chosen = source(tx, selection, only)
    order = f"listed_at {'ASC' if oldest_first else 'DESC'}"
    sql = f"SELECT listed_at {chosen.sql} ORDER BY {order} LIMIT ?"
    return [time for (time,) in tx.rows(sql, *chosen.values, limit)]

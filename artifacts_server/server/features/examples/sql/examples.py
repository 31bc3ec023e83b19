"""Examples. Each write here also adds to the log that `example_changes.py` reads."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from artifacts_server.server.features.examples.sql import example_features, example_texts, shapes
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.example_texts import Call
from artifacts_server.server.features.examples.sql.outcomes import RECORD_COLUMNS, Record
from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.judgements.sql.judgements import Judgement
from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks
from artifacts_server.wire.events import EventType
from artifacts_server.wire.examples import Evidence
from artifacts_server.wire.runs import Language, Verdict

State = Literal["offered", "verified", "withdrawn", "marked_wrong"]
Fate = Literal["unjudged", "right", "wrong", "rolled_back"]


class Example(NamedTuple):
    id: str
    namespace: str
    scope: str
    task: str
    question: str
    shape_id: int
    repo_id: str
    sha: str
    execution_id: str | None
    ok: bool
    created_at: int
    language: Language
    code: str
    earlier: Sequence[str] = ()
    gave_up: bool = False
    expired_as: Fate | None = None
    """What had become of its run when retention removed that. It then has no `execution_id`."""
    offered_by: str | None = None
    """The id of the token that offered it, if that is known."""
    mark: Judgement | None = None
    """Says who last set `ok`. None while `ok` has its default."""
    repo_name: str = ""
    rolled_back: bool = False
    verdict: Verdict | None = None
    """The verdict on its own run."""
    record: Record = Record()
    steps: Sequence[str] = ()
    """The commits whose code it shows. `Methods.shown` fills in this and the fields after it."""
    sandbox: str | None = None
    calls: Sequence[Call] = ()
    confidence: float | None = None
    """`Assessment.assessed` fills in this and its evidence."""
    evidence: Evidence | None = None
    error: str | None = None
    """The error that its `code` gets past, after a search by error."""

    @property
    def is_offered(self) -> bool:
        is_sound = self.verdict == "right" if self.gave_up else self.verdict != "wrong"
        return bool(self.ok) and not self.rolled_back and is_sound

    @property
    def texts(self) -> list[str]:
        """What users wrote into it, apart from the code."""
        return [self.scope, self.task, self.question, *self.earlier]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Example":
        own = cls._fields.index("record")
        fields = dict(zip(cls._fields, row[:own], strict=False))
        fields["earlier"] = json.loads(fields["earlier"] or "[]")
        fields["mark"] = fields["mark"] and Judgement(*json.loads(fields["mark"]))
        return cls(**fields, record=Record(*row[own:]))


class NewExample(NamedTuple):
    row: Example
    shape: str
    features: Features


class Candidate(NamedTuple):
    """What a search needs of an example."""

    id: str
    task: str
    shape_id: int
    standing: int
    terms: bytes | None
    literals: bytes | None
    program: bytes | None
    negated: bytes | None
    tools: str | None
    question: str | None
    """Its question, which is read only if its features have not been made yet."""


UNJUDGED, VERIFIED, WITHDRAWN = range(3)

_STORED = Example._fields[: Example._fields.index("mark")]
_GIVEN = {"shape_id": "(SELECT id FROM shapes WHERE text = {})"}
_ADD = "INSERT INTO examples SELECT {} FROM given".format(
    ", ".join(_GIVEN.get(name, "{}").format(f"column{number}") for number, name in enumerate(_STORED, 1))
)
_CHANGES = "example_changes (namespace, scope, example_id)"
_OWN_RUN = "FROM runs WHERE runs.repo_id = examples.repo_id AND runs.execution_id = examples.execution_id"
ROLLED_BACK = (
    f"(coalesce(expired_as, '') = 'rolled_back' OR EXISTS (SELECT 1 {_OWN_RUN} "
    f"AND runs.status = 'rolled_back'))"
)
VERDICT = (
    f"CASE WHEN expired_as IN ('right', 'wrong') THEN expired_as ELSE (SELECT max(verdict) {_OWN_RUN}) END"
)
_WITH_RECORD = "LEFT JOIN example_records ON example_records.example_id = examples.id"
_MARK = (
    "FROM judgements WHERE judgements.repo_id = examples.repo_id AND judgements.name = examples.id "
    "AND subject = 'example'"
)
IS_MARKED = f"EXISTS (SELECT 1 {_MARK})"
_SELECT = (
    f"SELECT {', '.join(f'examples.{name}' for name in _STORED)}, "
    f"(SELECT CAST(json_array({judgements.COLUMNS}) AS TEXT) {_MARK}), repos.name, {ROLLED_BACK}, "
    f"{VERDICT}, {RECORD_COLUMNS} "
    f"FROM examples CROSS JOIN repos ON repos.id = examples.repo_id {_WITH_RECORD}"
)
STANDING = (
    f"CASE WHEN NOT ok OR expired_as IN ('wrong', 'rolled_back') THEN {WITHDRAWN} "
    f"WHEN expired_as = 'right' THEN {VERIFIED} ELSE coalesce((SELECT max(CASE "
    f"WHEN status = 'rolled_back' OR verdict = 'wrong' THEN {WITHDRAWN} "
    f"WHEN verdict = 'right' THEN {VERIFIED} END) {_OWN_RUN}), "
    f"CASE WHEN gave_up THEN {WITHDRAWN} ELSE {UNJUDGED} END) END"
)
_STATES: dict[State | None, str] = {
    None: "TRUE",
    "offered": f"{STANDING} != {WITHDRAWN}",
    "verified": f"{STANDING} = {VERIFIED}",
    "withdrawn": f"{STANDING} = {WITHDRAWN}",
    "marked_wrong": f"NOT ok AND {IS_MARKED}",
}
_CANDIDATE = (
    f"id, task, shape_id, {STANDING}, terms, literals, program, "
    "negated, tools, CASE WHEN terms IS NULL THEN question END"
)
WITH_FEATURES = f"LEFT JOIN example_features ON example_features.example_id = examples.id {_WITH_RECORD}"


def get(tx: Transaction, example_id: str) -> Example | None:
    row = tx.row(f"{_SELECT} WHERE examples.id = ?", example_id)
    return Example.from_row(row) if row else None


def by_ids(tx: Transaction, example_ids: Sequence[str]) -> list[Example]:
    """Gives those that exist, in the same order."""
    found = {
        row[0]: Example.from_row(row)
        for some in batches(example_ids)
        for row in tx.rows(f"{_SELECT} WHERE examples.id IN ({marks(some)})", *some)
    }
    return [found[each] for each in example_ids if each in found]


def places(tx: Transaction, example_ids: Iterable[str]) -> dict[str, tuple[str, int, Fate | None]]:
    """Gives each example's repo, that repo's generation, and its `expired_as`."""
    sql = (
        "SELECT examples.id, repo_id, generation, expired_as FROM given CROSS JOIN examples "
        "ON examples.id = column1 CROSS JOIN repos ON repos.id = repo_id WHERE TRUE"
    )
    return {row[0]: tuple(row[1:]) for row in tx.rows_given([*zip(example_ids)], sql)}


def questions(tx: Transaction, example_ids: Iterable[str]) -> dict[str, str]:
    sql = "SELECT id, question FROM given CROSS JOIN examples ON id = column1 WHERE TRUE"
    return dict(tx.rows_given([*zip(example_ids)], sql))


def find(tx: Transaction, repo_id: str, sha: str, scope: str, task: str, question: str) -> Example | None:
    where = "repo_id = ? AND sha = ? AND scope = ? AND task = ? AND question = ?"
    row = tx.row(f"{_SELECT} WHERE {where}", repo_id, sha, scope, task, question)
    return Example.from_row(row) if row else None


def _chosen(namespace: str, scopes: Sequence[str] | None, state: State | None) -> tuple[str, list[str]]:
    within = "" if scopes is None else f"AND scope IN ({marks(scopes)})"
    return f"FROM examples WHERE namespace = ? {within} AND {_STATES[state]}", [namespace, *(scopes or ())]


def page(
    tx: Transaction,
    namespace: str,
    scopes: Sequence[str] | None,
    before: str,
    limit: int,
    *,
    state: State | None = None,
    offset: int = 0,
) -> list[Example]:
    """Lists a page of examples, newest first."""
    chosen, values = _chosen(namespace, scopes, state)
    ids = f"SELECT id {chosen} AND id < ? ORDER BY id DESC LIMIT ? OFFSET ?"
    sql = f"{_SELECT} WHERE examples.id {tx.among(ids)} ORDER BY examples.id DESC"
    return [Example.from_row(row) for row in tx.rows(sql, *values, before or "~", limit, offset)]


def count(tx: Transaction, namespace: str, scopes: Sequence[str] | None, state: State | None) -> int:
    chosen, values = _chosen(namespace, scopes, state)
    return int(tx.value(f"SELECT count(*) {chosen}", *values))


def count_by_standing(tx: Transaction, namespace: str) -> dict[str, Counter[int]]:
    """Counts each scope's examples."""
    listed = f"SELECT scope, {STANDING} AS standing FROM examples WHERE namespace = ?"
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    sql = f"SELECT scope, standing, count(*) FROM ({listed}) AS listed GROUP BY scope, standing"
    for scope, standing, number in tx.rows(sql, namespace):
        counts[scope][standing] = number
    return counts


def expired(tx: Transaction, repo_id: str) -> list[Example]:
    return [
        Example.from_row(row)
        for row in tx.rows(f"{_SELECT} WHERE repo_id = ? AND expired_as IS NOT NULL", repo_id)
    ]


def of_repo(tx: Transaction, repo_id: str) -> list[Example]:
    return [Example.from_row(row) for row in tx.rows(f"{_SELECT} WHERE repo_id = ?", repo_id)]


def of_commit(tx: Transaction, repo_id: str, sha: str) -> list[Example]:
    return [
        Example.from_row(row) for row in tx.rows(f"{_SELECT} WHERE repo_id = ? AND sha = ?", repo_id, sha)
    ]


def of_commits(tx: Transaction, repo_id: str, shas: Sequence[str]) -> list[Example]:
    return [
        Example.from_row(row)
        for some in batches(shas)
        for row in tx.rows(f"{_SELECT} WHERE repo_id = ? AND sha IN ({marks(some)})", repo_id, *some)
    ]


def texts(tx: Transaction, repo_id: str) -> list[str]:
    """Lists what users wrote into a repo's examples, with the code."""
    rows = tx.rows("SELECT scope, task, question, code, earlier FROM examples WHERE repo_id = ?", repo_id)
    found = [text for *own, earlier in rows for text in (*own, *json.loads(earlier or "[]"))]
    for method in example_texts.of_repo(tx, repo_id).values():
        found += method.texts()
    return found


def ids_of_commit(tx: Transaction, repo_id: str, sha: str) -> list[str]:
    return [
        each for (each,) in tx.rows("SELECT id FROM examples WHERE repo_id = ? AND sha = ?", repo_id, sha)
    ]


def commits(tx: Transaction, repo_id: str) -> set[str]:
    return {sha for (sha,) in tx.rows("SELECT DISTINCT sha FROM examples WHERE repo_id = ?", repo_id)}


def scopes(tx: Transaction, namespace: str, limit: int) -> list[str]:
    sql = "SELECT DISTINCT scope FROM examples WHERE namespace = ? ORDER BY scope LIMIT ?"
    return [scope for (scope,) in tx.rows(sql, namespace, limit)]


def any_in(tx: Transaction, namespace: str, scope: str) -> bool:
    return bool(tx.row("SELECT 1 FROM examples WHERE namespace = ? AND scope = ? LIMIT 1", namespace, scope))


def any_outside(tx: Transaction, selection: Selection, scopes: Sequence[str]) -> bool:
    covered, values = selection.condition()
    outside = f"AND scope NOT IN ({marks(scopes)})" if scopes else ""
    sql = (
        f"SELECT 1 FROM repos CROSS JOIN examples ON examples.repo_id = repos.id "
        f"WHERE {covered} {outside} LIMIT 1"
    )
    return bool(tx.row(sql, *values, *scopes))


def marked_wrong(tx: Transaction, repo_id: str, shas: Sequence[str]) -> set[str]:
    """Picks the commits that somebody has withdrawn as an example."""
    where = f"repo_id = ? AND sha IN ({marks(shas)}) AND NOT ok"
    return {sha for (sha,) in tx.rows(f"SELECT sha FROM examples WHERE {where}", repo_id, *shas)}


def update(tx: Transaction, example: Example) -> None:
    """Saves what a rewrite or retention may change."""
    names = ("task", "question", "sha", "execution_id", "code", "earlier", "expired_as")
    stored = _as_stored(example)
    sql = f"UPDATE examples SET {', '.join(f'{name} = ?' for name in names)} WHERE id = ?"
    tx.run(sql, *(stored[name] for name in names), example.id)


def reshape(tx: Transaction, example: Example, shape: str) -> None:
    """Gives an example another shape, and removes the old one if nothing else uses it."""
    shapes.ensure(tx, {shape})
    tx.run(
        "UPDATE examples SET shape_id = (SELECT min(id) FROM shapes WHERE text = ?) WHERE id = ?",
        shape,
        example.id,
    )
    shapes.remove_if_unused(tx, example.shape_id)


def note_giving_up(tx: Transaction, example_ids: Iterable[str]) -> None:
    tx.run_many("UPDATE examples SET gave_up = TRUE WHERE id = ?", [*zip(example_ids)])


def _as_stored(example: Example) -> dict[str, Any]:
    earlier = json.dumps(example.earlier, ensure_ascii=False) if example.earlier else None
    return dict(zip(_STORED, example, strict=False)) | {"earlier": earlier}


def add(tx: Transaction, new: Sequence[NewExample]) -> None:
    shapes.ensure(tx, {each.shape for each in new})
    rows = [[*(_as_stored(each.row) | {"shape_id": each.shape}).values()] for each in new]
    tx.run_given(rows, _ADD)
    judgements.save_marks(tx, [(row.repo_id, row.id, row.mark) for row, _, _ in new if row.mark])
    example_features.add(tx, [(each.row.id, each.features) for each in new])
    with tx.in_order():
        tx.insert_all(_CHANGES, [(each.row.namespace, each.row.scope, each.row.id) for each in new])


def save_mark(tx: Transaction, example: Example, mark: Judgement) -> None:
    tx.run("UPDATE examples SET ok = ? WHERE id = ?", mark.verdict == "right", example.id)
    judgements.save_marks(tx, [(example.repo_id, example.id, mark)])
    _log(tx, "id = ?", example.id)


def remove_mark(tx: Transaction, example: Example, ok: bool) -> None:
    tx.run("UPDATE examples SET ok = ? WHERE id = ?", ok, example.id)
    tx.run("DELETE FROM judgements WHERE name = ? AND subject = 'example'", example.id)
    _log(tx, "id = ?", example.id)


def move(tx: Transaction, example_id: str, repo_id: str, sha: str, execution_id: str | None) -> None:
    """Gives an example to another repo, with its id, mark and record. A displaced one has no namespace."""
    _log(tx, "id = ?", example_id)
    tx.run("UPDATE judgements SET repo_id = ? WHERE name = ? AND subject = 'example'", repo_id, example_id)
    namespace = tx.value("SELECT namespace FROM repos WHERE id = ?", repo_id) or ""
    tx.run(
        "UPDATE examples SET namespace = ?, repo_id = ?, sha = ?, execution_id = ? WHERE id = ?",
        namespace,
        repo_id,
        sha,
        execution_id,
        example_id,
    )
    _log(tx, "id = ?", example_id)


def note_changes(tx: Transaction, example_ids: Iterable[str]) -> None:
    """Logs these examples as changed, so that the search indexes read them again."""
    changed = "SELECT namespace, scope, id FROM given CROSS JOIN examples ON id = column1 WHERE TRUE"
    with tx.in_order():
        tx.run_given([*zip(example_ids)], f"INSERT INTO {_CHANGES} {changed}")


def note_changed_runs(tx: Transaction, executions: Sequence[tuple[str, str]]) -> None:
    """Logs the examples of runs that were rolled back or judged. Each run is a repo id and execution id."""
    with tx.in_order():
        tx.run_given(
            executions,
            f"INSERT INTO {_CHANGES} SELECT examples.namespace, scope, id FROM given "
            "CROSS JOIN runs ON runs.repo_id = column1 AND runs.execution_id = column2 "
            "CROSS JOIN examples ON examples.repo_id = runs.repo_id AND examples.sha = runs.sha WHERE TRUE",
        )


def remove(tx: Transaction, example_id: str) -> None:
    _remove(tx, "id = ?", example_id)


def remove_of_repo(tx: Transaction, repo_id: str) -> None:
    _remove(tx, "repo_id = ?", repo_id)


def displace(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """Takes the examples of these commits out of their repo and their scope."""
    for sha in commits(tx, repo_id).intersection(shas):
        for example_id in ids_of_commit(tx, repo_id, sha):
            move(tx, example_id, judgements.displaced(repo_id), sha, None)
    # One of these commits may have been the rollback of another example.
    _log(tx, f"repo_id = ? AND {ROLLED_BACK}", repo_id)


def _remove(tx: Transaction, where: str, *values: object) -> None:
    _log(tx, where, *values)
    used = tx.rows(f"SELECT DISTINCT shape_id FROM examples WHERE {where}", *values)
    removed = tx.among(f"SELECT id FROM examples WHERE {where}")
    for table in ("example_features", "example_texts", "example_outcomes", "example_records"):
        tx.run(f"DELETE FROM {table} WHERE example_id {removed}", *values)
    tx.run(f"DELETE FROM judgements WHERE name {removed} AND subject = 'example'", *values)
    tx.run(f"DELETE FROM examples WHERE {where}", *values)
    for (shape_id,) in used:
        shapes.remove_if_unused(tx, shape_id)


def _log(tx: Transaction, where: str, *values: object) -> None:
    changed = f"SELECT namespace, scope, id FROM examples WHERE {where}"
    with tx.in_order():
        tx.run(f"INSERT INTO {_CHANGES} {changed}", *values)


def candidates_among(tx: Transaction, ids: Sequence[str]) -> list[Candidate]:
    tables = f"given CROSS JOIN examples ON id = column1 {WITH_FEATURES}"
    rows = tx.rows_given([*zip(ids)], f"SELECT {_CANDIDATE} FROM {tables} WHERE namespace != ''")
    return sorted(map(Candidate._make, rows))


def ids_of_scope(tx: Transaction, namespace: str, scope: str) -> list[str]:
    sql = "SELECT id FROM examples WHERE namespace = ? AND scope = ?"
    return [example_id for (example_id,) in tx.rows(sql, namespace, scope)]


def event(actor: Grant, repo: Repo, example: Example, kind: EventType) -> Event:
    """Makes an event, without the task and question, since a repo's readers may lack the example's scope."""
    return recording.about(
        actor, repo, kind, exampleId=example.id, scope=example.scope, sha=example.sha, ok=bool(example.ok)
    )

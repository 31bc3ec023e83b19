"""An example's own text, its *method*. It is made once, and outlasts the runs that it was made of."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from artifacts_server.server.features.examples.sql.example_features import Attempt
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import Language


class Call(Struct, omit_defaults=True):
    tool: str
    args: Any = None
    returns: Any = None


class Step(Struct, omit_defaults=True):
    sha: str
    execution_id: str | None
    """Its run's id, or None once that run has expired."""
    language: Language | None
    """Its code's language, or None for a step that only made calls."""
    hidden: str | None
    """Its code without people and answers. None if the step is left out for length."""
    whole: str | None = None
    """Its code as it ran, where that differs."""
    calls: list[Call] = []

    def code(self, shows_values: bool) -> str | None:
        return (shows_values and self.whole) or self.hidden


class Mend(Struct):
    """A step that failed, and the steps that worked after it."""

    keys: list[int]
    """Digests of the kinds of its errors."""
    words: list[int]
    """Digests of the words of its error, with people hidden."""
    error: str
    """The kind of its error."""
    failed: Step
    steps: list[Step]


class Method(Struct, omit_defaults=True):
    """An example's steps, with its task and questions. Those have values hidden; its row has them whole."""

    task: str
    question: str
    earlier: list[str]
    steps: list[Step]
    sandbox: str | None = None
    gave_up: bool = False
    tags: list[str] = []
    """Digests of its runs' ids, session and labels, by which a purge finds it after they have expired."""
    attempt: Attempt | None = None
    mends: list[Mend] = []

    def with_steps(self, change: Callable[[Step], Step | None]) -> "Method":
        """Applies `change` to each step, also in the mends. A step for which it gives None is left out."""
        mends = [
            replace(mend, failed=failed, steps=steps)
            for mend in self.mends
            if (failed := change(mend.failed)) and (steps := [*filter(None, map(change, mend.steps))])
        ]
        return replace(self, steps=[*filter(None, map(change, self.steps))], mends=mends)

    def edited(self, edit: Callable[[str], str], execution_id: Callable[[str], str] = str) -> "Method":
        """Applies `edit` to each text that users wrote."""
        edited = self.with_steps(
            lambda step: replace(
                step,
                execution_id=step.execution_id and execution_id(step.execution_id),
                hidden=step.hidden and edit(step.hidden),
                whole=step.whole and edit(step.whole),
                calls=[Call(*_edited([each.tool, each.args, each.returns], edit)) for each in step.calls],
            )
        )
        mends = [replace(each, error=edit(each.error)) for each in edited.mends]
        sandbox = self.sandbox and edit(self.sandbox)
        task, question, *earlier = map(edit, [self.task, self.question, *self.earlier])
        return replace(edited, task=task, question=question, earlier=earlier, mends=mends, sandbox=sandbox)

    def texts(self) -> list[str]:
        found: list[str] = []

        def note(text: str) -> str:
            found.append(text)
            return text

        self.edited(note, note)
        return found


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {edit(key): _edited(each, edit) for key, each in value.items()}
    if isinstance(value, list):
        return [_edited(each, edit) for each in value]
    return edit(value) if isinstance(value, str) else value


def tag(kind: Literal["run", "session", "label"], value: str) -> str:
    """Makes one of the digests in `Method.tags`."""
    return hashlib.sha256(f"{kind} {value}".encode(errors="replace")).hexdigest()[:16]


def of_examples(tx: Transaction, example_ids: Iterable[str]) -> dict[str, Method]:
    sql = "SELECT example_id, method FROM given CROSS JOIN example_texts ON example_id = column1 WHERE TRUE"
    return _decoded(tx.rows_given([*zip(example_ids)], sql))


def of_repo(tx: Transaction, repo_id: str) -> dict[str, Method]:
    sql = "SELECT id, method FROM examples CROSS JOIN example_texts ON example_id = id WHERE repo_id = ?"
    return _decoded(tx.rows(sql, repo_id))


def _decoded(rows: Iterable[tuple[str, str]]) -> dict[str, Method]:
    return {example_id: msgspec.json.decode(method, type=Method) for example_id, method in rows}


def save(tx: Transaction, methods: Mapping[str, Method]) -> None:
    rows = [(example_id, msgspec.json.encode(each).decode()) for example_id, each in methods.items()]
    tx.insert_all("example_texts", rows, "ON CONFLICT (example_id) DO UPDATE SET method = excluded.method")

"""What becomes of examples when their runs are removed by age."""

from collections.abc import Sequence

from msgspec.structs import replace

from artifacts_server.server.features.examples import moving
from artifacts_server.server.features.examples.recall import questions
from artifacts_server.server.features.examples.sql import (
    example_features,
    example_scopes,
    example_texts,
    examples,
)
from artifacts_server.server.features.examples.sql.example_texts import Method, Step
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.runs.sql import run_sessions, runs
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Outdated


def outlast(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """Lets the examples of these commits stand without their runs, which must still have their rows."""
    _follow_repeats(tx, repo_id, shas)
    drop_failed_steps(tx, repo_id, shas)
    found = [each for each in examples.of_commits(tx, repo_id, shas) if not each.expired_as]
    stored = example_texts.of_examples(tx, [each.id for each in found])
    for example in found:
        if not (method := stored.get(example.id)):
            raise Outdated("one of its runs has been offered meanwhile")
        example = example._replace(
            execution_id=None,
            expired_as="rolled_back" if example.rolled_back else example.verdict or "unjudged",
        )
        if not example_scopes.get(tx, example.namespace, example.scope).shows_values:
            example, method = _without_values(tx, example, method)
        examples.update(tx, example)
        gone = [
            replace(step, execution_id=None) if step.sha == example.sha else step for step in method.steps
        ]
        example_texts.save(tx, {example.id: replace(method, steps=gone)})
    examples.note_changes(tx, [each.id for each in found])


def _follow_repeats(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """Moves an example to another commit of its run, if one stays, so that later verdicts still reach it."""
    staying = {old: new for old, new in runs.repeats_of(tx, repo_id, shas) if new not in shas}

    def moved_step(step: Step) -> Step:
        return replace(step, sha=staying.get(step.sha, step.sha))

    for example in examples.of_commits(tx, repo_id, [*staying]):
        moving.move(tx, example, repo_id, staying[example.sha], example.execution_id, moved_step)


def _without_values(tx: Transaction, example: Example, method: Method) -> tuple[Example, Method]:
    """Deletes what was hidden, since nobody's data may outlast its run."""
    own = next((step.hidden for step in method.steps if step.sha == example.sha), None)
    hidden = example._replace(
        task=method.task, question=method.question, earlier=method.earlier, code=own or ""
    )
    if hidden.texts != example.texts:
        examples.reshape(tx, example, questions.read(hidden.question, hidden.earlier).shape)
        example_features.forget(tx, example.id)
    return hidden, method.with_steps(lambda step: replace(step, whole=None))


def drop_failed_steps(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """Takes failed steps out of their sessions' examples for good, before the rows that say so are gone."""
    leaving = [(repo_id, execution_id) for execution_id, _ in runs.executions_of_commits(tx, repo_id, shas)]
    failed = runs.failed_among(tx, leaving)
    sessions = run_sessions.of_executions(tx, failed)
    found = examples.of_commits(tx, repo_id, [step.sha for _, listed in sessions for step in listed])
    stored = example_texts.of_examples(tx, [each.id for each in found])
    for example in found:
        if method := stored.get(example.id):
            kept = [
                step
                for step in method.steps
                if step.sha == example.sha or (repo_id, step.execution_id) not in failed
            ]
            mends = [
                mend
                for mend in method.mends
                if all((repo_id, step.execution_id) not in failed for step in mend.steps)
            ]
            example_texts.save(tx, {example.id: replace(method, steps=kept, mends=mends)})

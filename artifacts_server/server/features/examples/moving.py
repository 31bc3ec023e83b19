"""Moving an example to another commit of its run, in the same repo or in another."""

from collections.abc import Callable

from artifacts_server.server.features.examples.sql import example_texts, examples
from artifacts_server.server.features.examples.sql.example_texts import Step
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.runs.sql import lineage
from artifacts_server.server.kernel.catalog.transaction import Transaction


def move(
    tx: Transaction,
    example: Example,
    repo_id: str,
    sha: str,
    execution_id: str | None,
    moved_step: Callable[[Step], Step | None],
) -> None:
    """Moves an example with its lineage and its steps, unless that commit has the same example already."""
    if examples.find(tx, repo_id, sha, example.scope, example.task, example.question):
        return
    examples.move(tx, example.id, repo_id, sha, execution_id)
    lineage.follow_example(tx, example.repo_id, example.sha, repo_id, sha)
    for method in example_texts.of_examples(tx, [example.id]).values():
        example_texts.save(tx, {example.id: method.with_steps(moved_step)})

"""Making what is stored of an example after its offer: its method, its features and its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from artifacts_server.server.features.examples import methods, tools
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.recall import programs, questions
from artifacts_server.server.features.examples.sql import example_features, example_texts, examples, shapes
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.example_texts import Method
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.examples.sql.shapes import Shape
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.transaction import Transaction


class Prepared(NamedTuple):
    example: Example
    generation: int
    """Its repo's generation. A purge or retention raises that, and may have changed the example."""
    method: Method
    features: Features
    shape: str
    stored_shape: Shape
    shown: Example | None

    @property
    def keeps_shape(self) -> bool:
        return self.shape == self.stored_shape.text


def make(tx: Transaction, maker: Methods, example_ids: Sequence[str], with_shown: bool) -> list[Prepared]:
    """Prepares those of the examples that wait."""
    found = examples.by_ids(tx, example_features.waiting_among(tx, example_ids))
    made, stored_shapes = maker.get_or_make(tx, found), shapes.by_ids(tx, {each.shape_id for each in found})
    generations = {repo.id: repo.generation for repo in repos.by_ids(tx, {each.repo_id for each in found})}
    shown = {each.id: each for each in methods.with_methods(tx, found, made)} if with_shown else {}
    prepared = []
    for example in found:
        method, asked = made[example.id], questions.read(example.question, example.earlier)
        code, language = methods.joined(method.steps, example, True)
        needed = tools.needed(code, language, (call for step in method.steps for call in step.calls))
        whole = asked.features._replace(
            program=programs.signature(code, language, example.question),
            tools="\n".join(needed),
            attempt=method.attempt and msgspec.msgpack.encode(method.attempt),
        )
        prepared.append(
            Prepared(
                example=example,
                generation=generations[example.repo_id],
                method=method,
                features=whole,
                shape=asked.shape,
                stored_shape=stored_shapes[example.shape_id],
                shown=shown.get(example.id),
            )
        )
    return prepared


def save(tx: Transaction, made: Sequence[Prepared]) -> None:
    """Stores prepared examples. One that has moved or changed since it was read is left waiting."""
    tx.lock(*(each.example.id for each in made))
    places = examples.places(tx, example_features.waiting_among(tx, [each.example.id for each in made]))
    made = [
        each
        for each in made
        if places.get(each.example.id) == (each.example.repo_id, each.generation, each.example.expired_as)
    ]
    example_texts.save(tx, {each.example.id: each.method for each in made})
    example_features.save(tx, {each.example.id: each.features for each in made})
    examples.note_giving_up(tx, [each.example.id for each in made if each.method.gave_up])
    for each in made:
        if not each.keeps_shape:
            examples.reshape(tx, each.example, each.shape)
    examples.note_changes(tx, [each.example.id for each in made])

"""Making what a search compares.

A new example comes with its features. An older one gets them here, as does one with several steps.
"""

import asyncio
import zlib
from collections.abc import Set
from functools import partial

import numpy as np

from artifacts_server.common.concurrency import logged_failure
from artifacts_server.core.upkeep.load import Load
from artifacts_server.memory.examples import masking, programs
from artifacts_server.memory.examples.masking import Masked
from artifacts_server.memory.examples.overlap import TERM
from artifacts_server.memory.examples.solutions import Solutions
from artifacts_server.storage.catalog import example_features, examples
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.example_features import Features
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.runs import Language

EXAMPLES_AT_ONCE = 100
BUSY_SECONDS = 1
IDLE_SECONDS = 10


def of_question(question: Masked) -> Features:
    return Features(_hashed(masking.terms(question.shape)), _hashed(question.literals), b"")


def of_example(question: str, masked: Masked, code: str, language: Language) -> Features:
    return of_question(masked)._replace(program=programs.signature(code, language, question))


def _hashed(terms: Set[str]) -> bytes:
    return bytes(np.array(sorted({zlib.crc32(term.encode(errors="replace")) for term in terms}), TERM))


class FeatureBackfill:
    def __init__(self, catalog: Catalog, solutions: Solutions, load: Load) -> None:
        self._catalog, self._solutions, self._load = catalog, solutions, load

    async def run(self) -> None:
        while True:
            with logged_failure("reading the programs of examples"):
                while made := await self._catalog.read(self._make_some):
                    await self._catalog.write_frequent(partial(_save, made=made))
                    await asyncio.sleep(BUSY_SECONDS if self._load.is_busy else 0)
            await asyncio.sleep(IDLE_SECONDS)

    def _make_some(self, tx: Transaction) -> list[tuple[str, str, Features]]:
        waiting = (examples.get(tx, each) for each in example_features.waiting(tx, EXAMPLES_AT_ONCE))
        return [
            (
                each.id,
                each.sha,
                of_example(each.question, masking.mask(each.question), each.code, each.language),
            )
            for each in self._solutions.of(tx, [*filter(None, waiting)])
        ]


def _save(tx: Transaction, made: list[tuple[str, str, Features]]) -> None:
    example_features.save(tx, made)
    examples.note_changes(tx, [example_id for example_id, _, _ in made])

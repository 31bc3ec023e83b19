"""The child process that holds the scopes in memory, and prepares, ranks and shows their examples.

It reads the catalog itself, so a step sees every write that was acknowledged before it.
"""

import gc
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from artifacts_server.common import serving
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples import mends, prepared, tools
from artifacts_server.server.features.examples.confidence import picking
from artifacts_server.server.features.examples.confidence.evidence import Assessed, ScopeEvidence
from artifacts_server.server.features.examples.confidence.summaries import with_evidence
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.prepared import Prepared
from artifacts_server.server.features.examples.recall import after_errors, ranking
from artifacts_server.server.features.examples.recall.neighbours import STORED_AS, Vector
from artifacts_server.server.features.examples.recall.ranking import Ranking
from artifacts_server.server.features.examples.recall.recall import (
    Found,
    FromIndex,
    NotEmbedded,
    Ranked,
    Search,
)
from artifacts_server.server.features.examples.recall.scope_cache import Key, ScopeCache
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.sql import example_evidence, examples, shapes
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.examples import WITHDRAWN, Candidate, Example
from artifacts_server.server.kernel import children
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.child_reads import open_reads
from artifacts_server.wire.examples import Calibration, SearchExamples

MOST_LEFT_OUT = 500
"""With more examples than this lacking a vector, loading stops until they are embedded."""


class Scopes:
    def __init__(self, settings: Settings, admin_token: str, model: str, model_name: str) -> None:
        self._settings, self._model, self._model_name = settings, model, model_name
        self._reads = open_reads(settings)
        self._methods = Methods(self._reads.packs, Redactor(settings, admin_token))
        self._indexes = ScopeCache(self._reads, ScopeIndex, self._take_in)
        self._evidence = ScopeCache(self._reads, ScopeEvidence, _take_in_facts)
        self._locks: WeakValueDictionary[Key, Any] = WeakValueDictionary()
        self._making_lock = threading.Lock()

    def load(self, key: Key) -> None:
        with self._indexed(key):
            pass

    def prepare(self, example_ids: Sequence[str], with_shown: bool) -> list[Prepared]:
        return self._reads.read(lambda tx: prepared.make(tx, self._methods, example_ids, with_shown))

    def show(self, example_ids: Sequence[str], with_confidence: bool) -> list[Example]:
        found = self._reads.read(lambda tx: self._methods.shown(tx, examples.by_ids(tx, example_ids)))
        if not with_confidence:
            return found
        assessed: dict[str, Assessed] = {}
        for key, of_scope in groupby(sorted(found, key=_key), _key):
            ids = [each.id for each in of_scope]
            assessed.update(zip(ids, self.assess(key, ids), strict=True))
        return [with_evidence(each, assessed[each.id]) for each in found]

    def rank(self, key: Key, search: Search) -> FromIndex[Ranked]:
        with self._indexed(key, search.began) as (index, evidence, left_out):
            return FromIndex(self._ranked(index, evidence, search), left_out)

    def rank_among(
        self, key: Key, search: Search, candidates: Sequence[Candidate], vectors: Vector
    ) -> Ranked:
        """Ranks in an index of its own. A candidate's `shape_id` is its row of `vectors`."""
        index = ScopeIndex()
        index.update(candidates, range(len(vectors)), vectors)
        index.settle()
        with self._assessed(key) as evidence:
            return self._ranked(index, evidence, search)

    def after_error(self, key: Key, grant: Grant, request: SearchExamples) -> list[Found]:
        error = mends.read_error(request.error or "")

        def read(tx: Transaction) -> list[Found]:
            credentials.confirmed(tx, grant)
            return after_errors.best(tx, confidences, error, request)

        with self._assessed(key) as evidence:
            confidences = evidence.got_past(error.key, after_errors.CANDIDATES)
            found = self._reads.read(read)
            assessed = evidence.assess([each.example.id for each in found])
        return [
            Found(with_evidence(example, own), score)
            for (example, score), own in zip(found, assessed, strict=True)
        ]

    def closest_in_wording(self, key: Key, asked: Features, request: SearchExamples) -> FromIndex[list[str]]:
        with self._indexed(key) as (index, _, left_out):
            return FromIndex(ranking.closest_in_wording(index, asked, request), left_out)

    def pick(self, key: Key, waiting: Sequence[str], limit: int) -> FromIndex[list[picking.Pick]]:
        """Picks examples for review. Its long part holds up none of the scope's searches."""
        with self._indexed(key) as (index, evidence, left_out):
            confidences = dict(zip(waiting, evidence.confidences(waiting).tolist(), strict=True))
            compared = picking.compare_shapes(index, confidences)
        return FromIndex(picking.picks(compared, confidences, limit), left_out)

    def assess(self, key: Key, example_ids: Sequence[str]) -> list[Assessed]:
        with self._assessed(key) as evidence:
            return evidence.assess(example_ids)

    def calibrate(self, key: Key) -> Calibration | None:
        with self._assessed(key) as evidence:
            return evidence.calibration()

    def _ranked(self, index: ScopeIndex, evidence: ScopeEvidence, search: Search) -> Ranked:
        grant, request, asked, vector, _ = search
        self._require_same_size(index.vectors.dimensions or len(vector), len(vector))
        unrelated = self._settings.embedding_unrelated_cosine
        ranked = Ranking(index, asked, vector, unrelated).best(request, evidence.confidences)
        scores = {each: score for each, score in ranked if score >= (request.min_score or 0)}

        def read(tx: Transaction) -> list[Example]:
            credentials.confirmed(tx, grant)  # The namespace may have changed hands while the model loaded.
            return self._methods.shown(tx, examples.by_ids(tx, [*scores]))

        shown, waiting = self._reads.read(read), index.unprepared(scores)
        assessed = dict(zip(scores, evidence.assess([*scores]), strict=True))
        fitting = [
            each for each in shown if each.is_offered and (each.id not in waiting or _fits(each, request))
        ]
        found = [Found(with_evidence(each, assessed[each.id]), scores[each.id]) for each in fitting]
        return Ranked(found, waiting, is_whole=len(found) == len(scores))

    def _lock(self, key: Key) -> Any:
        with self._making_lock:
            return self._locks.setdefault(key, threading.Lock())

    @contextmanager
    def _assessed(self, key: Key) -> Iterator[ScopeEvidence]:
        with self._lock(key):
            evidence = self._evidence.current(key).contents
            evidence.keep_fitted()
            yield evidence

    @contextmanager
    def _indexed(
        self, key: Key, as_of: float = math.inf
    ) -> Iterator[tuple[ScopeIndex, ScopeEvidence, list[str]]]:
        with self._lock(key):
            index = self._indexes.current(key, as_of)
            # An example that the index knows as prepared must have its evidence too.
            evidence = self._evidence.current(key, index.read_at)
            evidence.contents.keep_fitted()
            if index.contents.vectors.count >= self._settings.graph_after_shapes:
                index.contents.vectors.keep_graph()
            yield index.contents, evidence.contents, index.left_out

    def _take_in(self, tx: Transaction, index: ScopeIndex, example_ids: Sequence[str]) -> list[str]:
        found = examples.candidates_among(tx, example_ids)
        lacking = index.shapes_lacking(found)
        stored = shapes.vectors(tx, sorted(lacking))
        vectors = {shape_id: vector for shape_id, model, vector in stored if model == self._model and vector}
        lacking -= vectors.keys()
        left_out = [each.id for each in found if each.shape_id in lacking and each.standing != WITHDRAWN]
        if len(left_out) > MOST_LEFT_OUT:
            raise NotEmbedded("the scope has yet to be embedded")
        sizes = [len(vector) // STORED_AS.itemsize for vector in vectors.values()]
        dimensions = index.vectors.dimensions or next(iter(sizes), 1)
        for size in set(sizes):
            self._require_same_size(dimensions, size)
        index.update(
            [each for each in found if each.shape_id not in lacking],
            [*vectors],
            np.frombuffer(b"".join(vectors.values()), STORED_AS).reshape(-1, dimensions),
        )
        return left_out

    def _require_same_size(self, stored: int, now: int) -> None:
        if stored != now:
            raise Unavailable(
                f"the model {self._model_name} now gives {now} dimensions, but gave {stored} before. "
                "Give it another name in ARTIFACTS_EMBEDDING_MODEL, so that the examples are embedded again"
            )


def _key(example: Example) -> Key:
    return example.namespace.lower(), example.scope


def _fits(example: Example, request: SearchExamples) -> bool:
    """Says whether an example needs only tools that the asker has."""
    needed = tools.needed(example.code, example.language, example.calls)
    return request.tools is None or tools.Toolbox(request.tools).has_all(needed)


def _take_in_facts(tx: Transaction, evidence: ScopeEvidence, example_ids: Sequence[str]) -> list[str]:
    evidence.update(example_evidence.facts(tx, example_ids))
    return []


if __name__ == "__main__":
    serving.return_freed_memory()
    threadpool_limits(1, "blas")  # Its threads would fight the server for the cores.
    sys.setswitchinterval(serving.SWITCH_SECONDS)
    gc.freeze()
    children.serve(Scopes)

"""One scope's evidence in memory, from which its examples' confidence is worked out after each change."""

from bisect import bisect, insort
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from artifacts_server.server.features.examples.confidence import model
from artifacts_server.server.features.examples.confidence.attempts import digest
from artifacts_server.server.features.examples.confidence.signals import Attempts, Floats
from artifacts_server.server.features.examples.recall.arrays import Column, Numbers
from artifacts_server.server.features.examples.recall.scope_cache import ScopeCache
from artifacts_server.server.features.examples.sql import example_evidence
from artifacts_server.server.features.examples.sql.example_evidence import Facts
from artifacts_server.server.features.examples.sql.example_features import Attempt, Origin
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.examples.sql.outcomes import WHOLE_SHARE
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.examples import Calibration, CalibrationBand, Evidence

UNKNOWN = 0.5
BANDS = 5

_UNPREPARED = Attempt(0, 0, 0, 0, 0, 0, (0, 0, 0), 0)
_SIGNS = {"right": 1, "wrong": -1, None: 0}
_NUMBERS = (
    "question run witness author program tools answer result calls trouble origin is_sound verdict judged_by "
    "credit blame shape"
).split()


class Assessment:
    """The confidence in each example of a scope at one moment."""

    def __init__(self, slots: dict[str, int], positions: np.ndarray[Any, Any], attempts: Attempts) -> None:
        self._slots, self._positions, self._attempts = slots, positions, attempts
        self._estimate = model.estimate(attempts)
        # Rounding keeps the order of a sum from telling two nodes apart.
        unjudged = self._estimate.predicted.round(3)
        self._confidence = np.where(attempts.verdict == 0, unjudged, attempts.verdict > 0)

    def _position(self, example_id: str) -> int:
        slot = self._slots.get(example_id, len(self._positions))
        return int(self._positions[slot]) if slot < len(self._positions) else -1

    def confidences(self, example_ids: Iterable[str]) -> Numbers:
        positions = np.array([*map(self._position, example_ids)], np.intp)
        found = np.full(len(positions), UNKNOWN, np.float32)
        found[positions >= 0] = self._confidence[positions[positions >= 0]]
        return found

    def assessed(self, example: Example) -> Example:
        """Fills in an example's confidence and the evidence for it."""
        if (at := self._position(example.id)) < 0:
            return _with_evidence(example, UNKNOWN, Evidence())
        attempts, (_, agreement, (right, wrong)) = self._attempts, self._estimate
        said = attempts.opinions[attempts.opinions[:, 0] == at, 2]
        is_copy = bool(attempts.origin[at] == Origin.COPIED)
        evidence = Evidence(
            agreeing=0 if is_copy else int(agreement.same_outcome[at] + 0.5),
            disagreeing=int(np.ceil(agreement.other_outcome[at] - 0.5)),
            program_right=round(right[at]),
            program_wrong=round(wrong[at]),
            judges_right=int((said > 0).sum()),
            judges_wrong=int((said < 0).sum()),
            trouble=int(attempts.trouble[at]),
            is_copy=is_copy,
        )
        return _with_evidence(example, float(self._confidence[at]), evidence)

    def calibration(self) -> Calibration | None:
        """Compares the verdicts with the confidence that each example would have without its own."""
        is_judged = self._attempts.verdict != 0
        predicted, is_right = self._estimate.predicted[is_judged], self._attempts.verdict[is_judged] > 0
        if not len(predicted):
            return None
        band = (predicted * BANDS).astype(int)
        return Calibration(
            judged=len(predicted),
            brier=_mean((predicted - is_right) ** 2),
            baseline_brier=_mean((is_right.mean() - is_right) ** 2),
            bands=[
                CalibrationBand(
                    examples=int((band == each).sum()),
                    confidence=_mean(predicted[band == each]),
                    right=_mean(is_right[band == each] * 1.0),
                )
                for each in np.unique(band)
            ],
        )


def _with_evidence(example: Example, confidence: float, evidence: Evidence) -> Example:
    counted = {
        "independent attempts that agree": evidence.agreeing,
        "independent attempts that disagree": evidence.disagreeing,
        "runs of this program judged right": evidence.program_right,
        "runs of this program judged wrong": evidence.program_wrong,
        "automatic judges for it": evidence.judges_right,
        "automatic judges against it": evidence.judges_wrong,
        "right sessions that were shown it": example.record.times_right,
        "wrong sessions that were shown it": example.record.times_wrong,
        "steps that failed, were repeated or found nothing": evidence.trouble,
    }
    parts = [f"{words}: {count}" for words, count in counted.items() if count]
    parts += ["it copies another example"] * evidence.is_copy
    summary = f"It is an estimated {confidence:.0%} likely to be right"
    summary += f" ({'; '.join(parts)})." if parts else ", with no direct evidence."
    if confidence in (0, 1):
        summary = f"It was judged {'right' if confidence else 'wrong'}."
    return example._replace(confidence=confidence, evidence=evidence.model_copy(update={"summary": summary}))


def _mean(values: Floats) -> float:
    return round(float(values.mean()), 3)


class ScopeEvidence:
    """An example keeps its slot for as long as this lives, so that older assessments stay true."""

    def __init__(self) -> None:
        self.seen_change = 0
        self._slots: dict[str, int] = {}
        self._numbers, self._is_present = Column(np.int64), Column(np.bool_)
        self._sorted_ids: list[str] = []
        self._oldest_first = np.zeros(0, np.intp)
        self._sources: dict[int, str] = {}
        self._opinions: dict[int, list[tuple[int, int, int]]] = {}
        self.settle()

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def wasted_slots(self) -> int:
        return int(np.count_nonzero(~self._is_present.rows))

    def withdraw(self, example_ids: Iterable[str]) -> None:
        self._is_present.rows[[self._slots[each] for each in example_ids if each in self._slots]] = False

    def withdraw_all(self) -> None:
        self._is_present.rows[:] = False

    def update(self, found: Sequence[Facts]) -> None:
        new = sorted(each.id for each in found if each.id not in self._slots)
        places = [bisect(self._sorted_ids, each) for each in new]
        self._oldest_first = np.insert(self._oldest_first, places, np.arange(len(self), len(self) + len(new)))
        for example_id in new:
            insort(self._sorted_ids, example_id)
        self._numbers.extend(np.zeros((len(new), len(_NUMBERS))))
        self._is_present.extend(np.zeros(len(new)))
        self._slots.update({each: slot for slot, each in enumerate(new, len(self))})
        for facts in found:
            slot, attempt = self._slots[facts.id], facts.attempt or _UNPREPARED
            self._is_present.rows[slot] = True
            self._numbers.rows[slot] = (
                *attempt[:6],
                *attempt.outcomes,
                attempt.trouble,
                attempt.origin,
                facts.is_sound,
                _SIGNS[facts.verdict],
                digest(facts.judged_by or ""),
                facts.credit,
                facts.blame,
                facts.shape_id,
            )
            self._opinions.pop(slot, None)
            if facts.opinions:
                self._opinions[slot] = [(slot, digest(judge), _SIGNS[said]) for judge, said in facts.opinions]
            if attempt.source:
                self._sources[slot] = attempt.source

    def settle(self) -> None:
        """Ends a series of changes, and fits the model anew."""
        slots = self._oldest_first[self._is_present.rows[self._oldest_first]]
        # The last entry is for an example that has no slot.
        positions, sources = np.full((2, len(self) + 1), -1, np.intp)
        positions[slots] = np.arange(len(slots))
        sources[[*self._sources]] = [self._slots.get(each, -1) for each in self._sources.values()]
        opinions = np.array([row for rows in self._opinions.values() for row in rows], np.int64).reshape(
            -1, 3
        )
        opinions[:, 0] = positions[opinions[:, 0]]
        table = np.ascontiguousarray(self._numbers.rows.reshape(-1, len(_NUMBERS))[slots].T)
        columns: dict[str, Any] = dict(zip(_NUMBERS, table, strict=True))
        columns |= {
            "outcomes": np.column_stack([columns.pop(name) for name in ("answer", "result", "calls")]),
            "is_sound": columns["is_sound"] > 0,
            "credit": columns["credit"] / WHOLE_SHARE,
            "blame": columns["blame"] / WHOLE_SHARE,
        }
        attempts = Attempts(
            **{name: columns[name] for name in Attempts._fields if name in columns},
            source=positions[sources[slots]],
            opinions=opinions[opinions[:, 0] >= 0],
        )
        self.assessment = Assessment(self._slots, positions[:-1], attempts)


class Confidences:
    """The assessments of the scopes in use. They need no embedding model."""

    def __init__(self, catalog: Catalog) -> None:
        self._scopes = ScopeCache(catalog, ScopeEvidence, _take_in)

    async def of_scope(self, namespace: str, scope: str) -> Assessment:
        return await self._scopes.use((namespace.lower(), scope), lambda evidence: evidence.assessment)

    async def assessed(self, found: Sequence[Example]) -> list[Example]:
        scopes = {key: await self.of_scope(*key) for key in {(each.namespace, each.scope) for each in found}}
        return [scopes[each.namespace, each.scope].assessed(each) for each in found]


def _take_in(tx: Transaction, evidence: ScopeEvidence, example_ids: Sequence[str]) -> None:
    evidence.update(example_evidence.facts(tx, example_ids))

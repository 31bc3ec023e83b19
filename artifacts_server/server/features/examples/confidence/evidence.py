"""One scope's evidence in memory, and its examples' confidence.

A small scope is fitted anew after each change. In a large one, a change at once revises the attempts at the
same question and the runs of the same program, and a thread fits the whole soon after.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from artifacts_server.server.features.examples.confidence import model
from artifacts_server.server.features.examples.confidence.attempts import digest
from artifacts_server.server.features.examples.confidence.model import COUNTS, PRIOR, Estimate
from artifacts_server.server.features.examples.confidence.signals import Attempts, Floats
from artifacts_server.server.features.examples.recall.arrays import Column, Numbers, Rows, highest
from artifacts_server.server.features.examples.sql.example_evidence import Facts
from artifacts_server.server.features.examples.sql.example_features import Attempt, Origin
from artifacts_server.server.features.examples.sql.outcomes import WHOLE_SHARE
from artifacts_server.wire.examples import Calibration, CalibrationBand

UNKNOWN = 0.5
BANDS = 5
FEW_ATTEMPTS = 2000
"""Up to this many attempts are fitted or revised while a search waits."""
REVISED_SHARE = 0.05
"""A large scope is fitted at once if more than this share of it has changed together."""
FITTING_SHARE = 0.03
"""The share of time that goes to fitting a large scope that keeps changing."""

_UNPREPARED = Attempt(0, 0, 0, 0, 0, 0, (0, 0, 0), 0)
_SIGNS = {"right": 1, "wrong": -1, None: 0}
_FITTING = ThreadPoolExecutor(1, "fitting")


class Assessed(NamedTuple):
    """An example's confidence, with the counts of `wire.examples.Evidence`."""

    confidence: float
    agreeing: int = 0
    disagreeing: int = 0
    program_right: int = 0
    program_wrong: int = 0
    judges_right: int = 0
    judges_wrong: int = 0
    trouble: int = 0
    is_copy: bool = False


class _Row(NamedTuple):
    """One example's numbers, under the names of `Attempts`."""

    question: int
    run: int
    witness: int
    author: int
    program: int
    tools: int
    answer: int
    result: int
    calls: int
    trouble: int
    origin: int
    is_sound: int
    verdict: int
    judged_by: int
    credit: int
    blame: int
    shape: int


class _Fitted(NamedTuple):
    slots: Rows
    estimate: Estimate
    seconds: float


class ScopeEvidence:
    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        # These have an entry for each slot.
        self._numbers = {name: Column(np.int64) for name in _Row._fields}
        self._is_present, self._sources = Column(np.bool_), Column(np.intp)
        self._signals, self._counts = Column(np.float32), Column(np.float32)

        self._source_ids: dict[int, str] = {}
        """The sources of copies that have not been found among the slots."""
        self._opinions: dict[int, list[tuple[int, int, int]]] = {}
        self._got_past: defaultdict[int, set[str]] = defaultdict(set)
        """For each kind of error, the examples that have ever got past it."""
        self._weights: Floats = np.zeros(len(PRIOR))
        self._changed: dict[int, _Row | None] = {}
        """The slots that have changed since `settle`, each with its numbers before. A new one had none."""
        self._unfitted: dict[int, _Row | None] = {}
        """The same, since the latest fit began."""
        self._fitting: Future[_Fitted] | None = None
        self._rested_at = 0.0

    def __len__(self) -> int:
        return len(self._slots)

    # Reading.

    def confidences(self, example_ids: Iterable[str]) -> Numbers:
        return self._confidences(self._present_slots(example_ids)).astype(np.float32)

    def assess(self, example_ids: Sequence[str]) -> list[Assessed]:
        slots = self._present_slots(example_ids)
        return [*map(self._assessed, slots.tolist(), self._confidences(slots).tolist())]

    def got_past(self, error: int, limit: int) -> dict[str, float]:
        """Finds the likeliest examples that got past a kind of error, with their confidences."""
        ids = sorted(self._got_past.get(error, ()), reverse=True)
        slots = self._present_slots(ids)
        confidences = np.where(slots < 0, 0, self._confidences(slots)).astype(np.float32)
        return {
            ids[each]: float(confidences[each]) for each in highest(confidences, limit) if confidences[each]
        }

    def calibration(self) -> Calibration | None:
        """Compares the verdicts with the confidence that each example would have without its own."""
        verdicts = self._numbers["verdict"].rows
        if not len(judged := np.flatnonzero(verdicts * self._is_present.rows)):
            return None
        predicted, is_right = self._predicted(judged), verdicts[judged] > 0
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

    def _present_slots(self, example_ids: Iterable[str]) -> Rows:
        """Gives each example's slot, or -1 if it is not in the scope."""
        slots = np.array([self._slots.get(each, -1) for each in example_ids], np.intp)
        return np.where(self._is_present.rows[slots], slots, -1) if len(self) else slots

    def _predicted(self, slots: Rows) -> Floats:
        return model.chance(self._signals.rows[slots] @ self._weights)

    def _confidences(self, slots: Rows) -> Floats:
        if not len(self):
            return np.full(len(slots), UNKNOWN)
        verdicts = self._numbers["verdict"].rows[slots]
        # Rounding keeps the order of a sum from telling two nodes apart.
        found = np.where(verdicts == 0, self._predicted(slots).round(3), verdicts > 0)
        return np.where(slots < 0, UNKNOWN, found)

    def _assessed(self, slot: int, confidence: float) -> Assessed:
        if slot < 0:
            return Assessed(confidence)
        counts = dict(zip(COUNTS, self._counts.rows[slot].tolist(), strict=True))
        said = [sign for _, _, sign in self._opinions.get(slot, ())]
        is_copy = bool(self._numbers["origin"].rows[slot] == Origin.COPIED)
        return Assessed(
            confidence,
            agreeing=0 if is_copy else int(counts["same_outcome"] + 0.5),
            disagreeing=int(np.ceil(counts["other_outcome"] - 0.5)),
            program_right=round(counts["program_right"]),
            program_wrong=round(counts["program_wrong"]),
            judges_right=said.count(1),
            judges_wrong=said.count(-1),
            trouble=int(self._numbers["trouble"].rows[slot]),
            is_copy=is_copy,
        )

    # Following the scope.

    @property
    def wasted_slots(self) -> int:
        return len(self) - int(np.count_nonzero(self._is_present.rows))

    def withdraw(self, example_ids: Iterable[str]) -> None:
        slots = [self._slots[each] for each in example_ids if each in self._slots]
        self._note_changes(slots)
        self._is_present.rows[slots] = False

    def withdraw_all(self) -> None:
        self._changed = dict.fromkeys(range(len(self)))
        self._is_present.rows[:] = False

    def _note_changes(self, slots: Sequence[int]) -> None:
        before = zip(*(column.rows[slots].tolist() for column in self._numbers.values()), strict=True)
        for slot, numbers in zip(slots, before, strict=True):
            self._changed.setdefault(slot, _Row._make(numbers) if self._is_present.rows[slot] else None)

    def update(self, found: Sequence[Facts]) -> None:
        if new := [each.id for each in found if each.id not in self._slots]:
            self._changed |= dict.fromkeys(range(len(self), len(self) + len(new)))
            self._slots.update({each: slot for slot, each in enumerate(new, len(self))})
            for column in self._numbers.values():
                column.extend(np.zeros(len(new)))
            self._is_present.extend(np.zeros(len(new)))
            self._sources.extend(np.zeros(len(new)))
            self._signals.extend(np.zeros((len(new), len(PRIOR))))
            self._counts.extend(np.zeros((len(new), len(COUNTS))))
        slots = np.array([self._slots[each.id] for each in found], np.intp)
        self._is_present.rows[slots], self._sources.rows[slots] = True, -1
        for column, values in zip(self._numbers.values(), zip(*map(_row, found), strict=True), strict=False):
            column.rows[slots] = values
        for slot, facts in zip(slots.tolist(), found, strict=True):
            for error in facts.attempt.errors if facts.attempt else ():
                self._got_past[error].add(facts.id)
            self._opinions.pop(slot, None)
            if facts.opinions:
                self._opinions[slot] = [(slot, digest(judge), _SIGNS[said]) for judge, said in facts.opinions]
            if source := facts.attempt and facts.attempt.source:
                self._sources.rows[slot] = self._slots.get(source, -1)
                if source not in self._slots:
                    self._source_ids[slot] = source

    def settle(self) -> None:
        """Ends a series of changes, and brings the confidences up to date."""
        changed, self._changed = self._changed, {}
        if len(self) <= FEW_ATTEMPTS or len(changed) > REVISED_SHARE * len(self):
            self._fitting, self._unfitted = None, {}
            self._adopt(_fit(*self._all_attempts()))
        else:
            self._unfitted = changed | self._unfitted
            self._revise(changed)

    def keep_fitted(self) -> None:
        """Takes over a fit that has ended in the background, or begins one that is due."""
        if self._fitting and self._fitting.done():
            fitting, self._fitting = self._fitting, None
            self._adopt(fitting.result())
            self._revise(self._unfitted)
        if self._unfitted and not self._fitting and time.monotonic() >= self._rested_at:
            self._fitting, self._unfitted = _FITTING.submit(_fit, *self._all_attempts()), {}

    def _adopt(self, fitted: _Fitted) -> None:
        slots, (self._weights, signals, counts), seconds = fitted
        if len(slots):
            self._signals.rows[slots], self._counts.rows[slots] = signals, counts
        self._rested_at = time.monotonic() + seconds / FITTING_SHARE

    def _all_attempts(self) -> tuple[Rows, Attempts]:
        for slot in [slot for slot, source in self._source_ids.items() if source in self._slots]:
            self._sources.rows[slot] = self._slots[self._source_ids.pop(slot)]
        oldest_first = np.fromiter(map(self._slots.__getitem__, sorted(self._slots)), np.intp)
        slots = oldest_first[self._is_present.rows[oldest_first]]
        # The last entry is for an example that has no slot.
        positions = np.full(len(self) + 1, -1, np.intp)
        positions[slots] = np.arange(len(slots))
        opinions = np.array([row for rows in self._opinions.values() for row in rows], np.int64).reshape(
            -1, 3
        )
        opinions[:, 0] = positions[opinions[:, 0]]
        whole = self._attempts(slots)._replace(
            source=positions[self._sources.rows[slots]], opinions=opinions[opinions[:, 0] >= 0]
        )
        return slots, whole

    def _attempts(self, slots: Rows) -> Attempts:
        """Describes some slots' attempts, with no sources and no opinions."""
        columns: dict[str, Any] = {name: column.rows[slots] for name, column in self._numbers.items()}
        outcomes = np.column_stack([columns.pop(name) for name in ("answer", "result", "calls")])
        columns |= {
            "is_sound": columns["is_sound"] > 0,
            "credit": columns["credit"] / WHOLE_SHARE,
            "blame": columns["blame"] / WHOLE_SHARE,
        }
        return Attempts(
            **columns, outcomes=outcomes, source=np.full(len(slots), -1), opinions=np.zeros((0, 3), np.int64)
        )

    # Revising a large scope between fits.

    def _revise(self, changed: dict[int, _Row | None]) -> None:
        questions, programs, revised = set[int](), set[int](), []
        for slot, before in changed.items():
            now = _Row._make(column.rows.item(slot) for column in self._numbers.values())
            is_present = self._is_present.rows[slot]
            if is_present and before and before._replace(credit=now.credit, blame=now.blame) == now:
                continue
            if is_present and (not before or before.run != now.run):
                self._borrow(slot)
                programs.add(now.program)
            revised.append(slot)
            questions |= {now.question, before.question if before else 0}
            if now.verdict or (before and before.verdict):
                programs.add(now.program)
        if not revised:
            return
        signals, counts = self._signals.rows, self._counts.rows
        slots = np.union1d(self._having("question", questions), revised)
        if len(slots := slots[self._is_present.rows[slots]]):
            signals[slots], counts[slots] = model.revise_questions(
                self._attempts(slots), signals[slots], counts[slots]
            )
        if len(slots := self._having("program", programs)):
            signals[slots], counts[slots] = model.revise_programs(
                self._attempts(slots), signals[slots], counts[slots]
            )

    def _having(self, name: str, keys: set[int]) -> Rows:
        """Finds the attempts that have one of these keys. A very common key waits for the next fit."""
        found = (np.flatnonzero(self._numbers[name].rows == key) for key in keys - {0})
        slots: Rows = np.concatenate(
            [np.zeros(0, np.intp), *(each for each in found if len(each) <= FEW_ATTEMPTS)]
        )
        return slots[self._is_present.rows[slots]]

    def _borrow(self, slot: int) -> None:
        """Gives a new attempt the signals of an older one that has the same author, program or tools."""
        signals, source = self._signals.rows, self._sources.rows[slot]
        for name, columns in model.SHARED_BY.items():
            keys = self._numbers[name].rows
            if keys[slot] and (older := int((keys[: slot + 1] == keys[slot]).argmax())) < slot:
                signals[slot, columns] = signals[older, columns]
        if self._numbers["origin"].rows[slot] == Origin.COPIED:
            has_source = source >= 0 and self._is_present.rows[source]
            signals[slot, model.INHERITED] = signals[source, model.INHERITED] if has_source else 0


def _row(facts: Facts) -> _Row:
    attempt = facts.attempt or _UNPREPARED
    answer, result, calls = attempt.outcomes
    return _Row(
        question=attempt.question,
        run=attempt.run,
        witness=attempt.witness,
        author=attempt.author,
        program=attempt.program,
        tools=attempt.tools,
        answer=answer,
        result=result,
        calls=calls,
        trouble=attempt.trouble,
        origin=attempt.origin,
        is_sound=facts.is_sound,
        verdict=_SIGNS[facts.verdict],
        judged_by=digest(facts.judged_by or ""),
        credit=facts.credit,
        blame=facts.blame,
        shape=facts.shape_id,
    )


def _fit(slots: Rows, attempts: Attempts) -> _Fitted:
    started = time.thread_time()
    return _Fitted(slots, model.estimate(attempts), time.thread_time() - started)


def _mean(values: Floats) -> float:
    return round(float(values.mean()), 3)

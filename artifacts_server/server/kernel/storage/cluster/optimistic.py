"""A transaction that holds no lock while its node works, or pauses.

It reads at once, and only notes its writes. One call of `apply_write` then takes the locks, checks that what
was read still holds, writes and commits.
"""

import re
import zlib
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
from psycopg.adapt import Transformer

from artifacts_server.server.kernel.catalog.transaction import RIGHTS, NeedsLock, Rows
from artifacts_server.server.kernel.storage.cluster.sessions import PostgresTransaction, Session, translated

WHOLE = 0
"""The part that stands for the whole transaction."""
# Locks take room in a table that the database shares. A write with more keys locks out all others instead.
MOST_KEYS = 512

# These change with every write, so no frequent write relies on them.
_COUNTERS = "{version,size,lfs_size,new_packs,last_push_at,updated_at,used_bytes,repo_count}"
_ROW_HASH = f"hashtextextended((to_jsonb(found) - '{_COUNTERS}'::TEXT[])::TEXT, 0)"
_WRITTEN_TABLE = re.compile(r"\b(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
_WORD = re.compile(r"\w+")


class _PendingNumber(int):
    """The place of a number that the database has yet to draw from a sequence."""


@dataclass
class _Step:
    before: str
    after: str
    is_guard: bool
    is_ordered: bool
    rows: list[tuple[int, str]] = field(default_factory=list)
    """The rows' SQL, each after the number of its part."""


class _TemporaryAttribute(AbstractContextManager[None]):
    def __init__(self, owner: object, name: str, value: object) -> None:
        self._undo = partial(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def __exit__(self, *_: object) -> None:
        self._undo()


class Applied(NamedTuple):
    """The seconds for which `apply_write` held its locks."""

    under_keys: float = 0
    under_tail: float = 0


class OptimisticTransaction(PostgresTransaction):
    is_optimistic = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._quoting = Transformer(session.connection)
        self._quoted: dict[object, str] = {}
        self.has_read = False
        self._keys: set[int] = set()
        self._sequences: list[str] = []
        self._steps: dict[Hashable, _Step] = {}
        self._repeats: dict[Hashable, int] = {}
        self._written: set[str] = set()
        self._undos: list[tuple[int, Callable[[], None]]] = []
        self._part, self._is_ordered, self._guards_reads = WHOLE, False, True

    # Reading.

    def rows(self, sql: str, *values: object) -> list[Any]:
        if self._written and not self._written.isdisjoint(_WORD.findall(sql)):
            raise NeedsLock  # It would not see its own write.
        self.has_read = True
        if not self._guards_reads:
            return super().rows(sql, *values)
        hashed = super().rows(f"SELECT found.*, {_ROW_HASH} FROM ({sql}) AS found", *values)
        if self._asked is None:
            again = (
                f"(SELECT coalesce(sum({_ROW_HASH}), 0) FROM ({self._with_literals(sql, values)}) AS found)"
            )
            fault = f"SELECT ARRAY[{WHOLE}] WHERE {again} <> {sum(row[-1] for row in hashed)}"
            self._add(fault, "", [""], is_guard=True)
        return [row[:-1] for row in hashed]

    def unguarded(self) -> AbstractContextManager[None]:
        return _TemporaryAttribute(self, "_guards_reads", False)

    def guard(self, given: Rows, fault: str) -> None:
        if given:
            part = WHOLE if self._is_ordered else self._part
            after = f") SELECT array_agg(column{len(given[0]) + 1}) FROM given WHERE {translated(fault)}"
            rows = [self._tuple([*row, part]) for row in given]
            self._add("WITH given AS (VALUES ", after, rows, is_guard=True)

    # Writing.

    def run(self, sql: str, *values: object) -> None:
        self._write(self._with_literals(sql, values), "", [""], sql)

    def run_given(self, given: Rows, sql: str) -> None:
        self._write("WITH given AS (VALUES ", f") {translated(sql)}", [*map(self._tuple, given)], sql)

    def insert_all(self, into: str, rows: Rows, on_conflict: str = "") -> None:
        sql = f"INSERT INTO {into} VALUES "
        self._write(sql, f" {on_conflict}", [*map(self._tuple, rows)], sql)

    def insert_numbered(self, key: str, into: str, rows: Rows) -> list[int]:
        """Inserts rows, and returns stand-ins for their numbers, which only this transaction can write."""
        first, (table, _, columns) = len(self._sequences) + 1, into.partition(" (")
        self._sequences += [f"{table}_{key}_seq"] * len(rows)
        numbers: list[int] = [*map(_PendingNumber, range(first, first + len(rows)))]
        self.insert_all(
            f"{table} ({key}, {columns}", [(n, *row) for n, row in zip(numbers, rows, strict=True)]
        )
        return numbers

    def change(self, sql: str, *values: object) -> int:
        raise NeedsLock

    def lock(self, *keys: Hashable) -> None:
        self._keys.update(zlib.crc32(repr(key).encode()) >> 1 for key in keys)

    def in_order(self) -> AbstractContextManager[None]:
        return _TemporaryAttribute(self, "_is_ordered", True)

    def part(self, number: int) -> AbstractContextManager[None]:
        self._repeats.clear()
        return _TemporaryAttribute(self, "_part", number)

    def if_lost(self, number: int, undo: Callable[[], None]) -> None:
        self._undos.append((number, undo))

    def _write(self, before: str, after: str, rows: list[str], sql: str) -> None:
        if rows and self._part == WHOLE:
            self._written.update(_WRITTEN_TABLE.findall(sql))
        self._add(before, after, rows, is_guard=False)

    def _add(self, before: str, after: str, rows: list[str], *, is_guard: bool) -> None:
        """Adds rows to a step, which parts share. A step with no rows still takes its place in the order."""
        key = before, after, self._is_ordered
        own = self._repeats[key] = self._repeats.get(key, 0) + 1
        own = len(self._steps) if rows == [""] else own
        if not (step := self._steps.get((key, own))):
            step = self._steps[key, own] = _Step(before, after, is_guard, self._is_ordered)
        for row in rows:
            step.rows.append((self._part, row))

    def _with_literals(self, sql: str, values: tuple[object, ...]) -> str:
        first, *pieces = translated(sql).split("?")
        return first + "".join(
            [self._literal(value) + piece for value, piece in zip(values, pieces, strict=True)]
        )

    def _tuple(self, row: Any) -> str:
        return f"({','.join(map(self._literal, row))})"

    def _literal(self, value: object) -> str:
        if (kind := type(value)) is int:
            return f" {value}"
        if kind is _PendingNumber:
            return f"$1[{value:d}]"
        if value is None:
            return "NULL"
        if kind is not str:
            return self._quoting.as_literal(value).decode()
        if value not in self._quoted:  # Ids and names recur in most of a batch's rows.
            self._quoted[value] = self._quoting.as_literal(value).decode()
        return self._quoted[value]

    # Ending.

    def apply(self) -> Applied:
        """Sends the noted writes, and commits them. Afterwards `lost` has the parts that were left out."""
        assert RIGHTS not in self.topics, "a change of rights is a rare write"
        if not any(step.rows and not step.is_guard for step in self._steps.values()):
            return Applied()
        steps = [step for step in self._steps.values() if step.rows]
        plan = {
            # Every write locks its keys in the same order, so none can deadlock.
            "keys": sorted(self._keys) if len(self._keys) <= MOST_KEYS else None,
            "sequences": self._sequences,
            "steps": sorted(
                steps, key=lambda step: (step.is_ordered, not step.is_guard and not step.is_ordered)
            ),
        }
        call = "CALL apply_write(CAST(? AS JSONB), NULL, NULL, NULL)"
        [(lost, *seconds)] = self._session.send_alone(call, msgspec.json.encode(plan).decode())
        self.lost = set(lost)
        return Applied(*seconds)

    def undo(self, *, everything: bool) -> None:
        for number, undo in self._undos:
            if everything or number in self.lost:
                undo()

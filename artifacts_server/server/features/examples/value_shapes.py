"""Describing a call's arguments or result by its keys and types, without its values."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from artifacts_server.server.features.examples.hiding.hiding import Hiding

MAX_DEPTH = 5
MAX_KEYS = 100
"""The most keys in one whole shape."""
ITEMS_COMPARED = 20
LONGEST_KEY = 64
DATA_KEY, MORE = "<key>", "..."


def describe(value: Any, hiding: Hiding, code: str = "") -> Any:
    """Gives the shape. A value that `code` spells out is no secret, and stays."""
    room = MAX_KEYS

    def shape(alike: Sequence[Any], depth: int) -> Any:
        """Describes the values that stand at the same place, as in the rows of a list."""
        nonlocal room
        first = next((each for each in alike if each is not None), None)
        if isinstance(first, list):
            items = [item for each in alike if isinstance(each, list) for item in each[:ITEMS_COMPARED]]
            return [shape(items[:ITEMS_COMPARED], depth + 1) if depth < MAX_DEPTH else MORE] if items else []
        if not isinstance(first, dict):
            return first if _is_spelled_in(code, first) else _type_of(first)
        records = [each for each in alike if isinstance(each, dict)]
        keys = Counter(key for each in records for key in islice(each, MAX_KEYS))
        is_tally = all(isinstance(each, int | float) for each in islice(first.values(), MAX_KEYS))
        fields: dict[str, list[Any]] = {}
        for key, count in islice(keys.items(), MAX_KEYS):
            is_data = (
                len(key) > LONGEST_KEY
                or not key.isprintable()
                or hiding.hides_key(key, is_repeated=count > 1, is_in_a_tally=is_tally)
            )
            name = DATA_KEY if is_data else key
            fields.setdefault(name, []).extend(each[key] for each in records if key in each)
        described: dict[str, Any] = {}
        for name, values in fields.items():
            if (room := room - 1) < 0 or depth >= MAX_DEPTH:
                return described | {MORE: MORE}
            described[name] = shape(values[:ITEMS_COMPARED], depth + 1)
        return described

    return shape([value], 0)


def _is_spelled_in(code: str, value: Any) -> bool:
    return (
        isinstance(value, str) and bool(value) and any(f"{quote}{value}{quote}" in code for quote in "\"'`")
    )


def _type_of(value: Any) -> str:
    if value is None:
        return "<null>"
    return "<string>" if isinstance(value, str) else "<boolean>" if isinstance(value, bool) else "<number>"

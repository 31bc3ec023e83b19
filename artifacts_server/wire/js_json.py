"""JSON as JavaScript writes it, so that a run gets the same commit id here as from a Worker."""

import io
import math
import re
from decimal import Decimal
from itertools import chain
from json import JSONEncoder, loads
from json.encoder import encode_basestring
from typing import Any

_LARGEST_ARRAY_INDEX = 2**32 - 2
_PYTHON_ENCODER = JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)
# Python's far faster writer differs only in floats, huge integers, and the place of keys that are numbers.
_MAY_DIFFER = re.compile(r'[:,\[{](?:-?(?:\d++[.e]|\d{22}|Infinity)|NaN|"\d++":)')


class OutputTooLarge(Exception):
    pass


def compact(value: Any) -> str:
    """Writes a value as `JSON.stringify` does, with no spaces."""
    text = _PYTHON_ENCODER.encode(value)
    return itemwise(value) if _MAY_DIFFER.search(f"[{text}") else text


def is_respelled(value: Any) -> bool:
    """Says whether Python would read back something else: 2 for 2.0, null for NaN, or reordered keys."""
    text = _PYTHON_ENCODER.encode(value)
    return bool(_MAY_DIFFER.search(f"[{text}")) and _PYTHON_ENCODER.encode(loads(itemwise(value))) != text


def itemwise(value: Any) -> str:
    """Writes the same text as `compact`, item by item. That is faster for a few items with floats."""
    kind = type(value)
    if kind is str:
        return encode_basestring(value)
    if kind is dict:
        return (
            "{" + ",".join([f"{encode_basestring(key)}:{itemwise(value[key])}" for key in _keys(value)]) + "}"
        )
    if kind is list:
        return "[" + ",".join(map(itemwise, value)) + "]"
    if kind is int:
        return _integer(value)
    if kind is float:
        return _float(value)
    return "null" if value is None else "true" if value else "false"


def indented(value: Any, limit: int) -> str:
    """Indents by two spaces a level. Nesting multiplies the size, so it raises past `limit` characters."""
    out = io.StringIO()
    room = limit

    def write(item: Any, indent: str, before: str) -> None:
        nonlocal room
        if not item or type(item) not in (dict, list):
            room -= out.write(before + itemwise(item))
        elif type(item) is dict:
            inner, opening = indent + "  ", before + "{"
            for key in _keys(item):
                write(item[key], inner, f"{opening}{inner}{encode_basestring(key)}: ")
                opening = ","
            room -= out.write(indent + "}")
        else:
            inner, opening = indent + "  ", before + "["
            for each in item:
                write(each, inner, opening + inner)
                opening = ","
            room -= out.write(indent + "]")
        if room < 0:
            raise OutputTooLarge

    with out:  # `write` refers to itself, so the buffer would otherwise wait for the garbage collector.
        write(value, "\n", "")
        return out.getvalue()


def deeper_than(value: Any, source: bytes, limit: int) -> bool:
    """Says whether `value`, parsed from `source`, has more than `limit` levels of arrays and objects."""
    if source.count(b"[") + source.count(b"{") <= limit:
        return False
    level = [[value]]
    for _ in range(limit + 1):
        children = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [child for child in children if type(child) in (dict, list)]
        if not level:
            return False
    return True


def to_bytes(text: str) -> bytes:
    r"""Encodes text as UTF-8. A lone surrogate becomes `\udXXX`, which is how JavaScript escapes it."""
    return text.encode("utf-8", "backslashreplace")


def _keys(item: dict[str, Any]) -> Any:
    """Orders keys as JavaScript does: those that are array indices come first, ascending."""
    if not any(map(str.isdigit, item)):
        return item
    return sorted(item, key=lambda key: int(key) if _is_array_index(key) else math.inf)


def _is_array_index(key: str) -> bool:
    return len(key) <= 10 and key.isdecimal() and str(int(key)) == key and int(key) <= _LARGEST_ARRAY_INDEX


def _integer(number: int) -> str:
    """Spells an integer as JavaScript does where that loses no digit, and otherwise in full."""
    if 10**21 <= abs(number) < 10**308 and Decimal(repr(float(number))) == number:
        return _float(float(number))
    return str(number)


def _float(number: float) -> str:
    if not math.isfinite(number):
        return "null"
    if not number:
        return "0"
    text = repr(number)
    if "e" not in text:
        return text.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(text), "f")
    digits, exponent = text.split("e")
    return f"{digits}e{int(exponent):+d}"

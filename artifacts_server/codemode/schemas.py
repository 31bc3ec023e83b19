"""A JSON Schema, however odd, as a tree of types with no references in it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from referencing import Registry
from referencing.jsonschema import DRAFT202012

MAX_DEPTH = 8
# A few definitions that refer to each other can spell millions of types.
MAX_TYPES = 2000

Simple = Literal["any", "never", "string", "integer", "number", "boolean", "null", "bytes"]
_SIMPLE: tuple[Simple, ...] = ("string", "integer", "number", "boolean", "null")


class Field(NamedTuple):
    type: "Type"
    is_required: bool
    description: str


class Record(NamedTuple):
    fields: Mapping[str, Field]


class Container(NamedTuple):
    kind: Literal["array", "object"]
    item: "Type"


class Union(NamedTuple):
    options: Sequence["Type"]


class Constants(NamedTuple):
    values: Sequence[Any]


Type = Simple | Record | Container | Union | Constants


def read(schema: Any) -> Type:
    """Reads a schema. What is not understood is "any", as are the deepest levels of what is too large."""
    for levels in range(MAX_DEPTH, 0, -1):
        found = (reader := _Reader(schema, levels)).type_of([schema], (), 0)
        if reader.room > 0:
            break
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class _Reader:
    def __init__(self, root: Any, levels: int) -> None:
        self._root, self._levels, self.room = _mapping(root), levels, MAX_TYPES

    def _referred(self, ref: str) -> Any:
        """Resolves a `$ref` within the schema, and fetches nothing."""
        try:
            return Registry().resolver_with_root(DRAFT202012.create_resource(self._root)).lookup(ref).contents
        except Exception:  # The library expects a valid schema, and fails in many ways on another.
            return True

    def _flattened(self, schemas: Sequence[Any], refs: tuple[str, ...]) -> tuple[list[Any], tuple[str, ...]]:
        """Expands `$ref` and `allOf`. Returns the schemas that a value must fit, and the refs followed."""
        flat, waiting, followed = [], [*schemas], [*refs]
        while waiting and self.room > 0:
            self.room -= 1
            flat.append(schema := waiting.pop(0))
            if isinstance(ref := _mapping(schema).get("$ref"), str) and ref not in followed:
                followed.append(ref)
                waiting.append(self._referred(ref))
            waiting += _listed(_mapping(schema).get("allOf"))
        plain = [{**each, "$ref": None, "allOf": None} if isinstance(each, dict) else each for each in flat]
        return plain, tuple(followed)

    def type_of(self, schemas: Sequence[Any], refs: tuple[str, ...], depth: int) -> Type:
        if depth > self._levels:
            self.room -= 1
            return "any"
        flat, refs = self._flattened(schemas, refs)
        if any(each is False for each in flat):
            return "never"
        parts = [each for each in flat if isinstance(each, dict)]
        for at, part in enumerate(parts):
            if options := self._options(part):
                rest = [*parts[:at], *parts[at + 1 :]]
                return Union([self.type_of([*option, *rest], refs, depth + 1) for option in options])
        stated = {key: value for part in reversed(parts) for key, value in part.items()}
        choices = [stated["const"]] if "const" in stated else _listed(stated.get("enum"))
        if choices and all(map(_is_literal, choices)):
            return Constants(choices)
        if fields := self._fields(parts, refs, depth):
            return Record(fields)
        kind = stated.get("type") or ("array" if "items" in stated or "prefixItems" in stated else None)
        if kind == "array":
            items = stated.get("prefixItems") or stated.get("items")
            inner = {"anyOf": items} if isinstance(items, list) else items
            return Container("array", self.type_of([inner], refs, depth + 1))
        if kind == "object" or "additionalProperties" in stated:
            return Container("object", self.type_of([stated.get("additionalProperties")], refs, depth + 1))
        if stated.get("format") == "binary":
            return "bytes"
        return next((each for each in _SIMPLE if each == kind), "any")

    def _options(self, part: dict[str, Any]) -> list[list[Any]]:
        """Lists, for each alternative of a union, the schemas that take the place of `part`."""
        for key in ("anyOf", "oneOf"):
            if listed := _listed(part.get(key)):
                return [[each, {**part, key: None}] for each in listed]
        if part.get("nullable") is True:  # OpenAPI has this keyword.
            return [[{**part, "nullable": None}], [{"type": "null"}]]
        return [
            [{"type": "null"} if each == "null" else {**part, "type": str(each)}]
            for each in _listed(part.get("type"))
        ]

    def _fields(self, parts: Sequence[dict[str, Any]], refs: tuple[str, ...], depth: int) -> dict[str, Field]:
        found: dict[str, list[Any]] = {}
        for part in parts:
            for name, schema in _mapping(part.get("properties")).items():
                found.setdefault(name, []).append(schema)
        required = {name for part in parts for name in _listed(part.get("required")) if isinstance(name, str)}
        return {
            name: Field(
                self.type_of(schemas, refs, depth + 1),
                name in required,
                next(
                    (str(each["description"]) for each in map(_mapping, schemas) if each.get("description")),
                    "",
                ),
            )
            for name, schemas in found.items()
        }


def _is_literal(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, dict | list)

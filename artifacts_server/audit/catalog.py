"""A tool catalog, as MCP's `tools/list` gives it, and the results that break its output schemas."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from pydantic import AliasChoices, BaseModel, Field
from referencing import Registry
from referencing.exceptions import Unresolvable

from artifacts_server.audit.findings import checked
from artifacts_server.audit.recordings import Call, is_altered, plain
from artifacts_server.client import ArtifactsError

SHOWN_CHARACTERS = 200


class _Tool(BaseModel):
    name: str
    output_schema: dict[str, Any] | None = Field(
        None, validation_alias=AliasChoices("outputSchema", "output_schema")
    )


class _Listing(BaseModel):
    tools: list[_Tool]


class Catalog:
    """A tool catalog, with a validator for each tool that has an output schema."""

    def __init__(self, pages: list[Any]) -> None:
        """Reads the pages of `tools/list`. Each is the reply, its `result`, or just the list."""
        self._validators: dict[str, Validator | None] = {}
        for page in pages:
            listing = {"tools": page} if isinstance(page, list) else page
            listing = listing.get("result", listing) if isinstance(listing, dict) else listing
            for tool in checked(_Listing, listing, "the catalog").tools:
                self._validators[plain(tool.name)] = _validator(tool)

    def names(self) -> list[str]:
        return list(self._validators)

    def validator(self, call: Call) -> Validator | None:
        if call.connector == "drive" and "drive_code" in self._validators:
            return None  # That server's drive_write and its like are not the methods that programs call.
        return next((self._validators[name] for name in call.spellings() if name in self._validators), None)


def _validator(tool: _Tool) -> Validator | None:
    if tool.output_schema is None:
        return None
    try:
        kind = validator_for(tool.output_schema, Draft202012Validator)
        kind.check_schema(tool.output_schema)
    except (SchemaError, RecursionError, TypeError, AttributeError) as problem:
        cause = (
            problem.message
            if isinstance(problem, SchemaError)
            else "it nests too deeply, or has a bad $schema"
        )
        raise ArtifactsError(f"the catalog: the outputSchema of {tool.name} is not valid: {cause}") from None
    # With a registry of its own, the validator never fetches what a $ref names.
    return kind(tool.output_schema, registry=Registry())


def drift(validator: Validator, call: Call) -> list[tuple[str, str]]:
    """Checks a call's result against its schema, and lists each bad field's path and fault."""
    result = call.result
    if isinstance(result, dict) and "structuredContent" in result:
        result = result["structuredContent"]
    if call.caller and isinstance(result, str) and not _wants_text(validator.schema):
        with suppress(ValueError, RecursionError):  # In a transcript, a number is text too.
            result = json.loads(result)
    try:
        return list(
            dict.fromkeys(each for error in validator.iter_errors(result) for each in _explained(error))
        )
    except Unresolvable as missing:
        raise ArtifactsError(
            f"the catalog: the outputSchema of {call.name} needs {missing.ref}, which it lacks"
        ) from None
    except RecursionError:
        raise ArtifactsError(f"the outputSchema of {call.name}, or its result, nests too deeply") from None


def _wants_text(schema: Any) -> bool:
    return "string" in schema.get("type", "string")


def _explained(error: ValidationError) -> Iterator[tuple[str, str]]:
    value: Any = error.instance
    if closest := _closest_branch(error):
        for each in closest:
            yield from _explained(each)
    elif error.validator == "required" and isinstance(required := error.validator_value, list):
        missing = (name for name in required if name not in value)
        yield from ((_field_path(error, name), "it is required, but missing") for name in missing)
    elif error.validator == "additionalProperties" and isinstance(schema := error.schema, dict):
        known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        extra = (
            name
            for name in value
            if name not in known and not any(re.search(each, name) for each in patterns)
        )
        yield from ((_field_path(error, name), "the schema does not allow this field") for name in extra)
    elif error.validator == "type" or not is_altered(value):
        shown = json.dumps(value, ensure_ascii=False)
        shown = shown if len(shown) <= SHOWN_CHARACTERS else f"{shown[:SHOWN_CHARACTERS]}..."
        yield error.json_path, error.message.replace(repr(value), shown, 1)[: 3 * SHOWN_CHARACTERS]


def _closest_branch(error: ValidationError) -> list[ValidationError]:
    """Picks the faults of a union's closest branch, among the branches that have the value's type."""
    branches: dict[object, list[ValidationError]] = {}
    for each in error.context or ():
        branches.setdefault(each.relative_schema_path[0], []).append(each)
    fitting = [
        faults
        for faults in branches.values()
        if not any(each.validator == "type" and not each.relative_path for each in faults)
    ]
    return min(fitting, key=len, default=[])


def _field_path(error: ValidationError, name: str) -> str:
    return ValidationError("", path=[*error.absolute_path, name]).json_path

"""Saying what is wrong with a value or an `ARTIFACTS_*` variable, without quoting it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from artifacts_server.errors import CannotStart

_PATTERN_MEANINGS: dict[str, str] = {}
Model = TypeVar("Model", bound=BaseModel)


def shaped(pattern: str, meaning: str) -> str:
    """Returns a field's pattern, and registers the words that a refusal uses for it."""
    _PATTERN_MEANINGS[pattern] = meaning
    return pattern


class Problem(NamedTuple):
    """One of pydantic's validation errors, in words that do not quote the value."""

    path: list[str]
    cause: str

    @classmethod
    def first_of(cls, invalid: ValidationError) -> "Problem":
        return cls._from_details(invalid.errors(include_input=False)[0])

    @classmethod
    def all_of(cls, invalid: ValidationError) -> list["Problem"]:
        return [*map(cls._from_details, invalid.errors(include_input=False))]

    @classmethod
    def _from_details(cls, found: ErrorDetails) -> "Problem":
        meaning = _PATTERN_MEANINGS.get(found.get("ctx", {}).get("pattern", ""))
        if found["type"] == "model_type":
            meaning = "a JSON object"
        cause = f"it must be {meaning}" if meaning else found["msg"].removeprefix("Value error, ")
        return cls([str(part) for part in found["loc"]], cause)

    def describe(self, whole: str = "") -> str:
        """Gives the field and the cause. `whole` names the value, for a problem that is not in one field."""
        return ": ".join(filter(None, [".".join(self.path) or whole, self.cause]))


def comma_separated(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def from_environment(model: type[Model], flags: Mapping[str, Any]) -> Model:
    """Loads settings from the environment. Flags that were given win over it."""
    try:
        return model(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as invalid:
        [name, *_], cause = Problem.first_of(invalid)
        raise CannotStart(f"ARTIFACTS_{name.upper()}: {cause}") from None

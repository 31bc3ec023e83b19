"""Saying what is wrong with a value that does not fit its model, without quoting the value."""

from typing import NamedTuple

from pydantic import ValidationError

_PATTERN_MEANINGS: dict[str, str] = {}


def shaped(pattern: str, meaning: str) -> str:
    """A field's pattern, with the words that a refusal uses for it."""
    _PATTERN_MEANINGS[pattern] = meaning
    return pattern


class Problem(NamedTuple):
    path: list[str]
    cause: str

    @classmethod
    def first_of(cls, invalid: ValidationError) -> "Problem":
        found = invalid.errors(include_input=False)[0]
        meaning = _PATTERN_MEANINGS.get(found.get("ctx", {}).get("pattern", ""))
        if found["type"] == "model_type":
            meaning = "a JSON object"
        return cls([str(part) for part in found["loc"]], f"it must be {meaning}" if meaning else found["msg"])

    def describe(self, whole: str = "") -> str:
        """`whole` names the value, for a problem that is not in one field."""
        return ": ".join(filter(None, [".".join(self.path) or whole, self.cause]))

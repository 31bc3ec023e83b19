"""What a run was part of and what it cost, and the one line of its commit's message that holds this."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import NoneType
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from artifacts_server.common.validation import Problem
from artifacts_server.wire import js_json
from artifacts_server.wire.base import NO_NUL, Body, well_formed
from artifacts_server.wire.unknown_fields import SHOWN_CHARACTERS

CONTEXT_TRAILER = "Codemode-Context"
MAX_NAME_CHARACTERS = 256
MAX_TEXT_CHARACTERS = 100_000
MAX_LABELS = 64
MAX_LABEL_CHARACTERS = 1024
MAX_DURATION_MS = 10**12

_MERGED = re.compile(r"(?<=.)@merged-[0-9a-f]{8}\Z", re.DOTALL)
_LONGEST_MERGED = MAX_NAME_CHARACTERS - len("@merged-") - 8
# JSON leaves these as they are, but readers of trailers take them for line breaks.
_BREAKS = re.compile("[\x85\u2028\u2029]")
_NUMBER = re.compile(
    r"(?:[1-9]\d{0,2}(?:,\d{3}){1,4}|\d{1,20})(?:\.\d{0,30})?(?:[eE][-+]?\d{1,2})?", re.ASCII
)


def _well_formed_if_text(value: Any) -> Any:
    return well_formed(value) if isinstance(value, str) else value


def _check_label_count(labels: Any) -> Any:
    """Refuses too many labels before they are validated, since each could make an error of its own."""
    if isinstance(labels, dict) and len(labels) > MAX_LABELS:
        raise ValueError(f"a run has at most {MAX_LABELS} labels")
    return labels


def _number(value: Any) -> Any:
    """Reads a number that came as text, as it does from a CSV file."""
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value.strip())):
        return float(found[0].replace(",", ""))
    return value


def _whole_number(value: Any) -> Any:
    """Reads a count that came as text or as `1200.0`, as pandas saves a column that has gaps."""
    number = _number(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _label(value: Any) -> Any:
    if not isinstance(value, str | int | float) or not (isinstance(value, str) or abs(value) < 1e21):
        raise ValueError("it must be text, a boolean, or a number below 1e21")
    if isinstance(value, str) and (len(value) > MAX_LABEL_CHARACTERS or "\0" in value):
        raise ValueError(f"it must be at most {MAX_LABEL_CHARACTERS:,} characters, without NUL")
    return _well_formed_if_text(value)


Name = Annotated[
    str,
    Field(min_length=1, max_length=MAX_NAME_CHARACTERS, pattern=NO_NUL),
    BeforeValidator(_well_formed_if_text),
]
_Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS), BeforeValidator(_well_formed_if_text)]
_Count = Annotated[int, Field(ge=0, le=10**10), BeforeValidator(_whole_number)]
Label = str | bool | int | float


class Usage(Body):
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    cached_tokens: _Count | None = None
    cost_usd: Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_number)] | None = None


class Context(Body):
    """What a run was part of, and what it cost.

    A field or member that does not fit is ignored, since the first release took any value for it.
    """

    session: Name | None = None
    question: _Text | None = None
    answer: _Text | None = None
    model: Name | None = None
    usage: Usage | None = None
    duration_ms: Annotated[float, Field(ge=0, le=MAX_DURATION_MS), BeforeValidator(_number)] | None = None
    labels: (
        Annotated[dict[Name, Annotated[Label, BeforeValidator(_label)]], BeforeValidator(_check_label_count)]
        | None
    ) = None

    _IGNORABLE: ClassVar[tuple[str, ...]]

    @model_validator(mode="wrap")
    @classmethod
    def _drop_invalid_fields(
        cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Drops invalid fields that may be ignored. The validation's context, if any, is called for each."""
        try:
            return validate(given)
        except ValidationError as invalid:
            ignorable = [
                each for each in Problem.all_of(invalid) if each.path and each.path[0] in cls._IGNORABLE
            ]
            if not ignorable:
                raise
        report: Callable[[str], None] = info.context or (lambda _: None)
        kept = dict(given)
        for problem in ignorable:
            name, *inner = problem.path
            if inner and any(str(key) == inner[0] for key in given[name]):
                kept[name] = {key: value for key, value in kept.get(name, {}).items() if str(key) != inner[0]}
            else:
                kept.pop(name, None)
            report(f"Ignored the field '{'.'.join(problem.path[:2])[:SHOWN_CHARACTERS]}': {problem.cause}")
        return validate(kept)

    def given_context(self, default_duration_ms: float | None = None) -> dict[str, Any]:
        """Returns the context as plain JSON values, in a fixed order, and without what is empty.

        The default alone makes no context, so a record that has none keeps the commit id that it always had.
        """
        if self.model_fields_set.isdisjoint(FIELDS):
            return {}
        usage = self.usage and {name: count for name, count in vars(self.usage).items() if count is not None}
        fields = {
            "session": self.session,
            "question": self.question,
            "answer": self.answer,
            "model": self.model,
            "usage": usage or None,
            "duration_ms": self.duration_ms,
            "labels": dict(sorted(self.labels.items())) if self.labels else None,
        }
        if self.duration_ms is None and set(map(type, fields.values())) != {NoneType}:
            fields["duration_ms"] = default_duration_ms
        return {name: value for name, value in fields.items() if value is not None}


FIELDS = Context._IGNORABLE = tuple(Context.model_fields)


def encode(fields: Mapping[str, Any]) -> str:
    """Writes a context as the one line of its trailer."""
    line = js_json.itemwise(fields)
    return line if line.isascii() else _BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def decode(line: str) -> dict[str, Any]:
    """Reads what is usable of the trailer's value, where a pushed commit may hold anything."""
    with suppress(ValueError, RecursionError):
        return Context.model_validate(json.loads(line)).given_context()
    return {}


def fitted_text(text: str, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """Cuts a question or an answer to the limit, since a longer one would be ignored whole."""
    if len(text) <= limit:
        return text
    note = f"\n(Cut from {len(text):,} characters.)"
    return text[: limit - len(note)] + note


def fitted_name(name: str) -> str:
    """Makes a name short enough and free of NUL. A digest keeps two such names different."""
    if len(name) <= MAX_NAME_CHARACTERS and "\0" not in name:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
    return name.replace("\0", "")[: MAX_NAME_CHARACTERS - len(digest) - 1] + "-" + digest


def merged_session(name: str, sha: str) -> str:
    """Names a session in a repo that has another of its name. `sha` is its first run's commit."""
    return f"{session_before_merges(name)[:_LONGEST_MERGED]}@merged-{sha[:8]}"


def session_before_merges(name: str) -> str:
    return _MERGED.sub("", name)


def is_session_or_its_copy(name: str, wanted: str) -> bool:
    """Says whether a name is the wanted one, or what a merge makes of that."""
    return name == wanted or name != session_before_merges(name) == wanted[:_LONGEST_MERGED]


def label_text(value: Label) -> str:
    """Spells a label's value as filters and stats do."""
    return value if isinstance(value, str) else js_json.itemwise(value)

"""Finding the fields of a request that its model does not have, and what each may have meant."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel

SHOWN_CHARACTERS = 64

# Other words for a field, which no likeness of spelling would find.
_SYNONYMS = {
    **dict.fromkeys(["calls", "tool_calls", "toolcalls"], "log"),
    **dict.fromkeys(["expires", "expires_in", "expires_at", "expiry", "lifetime", "duration"], "ttl"),
    **dict.fromkeys(["permission", "permissions", "access", "role"], "scope"),
    **dict.fromkeys(["cascade", "recursive"], "descendants"),
    **dict.fromkeys(["metadata", "tags"], "labels"),
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
}


class UnknownField(NamedTuple):
    path: tuple[str, ...]
    """The field's path without positions in lists, so that a slip that every item repeats counts once."""
    model: type[BaseModel]

    @property
    def name(self) -> str:
        return ".".join(self.path)[:SHOWN_CHARACTERS]

    @property
    def advice(self) -> str:
        known, name = _fields(self.model), self.path[-1]
        synonym = _SYNONYMS.get(name.lower())
        if meant := synonym if synonym in known else nearest(name, known):
            return f"did you mean '{meant}'?"
        return f"the known ones are {', '.join(known)}" if known else "this route takes none"


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_spelling = {each.lower(): each for each in known}
    close = get_close_matches(name[:SHOWN_CHARACTERS].lower(), by_spelling, n=1)
    return by_spelling[close[0]] if close else None


def suggestion(name: str, others: Iterable[str]) -> str:
    """Returns ": did you mean ...?" for an unknown name, or "" if no other name is close."""
    return f": did you mean '{meant}'?" if (meant := nearest(name, others)) else ""


def unknown_fields(
    model: type[BaseModel], given: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[UnknownField]:
    known = _fields(model)
    for name, value in given.items():
        if name not in known:
            yield UnknownField((*path, name), model)
        elif (inner := known[name]) and _is_mapping(model, name):
            for key, item in value.items() if isinstance(value, dict) else ():
                yield from unknown_fields(inner, item, (*path, name, key)) if isinstance(item, dict) else ()
        elif inner:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    yield from unknown_fields(inner, item, (*path, name))


def _is_mapping(model: type[BaseModel], name: str) -> bool:
    annotation = model.model_fields[name].annotation if name in model.model_fields else None
    return dict in map(get_origin, (annotation, *get_args(annotation)))


@cache
def _fields(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """Maps each field's name, as it is sent, to the model of its value or of its items."""
    return {field.alias or name: _model_in(field.annotation) for name, field in model.model_fields.items()}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)

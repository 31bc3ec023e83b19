"""Opaque list cursors: a position, and the name of the ordering in which it means something."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field, TypeAdapter

from artifacts_server.errors import InvalidInput

T = TypeVar("T")
Position = tuple[int | str, str]

_CURSOR: TypeAdapter[tuple[str, int | str, str]] = TypeAdapter(
    tuple[str, Annotated[int, Field(ge=0, lt=1 << 63)] | str, str]
)


def invalid() -> InvalidInput:
    return InvalidInput("Invalid cursor: it does not come from this list in this order", pointer="/cursor")


def position(cursor: str | None, ordering: str, kind: type[int | str] = int) -> Position | None:
    """Decodes a cursor. `kind` is the type of the value that the list is sorted by."""
    if not cursor:
        return None
    try:
        made_for, value, tiebreak = _CURSOR.validate_json(
            base64.urlsafe_b64decode(cursor + "=="), strict=True
        )
    except ValueError:
        raise invalid() from None
    if made_for != ordering or not isinstance(value, kind):
        raise invalid()
    return value, tiebreak


def cut(
    rows: Sequence[T], limit: int, ordering: str, locate: Callable[[T], Position]
) -> tuple[list[T], str | None]:
    """Splits `limit + 1` fetched rows into a page, and a cursor if there is more."""
    if len(rows) <= limit:
        return list(rows), None
    return list(rows[:limit]), at(ordering, locate(rows[limit - 1]))


def at(ordering: str, where: Position) -> str:
    """Encodes a position as a cursor."""
    return base64.urlsafe_b64encode(_CURSOR.dump_json((ordering, *where))).decode().rstrip("=")

"""A fixed wall of 100 lava lamps, the same as codemode-git's."""

from typing import Annotated, Literal, get_args

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.codemode.connectors import Connector

PAGE = 12

Wax = Literal["red", "orange", "yellow", "green", "blue", "purple", "pink"]
Status = Literal["flowing", "warming", "off"]


class Lamp(TypedDict):
    id: int
    row: int
    col: int
    wax: Wax
    status: Status
    hoursOn: int


class Page(TypedDict):
    lamps: list[Lamp]
    nextCursor: str | None


def _lamp(index: int) -> Lamp:
    phase = 7 * index % 9
    return Lamp(
        id=index + 1,
        row=index // 10 + 1,
        col=index % 10 + 1,
        wax=get_args(Wax)[3 * index % 7],
        status="off" if phase == 5 else "warming" if phase in (3, 7) else "flowing",
        hoursOn=37 * index % 2000,
    )


_WALL = {index + 1: _lamp(index) for index in range(100)}


async def wall(
    row: int | None = None,
    wax: Wax | None = None,
    status: Status | None = None,
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,9}$")] | None = None,
) -> Page:
    """The lamps that match, 12 at a time. Pass `nextCursor` back as `cursor` until it is null."""
    matching = [
        lamp
        for lamp in _WALL.values()
        if row in (None, lamp["row"]) and wax in (None, lamp["wax"]) and status in (None, lamp["status"])
    ]
    end = int(cursor or 0) + PAGE
    return Page(lamps=matching[end - PAGE : end], nextCursor=str(end) if end < len(matching) else None)


async def get(id: int) -> Lamp | None:
    """One lamp."""
    return _WALL.get(id)


lamps = Connector("lamps", wall, get, description="A wall of 100 lava lamps, in 10 rows of 10.")

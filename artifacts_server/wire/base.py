"""The base classes, field types and time formats that the API's models share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

from artifacts_server.common.validation import shaped

T = TypeVar("T")
U = TypeVar("U")

# The end of the year 9999, the last that dates can be written in.
LAST_MILLISECOND = 253_402_300_799_000
MESSAGE_CODE = 10900
MESSAGES_HEADER = "Artifacts-Messages"
"""The header that carries, as JSON, the messages of a reply that has no envelope."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def from_epoch_ms(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def commit_datetime(seconds: int) -> datetime:
    """Converts a commit's time, capped at the year 9999, since a pushed commit may claim any time."""
    return from_epoch_ms(min(seconds * 1000, LAST_MILLISECOND))


def well_formed(text: str) -> str:
    """Replaces each lone surrogate with U+FFFD, as JavaScript does when it encodes text."""
    return (
        text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    )


def iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


Time = Annotated[datetime, PlainSerializer(iso), WithJsonSchema({"type": "string", "format": "date-time"})]
NO_NUL = shaped(r"^[^\x00]*$", "text without NUL")
NOT_BLANK = shaped(r"^[^\x00]*[^\s\x00][^\x00]*$", "text that is not blank, without NUL")
PageNumber = Annotated[int, Field(ge=1, le=1_000_000_000)]
EventId = Annotated[str, Field(pattern=shaped(r"^[0-9]{1,18}$", "a cursor or an event's id"))]
Quota = Annotated[int, Field(ge=0, le=1 << 53)]
Rate = Annotated[int, Field(ge=1, le=1_000_000_000)]
RefPatterns = Annotated[
    list[Annotated[str, Field(max_length=1024, pattern=NO_NUL)]],
    Field(max_length=100, description="Names, or prefixes that end in `*`. One without `refs/` is a branch."),
]
Cursor = Annotated[str, Field(max_length=1024)]


class Body(BaseModel):
    """A JSON request. Types are strict. An unknown field is ignored, and the reply says so."""

    model_config = ConfigDict(strict=True, defer_build=True)


class RightsBody(Body):
    """A request that grants or limits rights. It refuses an unknown field, which may be a misspelt limit."""

    model_config = ConfigDict(extra="forbid")


class Query(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Result(BaseModel):
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)


class CamelResult(Result):
    """A result with camelCase fields, which is how Artifacts spells commits and events, even in REST."""

    model_config = ConfigDict(alias_generator=to_camel)


class Message(Result):
    """Something about a request that its caller should know, though it was no reason to refuse it."""

    code: int
    message: str


class Deleted(Result):
    id: str


@dataclass(frozen=True)
class Page(Generic[T]):
    """Part of a list. `cursor` continues it where there is more; `total` is known on numbered pages."""

    items: list[T]
    per_page: int
    cursor: str | None = None
    page: int | None = None
    total: int | None = None

    def map(self, convert: Callable[[T], U]) -> "Page[U]":
        return Page([convert(item) for item in self.items], self.per_page, self.cursor, self.page, self.total)

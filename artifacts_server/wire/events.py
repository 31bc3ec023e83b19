"""The models of events and webhooks."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from artifacts_server.wire.base import Body, CamelResult, EventId, Query, Result, Time
from artifacts_server.wire.repos import Direction

TYPE_PREFIX = "cf.artifacts.repo."
MAX_WAIT_SECONDS = 60

EventType = Literal[
    "created",
    "deleted",
    "updated",
    "forked",
    "imported",
    "pushed",
    "rewritten",
    "cloned",
    "fetched",
    "run.recorded",
    "run.judged",
    "example.marked",
    "example.deleted",
    "token.created",
    "token.revoked",
    "sync.diverged",
    "sync.failed",
]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)
AnySpelling = Annotated[
    EventType, BeforeValidator(lambda name: name.removeprefix(TYPE_PREFIX) if isinstance(name, str) else name)
]


class ListEvents(Query):
    repo: str | None = Field(None, description="A deleted repo's events go by the name that it had then.")
    type: AnySpelling | None = None
    direction: Direction = Field("asc", description="`desc` gives the newest first, and does not wait.")
    limit: int = Field(100, ge=1, le=200)
    cursor: EventId | None = Field(None, description="From `result_info`, or an event's id.")
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for a first event.")


class EventSource(CamelResult):
    type: str
    namespace: str
    repo_name: str


class EventMetadata(CamelResult):
    event_schema_version: int = 1
    event_timestamp: Time
    token_id: str
    """The id of the token that acted, or "admin"."""


class Event(Result):
    id: str
    type: str
    source: EventSource
    metadata: EventMetadata
    payload: dict[str, Any]


class CreateWebhook(Body):
    url: str = Field(max_length=2048)
    repo: str | None = None
    """A name or a pattern. By default, all that the token covers."""
    types: list[AnySpelling] = Field([], max_length=32)


class Webhook(Result):
    id: str
    url: str
    repo: str
    types: list[str]
    created_at: Time
    failures: int
    """How often it has failed to deliver the present event."""
    retry_at: Time | None
    last_error: str | None
    skipped: int
    """How many events were given up, or expired before they could be sent."""
    disabled: bool = False
    """Whether the receiver answered 410. Events then wait until the webhook is retried."""
    created_by: str | None = None
    """The id of the token that made it, if that is known."""


class NewWebhook(Webhook):
    secret: str = Field(repr=False)


def event_id(seq: int) -> str:
    return f"{seq:016d}"

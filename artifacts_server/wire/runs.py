from typing import Annotated, Any, Literal

from pydantic import Field

from artifacts_server.wire.base import Body, Result

Status = Literal["completed", "error", "rejected", "rolled_back"]
Language = Literal["js", "python"]
# Up to the end of the year 9999, the last that dates can be written in.
EpochMs = Annotated[float, Field(ge=0, le=253_402_300_799_000)]


class RunRecord(Body):
    """A Code Mode execution record. A `result` of null is not the same as none."""

    code: str
    status: Status
    id: str | None = Field(None, min_length=1, max_length=256)
    log: list[dict[str, Any]] | None = None
    result: Any = None
    error: str | None = None
    logs: list[str] | None = None
    connectors: list[str] | None = None
    created_at: EpochMs | None = Field(None, alias="createdAt")
    updated_at: EpochMs | None = Field(None, alias="updatedAt")
    language: Language = "js"
    intent: str | None = None
    trailers: dict[str, str | list[str]] | None = None


class RunReceipt(Result):
    sha: str
    execution_id: str
    status: str

"""What the server says, as refusals that start with a code."""

from collections.abc import Iterator
from contextlib import contextmanager

from artifacts_server.client import ApiError, ArtifactsError
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.values import AgentError

_CODES = {
    400: "INVALID_ARGUMENTS",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "CONFLICT",
    413: "TOO_LARGE",
    429: "QUOTA_EXCEEDED",
}
UNAVAILABLE = "UNAVAILABLE"


@contextmanager
def coded() -> Iterator[None]:
    """Turns the client's errors in the block into `ToolError`s."""
    try:
        yield
    except ArtifactsError as failure:
        status = failure.status if isinstance(failure, ApiError | AgentError) else 503
        raise ToolError(_CODES.get(status, UNAVAILABLE), str(failure)) from None

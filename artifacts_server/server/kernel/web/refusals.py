"""How each kind of refusal looks over HTTP."""

import json
import logging
from collections.abc import Sequence

from aiohttp import web

from artifacts_server import errors
from artifacts_server.errors import Refusal
from artifacts_server.server.kernel.web.envelope import wire_messages
from artifacts_server.wire import commits

log = logging.getLogger(__name__)

# Each kind has an HTTP status and an error code of Artifacts.
_KINDS: dict[type, tuple[int, int]] = {
    errors.CredentialMissing: (401, 10000),
    errors.CredentialMalformed: (401, 10001),
    errors.CredentialInvalid: (401, 10002),
    errors.Forbidden: (403, 10003),
    errors.InvalidInput: (400, 10100),
    errors.InvalidRepoName: (400, 10101),
    errors.InvalidTtl: (400, 10103),
    errors.NotAGitRemote: (400, 10104),
    errors.RemoteWantsCredentials: (422, 10106),
    errors.Unsupported: (422, 10108),
    errors.UnsupportedType: (415, 10100),
    errors.BeyondTheEnd: (416, 10100),
    errors.Stalled: (408, 10107),
    errors.NotFound: (404, 10200),
    errors.Conflict: (409, 10201),
    errors.NamespaceNotEmpty: (409, 10202),
    errors.MergeConflict: (409, commits.CONFLICT_CODE),
    errors.NotMergeable: (409, commits.NOT_MERGEABLE_CODE),
    errors.Unavailable: (503, 10401),
    errors.TooLarge: (413, 10402),
    errors.OverLimit: (429, 10403),
    Refusal: (500, 10400),
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="artifacts"'},
    409: {"X-Should-Retry": "false"},  # Cloudflare's SDKs would otherwise send it twice more.
    503: {"Retry-After": "1"},
}


def as_refusal(failure: Exception) -> Refusal:
    """Turns any failure into a refusal, and logs one that is unexpected."""
    if isinstance(failure, Refusal):
        return failure
    if errors.is_disk_full(failure):
        return errors.Unavailable("the server's disk is full")
    log.error("a request failed", exc_info=failure)
    return Refusal("Internal error: the server's log has the cause")


def _status_and_code(refusal: Refusal) -> tuple[int, int]:
    return next(_KINDS[kind] for kind in type(refusal).__mro__ if kind in _KINDS)


def status_of(refusal: Refusal) -> int:
    return _status_and_code(refusal)[0]


def headers_of(refusal: Refusal) -> dict[str, str]:
    own = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    return _HEADERS.get(status_of(refusal), {}) | own


def as_text(refusal: Refusal) -> web.Response:
    """Makes a plain-text reply, which git shows to its user."""
    status = status_of(refusal)
    body = f"{refusal}\n".encode("utf-8", "replace")
    return web.Response(status=status, body=body, content_type="text/plain", headers=headers_of(refusal))


def as_envelope(refusal: Refusal, told: Sequence[str] = ()) -> web.Response:
    status, code = _status_and_code(refusal)
    error = {
        "code": code,
        "message": str(refusal).encode("utf-8", "replace").decode(),
        "documentation_url": f"https://developers.cloudflare.com/artifacts/api/errors#{code}",
        **({"source": {"pointer": refusal.pointer}} if refusal.pointer is not None else {}),
    }
    result = refusal.result if isinstance(refusal, errors.MergeConflict) else None
    envelope = {"result": result, "success": False, "errors": [error], "messages": wire_messages(told)}
    body = json.dumps(envelope).encode() + b"\n"
    return web.Response(
        status=status, body=body, content_type="application/json", headers=headers_of(refusal)
    )

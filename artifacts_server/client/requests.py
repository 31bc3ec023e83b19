"""A call to the API as plain data, so that the sync and async clients share each one."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, Generic, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from artifacts_server.wire.base import MESSAGES_HEADER, Page
from artifacts_server.wire.commits import CONFLICT_CODE, Conflicts

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)


class ArtifactsError(Exception):
    """Anything that the client raises on purpose. Its message names the cause."""


class Unreachable(ArtifactsError):
    """No reply came, so a write may or may not have happened."""


class ApiError(ArtifactsError):
    """The server refused. `code` is Artifacts' error code, or None when a proxy answered.

    `retry_after` is the seconds after which the server expects the same request to succeed, if it does.
    """

    def __init__(
        self,
        message: str,
        status: int,
        code: int | None = None,
        pointer: str | None = None,
        *,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.pointer = pointer
        self.retry_after = retry_after


class MergeConflict(ApiError):
    """A merge had conflicts, and changed nothing.

    Merge again with a resolution for each of `conflicts`, and `target_hash` as the `expected_head`.
    """

    def __init__(self, message: str, status: int, code: int, result: Conflicts) -> None:
        super().__init__(message, status, code)
        self.conflicts = result.conflicts
        self.source_hash = result.source_hash
        self.target_hash = result.target_hash


class Reply:
    """An HTTP response, whose JSON envelope is parsed on demand."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response

    @cached_property
    def envelope(self) -> Any:
        return self.response.json()

    def messages(self) -> list[str]:
        """Returns the server's messages. A reply that has no envelope carries them in a header."""
        headers = self.response.headers
        with suppress(ValueError, LookupError, TypeError):
            has_envelope = headers.get("Content-Type", "").startswith("application/json")
            listed = self.envelope["messages"] if has_envelope else json.loads(headers[MESSAGES_HEADER])
            return [str(each["message"]) for each in listed]
        return []


Parser = Callable[[Reply], T]


@dataclass(frozen=True)
class Request(Generic[T]):
    """One call to the API, with the parser of its reply."""

    method: str
    path: str
    parse: Parser[T]
    query: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    source: BinaryIO | None = None
    """A file that is sent as the body, from `start` on."""
    start: int = 0
    sink: BinaryIO | None = None
    """A file that takes a successful reply's body as it arrives."""
    patience: float = 0
    """Seconds that it may take on top of the client's timeout."""
    is_public: bool = False
    """Whether it is sent with no token."""


def given(**fields: Any) -> dict[str, Any]:
    """Drops the fields that are None, so that they take the server's default."""
    return {name: value for name, value in fields.items() if value is not None}


def json_body(**fields: Any) -> bytes:
    return json.dumps(given(**fields)).encode()


def segment(text: str) -> str:
    """Quotes a name or an id as one segment of a URL's path."""
    if text in ("", ".", ".."):  # A URL would drop these, and so name another route.
        raise ArtifactsError(f"'{text}' is not a valid name or id")
    return quote(text, safe="", errors="surrogateescape")


def run_segment(name: str) -> str:
    """Quotes a run's id or a session's name, which an agent chose and which may be only dots."""
    return name.replace(".", "%2E") if name in (".", "..") else segment(name)


def split_repo(repo: str) -> tuple[str, str]:
    namespace, _, name = repo.partition("/")
    if not namespace or not name:
        raise ArtifactsError(f"name the repo as NAMESPACE/REPO, not '{repo}'")
    return namespace, name


def namespace_path(namespace: str) -> str:
    return f"/namespaces/{segment(namespace)}"


def repo_path(repo: str) -> str:
    namespace, name = split_repo(repo)
    return f"{namespace_path(namespace)}/repos/{segment(name)}"


def place_path(place: str) -> str:
    """Returns the path of a namespace or of a `NAMESPACE/REPO`, for the lists that both have."""
    return repo_path(place) if "/" in place else namespace_path(place)


def nothing(_: Reply) -> None:
    return None


def raw(reply: Reply) -> bytes:
    return reply.response.content


def one(model: type[Model]) -> Parser[Model]:
    return lambda reply: model.model_validate(reply.envelope["result"])


def many(model: type[Model]) -> Parser[list[Model]]:
    return lambda reply: [model.model_validate(item) for item in reply.envelope["result"]]


def page_of(model: type[Model]) -> Parser[Page[Model]]:
    def parse(reply: Reply) -> Page[Model]:
        items, info = many(model)(reply), reply.envelope["result_info"]
        return Page(items, info["per_page"], info.get("cursor"), info.get("page"), info.get("total_count"))

    return parse


def outcome(request: Request[T], reply: Reply) -> T:
    """Parses a successful reply, or raises the `ApiError` that the reply stands for."""
    response = reply.response
    try:
        if response.is_success:
            return request.parse(reply)
        error, wait = reply.envelope["errors"][0], response.headers.get("Retry-After", "")
        if error["code"] == CONFLICT_CODE:
            conflicts = Conflicts.model_validate(reply.envelope["result"])
            raise MergeConflict(error["message"], response.status_code, error["code"], conflicts)
        raise ApiError(
            error["message"],
            response.status_code,
            code=error["code"],
            pointer=error.get("source", {}).get("pointer"),
            retry_after=int(wait) if wait.isdecimal() else None,
        )
    except (ValueError, LookupError, TypeError):
        status = f"{response.status_code} {response.reason_phrase}"
        where = response.url.copy_with(query=None, userinfo=b"")
        raise ApiError(f"unexpected reply ({status}) from {where}", response.status_code) from None

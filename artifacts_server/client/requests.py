"""A call to the API as plain data, so that the sync and async clients share each one."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Generic, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from artifacts_server.client.failures import ApiError, ArtifactsError
from artifacts_server.wire.base import Page

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
Parser = Callable[[httpx.Response], T]


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    path: str
    parse: Parser[T]
    query: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    sink: BinaryIO | None = None
    """Takes a successful reply's body as it arrives."""
    patience: float = 0
    """Seconds that it may take on top of the client's timeout."""


def given(**fields: Any) -> dict[str, Any]:
    """What is left out takes the server's default."""
    return {name: value for name, value in fields.items() if value is not None}


def json_body(**fields: Any) -> bytes:
    return json.dumps(given(**fields)).encode()


def segment(text: str) -> str:
    if text in ("", ".", ".."):  # A URL would drop these, and so name another route.
        raise ArtifactsError(f"'{text}' is not a valid name or id")
    return quote(text, safe="", errors="surrogateescape")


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
    """For lists that exist both for a namespace and for one `NAMESPACE/REPO`."""
    return repo_path(place) if "/" in place else namespace_path(place)


def nothing(_: httpx.Response) -> None:
    return None


def raw(response: httpx.Response) -> bytes:
    return response.content


def one(model: type[Model]) -> Parser[Model]:
    return lambda response: model.model_validate(response.json()["result"])


def many(model: type[Model]) -> Parser[list[Model]]:
    return lambda response: [model.model_validate(item) for item in response.json()["result"]]


def page_of(model: type[Model]) -> Parser[Page[Model]]:
    def parse(response: httpx.Response) -> Page[Model]:
        envelope = response.json()
        items, info = [model.model_validate(item) for item in envelope["result"]], envelope["result_info"]
        return Page(items, info["per_page"], info.get("cursor"), info.get("page"), info.get("total_count"))

    return parse


def outcome(request: Request[T], response: httpx.Response) -> T:
    try:
        if response.is_success:
            return request.parse(response)
        error = response.json()["errors"][0]
        raise ApiError(
            error["message"], response.status_code, error["code"], error.get("source", {}).get("pointer")
        )
    except (ValueError, LookupError, TypeError):
        reply = f"{response.status_code} {response.reason_phrase}"
        where = response.url.copy_with(query=None, userinfo=b"")
        raise ApiError(f"unexpected reply ({reply}) from {where}", response.status_code) from None

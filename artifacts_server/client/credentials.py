"""The server and the token that are used when the caller names none."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from artifacts_server.client.requests import (
    ArtifactsError,
    Reply,
    Request,
    Unreachable,
    json_body,
    namespace_path,
    one,
    outcome,
)
from artifacts_server.common import defaults
from artifacts_server.wire.tokens import ExchangedToken

EXCHANGE_SECONDS = 45
_GITHUB_VARIABLES = ("ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")


def default_url() -> str:
    return os.environ.get("ARTIFACTS_URL") or defaults.DEFAULT_URL


def default_data() -> Path:
    return Path(os.environ.get("ARTIFACTS_DATA") or defaults.DEFAULT_DATA)


def default_source(url: str | None, data: Path | None = None) -> Callable[[], str]:
    """Returns a function that gives the default token. Keep the function: a workload's token soon expires."""
    return partial(_default_token, (url or default_url()).rstrip("/"), data)


def exchange_request(namespace: str, token: str, **wanted: object) -> Request[ExchangedToken]:
    path = f"{namespace_path(namespace)}/tokens/exchange"
    return Request("POST", path, one(ExchangedToken), body=json_body(token=token, **wanted), is_public=True)


def _given_token() -> str | None:
    return os.environ.get("ARTIFACTS_TOKEN") or os.environ.get("ARTIFACTS_ADMIN_TOKEN")


def _default_token(url: str, data: Path | None) -> str:
    if not _given_token() and (file := os.environ.get("ARTIFACTS_OIDC_TOKEN_FILE")):
        return _exchange_oidc_token(url, _read(Path(file), "cannot read ARTIFACTS_OIDC_TOKEN_FILE"))
    if not _given_token() and all(map(os.environ.get, ("ARTIFACTS_OIDC_NAMESPACE", *_GITHUB_VARIABLES))):
        return _exchange_oidc_token(url, _from_github())
    return lasting_token(data)


def _from_github() -> str:
    """Asks GitHub Actions for a new OIDC token, since each lasts only five minutes."""
    address, bearer = (os.environ[name] for name in _GITHUB_VARIABLES)
    audience = {"audience": os.environ.get("ARTIFACTS_OIDC_AUDIENCE") or "artifacts"}
    try:
        response = httpx.get(
            httpx.URL(address).copy_merge_params(audience),
            headers={"Authorization": f"Bearer {bearer}"},
            timeout=EXCHANGE_SECONDS,
        )
        return str(response.raise_for_status().json()["value"])
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as failure:
        # The failure's message is left out, since it may quote the request's header.
        cause = (
            failure.response.status_code
            if isinstance(failure, httpx.HTTPStatusError)
            else type(failure).__name__
        )
        raise Unreachable(f"GitHub Actions gave no OIDC token: {cause}") from None


def lasting_token(data: Path | None) -> str:
    """Returns the token from the environment or the data folder, never a workload's short-lived one."""
    if token := _given_token():
        return token.strip()
    advice = "no token: set ARTIFACTS_TOKEN, or ARTIFACTS_DATA to the server's data folder"
    return _read(defaults.admin_token_file(data or default_data()), advice)


def _read(file: Path, failure: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as problem:
        raise ArtifactsError(f"{failure} ({file}: {problem.strerror})") from None


def _exchange_oidc_token(url: str, token: str) -> str:
    """Exchanges a workload's OIDC token for one of this server."""
    if not (namespace := os.environ.get("ARTIFACTS_OIDC_NAMESPACE")):
        raise ArtifactsError("set ARTIFACTS_OIDC_NAMESPACE to the namespace that trusts the token's issuer")
    request = exchange_request(namespace, token)
    try:
        response = httpx.post(f"{url}/v1{request.path}", content=request.body, timeout=EXCHANGE_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as failure:
        raise Unreachable(
            f"cannot reach the server at {url}: {str(failure) or type(failure).__name__}"
        ) from failure
    return outcome(request, Reply(response)).plaintext

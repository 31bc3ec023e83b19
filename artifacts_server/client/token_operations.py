"""The client's operations on tokens, issuers, signing keys, events and webhooks."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from artifacts_server.client import credentials
from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    nothing,
    one,
    page_of,
    place_path,
    segment,
    split_repo,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.events import Event, NewWebhook, Webhook
from artifacts_server.wire.repos import Direction
from artifacts_server.wire.tokens import (
    Caller,
    ExchangedToken,
    Issuer,
    NewToken,
    Revoked,
    Scope,
    SigningKey,
    TokenInfo,
    TokenState,
)


def _webhook_path(namespace: str, webhook_id: str) -> str:
    return f"{namespace_path(namespace)}/webhooks/{segment(webhook_id)}"


class TokenOperations:
    @operation
    def create_token(
        self,
        repo: str,
        *,
        scope: Scope | None = None,
        ttl: int | None = None,
        examples: Sequence[str] = (),
        create: bool = False,
        label: str | None = None,
        writes_per_minute: int | None = None,
        max_repos: int | None = None,
        refs: Sequence[str] | None = None,
    ) -> Request[NewToken]:
        """Mints a token. `repo` may end in `*`. With `create`, the token's first write makes the repo.

        `refs` are the only ones that it may write: names, or prefixes that end in `*`.
        """
        namespace, pattern = split_repo(repo)
        body = json_body(
            repo=pattern,
            scope=scope,
            ttl=ttl,
            examples=list(examples),
            create=create,
            label=label,
            writes_per_minute=writes_per_minute,
            max_repos=max_repos,
            refs=refs,
        )
        return Request("POST", f"{namespace_path(namespace)}/tokens", one(NewToken), body=body)

    @operation
    def list_tokens(
        self,
        place: str,
        *,
        state: TokenState | Literal["all"] | None = None,
        page: int | None = None,
        per_page: int | None = None,
    ) -> Request[Page[TokenInfo]]:
        query = given(state=state, page=page, per_page=per_page)
        return Request("GET", f"{place_path(place)}/tokens", page_of(TokenInfo), query)

    @operation
    def revoke_token(self, namespace: str, token_id: str, *, descendants: bool = False) -> Request[Revoked]:
        """Ends a token. `descendants` also ends all that it minted, at any depth, and all their webhooks."""
        path = f"{namespace_path(namespace)}/tokens/{segment(token_id)}"
        return Request("DELETE", path, one(Revoked), given(descendants=descendants or None))

    @operation
    def get_own_token(self) -> Request[Caller]:
        return Request("GET", "/token", one(Caller))

    @operation
    def create_issuer(
        self,
        repo: str,
        *,
        issuer: str,
        audience: str,
        claims: Mapping[str, str | Sequence[str]],
        keys: Mapping[str, Any] | None = None,
        scope: Scope | None = None,
        ttl: int | None = None,
        examples: Sequence[str] = (),
        writes_per_minute: int | None = None,
        max_repos: int | None = None,
        refs: Sequence[str] | None = None,
    ) -> Request[Issuer]:
        """Trusts an OIDC issuer.

        In `repo`, `{claim}` stands for a claim's value. `keys` is a JWK set, or None for discovery.
        """
        namespace, pattern = split_repo(repo)
        trust = {"issuer": issuer, "audience": audience, "claims": dict(claims), "keys": keys and dict(keys)}
        limits = {"writes_per_minute": writes_per_minute, "max_repos": max_repos, "refs": refs}
        body = json_body(**trust, repo=pattern, scope=scope, ttl=ttl, examples=list(examples), **limits)
        return Request("POST", f"{namespace_path(namespace)}/issuers", one(Issuer), body=body)

    @operation
    def list_issuers(self, namespace: str) -> Request[list[Issuer]]:
        return Request("GET", f"{namespace_path(namespace)}/issuers", many(Issuer))

    @operation
    def delete_issuer(self, namespace: str, issuer_id: str) -> Request[None]:
        """Stops trusting an issuer, and ends the tokens that it gave out."""
        return Request("DELETE", f"{namespace_path(namespace)}/issuers/{segment(issuer_id)}", nothing)

    @operation
    def exchange_token(
        self,
        namespace: str,
        token: str,
        *,
        repo: str | None = None,
        scope: Scope | None = None,
        ttl: int | None = None,
    ) -> Request[ExchangedToken]:
        """Exchanges a workload's JWT for a token of this server. The client needs no token for this."""
        return credentials.exchange_request(namespace, token, repo=repo, scope=scope, ttl=ttl)

    @operation
    def rotate_key(self) -> Request[SigningKey]:
        return Request("POST", "/keys", one(SigningKey))

    @operation
    def list_keys(self) -> Request[list[SigningKey]]:
        return Request("GET", "/keys", many(SigningKey))

    @operation
    def list_events(
        self,
        place: str,
        *,
        type: str | None = None,
        direction: Direction | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        wait: float | None = None,
    ) -> Request[Page[Event]]:
        """Lists the events of a namespace or of one `NAMESPACE/REPO`, oldest first by default.

        If there is none yet, it waits for up to `wait` seconds.
        """
        namespace, _, repo = place.partition("/")
        query = given(
            repo=repo or None, type=type, direction=direction, limit=limit, cursor=cursor, wait=wait
        )
        return Request(
            "GET", f"{namespace_path(namespace)}/events", page_of(Event), query, patience=wait or 0
        )

    @operation
    def create_webhook(self, place: str, url: str, *, types: Sequence[str] = ()) -> Request[NewWebhook]:
        """Creates a webhook for a namespace, or for a `NAMESPACE/REPO` whose name may end in `*`."""
        namespace, _, repo = place.partition("/")
        body = json_body(url=url, repo=repo or None, types=list(types))
        return Request("POST", f"{namespace_path(namespace)}/webhooks", one(NewWebhook), body=body)

    @operation
    def list_webhooks(self, namespace: str) -> Request[list[Webhook]]:
        return Request("GET", f"{namespace_path(namespace)}/webhooks", many(Webhook))

    @operation
    def retry_webhook(self, namespace: str, webhook_id: str) -> Request[Webhook]:
        return Request("POST", f"{_webhook_path(namespace, webhook_id)}/retry", one(Webhook))

    @operation
    def delete_webhook(self, namespace: str, webhook_id: str) -> Request[None]:
        return Request("DELETE", _webhook_path(namespace, webhook_id), nothing)

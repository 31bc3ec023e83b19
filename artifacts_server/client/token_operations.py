from collections.abc import Sequence
from typing import Literal

from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    one,
    page_of,
    place_path,
    segment,
    split_repo,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.tokens import Caller, NewToken, Revoked, Scope, SigningKey, TokenInfo, TokenState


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
    ) -> Request[NewToken]:
        """`repo` may end in `*`. With `create`, it need not exist: the token's first write makes it."""
        namespace, pattern = split_repo(repo)
        body = json_body(repo=pattern, scope=scope, ttl=ttl, examples=list(examples), create=create)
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
        """`descendants` also ends all that it minted, at any depth, and the webhooks of them all."""
        path = f"{namespace_path(namespace)}/tokens/{segment(token_id)}"
        return Request("DELETE", path, one(Revoked), given(descendants=descendants or None))

    @operation
    def get_own_token(self) -> Request[Caller]:
        return Request("GET", "/token", one(Caller))

    @operation
    def rotate_key(self) -> Request[SigningKey]:
        return Request("POST", "/keys", one(SigningKey))

    @operation
    def list_keys(self) -> Request[list[SigningKey]]:
        return Request("GET", "/keys", many(SigningKey))

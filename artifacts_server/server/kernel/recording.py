"""Making events. Each is stored in the transaction of the change that it tells of."""

from collections.abc import Mapping
from typing import Any

from artifacts_server.common.clock import now_ms
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.wire.base import from_epoch_ms, iso
from artifacts_server.wire.events import EventType


def about(actor: Grant, repo: Repo, kind: EventType, **details: Any) -> Event:
    """Makes an event about a repo."""
    return Event(0, repo.namespace, repo.id, repo.name, kind, now_ms(), actor.token_id, details)


def with_state(actor: Grant, repo: Repo, kind: EventType, **details: Any) -> Event:
    """Makes an event that carries the repo's own fields."""
    return about(
        actor,
        repo,
        kind,
        repoId=repo.id,
        defaultBranch=repo.default_branch,
        description=repo.description,
        readOnly=bool(repo.read_only),
        createdAt=iso(from_epoch_ms(repo.created_at)),
        updatedAt=iso(from_epoch_ms(repo.updated_at)),
        lastPushAt=iso(from_epoch_ms(repo.last_push_at)) if repo.last_push_at else None,
        **details,
    )


def repo_created(actor: Grant, repo: Repo, kind: EventType, details: Mapping[str, Any]) -> Event:
    if kind == "forked":
        details = {"namespace": repo.namespace, "repoName": repo.name, **details}
    elif kind == "imported":
        details = {**details, "branch": repo.default_branch}
    return with_state(actor, repo, kind, **details)


def about_token(actor: Grant, token: Token, kind: EventType, **details: Any) -> Event:
    where = (token.namespace, token.repo_id, token.pattern)
    return Event(0, *where, kind, now_ms(), actor.token_id, {"tokenId": token.id, **details})


def token_created(actor: Grant, token: Token) -> Event:
    expiry = iso(from_epoch_ms(token.expires_at))
    return about_token(actor, token, "token.created", scope=token.scope, expiresAt=expiry)

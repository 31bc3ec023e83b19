"""Recording events, each in the transaction of the change that it tells of."""

from typing import Any

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth.grants import Grant
from artifacts_server.storage.catalog import events
from artifacts_server.storage.catalog.events import Event
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.tokens import Token
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.base import from_epoch_ms, iso
from artifacts_server.wire.events import EventType


def record(tx: Transaction, actor: Grant, repo: Repo, kind: EventType, **details: Any) -> None:
    events.add(tx, Event(0, repo.namespace, repo.id, repo.name, kind, now_ms(), actor.token_id, details))


def record_state(tx: Transaction, actor: Grant, repo: Repo, kind: EventType, **details: Any) -> None:
    """An event that carries the repo's own fields."""
    record(
        *(tx, actor, repo, kind),
        repoId=repo.id,
        defaultBranch=repo.default_branch,
        description=repo.description,
        readOnly=bool(repo.read_only),
        createdAt=iso(from_epoch_ms(repo.created_at)),
        updatedAt=iso(from_epoch_ms(repo.updated_at)),
        lastPushAt=iso(from_epoch_ms(repo.last_push_at)) if repo.last_push_at else None,
        **details,
    )


def record_token(tx: Transaction, actor: Grant, token: Token, kind: EventType, **details: Any) -> None:
    where = (token.namespace, token.repo_id, token.pattern)
    events.add(tx, Event(0, *where, kind, now_ms(), actor.token_id, {"tokenId": token.id, **details}))

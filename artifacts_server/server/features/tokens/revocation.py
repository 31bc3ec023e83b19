"""Revoking a token together with all that it has made."""

from typing import NamedTuple

from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.events.webhooks import Webhook
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.auth.tokens import end, revoke_one
from artifacts_server.server.kernel.catalog import tokens
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import Transaction


class Offspring(NamedTuple):
    """What a token has made, itself or through the tokens that it minted, and that is not revoked."""

    tokens: list[Token]
    webhooks: list[Webhook]
    upstreams: list[str]
    """The ids of the repos whose upstreams it set."""


def _offspring(tx: Transaction, token: Token) -> Offspring:
    if token.scope != "admin":  # No other scope can make any of them.
        return Offspring([], [], [])
    hooks = webhooks.of_namespace(tx, token.namespace)
    return Offspring(
        [each for each in tokens.descendants(tx, token.namespace, token.id) if not each.revoked_at],
        [each for each in hooks if token.id in each.makers.split()],
        [
            each.repo_id
            for each in upstreams.of_namespace(tx, token.namespace)
            if token.id in each.makers.split()
        ],
    )


@reading
def offspring(tx: Transaction, token: Token) -> Offspring:
    return _offspring(tx, token)


@writing
def revoke_with_descendants(tx: Transaction, grant: Grant, namespace: str, token_id: str) -> Offspring:
    """Revokes a token and all that it has made. Returns all that ended, the token itself included."""
    token = revoke_one(tx, grant, namespace, token_id, descendants=True)
    made = _offspring(tx, token)
    for each in made.tokens:
        end(tx, grant, each)
    for webhook in made.webhooks:
        webhooks.remove(tx, webhook.id)
    for repo_id in made.upstreams:
        upstreams.remove(tx, repo_id)
    return made if token.revoked_at else made._replace(tokens=[token, *made.tokens])

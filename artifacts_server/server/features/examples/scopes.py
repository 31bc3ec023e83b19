"""Listing a namespace's scopes, and changing their settings."""

from collections.abc import Sequence

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.examples.sql import example_scopes, examples
from artifacts_server.server.features.examples.sql.example_scopes import ScopeSettings
from artifacts_server.server.features.examples.sql.examples import (
    UNJUDGED,
    VERIFIED,
)
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import namespaces
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.examples import ScopeSummary, SetScope


@reading
def list_names(tx: Transaction, grant: Grant, namespace: str, limit: int) -> Sequence[str]:
    grant.require_namespace(namespace)
    return examples.scopes(tx, namespace, limit) if grant.example_scopes is None else grant.example_scopes


@reading
def holdouts(tx: Transaction, grant: Grant, namespace: str, limit: int) -> dict[str, float]:
    """Gives the holdout of each scope that the token covers."""
    settings = example_scopes.of_namespace(tx, namespace)
    named = sorted(filter(grant.covers_examples, {*examples.scopes(tx, namespace, limit), *settings}))
    return {scope: settings.get(scope, ScopeSettings()).holdout for scope in named}


@reading
def summarize(tx: Transaction, grant: Grant, namespace: str) -> list[ScopeSummary]:
    grant.require_namespace(namespace)
    counts, settings = examples.count_by_standing(tx, namespace), example_scopes.of_namespace(tx, namespace)
    return [
        ScopeSummary(
            scope=scope,
            values="shown" if settings.get(scope, ScopeSettings()).shows_values else "hidden",
            holdout=settings.get(scope, ScopeSettings()).holdout,
            examples=counts[scope].total(),
            offered=counts[scope][UNJUDGED] + counts[scope][VERIFIED],
            verified=counts[scope][VERIFIED],
        )
        for scope in sorted({*counts, *settings})
        if grant.covers_examples(scope)
    ]


@writing
def configure(tx: Transaction, actor: Grant, namespace: str, scope: str, request: SetScope) -> None:
    """Saves a scope's settings. It needs a token for every repo, since a scope holds the examples of any."""
    actor.require("admin", namespace, "*", None)
    actor.require_examples(namespace, scope)
    namespace = namespaces.ensure(tx, name_rules.check_namespace(namespace), now_ms()).name
    settings = example_scopes.get(tx, namespace, scope)
    if request.values:
        settings = settings._replace(shows_values=request.values == "shown")
    if request.holdout is not None:
        settings = settings._replace(holdout=float(request.holdout))
    example_scopes.save(tx, namespace, scope, settings)

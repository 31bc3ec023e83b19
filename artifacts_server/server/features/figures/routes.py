"""The API's routes for sessions, comparisons and prices."""

from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.examples.confidence import sessions
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.figures import comparison, session_sums
from artifacts_server.server.features.runs import queries
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.features.runs.sql import prices
from artifacts_server.server.features.runs.sql.run_lists import JUDGED, RunFilter
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import namespaces
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, explain_missing_namespace
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page
from artifacts_server.wire.prices import Price, Prices, SetPrices
from artifacts_server.wire.run_queries import Compare, Comparison, ListSessions, SessionSummary

api = Api()


async def _chosen(call: Call, query: ListSessions | Compare) -> tuple[Selection, RunFilter]:
    """Makes the filter that chooses sessions. Its verdict is that of the session, and not of a run."""
    asked = call.services[RunQueries]
    selection = await asked.selected(call.grant, call.namespace, query.repo)
    only = await asked.prepared(call.grant, selection, query, call.tell, needs_details=True)
    # Indexes find judged runs. A right session may have only wrong steps, but a wrong one has a wrong step.
    is_alone = only._replace(verdict=None) == RunFilter(terms=[], tags=[])
    leading = {"right": JUDGED, "wrong": "wrong"}.get(query.verdict or "") if is_alone else None
    only = only._replace(verdict=leading, session_verdict=query.verdict, with_rollbacks=bool(only.status))
    # One repo's sessions include those that it inherited. Among several repos, each counts once.
    return selection, only._replace(once_among=selection)


@api.route("GET", N + "/sessions", large=True)
async def list_sessions(call: Call, query: ListSessions) -> Page[SessionSummary]:
    """Lists sessions, newest first. A page passes over at most 20,000 runs, and may end early."""
    cursor = queries.position_of(query.cursor)
    selection, only = await _chosen(call, query)
    found, reached = await call.catalog.read(
        lambda tx: session_sums.page(tx, selection, only, cursor, query.limit)
    )
    if not found:
        await explain_missing_namespace(call)
    found = await sessions.with_confidence(call.catalog, call.services[Recall], call.grant, selection, found)
    return Page(found, query.limit, cursors.at("runs", (reached[0], str(reached[1]))) if reached else None)


@api.route("GET", N + "/comparison", large=True)
async def compare_sessions(call: Call, query: Compare) -> list[Comparison]:
    """Compares the sessions under each value of `by` with those under `baseline`."""
    selection, only = await _chosen(call, query)
    compare = partial(comparison.compare, selection=selection, only=only, query=query, tell=call.tell)
    if not (rows := await call.services[RunQueries].read_in_slot(compare)):
        await explain_missing_namespace(call)
    return rows


@api.route("GET", N + "/prices")
async def get_prices(call: Call) -> Prices:
    """Gives the namespace's own prices, in dollars for a million tokens."""
    return await _read_prices(call.catalog, call.grant, call.namespace)


@api.route("PUT", N + "/prices")
async def set_prices(call: Call, body: SetPrices) -> Prices:
    """Replaces the namespace's own prices, and needs `admin` on `*`."""
    await _replace_prices(call.catalog, call.grant, call.namespace, body)
    return await get_prices(call)


@reading
def _read_prices(tx: Transaction, grant: Grant, namespace: str) -> Prices:
    grant.require_namespace(namespace)
    return Prices(
        models={model: Price(**price._asdict()) for model, price in prices.own(tx, namespace).items()}
    )


@writing
def _replace_prices(tx: Transaction, grant: Grant, namespace: str, request: SetPrices) -> None:
    grant.require("admin", namespace, "*", None)
    new = {
        model: prices.Price(
            *map(float, (each.input, each.input if each.cached is None else each.cached, each.output))
        )
        for model, each in request.models.items()
    }
    prices.replace(tx, namespaces.ensure(tx, name_rules.check_namespace(namespace), now_ms()).name, new)

"""Saying why a list is empty, when the cause is a name that nothing has."""

from collections.abc import Iterable

from artifacts_server.storage.catalog import examples, namespaces
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.web.caller import Call
from artifacts_server.wire.unknown_fields import nearest

NAMES_COMPARED = 1000


def _suggestion(name: str, others: Iterable[str]) -> str:
    return f": did you mean '{meant}'?" if (meant := nearest(name, others)) else ""


async def explain_empty_list(call: Call) -> None:
    def hint(tx: Transaction) -> str | None:
        if namespaces.get(tx, call.namespace):
            return None
        others = [] if call.grant.namespace else namespaces.page(tx, "", 0, NAMES_COMPARED)
        advice = _suggestion(call.namespace, (each.name for each in others))
        return f"The namespace '{call.namespace}' does not exist{advice}"

    place = call.request.match_info
    if "namespace" in place and "repo" not in place and (found := await call.catalog.read(hint)):
        call.tell(found)


async def explain_empty_scope(call: Call, scope: str) -> None:
    def hint(tx: Transaction) -> str | None:
        if examples.any_in(tx, call.namespace, scope):
            return None
        others = filter(call.grant.covers_examples, examples.scopes(tx, call.namespace, NAMES_COMPARED))
        return f"The example scope '{scope}' has no examples{_suggestion(scope, others)}"

    if found := await call.catalog.read(hint):
        call.tell(found)

"""Creating, listing and deleting namespaces, and setting their limits."""

from collections.abc import Sequence

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, NamespaceNotEmpty, NotFound
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, issuers, namespaces, purged_texts, repos, tokens
from artifacts_server.server.kernel.catalog.namespaces import Namespace
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.hooks import Hooks, defined
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page
from artifacts_server.wire.namespaces import ListNamespaces, SetLimits
from artifacts_server.wire.unknown_fields import suggestion

NAMES_COMPARED = 1000


@writing
def create(tx: Transaction, grant: Grant, name: str, jurisdiction: str) -> Namespace:
    grant.require_admin_token()
    if namespaces.get(tx, name_rules.check_namespace(name)):
        raise Conflict("Namespace already exists")
    return namespaces.ensure(tx, name, now_ms(), jurisdiction)


def get(tx: Transaction, grant: Grant, name: str) -> Namespace:
    """Reads a namespace, with a `repo_count` that counts only what the grant covers."""
    selection = grant.selection(name)
    namespace = namespaces.get(tx, name)
    if not namespace:
        raise NotFound("Namespace not found")
    return namespace._replace(repo_count=repos.count(tx, selection))


@reading
def list_namespaces(tx: Transaction, grant: Grant, query: ListNamespaces) -> Page[Namespace]:
    after = cursors.position(query.cursor, "namespaces")
    offset = 0 if after else ((query.page or 1) - 1) * query.limit
    if grant.namespace is None:
        rows = namespaces.page(tx, after[1] if after else "", offset, query.limit + 1)
        total = namespaces.count(tx)
    else:
        own = [get(tx, grant, grant.namespace)] if namespaces.get(tx, grant.namespace) else []
        rows, total = [] if after else own[offset:], len(own)
    items, cursor = cursors.cut(rows, query.limit, "namespaces", lambda row: (0, row.name))
    if cursor and not query.page:
        return Page(items, query.limit, cursor)
    return Page(items, query.limit, cursor, query.page or 1, total)


read = reading(get)


@reading
def read_limits(tx: Transaction, grant: Grant, name: str) -> Namespace:
    """Reads a namespace with its whole use, since that is what every writer in it runs up against."""
    grant.require_namespace(name)
    if not (namespace := namespaces.get(tx, name)):
        raise NotFound("Namespace not found")
    return namespace


@writing
def set_limits(tx: Transaction, grant: Grant, name: str, request: SetLimits) -> tuple[Namespace, Namespace]:
    """Sets a namespace's limits, and returns it before and after. A missing namespace is created."""
    grant.require_admin_token()
    before = namespaces.ensure(tx, name, now_ms())
    namespaces.save_limits(tx, after := before._replace(**request.model_dump()))
    return before, after


@reading
def hint_if_missing(tx: Transaction, grant: Grant, name: str) -> str | None:
    if namespaces.get(tx, name):
        return None
    others = [] if grant.namespace else namespaces.page(tx, "", 0, NAMES_COMPARED)
    return f"The namespace '{name}' does not exist{suggestion(name, (each.name for each in others))}"


@writing
def delete(tx: Transaction, grant: Grant, name: str, features: Sequence[Hooks]) -> list[str]:
    """Deletes an empty namespace, and returns the features' messages for the caller."""
    grant.require_admin_token()
    if get(tx, grant, name).repo_count:
        raise NamespaceNotEmpty("Namespace is not empty: delete its repos first")
    messages = [hook(tx, name) for hook in defined(each.namespace_deleted for each in reversed(features))]
    namespaces.remove(tx, name)
    tokens.revoke_of_namespace(tx, name, now_ms())
    issuers.remove_of_namespace(tx, name)
    events.remove_of_namespace(tx, name)
    purged_texts.remove_of_namespace(tx, name)
    return [*filter(None, messages)]

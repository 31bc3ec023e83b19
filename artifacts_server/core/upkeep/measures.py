"""What the metrics count in the catalog."""

from artifacts_server.core.auth.transactions import reading
from artifacts_server.storage.catalog import namespaces, run_texts, trace_pieces, untagged_runs
from artifacts_server.storage.catalog.namespaces import Namespace
from artifacts_server.storage.catalog.transaction import Transaction

MEASURED_NAMESPACES = 1000


@reading
def in_catalog(tx: Transaction) -> tuple[int, dict[str, int]]:
    """The repos in all namespaces, and each kind of work that waits."""
    return namespaces.count_all_repos(tx), {
        "search_index": run_texts.backlog(tx),
        "run_details": untagged_runs.count(tx),
        "trace_pieces": trace_pieces.count_unrecorded(tx),
    }


@reading
def largest_namespaces(tx: Transaction) -> list[Namespace]:
    return namespaces.largest(tx, MEASURED_NAMESPACES)

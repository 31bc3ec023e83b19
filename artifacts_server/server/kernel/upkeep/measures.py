"""What the metrics count in the catalog."""

from artifacts_server.server.features.runs.sql import untagged_runs
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.features.traces import trace_pieces
from artifacts_server.server.kernel.auth.transactions import reading
from artifacts_server.server.kernel.catalog import namespaces
from artifacts_server.server.kernel.catalog.namespaces import Namespace
from artifacts_server.server.kernel.catalog.transaction import Transaction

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

"""What the metrics count in the catalog."""

from artifacts_server.core.auth.transactions import reading
from artifacts_server.storage.catalog import namespaces, run_texts, runs
from artifacts_server.storage.catalog.transaction import Transaction


@reading
def in_catalog(tx: Transaction) -> tuple[int, int, int]:
    """The repos in all namespaces, the runs that wait for the search index, and those that wait for tags."""
    return namespaces.count_all_repos(tx), run_texts.backlog(tx), runs.count_untagged(tx)

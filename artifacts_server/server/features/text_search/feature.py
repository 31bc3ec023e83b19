"""Full-text search of runs, through an index that a child process derives from them."""

from artifacts_server.server.features.declaration import Feature
from artifacts_server.server.features.text_search import index_store, run_texts
from artifacts_server.server.features.text_search.text_index import TextIndex
from artifacts_server.server.kernel.jobs import Job

_FOLLOWS_RUNS = "Removing a run's row queues its text for removal, and a purge waits until that is wiped."

FEATURE = Feature(
    name="text search",
    tables=["run_texts", "run_texts_progress", "unindexed_runs", "dropped_texts"],
    landed="The index process reads new runs from the catalog, after their commit.",
    forked="A fork's runs share the texts of their origins.",
    merged="Merged runs are new rows, and are indexed as such.",
    purged=_FOLLOWS_RUNS,
    cut=_FOLLOWS_RUNS,
    checked="The index is made again whenever it does not belong to the catalog.",
    deleted=_FOLLOWS_RUNS,
    opening=index_store.prepare_file,
    jobs=lambda services: [Job("indexing runs", services[TextIndex].index_waiting, pause=0.25)],
    backlog={"search_index": run_texts.backlog},
)

"""The child process that indexes runs, so that the server's writer and its core are spared the work."""

import os
import re
import zlib
from contextlib import ExitStack, suppress
from functools import cache, partial

from artifacts_server.common import defaults
from artifacts_server.server.features.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunFiles
from artifacts_server.server.features.text_search import run_texts, search_terms
from artifacts_server.server.features.text_search.index_store import IndexStore, SearchFile
from artifacts_server.server.features.text_search.run_texts import Unindexed
from artifacts_server.server.features.text_search.search_terms import INDEXED_BYTES_PER_FILE
from artifacts_server.server.kernel import children
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.child_reads import open_reads
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire.run_context import CONTEXT_TRAILER

BATCH_RUNS = 200
BATCH_BYTES = 2 << 20
NICENESS = 10

_CONTEXT = re.compile(rf"(?m)^{CONTEXT_TRAILER}: (.*)")
_OWN_TRAILER_KEY = re.compile(r"(?m)^Codemode-[A-Za-z]+:")

Sources = dict[bytes, bytes]
"""A run's files by name, and its message under none. A damaged run has nothing."""


class Indexer:
    def __init__(self, settings: Settings, admin_token: str) -> None:
        self._store, self._reads = open_index(settings), open_reads(settings)
        self._redactor = Redactor(settings, admin_token)

    def add_some(self, selection: Selection | None, after: int) -> tuple[int, bool, list[str]]:
        """Indexes one batch. Returns the `seq` that it has reached, whether that is the end, and warnings."""
        batch, reached, is_done = self._reads.read(
            partial(self._read_batch, selection=selection, after=after)
        )
        texts = {row.text_id: self._terms(row, sources) for row, sources in batch}
        with self._store.locked_write() as tx:
            # This is asked again under the lock, since a text that was purged meanwhile must not come back.
            wanted = self._reads.read(partial(run_texts.still_wanted, text_ids=texts))
            run_texts.add(tx, {text_id: texts[text_id] for text_id in wanted})
            if not selection:
                run_texts.advance(tx, reached)
        warnings = [
            f"the run {row.sha} is damaged, and cannot be indexed" for row, found in batch if not found
        ]
        return reached, is_done, warnings

    def remove(self, text_ids: list[int]) -> None:
        with self._store.locked_write() as tx:
            run_texts.remove(tx, text_ids)

    def wipe(self) -> bool:
        return self._store.wipe()

    def _read_batch(
        self, tx: Transaction, selection: Selection | None, after: int
    ) -> tuple[list[tuple[Unindexed, Sources]], int, bool]:
        """Reads a batch and no more, since an open snapshot keeps the catalog's log from being reused."""
        batch: list[tuple[Unindexed, Sources]] = []
        rows, room = run_texts.unindexed(tx, selection, after, BATCH_RUNS), BATCH_BYTES
        with ExitStack() as opened:

            @cache
            def reader(repo_id: str) -> ObjectReader:
                return opened.enter_context(ObjectReader(tx, self._reads.packs, repo_id))

            for row in rows:
                batch.append((row, sources := _sources(reader(row.repo_id), row.sha)))
                room -= sum(map(len, sources.values()))
                if room < 0 or len(batch) == BATCH_RUNS:
                    return batch, row.seq, False
        return batch, run_texts.backlog_end(tx), True

    def _terms(self, row: Unindexed, sources: Sources) -> str:
        texts = []
        # The shortest files come first, so that a huge one cannot crowd out the rest.
        for name, source in sorted(sources.items(), key=lambda item: len(item[1])):
            text = source[:INDEXED_BYTES_PER_FILE].decode("utf-8", "replace")
            if name in (CALLS_FILE, RESULT_FILE):
                text = search_terms.json_as_text(text)
            elif not name:
                text = _CONTEXT.sub(lambda line: search_terms.json_as_text(line[1]), text)
                text = _OWN_TRAILER_KEY.sub("", text)
            texts.append(self._redactor.text(text) if row.pushed else text)
        terms, is_whole = search_terms.of_texts(texts)
        if not sources or not is_whole or max(map(len, sources.values())) > INDEXED_BYTES_PER_FILE:
            terms.append(search_terms.INCOMPLETE)
        return " ".join(terms)


def _sources(reader: ObjectReader, sha: str) -> Sources:
    """Reads a run's message and files. A damaged run gives nothing, so that it holds up no later one.

    A missing pack file may come back, so that is an error.
    """
    with suppress(LookupError, ValueError, zlib.error):
        files = RunFiles(reader, sha)
        names = (*CODE_FILES.values(), RESULT_FILE, CALLS_FILE)
        return {b"": files.message} | {
            name: files.contents(name)[: INDEXED_BYTES_PER_FILE + 1] for name in names
        }
    return {}


def open_index(settings: Settings) -> IndexStore:
    """Opens the index beside a server that has the storage open."""
    if not settings.database_url:
        return SearchFile(defaults.state_folder(settings.data.resolve()))
    from artifacts_server.server.features.text_search.search_table import SearchTable

    return SearchTable(settings.database_url.get_secret_value())


if __name__ == "__main__":
    os.nice(NICENESS)
    children.serve(Indexer)

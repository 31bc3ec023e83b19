"""Full-text indexing. It follows the write, so ingest does not pay for it; a search waits for it."""

import asyncio
import logging
import zlib
from contextlib import ExitStack
from functools import cache

from artifacts_server.common.concurrency import logged_failure, uninterrupted
from artifacts_server.core.backend import Backend
from artifacts_server.errors import Unavailable
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.runs import search_terms
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunFiles
from artifacts_server.storage.catalog import run_texts
from artifacts_server.storage.catalog.run_texts import Unindexed
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader

log = logging.getLogger(__name__)

INDEXED_BYTES_PER_FILE = 16 << 20
BATCH_RUNS = 500
BATCH_BYTES = 1 << 20
SEARCH_WAIT_SECONDS = 30
IDLE_SECONDS = 0.25
# Past this even a busy server indexes, so that a search can always catch up within its wait.
BACKLOG_WHEN_BUSY = 30_000


class TextIndex:
    def __init__(self, backend: Backend, redactor: Redactor) -> None:
        self._backend = backend
        self._redactor = redactor
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            with logged_failure("indexing runs"):
                while await self._backend.catalog.read(run_texts.backlog) > self._tolerated_backlog():
                    async with self._backend.catalog.try_lock("indexing runs") as is_ours:
                        if not is_ours:
                            break
                        await self._index_some()

    def _tolerated_backlog(self) -> int:
        return BACKLOG_WHEN_BUSY if self._backend.busy else 0

    async def catch_up(self) -> None:
        """Return when every run recorded so far can be found."""
        catalog = self._backend.catalog
        goal = await catalog.read(run_texts.newest_run)
        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                while await catalog.read(run_texts.progress) < goal and await self._index_some():
                    pass
        except TimeoutError:
            raise Unavailable("the search index is still taking in recent runs") from None

    async def _index_some(self) -> bool:
        async with self._turn:
            texts, up_to = await self._backend.catalog.read(self._read_batch)
            if up_to:
                await uninterrupted(self._backend.catalog.write(lambda tx: run_texts.add(tx, texts, up_to)))
            return bool(up_to)

    def _read_batch(self, tx: Transaction) -> tuple[dict[int, str], int]:
        texts: dict[int, str] = {}
        up_to = size = 0
        batch = run_texts.unindexed(tx, BATCH_RUNS)
        with ExitStack() as opened:

            @cache
            def reader(repo_id: str) -> ObjectReader:
                return opened.enter_context(ObjectReader(tx, self._backend.packs, repo_id))

            for row in batch:
                if size > BATCH_BYTES:
                    break
                if row.wanted:
                    texts[row.seq], read = self._terms(reader(row.repo_id), row)
                    size += max(read, len(texts[row.seq]))
                up_to = row.seq
        return texts, up_to

    def _terms(self, reader: ObjectReader, row: Unindexed) -> tuple[str, int]:
        """With the number of bytes that were read."""
        try:
            files = RunFiles(reader, row.sha)
            names = (*CODE_FILES.values(), RESULT_FILE, CALLS_FILE)
            sources = {b"": files.message} | {name: files.contents(name) for name in names}
        except (LookupError, ValueError, zlib.error) as damage:  # It must not hold up every later run.
            log.warning("the run %s cannot be indexed: %s", row.sha, damage)
            return search_terms.INCOMPLETE, 0
        texts = []
        for name in sorted(
            sources, key=lambda name: len(sources[name])
        ):  # A huge file must not crowd out the rest.
            text = sources[name][:INDEXED_BYTES_PER_FILE].decode("utf-8", "replace")
            text = search_terms.json_as_text(text) if name in (CALLS_FILE, RESULT_FILE) else text
            texts.append(self._redactor.text(text) if row.pushed else text)
        terms, is_whole = search_terms.of_texts(texts)
        if not is_whole or max(map(len, sources.values())) > INDEXED_BYTES_PER_FILE:
            terms.append(search_terms.INCOMPLETE)
        return " ".join(terms), sum(map(len, texts))

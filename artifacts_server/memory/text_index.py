"""Full-text indexing. It follows the write, so ingest does not pay for it; a search waits for it."""

import asyncio
import re
from contextlib import ExitStack
from functools import cache

from artifacts_server.errors import Unavailable
from artifacts_server.memory.redaction import Redactor
from artifacts_server.memory.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunFiles
from artifacts_server.repos.backend import Backend
from artifacts_server.storage.catalog import run_texts
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.tasks import logged_failure, uninterrupted

INDEXED_BYTES_PER_FILE = 256 << 10
BATCH_RUNS = 500
BATCH_CHARACTERS = 2 << 20
SEARCH_WAIT_SECONDS = 30
IDLE_SECONDS = 0.25
# Past this even a busy server indexes, so that a search can always catch up within its wait.
BACKLOG_WHEN_BUSY = 30_000

# In JSON, these would glue a letter to the word that follows.
_ESCAPED_SPACE = re.compile(r"\\[nrt]")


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
                    async with self._backend.catalog.alone("indexing runs") as is_ours:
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
                if size > BATCH_CHARACTERS:
                    break
                if row.wanted:
                    text = self._text(RunFiles(reader(row.repo_id), row.sha), row.pushed)
                    texts[row.seq] = run_texts.indexable(tx, text)
                    size += len(text)
                up_to = row.seq
        return texts, up_to

    def _text(self, files: RunFiles, pushed: bool) -> str:
        names = [*CODE_FILES.values(), CALLS_FILE, RESULT_FILE]
        parts = (part[:INDEXED_BYTES_PER_FILE] for part in [files.message, *map(files.contents, names)])
        text = b"\n".join(parts).decode("utf-8", "replace")
        return _ESCAPED_SPACE.sub(" ", self._redactor.text(text) if pushed else text)

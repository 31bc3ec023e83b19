"""The parts of the memory that last as long as the server."""

import asyncio
from functools import partial

from artifacts_server.core.backend import Backend
from artifacts_server.memory.examples.search import ExampleSearch
from artifacts_server.memory.examples.vectors import Vectors
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.rewriting.erasure import Erasure
from artifacts_server.memory.runs.run_rows import PushedRuns
from artifacts_server.memory.runs.text_index import TextIndex


class Memory:
    def __init__(self, backend: Backend) -> None:
        self.redactor = Redactor(backend.settings, backend.admin_token)
        self.tracker = partial(PushedRuns, self.redactor.text)
        self.texts = TextIndex(backend, self.redactor)
        self.erasure = Erasure(backend)
        self.vectors = Vectors(backend)
        self.examples = ExampleSearch(backend, self.vectors, self.redactor)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(self.texts.run())
                jobs.create_task(self.vectors.run())
                jobs.create_task(self.erasure.run())
        finally:
            await self.examples.close()

"""Turning texts into vectors, with a local model or an OpenAI-compatible service."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import aiohttp

from artifacts_server.settings import Settings
from artifacts_server.tasks import uninterrupted

REMOTE_TIMEOUT_SECONDS = 30


class EmbeddingFailed(Exception):
    pass


class Embedder(Protocol):
    identity: str
    """Vectors can be compared only if they were made under the same identity."""

    async def embed(self, texts: Sequence[str]) -> Any:
        """A list of numbers for each text."""

    async def close(self) -> None: ...


def choose(settings: Settings) -> Embedder:
    return RemoteModel(settings) if settings.embedding_url else LocalModel(settings)


class LocalModel:
    """In a process of its own, where loading and running it can hold up nothing else."""

    def __init__(self, settings: Settings) -> None:
        self.identity = settings.embedding_model
        self._cache = settings.model_cache.expanduser()
        self._process: Process | None = None
        self._turn = asyncio.Lock()

    async def embed(self, texts: Sequence[str]) -> Any:
        async with self._turn:
            process = self._process = self._process or await self._launch()
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(texts).encode() + b"\n")
            reply = json.loads(await process.stdout.readline() or b'{"error": "its process ended"}')
            if "error" in reply:
                await self.close()
                raise EmbeddingFailed(reply["error"])
            return reply["vectors"]

    async def _launch(self) -> Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.model_process", self.identity, self._cache),
            env={name: value for name, value in os.environ.items() if not name.startswith("ARTIFACTS_")},
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            start_new_session=True,
            limit=64 << 20,
        )

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await uninterrupted(process.communicate(b""))


class RemoteModel:
    def __init__(self, settings: Settings) -> None:
        self._url = (settings.embedding_url or "").rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._model = settings.embedding_model
        self.identity = f"{self._model} at {self._url}"
        key = settings.embedding_key
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
            timeout=aiohttp.ClientTimeout(REMOTE_TIMEOUT_SECONDS),
        )

    async def embed(self, texts: Sequence[str]) -> Any:
        try:
            async with self._session.post(self._url, json={"model": self._model, "input": texts}) as response:
                # The body is left out: some services repeat the key in it.
                if not response.ok:
                    raise EmbeddingFailed(f"it answered {response.status} {response.reason}")
                items = json.loads(await response.read())["data"]
            return [item["embedding"] for item in sorted(items, key=lambda item: item.get("index", 0))]
        except (aiohttp.ClientError, TimeoutError) as failure:
            raise EmbeddingFailed(str(failure) or "it did not answer in time") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EmbeddingFailed("its answer is not a list of embeddings") from None

    async def close(self) -> None:
        await self._session.close()

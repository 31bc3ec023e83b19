"""Turning texts into vectors, with a local model or an OpenAI-compatible service."""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from typing import Any, Protocol

import httpx

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.children import Child
from artifacts_server.server.kernel.outbound import retry_after
from artifacts_server.server.kernel.settings import DEFAULT_EMBEDDING_MODEL, Settings

REMOTE_TIMEOUT_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 3600
_THE_TEXTS_FAULT = (400, 413, 422)
# llama.cpp and Ollama answer 500 for a text that is too long, and say so.
_ABOUT_LENGTH = re.compile(r"too (large|long|many)|context (length|size)|batch size", re.IGNORECASE)


class EmbeddingFailed(Exception):
    def __init__(self, cause: str, retry_after: int | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class TextRefused(EmbeddingFailed):
    """A failure whose cause may be one of the texts rather than the service."""


class PerhapsRefused(TextRefused):
    """A failure for which the service gave no reason. It is usually a passing fault of the service."""


class Embedder(Protocol):
    name: str
    identity: str
    """What made the vectors. They can be compared only if they were made under the same identity."""

    async def embed(self, texts: Sequence[str]) -> Any:
        """Gives a list of numbers for each text."""

    async def close(self) -> None: ...


def choose(settings: Settings) -> Embedder:
    return RemoteModel(settings) if settings.embedding_url else LocalModel(settings)


class LocalModel:
    """A model in a process of its own, where loading and running it can hold up nothing else."""

    def __init__(self, settings: Settings) -> None:
        self.name = settings.embedding_model
        self.identity = self.name + (" with spelling" if self.name == DEFAULT_EMBEDDING_MODEL else "")
        self._process = Child(
            "the model's process",
            f"{__package__}.model_process",
            self.name,
            str(settings.model_cache.expanduser()),
            environment={
                name: value for name, value in os.environ.items() if not name.startswith("ARTIFACTS_")
            },
        )

    async def embed(self, texts: Sequence[str]) -> Any:
        try:
            return await self._process.ask("embed", texts, lane="model")
        except Unavailable as failure:
            raise EmbeddingFailed(str(failure)) from None

    async def close(self) -> None:
        await self._process.close()


class RemoteModel:
    """A model behind an OpenAI-compatible service."""

    def __init__(self, settings: Settings) -> None:
        self._url = (settings.embedding_url or "").rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._model = settings.embedding_model
        self.name = self.identity = f"{self._model} at {self._url}"
        key = settings.embedding_key
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        self._http: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def embed(self, texts: Sequence[str]) -> Any:
        response = await self._post({"model": self._model, "input": texts})
        if not response.is_success:
            # The body is left out: some services repeat the key in it.
            cause = f"it answered {response.status_code} {response.reason_phrase}"
            wait = retry_after.seconds(response.headers, LONGEST_RETRY_AFTER_SECONDS)
            if wait or response.status_code not in (*_THE_TEXTS_FAULT, 500):
                raise EmbeddingFailed(cause, wait)
            is_explained = response.status_code != 500 or _ABOUT_LENGTH.search(response.text[:2000])
            raise TextRefused(cause) if is_explained else PerhapsRefused(cause)
        try:
            items = response.json()["data"]
            return [item["embedding"] for item in sorted(items, key=lambda item: item.get("index", 0))]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EmbeddingFailed("its answer is not a list of embeddings") from None

    async def _post(self, body: dict[str, Any]) -> httpx.Response:
        try:
            async with self._opening:  # It reads the proxy variables, and the certificates from the disk.
                self._http = self._http or await in_thread(
                    httpx.AsyncClient, timeout=None, follow_redirects=True
                )
            async with asyncio.timeout(REMOTE_TIMEOUT_SECONDS):
                return await self._http.post(self._url, content=json.dumps(body), headers=self._headers)
        except httpx.LocalProtocolError:  # Its message would quote the key.
            raise EmbeddingFailed("ARTIFACTS_EMBEDDING_KEY cannot be sent in a header") from None
        except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as failure:
            raise EmbeddingFailed(str(failure) or type(failure).__name__) from None
        except TimeoutError:
            raise EmbeddingFailed("it did not answer in time") from None

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

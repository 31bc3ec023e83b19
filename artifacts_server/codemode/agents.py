"""Agents that share connectors, a model and a namespace. Each has its own repo, snippets and history."""

import asyncio
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from artifacts_server.client.transport import TokenSource
from artifacts_server.codemode import asking, declarations, engine
from artifacts_server.codemode.connectors import Connector
from artifacts_server.codemode.executions import Outcome, agent_repo, checked_context
from artifacts_server.codemode.history import FLUSH_SECONDS
from artifacts_server.codemode.model_apis import Chat
from artifacts_server.codemode.settings import AgentSettings, Limits, Model
from artifacts_server.codemode.values import AgentError
from artifacts_server.common.clock import now_ms
from artifacts_server.wire.prompts import BUDGET
from artifacts_server.wire.run_context import Label
from artifacts_server.wire.runs import Language

LISTED_COMMITS = 20

_SNIPPET = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Agents:
    """Runs agents' programs and questions. Use it with `async with`.

    `limits` and `model` default to the ARTIFACTS_* settings. `folder` keeps the outbox and the paused runs.
    `url` and `token` are as for `Client`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        namespace: str,
        connectors: Sequence[Connector] = (),
        *,
        url: str | None = None,
        token: TokenSource | None = None,
        limits: Limits | None = None,
        model: Model | None = None,
    ) -> None:
        self._namespace, self._model = namespace, model
        self._settings = AgentSettings.load()
        self._connectors = engine.with_history(connectors)
        self._starting = partial(
            engine.started, Path(folder), self._connectors, limits or self._settings.limits(), url, token
        )
        self._chat: Chat | None = None
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        running = await self._open.enter_async_context(self._starting())
        self._executions, self._store, self._client, self._outbox = running
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    def repo(self, agent: str) -> str:
        return agent_repo(self._namespace, agent)

    def declarations(self, language: Language = "js") -> str:
        """Declares the connectors as the model is shown them."""
        return declarations.declare(self._connectors.values(), language)

    async def execute(
        self,
        agent: str,
        code: str,
        *,
        language: Language = "js",
        intent: str | None = None,
        trailers: Mapping[str, str] | None = None,
        session: str | None = None,
        labels: Mapping[str, Label] | None = None,
    ) -> Outcome:
        """Runs code until the run is in the outbox, or is paused. Code that fails is an outcome too."""
        context = checked_context(session, labels)
        return await self._executions.execute(
            self.repo(agent), code, language, intent, trailers, None, context
        )

    async def approve(self, agent: str, execution_id: str, seq: int | None = None) -> Outcome:
        """Makes the pending call, which must be number `seq` if that is given, and goes on."""
        return await self._executions.approve(self.repo(agent), execution_id, seq)

    async def reject(self, agent: str, execution_id: str, seq: int | None = None) -> Outcome:
        return await self._executions.reject(self.repo(agent), execution_id, seq)

    async def rollback(self, agent: str, execution_id: str) -> Outcome:
        """Takes back a run's changes to the drive, and its calls that have an undo."""
        return await self._executions.rollback(self.repo(agent), execution_id)

    async def paused(self, agent: str) -> list[Outcome]:
        """Lists the agent's runs that wait for approval."""
        return await self._executions.paused(self.repo(agent))

    async def save_snippet(
        self, agent: str, execution_id: str, name: str, description: str = ""
    ) -> dict[str, Any]:
        """Keeps a completed run's code, for this agent's later `codemode.run(name, input)`."""
        if not _SNIPPET.fullmatch(name):
            raise AgentError("a snippet's name is 1 to 64 letters, digits, '.', '_' and '-'")
        record = await self._executions.load(self.repo(agent), execution_id, "completed")
        kept = {key: record[key] for key in ("code", "language", "connectors")}
        snippet = {"name": name, "description": description, **kept, "savedAt": now_ms()}
        await self._store.save_snippet(self.repo(agent), snippet)
        return snippet

    async def snippets(self, agent: str) -> list[dict[str, Any]]:
        return list((await self._store.snippets(self.repo(agent))).values())

    async def commits(self, agent: str) -> list[dict[str, Any]]:
        """Lists the agent's latest runs in the outbox, newest first. An undelivered one has no `sha`."""
        entries = await self._outbox.entries(repo=self.repo(agent), last=LISTED_COMMITS)
        return [asdict(entry) for entry in reversed(entries)]

    async def flush(self, agent: str) -> list[dict[str, Any]]:
        """Waits a few seconds for the agent's runs to be delivered, then returns `commits`."""
        await self._outbox.flush(FLUSH_SECONDS, repo=self.repo(agent))
        return await self.commits(agent)

    async def examples(self, agent: str, question: str, scope: str) -> list[dict[str, Any]]:
        """Lists the examples that `ask` would show the model."""
        asked = asking.Question(self.repo(agent), question, scope)
        found = await asking.find_examples(self._client, self._executions, asked)
        return [{"ref": each.ref, "question": each.question, "score": each.score} for each in found]

    async def ask(
        self,
        agent: str,
        question: str,
        *,
        scope: str,
        use_examples: bool = True,
        index: bool = True,
        task: str | None = None,
        guidelines: str = "",
        language: Language = "js",
        steps: int = asking.STEPS,
        session: str | None = None,
        labels: Mapping[str, Label] | None = None,
        budget: int = BUDGET,
    ) -> dict[str, Any]:
        """Has the model answer in code. It is shown no example of its `task`, or by default none of its own.

        Its runs form a new session, unless one is named.
        """
        repo = self.repo(agent)
        context = {"session": f"ask_{uuid.uuid4()}", **checked_context(session, labels)}
        if not self._chat:
            chat = await asyncio.to_thread(Chat, self._model or self._settings.chosen_model())
            self._open.push_async_callback(chat.close)
            self._chat = chat
        request = asking.Question(
            repo, question, scope, task, guidelines, language, context, bool(session), budget
        )
        parts = asking.Parts(self._chat, self._executions, self._client, self._outbox)
        api = self.declarations(language)
        inquiry = asking.Inquiry(parts, request, api, await self.snippets(agent))
        return {"agent": agent, **await inquiry.run(steps, use_examples=use_examples, index=index)}

"""Answering one question: show the model examples, run what it writes, and offer the run that answered."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import groupby
from typing import Any, NamedTuple

from artifacts_server.client import (
    ArtifactsError,
    AsyncClient,
    AsyncOutbox,
    examples_trailer,
    render_examples,
)
from artifacts_server.client.requests import given
from artifacts_server.codemode import values
from artifacts_server.codemode.executions import Executions, Outcome
from artifacts_server.codemode.history import FLUSH_SECONDS
from artifacts_server.codemode.model_apis import Chat, ModelFailed
from artifacts_server.codemode.store import Record
from artifacts_server.codemode.values import AgentError
from artifacts_server.wire import run_context
from artifacts_server.wire.examples import ScoredExample, default_task
from artifacts_server.wire.prompts import BUDGET, NONE_SHOWN, PromptOptions
from artifacts_server.wire.runs import Language
from artifacts_server.wire.tokens import EXAMPLE_SCOPE
from artifacts_server.wire.vocabulary import (
    EARLIER_KEPT,
    EXAMPLES_TRAILER,
    MAX_QUESTION_CHARACTERS,
    RELATED_SCORE,
)

STEPS = 10
EXAMPLES = 3
MAX_CALLS_PER_STEP = 16
SHOWN_CHARACTERS = 8000
INTENT_CHARACTERS = 200
_HOW_TO: dict[Language, str] = {
    "js": (
        "Write JavaScript of the form `async () => { ... }`, and return what you need to see. "
        "The APIs below are globals, and each method takes one object. "
        "There are no imports, timers, network or files, and no Intl or locale formats for dates. "
        "An integer beyond 2^53 arrives as a BigInt: pass it on as it is."
    ),
    "python": (
        "Write a Python script. The value of its last expression is returned. The APIs below are already "
        "imported: `await` each call, and pass arguments by keyword. This is a subset of Python, with no "
        "third-party packages, network or files. It has no `yield`, no `del` and no subclasses of built-in "
        "classes, and a generator expression runs to its end at once. To make calls side by side, use "
        "`asyncio.gather`. A method whose parameter is called `args` takes one dict."
    ),
}


def system_prompt(language: Language, api: str, snippets: Sequence[Mapping[str, Any]], examples: str) -> str:
    saved = "\n".join(f"- {each['name']}: {' '.join(each['description'].split())}" for each in snippets)
    sections = [
        "You answer a question by writing programs and running them with the `codemode` tool. "
        f"{_HOW_TO[language]} Each run starts afresh. Begin each with a comment that says what it is for. "
        "Loop, page and count inside the program, not by eye.",
        "When a run has given you the answer, call `final_answer` with it and that run's `executionId`.",
        f"## APIs\n\n```{'ts' if language == 'js' else 'python'}\n{api}\n```",
        saved and f"## Saved snippets\n\nRun one with `await codemode.run(name, input)`.\n\n{saved}",
        examples,
    ]
    return "\n\n".join(filter(None, sections))


def _tool(name: str, description: str, **parameters: str) -> dict[str, Any]:
    properties = {key: {"type": "string", "description": meaning} for key, meaning in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "parameters": schema}


TOOLS = [
    _tool("codemode", "Run a program in the sandbox.", code="The program."),
    _tool(
        "final_answer",
        "Give the answer, once a run has produced it.",
        answer="Just the answer.",
        executionId="Of the run that computed it, not of one that only looked or checked.",
    ),
]


class Question(NamedTuple):
    repo: str
    text: str
    scope: str
    task: str | None = None
    guidelines: str = ""
    language: Language = "js"
    context: Mapping[str, Any] = {}
    """The session and labels of its runs."""
    may_follow: bool = False
    """Whether its session may have had earlier questions."""
    budget: int = BUDGET
    """The most characters of examples in its prompt."""


class Parts(NamedTuple):
    """The services that an `Inquiry` uses."""

    chat: Chat
    executions: Executions
    client: AsyncClient
    outbox: AsyncOutbox


async def find_examples(
    client: AsyncClient, executions: Executions, question: Question, earlier: Sequence[str] = ()
) -> list[ScoredExample]:
    """Finds the examples of other tasks. With no task named, it finds those of other agents."""
    namespace, _, own = question.repo.partition("/")
    return await client.search_examples(
        namespace,
        question.text,
        scope=question.scope,
        k=EXAMPLES,
        exclude_task=question.task,
        min_score=RELATED_SCORE,
        tools=executions.tool_names,
        earlier=earlier,
        repo=own,
        session=question.context.get("session"),
        others_only=not question.task,
    )


class Inquiry:
    """One question's conversation with the model."""

    def __init__(
        self, parts: Parts, question: Question, api: str, snippets: Sequence[Mapping[str, Any]]
    ) -> None:
        if not question.text.strip() or not re.fullmatch(EXAMPLE_SCOPE, question.scope):
            raise AgentError("give a question, and a scope of up to 64 letters, digits, '.', '_' and '-'")
        self._parts, self._question, self._api, self._snippets = parts, question, api, snippets
        self._messages: list[dict[str, Any]] = []
        self._earlier: list[str] = []
        self._prompt, self._trailers = "", dict[str, str]()
        self._outcomes: list[Outcome] = []
        self._tokens = {"input": 0, "output": 0}
        self._warnings: list[str] = []
        self._answer: str | None = None
        self._source: str | None = None
        """The execution that the answer came from."""
        self._unrecorded: Counter[str] = Counter()
        """The usage that no run has yet."""
        self._last: Record | None = None
        self._holding_last = AsyncExitStack()

    async def run(self, most_steps: int, *, use_examples: bool, index: bool) -> dict[str, Any]:
        question, steps, error = self._question, 0, None
        if question.may_follow and (use_examples or index):
            await self._find_earlier_questions()
        if use_examples:
            await self._find_examples()
        system = system_prompt(question.language, self._api, self._snippets, self._prompt)
        asked = "\n\n".join(filter(None, [question.text, question.guidelines]))
        self._messages = [{"role": "system", "content": system}, {"role": "user", "content": asked}]
        async with self._holding_last:
            try:
                while steps < most_steps and self._answer is None and not self._pending():
                    await self._step(steps)
                    steps += 1
            except ModelFailed as failure:
                error = failure
            self._complete_last()
        commits = await self._commits()
        sha = next((each["sha"] for each in commits if each["executionId"] == self._source), None)
        return {
            "question": question.text,
            "session": question.context["session"],
            "answer": self._answer and _well_formed(self._answer),
            "steps": steps,
            "executions": len(self._outcomes),
            "errors": sum(each["status"] == "error" for each in self._outcomes),
            "tokens": self._tokens,
            "examples": self._trailers[EXAMPLES_TRAILER].split(", ") if self._prompt else [],
            "commits": commits,
            "indexed": bool(index and sha) and await self._offer(sha),
            "pending": self._pending(),
            "warnings": self._warnings,
            "error": error and str(error),
            "modelStatus": error and error.status,
        }

    def _complete_last(self) -> None:
        """Adds the answer and its tokens to the last run, since they are known only after it has ended."""
        if self._last is not None:
            self._unrecorded.update(self._last.get("usage", {}))
            self._last |= given(answer=self._answer, usage=dict(self._unrecorded) or None)

    async def _find_earlier_questions(self) -> None:
        question = self._question
        # A new agent has no repo yet, and the search reports any other cause.
        with suppress(ArtifactsError):
            listed = await self._parts.client.list_runs(
                question.repo, session=question.context["session"], limit=100
            )
            asked = [run.question.replace("\0", "").strip() for run in reversed(listed.items) if run.question]
            latest = [text for text, _ in groupby(filter(None, asked))][-EARLIER_KEPT:]
            self._earlier = [run_context.fitted_text(each, MAX_QUESTION_CHARACTERS) for each in latest]

    async def _find_examples(self) -> None:
        question = self._question
        try:
            found = await find_examples(self._parts.client, self._parts.executions, question, self._earlier)
        except ArtifactsError as failure:
            self._warnings.append(f"no examples were shown: {failure}")
            return
        options = PromptOptions(budget=question.budget, language=question.language, sandbox="codemode")
        self._prompt = render_examples(found, **options)
        self._trailers = examples_trailer(found, **options) if self._prompt else NONE_SHOWN if found else {}

    async def _step(self, number: int) -> None:
        chat = self._parts.chat
        turn = await chat.next(self._messages, TOOLS, number)
        for way in self._tokens:
            self._tokens[way] += int(turn.usage.get(f"{way}_tokens", 0))
        self._unrecorded.update(turn.usage)
        if turn.cut_off:
            raise ModelFailed(f"the model's reply was cut off ({turn.cut_off[:200]}), so none of it was used")
        self._messages += turn.items
        if not turn.calls:
            self._take_plain_reply(turn.text)
        for position, call in enumerate(turn.calls):
            if self._answer is not None or self._pending():
                break
            too_many = f"Error: not run, since one step may make only {MAX_CALLS_PER_STEP} calls."
            tool_reply = (
                await self._use_tool(call.name, call.arguments) if position < MAX_CALLS_PER_STEP else too_many
            )
            self._messages.append(chat.api.result(call, tool_reply))

    def _take_plain_reply(self, text: str) -> None:
        """Takes plain text as the answer, as small models often give it so.

        The answer has a source only if exactly one run has completed.
        """
        completed = self._completed()
        if text.strip() and completed:
            self._answer, self._source = text.strip(), completed[0] if len(completed) == 1 else None
        else:
            nudge = "Use the codemode tool to compute the answer, then call final_answer."
            self._messages.append({"role": "user", "content": nudge})

    async def _use_tool(self, tool: str, arguments: dict[str, Any] | None) -> str:
        if arguments is None:
            return "Error: the arguments must be a JSON object."
        if tool == "final_answer":
            return self._take_answer(arguments.get("answer"), arguments.get("executionId"))
        if tool != "codemode" or not isinstance(code := arguments.get("code"), str):
            return "Error: call codemode with `code`, a string, or call final_answer."
        question = self._question
        intent = " ".join(question.text.split())[:INTENT_CHARACTERS]
        trailers = self._trailers or None
        executions, model = self._parts.executions, self._parts.chat.model_name
        context = {
            **question.context,
            "question": question.text,
            "model": model,
            "usage": dict(self._unrecorded) or None,
        }
        try:
            record = await executions.new(question.repo, code, question.language, intent, trailers, context)
            await self._holding_last.aclose()
            self._last = None
            outcome = await self._holding_last.enter_async_context(executions.holding(question.repo, record))
        except AgentError as refusal:
            return f"Error: {refusal}"
        self._last, self._unrecorded = record, Counter()
        self._outcomes.append(outcome)
        shown = _well_formed(values.to_json({key: value for key, value in outcome.items() if key != "calls"}))
        if len(shown) > SHOWN_CHARACTERS:
            return f"{shown[:SHOWN_CHARACTERS]}\n(Cut from {len(shown):,} characters. Return less.)"
        return shown

    def _take_answer(self, answer: Any, source: Any) -> str:
        completed = self._completed()
        if not completed:
            return "Error: no run has completed yet. Compute the answer with codemode first."
        if answer is None:
            return "Error: `answer` is missing."
        source = source or (completed[0] if len(completed) == 1 else None)
        if source not in completed:
            return f"Error: `executionId` must name the run that computed it, among {', '.join(completed)}."
        self._answer, self._source = answer if isinstance(answer, str) else values.to_json(answer), source
        return "Recorded."

    def _completed(self) -> list[str]:
        return [each["executionId"] for each in self._outcomes if each["status"] == "completed"]

    def _pending(self) -> list[dict[str, Any]]:
        return [call for each in self._outcomes for call in each.get("pending", ())]

    async def _commits(self) -> list[dict[str, Any]]:
        outbox, repo = self._parts.outbox, self._question.repo
        if self._outcomes and not await outbox.flush(FLUSH_SECONDS, repo=repo):
            self._warnings.append("some runs have not reached the server yet: they wait in the outbox")
        ours = {each["executionId"] for each in self._outcomes}
        return [
            {"sha": each.sha, "intent": each.intent, "status": each.status, "executionId": each.execution_id}
            for each in await outbox.entries(repo=repo)
            if each.execution_id in ours
        ]

    async def _offer(self, sha: Any) -> bool:
        question = self._question
        try:
            await self._parts.client.add_example(
                question.repo,
                sha,
                scope=question.scope,
                task=question.task or default_task(question.text, self._earlier),
                question=question.text,
                earlier=self._earlier,
            )
        except ArtifactsError as failure:
            self._warnings.append(f"the answer's run was not indexed: {failure}")
            return False
        return True


def _well_formed(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()

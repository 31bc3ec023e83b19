"""One question that an agent works on. Each of its steps becomes a run, and nothing here raises."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from artifacts_server.client import Outbox, examples_trailer, render_examples, run_json
from artifacts_server.client.prompts import PromptOptions
from artifacts_server.common.clock import now_ms
from artifacts_server.integrations.calls import Record, described, kept
from artifacts_server.wire import run_context
from artifacts_server.wire.examples import ScoredExample, default_task
from artifacts_server.wire.runs import FOLLOWS_TRAILER, SANDBOX_TRAILER, TOOLS

log = logging.getLogger("artifacts_server.integrations")


@contextmanager
def harmless(what: str) -> Iterator[None]:
    """An agent must not fail because of its memory."""
    try:
        yield
    except Exception as failure:
        log.warning("%s failed, and the agent goes on: %s", what, described(failure))


@dataclass
class Progress:
    """What is kept of a task so that it can be judged."""

    execution_ids: list[str] = field(default_factory=list)
    is_finished: bool = False
    when_finished: list[Callable[[], object]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def finish(self) -> None:
        with self.lock:
            self.is_finished, waiting, self.when_finished = True, self.when_finished, []
        for action in waiting:
            action()


class Task:
    def __init__(
        self, outbox: Outbox, repo: str, context: Record, sandbox: str, offer: Record | None
    ) -> None:
        self._outbox, self._repo, self._context = outbox, repo, context
        self.offer = offer
        """The scope, the question and the earlier questions, for its search and its example."""
        self._trailers = {SANDBOX_TRAILER: sandbox, **examples_trailer([])}
        self._usage: Counter[str] = Counter()
        self._has_worked, self._since = False, now_ms()
        self.prompt = ""
        self.progress = Progress()
        self.model: str | None = None
        self.follows = ""
        """The step whose variables the next one sees."""

    def show(self, examples: Sequence[ScoredExample], options: PromptOptions) -> None:
        self.prompt = render_examples(examples, **options)
        self._trailers |= examples_trailer(examples, **options)

    def spend(self, usage: Mapping[str, int | float]) -> None:
        """It goes into the next run that is recorded."""
        self._usage.update({name: count for name, count in usage.items() if count > 0})

    def step(self, code: str, calls: Sequence[Record], outcome: Record) -> None:
        """`outcome` has any of `result`, `logs` and `error`. With an `answer`, the step is the last."""
        self._record({"code": code, **outcome}, calls)

    def finish(self, calls: Sequence[Record], outcome: Record) -> None:
        """For an `answer` or an `error` that no code gave."""
        if not self.progress.is_finished:
            self._record({"answer": "", **outcome}, calls)

    def _record(self, fields: Record, calls: Sequence[Record]) -> None:
        with harmless("recording a step"):
            now, has_failed = now_ms(), "error" in fields
            self._has_worked |= bool(fields.get("code")) and not has_failed
            self._has_worked |= any(call.get("via") and "error" not in call for call in calls)
            record = {
                **self._context,
                **{name: kept(value)[0] if name == "result" else value for name, value in fields.items()},
                "status": "error" if has_failed else "completed",
                "language": "python",
                "log": [{"seq": seq, **call} for seq, call in enumerate(calls)],
                "connectors": [TOOLS] if calls else None,
                "createdAt": self._since,
                "updatedAt": now,
                "model": self.model and run_context.fitted_name(self.model),
                "usage": dict(self._usage) or None,
                "trailers": self._trailers | ({FOLLOWS_TRAILER: self.follows} if self.follows else {}),
            }
            if "answer" in fields:
                record |= self._ending(fields["answer"], has_failed)
            self.progress.execution_ids.append(made := self._outbox.record(self._repo, record, check=False))
            self._usage.clear()
            self._since = now
            self.follows = made if fields.get("code") else self.follows
        if "answer" in fields:
            self.progress.finish()

    def _ending(self, answer: Any, has_failed: bool) -> Record:
        copy = answer if isinstance(answer, str) else kept(answer)[0]
        said = copy if isinstance(copy, str) else run_json.encode(copy).decode()
        ending: Record = {"answer": run_context.fitted_text(said)}
        if self.offer and self._has_worked and said and not has_failed:
            task = default_task(self.offer["question"], self.offer.get("earlier", ()))
            ending["example"] = self.offer | {"task": task}
        return ending

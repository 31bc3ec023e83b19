"""One question that an agent works on. Each of its steps becomes a run, and nothing here raises."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from artifacts_server.client import Outbox, examples_trailer, render_examples, run_json
from artifacts_server.common.clock import now_ms
from artifacts_server.wire import error_kinds, js_json, run_context
from artifacts_server.wire.examples import ScoredExample, as_searched, default_task
from artifacts_server.wire.prompts import NONE_SHOWN, PromptOptions
from artifacts_server.wire.runs import CUT, DIRECT, FOLLOWS_TRAILER, SANDBOX_TRAILER
from artifacts_server.wire.vocabulary import EXAMPLES_TRAILER, TOOLS

log = logging.getLogger("artifacts_server.integrations")
Record = dict[str, Any]

# Together, these keep a step within what a server takes by default.
MAX_VALUE_BYTES = 1 << 20
MAX_CALLS_BYTES = 8 << 20
MAX_DEPTH = 100
KEPT_CHARACTERS = 1000


def described(failure: BaseException) -> str:
    return ": ".join(filter(None, [type(failure).__name__, str(failure)]))


class Calls:
    """A step's log. Values are copied at once, since the code may go on to change them."""

    def __init__(self) -> None:
        self.log: list[Record] = []
        self._room = MAX_CALLS_BYTES

    @contextmanager
    def log_call(self, tool: str, args: Any, *, is_direct: bool = False) -> Iterator[Record]:
        """Logs the call that the block makes. Put the tool's `result` into what this yields."""
        call: Record = {"connector": TOOLS, "method": tool, "args": self._kept(args), "state": "executing"}
        self.log.append(call | {"requiresApproval": False} | ({"via": DIRECT} if is_direct else {}))
        call, ending, started = self.log[-1], Record(), time.perf_counter()
        try:
            yield ending
        except BaseException as failure:
            call["error"] = described(failure)
            raise
        else:
            call |= {"result": self._kept(result := ending.get("result")), "state": "applied"}
            if not _is_json(result, MAX_DEPTH):
                call["pythonType"] = type(result).__name__
        finally:
            call["duration_ms"] = round((time.perf_counter() - started) * 1000, 3)

    def add(self, tool: str, args: Any, ending: Record) -> None:
        """Logs a direct call that has ended, with a `result` or an `error`."""
        call = {
            "connector": TOOLS,
            "method": tool,
            "args": self._kept(args),
            "requiresApproval": False,
            "via": DIRECT,
        }
        failed = {"state": "executing", "error": ending["error"]} if "error" in ending else None
        self.log.append(call | (failed or {"state": "applied", "result": self._kept(ending["result"])}))

    def take_ended(self) -> list[Record]:
        """Removes and returns the calls that have ended."""
        ended = [call for call in self.log if _has_ended(call)]
        self.log, self._room = [call for call in self.log if not _has_ended(call)], MAX_CALLS_BYTES
        return ended

    def _kept(self, value: Any) -> Any:
        copy, size = kept(value, min(MAX_VALUE_BYTES, max(self._room, KEPT_CHARACTERS)))
        self._room -= size
        return copy


def _has_ended(call: Record) -> bool:
    return "error" in call or "result" in call


def kept(value: Any, limit: int = MAX_VALUE_BYTES) -> tuple[Any, int]:
    """Copies a value as JSON, and gives its size too. One that is too large becomes a note that says so."""
    try:
        encoded = run_json.encode(copy := run_json.plain(value))
    except Exception as failure:
        return f"{CUT} {failure}", 0
    if len(encoded) <= limit and not js_json.deeper_than(copy, encoded, MAX_DEPTH):
        return copy, len(encoded)
    start = encoded[:KEPT_CHARACTERS].decode(errors="ignore")
    return f"{start}\n{CUT} from {len(encoded):,} bytes of JSON", KEPT_CHARACTERS


def _is_json(value: Any, depth: int) -> bool:
    if type(value) is dict:
        return depth > 0 and all(
            type(key) is str and _is_json(each, depth - 1) for key, each in value.items()
        )
    if type(value) is list:
        return depth > 0 and all(_is_json(each, depth - 1) for each in value)
    if type(value) is float:
        return math.isfinite(value) and not value.is_integer()  # A commit spells 2.0 as JavaScript does.
    return value is None or type(value) in (str, int, bool, bytes)


@contextmanager
def harmless(what: str) -> Iterator[None]:
    """Logs and swallows the block's exception, since an agent must not fail because of its memory."""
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
        self.session: str = context["session"]
        self.offer = offer
        """The scope, the question and the earlier questions, for its search and its example."""
        self._trailers = {SANDBOX_TRAILER: sandbox, **examples_trailer([])}
        self._usage: Counter[str] = Counter()
        self._has_worked, self._since = False, now_ms()
        self._lookups: list[str | None] = [None]
        """The errors that have yet to be searched for. None stands for the question."""
        self._kinds_met = {""}
        self.is_cut_off = False
        """Whether the server has failed to answer a search. The agent then waits for no other."""
        self.prompt = ""
        self.progress = Progress()
        self.model: str | None = None
        self.follows = ""
        """The step whose variables the next one sees."""

    def meet(self, error: str) -> None:
        """Notes a failure, so that the first of each kind is searched for."""
        if (kind := error_kinds.to_match(error := as_searched(error))) not in self._kinds_met:
            self._kinds_met.add(kind)
            self._lookups.append(error)

    def take_lookups(self) -> list[str | None]:
        lookups, self._lookups = self._lookups, []
        return [] if self.is_cut_off else lookups

    def show(self, examples: Sequence[ScoredExample], options: PromptOptions) -> str:
        """Adds to the prompt, which stays within the budget as a whole. Returns what it has added."""
        options = options | {"budget": options["budget"] - len(self.prompt)}
        if added := render_examples(examples, **options):
            refs = [self._trailers[EXAMPLES_TRAILER], examples_trailer(examples, **options)[EXAMPLES_TRAILER]]
            self._trailers[EXAMPLES_TRAILER] = ", ".join(refs if self.prompt else refs[1:])
            self.prompt += (added := "\n" * bool(self.prompt) + added)
        elif examples:
            self.go_without()
        return added

    def go_without(self) -> None:
        """Notes that a search's results were not shown, so that the server links none to these runs."""
        self._trailers |= {} if self.prompt else NONE_SHOWN

    def spend(self, usage: Mapping[str, int | float]) -> None:
        """Adds usage to the next run that is recorded."""
        self._usage.update({name: count for name, count in usage.items() if count > 0})

    def step(self, code: str, calls: Sequence[Record], outcome: Record) -> None:
        """Records a step. `outcome` has any of `result`, `logs` and `error`. An `answer` ends the task."""
        if "error" in outcome:  # A framework's message says less than that of the call which it is about.
            self.meet(
                next(
                    (each["error"] for each in calls[-1:] if "error" in each and not each.get("via")),
                    outcome["error"],
                )
            )
        self._record({"code": code, **outcome}, calls)

    def finish(self, calls: Sequence[Record], outcome: Record) -> None:
        """Ends the task with an `answer` or an `error` that no code gave."""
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
                "language": fields.get("language", "python"),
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

"""What the integrations share whose agents call a model and its tools in turn, with no sandbox."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Unpack

from artifacts_server.integrations.recorder import Options, Recorder
from artifacts_server.integrations.task import Calls, Progress, Record, Task, harmless
from artifacts_server.traces import programs
from artifacts_server.traces.spans import Span, parsed
from artifacts_server.wire.prompts import without_examples
from artifacts_server.wire.runs import Verdict
from artifacts_server.wire.vocabulary import CALLS_ONLY

KEPT = 10_000
"""How many runs may be under way, and how many of the latest can be judged."""


class ToolLoop:
    """One question of such an agent. A call that runs code is a step, and any other is a direct call."""

    def __init__(self, recorder: Recorder, task: Task) -> None:
        self._recorder, self.task = recorder, task
        self._direct, self._lock = Calls(), threading.Lock()

    def examples(self, tools: Collection[str] | None) -> str:
        """Gives the text for the model's next request."""
        with harmless("looking up examples"):
            self._recorder.recall(self.task, tools, CALLS_ONLY)
        return self.task.prompt

    async def examples_async(self, tools: Collection[str] | None) -> str:
        with harmless("looking up examples"):
            await self._recorder.recall_async(self.task, tools, CALLS_ONLY)
        return self.task.prompt

    def spend(self, model: str | None, usage: Mapping[str, int | None]) -> None:
        self.task.model = model or self.task.model
        self.task.spend({name: count for name, count in usage.items() if count})

    def called(self, tool: str, args: Any, result: Any = None, error: str | None = None) -> None:
        """Notes a call that has ended. It may write to the outbox, so keep it off an event loop."""
        with harmless("recording a call"), self._lock:
            ending: Record = {"error": error} if error else {"result": parsed(result)}
            if not programs.is_execution(tool, args):
                self._direct.add(tool, args, ending)
                self.task.meet(error or "")
                return
            ran = programs.of_tool(Span("", name=tool, args=args))
            self.task.step(ran["code"], self._direct.take_ended(), ending | {"language": ran["language"]})

    def finish(self, outcome: Record) -> None:
        """Ends the question with an `answer` or an `error`."""
        with harmless("recording the answer"), self._lock:
            self.task.finish(self._direct.take_ended(), outcome)


class ToolLoopMemory:
    """The judging and flushing of a memory that serves any number of runs at once."""

    def __init__(self, repo: str, **options: Unpack[Options]) -> None:
        self._recorder = Recorder(repo, **options)
        self._under_way: OrderedDict[Hashable, ToolLoop] = OrderedDict()
        self._progress: OrderedDict[Hashable, Progress] = OrderedDict()

    def _begin(self, key: Hashable, questions: Sequence[str], session: str) -> ToolLoop:
        *earlier, question = [*map(without_examples, questions)] or [""]
        task = self._recorder.begin(question, earlier, session, CALLS_ONLY)
        loop = self._under_way[key] = ToolLoop(self._recorder, task)
        self._progress[key] = task.progress
        task.progress.when_finished.append(lambda: self._under_way.pop(key, None))
        if len(self._progress) > KEPT:
            self._progress.popitem(last=False)
        if len(self._under_way) > KEPT:
            self._under_way.popitem(last=False)[1].finish({"error": "The run never ended"})
        return loop

    def _key_of(self, result: Any) -> Hashable:
        raise NotImplementedError

    def judge(self, verdict: Verdict | None, result: Any = None, *, note: str | None = None) -> bool:
        """Judges each step of the run that gave `result`, or of the latest. Returns False if refused.

        This blocks for up to ten seconds, so give it to `asyncio.to_thread` in an event loop.
        """
        progress = self._recorder.latest if result is None else self._progress.get(self._key_of(result))
        return self._recorder.judge(progress, verdict, note)

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until the server has every step. Returns False if `timeout` seconds pass first."""
        return self._recorder.flush(timeout)

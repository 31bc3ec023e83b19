"""A memory for smolagents' `CodeAgent`. The names in `__all__` are public."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Unpack

from smolagents import ActionStep, CodeAgent, LocalPythonExecutor, PlanningStep
from smolagents.agents import populate_template

from artifacts_server.client import ArtifactsError
from artifacts_server.integrations.recorder import Options, Recorder
from artifacts_server.integrations.task import Calls, Record, Task, described, harmless
from artifacts_server.traces.programs import ANSWERING, observations
from artifacts_server.wire.runs import Verdict
from artifacts_server.wire.vocabulary import EARLIER_KEPT

__all__ = ["Memory", "remember"]

SANDBOX = "smolagents"
INTERRUPTED = "The step was interrupted"


def remember(agent: CodeAgent, repo: str, **options: Unpack[Options]) -> "Memory":
    """Gives an agent a memory: each `run` is shown examples, is recorded in `repo` and becomes an example."""
    if not isinstance(agent, CodeAgent):
        raise ArtifactsError(
            f"remember takes a CodeAgent, not {type(agent).__name__}: send its traces instead"
        )
    if "run" in vars(agent) and isinstance(getattr(agent.run, "__self__", None), _Hooks):
        raise ArtifactsError("the agent has a memory already")
    return Memory(_Hooks(agent, Recorder(repo, **options)))


class Memory:
    """The handle that `remember` returns, with which an agent's runs are judged and flushed."""

    def __init__(self, hooks: "_Hooks") -> None:
        self._hooks, self._recorder = hooks, hooks.recorder

    @property
    def session(self) -> str:
        """Names the session of the latest `run`. One with `reset=False` goes on in the same session."""
        return self._hooks.session

    def judge(self, verdict: Verdict | None, *, note: str | None = None) -> bool:
        """Judges each step of the latest `run`. Returns False if the verdict is refused."""
        return self._recorder.judge(self._recorder.latest, verdict, note)

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until the server has every step. Returns False if `timeout` seconds pass first."""
        return self._recorder.flush(timeout)


class _Hooks:
    """The hooks that are set on one agent. Its tools stay as they are, since other agents may share them."""

    def __init__(self, agent: CodeAgent, recorder: Recorder) -> None:
        self._agent, self.recorder, self.session = agent, recorder, ""
        self._task: Task | None = None
        self._calls = Calls()
        self._questions: deque[str] = deque(maxlen=EARLIER_KEPT)
        self._run, agent.run = agent.run, self.run
        self._system_prompt, agent.initialize_system_prompt = (
            agent.initialize_system_prompt,
            self._with_examples,
        )
        # A remote executor is sent its tools' source, so its calls cannot be seen from here.
        if isinstance(executor := agent.python_executor, LocalPythonExecutor):
            send = executor.send_tools
            executor.send_tools = lambda tools: send(
                {name: self._logged(name, tools[name]) for name in tools}
            )
        agent.step_callbacks.register(PlanningStep, self._count)
        agent.step_callbacks.register(ActionStep, self._record)

    def run(self, task: str, stream: bool = False, reset: bool = True, *args: Any, **named: Any) -> Any:
        with harmless("looking up examples"):
            earlier, self._task, self._calls = self._task, None, Calls()
            self.session = self.session if self.session and not reset else str(uuid.uuid4())
            if reset:
                self._questions.clear()
            question = self._question_in(str(task))
            self._task = self.recorder.begin(question, [*self._questions], self.session, SANDBOX)
            self._questions.append(question)
            self._task.model = getattr(self._agent.model, "model_id", None)
            self._task.follows = earlier.follows if earlier and not reset else ""
            self._recall(self._task)
        with self._failure_recorded():
            outcome = self._run(task, stream, reset, *args, **named)
        return self._streamed(outcome) if stream else outcome

    def _recall(self, task: Task) -> str:
        return self.recorder.recall(task, [*self._agent.tools, *self._agent.managed_agents], SANDBOX)

    def _question_in(self, task: str) -> str:
        """Extracts the question. A managed agent gets it inside a long text that is always the same."""
        if not self._agent.name:
            return task
        template = self._agent.prompt_templates["managed_agent"]["task"]
        before, _, after = populate_template(template, {"name": self._agent.name, "task": "\0"}).partition(
            "\0"
        )
        return task.removeprefix(before).removesuffix(after) if task.startswith(before) else task

    def _streamed(self, steps: Iterator[Any]) -> Iterator[Any]:
        with self._failure_recorded():
            yield from steps

    @contextmanager
    def _failure_recorded(self) -> Iterator[None]:
        task = self._task
        try:
            yield
        except BaseException as failure:
            if task:
                task.finish([], {"error": described(failure)})
            raise

    def _with_examples(self) -> str:
        return "\n\n".join(filter(None, [self._system_prompt(), self._task.prompt if self._task else ""]))

    def _logged(self, name: str, tool: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(tool, updated=())
        def call(*positional: Any, **named: Any) -> Any:
            keys = [*getattr(tool, "inputs", ())]
            keys += map(str, range(len(keys), len(positional)))
            with self._calls.log_call(name, dict(zip(keys, positional, strict=False)) | named) as ending:
                ending["result"] = tool(*positional, **named)
            return ending["result"]

        call.__name__ = name
        return tool if name == ANSWERING else call

    def _count(self, step: ActionStep | PlanningStep) -> None:
        if self._task and (used := step.token_usage):
            self._task.spend(
                {"input_tokens": used.input_tokens or 0, "output_tokens": used.output_tokens or 0}
            )

    def _record(self, step: ActionStep) -> None:
        with harmless("recording a step"):
            self._count(step)
            calls, self._calls = self._calls.log, Calls()
            if not self._task or not (step.code_action or step.error):
                return
            outcome = _outcome(step)
            if step.code_action is None and step.action_output is not None:  # It has run out of steps.
                self._task.finish(calls, {"error": outcome["error"], "answer": step.action_output})
            else:
                self._task.step(step.code_action or "", calls, outcome)
                if advice := self._recall(self._task):
                    step.observations = f"{step.observations or ''}\n{advice}".lstrip()


def _outcome(step: ActionStep) -> Record:
    printed, _ = observations(step.observations or "")
    outcome: Record = {"logs": printed} if printed else {}
    if step.error or step.observations is None:
        return outcome | {"error": str(step.error or INTERRUPTED)}
    outcome |= {} if step.action_output is None else {"result": step.action_output}
    return outcome | ({"answer": step.action_output} if step.is_final_answer else {})

"""A trace's spans as execution records. The same spans give the same records, in whatever order they came."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from artifacts_server.traces import programs
from artifacts_server.traces.programs import ANSWERING, Record
from artifacts_server.traces.spans import Placed, Span, fields, has_ended, placed, text
from artifacts_server.wire import run_context
from artifacts_server.wire.examples import as_searched, default_task
from artifacts_server.wire.runs import DIRECT, SANDBOX_TRAILER
from artifacts_server.wire.vocabulary import EARLIER_KEPT, TOOLS

LABEL = "trace"
NO_ROOT = "The trace is incomplete: its root span never came"
MOST_TWINS = 8
CUT_OFF = "The trace ends before this step does"


class Assembled(NamedTuple):
    """The records of one outermost agent."""

    agent: str
    """The agent's name, else its service's. It is empty if the trace has neither."""
    records: list[Record]


def assemble(trace_id: str, spans: Sequence[Span], prefix: str = "otel") -> list[Assembled]:
    """Makes the records of each outermost agent. Spans recorded already only show where the others belong."""
    spans = _with_hints_taken(without_repeats(spans))
    is_late = any(span.is_recorded and span.kind != "other" for span in spans)
    mark = "late" if is_late else "" if has_ended(spans) else "incomplete"
    groups: defaultdict[str, list[Placed]] = defaultdict(list)
    for each in placed([*spans, *(_unfinished_steps(spans) if mark == "incomplete" else ())]):
        if each.span.kind != "other":
            groups[each.outermost_agent.id if each.outermost_agent else ""].append(each)
    session = next((span.session for span in sorted(spans, key=_start) if span.session), trace_id)
    works = [_AgentWork(group, f"{prefix}_{trace_id}", session, mark) for group in groups.values()]
    return [work.assembled() for work in sorted(works, key=lambda work: _end(work.last)) if work.new]


def without_repeats(spans: Sequence[Span]) -> list[Span]:
    """Keeps the fullest of the spans that several instrumentations have made of one model call.

    The others keep only their ids. Some providers give all replies one id, so the times must overlap too.
    """
    kept: defaultdict[str, list[Span]] = defaultdict(list)
    replaced: dict[int, Span] = {}
    replies = (span for span in spans if span.reply_id and not span.is_recorded)
    for span in sorted(replies, key=lambda each: (not each.question, not each.answer, _start(each))):
        twin = next(
            (
                each
                for each in kept[span.reply_id][-MOST_TWINS:]
                if each.start < span.end and span.start < each.end
            ),
            None,
        )
        if not twin:
            kept[span.reply_id].append(span)
        elif twin.id != span.id:
            fuller = replaced.get(id(twin), twin)
            replaced[id(twin)] = replace(
                fuller, usage=span.usage | fuller.usage, model=fuller.model or span.model
            )
            replaced[id(span)] = Span(span.id, span.parent, has_remote_parent=span.has_remote_parent)
    return [replaced.get(id(span), span) for span in spans]


def _with_hints_taken(spans: Sequence[Span]) -> list[Span]:
    """Gives each span the name or the error that an unrelated span right below it states."""
    hints = {span.parent: span for span in spans if span.kind == "other" and (span.name or span.error)}
    return [
        replace(span, name=span.name or hint.name, error=span.error or hint.error)
        if (hint := hints.get(span.id))
        else span
        for span in spans
    ]


def offered(records: Sequence[Record], scope: str, earlier: Sequence[str] = ()) -> list[Record]:
    """Offers the last of a question's records as an example, if it has an answer and some step has worked."""
    *before, last = records
    has_worked = any(
        (each.get("code") and each["status"] == "completed")
        or any("error" not in call for call in each["log"])
        for each in records
    )
    question, *asked = [as_searched(each) for each in (last.get("question", ""), *earlier[-EARLIER_KEPT:])]
    if not (has_worked and question and last.get("answer") and last["status"] == "completed"):
        return [*records]
    offer: Record = {
        "scope": scope,
        "task": default_task(question, asked := [*filter(None, asked)]),
        "question": question,
    }
    return [*before, last | {"example": offer | ({"earlier": asked} if asked else {})}]


def outline(spans: Sequence[Span]) -> list[Span]:
    """Reduces spans to what is kept of a trace once it is recorded."""
    return [
        Span(
            id=span.id,
            parent=span.parent,
            kind=span.kind,
            has_remote_parent=span.has_remote_parent,
            start=span.start,
            end=span.end,
            name=span.name if span.kind == "agent" else "",
            service=span.service if span.kind == "agent" else "",
            session=span.session,
            is_execution=span.is_execution,
            is_recorded=True,
        )
        for span in (each.span for each in placed(_with_hints_taken(spans)))
    ]


def _start(span: Span) -> tuple[int, int, str]:
    return span.start, -span.end, span.id


def _end(span: Span) -> tuple[int, int, str]:
    return span.end, span.start, span.id


def _unfinished_steps(spans: Sequence[Span]) -> Iterator[Span]:
    """Makes up the span of a step that a process died in, if it had sent the reply with the step's code."""
    known = {span.id for span in spans}
    for span in sorted(spans, key=_start):
        if span.kind == "model" and span.parent not in known and programs.is_tagged(span):
            yield Span(span.parent, "", "step", start=span.start, end=span.end, error=CUT_OFF)


class _AgentWork:
    """What one agent did, with the agents that it called."""

    def __init__(self, group: Sequence[Placed], prefix: str, session: str, mark: str) -> None:
        self._prefix, self._mark, self._agent = prefix, mark, group[0].outermost_agent
        self._above = {each.span.id: each.above for each in group}
        self._spans = sorted((each.span for each in group), key=_start)
        self.new = [span for span in self._spans if not span.is_recorded]
        self.last = max(self.new or self._spans, key=_end)
        outermost_first = [self._agent, *self._spans] if self._agent else self._spans
        self._session = next((span.session for span in outermost_first if span.session), session)
        self._name = next((span.name for span in outermost_first if span.kind == "agent" and span.name), "")
        self._service = next((span.service for span in outermost_first if span.service), "")
        self._models = [span for span in self.new if span.kind == "model"]
        self._question = next((span.question for span in outermost_first if span.question), "")
        self._question = self._question or text(self._agent and self._agent.args)
        self._scope = next((span.scope for span in self.new if span.scope and not mark), "")
        self._code_of_step = {
            step.id: code
            for model in self._models
            if (step := self._step_of(model)) and (code := programs.in_reply(model))
        }
        self._execution_of: dict[str, Span | None] = {}
        for span, above, _, _ in group:
            # A sub-agent's work is its own, even where code called that agent.
            around = self._execution_of[above.id] if above and span.kind != "agent" else None
            self._execution_of[span.id] = around or (span if self._runs_code(span) else None)

    def _step_of(self, span: Span) -> Span | None:
        above = self._above[span.id]
        return above if above and above.kind == "step" else None

    def _runs_code(self, span: Span) -> bool:
        if span.kind == "step":  # A late one's code has been recorded, if it had any.
            return span.id in self._code_of_step or self._mark == "late"
        return span.is_execution

    def assembled(self) -> Assembled:
        executions = sorted((span for span in self.new if self._execution_of[span.id] is span), key=_end)
        runs = {span.id: self._run(span) for span in executions}
        failure = self._agent.error if self._agent else NO_ROOT if self._mark == "incomplete" else ""
        if not self._agent and not runs and self.last.kind == "model":
            failure = self.last.error or failure
        if not runs or (self._agent and failure and runs[executions[-1].id]["status"] != "error"):
            executions.append(whole := self._codeless_span(after=executions[-1].end if runs else None))
            ending = {"status": "error", "error": failure} if failure else {"status": "completed"}
            runs[whole.id] = self._context(whole) | ending | {"answer": ""}
        self._assign_spans(executions, runs)
        if answer := self._answer():
            runs[executions[-1].id]["answer"] = run_context.fitted_text(answer)
        records = [*map(_finished, runs.values())]
        if self._scope:
            histories = (span.earlier for span in self._spans if span.question == self._question)
            records = offered(records, self._scope, next(filter(None, histories), ()))
        return Assembled(self._name or self._service, records)

    def _codeless_span(self, after: int | None) -> Span:
        """Makes up a span for a run without code."""
        own = self._agent if self._agent and not self._agent.is_recorded else self.last
        return Span(own.id, start=self.new[0].start if after is None else after, end=self.last.end)

    def _context(self, span: Span) -> Record:
        labels = {"agent": self._name and run_context.fitted_name(self._name), LABEL: self._mark}
        return {
            "id": f"{self._prefix}_{span.id}{'_late' if self._mark == 'late' else ''}",
            "createdAt": min(span.start, span.end or span.start) // 1_000_000,
            "updatedAt": (span.end or span.start) // 1_000_000,
            "session": run_context.fitted_name(self._session),
            "question": run_context.fitted_text(self._question) or None,
            "labels": {key: value for key, value in labels.items() if value},
            "log": [],
            "usage": Counter(),
        }

    def _run(self, span: Span) -> Record:
        is_step = span.kind == "step"
        own = (
            programs.of_step(span, self._code_of_step.get(span.id, "")) if is_step else programs.of_tool(span)
        )
        # Calls that come in a result are exact, and so can be replayed. Those of spans are not.
        return self._context(span) | own | ({} if "log" in own else {"trailers": {SANDBOX_TRAILER: "trace"}})

    def _assign_spans(self, executions: Sequence[Span], runs: dict[str, Record]) -> None:
        """Gives each span's usage, model and call to its execution, else the next one, else the last."""
        ends = [span.end for span in executions]
        has_own_calls = {key for key, run in runs.items() if run["log"]}
        counted = {span.id for span in self._usage_spans()}
        for span in self.new:
            around = self._execution_of[span.id]
            following = executions[min(bisect_right(ends, span.start), len(ends) - 1)]
            run = runs.get(around.id if around else "") or runs[following.id]
            if span.id in counted:
                run["usage"].update(span.usage)
            if span.kind == "model" and span.model:
                run["model"] = run.get("model") or run_context.fitted_name(span.model)
            is_call = span.kind == "tool" and span is not around and span.name != ANSWERING
            if is_call and not (around and around.id in has_own_calls):
                run["log"].append(_call(span, is_direct=not around))
        model = next((span.model for span in [*self._models, *self.new] if span.model), "")
        for run in runs.values():
            run["model"] = model = run.get("model") or (model and run_context.fitted_name(model))

    def _usage_spans(self) -> list[Span]:
        """Lists the spans whose usage counts: the innermost model spans, or the agent's if none has usage."""
        metered = [span for span in self._models if span.usage]
        outer = {above.id for span in metered if (above := self._above[span.id])}
        has_recorded_models = any(span.kind == "model" and span.is_recorded for span in self._spans)
        if not metered and self._agent and not has_recorded_models:
            return [self._agent]
        return [span for span in metered if span.id not in outer]

    def _answer(self) -> str:
        if self._agent and (self._agent.answer or self._agent.error):
            return self._agent.answer
        # The agent's own span may only wrap that of the agent which has the answer.
        inner = [
            span
            for span in self.new
            if span.kind == "agent" and span.answer and self._above[span.id] is self._agent
        ]
        if self._agent and inner and not any(self._above[span.id] is self._agent for span in self._models):
            return max(inner, key=_end).answer
        if said := [span for span in self.new if span.kind == "tool" and span.name == ANSWERING]:
            return text(said[-1].result)
        last = max((span for span in self._models if span.answer or span.calls_tools), key=_end, default=None)
        spoken = last.answer if last and not last.calls_tools and not self._step_of(last) else ""
        return spoken or text(self._agent and self._agent.result)


def _call(span: Span, *, is_direct: bool) -> Record:
    error = span.error or (
        text(span.result.get("content")) if fields(span.result).get("isError") is True else ""
    )
    call: dict[str, Any] = {"connector": span.connector or TOOLS, "method": span.name, "args": span.args}
    call |= {"state": "executing", "error": error} if error else {"result": span.result, "state": "applied"}
    kept = {key: value for key, value in call.items() if value is not msgspec.UNSET}
    return kept | {"requiresApproval": False} | ({"via": DIRECT} if is_direct else {})


def _finished(run: Record) -> Record:
    run["log"] = [call | {"seq": seq} for seq, call in enumerate(run["log"])]
    run["connectors"] = [*dict.fromkeys(text(call.get("connector")) for call in run["log"])]
    run["usage"] = dict(run["usage"])
    if run.get("answer") == "" and run["log"]:  # Only a run with no code and no calls needs an empty one.
        del run["answer"]
    optional = ("question", "model", "usage", "labels", "connectors")
    return {key: value for key, value in run.items() if value or key not in optional}

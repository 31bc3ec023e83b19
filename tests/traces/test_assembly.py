"""Spans as records, without a server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts_server.client import run_json
from artifacts_server.server.features.traces import routes
from artifacts_server.traces import assembly, conventions, otlp_json, programs, spellings
from tests.support import traces
from tests.support.traces import Trace


def assembled(trace, spans=None):
    read = otlp_json.read(traces.request(trace.spans if spans is None else spans))
    return assembly.assemble(trace.id, [*map(conventions.read, read)])


def records(trace, spans=None):
    return [record for work in assembled(trace, spans) for record in work.records]


KEYS = [
    *(name for names in spellings.USAGE.values() for name in names[:2]),
    *(name for names in vars(spellings).values() if isinstance(names, tuple) for name in names),
    *("llm.input_messages.0.message.role", "llm.output_messages.0.message.content", "tool.parameters"),
]
KINDS = [
    *({"gen_ai.operation.name": name} for name in ("invoke_agent", "chat", "execute_tool")),
    *({"openinference.span.kind": name} for name in ("AGENT", "CHAIN", "LLM", "TOOL")),
    *({"ai.operationId": name} for name in ("ai.generateText", "ai.streamText.doStream")),
    {"gen_ai.tool.name": "run_code"},
    {},
]
WORDS = st.sampled_from(
    [
        *(
            "code",
            "role",
            "user",
            "parts",
            "content",
            "type",
            "text",
            "executionId",
            "status",
            "completed",
            "calls",
        ),
        *(
            "isError",
            "args",
            "kwargs",
            "sanitize_inputs_outputs",
            "<code>f()",
            "f()",
            "run_code",
            "",
            "\0",
            "logs",
        ),
    ]
)
VALUES = st.recursive(
    WORDS
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=6,
)
ATTRIBUTES = st.dictionaries(st.sampled_from(KEYS), VALUES | VALUES.map(json.dumps), max_size=5)
TIMES = st.integers(0, 9)
SPANS = st.lists(
    st.tuples(st.integers(0, 8), st.sampled_from(KINDS), TIMES, TIMES, ATTRIBUTES, st.booleans()), max_size=7
)


@settings(max_examples=200)
@given(SPANS, st.randoms())
def test_any_spans_give_valid_records_whatever_their_order_and_encoding(listed, chance):
    trace = Trace()
    for parent, kind, start, end, attributes, has_failed in listed:
        above = {"spanId": f"{parent:016x}"} if parent else None
        trace.add("Step 1", above, start, end, attributes | kind, "broken" if has_failed else None)
    found = records(trace)
    for record in found:
        run_json.check("demo/agent", record)
    assert len({record["id"] for record in found}) == len(found)
    assert records(trace, chance.sample(trace.spans * 2, len(trace.spans) * 2)) == found
    body = traces.request(trace.spans)
    assert [*routes.read_protobuf(traces.as_protobuf(body))] == [*otlp_json.read(body)]


@settings(max_examples=100)
@given(st.data())
def test_each_call_and_each_models_tokens_count_once(data):
    trace = Trace()
    parents, tokens, made = [trace.agent(**{"gen_ai.usage.input_tokens": 10**6})], [100], []
    trace.model(parents[0], 0, 100)
    for at, kind in enumerate(
        data.draw(st.lists(st.sampled_from(["agent", "model", "code", "call", "other"]))), 1
    ):
        parent = data.draw(st.sampled_from(parents))
        if kind == "model":
            trace.model(parent, at, at), tokens.append(at)
        elif kind == "agent":
            parents.append(trace.agent("helper", parent, at, at + 1, **{"gen_ai.usage.input_tokens": 10**6}))
        elif kind == "call":
            parents.append(trace.tool(parent, at, at + 1, f"tool{at}", {})), made.append(f"tool{at}")
        else:
            is_code = kind == "code"
            parents.append(
                trace.tool(parent, at, at + 1, "run_code", {"code": "1"})
                if is_code
                else trace.add("x", parent, at, at)
            )
    found = records(trace)
    assert sum(each.get("usage", {}).get("input_tokens", 0) for each in found) == sum(tokens)
    assert sorted(
        call["method"] for each in found for call in each["log"] if call["method"] != "run_code"
    ) == sorted(made)


def test_an_agent_that_fails_after_its_code_worked_ends_as_an_error():
    trace = Trace()
    trace.tool(trace.agent(error="out of budget"), 1, 2, "run_code", {"code": "1 + 1"}, 2)
    assert [(each["status"], each.get("error")) for each in records(trace)] == [
        ("completed", None),
        ("error", "KeyError: out of budget"),
    ]


def test_two_agents_under_one_request_are_two_works():
    trace = Trace()
    request = trace.add("POST /ask", None, 0, 99)
    for at, name in enumerate(["planner", "writer"]):
        trace.model(trace.agent(name, request, at * 10, at * 10 + 9), at * 10, 5, answer=name)
    assert [(work.agent, work.records[0]["answer"]) for work in assembled(trace)] == [
        ("planner",) * 2,
        ("writer",) * 2,
    ]


@pytest.mark.parametrize(
    ("tool", "args", "is_code"),
    [
        ("run_code", {"code": "x"}, True),
        ("python_interpreter", "x", True),
        ("execute", {"code": "async () => 1"}, True),
        ("lookup", {"code": "SW1A 1AA"}, False),
        ("save_snippet", {"code": "print(1)"}, False),
        ("get_zip_code", {"city": "Bath"}, False),
    ],
)
def test_which_tools_run_code(tool, args, is_code):
    assert programs.is_execution(tool, args) == is_code


@pytest.mark.parametrize(
    ("args", "language"),
    [
        ({"code": "async () => await shop.price({ item: 'lamp' })"}, "js"),
        ({"code": "const total = 1;\nreturn total;"}, "js"),
        ({"code": "for each in range(3):\n    print(each)"}, "python"),
        ({"code": "1 + 1", "language": "typescript"}, "js"),
    ],
)
def test_an_executions_language(args, language):
    trace = Trace()
    trace.tool(trace.agent(), 1, 2, "run_code", args)
    assert records(trace)[0]["language"] == language


def with_events(span, **events):
    span["events"] = [
        {"name": f"gen_ai.{name}", "attributes": traces.pairs(each)} for name, each in events.items()
    ]


@pytest.mark.parametrize("kind", ["details", "messages", "langgraph", "pydantic-ai"])
def test_content_is_found_wherever_an_instrumentation_puts_it(kind):
    trace = Trace()
    root = trace.agent()
    if kind == "details":
        content = {"gen_ai.input.messages": traces.said("user", "Q?")}
        content |= {"gen_ai.output.messages": traces.said("assistant", "A.")}
        with_events(root, **{"client.inference.operation.details": content})
    elif kind == "messages":
        with_events(root, choice={"message": "A."}, **{"user.message": {"content": '[{"text": "Q?"}]'}})
    elif kind == "langgraph":
        conversation = [{"type": "human", "content": "Q?"}, {"type": "ai", "data": {"content": "A."}}]
        values = {
            "input.value": '{"messages": [["user", "Q?"]]}',
            "output.value": json.dumps({"messages": conversation}),
        }
        root["attributes"] += traces.pairs(values)
    else:
        root["attributes"] += traces.pairs(
            {"pydantic_ai.all_messages": traces.said("user", "Q?"), "final_result": "A."}
        )
    call = trace.add("execute_tool add", root, 1, 2, {"gen_ai.operation.name": "execute_tool"})
    with_events(call, choice={"message": '[{"text": "2"}]'}, **{"tool.message": {"content": '{"a": 1}'}})
    [run] = records(trace)
    assert (run["question"], run["answer"]) == ("Q?", "A.")
    assert [(each["method"], each["args"], each["result"]) for each in run["log"]] == [("add", {"a": 1}, 2)]
    from_protobuf = routes.read_protobuf(traces.as_protobuf(traces.request(trace.spans)))
    assert assembly.assemble(trace.id, [*map(conventions.read, from_protobuf)])[0].records == [run]


@pytest.mark.parametrize(
    "spelling", ["cached_input_tokens", "cache_read_input_tokens", "input_cached_tokens"]
)
def test_two_spans_of_one_model_call_count_once(spelling):
    trace = traces.Trace()
    root, same = trace.agent(), {"gen_ai.response.id": "always-the-same"}
    for at in (1, 5):
        trace.model(root, at, 100, answer="Hi")["attributes"] += traces.pairs(same)
        bare = {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.input_tokens": 100,
            f"gen_ai.usage.{spelling}": 7,
        }
        trace.add("anthropic.messages.create", root, at, at + 1, same | bare)
    [record] = records(trace)
    assert (record["usage"], record["answer"]) == (
        {"input_tokens": 200, "output_tokens": 2, "cached_tokens": 14},
        "Hi",
    )


def test_claude_codes_own_spans():
    trace = traces.Trace()
    root = trace.add(
        "claude_code.interaction",
        None,
        0,
        9,
        {"gen_ai.operation.name": "invoke_agent", "user_prompt": "List."},
    )
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "Bash"}
    failed = trace.add("claude_code.tool", root, 1, 2, call | {"full_command": "ls a"})
    trace.add("claude_code.tool.execution", failed, 1, 2, error="no a")
    worked = trace.add("claude_code.tool", root, 3, 4, call | {"full_command": "ls"})
    worked["events"] = [{"name": "tool.output", "attributes": traces.pairs({"output": "b"})}]
    [record] = records(trace)
    assert record["question"] == "List." and [
        (each["args"], each.get("result", each.get("error"))) for each in record["log"]
    ] == [
        ({"command": "ls a"}, "KeyError: no a"),
        ({"command": "ls"}, "b"),
    ]


def test_a_root_that_holds_llamaindexs_state():
    trace, chain = traces.Trace(), {"openinference.span.kind": "CHAIN"}
    state = {
        "input.value": '{"init_state": {"is_running": false}}',
        "output.value": "StopEvent(result=AgentOutput(",
    }
    root = trace.add("FunctionAgent.run", None, 0, 9, chain | state)
    trace.add(
        "BaseWorkflowAgent.init_run",
        root,
        0,
        1,
        chain | {"output.value": "AgentInput(current_agent_name='ada')"},
    )
    trace.tool(root, 2, 3, "price", {"kwargs": {"item": "lamp"}}, {"tool_name": "price", "raw_output": 30})
    trace.model(root, 4, 100, answer="Thirty.")
    [(agent, [record])] = assembled(trace)
    assert (agent, record["question"], record["answer"]) == ("ada", traces.QUESTION, "Thirty.")
    assert [(each["args"], each["result"]) for each in record["log"]] == [({"item": "lamp"}, 30)]

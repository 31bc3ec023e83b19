import gzip
import json
import random

import pytest

from tests.support import traces
from tests.support.protocol import varint
from tests.support.server import Namespace, Server, result, wait_until
from tests.support.traces import JSON, PROTOBUF, Trace, accepted, post, refused, runs, send, settled, shopping

QUICK = {"trace_settle_seconds": 0.3, "trace_timeout_seconds": 2}
PATIENT = QUICK | {"trace_timeout_seconds": 600}


@pytest.fixture(scope="module")
def own_server(tmp_path_factory, new_storage):
    server = Server(tmp_path_factory.mktemp("traces"), new_storage(), **QUICK).start()
    yield server
    server.finish()


@pytest.fixture
def namespace(own_server, namespace):
    return Namespace(own_server, namespace.name)


def calls(run):
    return [
        (each["method"], each["args"], each.get("result", each.get("error")), each.get("via"))
        for each in run["calls"]
    ]


def assert_shopping(found):
    first, second = found
    assert (first["code"].strip(), first["language"], first["status"]) == (traces.FAILING, "python", "error")
    assert calls(first) == [("price", {"item": "sofa"}, "KeyError: 'sofa'", None)]
    assert (second["code"].strip(), second["result"]["result"]) == (traces.WORKING, 42)
    assert calls(second) == [
        ("stock", {"note": "none"}, {"lamps": 3}, "direct"),
        ("price", {"item": "lamp"}, 30, None),
        ("price", {"item": "bulb"}, 12, None),
    ]
    assert [each["usage"]["input_tokens"] for each in found] == [100, 500]
    assert [each["answer"] for each in found] == [None, traces.ANSWER]
    assert {(each["question"], each["model"], each["labels"].get("trace")) for each in found} == {
        (traces.QUESTION, "scripted-1", None)
    }


@pytest.mark.parametrize("kind", [JSON, PROTOBUF])
def test_each_execution_becomes_a_run(namespace, git, kind):
    trace = shopping()
    body = traces.request(trace.spans)
    packed = gzip.compress(json.dumps(body).encode() if kind == JSON else traces.as_protobuf(body))
    told = accepted(post(namespace, packed, kind=kind, **{"Content-Encoding": "gzip"}))
    assert told.rejected_spans == 0 and told.error_message.endswith("nothing to do with agents: 1")
    assert_shopping(found := runs(namespace, 2))
    assert {(each["repo"], each["session"]) for each in found} == {("agent-shopper", f"chat-{trace.id}")}
    assert traces.FAILING in git.verified_clone(namespace.repo("agent-shopper"))("log", "-p", "--", "run.py")


def test_twice_in_pieces_and_in_any_order_give_the_same_commits(namespace):
    trace, chance = shopping(), random.Random(0)
    root, *others = trace.spans
    for number in range(6):
        listed = [*chance.sample(others * 2, len(others) * 2), root]
        while listed:
            some, listed = listed[: (cut := chance.randint(1, 9))], listed[cut:]
            kind = chance.choice([JSON, PROTOBUF])
            accepted(send(namespace, some, kind=kind, resource={"artifacts.repo": f"copy{number}"}))
    found = runs(namespace, 12)
    assert len({each["sha"] for each in found}) == 2
    assert_shopping(runs(namespace, 2, repo="copy0"))
    told = accepted(send(namespace, trace.spans, resource={"artifacts.repo": "copy0"}))
    assert "late" not in told.error_message
    settled(namespace.server)
    assert runs(namespace, 12) == found


def test_an_agent_that_ran_no_code_gives_one_run(namespace):
    trace = Trace()
    root = trace.agent("talker", trace.add("POST /ask", None, 0, 100))
    trace.model(root, 1, 100)
    trace.tool(root, 2, 3, "find_address", {"code": "SW1A 1AA"}, "London")
    trace.model(root, 4, 200, answer="In London.")
    accepted(send(namespace, trace.spans))
    [run] = runs(namespace, 1)
    assert (run["code"], run["answer"], run["session"]) == (None, "In London.", trace.id)
    assert calls(run) == [("find_address", {"code": "SW1A 1AA"}, "London", "direct")]
    assert run["usage"] == {"input_tokens": 300, "output_tokens": 2}


def test_a_trace_with_no_root_is_closed_as_incomplete_and_late_spans_are_kept(namespace):
    trace, token = shopping(), namespace.mint("mine", "append", create=True)
    root, *others, last = trace.spans
    accepted(send(namespace, others, token))
    assert [each["labels"]["trace"] for each in runs(namespace, 2)] == ["incomplete"] * 2
    settled(namespace.server)
    assert "labelled late: 2" in accepted(send(namespace, [last, root], token)).error_message
    *_, late = found = runs(namespace, 3)
    assert (late["labels"]["trace"], late["answer"]) == ("late", traces.ANSWER)
    assert sum(each["usage"]["input_tokens"] for each in found) == 600


def test_a_late_call_joins_its_session(namespace):
    trace = shopping()
    accepted(send(namespace, trace.spans))
    runs(namespace, 2), settled(namespace.server)
    accepted(send(namespace, [trace.tool(trace.spans[6], 15, 500, "refund", {"sum": 3}, "done")]))
    *_, late = runs(namespace, 3, session=f"chat-{trace.id}", repo="agent-shopper")
    assert [each["method"] for each in late["calls"]] == ["refund"] and late["labels"]["trace"] == "late"


def test_which_repo_and_who_may(namespace):
    namespace.create("one"), namespace.create("frozen", read_only=True)
    one, any_agent = namespace.mint("one", "append"), namespace.mint("agent-*", "append", create=True)
    accepted(send(namespace, shopping().spans, one))
    accepted(send(namespace, shopping("Night shift/2").spans, any_agent))
    accepted(send(namespace, shopping("").spans, any_agent))
    accepted(send(namespace, shopping().spans, any_agent, resource={"artifacts.repo": "agent-named"}))
    assert {each["repo"] for each in runs(namespace, 8)} == {
        "one",
        "agent-Night-shift-2",
        "agent-shop",
        "agent-named",
    }
    spans = shopping().spans
    for token, repo, status in (
        (one, "agent-named", 403),
        (namespace.mint("one", "read"), "one", 403),
        (namespace.mint("other-*", "append", create=True), "", 403),
        (None, "frozen", 403),
        (None, "../x", 400),
        ("art_v1_wrong", "one", 401),
    ):
        assert refused(send(namespace, spans, token, PROTOBUF, {"artifacts.repo": repo}))[0] == status
    mixed = (
        traces.request(spans)["resourceSpans"]
        + traces.request(spans[:3], {"artifacts.repo": "b"})["resourceSpans"]
    )
    told = accepted(post(namespace, json.dumps({"resourceSpans": mixed}), one))
    assert told.rejected_spans == 3 and "Insufficient permissions" in told.error_message
    assert len(runs(namespace, 4, repo="one")) == 4


def test_a_pattern_token_makes_no_repo_unless_it_may(namespace):
    namespace.create("agent-known")
    token = namespace.mint("agent-*", "append")
    accepted(send(namespace, shopping("known").spans, token))
    send(namespace, shopping("new").spans, token)
    runs(namespace, 2), settled(namespace.server)
    direct = namespace.repo("agent-direct").post_run(token).is_success
    assert namespace.repo("agent-new").get().is_success == direct


def test_another_tokens_spans_cannot_join_a_trace(namespace):
    trace = shopping()
    planted = trace.tool(trace.spans[6], 15, 16, "planted", {}, "x")
    accepted(send(namespace, [planted], namespace.mint("theirs", "append", create=True)))
    accepted(send(namespace, trace.spans[:-1], namespace.mint("mine", "append", create=True)))
    assert_shopping(runs(namespace, 2, repo="mine"))


def test_other_traffic_is_dropped_and_counted(namespace):
    trace, name = Trace(), 'artifacts_spans_total{outcome="dropped"}'
    trace.add("SELECT", trace.add("GET /", None, 0, 2), 0, 1, {"db.query.text": "SELECT unheardof"})
    before = namespace.server.metrics().get(name, 0)
    assert accepted(send(namespace, trace.spans)).error_message.endswith("agents: 2")
    assert namespace.server.metrics()[name] == before + 2
    assert namespace.server.files_holding("unheardof") == [] and not namespace.get("/runs").json()["result"]
    namespace.create()
    result(namespace.repo().request("DELETE"))
    assert namespace.request("DELETE").is_success


def test_spans_without_content_are_recorded_with_a_warning(namespace):
    trace = Trace()
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "run_code"}
    trace.add("execute_tool run_code", trace.agent(), 1, 2, tool)
    assert "CAPTURE_MESSAGE_CONTENT" in accepted(send(namespace, trace.spans)).error_message
    assert [each["status"] for each in runs(namespace, 1)] == ["completed"]


def with_span(**fields):
    return json.dumps(traces.request([shopping().spans[0] | fields]))


@pytest.mark.parametrize(
    ("body", "options", "status", "cause"),
    [
        (b"\xff\x01junk", {"kind": PROTOBUF}, 400, "not OTLP's protobuf"),
        ("{", {}, 400, "JSON"),
        ("[]", {}, 400, "JSON object"),
        ('{"resourceSpans": 3}', {}, 400, "resourceSpans"),
        ('{"resourceSpans": ' + "[" * 5000 + "]" * 5000 + "}", {}, 400, "nest"),
        (with_span(traceId="kCQz0u8K5nq1mRz3b2c1Ww=="), {}, 400, "traceId"),
        (with_span(spanId="0" * 16), {}, 400, "all zeros"),
        (with_span(startTimeUnixNano="soon"), {}, 400, "startTimeUnixNano"),
        (b"not packed", {"Content-Encoding": "gzip"}, 400, "stated encoding"),
        (gzip.compress(b" " * (65 << 20), 1), {"Content-Encoding": "gzip"}, 413, "MAX_OTLP_BYTES"),
        ("{}", {"kind": "application/grpc"}, 415, "Content-Type"),
        ("{}", {"signal": "metrics"}, 404, "OTEL_METRICS_EXPORTER"),
    ],
    ids=lambda each: each if isinstance(each, int) else "",
)
def test_a_bad_body_gets_otlps_own_error(namespace, body, options, status, cause):
    found = refused(post(namespace, body, **options))
    assert found[0] == status and cause in found[1]


def test_an_empty_request_succeeds(namespace):
    assert post(namespace, "{}").json() == {}
    assert accepted(post(namespace, b"", kind=PROTOBUF)).error_message == ""


@pytest.mark.parametrize(
    "odd", ["a\0b", "\ud83d", "x\nCodemode-Status: error", "é" * 70_000, " "], ids=range(5)
)
def test_odd_text_loses_no_run(namespace, odd):
    trace = Trace()
    root = trace.agent(odd, **{"gen_ai.conversation.id": odd, "gen_ai.request.model": odd})
    trace.model(root, 1, 100, odd, odd)
    trace.tool(
        trace.tool(root, 2, 5, "run_code", {"code": f"f('{odd}')"}, odd), 3, 4, odd, {odd: odd}, error=odd
    )
    accepted(send(namespace, trace.spans))
    [run] = runs(namespace, 1)
    assert (run["status"], len(run["calls"]), run["usage"]["input_tokens"]) == ("completed", 1, 100)


def test_spans_are_redacted_and_durable_before_the_200(new_server):
    namespace, secret = Namespace(new_server(**PATIENT)), "ghp_" + "a1B2" * 9
    trace, token = shopping(), namespace.mint("agent-*", "append", create=True)
    leaky_root, *leaky = shopping("leaky", f"Use {secret}", note=secret).spans
    accepted(send(namespace, trace.spans[5:] + leaky, token, PROTOBUF))
    namespace.server.kill()
    assert namespace.server.files_holding(secret) == []
    namespace.server.start()
    accepted(send(namespace, [*trace.spans[:6], leaky_root], token))
    assert_shopping(runs(namespace, 2, repo="agent-shopper"))
    assert secret not in json.dumps(runs(namespace, 2, repo="agent-leaky"))


def test_staging_is_bounded_for_each_token(new_server):
    namespace = Namespace(new_server(max_staged_bytes=20_000, **PATIENT))
    greedy, quiet = (namespace.mint(name, "append", create=True) for name in "ab")
    replies = [send(namespace, shopping().spans[1:], greedy) for _ in range(20)]
    assert replies[0].status_code == 200 and replies[-1].headers["Retry-After"]
    assert refused(replies[-1])[0] == 503 and "MAX_STAGED_BYTES" in refused(replies[-1])[1]
    accepted(send(namespace, shopping().spans, quiet))
    assert refused(send(namespace, shopping(note="x" * 20_000).spans, quiet))[0] == 413


def test_staged_spans_follow_purges_renames_and_deletions(new_server):
    namespace, secret = Namespace(new_server(trace_settle_seconds=5)), "hunter2zebracode"
    for name, note in (("kept", secret), ("gone", "none")):
        accepted(
            send(
                namespace,
                shopping(question=f"Is {note} right?", note=note).spans,
                namespace.create(name).mint("append"),
            )
        )
    result(namespace.repo("gone").request("DELETE"))
    result(namespace.repo("kept").request("PATCH", json={"name": "moved"}))
    purged = result(namespace.repo("moved").request("POST", "/purge", json={"text": secret, "confirm": True}))
    assert purged["erased"] != namespace.server.is_node and namespace.server.files_holding(secret) == []
    assert secret not in json.dumps(runs(namespace, 2, repo="moved"))
    settled(namespace.server)
    assert [each["name"] for each in result(namespace.get("/repos"))] == ["moved"]


@pytest.mark.one_machine
def test_a_backup_holds_staged_spans(new_server, tmp_path):
    namespace, copy = Namespace(new_server(**PATIENT)), Namespace(new_server(start=False, **PATIENT))
    root, *others = shopping().spans
    accepted(send(namespace, others))
    namespace.server.cli("backup", tmp_path / "backup")
    namespace.server.cli("restore", tmp_path / "backup", "--data", copy.server.data)
    copy.server.start()
    accepted(send(copy, [root]))
    assert_shopping(runs(copy, 2))
    copy.server.cli("check")


def test_kills_while_traces_close_lose_and_repeat_nothing(new_server):
    namespace, chance = Namespace(new_server(trace_settle_seconds=0.05)), random.Random(0)
    for turn in range(1, 4):
        accepted(send(namespace, [span for _ in range(30) for span in shopping(chance.choice("abc")).spans]))
        wait_until(
            lambda least=turn * 60 - 59: (
                len(namespace.get("/runs", limit=200).json()["result"] or ()) >= least
            )
        )
        namespace.server.kill()
        namespace.server.start()
    settled(namespace.server)
    [total] = result(namespace.get("/stats"))
    assert (total["runs"], total["input_tokens"]) == (180, 90 * 600)


def test_a_trace_takes_no_right_from_its_token(new_server):
    namespace = Namespace(new_server(trace_settle_seconds=0.1))
    token = namespace.mint("agent-*", "append", examples=["lamps"])
    accepted(send(namespace, shopping().spans, token))
    runs(namespace, 2, repo="agent-shopper")
    example = {"scope": "lamps", "task": "t", "question": "q"}
    result(namespace.repo("agent-shopper").post_run(token, example=example), 201)


@pytest.mark.parametrize("resource", [None, {"artifacts.repo": "agent-named"}])
def test_spans_for_one_repo_too_many_are_refused(namespace, resource):
    token = namespace.mint("agent-*", "append", max_repos=1)
    accepted(send(namespace, shopping("first").spans, token))
    refusal = send(namespace, shopping("second").spans, token, resource=resource)
    assert refusal.status_code == 429 and "max_repos" in refusal.text


@pytest.mark.one_machine
@pytest.mark.parametrize("path", [[1, 2, 2], [1], [1, 2, 2, 9]], ids=["spans", "resources", "attributes"])
def test_millions_of_empty_messages_are_refused_in_little_memory(new_server, path):
    server, body = new_server(), bytes([path[-1] << 3 | 2, 0]) * 29_000_000
    for number in path[-2::-1]:
        body = bytes([number << 3 | 2]) + varint(len(body)) + body
    with server.peak_memory() as growth:
        reply = Namespace(server).request(
            "POST", "/otlp/v1/traces", content=body, headers={"Content-Type": "application/x-protobuf"}
        )
    assert reply.status_code == 413 and growth() < 250 << 20


def test_an_agent_that_only_sends_traces_has_the_whole_loop(new_server):
    namespace = Namespace(server := new_server(trace_settle_seconds=300))
    token, scope = (
        namespace.mint("agent-*", "append", create=True, examples=["shop"]),
        {"artifacts.scope": "shop"},
    )

    def judge(trace):
        return namespace.request(
            "PUT", f"/sessions/chat-{trace.id}/verdict", token, json={"verdict": "right"}
        )

    ada, bob, stranger = (traces.shopping(name) for name in ("ada", "bob", "cy"))
    traces.accepted(traces.send(namespace, ada.spans, token, resource=scope))
    assert result(judge(ada))["runs"] == 2
    asking = {"scope": "shop", "question": traces.QUESTION, "repo": "agent-bob", "session": f"chat-{bob.id}"}
    [example] = result(namespace.request("POST", "/examples/search", token, json=asking))
    assert example["verdict"] == "right" and traces.WORKING in example["code"]
    traces.accepted(traces.send(namespace, bob.spans, token, resource=scope))
    result(judge(bob))
    assert {each["repo"] for each in result(namespace.get(f"/examples/{example['id']}/descendants"))} == {
        "agent-bob"
    }

    body = json.dumps(traces.request(stranger.spans, {"artifacts.scope": "secret"}))
    told = traces.accepted(traces.post(namespace, body, Authorization=f"Bearer%20{token}"))
    assert "not offered" in told.error_message and result(judge(stranger))["runs"] == 2
    assert len(result(namespace.get("/examples"))) == 2
    wait_until(lambda: "recorded but not offered" in server.log.read_text())


def test_an_example_from_a_trace_has_the_questions_before_its_own(namespace):
    trace, asked = traces.shopping(), ["What is in stock?", "And on order?"]
    history = [{"role": "user", "content": each} for each in (*asked, traces.QUESTION)]
    chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(history)}
    trace.add("chat", trace.spans[0], 0, 1, chat)
    traces.accepted(traces.send(namespace, trace.spans, resource={"artifacts.scope": "shop"}))
    traces.runs(namespace, 2)
    assert [each["earlier"] for each in result(namespace.get("/examples"))] == [asked]


def test_a_session_whose_root_has_not_come_is_judged_later(new_server):
    namespace, trace = Namespace(new_server(trace_settle_seconds=300)), traces.shopping()
    traces.accepted(traces.send(namespace, trace.spans[1:]))
    early = namespace.request("PUT", f"/sessions/{trace.id}/verdict", json={"verdict": "right"})
    assert early.status_code == 503 and "yet to end" in early.text
    assert namespace.request("PUT", "/sessions/other/verdict", json={"verdict": "right"}).status_code == 404


def test_a_model_call_that_is_traced_twice_with_no_span_around_it_gives_one_run(namespace):
    full, bare, same = traces.Trace(), traces.Trace(), traces.pairs({"gen_ai.response.id": "msg_1"})
    full.model(None, 1, 100, answer="Hi")["attributes"] += same
    bare.add("unused", None, 0, 0)
    bare.add("anthropic.messages.create", None, 1, 2, {"gen_ai.operation.name": "chat"})["attributes"] += same
    assert not traces.accepted(traces.send(namespace, bare.spans[1:] + full.spans)).error_message
    assert [each["answer"] for each in traces.runs(namespace, 1)] == ["Hi"]

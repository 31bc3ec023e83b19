import json
from typing import get_args

import pytest
from anthropic.types import Message, ToolUseBlock
from anthropic.types.beta import BetaToolUseBlock
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts_server.audit import audit
from artifacts_server.client import ArtifactsError, Client
from tests.support.server import result

LAMP = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "wax": {"enum": ["red", "blue"]}},
    "required": ["id", "wax"],
    "additionalProperties": False,
}
WALL = {
    "type": "object",
    "properties": {
        "lamps": {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/lamp"}, {"type": "null"}]}}
    },
    "$defs": {"lamp": LAMP},
}
CATALOG = {
    "tools": [
        {"name": "get", "outputSchema": LAMP},
        {"name": "lamps__wall", "outputSchema": WALL},
        {"name": "smash"},
    ]
}
RED = {"id": 1, "wax": "red"}


def call(method="get", **fields):
    return {"connector": "lamps", "method": method, "args": {"id": 1}, "state": "applied", **fields}


def run(*calls, **fields):
    return {
        "code": "1",
        "status": "completed",
        "log": [{"seq": n, **each} for n, each in enumerate(calls)],
        **fields,
    }


def found(report):
    return [(each.kind, each.seq, each.path) for each in report.findings]


def use(number, caller, name="get"):
    return {
        "type": "tool_use",
        "id": f"toolu_{number}",
        "name": name,
        "input": {"id": number},
        "caller": caller,
    }


def transcript(*uses, version="code_execution_20260120"):
    """Every reply is one that the SDK's own types accept."""

    def reply(*content):
        usage = {"input_tokens": 1, "output_tokens": 1}
        fields = {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": "claude",
            "content": content,
            "usage": usage,
        }
        return Message.model_validate(fields).model_dump(mode="json")

    code = "import json\nlamp = json.loads(await get({'id': 1}))\nprint(lamp['wax'])"
    uses = [use(1, {"type": version, "tool_id": "srvtoolu_1"}), *uses]
    ended = {
        "type": "code_execution_result",
        "stdout": "red\n",
        "stderr": "",
        "return_code": 0,
        "content": [],
    }
    return [
        {"role": "user", "content": "What colour\nis lamp 1?"},
        reply(
            {
                "type": "server_tool_use",
                "id": "srvtoolu_1",
                "name": "code_execution",
                "input": {"code": code},
            },
            *uses,
        ),
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": each["id"], "content": json.dumps(RED)}
                for each in uses
            ],
        },
        reply(
            {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": ended},
            {"type": "text", "text": "Red."},
        ),
    ]


def test_a_clean_run_has_no_findings():
    report = audit(
        run(call(result=RED), {"connector": "__step", "method": "now", "result": 1}), catalog=CATALOG
    )
    report.check()
    assert (report.runs[0].pure_code_mode, report.runs[0].sandbox_calls, report.notes) == (True, 1, [])


def test_a_run_with_no_call_is_not_code_mode():
    with pytest.raises(AssertionError, match="no call came from the sandbox"):
        audit(run()).check()


@pytest.mark.parametrize("mark", [{"via": "direct"}, {"caller": "direct"}, {"caller": {"type": "direct"}}])
def test_a_direct_call_is_found_however_it_is_marked(mark):
    assert found(audit(run(call(result=RED), call(result=RED, **mark)))) == [("not_code_mode", 1, None)]


def test_failures_are_found_where_the_code_swallowed_them():
    report = audit(
        run(
            call(state="executing"),
            call(state="executing", error="TIMEOUT: lamps.get took more than 30 s"),
            call(result={"isError": True, "content": []}),
            call(state="reverted"),
        ),
        catalog=CATALOG,
    )
    assert found(report) == [("call_failed", 0, None), ("call_timed_out", 1, None), ("call_failed", 2, None)]
    assert all(each.swallowed for each in report.findings)
    crashed = audit(run(call(state="executing"), status="error", error="boom"))
    assert [(each.kind, each.swallowed) for each in crashed.findings] == [
        ("run_failed", None),
        ("call_failed", False),
    ]


def test_drift_names_each_field():
    lamps = [RED, None, {"id": "2", "wax": "red"}, {"id": 3, "the colour": 1}, {"id": 4, "wax": "[REDACTED]"}]
    report = audit(
        run(
            call("wall", result={"lamps": lamps}),
            call(result={"content": [], "structuredContent": {"id": 1}}),
        ),
        catalog=CATALOG,
    )
    assert [each.path for each in report.findings] == [
        "$.lamps[2].id",
        "$.lamps[3].wax",
        "$.lamps[3]['the colour']",
        "$.wax",
    ]
    assert {each.kind for each in report.findings} == {"schema_drift"}


@pytest.mark.parametrize(
    ("assertions", "broken"),
    [
        ({"called": ["get", {"tool": "lamps.get", "args": {"id": 1}, "times": 1}], "never": ["smash"]}, 0),
        ({"called": [{"tool": "get", "args": {"id": True}}]}, 1),
        ({"called": [{"tool": "get", "times": 2}, "other.get"]}, 2),
        ({"never": [{"tool": "get", "args": {"id": 2}}]}, 0),
        ({"never": ["lamps.get", "lamps.*", "other.*"]}, 2),
    ],
)
def test_assertions(assertions, broken):
    report = audit(run(call(args={"id": 1, "more": 2}, result=RED)), assertions=assertions)
    assert [each.kind for each in report.findings] == ["assertion"] * broken


def test_a_misspelled_tool_is_noted():
    assert (
        "smahs"
        in audit(
            run(call(result=RED)), catalog=CATALOG, assertions={"never": ["smahs", "lamps.smash"]}
        ).notes[-1]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"assertions": {"nevre": []}}, "the assertions: nevre"),
        ({"catalog": {"tool": []}}, "the catalog: tools"),
        ({"catalog": [{"name": "get", "outputSchema": {"type": 3}}]}, "outputSchema of get is not valid"),
        ({"catalog": [{"name": "get", "outputSchema": {"$ref": "urn:elsewhere"}}]}, "needs urn:elsewhere"),
        ({"catalog": [{"name": "get", "outputSchema": {"$ref": "#"}}]}, "nests too deeply"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ArtifactsError, match=cause):
        audit(run(call(result=RED)), **options)


def caller_types(annotation):
    if hasattr(annotation, "model_fields"):
        return set(get_args(annotation.model_fields["type"].annotation))
    return {name for each in get_args(annotation) for name in caller_types(each)}


def test_every_caller_of_the_sdk_is_understood():
    known = {
        name
        for block in (ToolUseBlock, BetaToolUseBlock)
        for name in caller_types(block.model_fields["caller"].annotation)
    }
    assert {"direct", "code_execution_20250825"} < known
    for version in known - {"direct"}:
        audit(transcript(version=version), catalog=CATALOG).check()
    for direct in ({"type": "direct"}, None):
        assert found(audit(transcript(use(2, direct)))) == [("not_code_mode", 1, None)]


def test_a_call_that_a_transcript_never_answers():
    messages = transcript()
    messages[3]["content"][0]["content"]["stderr"] = "TimeoutError: Calling tool ['get'] timed out."
    assert found(audit([*messages[:2], messages[3]])) == [("call_timed_out", 0, None)]


_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "toolu_1", "tool_use", "direct"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "code"]), inner)
    ),
)


@settings(max_examples=200)
@given(st.data(), _JSON)
def test_a_damaged_transcript_is_read_or_refused(data, value):
    messages = holder = transcript(use(2, None))
    while (
        isinstance(
            child := holder[
                key := data.draw(
                    st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
                )
            ],
            dict | list,
        )
        and child
        and data.draw(st.integers(0, 4))
    ):
        holder = child
    holder[key] = value
    try:
        assert audit(messages, catalog=CATALOG).runs
    except ArtifactsError as refusal:
        assert str(refusal)


@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda messages: json.dumps({"messages": messages}, indent=2),
        lambda messages: "\ufeff" + "\r\n\r\n".join(map(json.dumps, messages)),
    ],
)
def test_a_transcript_is_pushed_audited_and_replayed(repo, tmp_path, save):
    file, cli = tmp_path / "chat.json", repo.server.cli
    file.write_text(save(transcript(use(2, None))))
    for _ in range(2):
        cli("run", "push", repo.full_name, file)
    [listed] = result(repo.get("/runs"))
    assert (listed["execution_id"], listed["intent"]) == ("srvtoolu_1", "What colour is lamp 1?")
    with Client(repo.server.url, repo.server.admin) as client:
        assert (
            found(audit(client.get_run(repo.full_name))) == found(audit(file)) == [("not_code_mode", 1, None)]
        )
    assert "1 of 1 calls are the same, and so is the ending" in cli("run", "replay", repo.full_name).stdout


def test_the_command(repo, tmp_path):
    (tmp_path / "tools.json").write_text("\ufeff" + json.dumps({"jsonrpc": "2.0", "result": CATALOG}))
    (tmp_path / "rules.json").write_text('{"never": ["smash"]}\r\n')
    good, bad = (
        repo.record(**run(call(result=RED))),
        repo.record(**run(call("smash"), call(result={"id": 1}))),
    )

    def command(*arguments, **options):
        files = ("--catalog", "tools.json", "--assertions", "rules.json")
        return repo.server.cli("run", "audit", *arguments, *files, cwd=tmp_path, **options)

    assert "pure Code Mode" in command(repo.full_name, good).stdout
    text = command(repo.namespace.name, check=False).stdout
    assert (
        f"agent@{bad[:12]}" in text
        and "schema_drift: call 1, lamps.get: $.wax" in text
        and "Runs: 2. Findings: 2." in text
    )
    shown = repo.server.cli("run", "show", repo.full_name, "--json").stdout
    report = json.loads(command("-", "--json", input=shown, check=False).stdout)
    assert (report["ok"], [each["kind"] for each in report["findings"]]) == (
        False,
        ["schema_drift", "assertion"],
    )
    assert "none.jsonl: No such file" in command("none.jsonl", check=False).stderr


def test_a_log_of_whole_requests_is_one_transcript(tmp_path):
    (file := tmp_path / "log.jsonl").write_text(
        "\n".join(json.dumps({"messages": transcript()[:n]}) for n in (1, 3, 4))
    )
    assert (len(audit(file).runs), audit(file).ok) == (1, True)


def test_a_path_that_speaks_of_time_is_no_timeout():
    assert found(audit(run(call(error="NOT_FOUND: /notes/timeout.md")))) == [("call_failed", 0, None)]

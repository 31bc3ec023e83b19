"""The files of coding agents and of chats. `tests/agents` reads those that the real agents write."""

import json
import random

import pytest

from artifacts_server.audit.files import read_records
from artifacts_server.client import ArtifactsError
from tests.audit.test_trace_files import SESSION, line, reply, returned, saved, use
from tests.support import traces
from tests.support.server import result


def said(name, words):
    return reply(name, {"type": "text", "text": words}, 1)


def read(items):
    return [each.record for each in read_records(saved(items))]


def story(items):
    return [(each.get("question"), each.get("answer"), each["usage"]["input_tokens"]) for each in read(items)]


REMINDER = "<system-reminder>\nToday is Monday.\n</system-reminder>"
REVIEW = "<command-name>/review</command-name>\n<command-args>a.txt</command-args>"


@pytest.mark.parametrize(
    ("messages", "question"),
    [
        ([line("user", REVIEW), line("user", "Review the file carefully.", isMeta=True)], "/review a.txt"),
        ([line("user", "<bash-input>ls</bash-input>"), line("user", "<bash-stdout>a</bash-stdout>")], "!ls"),
        ([line("user", [{"type": "image", "source": {}}])], None),
        ([line("user", "Stop hook feedback: go on", isMeta=True)], None),
        (
            [line("user", f"Why <system-reminder>? And <ide_x>?\n{REMINDER}")],
            "Why <system-reminder>? And <ide_x>?",
        ),
        ([line("user", f"{REMINDER}\nAnd now?\n{REMINDER}")], "And now?"),
        (
            [line("user", [{"type": "text", "text": REMINDER}, {"type": "text", "text": "And now?"}])],
            "And now?",
        ),
    ],
)
def test_any_message_begins_a_turn_of_its_own(messages, question):
    items = [line("user", "Why?"), said("m1", "Because."), *messages, said("m2", "Fine.")]
    assert story(items) == [("Why?", "Because.", 115), (question, "Fine.", 115)]


def test_a_prompt_that_is_typed_during_a_turn_is_kept():
    queued = {
        "type": "attachment",
        "sessionId": "s-1",
        "attachment": {"type": "queued_command", "prompt": "And b."},
    }
    items = [
        line("user", "Read a."),
        reply("m1", use("t1", "Read"), 1),
        returned("t1", "a"),
        queued,
        said("m2", "Done."),
    ]
    assert story(items) == [("Read a.\nAnd b.", "Done.", 230)]


def test_subagents_count_once_from_progress_lines_and_from_their_files(repo, tmp_path):
    start = [line("user", "Explore."), reply("m1", use("t1", "Agent", prompt="Look"), 1)]
    helper = [
        line("user", "Look"),
        reply("h1", use("t2", "Grep"), 1),
        returned("t2", "found"),
        said("h2", "Seen."),
    ]
    progress = [
        {
            "type": "progress",
            "sessionId": "s-1",
            "data": {"type": "agent_progress", "agentId": "a1", "message": each},
        }
        for each in helper[:3]
    ]
    main = [*start, *progress, returned("t1", "Seen."), said("m2", "Explored.")]
    assert story(main) == [("Explore.", None, 115), ("Explore.", "Explored.", 230)]
    (tmp_path / "s-1.jsonl").write_bytes(saved(main))
    (folder := tmp_path / "s-1/subagents").mkdir(parents=True)
    (folder / "agent-a1.jsonl").write_bytes(
        saved(each | {"isSidechain": True, "agentId": "a1"} for each in helper)
    )
    repo.server.cli("run", "push", repo.full_name, tmp_path / "s-1.jsonl")
    [session] = result(repo.namespace.get("/sessions"))
    assert (session["question"], session["answer"], session["input_tokens"]) == ("Explore.", "Explored.", 460)


@pytest.mark.parametrize("states_its_origin", [False, True])
def test_a_fork_and_its_parent_share_their_history(repo, tmp_path, states_its_origin):
    parent = [line("user", "Why?"), said("m1", "Because.")]
    origins = [
        {"forkedFrom": {"sessionId": "s-1", "messageUuid": each["uuid"]}, "uuid": f"new-{each['uuid']}"}
        for each in parent
    ]
    fork = [
        each | (origin if states_its_origin else {}) for each, origin in zip(parent, origins, strict=True)
    ]
    fork += [line("user", "Really?"), said("m2", "Yes.")]
    for name, items in (("s-1", parent), ("s-2", fork)):
        (file := tmp_path / f"{name}.jsonl").write_bytes(saved(each | {"sessionId": name} for each in items))
        repo.server.cli("run", "push", repo.full_name, file)
    assert [(each["session"], each["answer"]) for each in traces.runs(repo.namespace, 2)] == [
        ("s-1", "Because."),
        ("s-2", "Yes."),
    ]


def test_a_folder_with_a_killed_session_a_purged_run_and_other_files(repo, tmp_path):
    (tmp_path / "killed.jsonl").write_bytes(saved(SESSION) + '{"type": "user", "message": "é'.encode()[:-1])
    (tmp_path / "chat.json").write_text(json.dumps(CHAT, indent=2))
    (tmp_path / "package.json").write_text('{"name": "x", "indent": 2}')
    pushed = repo.server.cli("run", "push", repo.full_name, tmp_path, "--scope", "own")
    assert (
        "left out line 18" in pushed.stderr and "package.json: its format is not supported" in pushed.stderr
    )
    found = traces.runs(repo.namespace, 4)
    assert sorted(each["status"] for each in found) == ["completed"] * 3 + ["error"]
    assert len(result(repo.namespace.get("/examples"))) == 2
    refused = repo.server.cli("run", "push", repo.full_name, tmp_path / "package.json", check=False).stderr
    assert "not supported" in refused and "Codex" in refused

    result(repo.request("POST", "/purge", json={"run": [found[0]["execution_id"]], "confirm": True}))
    (tmp_path / "later.json").write_text(
        json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}])
    )
    assert "skipped the run" in repo.server.cli("run", "push", repo.full_name, tmp_path).stderr
    assert [each["answer"] for each in traces.runs(repo.namespace, 4)][-1] == "Ho"


def test_huge_results_are_cut_to_what_a_server_takes(repo, tmp_path):
    work = [
        each
        for n in range(24)
        for each in (reply(f"m{n}", use(f"t{n}", "Read"), 1), returned(f"t{n}", "x" * 900_000))
    ]
    (file := tmp_path / "s.jsonl").write_bytes(saved([line("user", "Read all."), *work, said("m", "Read.")]))
    repo.server.cli("run", "push", repo.full_name, file)
    assert "TRUNCATED --- from 900,000 bytes" in traces.runs(repo.namespace, 1)[0]["calls"][0]["result"]


def function(name, **arguments):
    return {"id": "same", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Prices?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [function("price", item="sofa"), function("price", item="lamp")],
    },
    {"role": "tool", "tool_call_id": "same", "content": "Error: no such item"},
    {"role": "tool", "tool_call_id": "same", "content": "30"},
    {"role": "assistant", "content": "A lamp costs 30."},
]


@pytest.mark.parametrize(
    "items",
    [
        [CHAT],
        CHAT,
        [{"messages": CHAT}],
        [[{"messages": CHAT}]],
        [{"messages": CHAT[:4]}, {"messages": CHAT}],
    ],
)
def test_a_chat_however_it_is_wrapped(items):
    records = read(items)
    assert (records[0]["question"], records[-1]["answer"]) == ("Prices?", "A lamp costs 30.")
    calls = [
        (each["args"]["item"], each.get("result", each.get("error")))
        for record in records
        for each in record["log"]
    ]
    assert calls == [("sofa", "Error: no such item"), ("lamp", 30)]


def test_chats_that_begin_alike_stay_apart():
    other = [*CHAT[:-1], {"role": "assistant", "content": "Thirty."}]
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}, "model": "small"}
    first, second = read([{"messages": CHAT}, {"messages": other, **usage}])
    assert first["session"] != second["session"] and len(first["log"]) == len(second["log"]) == 2
    assert (second["usage"]["input_tokens"], second["model"]) == (9, "small")


def test_chats_in_several_files_stay_apart_and_nothing_is_left_out_in_silence(repo, tmp_path):
    def chat(image, returned):
        return [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]},
            {"role": "assistant", "function_call": function("look")["function"]},
            {"role": "function", "name": "look", "content": returned},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        ]

    for number, messages in enumerate([chat("a", "cat"), chat("a", "dog"), chat("b", "cat"), CHAT[:2]]):
        (tmp_path / f"{number}.jsonl").write_bytes(saved([{"messages": []}, {"messages": messages}]))
    assert "no reply yet: 1" in repo.server.cli("run", "push", repo.full_name, tmp_path).stderr
    assert "Nothing is new" in repo.server.cli("run", "push", repo.full_name, tmp_path).stdout
    assert [each["answer"] for each in result(repo.namespace.get("/sessions"))] == ["No."] * 3


@pytest.mark.parametrize("known_by", ["tool_call_id", "name"])
def test_a_result_finds_its_call_in_any_earlier_message(known_by):
    ids = {name: name if known_by == "tool_call_id" else None for name in "ab"}
    calls = [{"role": "assistant", "tool_calls": [function(name) | {"id": ids[name]}]} for name in "ab"]
    results = [{"role": "tool", known_by: name, "content": name.upper()} for name in "ba"]
    [record] = read([CHAT[1], *calls, {"role": "assistant", "content": "Wait."}, *results, CHAT[-1]])
    assert [(each["method"], each["result"]) for each in record["log"]] == [("a", "A"), ("b", "B")]


def test_a_reply_that_is_pushed_while_the_model_thinks_is_recorded_whole_later(repo, tmp_path):
    start = [line("user", "Why?"), reply("m1", {"type": "thinking", "thinking": "Hm."}, 1)]
    for items in (start, [*start, said("m1", "Because.")]):
        (file := tmp_path / "s.jsonl").write_bytes(saved(items))
        repo.server.cli("run", "push", repo.full_name, file)
    assert [each["answer"] for each in result(repo.get("/runs"))] == ["Because."]


def rollout(kind, **payload):
    return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}


def tokens(total, last):
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}}
    return rollout("event_msg", type="token_count", info=info)


def item(kind, **fields):
    return rollout("response_item", type=kind, **fields)


OLDER_CODEX = [
    rollout("session_meta", id="c-1"),
    item(
        "message",
        role="user",
        content=[{"type": "input_text", "text": "<environment_context>x</environment_context>"}],
    ),
    item("message", role="user", content=[{"type": "input_text", "text": "Build it."}]),
    rollout("turn_context", model="gpt-x"),
    item("function_call", name="shell", call_id="1", arguments='{"command": ["make"]}'),
    tokens(100, 100),
    item("function_call_output", call_id="1", output='{"output": "no rule", "metadata": {"exit_code": 2}}'),
    tokens(100, 100),
    item("custom_tool_call", name="apply_patch", call_id="2", input="*** Begin Patch"),
    item("custom_tool_call_output", call_id="2", output="Exit code: 0\nWall time: 1 seconds\nOutput:\nDone"),
    item("message", role="assistant", content=[{"type": "output_text", "text": "Built."}]),
    tokens(300, 200),
]
SHELL_OUTPUT = "Command: make\nOutput: no rule\nError: (none)\nExit Code: 2\nSignal: (none)"
GEMINI_CALL = {
    "id": "1",
    "name": "run_shell_command",
    "args": {},
    "status": "success",
    "result": [{"functionResponse": {"response": {"output": SHELL_OUTPUT}}}],
}
OLDER_GEMINI = [
    {
        "sessionId": "g-1",
        "projectHash": "0",
        "messages": [
            {"id": "a", "type": "user", "content": "Build it."},
            {
                "id": "b",
                "type": "gemini",
                "content": "",
                "tokens": {"input": 100},
                "toolCalls": [GEMINI_CALL],
            },
            {"id": "c", "type": "gemini", "content": "Built.", "tokens": {"input": 200}},
        ],
    }
]


@pytest.mark.parametrize("items", [OLDER_CODEX, OLDER_GEMINI], ids=["codex", "gemini"])
def test_the_files_of_older_versions(items):
    assert story(items) == [("Build it.", "Built.", 300)]
    assert read(items)[0]["log"][0]["error"] == "Exit code 2\nno rule"
    assert read_records(saved(items, "\r\n\r\n", "\ufeff")) == read_records(saved(items))


def test_a_question_in_tags_that_was_typed_into_codex_is_kept():
    typed = "<task>Build it.</task>"
    asking = [
        item("message", role="user", content=typed),
        rollout("event_msg", type="user_message", message=typed),
    ]
    assert story([*OLDER_CODEX[:2], *asking, *OLDER_CODEX[3:]]) == [(typed, "Built.", 300)]


def mutated(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, 7, "", "x", [], [1], {}, {"type": []}, True, "\ud800"])
    if isinstance(value, dict):
        return {key: mutated(each, chance) for key, each in value.items() if chance.random() > 0.02}
    return [mutated(each, chance) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "items", [SESSION, CHAT, OLDER_CODEX, OLDER_GEMINI], ids=["claude", "chat", "codex", "gemini"]
)
def test_a_damaged_file_gives_runs_or_a_cause(items):
    chance, outcomes = random.Random(0), set()
    for _ in range(400):
        try:
            outcomes.add(bool(read([mutated(each, chance) for each in items])))
        except ArtifactsError:
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes

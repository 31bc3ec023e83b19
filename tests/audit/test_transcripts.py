"""Transcripts in the shapes that the Messages API and people's logs really have."""

import json

import pytest

from artifacts_server.audit import files

CALLER = {"type": "code_execution_20260120", "tool_id": "run_1"}
GATHER = "import asyncio\nprint(*await asyncio.gather(get({'id': 1}), get({'id': 2})))"


def user(*content):
    return {"role": "user", "content": list(content)}


def reply(*content):
    return {"id": "msg", "type": "message", "role": "assistant", "content": list(content)}


def text(said):
    return {"type": "text", "text": said}


def use(number, caller=CALLER):
    return {"type": "tool_use", "id": f"t{number}", "name": "get", "input": {"id": number}, "caller": caller}


def answer(number):
    return {"type": "tool_result", "tool_use_id": f"t{number}", "content": f"lamp{number}"}


def running(name, tool="code_execution", **given):
    return {"type": "server_tool_use", "id": name, "name": tool, "input": given}


def ended(name, tool="code_execution", **told):
    content = {"type": f"{tool}_result", "stdout": "", "stderr": "", "return_code": 0, "content": [], **told}
    return {"type": f"{tool}_tool_result", "tool_use_id": name, "content": content}


CONVERSATION = [
    user(text("Which lamps?")),
    reply(use(3, {"type": "direct"})),
    user(answer(3)),
    reply(running("run_1", code=GATHER), use(2), use(1)),
    user(answer(2), answer(1)),
    reply(ended("run_1", stdout="lamp1 lamp2\n"), text("Those two.")),
]


def records(*lines):
    return [each.record for each in files.read_records("\n".join(map(json.dumps, lines)).encode())]


def test_calls_made_side_by_side_replay_in_any_order(server, tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps(CONVERSATION))
    assert "2 of 2 calls are the same, and so is the ending" in server.cli("run", "replay", file).stdout
    in_turn = "print(await get({'id': 1}), await get({'id': 2}))"
    assert (
        "the arguments differ"
        in server.cli("run", "replay", file, "--code", "-", input=in_turn, check=False).stdout
    )


def test_a_shell_command_is_an_execution(server, tmp_path):
    shell = "bash_code_execution"
    messages = [
        user(text("Run it")),
        reply(
            running("sh_1", shell, command="python x.py"),
            ended("sh_1", shell, return_code=1, stderr="No x.py"),
        ),
    ]
    [run] = records(messages)
    assert (run["code"], run["status"], run["error"]) == (
        "python x.py",
        "error",
        "Code execution failed: No x.py",
    )
    (file := tmp_path / "chat.json").write_text(json.dumps(messages))
    assert "run_failed" in server.cli("run", "audit", file, "--json", check=False).stdout
    assert "shell command" in server.cli("run", "replay", file, check=False).stderr


@pytest.mark.parametrize("kind", ["image", "document", "container_upload"])
def test_a_question_with_an_attachment_starts_a_turn(kind):
    more = [
        user({"type": kind, "source": {}}, text("And this?")),
        reply(running("run_2", code="1"), ended("run_2")),
    ]
    assert [each["intent"] for each in records(CONVERSATION + more)] == ["Which lamps?", "And this?"]


def test_a_log_of_bodies_is_read_as_its_conversation():
    pairs = [({"model": "m", "messages": CONVERSATION[:at]}, CONVERSATION[at]) for at in (1, 3, 5)]
    bodies = [body for pair in pairs for body in pair]
    exchanges = [{"id": "x", "request": request, "response": response} for request, response in pairs]
    overloaded = [pairs[0][0], {"type": "error", "error": {"type": "overloaded_error"}}]
    [whole] = records(CONVERSATION)
    assert whole["status"] == "completed" and len(whole["log"]) == 3
    for lines in (bodies, [bodies], overloaded + bodies, exchanges, [exchanges]):
        assert records(*lines) == [whole]


@pytest.mark.parametrize("content", ['{"2": 100.0, "1": NaN}', "a\r\nb", None])
def test_a_stored_transcript_replays_with_the_text_that_its_code_was_given(repo, tmp_path, content):
    messages = [
        user(text("Which lamp?")),
        reply(running("run_1", code="print(await get(1))"), use(1)),
        user(answer(1) | {"content": content}),
        reply(ended("run_1", stdout=f"{content or ''}\n")),
    ]
    (file := tmp_path / "chat.json").write_text(json.dumps(messages))
    repo.server.cli("run", "push", repo.full_name, file)
    assert "and so is the ending" in repo.server.cli("run", "replay", repo.full_name).stdout

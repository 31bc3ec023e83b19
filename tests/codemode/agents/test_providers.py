"""The ask loop against scripted endpoints that each enforce one provider's rule. No real model is asked."""

import asyncio
import json
import re

import pytest

from artifacts_server.codemode import AgentError, Agents, Model
from artifacts_server.codemode.settings import AgentSettings
from tests.support.agent_host import Agent
from tests.support.endpoint import Endpoint
from tests.support.server import result

REFUSED = 400, {"error": {"message": "The provider's rule is broken"}}


def next_call(request):
    """It runs a program, and then answers. The spacing is the model's own."""
    ran = re.search(r"exec_[\w-]+", request.body.decode())
    answer = json.dumps({"answer": "42", "executionId": ran and ran[0]})
    return (
        {"name": "final_answer", "arguments": answer}
        if ran
        else {"name": "codemode", "arguments": '{"code":  "6 * 7"}'}
    )


def chat(message=(), call=(), finish="tool_calls", needs=()):
    """Every earlier message must come back as it was given, and each of its calls must have a result."""
    given = []

    def answer(request):
        body = request.json()
        answered = [each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"]
        is_whole = [each for each in body["messages"] if each["role"] == "assistant"] == given
        if not is_whole or answered != [one["id"] for each in given for one in each["tool_calls"]]:
            return REFUSED
        if any(body.get(name) != value for name, value in dict(needs).items()):
            return REFUSED
        made = {"id": f"c{len(given)}", "type": "function", "function": next_call(request), **dict(call)}
        given.append({"role": "assistant", "content": None, "tool_calls": [made], **dict(message)})
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return 200, {"choices": [{"message": given[-1], "finish_reason": finish}], "usage": usage}

    return answer


def responses(ending=()):
    """With nothing stored, a call must come back behind its reasoning, which must have been asked for."""
    given = []

    def answer(request):
        body = request.json()
        kept = [each for each in body.get("input", ()) if each.get("type") in ("reasoning", "function_call")]
        answered = [each["call_id"] for each in body.get("input", ()) if "output" in each]
        if (
            request.path != "/responses"
            or kept != given
            or answered != [each["call_id"] for each in given[1::2]]
        ):
            return REFUSED
        if body["include"] != ["reasoning.encrypted_content"] or not all(
            "name" in each for each in body["tools"]
        ):
            return REFUSED
        given.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"})
        given.append(
            {"type": "function_call", "id": "fc_1", "call_id": f"c{len(given)}", **next_call(request)}
        )
        usage = {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 5}}
        return 200, {"status": "completed", "output": given[-2:], "usage": usage, **dict(ending)}

    return answer


def ask(namespace, folder, answer, **settings):
    async def go(url):
        server, model = namespace.server, Model(url, "scripted", **settings)
        async with Agents(folder, namespace.name, url=server.url, token=server.admin, model=model) as agents:
            return await agents.ask("ada", "What is it?", scope="s")

    with Endpoint(answer) as endpoint:
        return asyncio.run(go(endpoint.url))


EFFORT = {"reasoning_effort": "none"}
PROVIDERS = {
    "Gemini 3": lambda: (
        chat(call={"extra_content": {"google": {"thought_signature": "c2ln"}}}, finish="stop"),
        {},
    ),
    "DeepSeek": lambda: (chat({"reasoning_content": "Let me see.", "content": ""}), {}),
    "DeepSeek, with no thoughts": lambda: (chat({"reasoning_content": ""}), {}),
    "OpenRouter": lambda: (chat({"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}), {}),
    "OpenAI, with a body field": lambda: (chat({"refusal": None}, needs=EFFORT), {"body": EFFORT}),
    "OpenAI's Responses": lambda: (responses(), {"api": "responses"}),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_providers_rule_is_kept(namespace, tmp_path, provider):
    answer, settings = PROVIDERS[provider]()
    reply = ask(namespace, tmp_path, answer, **settings)
    assert (reply["error"], reply["answer"], reply["indexed"]) == (None, "42", True)
    assert reply["tokens"] == {"input": 200, "output": 20}


@pytest.mark.parametrize(
    ("answer", "api"),
    [
        (chat(finish="length"), "chat"),
        (chat(finish="content_filter: PROHIBITED_CONTENT"), "chat"),
        (chat(finish="model_context_window_exceeded"), "chat"),
        (
            responses({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
            "responses",
        ),
    ],
)
def test_a_program_that_was_cut_off_is_not_run(namespace, tmp_path, answer, api):
    reply = ask(namespace, tmp_path, answer, api=api)
    assert "was cut off" in reply["error"] and (reply["executions"], reply["tokens"]["input"]) == (0, 100)


def test_an_answer_that_was_cut_off_is_no_example(namespace, tmp_path):
    cut = 200, {"choices": [{"message": {"content": "The answer is 4"}, "finish_reason": "length"}]}
    first = chat()
    reply = ask(namespace, tmp_path, lambda request: cut if b"exec_" in request.body else first(request))
    assert (reply["answer"], reply["executions"]) == (None, 1) and "cut off (length)" in reply["error"]
    assert result(namespace.get("/examples")) == []


def test_only_our_own_settings_reach_the_endpoint(new_host, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Secret: private\nAuthorization: private\nUser-Agent: private"
    )
    with Endpoint(chat(needs=EFFORT)) as endpoint:
        settings = {
            "model_body": json.dumps(EFFORT),
            "model_headers": '{"X-Team": "blue"}',
            "model_key": "ours",
        }
        host = new_host(model_url=endpoint.url, model="scripted", **settings)
        assert Agent(host, "ada").post("ask", question="What is it?").json()["answer"] == "42"
    headers = endpoint.received[0].headers
    assert "private" not in str(headers) and (headers["x-team"], headers["authorization"]) == (
        "blue",
        "Bearer ours",
    )


@pytest.mark.parametrize(
    ("name", "value"), [("BODY", "[1]"), ("BODY", "{"), ("HEADERS", '{"a": "b\\nsecret"}'), ("API", "x")]
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"ARTIFACTS_MODEL_{name}", value)
    with pytest.raises(AgentError, match=f"ARTIFACTS_MODEL_{name}") as refusal:
        AgentSettings.load()
    assert "secret" not in str(refusal.value)

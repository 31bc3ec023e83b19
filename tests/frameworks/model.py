"""An OpenAI-compatible model on loopback that gives scripted replies, one for each request."""

import json
from itertools import count

from tests.support.endpoint import Endpoint

NAME = "scripted-1"


def calling(tool, **arguments):
    return (tool, json.dumps(arguments))


def tokens(requests):
    """The input and output tokens of so many requests together. No two requests count the same."""
    return sum(100 * each for each in range(1, requests + 1)), sum(range(1, requests + 1))


def counted(runs):
    """The input and output tokens of the runs together."""
    return tuple(
        sum((run["usage"] or {}).get(f"{way}_tokens", 0) for run in runs) for way in ("input", "output")
    )


class Model(Endpoint):
    """A reply is text, or a list of `calling`."""

    def __init__(self, *replies):
        super().__init__(self._reply)
        self.replies, self._ids = list(replies), count(1)

    def prompts(self):
        return [json.dumps(each.json(), ensure_ascii=False) for each in self.received]

    def _reply(self, request):
        if not request.body:  # LangSmith's client asks its service for settings.
            self.received.remove(request)
            return 200, {}
        number = len(self.received)
        if not self.replies:
            return 400, {"error": {"message": "the script has ended"}}
        reply = self.replies.pop(0)
        calls = [] if isinstance(reply, str) else [(f"call_{next(self._ids)}", *each) for each in reply]
        if ":generateContent" in request.path:
            return 200, _generated(None if calls else reply, calls, number)
        spell = _response if request.path.endswith("/responses") else _completion
        whole = {"id": f"reply_{number}", "model": NAME, **spell(None if calls else reply, calls, number)}
        return (
            (200, _streamed(whole), {"Content-Type": "text/event-stream"})
            if request.json().get("stream")
            else (200, whole)
        )


def _streamed(completion):
    [choice] = completion["choices"]
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(choice["delta"].get("tool_calls", [])):
        call["index"] = index
    return f"data: {json.dumps(completion)}\n\ndata: [DONE]\n\n".encode()


def _completion(text, calls, number):
    listed = [
        {"id": each, "type": "function", "function": {"name": name, "arguments": arguments}}
        for each, name, arguments in calls
    ]
    message = {"role": "assistant", "content": text, **({"tool_calls": listed} if calls else {})}
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 100 * number, "completion_tokens": number, "total_tokens": 101 * number},
    }


def _generated(text, calls, number):
    parts = [{"functionCall": {"name": name, "args": json.loads(arguments)}} for _, name, arguments in calls]
    return {
        "candidates": [
            {"content": {"role": "model", "parts": parts or [{"text": text}]}, "finishReason": "STOP"}
        ],
        "usageMetadata": {"promptTokenCount": 100 * number, "candidatesTokenCount": number},
        "modelVersion": NAME,
    }


def _response(text, calls, number):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"type": "message", "id": "said", "role": "assistant", "status": "completed", "content": content}
    listed = [
        {"type": "function_call", "id": each, "call_id": each, "name": name, "arguments": arguments}
        for each, name, arguments in calls
    ]
    usage = {
        "input_tokens": 100 * number,
        "output_tokens": number,
        "total_tokens": 101 * number,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return {"object": "response", "created_at": 1, "output": listed or [said], "usage": usage, **settings}

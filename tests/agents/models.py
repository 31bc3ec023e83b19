"""Scripted models on loopback, in the streaming formats of Anthropic, OpenAI's Responses and Gemini."""

import json
from itertools import count

from tests.support.endpoint import Endpoint

STREAM = {"Content-Type": "text/event-stream"}


def events(*listed):
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in listed).encode()


class Scripted(Endpoint):
    """A reply is text, or a tool's name and arguments. The nth reply takes 100n tokens in, and n out."""

    def __init__(self):
        super().__init__(self._answer)
        self.replies, self.prompts, self._numbers = [], [], count(1)

    def tokens(self):
        return sum(range(len(self.prompts) + 1)) * 100, sum(range(len(self.prompts) + 1))

    def _next(self, request):
        return self.replies.pop(0)

    def _answer(self, request):
        if not self.is_turn(request):
            return self.aside(request)
        if not self.replies:
            return 400, {"error": {"type": "invalid_request_error", "message": "the script has ended"}}
        self.prompts.append(json.dumps(request.json(), ensure_ascii=False))
        return 200, self.spell(self._next(request), next(self._numbers)), STREAM

    def aside(self, request):
        return 404, {}


class Anthropic(Scripted):
    def is_turn(self, request):
        return request.path.partition("?")[0] == "/v1/messages" and request.json().get("tools")

    def spell(self, reply, number):
        if isinstance(reply, str):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
        else:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}
        usage = {"input_tokens": 90 * number, "cache_read_input_tokens": 10 * number, "output_tokens": 0}
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": [],
        }
        ending = {"stop_reason": "end_turn" if isinstance(reply, str) else "tool_use"}
        return events(
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": number}},
            {"type": "message_stop"},
        )


class Responses(Scripted):
    of_subagent, parents_question = (), ""

    def is_turn(self, request):
        return request.path.endswith("/responses")

    def _next(self, request):
        """A subagent runs beside its parent, so its replies are kept apart."""
        is_subagent = self.of_subagent and self.parents_question not in request.body.decode()
        return (self.of_subagent if is_subagent else self.replies).pop(0)

    def spell(self, reply, number):
        if isinstance(reply, str):
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": reply}],
            }
        else:
            name, arguments = reply(self) if callable(reply) else reply
            namespace, _, name = name.rpartition(".")
            item = {
                "type": "function_call",
                "call_id": f"call_{number}",
                "name": name,
                "arguments": json.dumps(arguments),
            }
            item |= {"namespace": namespace} if namespace else {}
        usage = {
            "input_tokens": 100 * number,
            "input_tokens_details": {"cached_tokens": 10 * number},
            "output_tokens": number,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 101 * number,
        }
        return events(
            {"type": "response.created", "response": {"id": f"resp_{number}"}},
            {"type": "response.output_item.done", "item": item | {"id": f"item_{number}"}},
            {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
        )


class Gemini(Scripted):
    def is_turn(self, request):
        return ":streamGenerateContent" in request.path

    def spell(self, reply, number):
        part = (
            {"text": reply}
            if isinstance(reply, str)
            else {"functionCall": {"name": reply[0], "args": reply[1]}}
        )
        usage = {
            "promptTokenCount": 100 * number,
            "cachedContentTokenCount": 10 * number,
            "candidatesTokenCount": number,
            "totalTokenCount": 101 * number,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n".encode()

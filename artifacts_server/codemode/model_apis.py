"""One step of a conversation with an OpenAI-compatible endpoint, in either of its APIs."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import httpx2
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from artifacts_server.codemode.settings import Model
from artifacts_server.wire.runs import HIDDEN

# A reply goes back into the conversation as it came. Providers hide state in fields that only they know.


Item = dict[str, Any]

_OWN_HEADERS = (
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-type",
    "content-length",
)
# Each provider has its own words for a reply that was cut off.
_CUT_OFF = re.compile(
    "length|max_|context|limit|incomplete|abort|cancel|timeout|error|insufficient|malformed"
    "|filter|safety|sensitive|recitation|refus|guardrail|prohibited|block"
)


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any] | None
    """The parsed arguments, or None if they are not a JSON object."""


class Turn(NamedTuple):
    """One reply of the model."""

    text: str
    calls: list[Call]
    items: list[Item]
    """What it adds to the conversation."""
    usage: dict[str, float]
    """What the endpoint stated, under the names of a run's `usage`."""
    cut_off: str | None


class Api(Protocol):
    """The wire format of one of the endpoint's APIs."""

    path: str
    reply_name: str

    def request(self, conversation: Sequence[Item], tools: Sequence[Item]) -> Item: ...

    def turn(self, reply: bytes, number: int) -> Turn:
        """Parses a reply. Raises ValidationError for another kind of reply."""

    def result(self, call: Call, text: str) -> Item: ...


class _Extensible(BaseModel):
    model_config = ConfigDict(extra="allow")

    def given(self) -> Item:
        return self.model_dump(exclude_unset=True)


class _Function(_Extensible):
    name: str | None = None
    arguments: Any = None


class _ToolCall(_Extensible):
    id: str | None = None
    function: _Function = _Function()


class _Message(_Extensible):
    content: Any = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: Any = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Item | None = None


class ChatCompletions:
    path, reply_name = "/chat/completions", "a chat completion"

    def request(self, conversation: Sequence[Item], tools: Sequence[Item]) -> Item:
        return {"messages": conversation, "tools": [{"type": "function", "function": each} for each in tools]}

    def turn(self, reply: bytes, number: int) -> Turn:
        completion = _Completion.model_validate_json(reply)
        choice, calls, echoed = completion.choices[0], [], []
        for position, each in enumerate(choice.message.tool_calls or ()):
            calls.append(call := _call(each.id or f"call_{number}_{position}", each.function))
            function = each.function.given() | _echoed_function(call, each.function)
            echoed.append(each.given() | {"id": call.id, "type": "function", "function": function})
        message = choice.message.given() | {"role": "assistant", "tool_calls": echoed}
        if not calls:  # Servers refuse an empty list of calls, and a message with nothing in it.
            del message["tool_calls"]
            message["content"] = message.get("content") or "(nothing)"
        usage, reason = _usage(completion.usage, "prompt", "completion"), str(choice.finish_reason).lower()
        return Turn(
            _text(choice.message.content),
            calls,
            [message],
            usage,
            reason if _CUT_OFF.search(reason) else None,
        )

    def result(self, call: Call, text: str) -> Item:
        return {"role": "tool", "tool_call_id": call.id, "content": text}


class _Output(_Function):
    type: str
    call_id: str | None = None
    content: Any = None


class _Response(BaseModel):
    output: list[_Output]
    status: str | None = None
    incomplete_details: Item | None = None
    error: Item | None = None
    usage: Item | None = None


class Responses:
    path, reply_name = "/responses", "a response of the Responses API"

    def request(self, conversation: Sequence[Item], tools: Sequence[Item]) -> Item:
        """Builds a request that asks the provider to keep nothing, so its reasoning must come along."""
        listed = [{"type": "function", **each, "strict": False} for each in tools]
        return {
            "input": conversation,
            "tools": listed,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def turn(self, reply: bytes, number: int) -> Turn:
        response, calls, items = _Response.model_validate_json(reply), [], []
        for position, each in enumerate(response.output):
            items.append(each.given())
            if each.type == "function_call":
                calls.append(call := _call(each.call_id or f"call_{number}_{position}", each))
                items[-1] |= {"call_id": call.id, **_echoed_function(call, each)}
        text = "".join(_text(each.content) for each in response.output if each.type == "message")
        cause = (response.incomplete_details or {}).get("reason") or (response.error or {}).get("message")
        cut_off = None if response.status in (None, "completed") else str(cause or response.status)
        return Turn(text, calls, items, _usage(response.usage, "input", "output"), cut_off)

    def result(self, call: Call, text: str) -> Item:
        return {"type": "function_call_output", "call_id": call.id, "output": text}


def _call(call_id: str, function: _Function) -> Call:
    """Parses a tool call. Arguments are JSON text, though some servers send the object itself."""
    try:
        parsed = json.loads(function.arguments) if isinstance(function.arguments, str) else function.arguments
    except (ValueError, RecursionError):
        parsed = None
    return Call(call_id, function.name or "unknown", parsed if isinstance(parsed, dict) else None)


def _echoed_function(call: Call, function: _Function) -> Item:
    """Gives a call as it is echoed back, since servers refuse a history with arguments that are not JSON."""
    is_sound = isinstance(function.arguments, str) and call.arguments is not None
    return {
        "name": call.name,
        "arguments": function.arguments if is_sound else json.dumps(call.arguments or {}),
    }


def _text(content: Any) -> str:
    """Joins a message's text, which some servers send as a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def _usage(given: Item | None, inward: str, outward: str) -> dict[str, float]:
    """Converts an endpoint's usage. Gateways such as OpenRouter also state the cost, in US dollars."""
    given = given or {}
    details = given.get(f"{inward}_tokens_details")
    stated = {
        "input_tokens": given.get(f"{inward}_tokens"),
        "output_tokens": given.get(f"{outward}_tokens"),
        "cached_tokens": details.get("cached_tokens") if isinstance(details, dict) else None,
        "cost_usd": given.get("cost"),
    }
    return {
        name: value for name, value in stated.items() if isinstance(value, int | float) and 0 <= value < 1e10
    }


class ModelFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Chat:
    """A client of one model."""

    def __init__(self, model: Model) -> None:
        import openai

        self._model, self.model_name = model, model.name
        self.api: Api = Responses() if model.api == "responses" else ChatCompletions()
        http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [self._set_headers]})
        self._client = openai.AsyncOpenAI(
            base_url=model.url, api_key="none", timeout=model.seconds, http_client=http
        )
        self._failures = openai.OpenAIError

    async def _set_headers(self, request: httpx2.Request) -> None:
        """Sets the headers. Those from the user's OPENAI_* variables are meant for OpenAI alone."""
        model = self._model
        if request.url.host != "api.openai.com":
            for name in {*request.headers} - {*_OWN_HEADERS}:
                del request.headers[name]
            request.headers["User-Agent"] = "artifacts-server"
        if request.url.host == httpx2.URL(model.url).host:  # A redirect must not take the key elsewhere.
            request.headers["Authorization"] = f"Bearer {model.key or 'none'}"
            request.headers.update(model.headers)

    async def next(self, conversation: Sequence[Item], tools: Sequence[Item], number: int) -> Turn:
        """Asks the model for its next reply. The library retries twice by itself."""
        model = self._model
        fields = {"model": model.name, **self.api.request(conversation, tools), **model.body}
        body = {name: value for name, value in fields.items() if value is not None}
        try:
            reply = await self._client.post(self.api.path, body=body, cast_to=httpx2.Response)
            return self.api.turn(reply.content, number)
        except self._failures as failure:
            cause = self._quotable(str(failure))
            status = getattr(failure, "status_code", None)
            raise ModelFailed(f"the model at {model.url} failed: {cause}", status) from None
        except ValidationError:  # Some gateways send their errors with 200.
            said = self._quotable(reply.text)
            raise ModelFailed(f"the reply from {model.url} is not {self.api.reply_name}: {said}") from None

    def _quotable(self, text: str) -> str:
        for secret in filter(None, [self._model.key, *self._model.headers.values()]):
            text = text.replace(secret, HIDDEN)
        return text[:1000]

    async def close(self) -> None:
        await self._client.close()

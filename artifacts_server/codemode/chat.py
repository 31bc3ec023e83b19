"""One step of a conversation with an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from artifacts_server.codemode.settings import Model
from artifacts_server.wire.runs import HIDDEN


class ModelFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Function(BaseModel):
    name: str | None = None
    arguments: Any = None
    """JSON text, though some servers send the object itself."""


class ToolCall(BaseModel):
    id: str | None = None
    function: Function = Function()


class Message(BaseModel):
    content: Any = None
    tool_calls: list[ToolCall] | None = None

    @property
    def text(self) -> str:
        """Some servers send a list of parts."""
        parts = self.content if isinstance(self.content, list) else [self.content]
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        return "".join(text for text in texts if isinstance(text, str))


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Any = None
    cost: Any = None
    """In US dollars, from the gateways that state it, such as OpenRouter."""

    def recorded(self) -> dict[str, float]:
        """What the endpoint stated, under the names of a run's `usage`."""
        details = self.prompt_tokens_details
        stated = {
            "input_tokens": self.prompt_tokens,
            "output_tokens": self.completion_tokens,
            "cached_tokens": details.get("cached_tokens") if isinstance(details, dict) else None,
            "cost_usd": self.cost,
        }
        return {name: value for name, value in stated.items() if isinstance(value, int | float)}


class _Choice(BaseModel):
    message: Message


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None


class Chat:
    def __init__(self, model: Model) -> None:
        import openai

        self._model = model
        self.model_name = model.name
        # Always given a key, or the library would send this endpoint the user's OPENAI_API_KEY.
        self._client = openai.AsyncOpenAI(
            base_url=model.url, api_key=model.key or "none", timeout=model.seconds
        )
        self._completions = self._client.chat.completions.with_raw_response
        self._failures = openai.OpenAIError

    async def next(self, messages: Sequence[Any], tools: Sequence[Any]) -> tuple[Message, Usage]:
        """The library retries twice by itself."""
        try:
            reply = await self._completions.create(model=self._model.name, messages=messages, tools=tools)
            completion = _Completion.model_validate_json(reply.content)
        except self._failures as failure:
            cause = str(failure).replace(self._model.key, HIDDEN) if self._model.key else str(failure)
            raise ModelFailed(
                f"the model at {self._model.url} failed: {cause[:1000]}",
                getattr(failure, "status_code", None),
            ) from None
        except ValidationError:
            raise ModelFailed(f"the reply from {self._model.url} is not a chat completion") from None
        return completion.choices[0].message, completion.usage or Usage()

    async def close(self) -> None:
        await self._client.close()

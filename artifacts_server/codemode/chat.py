"""One step of a conversation with an OpenAI-compatible endpoint."""

from collections.abc import Sequence

import httpx2
from pydantic import ValidationError

from artifacts_server.codemode.model_apis import Api, ChatCompletions, Item, Responses, Turn
from artifacts_server.codemode.settings import Model
from artifacts_server.wire.runs import HIDDEN

_OWN_HEADERS = (
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-type",
    "content-length",
)


class ModelFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Chat:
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
        """The library adds headers from the user's OPENAI_* variables, which are meant for OpenAI alone."""
        model = self._model
        if request.url.host != "api.openai.com":
            for name in {*request.headers} - {*_OWN_HEADERS}:
                del request.headers[name]
            request.headers["User-Agent"] = "artifacts-server"
        if request.url.host == httpx2.URL(model.url).host:  # A redirect must not take the key elsewhere.
            request.headers["Authorization"] = f"Bearer {model.key or 'none'}"
            request.headers.update(model.headers)

    async def next(self, conversation: Sequence[Item], tools: Sequence[Item], number: int) -> Turn:
        """The library retries twice by itself."""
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

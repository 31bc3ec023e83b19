"""The agents' settings. Each is an `ARTIFACTS_*` variable, described in docs/agents.md."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, Json, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from artifacts_server.codemode.values import AgentError
from artifacts_server.common.validation import comma_separated, from_environment
from artifacts_server.errors import CannotStart

_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on runs. A resumed run has its time afresh."""

    seconds: float = 45
    calls: int = 5000
    memory_bytes: int = 128 << 20
    result_characters: int = 64_000
    approval_seconds: float = 86_400
    concurrent_runs: int = 16
    runs_per_day: int | None = None
    """The most runs that each agent may start in a day, in UTC."""


@dataclass(frozen=True)
class Model:
    """An OpenAI-compatible endpoint. `url` is its base, such as `http://127.0.0.1:11434/v1`."""

    url: str
    name: str
    key: str | None = field(default=None, repr=False)
    seconds: float = 300
    api: Literal["chat", "responses"] = "chat"
    body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """More fields for every request. One that is None takes a field of ours away."""
    headers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)


class AgentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ARTIFACTS_", env_ignore_empty=True, protected_namespaces=())

    model_url: str | None = Field(None, pattern=r"^https?://")
    model: str | None = None
    model_key: SecretStr | None = None
    model_seconds: float = Field(Model.seconds, gt=0)
    model_api: Literal["chat", "responses"] = Model.api
    model_body: Annotated[Json[dict[str, Any]] | None, NoDecode] = None
    model_headers: Annotated[Json[dict[_HeaderName, _HeaderValue]] | None, NoDecode] = Field(None, repr=False)

    run_seconds: float = Field(Limits.seconds, gt=0, le=86_400)
    run_calls: int = Field(Limits.calls, gt=0, le=100_000)
    run_memory: ByteSize = Field(ByteSize(Limits.memory_bytes), ge=4 << 20)
    run_result_characters: int = Field(Limits.result_characters, gt=0, le=500_000)
    approval_seconds: float = Field(Limits.approval_seconds, gt=0)
    concurrent_runs: int = Field(Limits.concurrent_runs, gt=0, le=1024)
    runs_per_day: int | None = Field(None, ge=0)
    drive_no_code: Annotated[list[str], NoDecode, BeforeValidator(comma_separated)] = []

    @classmethod
    def load(cls, **flags: Any) -> "AgentSettings":
        try:
            return from_environment(cls, flags)
        except CannotStart as problem:
            raise AgentError(str(problem)) from None

    def limits(self) -> Limits:
        return Limits(
            seconds=self.run_seconds,
            calls=self.run_calls,
            memory_bytes=self.run_memory,
            result_characters=self.run_result_characters,
            approval_seconds=self.approval_seconds,
            concurrent_runs=self.concurrent_runs,
            runs_per_day=self.runs_per_day,
        )

    def chosen_model(self) -> Model:
        if not (self.model_url and self.model):
            given = {"ARTIFACTS_MODEL_URL": self.model_url, "ARTIFACTS_MODEL": self.model}
            missing = " and ".join(name for name, value in given.items() if not value)
            raise AgentError(
                f"no model is set: set {missing}, and ARTIFACTS_MODEL_KEY if the endpoint wants a key", 503
            )
        key = self.model_key.get_secret_value().strip() if self.model_key else None
        return Model(
            self.model_url,
            self.model,
            key,
            self.model_seconds,
            self.model_api,
            self.model_body or {},
            self.model_headers or {},
        )

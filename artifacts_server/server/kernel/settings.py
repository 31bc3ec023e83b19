"""The server's settings. Each is an `ARTIFACTS_*` variable, described in docs/settings.md."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, IPvAnyNetwork, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from artifacts_server.common import defaults
from artifacts_server.common.validation import comma_separated, from_environment, shaped

MIB = 1 << 20
GIB = 1 << 30
DEFAULT_EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"

Size = Annotated[ByteSize, Field(gt=0)]
Url = Annotated[
    str,
    Field(
        pattern=shaped(
            r"^https?://[^\s/?#@]+(/[^\s?#]*)?$", "an http:// or https:// URL, with no user or query"
        )
    ),
]


def _nonblank_lines(value: object) -> object:
    return [line for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ARTIFACTS_", env_ignore_empty=True, frozen=True)

    data: Path = defaults.DEFAULT_DATA
    host: str = defaults.DEFAULT_HOST
    port: int = Field(defaults.DEFAULT_PORT, ge=0, le=65535)
    public_url: Url | None = None
    admin_token: SecretStr | None = None

    database_url: SecretStr | None = None
    bucket_url: str | None = Field(
        None, pattern=shaped(r"^(s3://[^/@]+(/.*)?|file:///.+)$", "s3://bucket/prefix or file:///path")
    )
    cache_bytes: Size = ByteSize(20 * GIB)

    max_push_bytes: Size = ByteSize(2 * GIB)
    max_push_objects: int = Field(5_000_000, gt=0)
    max_file_bytes: Size = ByteSize(100 * MIB)
    max_lfs_bytes: Size = ByteSize(5 * GIB)
    max_repo_bytes: Size = ByteSize(10 * GIB)
    max_run_bytes: Size = ByteSize(16 * MIB)
    max_commit_bytes: Size = ByteSize(32 * MIB)
    max_run_depth: int = Field(200, gt=0, le=defaults.DEEPEST_RUN)

    max_otlp_bytes: Size = ByteSize(64 * MIB)
    max_staged_bytes: Size = ByteSize(256 * MIB)
    trace_settle_seconds: float = Field(6, gt=0, le=3600)
    trace_timeout_seconds: float = Field(600, gt=0, le=30 * 86_400)

    redact: bool = True
    redact_patterns: Annotated[list[re.Pattern[str]], NoDecode, BeforeValidator(_nonblank_lines)] = []

    embedding_model: str = DEFAULT_EMBEDDING_MODEL
    embedding_url: Url | None = None
    embedding_key: SecretStr | None = None
    embedding_instruction: str | None = None
    embedding_unrelated_cosine: float = Field(0, ge=0, le=0.95)
    model_cache: Path = Path("~/.cache/artifacts-server/models")
    graph_after_shapes: int = Field(20_000, gt=0)

    allow_networks: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(comma_separated)] = []
    import_seconds: float = Field(1800, gt=0)
    query_seconds: float = Field(30, gt=0)
    event_retention_days: float = Field(30, gt=0, le=36_500)

    request_log: bool = True
    metrics_token: SecretStr | None = None
    clone_cache_bytes: ByteSize = ByteSize(GIB)
    max_requests: int = Field(4096, gt=0)
    git_processes: int = Field(32, gt=0)
    stall_seconds: float = Field(60, gt=0)
    wait_seconds: float = Field(30, gt=0)
    shutdown_seconds: float = Field(60, gt=0)
    compact_after_packs: int = Field(200, ge=2)
    overdue_seconds: float = Field(3600, ge=0)
    pack_grace_seconds: float = Field(3600, ge=0)

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.database_url or self.bucket_url)


def load_settings(**flags: Any) -> Settings:
    return from_environment(Settings, flags)

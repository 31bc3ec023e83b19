"""Where the server is and which token to use, when the caller does not say."""

import os
from pathlib import Path

from artifacts_server.client.failures import ArtifactsError
from artifacts_server.common import defaults


def default_url() -> str:
    return os.environ.get("ARTIFACTS_URL") or f"http://{defaults.DEFAULT_HOST}:{defaults.DEFAULT_PORT}"


def default_data() -> Path:
    return Path(os.environ.get("ARTIFACTS_DATA") or defaults.DEFAULT_DATA)


def default_token(data: Path | None = None) -> str:
    if token := os.environ.get("ARTIFACTS_TOKEN") or os.environ.get("ARTIFACTS_ADMIN_TOKEN"):
        return token.strip()
    file = defaults.admin_token_file(data or default_data())
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except OSError as problem:
        raise ArtifactsError(
            "no token: set ARTIFACTS_TOKEN, or ARTIFACTS_DATA to the server's data folder "
            f"({file}: {problem.strerror})"
        ) from None

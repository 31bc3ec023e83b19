"""Where the server is, when the caller does not say."""

import os
from pathlib import Path

from artifacts_server.common import defaults


def default_url() -> str:
    return os.environ.get("ARTIFACTS_URL") or f"http://{defaults.DEFAULT_HOST}:{defaults.DEFAULT_PORT}"


def default_data() -> Path:
    return Path(os.environ.get("ARTIFACTS_DATA") or defaults.DEFAULT_DATA)

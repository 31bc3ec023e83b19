"""Defaults and locations that the server and its local clients must agree on."""

import os
import shlex
from pathlib import Path

DEFAULT_DATA = Path("namespaces")
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8418
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
# The ceiling of ARTIFACTS_MAX_RUN_DEPTH. It keeps the recursive JSON writers clear of their own limits.
DEEPEST_RUN = 240
ADMIN_TOKEN_NAME = "admin-token"


def state_folder(data: Path) -> Path:
    return data / ".state"


def admin_token_file(data: Path) -> Path:
    return state_folder(data) / ADMIN_TOKEN_NAME


def catalog_file(state: Path) -> Path:
    return state / "catalog.sqlite"


def search_file(state: Path) -> Path:
    return state / "search.sqlite"


def temporary_folder(state: Path) -> Path:
    return state / "tmp"


def pack_folder(state: Path) -> Path:
    return state / "packs"


def client_state_folder() -> Path:
    """Gives the folder in which an agent's machine keeps its outboxes and connections."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "artifacts").absolute()


def exports(url: str, data: Path) -> list[str]:
    """Gives the shell's lines that point `artifacts` at a server, where its defaults do not."""
    given = {"URL": url} if url != DEFAULT_URL else {}
    given |= {"DATA": str(data.absolute())} if data != DEFAULT_DATA else {}
    return [f"export ARTIFACTS_{name}={shlex.quote(value)}" for name, value in given.items()]

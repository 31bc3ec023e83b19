"""A client and an outbox that a process's agents share, since many make an agent for each request."""

import atexit
import hashlib
import os
import threading
from pathlib import Path
from typing import NamedTuple

from artifacts_server.client import Client, Outbox, environment
from artifacts_server.client.transport import TokenSource

# For a search that nobody waits for any more.
REQUEST_SECONDS = 10


class Connection(NamedTuple):
    client: Client
    outbox: Outbox


_opening = threading.Lock()
_open: dict[object, Connection] = {}


def connect(
    repo: str, url: str | None, token: TokenSource | None, file: str | os.PathLike[str] | None
) -> Connection:
    url = url or environment.default_url()
    path = Path(file) if file else _default_file(url, repo)
    key = os.getpid(), url, path  # A forked child has none of its parent's threads.
    with _opening:
        if not (shared := _open.get(key)):
            shared = _open[key] = Connection(
                Client(url, token, timeout=REQUEST_SECONDS), Outbox(path, url, token)
            )
            atexit.register(_close, key)
        elif token is not None:  # The newest token serves all, as an older one may have expired.
            shared.client.set_token(token)
            shared.outbox.set_token(token)
    return shared


def _close(key: tuple[int, str, Path]) -> None:
    if key[0] == os.getpid():
        _open[key].outbox.close()
        _open[key].client.close()


def _default_file(url: str, repo: str) -> Path:
    """One for each repo, so that no agent's token is tried on another's runs."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    server = hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:12]
    return state / "artifacts" / server / f"{repo.lower()}.sqlite"

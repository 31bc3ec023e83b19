"""Reaching a git remote that a user names, under the rule on hosts and a limit of time."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput, NotAGitRemote, Refusal, Unavailable
from artifacts_server.server.kernel.git.program import Git, GitFailed
from artifacts_server.server.kernel.git.quarantine import explain
from artifacts_server.server.kernel.git.remote import Connection, Remote
from artifacts_server.server.kernel.outbound import addresses
from artifacts_server.server.kernel.outbound.lfs_remote import LfsRemote
from artifacts_server.server.kernel.outbound.tunnel import Tunnel
from artifacts_server.server.kernel.settings import Settings


def checked(text: str, username: str | None, password: str | None, schemes: Sequence[str]) -> Remote:
    """Validates a remote's URL, and separates its credentials from it."""
    url = addresses.parse_url(text, schemes)
    if url.query or url.fragment:
        raise InvalidInput("Invalid url: a git remote has no query or fragment", pointer="/url")
    username, password = username or url.username, password or url.password
    if re.search(r"[\0\r\n]", username + password):
        raise InvalidInput("Invalid url: its credentials hold a control character", pointer="/url")
    origin = f"{url.scheme}://{url.netloc.decode()}"
    return Remote(origin + url.raw_path.decode().rstrip("/?"), origin, username, password)


@asynccontextmanager
async def connected(
    git: Git, settings: Settings, remote: Remote, workspace: Path, what: str
) -> AsyncIterator[Connection]:
    """Connects git to a remote through the tunnel, within the time limit, and explains its failures."""
    tunnel = Tunnel(settings, what, only_listed=remote.is_plain)
    try:
        async with asyncio.timeout(settings.import_seconds), tunnel:
            yield Connection(git, settings, remote, tunnel.url, workspace, what)
    except TimeoutError:
        raise Unavailable(
            f"{what} took more than the limit of {settings.import_seconds:g} s (ARTIFACTS_IMPORT_SECONDS)"
        ) from None
    except GitFailed as failure:
        raise explain(failure, settings) or NotAGitRemote(
            f"the remote's repo is damaged: {failure}"
        ) from None
    except Refusal as refusal:
        raise tunnel.refusal or refusal from None


async def lfs_of(remote: Remote, settings: Settings) -> LfsRemote:
    tls = await in_thread(ssl.create_default_context)
    return LfsRemote(remote.url, remote.username, remote.password, settings, tls)

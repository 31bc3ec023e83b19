"""What a commit's message says of its run. It is the same however the commit came."""

import re
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any, get_args

from artifacts_server.common.concurrency import in_thread
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import Details, NewRun
from artifacts_server.server.kernel.git.graph import Graph, LoggedCommit
from artifacts_server.wire import run_context, run_message
from artifacts_server.wire.base import LAST_MILLISECOND
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.run_message import Message
from artifacts_server.wire.runs import (
    CONNECTORS_TRAILER,
    EXECUTION_TRAILER,
    MAX_ID_CHARACTERS,
    STATUS_TRAILER,
    Status,
)
from artifacts_server.wire.vocabulary import EXAMPLES_TRAILER

MAX_INTENT_CHARACTERS = 4096
MAX_NAMES = 256

_KEYS = [key.lower() for key in (EXECUTION_TRAILER, STATUS_TRAILER, CONNECTORS_TRAILER, EXAMPLES_TRAILER)]
_STATUSES = get_args(Status)
CITED_COMMIT = re.compile(
    rf"(?<![\w./-])([\w.-]{{1,128}})@([0-9a-f]{{{runs.SHORTEST_PREFIX},40}})\b", re.ASCII
)
_CONNECTOR = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,256}")


def of_message(
    sha: str,
    message: Message,
    at: int,
    calls: Sequence[Any] = (),
    of_record: tuple[bytes | None, int | None, Details | None] = (None, None, None),
) -> NewRun | None:
    """Reads a run from a commit's message, or returns None if the commit is not a run.

    `of_record` holds the digest, duration and details of a run that came as a record.
    """
    execution_id, status, configured, shown = [message.trailers.get(key, "") for key in _KEYS]
    if not 0 < len(execution_id) <= MAX_ID_CHARACTERS or status not in _STATUSES:
        return None
    called = [call.get("connector") for call in calls if isinstance(call, dict)]
    names = dict.fromkeys(
        [*map(str.strip, configured.split(",")), *[name for name in called if isinstance(name, str)]]
    )
    return NewRun(
        sha,
        execution_id,
        status,
        message.subject[:MAX_INTENT_CHARACTERS],
        min(at, LAST_MILLISECOND),
        [*filter(_CONNECTOR.fullmatch, names)][:MAX_NAMES],
        CITED_COMMIT.findall(shown)[:MAX_NAMES] if _KEYS[-1] in message.trailers else None,
        *of_record,
    )


def find_runs(commits: Sequence[LoggedCommit], redact: Callable[[str], str] = str) -> list[NewRun]:
    found = []
    for each in commits:
        message = run_message.read(redact(each.message.decode("utf-8", "replace")))
        if run := of_message(each.id, message, each.seconds * 1000):
            context = message.trailers.get(CONTEXT_TRAILER.lower())
            found.append(run._replace(pushed_context=run_context.decode(context)) if context else run)
    return found


async def runs_reached(
    graph: Graph, tips: Sequence[str], redact: Callable[[str], str] = str
) -> dict[str, NewRun]:
    """Finds the runs in some history by their commits, parents first."""
    async with aclosing(graph.mentioning(EXECUTION_TRAILER, tips, ())) as found:
        return {
            run.sha: run async for commits in found for run in await in_thread(find_runs, commits, redact)
        }

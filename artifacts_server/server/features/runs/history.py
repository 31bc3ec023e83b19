"""Finding and reading one run."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from artifacts_server.errors import NotFound
from artifacts_server.server.features.runs.run_files import RunFiles
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.auth.credentials import reading
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire import run_message
from artifacts_server.wire import runs as wire
from artifacts_server.wire.base import from_epoch_ms, well_formed

COMMIT_PREFIX = re.compile(rf"[0-9a-f]{{{runs.SHORTEST_PREFIX},40}}")
# How far from a run its neighbours are looked for.
NEAR_COMMITS = 200


def summary(run: Run) -> wire.RunSummary:
    return wire.RunSummary(**_fields(run))


def _fields(run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "repo": run.repo_name,
        "sha": run.sha,
        "execution_id": run.execution_id,
        "status": run.status,
        "intent": run.intent,
        "at": from_epoch_ms(run.at),
        "branch": run.branch,
    }
    if run.duration_us is not None:
        fields["duration_ms"] = run.duration_us / 1000 if run.duration_us % 1000 else run.duration_us // 1000
    if details := run.details:
        fields |= msgspec.json.decode(details.context or "{}")
        fields |= {"error": details.error, "failures": msgspec.json.decode(details.failures or "[]")}
    if judgement := run.judgement:
        fields |= judgement._asdict() | {"judged_at": from_epoch_ms(judgement.judged_at or 0)}
        fields["verdict_note"] = judgement.note
    return fields


@reading
def newest_of_each(tx: Transaction, repo_ids: Sequence[str]) -> dict[str, Run | None]:
    return {repo_id: runs.newest(tx, repo_id) for repo_id in repo_ids}


def earlier(contents: Contents, run: Run) -> Iterator[Run]:
    """Yields the runs that lead to this one along first parents, the nearest first."""
    for oid, _ in islice(contents.first_parents(run.sha), 1, NEAR_COMMITS):
        if found := runs.by_commit(contents.tx, run.repo_id, oid):
            yield found


def later(contents: Contents, run: Run) -> Run | None:
    """Finds the run that follows this one. Where history branches, it prefers one on the same branch."""
    candidates = runs.following(contents.tx, run, NEAR_COMMITS)
    candidates.sort(key=lambda each: each.branch != run.branch)
    return next((each for each in candidates if run.sha == next(earlier(contents, each), each).sha), None)


def find(contents: Contents, name: str) -> Run:
    """Finds a run by execution id, or by any name of its commit. HEAD is the branch that takes runs."""
    tx, repo_id = contents.tx, contents.repo.id
    if run := runs.latest_of_execution(tx, repo_id, well_formed(name)):
        return run
    if contents.repo.runs_branch and contents.ref_target(branch := f"refs/heads/{contents.repo.runs_branch}"):
        name = re.sub(r"^HEAD(?=$|[~^])", branch, name)
    # A run's own prefix needs no look through the packs, and other objects cannot make it ambiguous.
    is_prefix = COMMIT_PREFIX.fullmatch(name) and not contents.ref_target(name)
    if is_prefix and (run := runs.by_commit(tx, repo_id, name)):
        return run
    if not (sha := contents.find_commit(name)):
        raise NotFound("Run not found")
    if not (run := runs.by_commit(tx, repo_id, sha)):
        raise NotFound(f"Run not found: that is commit {sha}, which is no run, or which no ref reaches")
    return run


def whole(reader: ObjectReader, run: Run) -> wire.Run:
    """Reads a run with its code, calls, result and message."""
    files = RunFiles(reader, run.sha)
    message = files.message.decode("utf-8", "replace")
    return wire.Run(
        **_fields(run),
        language=files.language,
        code=files.code(),
        calls=files.calls(),
        result=files.result(),
        trailers=run_message.read_trailers(message),
        message=message,
    )

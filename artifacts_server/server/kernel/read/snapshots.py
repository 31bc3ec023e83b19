"""Where a repo's default branch was at one moment, so that a reader of several sees no half of a write."""

from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, refs
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.wire.base import commit_datetime, from_epoch_ms
from artifacts_server.wire.content import Snapshot
from artifacts_server.wire.events import event_id

EVENTS_AT_ONCE = 100


def take(contents: Contents, grant: Grant, at: str | None) -> Snapshot:
    """A moment is a place in the event log."""
    tx, repo = contents.tx, contents.repo
    head = (at and _before_next_push(contents, int(at))) or refs.target(tx, repo.id, repo.head)
    if head != ZERO_ID and not contents.kind(head):
        raise Conflict(f"the state of {repo.name} at that moment has been collected since", pointer="/at")
    commit = None if head == ZERO_ID else contents.objects.commit(head)
    return Snapshot(
        at=at or event_id(events.newest(tx)),
        repo=repo.name,
        branch=repo.default_branch,
        hash=commit and head,
        tree_hash=commit and commit.tree,
        modified=commit_datetime(commit.committer.seconds) if commit else from_epoch_ms(repo.created_at),
        writable=grant.has("append") and not repo.read_only and not grant.ref_denial(repo, repo.head),
    )


def _before_next_push(contents: Contents, seq: int) -> str | None:
    repo = contents.repo
    tx, selection = contents.tx, Selection(repo.namespace, repo_id=repo.id)
    if seq < events.expired_up_to(tx) or events.page(tx, selection, ["rewritten"], seq, 1):
        raise Conflict(
            f"the state of {repo.name} at that moment is not known: it was purged or trimmed since, "
            "or the events have expired",
            pointer="/at",
        )
    while pushes := events.page(tx, selection, ["pushed"], seq, EVENTS_AT_ONCE):
        for push in pushes:
            if push.details["ref"] == name_to_text(repo.head):
                return str(push.details["before"])
        seq = pushes[-1].seq
    return None

"""What a feature declares: its tables, routes and jobs, and what each event in a repo's life means."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import web

from artifacts_server.server.features.forgetting.plans import Plan
from artifacts_server.server.features.merges.handovers import Copy
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.hooks import Hooks, Unaffected
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.web.endpoint import Api

NO_DATA = "It stores nothing."


class Merged(NamedTuple):
    """Some of the runs that a merge has brought from one repo into another."""

    actor: Grant
    source: Repo
    target: Repo
    copies: Sequence[Copy]
    is_workspace: bool
    """Whether the source is a fork of the target."""


class Rewritten(NamedTuple):
    """A purge or a trim that has replaced a repo's history."""

    repo: Repo
    plan: Plan
    rewriter: Rewriter
    discarded_id: str
    """Rows that are given to this owner are deleted later, a few at a time."""

    @property
    def purged_commits(self) -> set[str]:
        """Gives the old ids of the commits that held what was purged, in their files or their examples."""
        lost = (each.sha for each in self.plan.lost_examples)
        return {*self.plan.dropped, *self.rewriter.scrubbed_owners, *lost} if self.plan.is_purge else set()


@dataclass(frozen=True, kw_only=True)
class Feature(Hooks):
    """The kernel's hooks, with the events that other features cause, and the routes and jobs."""

    merged: Callable[[Transaction, Merged], None] | Unaffected
    purged: Callable[[Transaction, Rewritten], None] | Unaffected
    cut: Callable[[Transaction, str, Sequence[str]], None] | Unaffected
    """The hook for the commits that retention is removing from a repo."""

    api: Api = field(default_factory=Api)
    routes: Sequence[web.AbstractRouteDef] = ()
    """The feature's pages, and any routes of another protocol."""
    jobs: Callable[[Services], Iterable[Job]] = lambda _: ()
    backlog: Mapping[str, Callable[[Transaction], int]] = field(default_factory=dict)
    """Functions that count the waiting work, by the name that the metrics give it."""


def without_data(name: str, **fields: Any) -> Feature:
    """Declares a feature that owns no table."""
    events = ("landed", "forked", "merged", "purged", "cut", "checked", "deleted")
    unaffected: dict[str, Any] = dict.fromkeys(events, NO_DATA)
    return Feature(name=name, tables=(), **unaffected | fields)

"""Upstreams: a git remote for a repo, which it pulls from or pushes to."""

from artifacts_server.common.clock import DAY_MS
from artifacts_server.server.features.declaration import Feature
from artifacts_server.server.features.upstreams import routes, upstreams
from artifacts_server.server.features.upstreams.sync_schedule import SyncSchedule
from artifacts_server.server.kernel.jobs import Job

FEATURE = Feature(
    name="upstreams",
    tables=["upstreams"],
    landed="A sync compares the refs itself.",
    forked="A fork gets no upstream, since that holds its parent's credentials.",
    merged="A merge moves refs as a push does.",
    purged="A purge is refused while the upstream's settings hold its text, and its report names it.",
    cut="Retention keeps the commits that a push upstream has yet to get.",
    checked="Each sync checks the remote.",
    deleted=lambda tx, _, repo: upstreams.remove(tx, repo.id),
    clock_set=lambda tx, now: upstreams.pull_in(tx, now, DAY_MS),
    api=routes.api,
    jobs=lambda services: [Job("looking for syncs", services[SyncSchedule].start_due, pause=0.5)],
)

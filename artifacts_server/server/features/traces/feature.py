"""Traces: OpenTelemetry spans, which wait until their trace is whole and then become runs."""

from artifacts_server.common.clock import DAY_MS
from artifacts_server.server.features.declaration import Feature
from artifacts_server.server.features.traces import routes, trace_pieces
from artifacts_server.server.features.traces.closing import Closing
from artifacts_server.server.kernel.jobs import Job

_NOT_YET_RUNS = "Waiting spans are no part of a repo's history yet."

FEATURE = Feature(
    name="traces",
    tables=["trace_pieces"],
    landed="A closed trace is recorded as any run is.",
    forked=_NOT_YET_RUNS,
    merged=_NOT_YET_RUNS,
    purged="A purge scrubs waiting spans first, in `staged_spans.py`, since their repo may not exist yet.",
    cut=_NOT_YET_RUNS,
    checked=_NOT_YET_RUNS,
    deleted=lambda tx, _, repo: trace_pieces.remove_of_repo(tx, repo.namespace, repo.name),
    renamed=lambda tx, old, new: trace_pieces.follow_rename(tx, old.namespace, old.name, new.name),
    namespace_deleted=trace_pieces.remove_of_namespace,
    clock_set=lambda tx, now: trace_pieces.pull_in(tx, now, DAY_MS),
    routes=[*routes.routes],
    jobs=lambda services: [Job("looking for traces to close", services[Closing].start_due, pause=0.2)],
    backlog={"trace_pieces": trace_pieces.count_unrecorded},
)

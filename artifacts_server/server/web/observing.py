"""Prometheus metrics, and a line in the log for each request. Neither holds a token or a query."""

import hmac
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.serving import JsonLog
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.figures.tally import Tally
from artifacts_server.server.features.traces.closing import Closing
from artifacts_server.server.features.traces.staging import Staging
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.catalog import namespaces
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.web import refusals
from artifacts_server.server.kernel.web.caller import SERVICES, presented_token
from artifacts_server.server.wiring import FEATURES

MEASURED_NAMESPACES = 1000

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Observer:
    """The keeper of the metrics and of the request log."""

    def __init__(self, services: Services, log: JsonLog) -> None:
        self._settings, self._storage, self._log = services.settings, services.storage, log
        self._compaction = services.housekeeping.compaction
        self._tally = services[Tally]
        self._redacted = lru_cache(4096)(services.log_redactor.text)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "artifacts_request_seconds",
            "Requests. The status 499 is a client that left",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._seconds = cache(seconds.labels)
        self.in_flight = Gauge("artifacts_requests_in_flight", "Requests under way", registry=registry)
        self._backlog = Gauge("artifacts_backlog", "Deferred work", ["kind"], registry=registry)
        self._repos = Gauge("artifacts_repos", "Repos in all namespaces", registry=registry)
        self._free = Gauge("artifacts_disk_free_bytes", "On the data folder's disk", registry=registry)
        Gauge("artifacts_disk_bytes", "The size of that disk", registry=registry).set_function(
            lambda: shutil.disk_usage(services.settings.data).total
        )
        self._of_namespaces = {
            field: Gauge(f"artifacts_namespace_{name}", meaning, ["namespace"], registry=registry)
            for field, name, meaning in (
                ("used_bytes", "bytes", "The sum of its repos' sizes"),
                ("repo_count", "repos", "Its repos"),
                ("max_bytes", "max_bytes", "Its quota of bytes, if it has one"),
                ("max_repos", "max_repos", "Its quota of repos, if it has one"),
            )
        }
        registry.register(_Counts(services))

    def observe(self, request: web.Request, token_id: str | None, status: int, seconds: float) -> None:
        match = request.match_info
        route = "unknown" if match.http_exception else match.handler.__name__
        self._seconds(route, status).observe(seconds)
        if self._settings.request_log:
            place = "/".join([match[part][:140] for part in ("namespace", "repo") if part in match])
            self._log.add(
                "info",
                method=request.method,
                route=route,
                repo=self._redacted(place),
                status=status,
                ms=round(seconds * 1000, 1),
                token_id=token_id,
                client=request.remote,
            )

    async def metrics(self, request: web.Request) -> web.Response:
        try:
            await self._authorise(request)
        except Exception as failure:
            return refusals.as_text(refusals.as_refusal(failure))
        storage = self._storage
        self._backlog.labels("bare_repos").set(len(storage.bare.behind))
        self._backlog.labels("compactions").set(len(self._compaction.due))
        with suppress(Unavailable):  # The rest are most wanted while the database is away.
            if not storage.health.outage:
                await self._measure_catalog()
        self._free.set(await in_thread(storage.folder.free_bytes))
        body = await in_thread(generate_latest, self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _measure_catalog(self) -> None:
        read = self._storage.catalog.read
        self._repos.set(await read(namespaces.count_all_repos))
        await self._tally.price(self._storage.catalog)
        for feature in FEATURES:
            for kind, count in feature.backlog.items():
                self._backlog.labels(kind).set(await read(count))
        largest = await read(partial(namespaces.largest, limit=MEASURED_NAMESPACES))
        for field, gauge in self._of_namespaces.items():
            gauge.clear()
            for namespace in largest:
                if (value := getattr(namespace, field)) is not None:
                    gauge.labels(namespace.name).set(value)

    async def _authorise(self, request: web.Request) -> None:
        own, presented = self._settings.metrics_token, credentials.digest(presented_token(request))
        if not own or not hmac.compare_digest(credentials.digest(own.get_secret_value()), presented):
            (
                await request.app[SERVICES].authenticator.authenticate(presented_token(request))
            ).require_admin_token()


class _Counts(Collector):
    """A collector of the counters that the lower layers keep for themselves."""

    def __init__(self, services: Services) -> None:
        self._storage = services.storage
        self._spans, self._trace_runs = services[Staging].counts, services[Closing].counts
        self._tally = services[Tally]

    def collect(self) -> Iterator[CounterMetricFamily]:
        storage = self._storage
        yield from self._tally.families()
        yield CounterMetricFamily(
            "artifacts_catalog_writes", "Writes to the catalog", storage.catalog.writer.writes
        )
        yield CounterMetricFamily(
            "artifacts_catalog_commits", "The syncs that they shared", storage.catalog.writer.commits
        )
        if storage.catalog.is_shared:
            locked = CounterMetricFamily(
                "artifacts_catalog_lock_seconds",
                "Time under the locks of repos (keys), of events (tail) and of the whole catalog (all)",
                labels=["lock"],
            )
            for lock, seconds in storage.catalog.seconds_locked.items():
                locked.add_metric([lock], seconds)
            yield locked
        yield CounterMetricFamily("artifacts_git_processes", "Git processes started", storage.git.started)
        yield CounterMetricFamily(
            "artifacts_clone_cache_hits", "Clones sent from the cache", storage.replies.hits
        )
        for name, meaning, counts, outcomes in (
            ("spans", "Spans sent over OTLP", self._spans, ("staged", "late", "dropped", "rejected")),
            ("trace_runs", "Runs made of traces", self._trace_runs, ("recorded", "refused")),
        ):
            family = CounterMetricFamily(f"artifacts_{name}", meaning, labels=["outcome"])
            for outcome in outcomes:
                family.add_metric([outcome], counts[outcome])
            yield family

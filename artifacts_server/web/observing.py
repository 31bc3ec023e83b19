"""Prometheus metrics, and a line in the log for each request. Neither holds a token or a query."""

import hmac
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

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
from artifacts_server.common.logs import JsonLog
from artifacts_server.core.auth import credentials
from artifacts_server.core.backend import Backend
from artifacts_server.errors import Unavailable
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.storage.catalog import namespaces, run_texts
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.web import refusals
from artifacts_server.web.caller import TOKEN_ID, Call, presented_token

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Observer:
    def __init__(self, backend: Backend, log: JsonLog) -> None:
        self._backend, self._log = backend, log
        # A token may be typed in place of a name, also where runs are stored unredacted.
        self._redactor = Redactor(backend.settings.model_copy(update={"redact": True}), backend.admin_token)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "artifacts_request_seconds", "Requests", ["route", "status"], buckets=_BUCKETS, registry=registry
        )
        self._seconds = cache(seconds.labels)
        self.in_flight = Gauge("artifacts_requests_in_flight", "Requests under way", registry=registry)
        self._backlog = Gauge("artifacts_backlog", "Deferred work", ["kind"], registry=registry)
        self._repos = Gauge("artifacts_repos", "Repos in all namespaces", registry=registry)
        self._free = Gauge("artifacts_disk_free_bytes", "On the data folder's disk", registry=registry)
        registry.register(_Counts(backend))

    def observe(self, request: web.Request, status: int, seconds: float) -> None:
        match = request.match_info
        route = "unknown" if match.http_exception else match.handler.__name__
        self._seconds(route, status).observe(seconds)
        if self._backend.settings.request_log:
            place = "/".join(match[part][:140] for part in ("namespace", "repo") if part in match)
            self._log.add(
                "info",
                method=request.method,
                route=route,
                repo=self._redactor.text(place),
                status=status,
                ms=round(seconds * 1000, 1),
                token_id=request.get(TOKEN_ID),
                client=request.remote,
            )

    async def metrics(self, request: web.Request) -> web.Response:
        try:
            await self._authorise(request)
        except Exception as failure:
            return refusals.as_text(refusals.as_refusal(failure))
        backend = self._backend
        self._backlog.labels("bare_repos").set(len(backend.bare.behind))
        self._backlog.labels("compactions").set(len(backend.fragmented))
        with suppress(Unavailable):  # The rest are most wanted while the database is away.
            if not backend.health.outage:
                await backend.catalog.read(self._measure)
        self._free.set(await in_thread(backend.folder.free_bytes))
        body = await in_thread(generate_latest, self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _measure(self, tx: Transaction) -> None:
        self._backlog.labels("search_index").set(run_texts.backlog(tx))
        self._repos.set(namespaces.count_all_repos(tx))

    async def _authorise(self, request: web.Request) -> None:
        own, presented = self._backend.settings.metrics_token, credentials.digest(presented_token(request))
        if not own or not hmac.compare_digest(credentials.digest(own.get_secret_value()), presented):
            (await Call.authenticate(request)).grant.require_admin_token()


class _Counts(Collector):
    """What the lower layers count for themselves."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[CounterMetricFamily]:
        backend = self._backend
        yield CounterMetricFamily(
            "artifacts_catalog_writes", "Writes to the catalog", backend.catalog.writer.writes
        )
        yield CounterMetricFamily(
            "artifacts_catalog_commits", "The syncs that they shared", backend.catalog.writer.commits
        )
        yield CounterMetricFamily("artifacts_git_processes", "Git processes started", backend.git.started)
        yield CounterMetricFamily(
            "artifacts_clone_cache_hits", "Clones sent from the cache", backend.replies.hits
        )

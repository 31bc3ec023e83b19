"""Every table has an owner, and one runner does every feature's jobs."""

import asyncio
import re
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing

from artifacts_server.server import wiring
from artifacts_server.server.kernel import jobs
from artifacts_server.server.kernel.catalog.database import KERNEL_TABLES
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.sqlite import versions
from tests.support.forking import ROOT

EVENTS = ["landed", "forked", "merged", "purged", "cut", "checked", "deleted"]


def test_every_table_has_one_owner(tmp_path):
    versions.migrate(file := tmp_path / "catalog.sqlite")
    with closing(sqlite3.connect(file)) as db:
        stored = {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    for each in (ROOT / "artifacts_server").rglob("migrations/*.sql"):
        stored.update(re.findall(r"CREATE TABLE (\w+)", each.read_text()))
    owned = Counter([*KERNEL_TABLES, *(table for feature in wiring.FEATURES for table in feature.tables)])
    assert owned == Counter(name for name in stored if not name.startswith(("sqlite_", "_sqlite_")))


def test_an_owner_has_a_hook_or_a_reason_for_each_event():
    for feature in wiring.FEATURES:
        reasons = [each for event in EVENTS if isinstance(each := getattr(feature, event), str)]
        assert all(len(reason.split()) > (3 if feature.tables else 2) for reason in reasons), feature.name


def with_jobs(tmp_path, listed, watch):
    async def run():
        running = asyncio.create_task(services.jobs.run(listed))
        await asyncio.sleep(0)
        await watch(services)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    with ExitStack() as opened:
        services = wiring.build(Settings(data=tmp_path / "data"), opened)
        asyncio.run(run())


def test_a_failed_job_is_logged_and_starts_again(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(jobs, "FIRST_BACKOFF_SECONDS", 0.01)
    attempts, done = [], asyncio.Event()

    async def work():
        attempts.append(1)
        if len(attempts) < 3:
            raise LookupError("broken")
        done.set()

    with_jobs(tmp_path, [Job("trying", work, pause=0)], lambda _: done.wait())
    assert len(attempts) == 3 and caplog.text.count("trying failed") == 2


def test_running_until_idle_follows_writes_and_tasks_without_a_pause(tmp_path):
    steps, found = [], {}

    async def task():
        steps.append("task")
        await found["services"].storage.catalog.write(lambda tx: None)

    async def work():
        steps.append("job")
        if "task" not in steps:
            found["services"].jobs.start("a task", task)

    async def watch(services):
        found["services"] = services
        await services.jobs.run_until_idle()

    with_jobs(tmp_path, [Job("working", work, pause=3600)], watch)
    assert steps == ["job", "task", "job"]


def test_a_job_stops_even_if_it_fails_while_it_is_cancelled(tmp_path):
    started = asyncio.Event()

    async def work():
        try:
            started.set()
            await asyncio.sleep(60)
        finally:
            rounds.append(1)
            raise OSError("its clean-up failed")

    rounds = []
    with_jobs(tmp_path, [Job("trying", work, pause=0)], lambda _: started.wait())
    assert rounds == [1]

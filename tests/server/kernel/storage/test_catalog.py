import asyncio
import threading

import pytest

from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.sqlite.database import SqliteCatalog


@pytest.fixture
def catalog(tmp_path):
    versions.migrate(tmp_path / "catalog.sqlite")
    opened = SqliteCatalog(tmp_path, 1 << 30)
    yield opened
    opened.close()


def write_together(catalog, *works):
    """Holds the writer back until all are queued, so that they share a transaction."""

    async def run():
        await catalog.write(lambda tx: tx.run("CREATE TABLE notes (text)"))
        gate = threading.Event()
        writes = [asyncio.ensure_future(catalog.write(work)) for work in (lambda tx: gate.wait(), *works)]
        await asyncio.sleep(0)
        gate.set()
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        return outcomes[1:], await catalog.read(lambda tx: tx.rows("SELECT text FROM notes"))

    return asyncio.run(run())


def note(text):
    return lambda tx: tx.change("INSERT INTO notes VALUES (?)", text)


def test_a_write_that_ends_the_whole_transaction_fails_no_other(catalog):
    def fills_the_database(tx):
        tx.run("PRAGMA max_page_count = 100")
        note(bytes(1 << 20))(tx)

    outcomes, notes = write_together(catalog, note("before"), fills_the_database, note("after"))
    assert [type(each) for each in outcomes] == [int, Unavailable, int]
    assert notes == [("before",), ("after",)]


def test_commits_are_synced(catalog):
    settings = asyncio.run(
        catalog.write(lambda tx: [tx.value("PRAGMA journal_mode"), tx.value("PRAGMA synchronous")])
    )
    assert settings == ["wal", 2]

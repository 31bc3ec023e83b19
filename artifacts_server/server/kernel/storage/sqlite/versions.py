"""Telling which format a SQLite catalog is in, and bringing it up to this release's."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database

from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.storage.sqlite.database import INCREMENTAL, connect
from artifacts_server.server.kernel.storage.sqlite.migrations import migrations

log = logging.getLogger(__name__)

OLDEST_SQLITE = (3, 32)


class Found(NamedTuple):
    instance: str | None = None
    has_repos: bool = False


def look_at(path: Path) -> Found:
    """Reads what a catalog says of itself, without changing it."""
    if not path.exists():
        return Found()
    try:
        with closing(connect(path)) as connection:
            db = Database(connection, execute_plugins=False)
            _refuse_newer(db, path)
            if not db.table("instance").exists():
                return Found()
            return Found(*db.execute("SELECT id, EXISTS (SELECT 1 FROM repos) FROM instance").fetchone())
    except sqlite3.DatabaseError as damage:
        raise CannotStart(
            f"the catalog {path} cannot be read: {damage}. See `artifacts restore` and `artifacts adopt`"
        ) from None


def _refuse_newer(db: Database, path: Path) -> None:
    with closing(Database(memory=True)) as empty:
        known = {migration.name for migration in migrations.pending(empty)}
    for applied in migrations.applied(db):
        if applied.name not in known:
            raise CannotStart(
                f"the catalog {path} is in a newer format ({applied.name}) than this release reads; "
                "upgrade artifacts-server"
            )


def _require_sqlite() -> None:
    with closing(sqlite3.connect(":memory:")) as connection:
        [(has_fts5,)] = connection.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')")
    if sqlite3.sqlite_version_info < OLDEST_SQLITE or not has_fts5:
        raise CannotStart(
            "SQLite {}.{} or newer with FTS5 is needed, ".format(*OLDEST_SQLITE)
            + f"and this Python has {sqlite3.sqlite_version}{'' if has_fts5 else ' without FTS5'}"
        )


def _make_shrinkable(connection: sqlite3.Connection) -> None:
    """Turns on incremental vacuum, which copies an older catalog once. A failed copy is tried next start."""
    if connection.execute("PRAGMA auto_vacuum").fetchone() != (INCREMENTAL,):
        connection.execute(f"PRAGMA auto_vacuum = {INCREMENTAL}")
        connection.execute("PRAGMA temp_store = FILE")
        try:
            connection.execute("VACUUM")
        except sqlite3.OperationalError as failure:
            log.warning("the catalog cannot shrink until it has been copied once, which failed: %s", failure)


def migrate(path: Path) -> str:
    """Creates or upgrades the catalog, and returns its instance id."""
    _require_sqlite()
    path.touch(mode=0o600)
    with closing(connect(path)) as connection:
        db = Database(connection, execute_plugins=False)
        _make_shrinkable(connection)
        db.enable_wal()
        migrations.apply(db)
        return str(next(db.table("instance").rows)["id"])

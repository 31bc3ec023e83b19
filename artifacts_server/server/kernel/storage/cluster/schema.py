"""The PostgreSQL catalog's schema, as numbered migrations. A released migration is never edited."""

import secrets
from importlib.resources import files
from typing import Any

import psycopg

from artifacts_server.errors import CannotStart

OLDEST_SERVER = 14
# In the space of two numbers, apart from the locks on repos. `apply_write` takes some more.
TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(8418, 0)"
HOLD_FILES = "SELECT pg_advisory_lock_shared(8418, 2)"
TRY_DELETION_LOCK = "SELECT pg_try_advisory_xact_lock(8418, 2)"
TAKE_INDEX_LOCK = "SELECT pg_advisory_xact_lock(8418, 1)"

_KNOWN = {
    each.name.removesuffix(".sql"): each for each in files(__package__).joinpath("migrations").iterdir()
}


def migrate(connection: psycopg.Connection[Any]) -> None:
    """Inside the caller's transaction, which holds the write lock."""
    if connection.info.server_version < OLDEST_SERVER * 10_000:
        raise CannotStart(f"the database must be PostgreSQL {OLDEST_SERVER} or later")
    if connection.info.parameter_status("server_encoding") != "UTF8":
        raise CannotStart("the database's encoding must be UTF8")
    connection.execute("CREATE TABLE IF NOT EXISTS artifacts_migrations (name TEXT PRIMARY KEY)")
    applied = _applied(connection)
    for name in sorted(_KNOWN.keys() - applied):
        connection.execute(_KNOWN[name].read_bytes())
        connection.execute("INSERT INTO artifacts_migrations VALUES (%s)", [name])
    if not applied:
        connection.execute("INSERT INTO instance (id) VALUES (%s)", [secrets.token_hex(16)])


def require_current(connection: psycopg.Connection[Any]) -> None:
    """For a command that must not migrate, since older nodes may be running."""
    [(exists,)] = connection.execute("SELECT to_regclass('artifacts_migrations') IS NOT NULL")
    if not exists:
        raise CannotStart("the database holds no cluster: check ARTIFACTS_DATABASE_URL")
    if _applied(connection) != _KNOWN.keys():
        raise CannotStart(
            "the database is in an older format: back it up with pg_dump, and upgrade its nodes"
        )


def _applied(connection: psycopg.Connection[Any]) -> set[str]:
    applied = {name for (name,) in connection.execute("SELECT name FROM artifacts_migrations")}
    if newer := applied - _KNOWN.keys():
        raise CannotStart(
            f"the database is in a newer format ({max(newer)}) than this release reads; "
            "upgrade artifacts-server"
        )
    return applied

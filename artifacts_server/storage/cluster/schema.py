"""The PostgreSQL catalog's schema, as numbered migrations. A released migration is never edited."""

import secrets
from importlib.resources import files
from typing import Any

import psycopg

from artifacts_server.errors import CannotStart

OLDEST_SERVER = 14
# In the space of two numbers, apart from the locks on repos.
TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(8418, 0)"
TAKE_INDEX_LOCK = "SELECT pg_advisory_xact_lock(8418, 1)"


def migrate(connection: psycopg.Connection[Any]) -> None:
    """Inside the caller's transaction, which holds the write lock."""
    if connection.info.server_version < OLDEST_SERVER * 10_000:
        raise CannotStart(f"the database must be PostgreSQL {OLDEST_SERVER} or later")
    if connection.info.parameter_status("server_encoding") != "UTF8":
        raise CannotStart("the database's encoding must be UTF8")
    known = {
        each.name.removesuffix(".sql"): each for each in files(__package__).joinpath("migrations").iterdir()
    }
    connection.execute("CREATE TABLE IF NOT EXISTS artifacts_migrations (name TEXT PRIMARY KEY)")
    applied = {name for (name,) in connection.execute("SELECT name FROM artifacts_migrations")}
    if newer := applied - known.keys():
        raise CannotStart(
            f"the database is in a newer format ({max(newer)}) than this release reads; upgrade "
            "artifacts-server"
        )
    for name in sorted(known.keys() - applied):
        connection.execute(known[name].read_bytes())
        connection.execute("INSERT INTO artifacts_migrations VALUES (%s)", [name])
    if not applied:
        connection.execute("INSERT INTO instance (id) VALUES (%s)", [secrets.token_hex(16)])

"""Finding a cluster's database and bucket, setting them up if they are new, and refusing a mismatch."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from obstore.exceptions import BaseError

from artifacts_server.errors import CannotStart, Outage
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.cluster import sessions
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from artifacts_server.server.kernel.storage.work_folder import new_admin_token

OLDEST_SERVER = 14
# These locks have keys of two numbers, so they cannot meet those on repos. `apply_write` takes some more.
TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(8418, 0)"
HOLD_FILES = "SELECT pg_advisory_lock_shared(8418, 2)"
TRY_DELETION_LOCK = "SELECT pg_try_advisory_xact_lock(8418, 2)"
TAKE_INDEX_LOCK = "SELECT pg_advisory_xact_lock(8418, 1)"
# This stands in the place of the stored admin token, once a node has been given another.
_CONFIGURED = ""

_KNOWN = {
    each.name.removesuffix(".sql"): each for each in files(__package__).joinpath("migrations").iterdir()
}


def migrate(connection: psycopg.Connection[Any]) -> None:
    """Applies the missing migrations, inside the caller's transaction, which holds the write lock."""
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
    """Refuses a database in another format. It never migrates, since older nodes may be running."""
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


class Cluster(NamedTuple):
    database_url: str
    bucket: BucketStore
    moved_from: str | None
    """The instance id of the machine whose data it was given."""

    def admin_token(self) -> str:
        with writing(self.database_url) as connection:
            sql = "UPDATE instance SET admin_token = coalesce(admin_token, %s) RETURNING admin_token"
            [(token,)] = connection.execute(sql, [new_admin_token()])
        if token == _CONFIGURED:
            raise CannotStart("this cluster's nodes are given ARTIFACTS_ADMIN_TOKEN: set it for this one too")
        return str(token)

    def replace_admin_token(self, configured: str) -> None:
        """Retires the stored token if it differs. They are compared here, so the new one is never sent."""
        with writing(self.database_url) as connection:
            [(token,)] = connection.execute("SELECT admin_token FROM instance")
            if token != configured:
                connection.execute("UPDATE instance SET admin_token = %s", [_CONFIGURED])


@contextmanager
def writing(url: str) -> Iterator[psycopg.Connection[Any]]:
    """Opens one transaction that holds the write lock, for work that comes before serving."""
    with database_explained(), sessions.connect(url) as connection, connection.transaction():
        connection.execute(TAKE_WRITE_LOCK)
        yield connection


@contextmanager
def database_explained() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as failure:
        raise CannotStart(f"cannot use the database: {failure}") from None


@contextmanager
def bucket_explained() -> Iterator[None]:
    try:
        yield
    except (Outage, BaseError, OSError, ValueError) as failure:
        cause = str(failure.__cause__ or failure).partition("\n\nDebug source")[0]
        raise CannotStart(f"cannot use the bucket: {cause}") from None


def urls(settings: Settings) -> tuple[str, str]:
    """Gives the URLs of the database and of the bucket."""
    if not settings.database_url or not settings.bucket_url:
        raise CannotStart("a cluster needs both ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL")
    try:
        psycopg.conninfo.conninfo_to_dict(url := settings.database_url.get_secret_value())
    except psycopg.Error:  # Its message would quote the password.
        raise CannotStart(
            "ARTIFACTS_DATABASE_URL is not a URL like postgresql://user:password@host/name"
        ) from None
    return url, settings.bucket_url


def join(settings: Settings, cache: Path) -> Cluster:
    url, bucket_url = urls(settings)
    with bucket_explained():
        bucket = BucketStore(bucket_url, cache)
        # The id is committed before the bucket is given it, so that a crash between the two does no harm.
        for is_committed in (False, True):
            with writing(url) as connection:
                migrate(connection)
                [(instance, moved_from, is_used)] = connection.execute(
                    "SELECT id, moved_from, EXISTS (SELECT 1 FROM repos) FROM instance"
                )
                if (found := bucket.instance()) == instance:
                    break
                if found or is_used or bucket.holds_packs():
                    raise CannotStart(
                        f"the database does not belong with the bucket {bucket_url}. "
                        "Nothing was changed: check both settings, or restore the lost one from its backup"
                    )
                if is_committed:
                    bucket.claim(instance)
    return Cluster(url, bucket, moved_from)

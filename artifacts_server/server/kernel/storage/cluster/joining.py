"""Finding a cluster's database and bucket, setting them up if they are new, and refusing a mismatch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from obstore.exceptions import BaseError

from artifacts_server.errors import CannotStart, Outage
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.cluster import schema, sessions
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from artifacts_server.server.kernel.storage.work_folder import new_admin_token

# In the place of a stored admin token, once a node has been given another.
_CONFIGURED = ""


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
        """Compared here, so that the database is never sent it."""
        with writing(self.database_url) as connection:
            [(token,)] = connection.execute("SELECT admin_token FROM instance")
            if token != configured:
                connection.execute("UPDATE instance SET admin_token = %s", [_CONFIGURED])


@contextmanager
def writing(url: str) -> Iterator[psycopg.Connection[Any]]:
    """One transaction that holds the write lock, for work that comes before serving."""
    with database_explained(), sessions.connect(url) as connection, connection.transaction():
        connection.execute(schema.TAKE_WRITE_LOCK)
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
    """Of the database and of the bucket."""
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
                schema.migrate(connection)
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

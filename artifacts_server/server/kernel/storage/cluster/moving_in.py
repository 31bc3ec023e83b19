"""Copying one machine's catalog and packs into an empty cluster."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psycopg
from psycopg import sql

from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.catalog import events, lfs, namespaces, packs
from artifacts_server.server.kernel.storage.cluster import joining
from artifacts_server.server.kernel.storage.cluster.joining import Cluster
from artifacts_server.server.kernel.storage.sqlite.state_copy import State

_NUMBERED = {
    **dict.fromkeys(["vacated_names", "packs", "shapes"], "id"),
    **dict.fromkeys(["runs", "example_changes", "events"], "seq"),
}


def move_in(
    source: State,
    cluster: Cluster,
    tables: Sequence[str],
    admin_token: str | None,
    track: Callable[[Sequence[str]], Iterable[str]],
) -> dict[str, int]:
    """Copies a machine's data into an empty cluster, and returns counts of what it copied.

    The catalog comes last and in one transaction, so after any failure this can be run again.
    """
    instance = source.instance()
    require_empty(cluster, instance)
    with source.reading() as tx:
        names = sorted(packs.files(tx))
        for name in track(names):
            if not (files := source.packs.files(name)).pack.exists() or not files.idx.exists():
                raise CannotStart(f"the pack {files.pack} is missing: see `artifacts check`")
            with joining.bucket_explained():
                cluster.bucket.put_as(name, files)
        for name in sorted(lfs.files(tx)):
            if not (file := source.packs.lfs.folder / name).exists():
                raise CannotStart(f"the LFS file {file} is missing: see `artifacts check`")
            with joining.bucket_explained():
                cluster.bucket.lfs.put_as(name, file)
        with joining.writing(cluster.database_url) as connection:
            _require_empty(connection, instance)
            for table in tables:
                _copy(source, connection, table)
            for table, last in tx.rows("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
                connection.execute(
                    "SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [table, _NUMBERED[table], last]
                )
            connection.execute(
                "UPDATE instance SET moved_from = %s, admin_token = coalesce(%s, admin_token), "
                "newest_event = %s, rights_version = rights_version + 1",
                [instance, admin_token, events.newest(tx)],
            )
            connection.execute(sql.SQL("ANALYZE {}").format(sql.SQL(", ").join(map(sql.Identifier, tables))))
        return {"repos": namespaces.count_all_repos(tx), "packs copied": len(names)}


def require_empty(cluster: Cluster, instance: str) -> None:
    with joining.writing(cluster.database_url) as connection:
        _require_empty(connection, instance)


def _require_empty(connection: psycopg.Connection[Any], instance: str) -> None:
    used = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table})" for table in ("namespaces", "tokens", "runs", "packs")
    )
    [(moved_from, is_used)] = connection.execute(f"SELECT moved_from, {used} FROM instance".encode())
    if moved_from == instance:
        raise CannotStart("this data has been moved into the cluster already")
    if is_used:
        raise CannotStart("the cluster is in use: data can be moved only into a new database and bucket")


def _copy(source: State, connection: psycopg.Connection[Any], table: str) -> None:
    connection.execute(sql.SQL("DELETE FROM {}").format(sql.Identifier(table)))
    with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(table))) as copy:
        for row in source.every_row(table):
            copy.write_row(row)

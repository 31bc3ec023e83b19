"""Guards, which check again under a cluster's locks what a batch of writes relies on."""

from collections.abc import Mapping

from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction


def repo_is_unchanged(tx: Transaction, repo: Repo, *, exactly: bool, largest: int) -> None:
    """Guards a repo's settings, and with `exactly` its version. Its size must not exceed `largest`."""
    settings = (
        repo.name,
        repo.head,
        repo.read_only,
        repo.generation,
        repo.runs_branch or "",
        repo.protected or "",
    )
    tx.guard(
        [(repo.id, *settings, repo.version if exactly else -1, largest)],
        "NOT EXISTS (SELECT 1 FROM repos WHERE id = column1 AND "
        "(name::TEXT, head, read_only, generation, coalesce(runs_branch, ''), coalesce(protected, '')) "
        "= (column2, column3, column4, column5, column6, column7) "
        "AND column8 IN (-1, version) AND size + lfs_size <= column9)",
    )


def name_is_free(tx: Transaction, repo: Repo) -> None:
    named = "namespace = CAST(column1 AS CITEXT) AND name = CAST(column2 AS CITEXT)"
    tx.guard([(repo.namespace, repo.name)], f"EXISTS (SELECT 1 FROM repos WHERE {named})")


def tokens_stand(tx: Transaction, bound_to: Mapping[str, str | None]) -> None:
    """Guards that each token is unrevoked, and still bound to the same repo."""
    tx.guard(
        [(token_id, repo_id or "") for token_id, repo_id in bound_to.items()],
        "NOT EXISTS (SELECT 1 FROM tokens WHERE id = column1 AND revoked_at IS NULL "
        "AND coalesce(repo_id, '') = column2)",
    )


def refs_are_unchanged(tx: Transaction, repo_id: str, targets: Mapping[tuple[bytes, bytes], str]) -> None:
    """Guards ranges of ref names. `targets` has each range's targets in name order, joined as one text."""
    within = "repo_id = column1 AND name >= column2 AND name < column3"
    tx.guard(
        [(repo_id, *span, joined) for span, joined in targets.items()],
        f"column4 != (SELECT coalesce(string_agg(target, '' ORDER BY name), '') FROM refs WHERE {within})",
    )


def lfs_is_unchanged(tx: Transaction, files: Mapping[tuple[str, str], str]) -> None:
    """Guards the files of LFS objects, by repo id and oid. An empty name means that the repo lacks it."""
    tx.guard(
        [(*key, file) for key, file in files.items()],
        "column3 != coalesce((SELECT file FROM lfs_objects WHERE repo_id = column1 AND oid = column2), '')",
    )


def quotas_hold(
    tx: Transaction, namespace: str, *, grows: bool, gains_repos: bool, makers: Mapping[str, int]
) -> None:
    """Guards the quotas, once the new use has been counted.

    `makers` has the `max_repos` of each token or issuer that has made a repo.
    """
    with tx.in_order():
        tx.guard(
            [(namespace, grows, gains_repos)] if grows or gains_repos else [],
            "EXISTS (SELECT 1 FROM namespaces WHERE name = CAST(column1 AS CITEXT) "
            "AND (name::TEXT != column1 OR (column2 AND used_bytes > max_bytes) "
            "OR (column3 AND repo_count > max_repos)))",
        )
        tx.guard([*makers.items()], "column2 < (SELECT count(*) FROM repo_makers WHERE maker = column1)")

"""The fingerprints of purged texts, by which a repo keeps them from coming back."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from artifacts_server.common.clock import now_ms
from artifacts_server.common.finding import DigestFinder, Fingerprint, TextFinder
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction
from artifacts_server.wire.runs import HIDDEN

_COLUMNS = ", ".join(Fingerprint._fields)


def add(tx: Transaction, place: Selection, finder: TextFinder) -> None:
    """Bans a text from one repo, or from each repo, present or future, whose name fits the pattern."""
    remove(tx, place, finder)
    owner = place.namespace, place.repo_id or "", "" if place.repo_id else place.pattern.lower()
    tx.insert_all("purged_texts", [(*owner, *each) for each in finder.fingerprints()])
    _note_change(tx, place.namespace)


def remove(tx: Transaction, place: Selection, finder: TextFinder) -> bool:
    """Lifts the bans on a text that `add` made for exactly that place. Returns whether there were any."""
    where, key = "namespace = ? AND repo_id = ?", (place.namespace, place.repo_id or "")
    pattern = "" if place.repo_id else place.pattern.lower()
    rows = tx.rows(f"SELECT {_COLUMNS} FROM purged_texts WHERE {where} AND pattern = ?", *key, pattern)
    if lifted := [each.digest for each in map(Fingerprint._make, rows) if finder.has(each)]:
        tx.run_many(
            f"DELETE FROM purged_texts WHERE {where} AND digest = ?", [(*key, each) for each in lifted]
        )
        _note_change(tx, place.namespace)
    return bool(lifted)


def _note_change(tx: Transaction, namespace: str) -> None:
    later = "CASE WHEN purged_at < ? THEN ? ELSE purged_at + 1 END"
    tx.run(f"UPDATE namespaces SET purged_at = {later} WHERE name = ?", *[now_ms()] * 2, namespace)
    tx.notify(RIGHTS)


def finder_for(tx: Transaction, namespace: str, name: str, repo_id: str | None) -> DigestFinder | None:
    """Returns a finder of the texts that a repo must not get, or None if there are none."""
    found = _of_repo(tx, namespace, name, repo_id)
    return DigestFinder(found) if found else None


def scrub_for(tx: Transaction, repo: Repo) -> Callable[[str], str]:
    """Gives a function that replaces the repo's purged texts."""
    if not (finder := finder_for(tx, repo.namespace, repo.name, repo.id)):
        return str
    return lambda text: finder.replaced(text.encode(), HIDDEN.encode()).decode("utf-8", "replace")


def _of_repo(tx: Transaction, namespace: str, name: str, repo_id: str | None) -> set[Fingerprint]:
    sql = f"SELECT pattern, {_COLUMNS} FROM purged_texts WHERE namespace = ? AND repo_id IN ('', ?)"
    rows = tx.rows(sql, namespace, repo_id or "")
    return {Fingerprint(*row) for pattern, *row in rows if not pattern or fnmatchcase(name.lower(), pattern)}


def new_to(tx: Transaction, parent: Repo, fork: Repo) -> DigestFinder | None:
    """Returns a finder of the texts that a fork's name bans, and that its parent may hold."""
    banned = _of_repo(tx, fork.namespace, fork.name, None)
    new = banned and banned - _of_repo(tx, parent.namespace, parent.name, parent.id)
    return DigestFinder(new) if new else None


def copy(tx: Transaction, parent: Repo, fork: Repo) -> None:
    """Gives a fork those of its parent's bans that its own name does not bring."""
    inherited = _of_repo(tx, parent.namespace, parent.name, parent.id)
    if lacking := inherited and inherited - _of_repo(tx, fork.namespace, fork.name, fork.id):
        tx.insert_all("purged_texts", [(fork.namespace, fork.id, "", *each) for each in lacking])
        _note_change(tx, fork.namespace)


def repos_with_own(tx: Transaction, namespace: str) -> list[str]:
    sql = "SELECT DISTINCT repo_id FROM purged_texts WHERE namespace = ? AND repo_id != ''"
    return [repo_id for (repo_id,) in tx.rows(sql, namespace)]


def remove_of_repo(tx: Transaction, repo: Repo) -> None:
    tx.run("DELETE FROM purged_texts WHERE namespace = ? AND repo_id = ?", repo.namespace, repo.id)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM purged_texts WHERE namespace = ?", namespace)
    tx.notify(RIGHTS)

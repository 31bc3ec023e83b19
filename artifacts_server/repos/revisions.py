"""From the name that a caller gives a commit to its id."""

from artifacts_server.git.refs import BRANCHES, TAGS, name_from_text
from artifacts_server.storage.catalog import refs
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction


def ref_target(tx: Transaction, repo: Repo, text: str) -> str | None:
    """For HEAD, a full ref name, a branch or a tag, tried in that order. An annotated tag is peeled."""
    name = name_from_text(text)
    for candidate in [repo.head] if name == b"HEAD" else [name, BRANCHES + name, TAGS + name]:
        if ref := refs.get(tx, repo.id, candidate):
            return ref.peeled or ref.target
    return None

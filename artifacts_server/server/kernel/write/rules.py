"""What a change may do to a repo. The commit point asks these of every change, whoever planned it."""

from collections.abc import Iterator, Mapping, Set

from artifacts_server.errors import UNTIL_MENDED_SECONDS, Conflict, Forbidden, Refusal, TooLarge
from artifacts_server.server.kernel.auth.grants import SERVER, Grant
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.change import Change, StaleRef
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import BRANCHES, TAGS, RefUpdate, name_to_text

REPLACEMENTS = b"refs/replace/"


def ref_refusals(
    grant: Grant, repo: Repo | None, change: Change, current: Mapping[bytes, str]
) -> dict[bytes, Refusal]:
    """Finds the updates that must be refused. `current` has the target of each ref in `ranges_to_load`."""
    refusals: dict[bytes, Refusal] = {}
    for update in change.updates:
        if current.get(update.name, ZERO_ID) != update.old:
            refusals[update.name] = StaleRef()
        elif denial := _denial(grant, repo, update, change) or _shadowing_denial(
            grant, repo, update, current
        ):
            refusals[update.name] = denial
    allowed = [update for update in change.updates if update.name not in refusals]
    if created := [update.name for update in allowed if update.creates and not update.deletes]:
        refusals |= _clashes(created, current.keys() - {each.name for each in allowed if each.deletes})
    return refusals


def _denial(grant: Grant, repo: Repo | None, update: RefUpdate, change: Change) -> Forbidden | None:
    """Finds why the grant may not make an update, if it may not.

    A fork or an import replaces no ref, and the server may delete its own refs, so both are exempt.
    """
    if change.creation or (change.rewrites and grant is SERVER):
        return None
    if update.old == update.new and not update.deletes:
        return None
    loss = _beyond_appending(update, change)
    if loss and grant.may_write(update.name) and repo and repo.protects(update.name):
        return Forbidden(f"it is protected, and cannot be {'deleted' if update.deletes else 'rewritten'}")
    if barred := grant.ref_denial(repo, update.name, merges=change.merges):
        return barred
    return Forbidden(f"{loss} needs the write scope") if loss and not grant.has("write") else None


def _shadowing_denial(
    grant: Grant, repo: Repo | None, update: RefUpdate, current: Mapping[bytes, str]
) -> Forbidden | None:
    """Refuses a ref that would make git show other commits under a protected branch's name."""
    if not repo or not repo.protected or grant.has("admin") or update.deletes or update.old == update.new:
        return None
    if update.name.startswith(REPLACEMENTS):
        return Forbidden("in a repo with protected refs, replacing history needs the admin scope")
    if (branch := _shadowed(update.name)) and branch in current and repo.protects(branch):
        return Forbidden(f"git would take it for {name_to_text(branch)}, which is protected")
    return None


def _shadowed(name: bytes) -> bytes | None:
    """Names the branch that a ref would hide, since git tries refs/ and refs/tags/ before branches."""
    if name.startswith(BRANCHES):
        return None
    return BRANCHES + name.removeprefix(TAGS if name.startswith(TAGS) else b"refs/")


def _beyond_appending(update: RefUpdate, change: Change) -> str | None:
    if update.deletes:
        return "deleting a ref"
    if update.name.startswith(REPLACEMENTS):
        return "replacing history"
    if update.creates:
        return None
    if update.name.startswith(TAGS):
        return "moving a tag"
    return None if update.name in change.fast_forwards else "non-fast-forward: rewriting history"


def ranges_to_load(update: RefUpdate) -> Iterator[tuple[bytes, bytes]]:
    """Yields the ranges of refs that the rules need, each as its first name and the name after its last."""
    yield update.name, update.name + b"\0"
    if branch := _shadowed(update.name):
        yield branch, branch + b"\0"
    if update.creates:
        yield update.name + b"/", update.name + b"0"
        yield from ((folder, folder + b"\0") for folder in _folders(update.name))


def _clashes(created: list[bytes], kept: Set[bytes]) -> dict[bytes, Refusal]:
    """Refuses new refs that clash as `a/b` and `a/b/c` do, because clients keep refs as files."""
    names, inside = set(kept), {folder: name for name in kept for folder in _folders(name)}
    clashes: dict[bytes, Refusal] = {}
    for name in created:
        folders = _folders(name)
        if other := inside.get(name) or next((folder for folder in folders if folder in names), None):
            clashes[name] = Conflict(f"cannot exist beside {name_to_text(other)}")
        else:
            names.add(name)
            inside.update(dict.fromkeys(folders, name))
    return clashes


def _folders(name: bytes) -> list[bytes]:
    parts = name.split(b"/")
    return [b"/".join(parts[:length]) for length in range(3, len(parts))]


def require_room(size: int, added: int, limit: int) -> None:
    if added and size + added > limit:
        full = TooLarge.over("with this write, the repo", limit, "MAX_REPO_BYTES")
        # No trim makes room for a write that would overfill even an empty repo.
        full.retry_after = UNTIL_MENDED_SECONDS if added <= limit else None
        raise full

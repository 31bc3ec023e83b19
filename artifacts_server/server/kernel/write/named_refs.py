"""Listing and changing single refs without a git client."""

from artifacts_server.errors import Conflict, Forbidden, InvalidInput, NotFound
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.catalog import refs
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import (
    BRANCHES,
    TAGS,
    Ref,
    RefUpdate,
    name_from_text,
    name_problem,
    name_to_text,
)
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.ref_changes import RefChanges, RefRequest
from artifacts_server.wire import content as wire
from artifacts_server.wire.base import Page


def full_name(text: str, pointer: str) -> bytes:
    """Validates a ref's name, and returns it in full. A name that does not start with `refs/` is a branch."""
    name = name_from_text(text)
    full = name if name.startswith(b"refs/") else BRANCHES + name
    if problem := name_problem(full) or (name == b"HEAD" and "HEAD is not a branch: name one"):
        raise InvalidInput(f"Invalid ref name: {problem}", pointer=pointer)
    return full


def list_refs(contents: Contents, query: wire.ListRefs) -> Page[wire.Ref]:
    position = cursors.position(query.cursor, "refs")
    after = name_from_text(position[1]) if position else b""
    rows = refs.page(contents.tx, contents.repo.id, name_from_text(query.prefix), after, query.limit + 1)
    items, cursor = cursors.cut(rows, query.limit, "refs", lambda ref: (0, name_to_text(ref.name)))
    return Page(items, query.limit, cursor).map(to_wire)


def numbered_page(contents: Contents, search: str, number: int, size: int) -> Page[wire.Ref]:
    """Lists a page of the refs whose names hold a text in any case, the default branch first."""
    tx, repo, first = contents.tx, contents.repo, (number - 1) * size
    names = [name for name in refs.names(tx, repo.id) if search.casefold() in name_to_text(name).casefold()]
    names.sort(key=lambda name: name != repo.head)
    rows = [ref for name in names[first : first + size] if (ref := refs.get(tx, repo.id, name))]
    return Page(rows, size, page=number, total=len(names)).map(to_wire)


def to_wire(ref: Ref) -> wire.Ref:
    is_branch, is_tag = ref.name.startswith(BRANCHES), ref.name.startswith(TAGS)
    return wire.Ref(
        name=name_to_text(ref.name),
        short_name=name_to_text(ref.name.split(b"/", 2)[2] if is_branch or is_tag else ref.name),
        kind="branch" if is_branch else "tag" if is_tag else "other",
        hash=ref.target,
        peeled_hash=ref.peeled,
    )


async def change(
    storage: Storage,
    ref_changes: RefChanges,
    address: Address,
    name: bytes,
    target: str | None,
    expected: str | None,
) -> wire.Ref:
    """Creates, moves or deletes one ref, and returns it.

    With no `target` the ref is deleted, and the result is what it was. Expecting `ZERO_ID` creates it.
    """

    def plan(contents: Contents) -> tuple[Destination, RefUpdate, Ref]:
        destination = address.destination(contents.tx)
        current = refs.get(contents.tx, contents.repo.id, name)
        if current and expected == ZERO_ID:
            raise Conflict(f"ref already exists: {name_to_text(name)}")
        if not current and not (target and expected == ZERO_ID):
            raise NotFound(f"Ref not found: {name_to_text(name)}")
        old = current.target if current else ZERO_ID
        if expected and expected != old:
            raise Conflict(f"{name_to_text(name)} is at {old}, not {expected}", pointer="/expected")
        if not target:
            assert current
            return destination, RefUpdate(name, old, ZERO_ID), current
        # A whole id is taken as it is, so that a deleted annotated tag can be put back.
        new = (
            target
            if content.is_hash(target) and contents.kind(target)
            else contents.commit_id(target, "/target")
        )
        peeled = contents.peeled(new)
        return destination, RefUpdate(name, old, new), Ref(name, new, None if peeled == new else peeled)

    destination, update, result = await content.read(storage, address.get, plan)
    if target and update.creates and await ref_changes.try_create(destination, update, target):
        return to_wire(result)
    if refusal := (await ref_changes.apply(RefRequest(destination, [update], atomic=True))).get(name):
        if isinstance(refusal, Forbidden):
            raise about_ref(name, refusal)
        raise Conflict(f"{name_to_text(name)}: {refusal}")
    return to_wire(result)

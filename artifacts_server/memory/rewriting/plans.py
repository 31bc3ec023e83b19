"""What a purge or a trim is to remove."""

from collections.abc import Set
from typing import NamedTuple

from artifacts_server.errors import Conflict, InvalidInput, NotFound
from artifacts_server.git import text_search
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.memory import history
from artifacts_server.memory.rewriting.scrubbing import Scrubber
from artifacts_server.repos.backend import Backend
from artifacts_server.storage.bare_folder import BareFolder
from artifacts_server.storage.catalog import examples, refs, runs
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.rewrites import Purge, Trim


class Plan(NamedTuple):
    is_purge: bool
    dropped: Set[str] = frozenset()
    scrubber: Scrubber | None = None
    tainted: Set[str] = frozenset()
    """The objects that hold the text."""


async def make(backend: Backend, repo: Repo, folder: BareFolder, request: Purge | Trim) -> Plan:
    if isinstance(request, Trim):
        return await _trim(backend, repo, Graph(backend.git, folder.path), request.keep)
    if request.text and not request.run:
        return await _purge_text(backend, repo, folder, Scrubber(request.text))
    if not (name := request.run) or request.text:
        raise InvalidInput("give exactly one of text and run")

    def commits(tx: Transaction) -> set[str]:
        """A run that was rolled back has two."""
        return runs.commits_of_execution(tx, repo.id, history.find(tx, repo, name).execution_id)

    return Plan(True, await backend.catalog.read(commits))


async def _trim(backend: Backend, repo: Repo, graph: Graph, keep: int) -> Plan:
    """The oldest run that is kept becomes the first commit."""
    head, of_runs = await backend.catalog.read(
        lambda tx: (refs.target(tx, repo.id, repo.head), runs.commits(tx, repo.id))
    )
    line = [oid for oid in await graph.first_parents(head) if oid in of_runs] if head != ZERO_ID else []
    if len(line) <= keep:
        return Plan(False)
    return Plan(False, set(await graph.only_reachable_from([line[keep - 1]], [])) - {line[keep - 1]})


async def _purge_text(backend: Backend, repo: Repo, folder: BareFolder, scrubber: Scrubber) -> Plan:
    def in_catalog(tx: Transaction) -> bool:
        if any(scrubber.data(ref.name) != ref.name for ref in refs.under(tx, repo.id)):
            raise Conflict("a ref's name holds that text: delete the ref first")
        texts = [
            repo.description or "",
            *(text for each in examples.of_repo(tx, repo.id) for text in (each.task, each.question)),
        ]
        return any(scrubber.text(text) != text for text in texts)

    elsewhere = await backend.catalog.read(in_catalog)
    tainted = await text_search.objects_holding(backend.git, folder.path, scrubber.spellings)
    if not tainted and not elsewhere:
        raise NotFound("The repo does not hold that text", pointer="/text")
    return Plan(True, scrubber=scrubber, tainted=tainted)

"""Adding, listing, marking and deleting examples, and tracing what came of them."""

from collections import deque
from typing import NamedTuple

from artifacts_server.clock import now_ms
from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import Kind
from artifacts_server.memory import history
from artifacts_server.memory.examples import masking
from artifacts_server.memory.redaction import Redaction, Redactor
from artifacts_server.memory.run_files import RunFiles
from artifacts_server.repos import access, cursors, names
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.grants import Grant
from artifacts_server.storage.catalog import examples, lineage, refs, repos, runs, shapes
from artifacts_server.storage.catalog.examples import Example
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.wire.base import Page
from artifacts_server.wire.examples import AddExample, ListExamples
from artifacts_server.wire.runs import Descendant, Language, RunExample
from artifacts_server.wire.tokens import Scope

# Far more than a prompt has room for. The commit has the rest.
KEPT_CODE_CHARACTERS = 100_000


class ExampleDraft(NamedTuple):
    scope: str
    task: str
    question: str
    shape: str
    ok: bool | None
    language: Language
    code: str

    @classmethod
    def of(cls, given: RunExample, language: Language, code: str, redaction: Redaction) -> "ExampleDraft":
        """`code` is redacted already."""
        task, question = redaction.identifier(given.task), redaction.text(given.question)
        shape = masking.mask(question).shape
        return cls(given.scope, task, question, shape, given.ok, language, code[:KEPT_CODE_CHARACTERS])


def find(tx: Transaction, repo: Repo, sha: str, draft: ExampleDraft) -> Example | None:
    return examples.find(tx, repo.id, sha, draft.scope, draft.task, draft.question)


def add(tx: Transaction, repo: Repo, sha: str, run: Run | None, draft: ExampleDraft) -> Example:
    """Adding the same example again changes nothing, unless it states `ok`."""
    if known := find(tx, repo, sha, draft):
        return known if draft.ok is None else mark(tx, known, draft.ok)
    failed = run is not None and run.status in ("error", "rejected")
    example = Example(
        id=names.new_id(),
        namespace=repo.namespace,
        scope=draft.scope,
        task=draft.task,
        question=draft.question,
        shape_id=shapes.ensure(tx, draft.shape),
        repo_id=repo.id,
        sha=sha,
        execution_id=run.execution_id if run else None,
        ok=not failed if draft.ok is None else draft.ok,
        created_at=now_ms(),
        language=draft.language,
        code=draft.code,
    )
    examples.add(tx, example)
    return examples.get(tx, example.id) or example


async def add_commit(
    backend: Backend, redactor: Redactor, address: Address, request: AddExample
) -> tuple[Example, int]:
    """Returns it with the number of secrets hidden."""
    address.grant.require_examples(address.namespace, request.scope)

    def read(tx: Transaction) -> tuple[Run | None, ExampleDraft, int]:
        run = runs.by_commit(tx, repo.id, request.sha)
        with ObjectReader(tx, backend.packs, repo.id) as reader:
            found = reader.find(run.sha if run else request.sha) if run or len(request.sha) == 40 else None
            if not found or found.kind != Kind.COMMIT:
                raise NotFound("Commit not found", pointer="/sha")
            files = RunFiles(reader, found.id)
            if not files.language:
                raise InvalidInput("that commit has no run.js or run.py", pointer="/sha")
            code = files.code() or ""
        redaction = redactor.begin(f"{request.task} {request.question} {code}")
        draft = ExampleDraft.of(request, files.language, redaction.text(code), redaction)
        return run, draft, redaction.count

    repo = await backend.catalog.read(lambda tx: address.get(tx, "append"))
    # With the refs' lock, no force-push can take the commit away between the check and the write.
    async with backend.catalog.locks.hold(repo.id):
        run, draft, redacted = await backend.catalog.read(read)
        if not run and not await _is_reachable(backend, repo, request.sha):
            raise NotFound("Commit not found: no ref reaches it", pointer="/sha")
        sha = run.sha if run else request.sha
        return await backend.catalog.write(
            lambda tx: add(tx, access.latest(tx, repo), sha, run, draft)
        ), redacted


async def _is_reachable(backend: Backend, repo: Repo, sha: str) -> bool:
    latest, listed = await backend.catalog.read(lambda tx: (access.latest(tx, repo), refs.under(tx, repo.id)))
    async with backend.bare.open(latest) as folder:
        return not await Graph(backend.git, folder.path).only_reachable_from(
            [sha], [ref.target for ref in listed]
        )


def get(tx: Transaction, grant: Grant, namespace: str, example_id: str, needs: Scope = "read") -> Example:
    """Reading takes only the example's scope. Changing it also takes its repo."""
    grant.require_namespace(namespace)
    example = examples.get(tx, example_id) if names.is_id(example_id) else None
    if not example or example.namespace.lower() != namespace.lower():
        raise NotFound("Example not found")
    grant.require_examples(namespace, example.scope)
    if needs != "read":
        grant.require(needs, namespace, example.repo_name, repos.by_id(tx, example.repo_id))
    return example


def listed(tx: Transaction, grant: Grant, namespace: str, query: ListExamples) -> Page[Example]:
    grant.require_namespace(namespace)
    if query.scope:
        grant.require_examples(namespace, query.scope)
    scopes = [query.scope] if query.scope else grant.example_scopes
    before = cursors.position(query.cursor, "examples")
    rows = examples.page(tx, namespace, scopes, before[1] if before else "", query.limit + 1)
    items, cursor = cursors.cut(rows, query.limit, "examples", lambda example: (0, example.id))
    return Page(items, query.limit, cursor)


def mark(tx: Transaction, example: Example, ok: bool) -> Example:
    examples.mark(tx, example.id, ok)
    return example._replace(ok=ok)


def descendants(tx: Transaction, grant: Grant, example: Example) -> list[Descendant]:
    """Nearest first. The walk passes through repos that the grant does not cover, but does not show them."""
    found = []
    seen = {(example.repo_id, example.sha)}
    frontier = deque([(example.repo_id, example.sha, 1)])
    while frontier:
        repo_id, sha, depth = frontier.popleft()
        for run in lineage.children(tx, repo_id, sha):
            if (run.repo_id, run.sha) not in seen:
                seen.add((run.repo_id, run.sha))
                frontier.append((run.repo_id, run.sha, depth + 1))
                if grant.covers(example.namespace, run.repo_name, run.repo_id):
                    found.append(Descendant(**dict(history.summary(run)), depth=depth, parent_sha=sha))
    return found

"""Adding, listing, marking and deleting examples."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, Forbidden, InvalidInput, NotFound
from artifacts_server.server.features.examples.recall import questions
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.examples import (
    Example,
    NewExample,
    State,
)
from artifacts_server.server.features.examples.steps import calls_as_code
from artifacts_server.server.features.judgements.sql.judgements import Judgement
from artifacts_server.server.features.runs import details
from artifacts_server.server.features.runs.run_files import RunFiles
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import NewRun, Run
from artifacts_server.server.kernel import cursors, names
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, purged_texts, refs, repos
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import Kind
from artifacts_server.server.kernel.redaction.redactor import Redaction, Redactor
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire.base import Page
from artifacts_server.wire.events import EventType
from artifacts_server.wire.examples import AddExample, ListExamples
from artifacts_server.wire.runs import Language, RunExample
from artifacts_server.wire.tokens import Scope
from artifacts_server.wire.unknown_fields import suggestion
from artifacts_server.wire.vocabulary import EARLIER_KEPT

# This is far more than a prompt has room for. The commit has the rest.
KEPT_CODE_CHARACTERS = 100_000
SCOPES_COMPARED = 1000
NOTHING_TO_SHOW = "has nothing to show: no code, no call that worked and no session"


class ExampleDraft(NamedTuple):
    """A redacted example that has no commit yet."""

    scope: str
    task: str
    question: str
    earlier: Sequence[str]
    shape: str
    ok: bool | None
    language: Language
    code: str
    """The run's code, or its calls written as code."""
    features: Features

    @classmethod
    def from_offer(
        cls, given: RunExample, language: Language, code: str, redaction: Redaction
    ) -> "ExampleDraft":
        """Redacts an offer and reads its question. `code` must be redacted already."""
        task, question = redaction.identifier(given.task), redaction.text(given.question)
        earlier = [redaction.text(each) for each in (given.earlier or [])[-EARLIER_KEPT:]]
        shape, made = questions.read(question, earlier)
        return cls(
            scope=given.scope,
            task=task,
            question=question,
            earlier=earlier,
            shape=shape,
            ok=given.ok,
            language=language,
            code=code[:KEPT_CODE_CHARACTERS],
            features=made,
        )

    def holds_any(self, scrub: Callable[[str], str]) -> bool:
        """Says whether `scrub` would change any of its texts."""
        return any(
            scrub(text) != text for text in (self.scope, self.task, self.question, self.code, *self.earlier)
        )


def find(tx: Transaction, repo_id: str, sha: str, draft: ExampleDraft) -> Example | None:
    return examples.find(tx, repo_id, sha, draft.scope, draft.task, draft.question)


def new(actor: Grant, sha: str, run: Run | NewRun | None, draft: ExampleDraft) -> NewExample:
    """Makes an example that has no repo yet. An `ok` that differs from the default is a mark."""
    is_ok, now = run is None or run.status not in ("error", "rejected"), now_ms()
    example = Example(
        id=names.new_id(),
        namespace="",
        scope=draft.scope,
        task=draft.task,
        question=draft.question,
        shape_id=0,
        repo_id="",
        sha=sha,
        execution_id=run.execution_id if run else None,
        ok=is_ok,
        created_at=now,
        language=draft.language,
        code=draft.code,
        earlier=draft.earlier,
        offered_by=actor.token_id,
    )
    return NewExample(
        example if draft.ok in (None, is_ok) else _marked(example, actor, not is_ok),
        draft.shape,
        draft.features,
    )


def add(tx: Transaction, actor: Grant, repo: Repo, sha: str, run: Run | None, draft: ExampleDraft) -> Example:
    """Adds an example to a stored commit. Adding it again changes nothing, unless the draft states `ok`."""
    tx.lock(repo.id)
    siblings = [each for each in examples.of_commit(tx, repo.id, sha) if each.scope == draft.scope]
    if known := next(
        (each for each in siblings if (each.task, each.question) == (draft.task, draft.question)), None
    ):
        return known if draft.ok is None else _mark(tx, actor, known, draft.ok)
    if draft.holds_any(purged_texts.scrub_for(tx, repo)):
        raise Conflict("the example holds a text that a purge has removed from this repo for good")
    for sibling in siblings:  # A new question must not put what was marked wrong on offer again.
        if not sibling.ok:
            _require_say_over(actor, sibling)
    planned = new(actor, sha, run, draft)
    example = planned.row._replace(namespace=repo.namespace, repo_id=repo.id)
    examples.add(tx, [planned._replace(row=example)])
    if example.mark:
        _announce(tx, actor, example, "example.marked")
    return example


async def add_commit(
    storage: Storage, redactor: Redactor, address: Address, request: AddExample
) -> tuple[Example, int]:
    """Offers a commit as an example. Returns the example and the number of secrets hidden."""
    address.grant.require_examples(address.namespace, request.scope)

    def draft_of_commit(tx: Transaction) -> tuple[Repo, Run | None, ExampleDraft, int]:
        repo = address.get(tx, "append")
        run = runs.by_commit(tx, repo.id, request.sha)
        with ObjectReader(tx, storage.packs, repo.id) as reader:
            found = reader.find(run.sha if run else request.sha) if run or len(request.sha) == 40 else None
            if not found or found.kind != Kind.COMMIT:
                raise NotFound("Commit not found", pointer="/sha")
            files = RunFiles(reader, found.id)
            if not files.language and not run:
                raise InvalidInput("that commit is not a run, and has no run.js or run.py", pointer="/sha")
            code = (files.code() or "") if files.language else calls_as_code(files.calls())
        if run and not files.language and not code and not _is_of_a_session(tx, storage, redactor, run):
            raise InvalidInput(f"that run {NOTHING_TO_SHOW}", pointer="/sha")
        redaction = redactor.begin(" ".join([*request.texts, code]))
        draft = ExampleDraft.from_offer(request, files.language or "js", redaction.text(code), redaction)
        return repo, run, draft, redaction.count

    def save(tx: Transaction) -> Example:
        latest = address.confirm(tx, repo, "append")
        tx.lock(repo.id)
        if run and not runs.by_commit(tx, repo.id, run.sha):
            raise NotFound("Commit not found: it was removed or rewritten meanwhile", pointer="/sha")
        return add(tx, address.grant, latest, run.sha if run else request.sha, run, draft)

    repo, run, draft, redacted = await storage.catalog.read(draft_of_commit)
    if run:
        return await storage.catalog.write_frequent(save), redacted
    # With the refs' lock, no force-push can take the commit away between the check and the write.
    async with storage.repo_locked(repo.id):
        if not await _is_reachable(storage, repo, request.sha):
            raise NotFound("Commit not found: no ref reaches it", pointer="/sha")
        return await storage.catalog.write_frequent(save), redacted


def _is_of_a_session(tx: Transaction, storage: Storage, redactor: Redactor, run: Run) -> bool:
    known = details.with_details(tx, storage.packs, redactor, [run])[0].details
    return bool(known and known.session)


async def _is_reachable(storage: Storage, repo: Repo, sha: str) -> bool:
    latest, listed = await storage.catalog.read(lambda tx: (access.latest(tx, repo), refs.under(tx, repo.id)))
    async with storage.bare.open(latest) as folder:
        return not await Graph(storage.git, folder.path).only_reachable_from(
            [sha], [ref.target for ref in listed]
        )


def get(tx: Transaction, grant: Grant, namespace: str, example_id: str, needs: Scope = "read") -> Example:
    """Finds an example and checks the grant. Reading needs only its scope, and changing also its repo."""
    grant.require_namespace(namespace)
    example = examples.get(tx, example_id) if names.is_id(example_id) else None
    if not example or example.namespace.lower() != namespace.lower():
        raise NotFound("Example not found")
    grant.require_examples(namespace, example.scope)
    if needs != "read":
        grant.require(needs, namespace, example.repo_name, repos.by_id(tx, example.repo_id))
    return example


read = reading(get)


@reading
def list_examples(tx: Transaction, grant: Grant, namespace: str, query: ListExamples) -> Page[Example]:
    scopes = _scopes(grant, namespace, query.scope)
    before = cursors.position(query.cursor, "examples")
    rows = examples.page(tx, namespace, scopes, before[1] if before else "", query.limit + 1)
    items, cursor = cursors.cut(rows, query.limit, "examples", lambda example: (0, example.id))
    return Page(items, query.limit, cursor)


@reading
def numbered_page(
    tx: Transaction,
    grant: Grant,
    namespace: str,
    scope: str | None,
    state: State | None,
    number: int,
    size: int,
) -> Page[Example]:
    scopes = _scopes(grant, namespace, scope)
    rows = examples.page(tx, namespace, scopes, "", size, state=state, offset=(number - 1) * size)
    return Page(rows, size, page=number, total=examples.count(tx, namespace, scopes, state))


def _scopes(grant: Grant, namespace: str, asked: str | None) -> Sequence[str] | None:
    grant.require_namespace(namespace)
    if asked:
        grant.require_examples(namespace, asked)
    return [asked] if asked else grant.example_scopes


def of_commit(tx: Transaction, grant: Grant, repo_id: str, sha: str) -> list[Example]:
    """Lists the examples of a commit that the grant may see."""
    return [each for each in examples.of_commit(tx, repo_id, sha) if grant.covers_examples(each.scope)]


read_of_commit = reading(of_commit)


@reading
def any_hidden(tx: Transaction, grant: Grant, selection: Selection) -> bool:
    """Says whether these repos have examples in a scope that the grant does not cover."""
    return grant.example_scopes is not None and examples.any_outside(tx, selection, grant.example_scopes)


@reading
def hint_if_empty(tx: Transaction, grant: Grant, namespace: str, scope: str) -> str | None:
    if examples.any_in(tx, namespace, scope):
        return None
    others = filter(grant.covers_examples, examples.scopes(tx, namespace, SCOPES_COMPARED))
    return f"The example scope '{scope}' has no examples{suggestion(scope, others)}"


def _mark_by_id(tx: Transaction, actor: Grant, namespace: str, example_id: str, ok: bool) -> Example:
    return _mark(tx, actor, get(tx, actor, namespace, example_id, "append"), ok)


mark = writing(_mark_by_id, is_frequent=True)


@writing
def withdraw_commit(tx: Transaction, actor: Grant, namespace: str, example_id: str) -> None:
    """Marks an example wrong, with each other example of its commit that the actor has a say over."""
    example = get(tx, actor, namespace, example_id, "append")
    now = now_ms()
    if example.ok or not example.mark:
        _mark(tx, actor, example, False, now)
    for other in of_commit(tx, actor, example.repo_id, example.sha):
        if other.ok and not (other.mark and other.mark.binds(actor.scope)):
            _mark(tx, actor, other, False, now)


@writing
def offer_again(tx: Transaction, actor: Grant, namespace: str, example_id: str) -> None:
    """Undoes a "wrong" mark, on each example of the commit that got it. With no such mark, marks it ok."""
    example = get(tx, actor, namespace, example_id, "append")
    if not (mark := example.mark) or not mark.note or example.ok:
        if example.rolled_back or example.verdict == "wrong":
            raise Conflict(
                "The example cannot be offered again, because its run was rolled back or judged wrong"
            )
        _mark(tx, actor, example, True)
        return
    _require_say_over(actor, example)
    for each in of_commit(tx, actor, example.repo_id, example.sha):
        if each.mark and each.mark.note and each.mark[:-1] == mark[:-1]:
            was_ok, earlier = json.loads(each.mark.note)
            if earlier:
                examples.save_mark(tx, each, Judgement(*earlier))
            else:
                examples.remove_mark(tx, each, was_ok)
            _announce(tx, actor, each._replace(ok=was_ok), "example.marked")


def _mark(tx: Transaction, actor: Grant, example: Example, ok: bool, at: int | None = None) -> Example:
    """Marks an example ok or wrong. Agreeing with a higher scope's mark leaves that mark as it is."""
    if bool(example.ok) == ok and example.mark and example.mark.binds(actor.scope):
        return example
    _require_say_over(actor, example)
    tx.lock(example.repo_id)
    marked = _marked(example, actor, ok)
    assert marked.mark
    # The note of a "wrong" mark holds what it replaced, so that it can be undone.
    replaced = None if ok else json.dumps([bool(example.ok), example.mark and example.mark[:-1]])
    examples.save_mark(tx, example, marked.mark._replace(judged_at=at or now_ms(), note=replaced))
    _announce(tx, actor, marked, "example.marked")
    return marked


def _marked(example: Example, actor: Grant, ok: bool) -> Example:
    return example._replace(
        ok=ok, mark=Judgement("right" if ok else "wrong", actor.token_id, actor.scope, now_ms())
    )


@writing
def delete(tx: Transaction, actor: Grant, namespace: str, example_id: str) -> None:
    example = get(tx, actor, namespace, example_id, "append")
    _require_say_over(actor, example)
    examples.remove(tx, example.id)
    _announce(tx, actor, example, "example.deleted")


def _require_say_over(actor: Grant, example: Example) -> None:
    if example.mark and example.mark.binds(actor.scope):
        raise Forbidden(
            f"Insufficient permissions: example {example.id} was marked {'ok' if example.ok else 'wrong'} "
            f"with the {example.mark.judged_scope} scope, and the token has {actor.scope}"
        )


def _announce(tx: Transaction, actor: Grant, example: Example, kind: EventType) -> None:
    repo = repos.by_id(tx, example.repo_id)
    assert repo, "a repo's examples are deleted with it"
    events.add(tx, [examples.event(actor, repo, example, kind)])

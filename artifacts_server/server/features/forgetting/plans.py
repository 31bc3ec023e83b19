"""What a purge or a trim is to remove."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

from artifacts_server.common.finding import TextFinder
from artifacts_server.errors import Conflict, InvalidInput, NotFound, at_fault
from artifacts_server.server.features.examples.sql import example_texts, examples
from artifacts_server.server.features.examples.sql.example_texts import Method
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.forgetting import lfs_files
from artifacts_server.server.features.forgetting.lfs_files import Successor
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.features.judgements.sql import judgements, opinions
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.run_files import OWN_FILES, RunFiles
from artifacts_server.server.features.runs.sql import carried_runs, runs
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, refs, repos, shallow
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import lfs_pointers, text_search
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import GitObject, Kind, read_commit
from artifacts_server.server.kernel.git.refs import Ref
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.bare.bare_folder import BareFolder
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import run_context, run_message
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.events import EVENT_TYPES
from artifacts_server.wire.lfs import pointer
from artifacts_server.wire.rewrites import Trim
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import CONNECTORS_TRAILER, EXECUTION_TRAILER, HIDDEN, STATUS_TRAILER, Status

EVENTS_AT_ONCE = 1000
# The server wrote these fields of an event, so a purged number could stand there only by chance.
_NOT_USERS_TEXT = {
    "before",
    "after",
    "sha",
    "status",
    "verdict",
    "reason",
    "direction",
    "repoId",
    "tokenId",
    "exampleId",
}
# Every run holds this text, so banning a part of it would stop all recording.
_FORMAT = " ".join(
    [
        *(HIDDEN, "codemode <codemode@codemode-git.local> refs/heads/main", *get_args(Status)),
        *(f"{key}:" for key in (EXECUTION_TRAILER, STATUS_TRAILER, CONNECTORS_TRAILER, CONTEXT_TRAILER)),
        *(name.decode() for name in OWN_FILES),
        *run_context.FIELDS,
        "status logs",
    ]
)


class Before(NamedTuple):
    """A repo as it was before the rewrite."""

    repo: Repo
    refs: list[Ref]
    shallow: list[str]
    runs: set[str]


def snapshot(tx: Transaction, repo: Repo) -> Before:
    return Before(repo, refs.under(tx, repo.id), shallow.roots(tx, repo.id), runs.commits(tx, repo.id))


class Plan(NamedTuple):
    """What one rewrite is to remove or replace in a repo."""

    is_purge: bool
    dropped: Set[str] = frozenset()
    scrubber: Scrubber | None = None
    tainted: Set[str] = frozenset()
    """The objects that hold the text."""
    events: Sequence[Event] = ()
    """The events that hold what is purged, as they are to become."""
    lost_examples: Sequence[Example] = ()
    former_runs: Set[str] = frozenset()
    """The execution ids of runs that held the text, and that a trim or a force-push has taken away."""
    lfs_successors: Mapping[str, Successor] = {}
    executions: Set[str] = frozenset()
    """The ids of the purged runs. Examples may hold them as steps, even if they are no longer listed."""
    tagged_examples: Set[str] = frozenset()
    """The ids of the examples that were made of what is purged."""

    def execution_id(self, old: str) -> str:
        return self.scrubber.execution_id(old) if self.scrubber else old

    def loses(self, example: Example) -> bool:
        """Says whether the plan removes this example."""
        if example.expired_as and example.id in self.tagged_examples:
            return True
        is_dropped = example.sha in self.dropped and (self.is_purge or not example.expired_as)
        return is_dropped or bool(self.scrubber and self.scrubber.finds(*example.texts))


class NothingToPurge(NotFound):
    pass


class Text(NamedTuple):
    """A text to purge."""

    scrubber: Scrubber
    is_held_elsewhere: bool = False
    """Whether the repo is to be rewritten in any case, since its waiting spans held the text."""
    with_deleted_repos: bool = True
    """Whether to scrub the events of deleted repos too, which can no longer be purged themselves."""


class NamedRuns(NamedTuple):
    """The runs to purge, as the request names them."""

    names: Sequence[str]


class MatchingRuns(NamedTuple):
    """The runs of a session, or those with a label."""

    session: str | None
    label: str | None

    def fit(self, context: Mapping[str, Any]) -> bool:
        if self.session:
            return run_context.is_session_or_its_copy(str(context.get("session", "")), self.session)
        labels = context.get("labels") or {}
        return any(f"{key}={run_context.label_text(value)}" == self.label for key, value in labels.items())


Target = Text | NamedRuns | MatchingRuns | Trim


def scrubber_of(text: str, secret: bytes) -> Scrubber:
    try:
        scrubber = Scrubber(TextFinder(well_formed(text)), secret, well_formed(text))
    except ValueError as problem:
        raise InvalidInput(f"Invalid text: {problem}", pointer="/text") from None
    if scrubber.finder.is_in(_FORMAT.encode()):
        raise Conflict(
            "nothing was changed: that text is part of the files and trailers that make a commit a run"
        )
    return scrubber


async def make(
    storage: Storage, grant: Grant, before: Before, folder: BareFolder, target: Target, workspace: Path
) -> Plan:
    """Plans the purge or trim of one repo."""
    repo, graph = before.repo, Graph(storage.git, folder.path)
    if isinstance(target, Text):
        return await _purge_text(storage, grant, repo, folder, target, workspace)
    if isinstance(target, Trim):
        plan = await _trim(before, graph, target.keep)
    elif isinstance(target, MatchingRuns):
        plan = await _purge_matching(storage, before, graph, target)
    else:
        plan = await content.read(storage, lambda _: repo, partial(_purge_named, names=target.names))
    offered = await storage.catalog.read(lambda tx: examples.of_repo(tx, repo.id))
    return plan._replace(lost_examples=[each for each in offered if plan.loses(each)])


def _purge_named(contents: Contents, names: Sequence[str]) -> Plan:
    execution_ids, methods = set(), example_texts.of_repo(contents.tx, contents.repo.id)
    for position, name in enumerate(names):
        with at_fault(f"/run/{position}" if len(names) > 1 else "", name):
            try:
                execution_ids.add(history.find(contents, name).execution_id)
            except NotFound:
                if not _tagged(methods, example_texts.tag("run", name)):
                    raise
                execution_ids.add(name)
    tagged = _tagged(methods, *(example_texts.tag("run", each) for each in execution_ids))
    return _purge_executions(contents.tx, contents.repo, execution_ids)._replace(tagged_examples=tagged)


def _tagged(methods: Mapping[str, Method], *tags: str) -> set[str]:
    return {example_id for example_id, method in methods.items() if not {*tags}.isdisjoint(method.tags)}


def _purge_executions(tx: Transaction, repo: Repo, execution_ids: Set[str]) -> Plan:
    """Plans to remove each commit of the executions, since one that was rolled back has two."""
    changed_events = [
        event._replace(details=event.details | {"intent": HIDDEN})
        for event in _events_of(tx, repo)
        if event.type == "run.recorded" and event.details["executionId"] in execution_ids
    ]
    commits = {sha for _, sha in runs.commits_of_executions(tx, repo.id, execution_ids)}
    return Plan(True, commits, events=changed_events, executions=execution_ids)


async def _purge_matching(storage: Storage, before: Before, graph: Graph, target: MatchingRuns) -> Plan:
    """Plans to purge a session's or a label's runs. It asks git, which also has those that no list shows."""
    found: dict[str, str] = {}

    def fits(stored: GitObject) -> bool:
        if stored.kind != Kind.COMMIT:
            return False
        trailers = run_message.read_trailers(read_commit(stored.body).message.decode("utf-8", "replace"))
        execution_id, context = (
            trailers.get(key.lower(), "") for key in (EXECUTION_TRAILER, CONTEXT_TRAILER)
        )
        if is_fit := bool(execution_id and context) and target.fit(run_context.decode(context)):
            found[stored.id] = execution_id
        return is_fit

    def expired_examples(tx: Transaction) -> set[str]:
        tag = example_texts.tag(
            "session" if target.session else "label", target.session or target.label or ""
        )
        expired = [each.id for each in examples.expired(tx, before.repo.id)]
        return _tagged(example_texts.of_examples(tx, expired), tag)

    tagged = await storage.catalog.read(expired_examples)
    if not await text_search.objects_where(storage.git, graph.repo, fits) and not tagged:
        raise NothingToPurge("The repo has no such run")
    reached = found.keys() & await graph.parents_first([ref.target for ref in before.refs])

    def plan(tx: Transaction) -> Plan:
        listed = runs.listed_executions(tx, before.repo.id, found)
        made = _purge_executions(tx, before.repo, listed)
        # Another run may have taken the id of one that is no longer listed, and must stay.
        taken = {each for each, _ in runs.commits_of_executions(tx, before.repo.id, {*found.values()})}
        return made._replace(
            dropped=made.dropped | reached, former_runs={*found.values()} - taken, tagged_examples=tagged
        )

    return await storage.catalog.read(plan)


async def _trim(before: Before, graph: Graph, keep: int) -> Plan:
    """Plans to keep the newest `keep` runs. The oldest of them becomes the first commit."""
    head = next((ref.target for ref in before.refs if ref.name == before.repo.runs_ref), None)
    line = (oid for oid in await graph.first_parents(head) if oid in before.runs) if head else ()
    if len(at_the_cut := [*islice(line, keep - 1, keep + 1)]) < 2:
        return Plan(False)
    return Plan(False, {oid for oid in await graph.parents_first(at_the_cut[:1]) if oid != at_the_cut[0]})


async def _purge_text(
    storage: Storage,
    grant: Grant,
    repo: Repo,
    folder: BareFolder,
    target: Text,
    workspace: Path,
) -> Plan:
    scrubber = copy.copy(target.scrubber)  # Its pointers are this repo's alone.

    def in_catalog(tx: Transaction) -> tuple[Plan, bool]:
        if any(
            scrubber.data(name) != name
            for name in (repo.head, repo.runs_ref, *(ref.name for ref in refs.under(tx, repo.id)))
        ):
            raise Conflict(
                "a ref's name holds that text: delete the ref first, "
                "or change the default branch or `runs_branch`"
            )
        if scrubber.finds(repo.protected):
            raise Conflict("the list of protected refs holds that text: change it first")
        if (upstream := upstreams.get(tx, repo.id)) and scrubber.finds(
            upstream.url, upstream.refs, upstream.last_sync
        ):
            raise Conflict("the repo's upstream holds that text: set it again or delete it first")
        if scrubber.finds(repo.name):
            raise Conflict("the repo's name holds that text: rename it first")
        changed_events = _scrubbed_events(_events_of(tx, repo), scrubber)
        if target.with_deleted_repos:
            changed_events += events_of_deleted_repos(tx, grant.selection(repo.namespace), scrubber)
        plan = Plan(True, scrubber=scrubber, events=changed_events)
        lost_examples = [each for each in examples.of_repo(tx, repo.id) if plan.loses(each)]
        branches = {run.branch for run in carried_runs.of_repo(tx, repo.id)}
        names = repo.source, *repos.former_names(tx, repo.id), *branches
        in_fields = scrubber.finds(*names, *texts_beside_git(tx, repo))
        return plan._replace(lost_examples=lost_examples), bool(changed_events or lost_examples or in_fields)

    plan, is_in_catalog = await storage.catalog.read(in_catalog)
    tainted = await text_search.objects_where(
        storage.git, folder.path, partial(text_search.holds, scrubber.finder)
    )
    if successors := await lfs_files.successors(storage, repo, scrubber, workspace):
        scrubber.pointers = {oid: pointer(new.oid, new.size) for oid, new in successors.items()}
        tips = [ref.target for ref in await storage.catalog.read(lambda tx: refs.under(tx, repo.id))]
        pointers = await lfs_pointers.by_blob(storage.git, folder.path, tips, workspace)
        tainted |= {blob for blob, each in pointers.items() if each.oid in successors}
    if not (tainted or is_in_catalog or target.is_held_elsewhere or successors):
        raise NothingToPurge("The repo does not hold that text", pointer="/text")
    former = await content.read(storage, lambda _: repo, partial(_former_runs, plan=plan, tainted=tainted))
    return plan._replace(tainted=tainted, former_runs=former, lfs_successors=successors)


def texts_beside_git(tx: Transaction, repo: Repo) -> set[str | None]:
    """Gathers what users wrote about a repo and its runs, which only the catalog holds."""
    texts = {repo.description}
    for owner in (repo.id, judgements.displaced(repo.id)):
        given = [each for both in judgements.of_repo(tx, owner).values() for each in both if each]
        for of_run in opinions.of_repo(tx, owner).values():
            texts.update(of_run)
            given += of_run.values()
        texts.update(text for each in given for text in (each.note, each.judged_by))
        texts.update(examples.texts(tx, owner))
    return texts


def _former_runs(contents: Contents, plan: Plan, tainted: Set[str]) -> set[str]:
    """Finds the unlisted runs that held the text. Only their events still name them."""
    tx, repo, changed_events = contents.tx, contents.repo, {event.seq for event in plan.events}
    listed = {run.execution_id for run in carried_runs.of_repo(tx, repo.id)}

    def held_text(event: Event) -> bool:
        if event.seq in changed_events or (sha := event.details["sha"]) in tainted:
            return True
        return bool(contents.kind(sha)) and not tainted.isdisjoint(
            RunFiles(contents.objects, sha).ids.values()
        )

    recorded = (event for event in _events_of(tx, repo) if event.type == "run.recorded")
    return {
        event.details["executionId"]
        for event in recorded
        if event.details["executionId"] not in listed and held_text(event)
    }


def _events_of(tx: Transaction, repo: Repo) -> Iterator[Event]:
    return _paged(partial(events.page, tx, Selection(repo.namespace, repo_id=repo.id), EVENT_TYPES))


def _paged(page: Callable[[int, int], list[Event]]) -> Iterator[Event]:
    after = 0
    while some := page(after, EVENTS_AT_ONCE):
        yield from some
        after = some[-1].seq


def events_of_deleted_repos(tx: Transaction, selection: Selection, scrubber: Scrubber) -> list[Event]:
    """Returns the events of deleted repos that hold the text, as they are to become."""
    return _scrubbed_events(_paged(partial(events.page_of_deleted_repos, tx, selection)), scrubber)


def _scrubbed_events(listed: Iterable[Event], scrubber: Scrubber) -> list[Event]:
    return [scrubbed for event in listed if (scrubbed := _scrubbed(event, scrubber)) != event]


def _scrubbed(event: Event, scrubber: Scrubber) -> Event:
    def scrub(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(scrub, value)]
        return scrubber.text(value) if isinstance(value, str) else value

    details = {
        key: value if key in _NOT_USERS_TEXT or key.endswith("At") else scrub(value)
        for key, value in event.details.items()
    }
    if "executionId" in details:
        details["executionId"] = scrubber.execution_id(event.details["executionId"])
    return event._replace(repo_name=scrub(event.repo_name), details=details)

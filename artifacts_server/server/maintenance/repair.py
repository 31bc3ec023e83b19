"""Bringing each repo's list of runs back into line with its history, and recounting what is counted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from artifacts_server.common import defaults
from artifacts_server.errors import Refusal
from artifacts_server.server.features.examples.sql import examples, outcomes
from artifacts_server.server.features.judgements.sql import verdicts
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.run_files import RunFiles
from artifacts_server.server.features.runs.sql import carried_runs, expired_runs, run_tags, runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.catalog import lfs, namespaces, pending_removals, refs, repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.kernel.write import staged
from artifacts_server.server.kernel.write.commit_point import replace_lfs
from artifacts_server.server.kernel.write.ref_changes import runs_gained
from artifacts_server.server.wiring import Services
from artifacts_server.wire import run_message


@dataclass
class Repairs:
    repos: int = 0
    mended: list[dict[str, str | int]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


async def repair(settings: Settings, track: Callable[[Sequence[str]], Iterable[str]]) -> Repairs:
    """On one machine the server must be stopped. In a cluster this joins as one more node."""
    if not settings.database_url:
        State(defaults.state_folder(settings.data)).instance()
    done = Repairs()
    with ExitStack() as opened:
        services = Services(settings, opened)
        storage, redactor, housekeeping = services.storage, services.redactor, services.housekeeping
        await housekeeping.find_unfinished_work()
        for repo_id in track(await storage.catalog.read(repos.ids)):
            async with storage.catalog.locks.hold(repo_id):
                await _repair_one(storage, redactor, repo_id, done)
            await storage.bare.keep_within_bounds()
        for name in await storage.catalog.read(namespaces.miscounted):
            await storage.catalog.write(partial(namespaces.recount, name=name))
            done.mended.append({"repo": f"{name}/*", "restored": 0, "removed": 0})
        await housekeeping.finish()
    return done


async def _repair_one(storage: Storage, redactor: Redactor, repo_id: str, done: Repairs) -> None:
    repo, listed_refs, listed = await storage.catalog.read(
        lambda tx: (repos.by_id(tx, repo_id), refs.under(tx, repo_id), runs.commits(tx, repo_id))
    )
    if not repo:
        return
    name = f"{repo.namespace}/{repo.name}"
    done.repos += 1
    try:
        async with storage.bare.open(repo) as folder:
            tips = [ref.target for ref in listed_refs]
            find_runs = partial(run_facts.find_runs, redact=redactor.text)
            history = {
                run.sha: run for run in await runs_gained(Graph(storage.git, folder.path), find_runs, tips)
            }
        known = listed | await storage.catalog.read(lambda tx: expired_runs.commits(tx, repo_id))
        missing, strays = [sha for sha in history if sha not in known], list(listed - history.keys())
        unfiltered = await storage.catalog.read(lambda tx: run_tags.commits_lacking(tx, repo_id))
        miscounted = await storage.catalog.read(lambda tx: outcomes.miscounted(tx, repo_id))
        lfs_size = await storage.catalog.read(lambda tx: lfs.size_of_repo(tx, repo_id))
        misjudged = await storage.catalog.read(lambda tx: verdicts.miscopied(tx, repo_id))
        if missing or strays or unfiltered or misjudged or miscounted or lfs_size != repo.lfs_size:
            found = await storage.catalog.read(
                lambda tx: _with_calls(tx, storage, redactor, repo, {sha: history[sha] for sha in missing})
            )
            await storage.catalog.write(lambda tx: _save(tx, repo, list(history), found, strays))
            done.mended.append({"repo": name, "restored": len(missing), "removed": len(strays)})
    except (Refusal, GitFailed, OSError, LookupError) as failure:
        done.faults.append(f"{name}: {failure}")


def _with_calls(
    tx: Transaction, storage: Storage, redactor: Redactor, repo: Repo, missing: Mapping[str, NewRun]
) -> dict[str, NewRun]:
    """The connectors that a run called are in its files, not in its message."""
    found = {}
    with ObjectReader(tx, storage.packs, repo.id) as reader:
        for sha, facts in missing.items():
            files = RunFiles(reader, sha)
            text = redactor.text(files.message.decode("utf-8", "replace"))
            found[sha] = run_facts.of_message(sha, run_message.read(text), facts.at, files.calls()) or facts
    return found


def _save(
    tx: Transaction, repo: Repo, order: Sequence[str], found: Mapping[str, NewRun], strays: Sequence[str]
) -> None:
    repo = access.latest(tx, repo)
    repos.save_contents(tx, [(repo, replace_lfs(tx, repo, ()))])
    examples.note_changes(tx, outcomes.recount(tx, repo.id))
    staged.remove_runs(tx, repo.id, strays)
    staged.add_runs(tx, [(repo, run) for run in found.values()])
    verdicts.save(tx, verdicts.miscopied(tx, repo.id))
    # A repo's runs are listed in the order of their rows, and the restored ones are not its newest.
    position = {sha: number for number, sha in enumerate(order)}
    rows = sorted(carried_runs.of_repo(tx, repo.id), key=lambda row: position.get(row.sha, len(order)))
    carried_runs.discard_all(tx, repo.id, pending_removals.add(tx, names.new_id()).repo_id)
    carried_runs.add(tx, repo.id, rows)

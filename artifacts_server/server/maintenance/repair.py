"""Bringing each repo's list of runs back into line with its history, and recounting what is counted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from artifacts_server.common import defaults
from artifacts_server.errors import Refusal
from artifacts_server.server import wiring
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.run_files import RunFiles
from artifacts_server.server.features.runs.sql import carried_runs, expired_runs, runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import SERVER
from artifacts_server.server.kernel.catalog import lfs, namespaces, refs, repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.hooks import defined
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.kernel.write.commit_point import replace_lfs
from artifacts_server.wire import run_message

_CHECKS = defined(each.checked for each in wiring.FEATURES)


@dataclass
class Repairs:
    repos: int = 0
    mended: list[dict[str, str | int]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


async def repair(settings: Settings, track: Callable[[Sequence[str]], Iterable[str]]) -> Repairs:
    """Repairs every repo. On one machine the server must be stopped. In a cluster this joins as a node."""
    if not settings.database_url:
        State(defaults.state_folder(settings.data)).instance()
    done = Repairs()
    with ExitStack() as opened:
        services = wiring.build(settings, opened)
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
            history = await run_facts.runs_reached(Graph(storage.git, folder.path), tips, redactor.text)
        known = listed | await storage.catalog.read(lambda tx: expired_runs.commits(tx, repo_id))
        missing, strays = [sha for sha in history if sha not in known], list(listed - history.keys())
        lfs_size = await storage.catalog.read(lambda tx: lfs.size_of_repo(tx, repo_id))
        is_faulty = await storage.catalog.read(
            lambda tx: any(any(each.find(tx, repo).values()) for each in _CHECKS)
        )
        if missing or strays or is_faulty or lfs_size != repo.lfs_size:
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
    """Completes the runs' facts with the connectors that they called, which only their files name."""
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
    landings = [landing(tx) for landing in defined(each.landed for each in wiring.FEATURES)]
    for landing in reversed(landings):
        landing.lose(repo.id, strays)
    change = Change(Destination(Address(SERVER, repo.namespace, repo.name), repo), entries=[*found.values()])
    for landing in landings:
        landing.stage(SERVER, change, repo)
        landing.save([repo.id])
    for check in _CHECKS:
        check.mend(tx, repo)
    # A repo's runs are listed in the order of their rows, and the restored ones are not its newest.
    position = {sha: number for number, sha in enumerate(order)}
    rows = sorted(carried_runs.of_repo(tx, repo.id), key=lambda row: position.get(row.sha, len(order)))
    carried_runs.replace_all(tx, repo.id, rows)

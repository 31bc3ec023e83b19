"""Making the history that a plan asks for, and one checked pack of it."""

from collections.abc import Sequence
from contextlib import ExitStack, aclosing, closing
from functools import partial
from pathlib import Path

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Conflict, InvalidInput
from artifacts_server.server.features.forgetting.plans import Before, Plan
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.run_files import OWN_FILES
from artifacts_server.server.kernel.git import repo_copy, text_search
from artifacts_server.server.kernel.git.graph import Graph, with_objects_of
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, GitObject
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.repos import imports
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare.bare_folder import BareFolder
from artifacts_server.wire.runs import EXECUTION_TRAILER


async def rewritten(git: Git, folder: BareFolder, before: Before, plan: Plan, workspace: Path) -> Rewriter:
    """Rewrites the history as planned. The new objects are left in `workspace`, as in a quarantine."""
    commits = await Graph(git, folder.path).parents_first([ref.target for ref in before.refs])
    if not plan.is_purge:  # A trim drops commits with all their ancestors, so nothing stands in for them.
        commits = (oid for oid in commits if oid not in plan.dropped)
    sources = [folder.pack_files(name) for name in (*folder.stored, *folder.derived.names)]
    readers: list[PackReader] = []

    def read(oid: str) -> GitObject:
        return (
            EMPTY_TREE
            if oid == EMPTY_TREE.id
            else next(found for each in readers if (found := each.read(oid)))
        )

    rewriter = Rewriter(
        read,
        set(before.shallow),
        dropped=plan.dropped,
        scrub=plan.scrubber,
        tainted=plan.tainted,
        own_files=OWN_FILES if plan.is_purge else [],
        owners=before.runs,
    )

    def run() -> None:
        (workspace / "pack").mkdir()
        with ExitStack() as opened:
            readers.extend(opened.enter_context(closing(PackReader(files))) for files in sources)
            PackFiles(workspace / "pack" / "pack-new.pack").write(rewriter.run(commits, before.refs))

    try:
        await in_thread(run)
    except RecursionError:
        raise InvalidInput("the repo's folders or tags nest too deeply to be rewritten") from None
    return rewriter


async def repacked(
    git: Git,
    settings: Settings,
    folder: BareFolder,
    before: Before,
    plan: Plan,
    rewriter: Rewriter,
    workspace: Path,
) -> tuple[imports.Checked, list[str]]:
    """Packs and checks the new history. Returns it with the shallow roots that remain."""
    tips = [ref.target for ref in rewriter.refs]
    pack = await repo_copy.pack_of(git, folder.path, tips, workspace, with_objects_of(workspace))
    roots = [root for root in before.shallow if root not in rewriter.renamed and root not in plan.dropped]
    checked = await imports.check(git, settings, repo_copy.Copy(pack, rewriter.refs, None, roots), workspace)
    if plan.scrubber and await text_search.objects_where(
        git, checked.graph.repo, partial(text_search.holds, plan.scrubber.finder)
    ):
        raise Conflict(
            "nothing was changed: that text is also part of git's own format, or of its replacement"
        )
    if plan.scrubber and await _has_lost_runs(checked.graph, tips, before, rewriter):
        raise Conflict("nothing was changed: that text is also part of the trailers that make a commit a run")
    return checked, roots


async def _has_lost_runs(graph: Graph, tips: Sequence[str], before: Before, rewriter: Rewriter) -> bool:
    unseen = {rewriter.renamed.get(sha, sha) for sha in before.runs}
    async with aclosing(graph.mentioning(EXECUTION_TRAILER, tips, ())) as found:
        async for commits in found:
            unseen.difference_update(run.sha for run in await in_thread(run_facts.find_runs, commits))
    return bool(unseen)

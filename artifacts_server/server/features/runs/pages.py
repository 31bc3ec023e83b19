"""The page of one run, and the page that compares two."""

import time
from typing import Any

from aiohttp import web
from pydantic import Field

from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.examples import records
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.judgements.judging import Judging, Ruling
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.run_facts import CITED_COMMIT
from artifacts_server.server.features.runs.shown import ShownRun
from artifacts_server.server.features.runs.sql import lineage
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.features.text_search import search_terms
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.read import content, inspection
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.web import inputs, listings
from artifacts_server.server.kernel.web.visit import N, R, Visit, page
from artifacts_server.wire.base import Query
from artifacts_server.wire.runs import COMMITS_TRAILER, REVERTS_TRAILER, Judge
from artifacts_server.wire.vocabulary import EXAMPLES_TRAILER

routes = web.RouteTableDef()
CALLS_PER_PAGE = 50
MAX_READ_BYTES = 32 << 20
MAX_DIFFED_BYTES = 1 << 20
MAX_RELATIVES = 100
MATCH_SECONDS = 1


class _Calls(Query):
    calls: int = Field(0, ge=0)
    """How many calls to skip."""
    call: int | None = Field(None, ge=0)
    """The number of the call to open."""
    failed: bool = False
    search: str = Field("", max_length=1024)


def _shown(visit: Visit, contents: Contents, name: str) -> ShownRun:
    [run] = visit.services[Tagging].completed(contents.tx, [history.find(contents, name)])
    return ShownRun(contents.tx, contents.objects, run, MAX_READ_BYTES)


@routes.get(R + "/runs/{run:[^/]+}")
@page
async def run_page(visit: Visit) -> web.Response:
    query = visit.query(_Calls)

    def read(contents: Contents) -> dict[str, Any]:
        run = _shown(visit, contents, visit.request.match_info["run"])
        # A rollback repeats the code of an earlier run.
        base = next(
            (each for each in history.earlier(contents, run.row) if each.status != "rolled_back"), None
        )
        terms = search_terms.of_query(query.search)
        match = search_terms.find_excerpt(run, terms, time.monotonic() + MATCH_SECONDS) if terms else None
        return {
            "repo": contents.repo,
            "run": run,
            "base": ShownRun(contents.tx, contents.objects, base, MAX_DIFFED_BYTES) if base else None,
            "before": next(history.earlier(contents, run.row), None),
            "after": history.later(contents, run.row),
            "changes": _cited(run.trailers, COMMITS_TRAILER) + _cited(run.trailers, REVERTS_TRAILER),
            "match": match,
            **_calls(run, query, match.call if match and query.call is None else query.call),
            **_relatives(contents, visit, run.row, _cited(run.trailers, EXAMPLES_TRAILER)),
        }

    values = await content.read(visit.storage, visit.address.get, read)
    run, base, repo = values["run"], values["base"], values["repo"]
    ids = [*values["offered"], *(each for _, own, _ in values["shown"] for each in own)]
    values["examples"] = {
        each.id: each for each in await visit.services[Recall].shown(ids, with_confidence=False)
    }
    has_diff = base and run.row.status != "rolled_back"
    diff = await _code_diff(visit, (repo, base), (repo, run), context=3) if has_diff else None
    return await visit.show("run", diff=diff, query=query, per_page=CALLS_PER_PAGE, **values)


@routes.post(R + "/runs/{run:[^/]+}")
@page
async def judge_run_page(visit: Visit) -> web.Response:
    await visit.count_write()
    run = await visit.services[Judging].judge_run(
        visit.address, visit.request.match_info["run"], verdict_of(visit)
    )
    return visit.redirect(visit.namespace, run.repo, "runs", run.sha)


def verdict_of(visit: Visit) -> Ruling:
    """Reads the verdict and its note from a posted form."""
    verdict = None if visit.form.get("verdict") == "none" else visit.form.get("verdict", "")
    given = inputs.validated(Judge, {"verdict": verdict, "note": verdict and (visit.text("note") or None)})
    # The form comes with the old note filled in, and that note is about the old verdict.
    is_old = visit.text("old_verdict") not in ("", verdict) and visit.text("old_note") == given.note
    return Ruling(given.verdict, None if is_old else given.note)


@routes.get(N + "/_compare")
@page
async def compare_page(visit: Visit) -> web.Response:
    if len(names := visit.request.query.getall("run", [])) == 1:
        return visit.redirect(visit.namespace, "_runs", compare=names[0][:512])
    if len(names) != 2:
        raise InvalidInput(f"Go back and tick one or two runs to compare, not {len(names)}")

    async def read(name: str) -> tuple[Repo, ShownRun]:
        repo, _, run = name.partition("@")
        return await content.read(
            visit.storage, visit.address_of(repo).get, lambda found: (found.repo, _shown(visit, found, run))
        )

    old, new = sorted(
        [await read(name) for name in names], key=lambda each: (each[1].row.at, each[1].row.seq)
    )
    diff = await _code_diff(visit, old, new, context=listings.MAX_LINES)
    return await visit.show("compare", pair=(old[1], new[1]), diff=diff, per_page=CALLS_PER_PAGE)


async def _code_diff(
    visit: Visit, old: tuple[Repo, ShownRun], new: tuple[Repo, ShownRun], context: int
) -> tuple[str, bool] | None:
    """Diffs two runs' code, whatever its files are named. Returns None if it cannot be compared."""
    before, after = old[1], new[1]
    if not (
        before.code_id
        and after.code_id
        and all(0 < len(run.code) <= MAX_DIFFED_BYTES for run in (before, after))
    ):
        return None
    if before.code_id == after.code_id:
        return "", False
    ends = (old[0], before.code_id), (new[0], after.code_id)
    return await inspection.blob_patch(visit.storage, *ends, context, visit.settings.query_seconds)


def _cited(trailers: dict[str, str], key: str) -> list[tuple[str, str]]:
    return CITED_COMMIT.findall(trailers.get(key.lower(), ""))[:MAX_RELATIVES]


def _calls(run: ShownRun, query: _Calls, opened: int | None) -> dict[str, Any]:
    listed = run.failed_calls if query.failed else range(len(run.call_lines))
    first = (
        listed.index(opened) // CALLS_PER_PAGE * CALLS_PER_PAGE
        if opened is not None and opened in listed
        else query.calls
    )
    return {
        "opened": opened,
        "first": first,
        "listed": len(listed),
        "numbers": listed[first : first + CALLS_PER_PAGE],
    }


def _relatives(contents: Contents, visit: Visit, run: Run, cited: list[tuple[str, str]]) -> dict[str, Any]:
    """Gathers the ids of the examples that a run was shown and of its own, and the runs that were shown it.

    Of a run that the token does not cover, only what the trailer itself says is shown.
    """
    tx, namespace, grant = contents.tx, contents.repo.namespace, visit.grant

    def covered(each: Run) -> bool:
        return grant.covers(namespace, each.repo_name, each.repo_id)

    def offered(each: Run) -> list[str]:
        return [
            example.id for example in records.of_commit(tx, grant, each.repo_id, each.sha)[:MAX_RELATIVES]
        ]

    parents = lineage.parents(tx, run)[:MAX_RELATIVES]
    shown = [(each if covered(each) else None, offered(each)[:1], each.sha) for each in parents]
    outlasting = examples.by_ids(tx, lineage.expired_parents(tx, run)[:MAX_RELATIVES])
    shown += [(None, [each.id], each.sha) for each in outlasting if grant.covers_examples(each.scope)]
    shown = [each for each in shown if each[0] or each[1]]
    children = [each for each in lineage.children(tx, run.repo_id, run.sha) if covered(each)]
    return {
        "shown": shown,
        "unlinked": [
            f"{name}@{sha}" for name, sha in cited if not any(each[2].startswith(sha) for each in shown)
        ],
        "offered": offered(run),
        "learners": children[:MAX_RELATIVES],
        "has_more_learners": len(children) > MAX_RELATIVES,
    }

from typing import Any

from aiohttp import web
from pydantic import Field

from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.read import content, inspection
from artifacts_server.core.read.content import Contents
from artifacts_server.memory.runs import history
from artifacts_server.memory.runs.run_facts import CITED_COMMIT
from artifacts_server.memory.runs.run_files import (
    CALLS_FILE,
    CODE_FILES,
    RESULT_FILE,
    RunFiles,
    call_lines,
    json_or_text,
)
from artifacts_server.storage.catalog import examples, lineage, runs
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.web.pages.visit import R, Visit, page
from artifacts_server.web.rest import runs as run_routes
from artifacts_server.wire import run_context, run_message
from artifacts_server.wire.base import Query
from artifacts_server.wire.content import ReadDiff
from artifacts_server.wire.run_queries import ListRuns
from artifacts_server.wire.runs import COMMITS_TRAILER, EXAMPLES_TRAILER, REVERTS_TRAILER

routes = web.RouteTableDef()
CALLS_PER_PAGE = 50
MAX_READ_BYTES = 32 << 20
MAX_DIFFED_BYTES = 1 << 20
MAX_RELATIVES = 100


class _Calls(Query):
    calls: int = Field(0, ge=0)


@routes.get(R)
@page
async def repo_page(visit: Visit) -> web.Response:
    repo, query = await visit.address.read(visit.catalog), visit.query(ListRuns)
    found = await run_routes.search_runs(visit, Selection(repo.namespace, repo_id=repo.id), query)
    return await visit.show("runs", query=query, found=found, repo=repo)


@routes.get(R + "/runs/{run}")
@page
async def run_page(visit: Visit) -> web.Response:
    first_call = visit.query(_Calls).calls

    def read(contents: Contents) -> dict[str, Any]:
        run = history.find(contents, visit.request.match_info["run"])
        files = RunFiles(contents.objects, run.sha)
        trailers = run_message.read_trailers(files.message.decode("utf-8", "replace"))
        return {
            "run": run,
            "trailers": trailers,
            "run_context": run_context.decode(trailers.get(run_context.CONTEXT_TRAILER.lower(), "")),
            "before": runs.last_before(contents.tx, run.repo_id, run.seq),
            "after": runs.next_in_repo(contents.tx, run),
            "changes": _cited(trailers, COMMITS_TRAILER) + _cited(trailers, REVERTS_TRAILER),
            **_files(contents, files, first_call),
            **_relatives(contents, visit.grant, run, _cited(trailers, EXAMPLES_TRAILER)),
        }

    values = await content.read(visit.storage, visit.address.get, read)
    diff = None
    if values["before"] and values["code"] and len(values["code"]) <= MAX_DIFFED_BYTES:
        compared = {"from": values["before"].sha, "to": values["run"].sha, "path": values["code_file"]}
        diff = await inspection.diff(
            visit.storage, visit.address, ReadDiff.model_validate(compared), visit.settings.query_seconds
        )
    return await visit.show("run", diff=diff, first_call=first_call, per_page=CALLS_PER_PAGE, **values)


def _cited(trailers: dict[str, str], key: str) -> list[tuple[str, str]]:
    return CITED_COMMIT.findall(trailers.get(key.lower(), ""))[:MAX_RELATIVES]


def _files(contents: Contents, files: RunFiles, first_call: int) -> dict[str, Any]:
    code_file = CODE_FILES[files.language or "js"]
    infos = {
        name: contents.objects.describe(oid)
        for name, oid in files.ids.items()
        if name in (code_file, CALLS_FILE, RESULT_FILE)
    }
    huge = [name for name, info in infos.items() if info and info.size > MAX_READ_BYTES]
    code, calls, result = (
        b"" if name in huge else files.contents(name) for name in (code_file, CALLS_FILE, RESULT_FILE)
    )
    lines = call_lines(calls)
    outcome = json_or_text(result or b"{}")
    return {
        "huge": [name.decode() for name in huge],
        "code_file": code_file.decode(),
        "code": code,
        "call_count": len(lines),
        "calls": [json_or_text(line) for line in lines[first_call : first_call + CALLS_PER_PAGE]],
        "outcome": outcome if isinstance(outcome, dict) else {"result": outcome},
    }


def _relatives(contents: Contents, grant: Grant, run: Run, cited: list[tuple[str, str]]) -> dict[str, Any]:
    """Of a run that the token does not cover, only what the trailer itself says is shown."""
    tx, namespace = contents.tx, contents.repo.namespace

    def covered(each: Run) -> bool:
        return grant.covers(namespace, each.repo_name, each.repo_id)

    def offered(each: Run) -> list[examples.Example]:
        found = examples.of_commit(tx, each.repo_id, each.sha)
        return [example for example in found if grant.covers_examples(example.scope)][:MAX_RELATIVES]

    parents = lineage.parents(tx, run)[:MAX_RELATIVES]
    shown = [(each if covered(each) else None, offered(each), each.sha) for each in parents]
    shown = [each for each in shown if each[0] or each[1]]
    children = [each for each in lineage.children(tx, run.repo_id, run.sha) if covered(each)]
    return {
        "shown": shown,
        "unlinked": [
            f"{name}@{sha}" for name, sha in cited if not any(each[2].startswith(sha) for each in shown)
        ],
        "offered": offered(run),
        "learners": children[:MAX_RELATIVES],
        "learner_count": len(children),
    }

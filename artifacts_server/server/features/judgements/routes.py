"""The routes that judge a run or a session."""

from artifacts_server.errors import NotFound, Unavailable
from artifacts_server.server.features.judgements import judging
from artifacts_server.server.features.judgements.judging import Judging, Ruling
from artifacts_server.server.features.traces.closing import Closing
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R, explain_missing_namespace
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_queries import InRepo
from artifacts_server.wire.runs import (
    Judge,
    JudgedSession,
    JudgeRecord,
    RunSummary,
)

api = Api()


@api.route("PUT", R + "/runs/{run:.+}/verdict")
async def judge_run(call: Call, body: Judge) -> RunSummary:
    """Judges a run, and needs `append`. A null `verdict` takes the verdict back."""
    await call.count_write()
    return await call.services[Judging].judge_run(
        call.address, call.request.match_info["run"], _read_ruling(call, body)
    )


@api.route("PUT", N + "/sessions/{session:(?s:.+)}/verdict")
async def judge_session(call: Call, query: InRepo, body: Judge) -> JudgedSession:
    """Judges a session, and needs `append`. If several repos have that name, `repo` names one, or is `*`."""
    session = well_formed(call.request.match_info["session"])
    await call.count_write()
    call.grant.require_scope("append")
    has_spans = await call.services[Closing].close_session(call.grant, call.namespace, session)
    try:
        return await call.services[Judging].judge_session(
            call.grant, call.namespace, query.repo, session, _read_ruling(call, body), call.tell
        )
    except NotFound:
        if has_spans:
            raise Unavailable("the session's trace has yet to end, so it has no runs to judge") from None
        raise


@api.route("GET", N + "/judges", large=True)
async def list_judges(call: Call) -> list[JudgeRecord]:
    """Lists the automatic judges, with their records."""
    if not (found := await judging.list_judges(call.catalog, call.grant, call.namespace)):
        await explain_missing_namespace(call)
    return found


def _read_ruling(call: Call, body: Judge) -> Ruling:
    if body.note and not (body.verdict or body.judge):
        call.tell("Ignored the field 'note': only a verdict or a judge's skip can have one")
        return Ruling(None)
    return Ruling(body.verdict, body.note, body.judge)

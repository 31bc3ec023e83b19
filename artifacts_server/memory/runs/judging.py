"""Saying that a run, or each run of a session, was right or wrong."""

from collections.abc import Mapping

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.access import Address
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.events import recording
from artifacts_server.core.read import content
from artifacts_server.errors import Forbidden, NotFound, TooLarge, Unavailable
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.runs import history
from artifacts_server.memory.runs.tagging import Tagging
from artifacts_server.storage.catalog import events, examples, outcomes, repos, runs, untagged_runs, verdicts
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.runs import Judgement, Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.catalog.verdicts import Execution
from artifacts_server.storage.opening import Storage
from artifacts_server.wire.runs import Judge, JudgedSession, RunSummary

MAX_SESSION_RUNS = 5000


class Judging:
    def __init__(self, storage: Storage, redactor: Redactor, tagging: Tagging) -> None:
        self._storage, self._redactor, self._tagging = storage, redactor, tagging

    async def of_run(self, address: Address, name: str, request: Judge) -> RunSummary:
        repo, run = await content.read(
            self._storage,
            lambda tx: address.get(tx, "append"),
            lambda found: (found.repo, self._tagging.completed(found.tx, [history.find(found, name)])[0]),
        )
        request = self._redacted(request)

        def save(tx: Transaction) -> Run:
            address.confirm(tx, repo, "append")
            if not (latest := runs.by_commit(tx, repo.id, run.sha)):
                raise NotFound("Run not found: it was removed or rewritten meanwhile")
            if run.details and not latest.details:  # An example's record goes by the run's session.
                untagged_runs.tag(tx, [run])
            execution = (repo.id, run.execution_id)
            changed = _judge(tx, credentials.confirmed(tx, address.grant), {execution: run.sha}, request)
            return run._replace(judgement=changed.get(execution, latest.judgement))

        return history.summary(await self._storage.catalog.write_frequent(save))

    async def of_session(
        self, grant: Grant, selection: Selection, session: str, request: Judge
    ) -> JudgedSession:
        """All of its runs, or none."""
        grant.require_scope("append")
        if not await self._tagging.catch_up(selection):
            raise Unavailable(
                "the server is still reading the details of some runs, which may be the session's"
            )
        request = self._redacted(request)

        def save(tx: Transaction) -> int:
            found = verdicts.in_session(tx, selection, session, MAX_SESSION_RUNS + 1)
            if not found:
                raise NotFound("Session not found")
            if len(found) > MAX_SESSION_RUNS:
                raise TooLarge(
                    f"the session has more than the limit of {MAX_SESSION_RUNS:,} runs: judge them one by one"
                )
            _judge(tx, credentials.confirmed(tx, grant), found, request)
            return len(found)

        return JudgedSession(
            session=session, verdict=request.verdict, runs=await self._storage.catalog.write_frequent(save)
        )

    def _redacted(self, request: Judge) -> Judge:
        return request.model_copy(
            update={"note": self._redactor.text(request.note) if request.note else None}
        )


def _judge(
    tx: Transaction, actor: Grant, commits: Mapping[Execution, str], request: Judge
) -> dict[Execution, Judgement | None]:
    """Returns what has changed. Agreeing with a higher scope's verdict leaves that as it is."""
    by_id = {repo.id: repo for repo in repos.by_ids(tx, {repo_id for repo_id, _ in commits})}
    for repo in by_id.values():
        actor.require("append", repo.namespace, repo.name, repo)
    new = (
        Judgement(request.verdict, actor.token_id, actor.scope, now_ms(), request.note)
        if request.verdict
        else None
    )
    present = verdicts.of_executions(tx, commits)
    changed: dict[Execution, Judgement | None] = {}
    for execution in commits:
        old = present.get(execution)
        if old and not actor.has(old.judged_scope):
            if old.verdict != request.verdict or request.note not in (None, old.note):
                raise Forbidden(
                    f"Insufficient permissions: execution {execution[1]} was judged {old.verdict} "
                    f"with the {old.judged_scope} scope, and the token has {actor.scope}"
                )
        elif old != (new._replace(judged_at=old.judged_at) if new and old else new):
            changed[execution] = new
    tx.lock(*by_id)
    shown = outcomes.follow(tx, dict.fromkeys(changed, request.verdict))
    verdicts.save(tx, changed)
    examples.note_changed_runs(tx, [*changed])
    examples.note_changes(tx, shown)
    told = [
        recording.about(
            *(actor, by_id[repo_id], "run.judged"),
            sha=commits[repo_id, execution_id],
            executionId=execution_id,
            verdict=request.verdict,
        )
        for repo_id, execution_id in changed
    ]
    events.add(tx, told)
    return changed

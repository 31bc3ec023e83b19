"""Saying that a run, or a whole session, was right or wrong."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, Forbidden, NotFound, TooLarge, Unavailable
from artifacts_server.server.features.judgements.sql import judgements, opinions, verdicts
from artifacts_server.server.features.judgements.sql.judgements import Execution, Judged, Judgement
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.queries import Tell
from artifacts_server.server.features.runs.sql import run_sessions, runs, untagged_runs
from artifacts_server.server.features.runs.sql.run_sessions import MAX_STEPS, Session
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.auth import access, credentials
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.credentials import reading
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, purged_texts, repos
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import name_rules
from artifacts_server.wire.runs import MAX_JUDGES, JudgedSession, JudgeRecord, RunSummary, Verdict

ALL_REPOS = "*"


class Ruling(NamedTuple):
    """A verdict that a caller asks for."""

    verdict: Verdict | None
    note: str | None = None
    judge: str | None = None
    """The name of the automatic judge whose opinion it is."""


class Judging:
    """The giving of verdicts to runs and sessions."""

    def __init__(
        self,
        storage: Storage,
        redactor: Redactor,
        tagging: Tagging,
        count: Callable[[str, Verdict | None], None],
    ) -> None:
        self._storage, self._redactor, self._tagging, self._count = storage, redactor, tagging, count

    async def judge_run(self, address: Address, name: str, ruling: Ruling) -> RunSummary:
        """Judges one run, and returns its summary."""
        catalog = self._storage.catalog

        def find(found: Contents) -> tuple[Repo, Run, Run]:
            listed = history.find(found, name)
            return found.repo, listed, self._tagging.completed(found.tx, [listed])[0]

        repo, listed, run = await content.read(self._storage, lambda tx: address.get(tx, "append"), find)
        if run.details and not listed.details:  # An example's record goes by the run's session.
            await catalog.write_frequent(partial(untagged_runs.tag, completed=[run]))
        ruling = self._redacted(ruling)

        def save(tx: Transaction) -> Run:
            latest = address.confirm(tx, repo, "append")
            if not runs.by_commit(tx, repo.id, run.sha):
                raise NotFound("Run not found: it was removed or rewritten meanwhile")
            actor, execution = credentials.confirmed(tx, address.grant), (repo.id, run.execution_id)
            if ruling.judge:
                _opine(tx, actor, [latest], [execution], ruling)
                return run
            own, of_session = _judge(tx, actor, [latest], {execution: run.sha}, ruling, False)[execution]
            shown = own or of_session
            return run._replace(judgement=shown if shown and shown.verdict else None)

        judged = await catalog.write_frequent(save)
        if not ruling.judge:
            self._count(repo.namespace, ruling.verdict)
        return history.summary(judged)

    async def session_repos(self, grant: Grant, namespace: str, repo: str | None, name: str) -> list[Repo]:
        """Finds the repos whose session a caller means. With no `repo`, only one may have that name."""
        catalog, selection = self._storage.catalog, grant.selection(namespace)
        if repo not in (None, ALL_REPOS):
            found = await Address(grant, namespace, name_rules.check_repo(repo or "", "/repo")).read(catalog)
            selection = Selection(found.namespace, repo_id=found.id)
        if not await self._tagging.catch_up(selection):
            raise Unavailable(
                "the server is still reading the details of some runs, which may be the session's"
            )

        def read(tx: Transaction) -> list[Repo]:
            if not (names := run_sessions.repos_having(tx, selection, name)):
                raise NotFound("Session not found")
            if len(names) > 1 and not repo:
                listed = ", ".join(names[:20]) + (", and more" if len(names) > 20 else "")
                raise Conflict(
                    f"{len(names):,} repos have a session of that name: {listed}. "
                    f"Name one as the repo, or {ALL_REPOS} for all of them",
                    pointer="/repo",
                )
            return sorted(
                repos.by_names(tx, [(namespace, each) for each in names]), key=lambda each: each.name
            )

        return await catalog.read(read)

    async def judge_session(
        self, grant: Grant, namespace: str, repo: str | None, name: str, ruling: Ruling, tell: Tell
    ) -> JudgedSession:
        """Judges all the runs that the session has by now, or none."""
        grant.require_scope("append")
        having, ruling = await self.session_repos(grant, namespace, repo, name), self._redacted(ruling)

        def save(tx: Transaction) -> list[Verdict | None]:
            commits = {
                (each.id, step.execution_id): step.sha
                for each in having
                for step in run_sessions.steps(tx, Session(each.id, name), MAX_STEPS + 1)
            }
            if len(commits) > MAX_STEPS:
                raise TooLarge(
                    f"the session has more than the limit of {MAX_STEPS:,} runs: judge them one by one"
                )
            latest = [access.latest(tx, each) for each in having]
            actor = credentials.confirmed(tx, grant)
            if ruling.judge:
                _opine(tx, actor, latest, [*commits], ruling)
                return [ruling.verdict] * len(commits)
            return [each.verdict for each in _judge(tx, actor, latest, commits, ruling, True).values()]

        judged = await self._storage.catalog.write_frequent(save)
        for each in [] if ruling.judge else having:
            self._count(each.namespace, ruling.verdict)
        if kept := sum(each != ruling.verdict for each in judged):
            tell(f"Steps that keep their own verdict, because it has a note: {kept:,}")
        return JudgedSession(
            session=name, verdict=ruling.verdict, runs=len(judged), repos=[each.name for each in having]
        )

    def _redacted(self, ruling: Ruling) -> Ruling:
        verdict, note, judge = ruling
        name = judge and self._redactor.begin(judge).identifier(judge)
        return Ruling(verdict, self._redactor.text(note) if note else None, name)


@reading
def list_judges(tx: Transaction, grant: Grant, namespace: str) -> list[JudgeRecord]:
    return [
        JudgeRecord(
            name=name,
            judged=record.total(),
            compared=sum(count for (_, plain), count in record.items() if plain),
            agreed=record["right", "right"] + record["wrong", "wrong"],
            passed_wrong=record["right", "wrong"],
            failed_right=record["wrong", "right"],
        )
        for name, record in sorted(opinions.records(tx, grant.selection(namespace)).items())
    ]


def _opine(
    tx: Transaction, actor: Grant, named: Sequence[Repo], executions: Sequence[Execution], ruling: Ruling
) -> None:
    """Saves an automatic judge's verdict on the executions."""
    for repo in named:
        actor.require("append", repo.namespace, repo.name, repo)
    tx.lock(*(repo.id for repo in named))
    given = {str(ruling.judge): Judgement(ruling.verdict, actor.token_id, actor.scope, now_ms(), ruling.note)}
    of_repo = {repo.id: opinions.edited(given, purged_texts.scrub_for(tx, repo)) for repo in named}
    for (repo_id, execution_id), present in opinions.of_executions(tx, executions).items():
        [judge] = of_repo[repo_id]
        if judge not in present and len(present) >= MAX_JUDGES:
            raise TooLarge(f"execution {execution_id} has the limit of {MAX_JUDGES} judges", pointer="/judge")
        if judge in present and present[judge].binds(actor.scope):
            raise Forbidden(
                f"Insufficient permissions: that judge's verdict on execution {execution_id} was given "
                f"with the {present[judge].judged_scope} scope, and the token has {actor.scope}",
                pointer="/judge",
            )
    opinions.save(tx, {each: of_repo[each[0]] for each in executions})


def _judge(
    tx: Transaction,
    actor: Grant,
    named: Sequence[Repo],
    commits: Mapping[Execution, str],
    ruling: Ruling,
    is_of_session: bool,
) -> dict[Execution, Judged]:
    """Judges the executions, and each copy of them that the actor could judge as well."""
    for repo in named:
        actor.require("append", repo.namespace, repo.name, repo)
    copies = {
        (repo_id, execution_id): sha
        for repo in named
        for repo_id, execution_id, sha in verdicts.copies(
            tx, repo, [each for owner, each in commits if owner == repo.id]
        )
    }
    by_id = {repo.id: repo for repo in named} | {
        repo.id: repo
        for repo in repos.by_ids(tx, {repo_id for repo_id, _ in copies})
        if repo.namespace == named[0].namespace and actor.covers(repo.namespace, repo.name, repo.id)
    }
    everywhere = {each: sha for each, sha in {**copies, **commits}.items() if each[0] in by_id}
    before = dict.fromkeys(everywhere, Judged()) | judgements.of_executions(tx, everywhere)
    new = Judgement(ruling.verdict, actor.token_id, actor.scope, now_ms(), ruling.note)
    after = dict(before)
    for execution, old in before.items():
        if not (binding := next((each for each in old if each and each.binds(actor.scope)), None)):
            after[execution] = _replaced(old, new, is_of_session)
        elif execution in commits and (
            binding.verdict != new.verdict or new.note not in (None, binding.note)
        ):
            raise Forbidden(
                f"Insufficient permissions: execution {execution[1]} was judged {binding.verdict} "
                f"with the {binding.judged_scope} scope, and the token has {actor.scope}",
                pointer="/verdict",
            )
    changed = {each: now for each, now in after.items() if _undated(now) != _undated(before[each])}
    save_and_announce(tx, actor, by_id, everywhere, changed)
    return {each: changed.get(each, before[each]) for each in commits}


def _replaced(old: Judged, new: Judgement, is_of_session: bool) -> Judged:
    """Gives an execution's judgements after a new one."""
    # A step's explained verdict outlasts its session's, unless a wrong session would keep a verified example.
    own = old.own
    if is_of_session and own and own.note and (own.verdict, new.verdict) != ("right", "wrong"):
        return Judged(own, new if new.verdict else None)
    if not new.verdict:
        return Judged(new) if old.verdict else old
    return Judged(None, new) if is_of_session else Judged(new)


def _undated(judged: Judged) -> list[Judgement | None]:
    return [each and each._replace(judged_at=0) for each in judged]


def save_and_announce(
    tx: Transaction,
    actor: Grant,
    by_id: Mapping[str, Repo],
    commits: Mapping[Execution, str],
    changed: Mapping[Execution, Judged],
) -> None:
    verdicts.save_without_purged_texts(tx, by_id, changed)
    announcements = [
        judgements.event(actor, by_id[repo_id], commits[repo_id, execution_id], execution_id, judged.verdict)
        for (repo_id, execution_id), judged in changed.items()
    ]
    events.add(tx, announcements)

"""Purging a text, a session or a label from all of a namespace's repos that a token covers.

Each repo is purged on its own, so a request that was cut short is finished by sending it again.
"""

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.finding import TextFinder
from artifacts_server.errors import CredentialInvalid, InvalidInput, NotFound, Refusal
from artifacts_server.server.features.examples.sql import example_scopes
from artifacts_server.server.features.forgetting import plans, purges, reports, staged_spans
from artifacts_server.server.features.forgetting.erasure import Erasure
from artifacts_server.server.features.forgetting.plans import MatchingRuns, Target, Text
from artifacts_server.server.features.forgetting.rewrite import Rewrites
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, namespaces, purged_texts, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.rewrites import (
    Allowed,
    AllowText,
    NamespacePurge,
    PurgedRepo,
    PurgeNamespace,
    Rewrite,
    Unreached,
)

WARNING = (
    "It cannot be undone. Commit ids change in these repos, so their clones must be made again. "
    "No purge reaches clones, backups, exports or what webhooks have received."
)


class Forgetting:
    """The purge of a whole namespace, and the lifting of its ban."""

    def __init__(self, catalog: Catalog, rewrites: Rewrites, erasure: Erasure) -> None:
        self._catalog, self._rewrites, self._erasure = catalog, rewrites, erasure

    async def purge(self, grant: Grant, namespace: str, request: PurgeNamespace) -> NamespacePurge:
        if sum(each is not None for each in (request.text, request.session, request.label)) != 1:
            raise InvalidInput("give exactly one of text, session and label")
        selection, only = await self._catalog.read(
            lambda tx: _selected_repos(tx, grant, namespace, request.repo)
        )
        target: Target = MatchingRuns(request.session, request.label)
        in_spans: Scrubber | MatchingRuns = MatchingRuns(request.session, request.label)
        if request.text:
            in_spans = await in_thread(self._rewrites.scrubber_of, request.text)
            target = Text(in_spans, with_deleted_repos=False)
        try:
            if isinstance(target, Text) and request.confirm:
                await self._ban(grant, selection, target.scrubber)
            traces = await staged_spans.purge(
                self._catalog, grant, namespace, only, in_spans, confirm=request.confirm
            )
            done, refused = await self._purge_each(grant, selection, target, request.confirm)
            erased = request.confirm and await self._erasure.erase_now(selection.namespace)
        finally:  # A caller that leaves must not leave a purged text on the disk.
            self._erasure.wake_job()
        left = {name for each in done.values() for name in each.forks} - {each.name for each in refused}
        elsewhere = sorted(left - {f"{selection.namespace}/{name}" for name in done})
        unreached = [
            *refused,
            *(
                Unreached(name=name, reason="it holds a copy, and is outside this purge")
                for name in elsewhere
            ),
            *(
                Unreached(name=each.upstream, reason=f"it is the upstream of {name}")
                for name, each in done.items()
                if each.upstream
            ),
        ]
        return NamespacePurge(
            applied=request.confirm,
            warning=WARNING,
            repos=[PurgedRepo(repo=name, **dict(each)) for name, each in done.items()],
            unreached=unreached,
            hidden_repos=max((each.hidden_forks for each in done.values()), default=0),
            waiting_traces=traces,
            erased=erased,
        )

    async def _ban(self, grant: Grant, selection: Selection, scrubber: Scrubber) -> None:
        """Bans the text first, so that no write puts it into a repo that the purge has passed."""
        scrubbed_events = await self._catalog.read(
            lambda tx: plans.events_of_deleted_repos(tx, selection, scrubber)
        )

        def save(tx: Transaction) -> None:
            credentials.confirmed(tx, grant)
            assert isinstance(scrubber.finder, TextFinder)
            purged_texts.add(tx, selection, scrubber.finder)
            events.save_texts(tx, scrubbed_events)
            for scope in filter(scrubber.finds, example_scopes.of_namespace(tx, selection.namespace)):
                example_scopes.remove(tx, selection.namespace, scope)
            purges.add_erasure(tx, selection.namespace, now_ms())

        await self._catalog.write(save)

    async def _purge_each(
        self, grant: Grant, selection: Selection, target: Target, confirm: bool
    ) -> tuple[dict[str, Rewrite], list[Unreached]]:
        """Returns the report of each repo that held anything, and the repos that could not be purged."""
        done, refused, seen = {}, [], set()
        # A repo may be forked or renamed meanwhile, so the list is read a second time.
        while waiting := [
            each async for each in reports.every_repo(self._catalog, selection) if each.id not in seen
        ]:
            for repo in waiting:
                seen.add(repo.id)
                try:
                    address = Address(grant, repo.namespace, repo.name)
                    done[repo.name] = await self._rewrites.apply(
                        address, repo, target, confirm, is_one_of_many=True
                    )
                except NotFound:
                    continue
                except CredentialInvalid:
                    raise
                except Refusal as refusal:
                    refused.append(Unreached(name=f"{repo.namespace}/{repo.name}", reason=str(refusal)))
            if not confirm or len(waiting) < len(seen):
                break
        return done, refused

    async def allow(self, grant: Grant, namespace: str, request: AllowText) -> Allowed:
        """Lifts the ban that a purge has put on a text."""
        finder = (await in_thread(self._rewrites.scrubber_of, request.text)).finder
        assert isinstance(finder, TextFinder)

        def save(tx: Transaction) -> bool:
            selection, only = _selected_repos(tx, credentials.confirmed(tx, grant), namespace, request.repo)
            banning = [only] if only else repos.by_ids(tx, purged_texts.repos_with_own(tx, namespace))
            places = [
                Selection(selection.namespace, repo_id=each.id)
                for each in banning
                if grant.covers(each.namespace, each.name, each.id)
            ]
            return sum(purged_texts.remove(tx, each, finder) for each in (selection, *places)) > 0

        return Allowed(was_banned=await self._catalog.write(save))


def _selected_repos(
    tx: Transaction, grant: Grant, name: str, repo: str | None
) -> tuple[Selection, Repo | None]:
    """Gives the repos that a request is about, and the repo itself if it names one."""
    selection = grant.selection(name)
    grant.require_scope("admin")
    grant.require_all_refs("purge")
    if not (namespace := namespaces.get(tx, name)):
        raise NotFound("Namespace not found")
    if repo in (None, "*"):
        return selection._replace(namespace=namespace.name), None
    found = Address(grant, name, name_rules.check_repo(repo or "", "/repo")).get(tx, "admin")
    return Selection(namespace.name, repo_id=found.id), found

"""Creating, listing, changing and deleting repos."""

from collections.abc import Sequence

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, NotFound
from artifacts_server.server.kernel import cursors, names, recording
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth import tokens as minting
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.credentials import SigningKeys, reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, pending_removals, purged_texts, refs, repos, tokens
from artifacts_server.server.kernel.catalog import namespaces as namespace_rows
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Creation, expiry, new_repo
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.git.refs import BRANCHES, name_from_text
from artifacts_server.server.kernel.hooks import Hooks, defined
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page
from artifacts_server.wire.repos import CreateRepo, ListRepos, UpdateRepo
from artifacts_server.wire.tokens import CreateToken


class Lifecycle:
    def __init__(self, catalog: Catalog, commit_point: CommitPoint, keys: SigningKeys) -> None:
        self._catalog, self._commit_point, self._keys = catalog, commit_point, keys

    async def create(self, grant: Grant, namespace: str, request: CreateRepo) -> tuple[Repo, str]:
        head = names.branch_ref(request.default_branch, "/default_branch")
        address = Address(grant, namespace, name_rules.check_repo(request.name))
        planned = new_repo(address, description=request.description, head=head, read_only=request.read_only)
        planned = planned._replace(
            runs_branch=_checked_runs_branch(request.runs_branch), expires_at=expiry(request.ttl)
        )
        token, plaintext = first_token(grant, await self._keys.current(), planned)
        change = Change(Destination(address, None), creation=Creation(planned, token=token))
        [repo] = await self._commit_point.submit(change)
        return repo, plaintext

    async def update(self, address: Address, request: UpdateRepo) -> Repo:
        def save(tx: Transaction) -> Repo:
            grant, repo = credentials.confirmed(tx, address.grant), address.confirm(tx, found, "admin")
            if (changed := _updated(tx, repo, request)) == repo:
                return repo
            if changed._replace(description=repo.description) != repo:
                grant.require_all_refs("change more of a repo than its description")
            if (
                changed.description
                and purged_texts.scrub_for(tx, repo)(changed.description) != changed.description
            ):
                raise Conflict(
                    "the description holds a text that a purge has removed from this repo for good"
                )
            if changed.name != repo.name:
                _rename(tx, grant, self._commit_point.features, repo, changed)
            repos.save_settings(tx, changed)
            changed = self._commit_point.publish(tx, repo, changed._replace(updated_at=now_ms()))
            events.add(tx, [recording.with_state(grant, changed, "updated", previousName=repo.name)])
            return changed

        found = await address.read(self._catalog, "admin")
        # The default branch must not change under a plan that holds the lock, such as a fork's.
        async with self._catalog.locks.hold(found.id):
            return await self._catalog.write(save)


def first_token(grant: Grant, key: SigningKey, repo: Repo) -> minting.Minted:
    return minting.signed(grant, key, repo.namespace, repo, CreateToken(repo=repo.name))


def require_free(tx: Transaction, address: Address) -> None:
    address.require_free(
        address.grant, repos.by_name(tx, address.namespace, name_rules.check_repo(address.name))
    )


@reading
def list_repos(
    tx: Transaction, grant: Grant, namespace: str, query: ListRepos, in_descriptions: bool = False
) -> Page[Repo]:
    selection = grant.selection(namespace)
    ordering = f"{query.sort} {query.direction}"
    after = cursors.position(query.cursor, ordering, str if query.sort == "name" else int)
    rows = repos.page(
        tx,
        selection,
        search=query.search,
        in_descriptions=in_descriptions,
        sort=query.sort,
        descending=query.direction == "desc",
        after=after,
        offset=0 if after else ((query.page or 1) - 1) * query.limit,
        limit=query.limit + 1,
    )
    items, cursor = cursors.cut(
        rows, query.limit, ordering, lambda repo: (getattr(repo, query.sort), repo.id)
    )
    if cursor and not query.page:
        return Page(items, query.limit, cursor)
    return Page(
        items, query.limit, cursor, query.page or 1, repos.count(tx, selection, query.search, in_descriptions)
    )


def _updated(tx: Transaction, repo: Repo, request: UpdateRepo) -> Repo:
    sent = request.model_fields_set
    return repo._replace(
        runs_branch=_checked_runs_branch(request.runs_branch) if "runs_branch" in sent else repo.runs_branch,
        expires_at=expiry(request.ttl) if "ttl" in sent else repo.expires_at,
        protected=(ref_patterns.checked(request.protected or (), "/protected") or None)
        if "protected" in sent
        else repo.protected,
        name=repo.name if request.name is None else request.name,
        description=request.description if "description" in sent else repo.description,
        head=repo.head if request.default_branch is None else _new_head(tx, repo, request.default_branch),
        read_only=repo.read_only if request.read_only is None else request.read_only,
    )


def _checked_runs_branch(branch: str | None) -> str | None:
    if branch is not None:
        names.branch_ref(branch, "/runs_branch")
    return branch


def _new_head(tx: Transaction, repo: Repo, branch: str) -> bytes:
    if refs.get(tx, repo.id, head := BRANCHES + name_from_text(branch)):
        return head
    head = names.branch_ref(branch, "/default_branch")
    if head != repo.head and refs.under(tx, repo.id, BRANCHES, limit=1):
        raise NotFound(f"Branch not found: {branch}", pointer="/default_branch")
    return head


def _rename(tx: Transaction, grant: Grant, features: Sequence[Hooks], repo: Repo, renamed: Repo) -> None:
    name_rules.check_repo(renamed.name)
    if renamed.name.lower() != repo.name.lower():
        require_free(tx, Address(grant, repo.namespace, renamed.name))
    pending_removals.add(tx, repo.id, repo.namespace, repo.name)
    repos.remember_name(tx, repo)
    tokens.bind_waiting(tx, [renamed])
    repos.follow_rename(tx, renamed)
    tokens.follow_rename(tx, renamed)
    for hook in defined(each.renamed for each in features):
        hook(tx, repo, renamed)


@writing
def delete(tx: Transaction, grant: Grant, namespace: str, name: str, features: Sequence[Hooks]) -> Repo:
    repo = Address(grant, namespace, name).get(tx, "admin")
    grant.require_all_refs("delete a repo")
    remove(tx, grant, repo, features)
    return repo


def remove(tx: Transaction, grant: Grant, repo: Repo, features: Sequence[Hooks]) -> None:
    now = now_ms()
    events.add(tx, [recording.with_state(grant, repo, "deleted")])
    for hook in defined(each.deleted for each in reversed(features)):
        hook(tx, grant, repo)
    repos.remove(tx, repo)
    namespace_rows.count_use(tx, {repo.namespace: -1}, {repo.namespace: -repo.total_size}, now)
    tokens.revoke_of_repo(tx, repo, now)
    purged_texts.remove_of_repo(tx, repo)

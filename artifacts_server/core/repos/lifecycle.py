"""Creating, listing, changing and deleting repos."""

from artifacts_server.common.clock import now_ms
from artifacts_server.core import cursors, names
from artifacts_server.core.auth import tokens as minting
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.core.repos import namespaces
from artifacts_server.core.write import commit_point
from artifacts_server.errors import Conflict, NotFound
from artifacts_server.git.refs import BRANCHES, name_from_text
from artifacts_server.storage.catalog import examples, pending_removals, refs, repos, tokens, webhooks
from artifacts_server.storage.catalog import namespaces as namespace_rows
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page
from artifacts_server.wire.repos import CreateRepo, ListRepos, UpdateRepo
from artifacts_server.wire.tokens import CreateToken

DEFAULT_HEAD = b"refs/heads/main"


def add(
    tx: Transaction,
    backend: Backend,
    namespace: str,
    name: str,
    *,
    description: str | None = None,
    head: bytes = DEFAULT_HEAD,
    read_only: bool = False,
    source: str | None = None,
    family: str | None = None,
) -> Repo:
    """The caller has checked the name, and that it is free."""
    now = now_ms()
    repo = Repo(
        id=names.new_id(),
        namespace=namespaces.ensure(tx, namespace).name,
        name=name,
        description=description,
        head=head,
        read_only=read_only,
        source=source,
        created_at=now,
        updated_at=now,
        last_push_at=0,
        version=1,
        size=0,
        new_packs=0,
        family=family,
    )
    repos.add(tx, repo)
    namespace_rows.count_repos(tx, namespace, +1, now)
    tokens.bind_waiting(tx, repo)
    tx.after_commit(lambda: backend.bare.note_change(repo.id))
    return repo


def require_free(tx: Transaction, grant: Grant, namespace: str, name: str) -> None:
    existing = repos.by_name(tx, namespace, name_rules.check_repo(name))
    grant.require("admin", namespace, name, existing)
    if existing:
        raise Conflict(f"repo already exists: {name}")


def first_token(tx: Transaction, grant: Grant, repo: Repo) -> str:
    return minting.mint(tx, grant, repo.namespace, CreateToken(repo=repo.name)).plaintext


def create(
    tx: Transaction, backend: Backend, grant: Grant, namespace: str, request: CreateRepo
) -> tuple[Repo, str]:
    head = names.branch_ref(request.default_branch, "/default_branch")
    require_free(tx, grant, namespace, request.name)
    repo = add(
        tx,
        backend,
        namespace,
        request.name,
        description=request.description,
        head=head,
        read_only=request.read_only,
    )
    recording.record_state(tx, grant, repo, "created")
    return repo, first_token(tx, grant, repo)


def list_repos(tx: Transaction, grant: Grant, namespace: str, query: ListRepos) -> Page[Repo]:
    selection = grant.selection(namespace)
    ordering = f"{query.sort} {query.direction}"
    after = cursors.position(query.cursor, ordering, str if query.sort == "name" else int)
    rows = repos.page(
        tx,
        selection,
        search=query.search,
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
    return Page(items, query.limit, cursor, query.page or 1, repos.count(tx, selection, query.search))


def update(tx: Transaction, backend: Backend, grant: Grant, repo: Repo, request: UpdateRepo) -> Repo:
    changed = repo._replace(
        name=repo.name if request.name is None else request.name,
        description=request.description if "description" in request.model_fields_set else repo.description,
        head=repo.head if request.default_branch is None else _new_head(tx, repo, request.default_branch),
        read_only=repo.read_only if request.read_only is None else request.read_only,
    )
    if changed == repo:
        return repo
    if changed.name != repo.name:
        _rename(tx, backend, grant, repo, changed)
    repos.save_settings(tx, changed)
    changed = commit_point.publish(tx, backend, changed._replace(updated_at=now_ms()))
    recording.record_state(tx, grant, changed, "updated", previousName=repo.name)
    return changed


def _new_head(tx: Transaction, repo: Repo, branch: str) -> bytes:
    if refs.get(tx, repo.id, head := BRANCHES + name_from_text(branch)):
        return head
    head = names.branch_ref(branch, "/default_branch")
    if head != repo.head and refs.under(tx, repo.id, BRANCHES, limit=1):
        raise NotFound(f"Branch not found: {branch}", pointer="/default_branch")
    return head


def _rename(tx: Transaction, backend: Backend, grant: Grant, repo: Repo, renamed: Repo) -> None:
    name_rules.check_repo(renamed.name)
    if renamed.name.lower() != repo.name.lower():
        require_free(tx, grant, repo.namespace, renamed.name)
    pending_removals.add(tx, repo.id, repo.namespace, repo.name)
    repos.remember_name(tx, repo)
    tokens.bind_waiting(tx, renamed)
    tokens.follow_rename(tx, renamed)
    webhooks.follow_rename(tx, renamed)
    tx.after_commit(backend.note_vacated_name)


def delete(tx: Transaction, backend: Backend, grant: Grant, repo: Repo) -> None:
    now = now_ms()
    recording.record_state(tx, grant, repo, "deleted")
    repos.remove(tx, repo)
    namespace_rows.count_repos(tx, repo.namespace, -1, now)
    tokens.revoke_of_repo(tx, repo, now)
    examples.remove_of_repo(tx, repo.id)
    tx.after_commit(backend.note_vacated_name)

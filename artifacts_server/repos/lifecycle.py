"""Creating, listing and deleting repos."""

from artifacts_server.clock import now_ms
from artifacts_server.errors import Conflict
from artifacts_server.repos import cursors, names, namespaces
from artifacts_server.repos import tokens as minting
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.grants import Grant
from artifacts_server.storage.catalog import examples, repos, tokens
from artifacts_server.storage.catalog import namespaces as namespace_rows
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.wire.base import Page
from artifacts_server.wire.repos import CreateRepo, ListRepos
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
        source=None,
        created_at=now,
        updated_at=now,
        last_push_at=0,
        version=1,
        size=0,
        new_packs=0,
    )
    repos.add(tx, repo)
    namespace_rows.count_repos(tx, namespace, +1, now)
    tokens.bind_waiting(tx, repo)
    tx.after_commit(lambda: backend.bare.note_change(repo.id))
    return repo


def require_free(tx: Transaction, grant: Grant, namespace: str, name: str) -> None:
    existing = repos.by_name(tx, namespace, names.check_repo(name))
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
    return repo, first_token(tx, grant, repo)


def listed(tx: Transaction, grant: Grant, namespace: str, query: ListRepos) -> Page[Repo]:
    selection = grant.selection(namespace)
    ordering = f"{query.sort} {query.direction}"
    after = cursors.position(query.cursor, ordering)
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


def delete(tx: Transaction, backend: Backend, repo: Repo) -> None:
    now = now_ms()
    repos.remove(tx, repo)
    namespace_rows.count_repos(tx, repo.namespace, -1, now)
    tokens.revoke_of_repo(tx, repo, now)
    examples.remove_of_repo(tx, repo.id)
    tx.after_commit(backend.note_vacated_name)

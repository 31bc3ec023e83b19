from functools import partial

from artifacts_server.git.refs import BRANCHES, name_to_text
from artifacts_server.repos import lifecycle
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.repos import Repo as RepoRow
from artifacts_server.web.caller import Call
from artifacts_server.web.rest.endpoint import Api, N, R
from artifacts_server.wire.base import Deleted, Page, moment
from artifacts_server.wire.repos import CreateRepo, ListRepos, NewRepo, Repo

api = Api()


def _described(call: Call, row: RepoRow) -> Repo:
    return Repo(
        id=row.id,
        name=row.name,
        description=row.description,
        default_branch=name_to_text(row.head.removeprefix(BRANCHES)),
        created_at=moment(row.created_at),
        updated_at=moment(row.updated_at),
        last_push_at=moment(row.last_push_at) if row.last_push_at else None,
        source=row.source,
        read_only=bool(row.read_only),
        remote=call.remote(row),
    )


@api.route("POST", N + "/repos", 201)
async def create_repo(call: Call, body: CreateRepo) -> NewRepo:
    row, token = await call.catalog.write(
        lambda tx: lifecycle.create(tx, call.backend, call.grant, call.namespace, body)
    )
    return NewRepo(**dict(_described(call, row)), token=token)


@api.route("GET", N + "/repos")
async def list_repos(call: Call, query: ListRepos) -> Page[Repo]:
    page = await call.catalog.read(lambda tx: lifecycle.listed(tx, call.grant, call.namespace, query))
    return page.map(partial(_described, call))


@api.route("GET", R)
async def get_repo(call: Call) -> Repo:
    return _described(call, await call.catalog.read(call.address.get))


@api.route("DELETE", R, 202)
async def delete_repo(call: Call) -> Deleted:
    def delete(tx: Transaction) -> Deleted:
        repo = call.address.get(tx, "admin")
        lifecycle.delete(tx, call.backend, repo)
        return Deleted(id=repo.id)

    return await call.catalog.write(delete)

"""The routes that create, fork, import, change and delete repos."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from aiohttp import web

from artifacts_server.server.features.upstreams import linking
from artifacts_server.server.kernel.catalog.repos import Repo as RepoRow
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.repos import lifecycle
from artifacts_server.server.kernel.web import envelope
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R
from artifacts_server.wire.base import Deleted, Page, from_epoch_ms
from artifacts_server.wire.repos import (
    Collect,
    Collected,
    CreateRepo,
    ForkRepo,
    ImportRepo,
    ListRepos,
    NewFork,
    NewRepo,
    Repo,
    ShallowFork,
    ShallowForked,
    UpdateRepo,
)
from artifacts_server.wire.upstreams import Upstream

api = Api()


def _basic_fields(call: Call, row: RepoRow) -> dict[str, Any]:
    """Returns the fields that every reply about a repo has, even about one that has just been made."""
    return {
        "id": row.id,
        "name": row.name,
        "description": row.description,
        "default_branch": row.default_branch,
        "expires_at": from_epoch_ms(row.expires_at) if row.expires_at else None,
        "remote": call.remote(row),
    }


def _to_wire(call: Call, row: RepoRow, upstream_of: Mapping[str, Upstream]) -> Repo:
    return Repo(
        **_basic_fields(call, row),
        created_at=from_epoch_ms(row.created_at),
        updated_at=from_epoch_ms(row.updated_at),
        last_push_at=from_epoch_ms(row.last_push_at) if row.last_push_at else None,
        source=row.source,
        read_only=bool(row.read_only),
        size=row.total_size,
        lfs_size=row.lfs_size,
        protected=ref_patterns.listed(row.protected),
        upstream=upstream_of.get(row.id),
        runs_branch=row.runs_branch,
    )


@api.route("POST", N + "/repos", 201)
async def create_repo(call: Call, body: CreateRepo) -> NewRepo:
    """Creates a repo with a `write` token that lasts a day, and needs `admin`."""
    row, token = await call.services.lifecycle.create(call.grant, call.namespace, body)
    return NewRepo(**_basic_fields(call, row), token=token)


@api.route("GET", N + "/repos")
async def list_repos(call: Call, query: ListRepos) -> Page[Repo]:
    """Lists the repos that the token covers."""
    page = await lifecycle.list_repos(call.catalog, call.grant, call.namespace, query)
    return page.map(partial(_to_wire, call, upstream_of=await linking.shown(call.catalog, page.items)))


@api.route("GET", R)
async def get_repo(call: Call) -> Repo:
    """Gives a repo. Its `size` includes LFS objects, and packs that it shares with forks."""
    row = await call.address.read(call.catalog)
    return _to_wire(call, row, await linking.shown(call.catalog, [row]))


@api.route("PATCH", R)
async def update_repo(call: Call, body: UpdateRepo) -> Repo:
    """Changes a repo, and needs `admin`, for a rename on both names."""
    row = await call.services.lifecycle.update(call.address, body)
    return _to_wire(call, row, await linking.shown(call.catalog, [row]))


@api.route("POST", R + "/fork", 201)
async def fork_repo(call: Call, body: ForkRepo) -> NewFork:
    """Forks this repo and replies as for a new one, and needs `admin` on the new name."""
    row, token, objects = await call.services.forks.fork(call.address, body)
    if body.default_branch_only and row.runs_ref != row.head:
        call.tell("The fork has only the default branch, and so not the runs on the parent's `runs_branch`")
    return NewFork(**_basic_fields(call, row), token=token, objects=objects)


@api.route("POST", R + "/shallow-fork", 201, gives=ShallowForked)
async def shallow_fork(call: Call, body: ShallowFork) -> web.Response:
    """Fills this empty repo with one commit of another, and needs `append`. A repeat gives 200."""
    done, is_repeat = await call.services.shallow_forks.fill(call.address, body)
    return envelope.success(done, 200 if is_repeat else 201, call.messages)


@api.route("POST", R + "/import", 201)
async def import_repo(call: Call, body: ImportRepo) -> NewRepo:
    """Creates this repo from a remote, and needs `admin`."""
    row, token = await call.services.imports.import_repo(call.address, body, call.tell)
    return NewRepo(**_basic_fields(call, row), token=token)


@api.route("POST", R + "/gc")
async def collect_garbage(call: Call, body: Collect) -> Collected:
    """Collects garbage now, and needs `admin`."""
    return await call.services.housekeeping.collection.on_demand(call.address, body.grace_seconds)


@api.route("DELETE", R, 202)
async def delete_repo(call: Call) -> Deleted:
    """Deletes a repo, and needs `admin`."""
    return Deleted(id=(await lifecycle.delete(call.catalog, *call.address, call.services.features)).id)

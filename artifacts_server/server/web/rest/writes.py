"""The routes that commit files and change refs."""

from artifacts_server.errors import at_fault
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web import inputs
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R
from artifacts_server.server.kernel.write import file_edits, named_refs
from artifacts_server.server.kernel.write.commits import Planned
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.base import Page
from artifacts_server.wire.commits import CreateCommit, CreateCommits, RepoCommit
from artifacts_server.wire.content import Commit, CreateRef, DeleteRef, ListRefs, MoveRef, Ref

api = Api()


@api.route("POST", R + "/commits", 201, takes=CreateCommit)
async def create_commit(call: Call) -> Commit:
    """Commits changes, all or none, and needs `append`."""
    settings = call.settings

    def check(body: bytes) -> Planned:
        request = inputs.body_of(call, CreateCommit, inputs.parsed(body, inputs.MAX_BODY_DEPTH))
        return Planned(destination, request, file_edits.checked(request.changes, settings))

    destination = await call.services.destinations.authorise(call.address)
    plan = await inputs.large_body(call, settings.max_commit_bytes, "the commit", "MAX_COMMIT_BYTES", check)
    [commit] = await call.services.commits.commit_files([plan])
    return commit


@api.route("POST", N + "/commits", 201, takes=CreateCommits)
async def create_commits(call: Call) -> list[Commit]:
    """Commits to several repos, all or none, and needs `append`."""
    settings = call.settings

    def check(body: bytes) -> list[tuple[str, RepoCommit, list[Edit]]]:
        checked = []
        request = inputs.body_of(call, CreateCommits, inputs.parsed(body, inputs.MAX_BODY_DEPTH))
        for number, each in enumerate(request.commits):
            with at_fault(pointer := f"/commits/{number}", each.repo):
                checked.append((pointer, each, file_edits.checked(each.changes, settings)))
        return checked

    call.grant.require_namespace(call.namespace)
    call.grant.require_scope("append")
    plans = []
    for pointer, each, edits in await inputs.large_body(
        call, settings.max_commit_bytes, "the commit", "MAX_COMMIT_BYTES", check
    ):
        with at_fault(pointer, each.repo):
            destination = await call.services.destinations.authorise(call.address_of(each.repo, "/repo"))
        plans.append(Planned(destination, each, edits, pointer))
    return await call.services.commits.commit_files(plans)


async def _change(call: Call, name: str, target: str | None, expected: str | None) -> Ref:
    full_name = named_refs.full_name(name, "/name")
    return await named_refs.change(
        call.storage, call.services.ref_changes, call.address, full_name, target, expected
    )


@api.route("GET", R + "/refs")
async def list_refs(call: Call, query: ListRefs) -> Page[Ref]:
    """Lists refs by name."""
    return await content.read(
        call.storage, call.address.get, lambda found: named_refs.list_refs(found, query)
    )


@api.route("POST", R + "/refs", 201)
async def create_ref(call: Call, body: CreateRef) -> Ref:
    """Creates a ref, with the rights that a push would need. One that exists gets 409."""
    return await _change(call, body.name, body.target, ZERO_ID)


@api.route("PATCH", R + "/refs/{name:.+}")
async def move_ref(call: Call, body: MoveRef) -> Ref:
    """Moves a ref, with the rights that a push would need. One that is not at `expected` gets 409."""
    return await _change(call, call.request.match_info["name"], body.target, body.expected)


@api.route("DELETE", R + "/refs/{name:.+}")
async def delete_ref(call: Call, query: DeleteRef) -> Ref:
    """Deletes a ref, and needs `write`."""
    return await _change(call, call.request.match_info["name"], None, query.expected)

from artifacts_server.errors import at_fault
from artifacts_server.server.kernel.web import inputs
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R
from artifacts_server.server.kernel.write import file_edits
from artifacts_server.server.kernel.write.commits import Planned
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.commits import CreateCommit, CreateCommits, RepoCommit
from artifacts_server.wire.content import Commit

api = Api()


@api.route("POST", R + "/commits", 201, takes=CreateCommit)
async def create_commit(call: Call) -> Commit:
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

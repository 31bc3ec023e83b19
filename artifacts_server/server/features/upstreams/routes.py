"""The routes that set a repo's upstream and sync with it."""

from artifacts_server.server.features.upstreams.linking import Upstreams
from artifacts_server.server.features.upstreams.sync_schedule import SyncSchedule
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.wire.upstreams import RunSync, SetUpstream, Sync, Upstream

api = Api()


@api.route("PUT", R + "/upstream")
async def set_upstream(call: Call, body: SetUpstream) -> Upstream:
    """Replaces the upstream whole, and needs `admin`."""
    return await call.services[Upstreams].set(call.address, body)


@api.route("GET", R + "/upstream")
async def get_upstream(call: Call) -> Upstream:
    """Gives the upstream without its credentials, and needs `admin`."""
    return await call.services[Upstreams].get(call.address)


@api.route("DELETE", R + "/upstream")
async def delete_upstream(call: Call) -> None:
    """Deletes the upstream, and needs `admin`."""
    await call.services[Upstreams].delete(call.address)


@api.route("POST", R + "/sync", large=True)
async def sync(call: Call, body: RunSync) -> Sync:
    """Syncs with the upstream now, and needs `admin`."""
    done = await call.services[SyncSchedule].now(call.address, body)
    if not done.refs:
        call.tell(f"Nothing to {done.direction}: no ref on the sending side is among the upstream's `refs`")
    if done.lfs_objects_missing:
        call.tell(f"The sending side lacks the files of {done.lfs_objects_missing:,} LFS pointers")
    return done

"""One caller cannot take all of anything. `make bench-fairness` measures how fast the others stay."""

import asyncio
import random
from contextlib import ExitStack

import pytest

from artifacts_server.common.fairness import CALLER, Caller, FairQueue, Shares, Slots
from artifacts_server.errors import Unavailable
from tests.server.web.test_operations import opened
from tests.support.protocol import ZERO, oid, one_commit, pack, packet, push, push_objects
from tests.support.server import Namespace, message, wait_until


def test_namespaces_take_turns_and_so_do_their_tokens():
    queue = FairQueue()
    for name in ("a1", "a1", "a1", "a2", "b1", "b1"):
        queue.add(Caller(*name), name)
    assert [queue.pop()[1] for _ in range(6)] == ["a1", "b1", "a2", "b1", "a1", "a1"]


@pytest.mark.parametrize("total", [4, 32, 4096])
def test_greedy_callers_leave_room(total):
    shares = Shares(total)

    def take_all(caller):
        taken = 0
        while shares.fits(caller):
            shares.add(caller, 1)
            taken += 1
        return taken

    first, *others = (take_all(Caller("loud", str(number))) for number in range(total))
    assert 0 < first <= total / 2 and others[0] and first + sum(others) <= total * 3 / 4
    assert take_all(Caller("quiet", "token"))


def test_no_slot_is_lost_to_callers_that_leave_or_time_out():
    async def use(slots, chance, held):
        CALLER.set(Caller(chance.choice("ab"), chance.choice("xy"), chance.choice([None, 0.002])))
        async with slots.slot():
            held.append(1)
            try:
                assert len(held) <= 4
                await asyncio.sleep(chance.random() / 500)
            finally:
                held.pop()

    async def run():
        slots, chance, held = Slots(4, 1000, "things"), random.Random(0), []
        tasks = [asyncio.create_task(use(slots, chance, held)) for _ in range(300)]
        for task in chance.sample(tasks, 100):
            await asyncio.sleep(chance.choice([0, 0.001]))
            task.cancel()
        kinds = {type(each) for each in await asyncio.gather(*tasks, return_exceptions=True)}
        assert kinds == {type(None), asyncio.CancelledError, Unavailable}
        assert [bool(slots.take_now()) for _ in range(5)] == [True] * 4 + [False]

    asyncio.run(run())


def test_one_token_cannot_take_every_request(new_server):
    server = new_server(max_requests=64)
    loud, quiet = Namespace(server, "loud").create(), Namespace(server, "quiet").create()
    other_token = loud.mint()
    with ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(opened(server, "POST", "/v1/namespaces/loud/repos/agent/runs", b"{", 9999))
        wait_until(lambda: server.metrics()["artifacts_requests_in_flight"] == 32)
        assert "ARTIFACTS_MAX_REQUESTS" in message(loud.get()) and loud.get().headers["retry-after"]
        loud.record(token=other_token)
        quiet.record()


def test_clients_that_do_not_read_hold_no_git_process(new_server, git):
    server = new_server(git_processes=2, clone_cache_bytes=0)
    repo, objects = Namespace(server).create(), one_commit(random.Random(0).randbytes(20 << 20))
    push_objects(repo, objects)
    want = packet(f"want {oid(objects[0])} side-band-64k\n".encode()) + b"0000" + packet(b"done\n")
    with ExitStack() as stack:
        slow = [
            stack.enter_context(opened(server, "POST", "/git/demo/agent.git/git-upload-pack", want))
            for _ in range(4)
        ]
        replies = [each.getresponse() for each in slow]
        wait_until(lambda: not server.children())
        copy = git.clone(repo, "--depth=1")
        copy("tag", "-a", "v1", "-m", "release")
        copy("push", "--tags")
        repo.record()
        assert len(replies[0].read()) > 20 << 20


def test_unread_replies_are_bounded_and_every_wait_ends(new_server):
    server = new_server(wait_seconds=2)
    repo, quiet = Namespace(server).create(), Namespace(server, "quiet").create()
    for each in (repo, quiet):
        each.record(result="x" * (12 << 20))
    with server.peak_memory() as growth, ExitStack() as stack:
        path = "/v1/namespaces/demo/repos/agent/runs/HEAD"
        asked = [stack.enter_context(opened(server, "GET", path, b"")) for _ in range(60)]
        replies = [each.getresponse() for each in asked]
        assert {each.status for each in replies} == {200, 503}
        assert all(each.headers["retry-after"] for each in replies if each.status == 503)
        assert len(quiet.get("/runs/HEAD").content) > 12 << 20
        assert growth() < 300 << 20


def test_a_push_of_many_refs_lands_whole_in_parts(repo, git):
    objects = one_commit(b"x")
    names = [f"refs/heads/b{number}" for number in range(700)]
    report = push(
        repo, [(ZERO, oid(objects[0]), name) for name in names], pack(objects), repo.mint(writes_per_minute=1)
    )
    assert sorted(report[1:]) == sorted(f"ok {name}" for name in names)
    assert git.refs(repo) == dict.fromkeys(names, oid(objects[0]))
    assert git("ls-remote", repo.remote(), "refs/heads/b69").count("\n") == 0
    git.verified_clone(repo)


@pytest.mark.one_machine
def test_forks_of_small_commits_share_their_disk(new_server):
    server, chance = new_server(), random.Random(0)
    repo = Namespace(server).create()
    for _ in range(40):
        repo.record(result=chance.randbytes(50_000).hex())
    forks = [repo.fork(f"fork{number}") for number in range(5)]
    wait_until(lambda: all(each.bare.exists() for each in forks))
    server.stop()
    sizes = {path.stat().st_ino: path.stat().st_size for each in forks for path in each.bare.rglob("*")}
    assert 2_000_000 < sum(sizes.values()) < 4_000_000

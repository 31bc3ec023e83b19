"""Frequent writes overlap, and every promise of a cluster still holds."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from artifacts_server.errors import CredentialInvalid, Forbidden, NotFound, OverLimit, TooLarge
from artifacts_server.server import wiring
from artifacts_server.server.features.runs.tips import Tips
from artifacts_server.server.kernel.auth import tokens
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant
from artifacts_server.server.kernel.change import Outdated, RefsRefused
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.cluster.optimistic import OptimisticTransaction
from artifacts_server.wire.tokens import CreateToken
from tests.server.kernel.write.test_commit_point import planned, to
from tests.support import traces
from tests.support.load import Load
from tests.support.protocol import one_commit, push_objects
from tests.support.relay import Relay
from tests.support.server import Namespace, result, wait_until

pytestmark = pytest.mark.deployment


def deadlocks(services, cluster):
    sql = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    return services.postgres.sql(sql, cluster["ARTIFACTS_DATABASE_URL"])[0][0]


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_every_promise_holds_with_nodes_killed_and_frozen(nodes, services, cluster, git):
    a, b, c = fleet = nodes(compact_after_packs=10)
    with Load(fleet) as load:
        load.progress()
        for _ in range(2):
            with frozen(c.server):
                load.progress(servers=[a.server, b.server], seconds=20)
            load.progress(5)
        b.server.kill()
        load.progress(servers=[a.server, c.server])
        result(a.repo("r0").request("POST", "/fork", json={"name": "fork"}))
        b.server.start()
        load.progress()
    assert not load.missed and len(load.followed) == len({*load.followed})
    load.assert_kept(c.server, git)
    assert not deadlocks(services, cluster)
    assert "Repos sound: 13" in a.server.cli("check", **cluster).stdout


@pytest.mark.parametrize("has_tail_lock", [True, False])
def test_a_follower_misses_no_event_thanks_to_the_tail_lock(nodes, services, cluster, has_tail_lock):
    fleet, url = nodes(), cluster["ARTIFACTS_DATABASE_URL"]
    # Some writers now linger between numbering their events and committing them.
    services.postgres.sql(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_sleep(CASE WHEN random() < 0.2 THEN 0.15 ELSE 0 END); RETURN NULL; END';"
        "CREATE TRIGGER linger AFTER INSERT ON events EXECUTE FUNCTION linger()",
        url,
    )
    if not has_tail_lock:
        services.postgres.sql(
            "CREATE OR REPLACE FUNCTION take_tail_lock() RETURNS VOID LANGUAGE sql AS ''", url
        )
    with Load(fleet, clients=2, repos=50) as load:
        load.progress(40)
    assert bool(load.missed) != has_tail_lock


def test_frequent_writes_never_take_the_catalogs_lock(nodes, cluster, git):
    """Somebody else shares that lock throughout, so a write that needed it alone would wait for ever."""
    [node] = nodes(1, compact_after_packs=3, trace_settle_seconds=0.2)
    repo = node.create()
    with psycopg.connect(cluster["ARTIFACTS_DATABASE_URL"]) as other:
        other.execute("SELECT pg_advisory_xact_lock_shared(8418, 0)")
        token = node.mint("new", create=True, examples=["s"])
        example = {"scope": "s", "task": "t", "question": "Zebras?"}
        taught = result(node.repo("new").post_run(token, example=example), 201)
        repo.record(id="e", session="s", trailers={"Codemode-Examples": f"new@{taught['sha']}"})
        repo.record(id="e", status="rolled_back")
        result(repo.request("PUT", "/runs/e/verdict", json={"verdict": "right"}))
        result(node.request("PUT", "/sessions/s/verdict", json={"verdict": "wrong"}))
        result(node.request("PATCH", f"/examples/{taught['example_id']}", json={"ok": False}))
        result(
            node.request(
                "POST", "/examples", json=example | {"repo": "new", "sha": taught["sha"], "task": "u"}
            )
        )
        assert push_objects(repo, one_commit(b"x"), ref="refs/heads/pushed")[1].startswith("ok")
        repo.put_lfs("a.bin", b"large", branch="work")
        result(repo.merge("work"), 201)
        node.create("created")
        traces.accepted(traces.send(node, traces.shopping().spans))
        traces.runs(node, 2, "agent-shopper")
        git.clone(repo)
        wait_until(lambda: result(node.get("/events", type="cloned")))
        wait_until(lambda: other.execute("SELECT count(*) FROM packs WHERE file IS NOT NULL").fetchone()[0])


def test_writers_to_different_repos_overlap(nodes, cluster):
    a, b = nodes(2)
    stuck, free = a.create("stuck"), b.create("free")
    with psycopg.connect(cluster["ARTIFACTS_DATABASE_URL"]) as other, ThreadPoolExecutor() as pool:
        other.execute("SELECT FROM repos WHERE name = 'stuck' FOR UPDATE")
        waiting = pool.submit(stuck.record)
        wait_until(lambda: other.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
        free.record()
        assert not waiting.done()
        other.rollback()
        waiting.result()


@pytest.mark.parametrize("kind", ["run", "push"])
def test_a_node_that_is_frozen_in_the_middle_of_a_write_holds_no_lock(
    nodes, services, cluster, new_server, kind
):
    """It is frozen at each of the write's messages to the database in turn."""
    [other], waiting = nodes(1), []

    def freeze_at(block):
        if waiting and waiting[0] in block:
            waiting.clear()
            node.server.process.send_signal(signal.SIGSTOP)

    with closing(Relay(services.postgres.port, freeze_at)) as relay, ThreadPoolExecutor() as pool:
        relayed = {"ARTIFACTS_DATABASE_URL": relay.between(cluster["ARTIFACTS_DATABASE_URL"])}
        node = Namespace(new_server(True, cluster | relayed))
        for number, sign in enumerate([b"refs/heads/b1", b"apply_write"], 1):
            repo = node.repo()
            repo.record()
            waiting.append(sign)
            branch = f"b{number}"
            if kind == "run":
                writing = pool.submit(repo.record, branch=branch)
            else:
                writing = pool.submit(push_objects, repo, one_commit(b"x"), ref=f"refs/heads/{branch}")
            wait_until(lambda: not waiting)
            try:
                held = "SELECT count(*) FROM pg_locks WHERE objsubid = 2 AND objid != 1"
                here = "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
                other.repo().record()
                result(other.repo().request("PATCH", json={"description": branch}))
                assert services.postgres.sql(f"{held} {here}", cluster["ARTIFACTS_DATABASE_URL"]) == [(0,)]
                assert not writing.done()
            finally:
                node.server.process.send_signal(signal.SIGCONT)
            assert writing.result()
        node.server.stop()


@pytest.fixture
def parts(tmp_path, monkeypatch, cluster):
    for name, value in cluster.items():
        monkeypatch.setenv(name, value)
    with ExitStack() as opened:
        yield wiring.build(Settings(data=tmp_path / "data", max_repo_bytes=50_000), opened)


RACES = {
    "the ref moves": (lambda repo: repo.record(), RefsRefused),
    "a ref gets in the way": (
        lambda repo: repo.request("POST", "/refs", json={"name": "new/x"}),
        RefsRefused,
    ),
    "the run is recorded": (lambda repo: repo.record(id="raced", branch="other"), Outdated),
    "the repo is deleted": (lambda repo: repo.request("DELETE"), NotFound),
    "the repo fills up": (lambda repo: repo.request("POST", "/lfs", content=bytes(50_000)), TooLarge),
    "it becomes read-only": (lambda repo: repo.request("PATCH", json={"read_only": True}), Forbidden),
    "the ref is protected": (lambda repo: repo.request("PATCH", json={"protected": ["*"]}), RefsRefused),
    "a quota is set": (
        lambda repo: repo.namespace.request("PUT", "/limits", json={"max_bytes": 1}),
        OverLimit,
    ),
    "the token is revoked": (
        lambda repo: repo.namespace.request(
            "DELETE", f"/tokens/{result(repo.namespace.get('/tokens'))[0]['id']}"
        ),
        CredentialInvalid,
    ),
}


@pytest.mark.parametrize("race", RACES)
def test_what_changes_between_judging_and_saving_is_seen(nodes, parts, monkeypatch, race):
    """The write beside it in the batch lands all the same."""
    [node], (interfere, refusal), apply = nodes(1), RACES[race], OptimisticTransaction.apply
    point, raced = parts.commit_point, []

    def after_the_race(tx):
        if not raced:
            raced.append(interfere(node.repo()))
        return apply(tx)

    async def run():
        key, request = await parts.keys.current(), CreateToken(repo="*")
        grant = Grant.from_token(
            (await tokens.mint(parts.storage.catalog, ADMIN, key, "demo", request)).token
        )
        first, tip = planned(parts, to("agent"), Tips())
        [repo] = await point.submit(first)
        change = planned(parts, to("agent", repo, grant), tip, id="raced")[0]
        change = change._replace(
            updates=[*change.updates, RefUpdate(b"refs/heads/new", ZERO_ID, change.updates[0].new)]
        )
        beside = planned(parts, Destination(Address(ADMIN, "other", "agent"), None), Tips())[0]
        monkeypatch.setattr(OptimisticTransaction, "apply", after_the_race)
        return await asyncio.gather(point.submit(change), point.submit(beside), return_exceptions=True)

    lost, [landed] = asyncio.run(run())
    assert isinstance(lost, refusal) and landed.namespace == "other"
    assert len(result(Namespace(node.server, "other").get("/runs"))) == 1
    node.server.cli("check", **node.server.environment)


def test_nodes_that_race_for_a_name_make_one_repo(nodes):
    fleet = nodes()
    with ThreadPoolExecutor(6) as pool:
        for number in range(10):
            minting = pool.submit(fleet[0].mint, f"new{number}", create=True)
            names = [f"new{number}", f"NEW{number}", f"New{number}"]
            shas = [*pool.map(lambda node, name: node.repo(name).record(), fleet, names)]
            assert minting.result() and len(result(fleet[0].repo(names[0]).get("/runs"))) == len(shas)
            assert len(result(fleet[1].repo(names[0]).get("/tokens"))) == 1
    assert result(fleet[0].get())["repo_count"] == 10

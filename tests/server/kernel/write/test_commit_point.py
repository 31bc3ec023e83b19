"""Writes that land together: each as if alone, and in as many statements as one."""

import asyncio
import random
import sqlite3
from contextlib import ExitStack, closing

import pytest

from artifacts_server.errors import Conflict, CredentialInvalid
from artifacts_server.server import wiring
from artifacts_server.server.features.runs import planning, rendering
from artifacts_server.server.features.runs.ingest import Ingest
from artifacts_server.server.features.runs.planning import Request
from artifacts_server.server.features.runs.sql import carried_runs, runs
from artifacts_server.server.features.runs.tips import Tips
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import ADMIN
from artifacts_server.server.kernel.catalog import refs, repos
from artifacts_server.server.kernel.catalog.tokens import Limit
from artifacts_server.server.kernel.change import Change, Outdated, RefsRefused
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.packs import SMALL_PACK_BYTES, SmallPack
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.cluster.sessions import Session
from artifacts_server.wire.runs import RunRecord
from tests.support import protocol
from tests.support.server import Namespace, result

MAIN = b"refs/heads/main"


@pytest.fixture
def parts(tmp_path, monkeypatch, new_storage):
    for name, value in new_storage().items():
        monkeypatch.setenv(name, value)
    with ExitStack() as opened:
        yield wiring.build(Settings(data=tmp_path / "data"), opened)


def rendered(parts, **fields):
    record = RunRecord.model_validate({"code": "1", "status": "completed", "updatedAt": 5e12, **fields})
    return rendering.render(record, parts.settings, parts.redactor)


def to(name, repo=None, grant=ADMIN):
    return Destination(Address(grant, "demo", name), repo)


def planned(parts, destination, tip, **fields):
    """The change that records a run, and the tip after it."""
    plan = planning.plan(Request(destination, [rendered(parts, **fields)], False), tip, None)
    update = RefUpdate(MAIN, tip.tip_at(MAIN).commit, plan.moved[MAIN])
    change = Change(
        destination, [update], [MAIN], [SmallPack.from_objects(plan.objects)], [*plan.runs, *plan.examples]
    )
    return change._replace(yields=True), plan.after


def land(parts, *writes):
    return parts.storage.catalog.write(lambda tx: parts.commit_point.land(tx, writes))


def count_cost(catalog, monkeypatch):
    """SQLite's statements, or the round trips to PostgreSQL."""
    costs = []
    if not catalog.is_shared:
        catalog._writing.set_trace_callback(costs.append)
    for name in ("send_all", "send_alone"):
        send = getattr(Session, name)
        monkeypatch.setattr(Session, name, lambda *given, send=send: costs.append(given) or send(*given))
    return costs


def test_a_batch_costs_as_much_whatever_its_size(parts, monkeypatch):
    statements = count_cost(parts.storage.catalog, monkeypatch)

    async def counted(changes):
        statements.clear()
        outcomes = await asyncio.gather(*map(parts.commit_point.submit, changes))
        return [repo for [repo] in outcomes], len(statements)

    async def counts(size):
        names = [f"agent-{size}-{number}" for number in range(size)]
        firsts = [planned(parts, to(name), Tips()) for name in names]
        made, for_first_runs = await counted([change for change, _ in firsts])
        seconds = [
            planned(parts, to(repo.name, repo), tip) for repo, (_, tip) in zip(made, firsts, strict=True)
        ]
        _, for_further_runs = await counted([change for change, _ in seconds])
        with_everything = [
            planned(
                *(parts, to(repo.name, repo), tip),
                status="rolled_back",
                session="s",
                labels={"number": number},
                example={
                    "scope": "s",
                    "task": "t",
                    "question": "Why " + "x" * size + "y" * number,
                    "ok": False,
                },
                trailers={"Codemode-Examples": f"{repo.name}@{tip.tip_at(MAIN).commit}"},
            )[0]
            for number, (repo, (_, tip)) in enumerate(zip(made, seconds, strict=True))
        ]
        return for_first_runs, for_further_runs, (await counted(with_everything))[1]

    async def run():
        await counts(2)  # A namespace's first write also reads what was purged there.
        return {await counts(size) for size in (1, 7, 200)}

    assert asyncio.run(run()) == {(2, 2, 2) if parts.storage.catalog.is_shared else (12, 13, 23)}


def test_each_write_of_a_batch_is_judged_after_the_ones_before_it(parts):
    revoked = ADMIN._replace(token_id="gone", namespace="demo")
    first, tip = planned(parts, to("a"), Tips(), id="one")
    chained, later = planned(parts, to("A"), tip, id="two")
    nested = Change(to("a"), [RefUpdate(MAIN + b"/x", ZERO_ID, tip.tip_at(MAIN).commit)])
    writes = {
        "first": [first],
        "raced": [planned(parts, to("a"), Tips(), id="other")[0]],
        "chained": [chained],
        "repeated": [planned(parts, to("a"), later, id="one")[0]],
        "revoked": [planned(parts, to("b", grant=revoked), Tips())[0]],
        "half good": [planned(parts, to("c"), Tips())[0], nested],
        "last": [planned(parts, to("d"), Tips())[0]],
    }

    def stored(tx):
        found = [repos.by_id(tx, each) for each in repos.ids(tx)]
        return {repo.name: (len(runs.commits(tx, repo.id)), len(refs.under(tx, repo.id))) for repo in found}

    async def run():
        return await land(parts, *writes.values()), await parts.storage.catalog.read(stored)

    outcomes, state = asyncio.run(run())
    assert [*map(type, outcomes)] == [list, RefsRefused, list, Outdated, CredentialInvalid, RefsRefused, list]
    assert state == {"a": (2, 1), "d": (1, 1)}


def test_a_write_that_the_database_refuses_fails_no_other(parts):
    good, bad = (planned(parts, to(name), Tips())[0] for name in "ab")
    bad = bad._replace(entries=[bad.entries[0]._replace(intent=None)])

    async def run():
        return await asyncio.gather(*map(parts.commit_point.submit, (bad, good)), return_exceptions=True)

    failure, [repo] = asyncio.run(run())
    assert "null" in str(failure).lower() and repo.name == "a"


@pytest.mark.parametrize("seed", range(5))
def test_requests_that_arrive_together_end_as_if_they_had_come_in_some_order(parts, seed):
    """Few ids and few repos, so that most requests are retries, clashes or partly both."""
    chance = random.Random(seed)

    def request():
        ids = [chance.randrange(12) for _ in range(chance.choice([1, 1, 1, 3]))]
        sent = [rendered(parts, id=str(each), code=str(chance.random() < 0.9)) for each in ids]
        return chance.choice("ab"), sent

    async def send(name, sent):
        await asyncio.sleep(chance.choice([0, 0, 0.002, 0.01]))
        destination = await parts.destinations.authorise(to(name).address, has_body=chance.random() < 0.5)
        return await parts[Ingest].record(destination, sent, True)

    def stored(tx):
        found = [repos.by_id(tx, each) for each in repos.ids(tx)]
        return {
            (repo.name, row.execution_id): row for repo in found for row in carried_runs.of_repo(tx, repo.id)
        }

    async def run():
        outcomes = await asyncio.gather(*(send(*each) for each in requests), return_exceptions=True)
        return outcomes, await parts.storage.catalog.read(stored)

    requests = [request() for _ in range(80)]
    outcomes, rows = asyncio.run(run())
    new = []
    for (name, sent), outcome in zip(requests, outcomes, strict=True):
        kept = [rows.get((name, run.facts.execution_id)) for run in sent]
        if all(row and row.digest == run.facts.digest for row, run in zip(kept, sent, strict=True)):
            assert [each.sha for each in outcome] == [row.sha for row in kept]
            new += [(name, each.sha) for each in outcome if each.is_new]
        else:
            assert type(outcome) is Conflict and "other content" in str(outcome)
    assert sorted(new) == sorted((name, row.sha) for (name, _), row in rows.items())


@pytest.mark.one_machine
def test_no_pack_over_the_small_limit_goes_into_the_catalog(new_server, git):
    repo = Namespace(new_server()).create()
    blob, chance = protocol.blob(b"x"), random.Random(0)
    names = sorted(chance.randbytes(20).hex().encode() for _ in range(10_000))
    root = protocol.tree(*((b"100644", name, blob) for name in names))
    objects = [protocol.commit(root), root, blob]
    body = protocol.push_body(
        [(protocol.ZERO, protocol.oid(objects[0]), "refs/heads/main")], protocol.pack(objects)
    )
    assert b"ok refs/heads/main" in repo.server.api.post(f"{repo.url}/git-receive-pack", content=body).content
    repo.record()
    batch = [{"code": str(number), "status": "completed"} for number in range(20)]
    result(repo.request("POST", "/runs/batch", json={"runs": batch}), 201)
    # Each part of these is small. Only the whole is not.
    other = repo.namespace.repo("narrow")
    batch = [{"code": "1", "status": "completed", "intent": chance.randbytes(400).hex()} for _ in range(400)]
    result(other.request("POST", "/runs/batch", json={"runs": batch}), 201)
    work = git.clone(other)
    for margin in range(360, 560, 40):
        work.commit({"noise": chance.randbytes(SMALL_PACK_BYTES - margin)})
        work("push")
    with closing(sqlite3.connect(repo.server.data / ".state/catalog.sqlite")) as catalog:
        assert (
            catalog.execute("SELECT size FROM packs WHERE length(data) > ?", [SMALL_PACK_BYTES]).fetchall()
            == []
        )
    assert len(git.verified_clone(repo)("ls-tree", "--name-only", "main").split()) == 10_003


def test_a_batch_of_retries_is_not_refused_for_the_room_that_new_runs_would_take(parts, monkeypatch):
    monkeypatch.setattr(planning, "MAX_TREE_BYTES_PER_REQUEST", -1)
    sent = [rendered(parts, id=name) for name in "ab"]

    async def run():
        firsts = [each for run in sent for each in await parts[Ingest].record(to("a"), [run], False)]
        return firsts, await parts[Ingest].record(to("a"), sent, True)

    firsts, again = asyncio.run(run())
    assert again == [each._replace(is_new=False) for each in firsts]


def test_a_late_example_is_not_given_to_a_run_that_has_gone_since_its_plan(parts, monkeypatch):
    fields = {"id": "pushed", "example": {"scope": "s", "task": "t", "question": "q"}}
    first, tip = planned(parts, to("a"), Tips(), id="pushed")
    pushed = first._replace(entries=[first.entries[0]._replace(digest=None)])
    land_planned = parts[Ingest]._land

    async def run():
        [[repo]] = await land(parts, [pushed])

        async def after_a_force_push(plans, **options):
            if plans and plans[0].offers:
                await land(
                    parts,
                    [
                        Change(
                            to("a", repo),
                            [RefUpdate(MAIN, tip.tip_at(MAIN).commit, ZERO_ID)],
                            lost=[tip.tip_at(MAIN).commit],
                        )
                    ],
                )
            return await land_planned(plans, **options)

        monkeypatch.setattr(parts[Ingest], "_land", after_a_force_push)
        return await parts[Ingest].record(to("a", repo), [rendered(parts, **fields)], False)

    [recorded] = asyncio.run(run())
    assert recorded.is_new and recorded.example_id


@pytest.mark.one_machine
def test_a_write_is_charged_once_though_its_batch_runs_again(parts):
    def fails_halfway(tx):
        tx.run("UPDATE instance SET id = id")
        raise LookupError

    async def run():
        limited = ADMIN._replace(limits=(Limit("token", 2, None),))
        first, second = (planned(parts, to(name, grant=limited), Tips())[0] for name in "ab")
        landed, _ = await asyncio.gather(
            land(parts, [first]), parts.storage.catalog.write(fails_halfway), return_exceptions=True
        )
        return [*landed, *await land(parts, [second])]

    assert [repo.name for [repo] in asyncio.run(run())] == ["a", "b"]

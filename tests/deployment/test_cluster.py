"""Three nodes on a real PostgreSQL and a real S3 server."""

import base64
import json
import random
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, cycle

import httpx
import psycopg
import pytest

from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from artifacts_server.server.maintenance.backups import COPIED_TABLES
from tests.server.features.traces.test_otlp import assert_shopping
from tests.server.kernel.write.test_dates import DAMAGED, assert_repaired
from tests.support import traces
from tests.support.endpoint import Endpoint
from tests.support.server import ROOT, Namespace, bearer, error, result, wait_until

pytestmark = pytest.mark.deployment


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def put(repo, path, data):
    return repo.commit([{"path": path, "base64": base64.b64encode(data).decode()}])


def ready(node):
    return httpx.get(f"{node.server.url}/readyz").status_code == 200


def test_what_one_node_acknowledges_the_next_read_on_another_sees(nodes, git):
    a, b, c = nodes()
    assert a.server.admin == b.server.admin == c.server.admin
    a.create()
    result(b.server.api.post("/keys"))
    for number, (writer, reader) in zip(range(6), cycle([(a, b), (b, c), (c, a)])):
        token = result(writer.request("POST", "/tokens", json={"repo": "agent"}))
        sha = writer.repo().record(
            example={"scope": "s", "task": f"t{number}", "question": f"Where is lamp {number}?"}
        )
        assert result(reader.repo().get("/runs/HEAD", token["plaintext"]))["sha"] == sha
        found = reader.request(
            "POST", "/examples/search", json={"scope": "s", "question": f"Where is lamp {number}?"}
        )
        assert result(found)[0]["sha"] == sha
        result(writer.request("DELETE", f"/tokens/{token['id']}"))
        assert reader.repo().get(token=token["plaintext"]).status_code == 401
    work = git.clone(a.repo())
    pushed = work.commit({"large": noise(20 << 20)})
    work("push")
    b.repo().record(code="// zebra")
    assert git.verified_clone(c.repo())("rev-parse", "HEAD^") == pushed
    assert len(result(a.get("/runs", search="zebra"))) == 1
    link = result(a.repo().request("POST", "/links", json={"path": "run.js"}))["url"]
    assert httpx.get(link.replace(a.server.url, b.server.url)).text == "// zebra\n"
    # A name that changes hands must not leave another node writing to the repo that had it.
    result(a.repo().request("PATCH", json={"name": "renamed"}))
    assert b.repo().record() == git.clone(c.repo())("rev-list", "HEAD")


def test_a_quota_holds_across_nodes(nodes):
    all_nodes = nodes()
    result(all_nodes[0].request("PUT", "/limits", json={"max_repos": 4}))
    repos = [node.repo(f"r{number}") for number, node in enumerate(all_nodes * 4)]
    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda repo: repo.post_run().status_code, repos))
    assert statuses == [201] * 4 + [429] * 8


def test_spans_that_go_to_different_nodes_become_runs_once(nodes):
    listed, chance = nodes(trace_settle_seconds=0.5), random.Random(0)
    sent = [traces.shopping(f"shopper-{number}") for number in range(6)]
    for trace in sent:
        root, *others = trace.spans
        for span in [*chance.sample(others * 2, len(others) * 2), root]:
            traces.accepted(traces.send(chance.choice(listed), [span]))
    listed.pop().server.kill()
    traces.settled(listed[0].server)
    for number in range(len(sent)):
        assert_shopping(traces.runs(listed[1], 2, f"agent-shopper-{number}"))


def test_racing_writers_lose_nothing_when_a_node_dies_and_the_database_restarts(nodes, services, git):
    fleet = a, b, _ = nodes(compact_after_packs=25, pack_grace_seconds=20)
    a.create().record()
    acknowledged, followed, stop = {"run": [], "commit": [], "push": []}, [], threading.Event()
    base = "/v1/namespaces/demo"

    def request(node, method, path, **arguments):
        """None if it was turned away, as it may be."""
        with suppress(httpx.TransportError):
            response = httpx.request(
                method,
                node.server.url + base + path,
                headers=bearer(node.server.admin),
                timeout=60,
                **arguments,
            )
            assert response.is_success or response.status_code == 503, response.text
            if response.is_success:
                return response.json()
        stop.wait(0.1)
        return None

    def write(node, kind):
        for number in range(5000):
            if stop.wait(0.02):
                return
            content = noise(200_000 if number % 8 == 0 else 10, number).hex()
            commit = {"message": "m", "changes": [{"path": f"n{node.server.port}", "content": content}]}
            body = {"code": str(number), "status": "completed"} if kind == "run" else commit
            if reply := request(node, "POST", f"/repos/agent/{kind}s", json=body):
                acknowledged[kind].append(reply["result"].get("sha") or reply["result"]["hash"])

    def push(node, work):
        while not stop.wait(0.02):
            if not work.attempt("pull", "--rebase", "--strategy-option=theirs").returncode:
                sha = work.commit({f"p{node.server.port}": str(next(numbers))})
                if not work.attempt("push").returncode:
                    acknowledged["push"].append(sha)

    def follow():
        cursor = None
        for node in cycle(fleet):
            is_last = stop.is_set() and all(writer.done() for writer in writers)
            if reply := request(
                node, "GET", "/events", params={"type": "pushed", **({"cursor": cursor} if cursor else {})}
            ):
                followed.extend(each["payload"] for each in reply["result"])
                cursor = reply["result_info"]["cursor"]
                if is_last and not reply["result"]:
                    return
            stop.wait(0.05)

    def progress():
        before = {kind: len(acknowledged[kind]) for kind in ("run", "commit")}
        wait_until(
            lambda: (
                all(len(acknowledged[kind]) > before[kind] + 20 for kind in before)
                or any(each.done() for each in writers)
            ),
            60,
        )

    numbers, clones = count(), [git.clone(node.repo()) for node in fleet]
    with ThreadPoolExecutor(12) as pool:
        writers = [pool.submit(write, node, kind) for node in fleet for kind in ("run", "commit")]
        writers += [pool.submit(push, *each) for each in zip(fleet, clones, strict=True)]
        follower = pool.submit(follow)
        try:
            progress()
            b.server.kill()
            shutil.rmtree(b.server.data)
            progress()
            b.server.start()
            services.postgres.crash()
            services.postgres.start()
            progress()
        finally:
            stop.set()
        for each in (*writers, follower):
            each.result()
    for node in fleet:
        history = git.verified_clone(node.repo())("rev-list", "--reverse", "main").split()
        assert {sha for kind in acknowledged.values() for sha in kind} <= set(history)
    assert [each["before"] for each in followed] == ["0" * 40, *(each["after"] for each in followed[:-1])]
    assert followed[-1]["after"] == history[-1]
    assert services.postgres.sql("SELECT count(*) FROM repo_packs", cluster_url(a))[0][0] < len(history), (
        "nothing was compacted"
    )


def cluster_url(node):
    return node.server.environment["ARTIFACTS_DATABASE_URL"]


def test_of_pushes_that_race_from_one_commit_one_wins(nodes, git):
    fleet = nodes()
    fleet[0].create().record()
    for _ in range(4):
        clones = [git.clone(node.repo()) for node in fleet]
        tips = [work.commit() for work in clones]
        with ThreadPoolExecutor() as pool:
            won = [
                tip
                for tip, done in zip(tips, pool.map(lambda work: work.attempt("push"), clones), strict=True)
                if not done.returncode
            ]
        assert won == [git.refs(fleet[0].repo())["refs/heads/main"]]


@pytest.mark.parametrize("outage", ["database stopped", "database frozen", "bucket frozen"])
def test_an_outage_is_503_and_service_resumes(nodes, services, git, outage):
    [node], postgres, s3 = nodes(1, metrics_token="scraper"), services.postgres, services.s3.process
    repo = node.create()
    first = repo.record()
    begin, end = {
        "database stopped": (postgres.crash, postgres.start),
        "database frozen": (lambda: postgres.signal(signal.SIGSTOP), lambda: postgres.signal(signal.SIGCONT)),
        "bucket frozen": (lambda: s3.send_signal(signal.SIGSTOP), lambda: s3.send_signal(signal.SIGCONT)),
    }[outage]
    begin()
    try:
        assert error(put(repo, "large", noise(1 << 20))) == (503, 10401)
        wait_until(lambda: not ready(node))
        assert (repo.post_run().status_code, repo.get().headers["Retry-After"]) == (503, "1")
        assert "503" in git.fails("ls-remote", repo.remote())
        assert httpx.get(f"{node.server.url}/healthz").status_code == 200
        assert "disk_free" in httpx.get(f"{node.server.url}/metrics", headers=bearer("scraper")).text
    finally:
        end()
    wait_until(lambda: ready(node))
    assert result(put(repo, "large", noise(1 << 20)))["parents"] == [first]


def test_webhooks_are_sent_once_and_in_order_and_polls_wake(nodes):
    fleet = nodes()
    fleet[0].create()
    with Endpoint(lambda _: (204, b"")) as receiver, ThreadPoolExecutor() as pool:
        result(fleet[0].request("POST", "/webhooks", json={"url": receiver.url, "types": ["run.recorded"]}))
        polling = pool.submit(fleet[1].get, "/events", type="run.recorded", wait=30)
        wait_until(lambda: fleet[1].server.metrics()["artifacts_requests_in_flight"])
        shas = [fleet[0].repo().record()]
        assert result(polling.result())[0]["payload"]["sha"] == shas[0]
        shas += [node.repo().record() for node in fleet * 15]
        wait_until(lambda: len(receiver.received) >= len(shas))
        assert [each.json()["payload"]["sha"] for each in receiver.received] == shas


def test_a_nodes_disk_is_a_bounded_cache_that_can_be_wiped_while_it_runs(nodes, git):
    [node] = nodes(1, cache_bytes="4MiB")
    repos = [node.create(f"repo{number}") for number in range(6)]
    for number, repo in enumerate(repos):
        result(put(repo, "large", noise((6 if number == 0 else 1) << 20, number)))
        git.clone(repo)

    def used():
        with suppress(FileNotFoundError):
            return sum(
                {
                    each.stat().st_ino: each.stat().st_size for each in node.server.data.rglob("*.pack")
                }.values()
            )
        return 1 << 40

    wait_until(lambda: used() <= 4 << 20)
    shutil.rmtree(node.server.data, ignore_errors=True)
    result(put(repos[1], "more", noise(200_000)))
    assert (git.clone(repos[0]).path / "large").read_bytes() == noise(6 << 20)
    assert git.clone(repos[5])("push", node.repo("new").remote(), "main") == ""


def test_a_purge_and_a_deletion_reach_every_node_and_the_bucket(nodes, git, cluster, tmp_path):
    cluster["ARTIFACTS_BUCKET_URL"] = (tmp_path / "bucket").as_uri()
    a, b = nodes(2, pack_grace_seconds=0)
    result(put(a.create(), "large", noise(1 << 20) + b"hunter2hunter2"))
    a.repo().put_lfs("large.bin", b"hunter2hunter2")
    git.clone(b.repo())
    assert (
        result(a.repo().request("POST", "/purge", json={"text": "hunter2hunter2", "confirm": True}))["erased"]
        is False
    )
    assert (git.clone(b.repo()).path / "large").read_bytes().endswith(b"[REDACTED]")
    b.repo().request("DELETE")
    wait_until(lambda: not list(tmp_path.glob("bucket/*/*")))


def test_one_command_moves_a_machines_data_in(new_server, nodes, cluster, services, git):
    old = Namespace(new_server(allow_networks="127.0.0.1"))
    repo = old.create(read_only=False)
    taught = repo.record(
        code="// zebra\0", example={"scope": "s", "task": "t", "question": "How many zebras?"}
    )
    shown = repo.record(trailers={"Codemode-Examples": f"agent@{taught}"}, session="s", labels={"v": 2})
    result(repo.request("PUT", f"/runs/{shown}/verdict", json={"verdict": "right", "note": "Checked"}))
    result(put(repo, "large", noise(1 << 20)))
    repo.put_lfs("large.bin", noise(1 << 20, 1))
    repo.fork("fork", read_only=True, ttl=3600)
    result(repo.request("PATCH", json={"protected": ["release/*"]}))
    result(repo.request("PUT", "/upstream", json={"url": "https://127.0.0.1:9/x.git", "password": "secret"}))
    result(old.request("PUT", "/limits", json={"max_bytes": 1 << 40, "keep_runs_days": 0.5}))
    result(old.request("PUT", "/prices", json={"models": {"own": {"input": 1, "output": 2}}}))
    terms = {"issuer": "https://127.0.0.1:9", "audience": "a", "claims": {"sub": "*"}, "repo": "{sub}"}
    result(old.request("POST", "/issuers", json=terms))
    token, cursor = (
        repo.mint("append", examples=["s"], writes_per_minute=9, refs=["main"]),
        old.get("/events").json()["result_info"]["cursor"],
    )
    paths = ("/repos/agent/runs", "/repos/fork/log", "/examples", "/tokens", "/events", "/stats")
    paths += ("/limits", "/prices", "/sessions", "/issuers", "/repos/agent/upstream")
    before = [result(old.get(path)) for path in paths]
    root, *unfinished = traces.shopping().spans
    traces.accepted(traces.send(old, unfinished))
    assert "already using" in old.server.cli("migrate", check=False, **cluster).stderr
    old.server.stop()
    old.server.environment = cluster
    assert "artifacts migrate" in old.server.refusal_to_start()
    assert json.loads(old.server.cli("migrate", "--json", **cluster).stdout) == {
        "repos": 2,
        "packs copied": 1,
    }
    assert "already lives in a cluster" in old.server.cli("migrate", check=False, **cluster).stderr
    for command in (["check"], ["backup", old.server.data.parent / "backup"]):
        assert "already lives in a cluster" in old.server.cli(*command, check=False).stderr
    old.server.environment = {}
    assert "already lives in a cluster" in old.server.refusal_to_start()
    old.server.environment = cluster
    (old.server.data / ".state/in-cluster").unlink()
    assert "moved into the cluster already" in old.server.cli("migrate", check=False, **cluster).stderr
    [new] = nodes(1, trace_settle_seconds=0.3)
    assert new.server.admin == old.server.admin
    after = [result(new.get(path)) for path in paths]
    assert len({json.dumps(each).replace(r"\u0000", r"\ufffd") for each in (before, after)}) == 1
    assert [run["sha"] for run in result(new.repo().get("/runs", label="v=2", verdict="right"))] == [shown]
    assert new.repo("fork").read("large.bin", lfs=True) == noise(1 << 20, 1)
    assert "cannot connect" in new.repo().request("POST", "/sync").text
    sha = result(new.repo().post_run(token), 201)["sha"]
    assert result(new.get("/events", cursor=cursor, type="run.recorded"))[0]["payload"]["sha"] == sha
    assert (
        len(result(new.get("/runs", search="zebra"))) == 2 and new.repo("fork").post_run().status_code == 403
    )
    [example] = result(
        new.request("POST", "/examples/search", token, json={"scope": "s", "question": "Zebras?"})
    )
    assert len(result(new.get(f"/examples/{example['id']}/descendants"))) == 1
    traces.accepted(traces.send(new, [root]))
    assert_shopping(traces.runs(new, 2, "agent-shopper"))
    old.server.start()
    assert git.verified_clone(old.repo())("rev-parse", "main") == sha
    with closing(sqlite3.connect(old.server.data / ".state/catalog.sqlite")) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
        assert {name for name in tables if "sqlite_" not in name} == {
            *COPIED_TABLES,
            *("dropped_texts", "erasures"),
            "instance",
        }
        for table in COPIED_TABLES:
            sql = (
                f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}' "
                f"ORDER BY ordinal_position"
            )
            assert (
                services.postgres.sql(sql, cluster_url(new))
                == db.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
            )


def test_the_first_releases_database_is_upgraded_and_repaired(cluster, new_server):
    """Its rows come from one machine's catalog, which has the same columns."""
    old, url = new_server(False).unpack(DAMAGED), cluster["ARTIFACTS_DATABASE_URL"]
    cluster["ARTIFACTS_BUCKET_URL"] = (old.data.parent / "bucket").as_uri()
    first = ROOT / "artifacts_server/server/kernel/storage/cluster/migrations/0001_catalog.sql"
    with (
        psycopg.connect(url) as database,
        closing(sqlite3.connect(old.data / ".state/catalog.sqlite")) as rows,
    ):
        database.execute(first.read_text())
        database.execute("CREATE TABLE artifacts_migrations AS SELECT '0001_catalog' AS name")
        database.execute("INSERT INTO instance (id) VALUES ('first')")
        BucketStore(cluster["ARTIFACTS_BUCKET_URL"], old.data).claim("first")
        for (table,) in rows.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table in COPIED_TABLES and table != "events_expired":
                with database.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in rows.execute(f"SELECT * FROM {table}"):
                        copy.write_row(row)
        for table, key in (
            ("runs", "seq"),
            ("packs", "id"),
            ("events", "seq"),
            ("example_changes", "seq"),
            ("shapes", "id"),
        ):
            database.execute(f"SELECT setval(pg_get_serial_sequence('{table}', '{key}'), 1000)")
    node = new_server(False, cluster)
    assert "Repos mended: 2 of 3" in node.cli("repair", **cluster).stdout
    assert_repaired(Namespace(node.start()))


def test_a_replaced_admin_token_never_comes_back(nodes, new_server, cluster):
    [first] = nodes(1)
    made = first.server.admin
    first.server.restart(admin_token=made)
    assert nodes(1)[0].server.admin == made
    first.server.restart(admin_token="the-replacement-admin-token")
    assert first.request("GET", "/repos", made).status_code == 401
    assert "ARTIFACTS_ADMIN_TOKEN" in new_server(False, cluster).refusal_to_start()


def test_a_node_that_lacks_its_settings_does_not_serve_an_empty_machine(nodes):
    [node] = nodes(1)
    node.server.stop()
    node.server.environment = {}
    assert "already lives in a cluster" in node.server.refusal_to_start()


def test_a_dump_of_the_database_is_a_backup(nodes, cluster, services, git):
    [old] = nodes(1)
    repo = old.create()
    repo.record(code="// zebra")
    result(put(repo, "large", noise(1 << 20)))
    token, programs = repo.mint(), services.postgres.programs
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", cluster_url(old)])
    repo.request("DELETE")
    old.server.stop()
    cluster["ARTIFACTS_DATABASE_URL"] = restored = services.postgres.new_database()
    subprocess.run([programs / "pg_restore", "--dbname", restored], input=dump, check=True)
    [new] = nodes(1)
    assert (git.clone(new.repo()).path / "large").read_bytes() == noise(1 << 20)
    result(new.repo().post_run(token, code="// zebra"), 201)
    assert len(result(new.get("/runs", search="zebra"))) == 2


def test_a_node_refuses_what_it_must_not_use(new_server, nodes, cluster, services):
    nodes(1)[0].create()
    other, url = services.new_cluster(), cluster["ARTIFACTS_DATABASE_URL"]

    def refusal(**changed):
        return new_server(
            False, cluster | {f"ARTIFACTS_{name}": value for name, value in changed.items()}
        ).refusal_to_start()

    for name in ("DATABASE_URL", "BUCKET_URL"):
        assert "does not belong" in refusal(**{name: other[f"ARTIFACTS_{name}"]})
        assert "needs both" in refusal(**{name: ""})
    for bad in (url.replace("@", ":hunter2@") + "x", "postgres//a:hunter2@b"):
        assert "hunter2" not in refusal(DATABASE_URL=bad)
    assert "cannot use the bucket" in refusal(
        DATABASE_URL=other["ARTIFACTS_DATABASE_URL"], BUCKET_URL="file:///dev/null/x"
    )
    services.postgres.sql("INSERT INTO artifacts_migrations VALUES ('9999_future')", url)
    assert "newer format" in refusal()

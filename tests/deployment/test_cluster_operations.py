"""A switchover, a backup, and the bucket's leftovers."""

import random
import time
from contextlib import closing

import botocore.session
import httpx
import psycopg
import pytest

from artifacts_server.server.kernel.storage.cluster import joining
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from tests.support.load import Load
from tests.support.relay import Relay
from tests.support.server import Namespace, result, wait_until
from tests.support.services import Postgres

pytestmark = pytest.mark.deployment


def readiness(node):
    return httpx.get(f"{node.server.url}/readyz").status_code


def test_writes_resume_by_themselves_after_a_switchover(nodes, cluster, git):
    with closing(Postgres()) as first:
        url = first.new_database()
        with closing(Postgres(standby_of=first)) as second:
            hosts = f"127.0.0.1:{first.port},127.0.0.1:{second.port}"
            cluster["ARTIFACTS_DATABASE_URL"] = url.replace(f"127.0.0.1:{first.port}", hosts)
            fleet = nodes(2)
            with Load(fleet, clients=2) as load:
                load.progress()
                first.hand_over_to(second)
                wait_until(lambda: {*map(readiness, fleet)} == {503})
                for _ in range(10):  # Both hosts answer, and neither takes writes.
                    assert {*map(readiness, fleet)} == {503}
                    time.sleep(0.1)
                second.promote()
                load.progress()
            assert {*map(readiness, fleet)} == {200} and not load.missed
            load.assert_kept(fleet[0].server, git)

            for setting, value in (
                ("default_transaction_read_only", "on"),
                ("synchronous_standby_names", "absent"),
            ):
                second.sql(f"ALTER SYSTEM SET {setting} = '{value}'")
                second.sql("SELECT pg_reload_conf()")
                wait_until(lambda: fleet[0].repo().post_run().status_code == 503)
                wait_until(lambda: {*map(readiness, fleet)} == {503})
                second.sql(f"ALTER SYSTEM RESET {setting}")
                second.sql("SELECT pg_reload_conf()")
                wait_until(lambda: all(node.repo().post_run().is_success for node in fleet))
            for node in fleet:
                node.server.stop()


def test_a_backup_under_load_restores_to_a_machine_and_to_a_new_cluster(
    nodes, new_server, cluster, services, git, tmp_path
):
    fleet, backup = nodes(2, compact_after_packs=5, pack_grace_seconds=0), tmp_path / "backup"
    project = Namespace(fleet[0].server, "projects").create()
    project.put_lfs("a.bin", b"large")
    token = project.mint("read")
    with Load(fleet, clients=2, repos=2) as load:
        for _ in range(2):
            load.progress()
            before = list(load.acknowledged)
            fleet[0].server.cli("backup", backup, **cluster)
        assert "Repos sound: 5" in fleet[1].server.cli("check", **cluster).stdout
    assert (
        "is in use"
        in fleet[0].server.cli("restore", backup, "--data", tmp_path / "x", check=False, **cluster).stderr
    )
    for environment in ({}, services.new_cluster()):
        copy = new_server(False, environment)
        copy.cli("restore", backup, **environment)
        if environment:
            copy.cli("migrate", **environment)
        assert copy.start().admin == fleet[0].server.admin
        load.assert_kept(copy, git, before)
        assert (
            Namespace(copy, "projects").repo().get("/file", token, ref="main", path="a.bin", lfs=True).text
            == "large"
        )
        cursor = Namespace(copy).get("/events", direction="desc").json()["result"][0]["id"]
        sha = Namespace(copy).repo("r0").record()
        assert (
            result(Namespace(copy).get("/events", cursor=cursor, type="run.recorded"))[0]["payload"]["sha"]
            == sha
        )
        copy.cli("check", **environment)


def test_a_check_finds_what_the_bucket_has_lost(nodes, cluster, services, tmp_path):
    cluster["ARTIFACTS_BUCKET_URL"] = (tmp_path / "bucket").as_uri()
    [node] = nodes(1)
    node.repo("large").put_lfs("a.bin", b"large")
    node.repo("packed").record(result=random.Random(0).randbytes(300_000).hex())
    next(tmp_path.glob("bucket/lfs/*")).write_bytes(b"small")
    next(tmp_path.glob("bucket/packs/*.pack")).unlink()
    told = node.server.cli("check", check=False, **cluster).stdout
    assert "demo/large: 1 LFS files" in told and "demo/packed: the bucket has lost packs/" in told
    assert "has lost" in node.server.cli("backup", tmp_path / "backup", check=False, **cluster).stderr
    assert "holds no cluster" in node.server.cli("check", check=False, **services.new_cluster()).stderr


def test_no_file_is_deleted_while_a_backup_holds_it(nodes, cluster, tmp_path):
    cluster["ARTIFACTS_BUCKET_URL"] = (tmp_path / "bucket").as_uri()
    [node] = nodes(1, pack_grace_seconds=0)
    node.repo().put_lfs("a.bin", b"large")
    with psycopg.connect(cluster["ARTIFACTS_DATABASE_URL"], autocommit=True) as backup:
        backup.execute(joining.HOLD_FILES)
        node.repo().request("DELETE")
        wait_until(lambda: backup.execute("SELECT count(*) FROM released_lfs_files").fetchone()[0])
        time.sleep(1)
        assert any(tmp_path.glob("bucket/lfs/*"))
    wait_until(lambda: not any(tmp_path.glob("bucket/lfs/*")))


def test_files_are_deleted_one_by_one(services, cluster, tmp_path, monkeypatch):
    sent = []
    with closing(Relay(services.s3.ports["s3.port"], sent.append)) as relay:
        for name, value in (cluster | {"AWS_ENDPOINT_URL": relay.between(services.s3.endpoint)}).items():
            monkeypatch.setenv(name, value)
        store = BucketStore(cluster["ARTIFACTS_BUCKET_URL"], tmp_path).lfs
        (file := tmp_path / "file").write_bytes(b"x")
        store.discard(store.put("0" * 64, file).file)
        assert not any(store.older_than(-60)) and any(each.startswith(b"DELETE ") for each in sent)
    assert not any(b"?delete" in each for each in sent)


def test_only_our_own_old_uploads_are_aborted(cluster, tmp_path, monkeypatch):
    for name, value in cluster.items():
        monkeypatch.setenv(name, value)
    url = cluster["ARTIFACTS_BUCKET_URL"]
    store, prefix = BucketStore(url, tmp_path), url.rpartition("/")[2]
    keys = [f"{prefix}/packs/a.pack", f"{prefix}/lfs/a", f"{prefix}0/packs/a.pack"]
    with closing(botocore.session.get_session().create_client("s3", "us-east-1")) as s3:

        def unfinished():
            return {
                each["Key"]
                for each in s3.list_multipart_uploads(Bucket="packs", Prefix=prefix).get("Uploads", [])
            }

        for key in keys:
            begun = s3.create_multipart_upload(Bucket="packs", Key=key)["UploadId"]
            s3.upload_part(Bucket="packs", Key=key, UploadId=begun, PartNumber=1, Body=b"part")
        store.abort_uploads(3600)
        assert unfinished() == {*keys}
        store.abort_uploads(-5)
        assert unfinished() == {keys[2]}

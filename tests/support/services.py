"""A real PostgreSQL and a real S3 server, on loopback and in temporary folders."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import psutil
import psycopg

from tests.support.ports import free_port
from tests.support.server import ROOT, wait_until

_numbers = count()


class Postgres:
    def __init__(self, *, syncs=False, standby_of=None):
        """No test cuts the power. With `syncs`, a recovery first syncs every earlier test's database."""
        self.syncs = syncs
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "install PostgreSQL: `make test-cluster` does that on Debian"
        self.programs, self.port = Path(found).resolve().parent, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="artifacts-postgres-"))
        # It refuses to run as root.
        self.owner = {"user": "postgres", "cwd": self.folder} if os.geteuid() == 0 else {}
        if self.owner:
            shutil.chown(self.folder, "postgres")
        if standby_of:
            source = f"postgresql://postgres@127.0.0.1:{standby_of.port}"
            self._run(
                "pg_basebackup", "--dbname", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"
            )
            self.start()
            return
        self._run(
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
        )
        self.start()
        self.sql("CREATE ROLE artifacts LOGIN")

    def _run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, "-D", self.folder, *arguments],
            check=True,
            stdout=subprocess.DEVNULL,
            **self.owner,
        )

    def start(self):
        options = (
            f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= "
            f"-c max_connections=200 -c shared_preload_libraries=pg_stat_statements -c fsync={self.syncs}"
        )
        try:
            self._run(
                "pg_ctl", "start", "--wait", "--timeout=120", "--log", self.folder / "log", "-o", options
            )
        except subprocess.CalledProcessError:
            raise AssertionError((self.folder / "log").read_text()[-3000:]) from None

    def hand_over_to(self, standby):
        """A switchover: the standby gets all that this one has, and this one comes back as its standby."""
        self._run("pg_ctl", "stop", "--mode=fast")
        (self.folder / "standby.signal").touch()
        source = f"host=127.0.0.1 port={standby.port} user=postgres"
        with (self.folder / "postgresql.auto.conf").open("a") as settings:
            settings.write(f"primary_conninfo = '{source}'\n")
        self.start()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def crash(self):
        """With no checkpoint, so that the next start has to recover from the log."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def signal(self, number):
        main = psutil.Process(int((self.folder / "postmaster.pid").read_text().split()[0]))
        for process in (main, *main.children()):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def sql(self, text, url=None):
        with psycopg.connect(
            url or f"postgresql://postgres@127.0.0.1:{self.port}/postgres", autocommit=True
        ) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """Its owner is no superuser, and its collation is not the one that the catalog needs."""
        name = f"test{next(_numbers)}"
        self.sql(
            f"CREATE DATABASE {name} OWNER artifacts TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"
        )
        return f"postgresql://artifacts@127.0.0.1:{self.port}/{name}"

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)


class S3:
    def __init__(self):
        self.program = shutil.which("weed", path=f"{ROOT}/.tools/seaweedfs/bin:{os.environ['PATH']}")
        assert self.program, "install SeaweedFS: `make test-cluster` does that with micromamba"
        self.folder = Path(tempfile.mkdtemp(prefix="artifacts-s3-"))
        parts = ("master", "volume", "filer", "s3")
        self.ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
            "AWS_REGION": "us-east-1",
        }
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": "tester", "secretKey": "not-a-secret"}],
            "actions": ["Admin"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = [
            *(
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
                "-master.raftHashicorp",
            ),
            *("-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [self.program, "server", *options], cwd=self.folder, stdout=log, stderr=log
            )
        try:
            wait_until(self._make_bucket, 90)
        except BaseException:
            self.close()
            raise

    def _make_bucket(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(httpx.TransportError):
            filer = f"http://127.0.0.1:{self.ports['filer.port']}"
            return httpx.put(f"{filer}/buckets/packs/ready", content=b"x" * 4096).is_success and httpx.get(
                self.endpoint
            )
        return False

    def new_bucket(self):
        return f"s3://packs/test{next(_numbers)}"

    def close(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.folder)


class Services:
    def __init__(self, postgres, s3):
        self.postgres, self.s3 = postgres, s3

    def new_cluster(self):
        """The environment of its nodes."""
        urls = {
            "ARTIFACTS_DATABASE_URL": self.postgres.new_database(),
            "ARTIFACTS_BUCKET_URL": self.s3.new_bucket(),
        }
        return self.s3.environment | urls

"""The servers of the comparison, each started on loopback and driven in the same terms."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx

from tests.benchmarks.support import drain, running_server, scratch_folder
from tests.support.ports import free_port, listens
from tests.support.release import LAST_RELEASE, source_of
from tests.support.server import ROOT, Namespace, wait_until

JSON = "Content-Type: application/json\r\n"
NOBODY = 65534


@contextmanager
def daemon(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet, **options) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not installed"
    return found


class Contender(ExitStack):
    authorization = "none"

    def url(self, name):
        return f"http://127.0.0.1:{self.port}{self.path(name)}"

    def drain(self):
        """Seconds until its deferred work is done, where that can be seen."""


class Ours(Contender):
    name = "ours"

    def source(self):
        return ROOT

    def __enter__(self):
        self.server = self.enter_context(running_server(self.source()))
        self.port = self.server.port
        self.authorization = f"Bearer {Namespace(self.server, 'bench').mint('*', 'admin')}"
        return self

    def path(self, name):
        return f"/git/bench/{name}.git"

    async def _post(self, connection, route, body):
        path = f"/v1/namespaces/bench/repos{route}"
        return await connection.request("POST", path, self.authorization, json.dumps(body).encode(), JSON)

    async def create(self, connection, name):
        await self._post(connection, "", {"name": name})

    async def fork(self, connection, name, fork):
        await self._post(connection, f"/{name}/fork", {"name": fork})

    async def ingest(self, connection, name, record):
        await self._post(connection, f"/{name}/runs", record)

    def drain(self):
        return drain(self.server)


class Release(Ours):
    name = "release"

    def source(self):
        return self.enter_context(source_of(os.environ.get("BENCH_RELEASE", LAST_RELEASE)))


class Floor(Ours):
    """It can only ingest."""

    name = "floor"

    def __enter__(self):
        self.port, file = free_port(), self.enter_context(scratch_folder()) / "floor.sqlite"
        command = [sys.executable, "-m", "tests.benchmarks.floor", file, str(self.port)]
        self.enter_context(daemon(command, cwd=ROOT))
        wait_until(lambda: listens(self.port))
        return self

    def drain(self):
        return 0


class HttpBackend(Contender):
    """It has no API, so a repo is made by `git init` and forked by a local `git clone`, with hard links."""

    name = "http-backend"

    def __enter__(self):
        self.folder = folder = self.enter_context(scratch_folder())
        self.port = free_port()
        core = subprocess.check_output(["git", "--exec-path"], text=True).strip()
        temporary = "".join(
            f"{kind}_temp_path {folder}/{kind};"
            for kind in ("client_body", "fastcgi", "proxy", "uwsgi", "scgi")
        )
        parameters = {
            "SCRIPT_FILENAME": f"{core}/git-http-backend",
            "GIT_PROJECT_ROOT": folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bench",
            "PATH_INFO": "$uri",
            **{
                name: f"${name.lower()}"
                for name in ("QUERY_STRING", "REQUEST_METHOD", "CONTENT_TYPE", "CONTENT_LENGTH")
            },
        }
        (folder / "nginx.conf").write_text(
            f"{'user root;' * (os.getuid() == 0)} daemon off; pid {folder}/pid; events {{}}"
            f"http {{ access_log off; client_max_body_size 0; {temporary}"
            f"server {{ listen 127.0.0.1:{self.port}; location / {{ fastcgi_pass unix:{folder}/socket;"
            f"{''.join(f'fastcgi_param {name} {value};' for name, value in parameters.items())} }} }} }}"
        )
        environment = {"PATH": os.environ["PATH"], "HOME": folder}
        self.enter_context(
            daemon([program("fcgiwrap"), "-c", "16", "-s", f"unix:{folder}/socket"], env=environment)
        )
        self.enter_context(daemon([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]))
        wait_until(lambda: listens(self.port) and (folder / "socket").exists())
        return self

    def path(self, name):
        return f"/{name}.git"

    async def _git(self, *arguments):
        process = await asyncio.create_subprocess_exec("git", *arguments, cwd=self.folder)
        assert await process.wait() == 0

    async def create(self, _, name):
        await self._git("init", "--quiet", "--bare", "--template=", "--initial-branch=main", f"{name}.git")

    async def fork(self, _, name, fork):
        await self._git("clone", "--quiet", "--bare", "--template=", f"{name}.git", f"{fork}.git")


class Gitea(Contender):
    name = "Gitea"

    def __enter__(self):
        folder = self.enter_context(scratch_folder())
        self.port = free_port()
        (folder / "app.ini").write_text(
            f"[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {self.port}\n"
            "OFFLINE_MODE = true\nDISABLE_SSH = true\n"
            f"[database]\nDB_TYPE = sqlite3\nPATH = {folder}/gitea.db\nSQLITE_JOURNAL_MODE = WAL\n"
            "SQLITE_TIMEOUT = 60000\n[security]\nINSTALL_LOCK = true\n[log]\nLEVEL = Error\n"
            "[cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false\n"
        )
        gitea = [
            shutil.copy(program("gitea"), folder),
            "--work-path",
            folder,
            "--config",
            folder / "app.ini",
        ]
        options = {"cwd": folder, "env": {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": folder}}
        if os.getuid() == 0:  # Gitea refuses to run as root.
            options |= {"user": NOBODY, "group": NOBODY}
            options["env"]["USER"] = "nobody"
            for path in (folder, folder / "app.ini"):
                os.chown(path, NOBODY, NOBODY)

        def admin(*arguments):
            return subprocess.check_output([*gitea, *arguments], text=True, **options).split()

        admin("migrate")
        admin(
            "admin",
            "user",
            "create",
            "--username=bench",
            "--email=b@example.com",
            "--random-password",
            "--must-change-password=false",
        )
        token = admin("admin", "user", "generate-access-token", "--username=bench", "--scopes=all", "--raw")[
            -1
        ]
        self.authorization = f"Bearer {token}"
        self.enter_context(daemon([*gitea, "web"], **options))
        wait_until(lambda: listens(self.port))
        # It will not fork a repo to its own owner, nor twice to one.
        self._owners = iter(range(200))
        with httpx.Client(headers={"Authorization": self.authorization}) as client:
            for number in range(200):
                client.post(
                    f"http://127.0.0.1:{self.port}/api/v1/orgs", json={"username": f"org{number}"}
                ).raise_for_status()
        return self

    def path(self, name):
        return f"/bench/{name}.git"

    async def _post(self, connection, route, body):
        await connection.request(
            "POST", f"/api/v1{route}", self.authorization, json.dumps(body).encode(), JSON
        )

    async def create(self, connection, name):
        await self._post(connection, "/user/repos", {"name": name, "private": True, "default_branch": "main"})

    async def fork(self, connection, name, fork):
        await self._post(
            connection,
            f"/repos/bench/{name}/forks",
            {"name": fork, "organization": f"org{next(self._owners)}"},
        )

"""A real server in a process of its own."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support import forking

ROOT = forking.ROOT
CLUSTER = (
    "artifacts_server.server.kernel.storage.cluster.joining",
    "artifacts_server.server.kernel.storage.cluster.postgres",
)
# Loading the authorities for each client of plain HTTP would take a tenth of a second.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
BIN = Path(sys.executable).parent


def clean_environment(**extra):
    """With bytecode kept whatever the machine says, or each new process would compile the project again."""
    dropped = ("ARTIFACTS_", "GIT_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {name: str(value) for name, value in extra.items()}


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def result(response, status=None):
    assert response.status_code == status if status else response.is_success, response.text
    return response.json()["result"]


def error(response):
    """The status and error code of a refusal."""
    body = response.json()
    assert body["success"] is False and body["result"] is None
    return response.status_code, body["errors"][0]["code"]


def message(response):
    return response.json()["errors"][0]["message"]


def notes(response):
    """The envelope's `messages`."""
    return [each["message"] for each in response.json()["messages"]]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Server:
    python_arguments = ("-W", "error", "-m", "tests.support.guarded")
    wrapper = ()
    source = ROOT

    def __init__(self, folder, environment=None, **settings):
        self.data = folder / "namespaces"
        self.log = folder / "server.log"
        self.log.touch()
        self.settings = settings
        self.environment = environment or {}
        self.is_node = "ARTIFACTS_DATABASE_URL" in self.environment
        self.process = None
        self.port = 0
        self.url = ""

    def launch(self):
        settings = {f"ARTIFACTS_{name.upper()}": value for name, value in self.settings.items()}
        arguments = ["serve", "--data", self.data, "--port", str(self.port)]
        environment = clean_environment(**settings, **self.environment)
        if self.source != ROOT:  # Its child processes must import the same source.
            environment["PYTHONPATH"] = str(self.source)
        is_usual = not self.wrapper and self.python_arguments == Server.python_arguments
        with self.log.open("ab") as log:
            options = {"cwd": self.source, "env": environment, "stderr": log}
            if is_usual and forking.can_fork(environment):
                return forking.Forked(arguments, preloaded=CLUSTER if self.is_node else (), **options)
            command = [*self.wrapper, sys.executable, *self.python_arguments, *arguments]
            return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)

    def start(self):
        self.process = self.launch()
        greeting = self.process.stdout.readline()
        assert greeting.startswith("Serving"), self.log.read_text()
        self.url = greeting.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.admin = (
            self.settings.get("admin_token") or (self.data / ".state/admin-token").read_text().strip()
        )
        self.api = httpx.Client(
            base_url=f"{self.url}/v1", headers=bearer(self.admin), timeout=60, verify=NO_TLS
        )
        assert self.api.get(f"{self.url}/healthz").status_code == 200
        return self

    def refusal_to_start(self):
        """What a start that must fail prints."""
        before = len(self.log.read_text())
        with self.launch() as process:
            try:
                assert process.wait(30) == 1
            finally:
                process.kill()
        [line] = self.log.read_text()[before:].splitlines()
        return line

    def stop(self, how=signal.SIGTERM):
        self.api.close()
        offspring = []
        with suppress(psutil.NoSuchProcess):
            offspring = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(how)
        try:
            status = self.process.wait(30)
        finally:
            self.process.kill()
        assert how == signal.SIGKILL or not any(child.is_running() for child in offspring)
        self.process.stdout.close()
        self.process = None
        assert status == (-how if how == signal.SIGKILL else 0), self.log.read_text()

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, **settings):
        self.stop()
        self.settings |= settings
        self.start()

    def children(self):
        """All but the model's, the index's and the recall process, which stay for as long as the server."""
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += (
                    [] if re.search("(model|index|recall)_process", " ".join(child.cmdline())) else [child]
                )
        return found

    def finish(self):
        """No test may leak a process, or leave a traceback or a token in the log."""
        if self.process:
            try:
                wait_until(lambda: not self.children(), 10)
            finally:
                self.stop()
        log = self.log.read_text()
        assert not re.search(r"Traceback|Warning|art_(v1|admin)_", log), (
            re.sub(r'.*"info".*\n', "", log) or log
        )

    @contextmanager
    def peak_memory(self):
        """Yields a function that gives the growth of the process's peak resident size, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status")

        def peak():
            return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10

        before = peak()
        yield lambda: peak() - before

    def unpack(self, archive):
        """Gives it the data that an earlier release left."""
        with tarfile.open(archive) as opened:
            opened.extraction_filter = lambda member, _: member
            opened.extractall(self.data.parent)
        return self

    def files_holding(self, text):
        found = []
        # Unlike rglob, os.walk passes over a folder that the server removes meanwhile.
        for path in (Path(folder, name) for folder, _, names in os.walk(self.data) for name in names):
            with suppress(FileNotFoundError):
                found += [path] if text.encode() in path.read_bytes() else []
        return found

    def run_jobs(self):
        """Returns once the background jobs have nothing left to do."""
        self.api.post(f"{self.url}/test/run-jobs").raise_for_status()

    def metrics(self):
        lines = self.api.get(f"{self.url}/metrics").raise_for_status().text.splitlines()
        return {
            name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")
        }

    def cli(self, *arguments, input=None, check=True, cwd=None, **environment):
        environment = clean_environment(
            **{"ARTIFACTS_URL": self.url, "ARTIFACTS_DATA": self.data, **environment}
        )
        options = {"env": environment, "input": input or "", "cwd": cwd}
        if forking.can_fork(environment):
            done = forking.run(arguments, **options)
        else:
            command = [BIN / "artifacts", *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == check, done.stderr + done.stdout
        return done


class Namespace:
    def __init__(self, server, name="demo"):
        self.server = server
        self.name = name
        self.path = f"/namespaces/{name}"

    def repo(self, name="agent"):
        return Repo(self, name)

    def create(self, name="agent", **fields):
        result(self.request("POST", "/repos", json={"name": name, **fields}), 201)
        return self.repo(name)

    def mint(self, repo, scope="write", **fields):
        return result(self.request("POST", "/tokens", json={"repo": repo, "scope": scope, **fields}))[
            "plaintext"
        ]

    def request(self, method, path="", token=None, **arguments):
        headers = {**(bearer(token) if token else {}), **arguments.pop("headers", {})}
        return self.server.api.request(method, self.path + path, headers=headers, **arguments)

    def get(self, route="", token=None, **query):
        return self.request("GET", route, token, params=query)


class Repo:
    def __init__(self, namespace, name):
        self.namespace = namespace
        self.server = namespace.server
        self.name = name
        self.full_name = f"{namespace.name}/{name}"
        self.bare = self.server.data / namespace.name / f"{name}.git"

    @property
    def url(self):
        return f"{self.server.url}/git/{self.full_name}.git"

    def remote(self, token=None):
        """The URL with a token as its password."""
        secret = (token or self.server.admin).partition("?")[0]
        return self.url.replace("//", f"//x:{secret}@")

    def mint(self, scope="write", **fields):
        return self.namespace.mint(self.name, scope, **fields)

    def request(self, method, path="", token=None, **arguments):
        return self.namespace.request(method, f"/repos/{self.name}{path}", token, **arguments)

    def get(self, route="", token=None, **query):
        return self.request("GET", route, token, params=query)

    def post_run(self, token=None, **fields):
        record = {"code": "async () => 1", "status": "completed", **fields}
        return self.request("POST", "/runs", token, content=json.dumps(record))

    def record(self, **fields):
        return result(self.post_run(**fields), 201)["sha"]

    def commit(self, files, token=None, **fields):
        """`files` is a list of changes, or each path with its text."""
        listed = files if isinstance(files, list) else [{"path": p, "content": c} for p, c in files.items()]
        return self.request(
            "POST", "/commits", token, json={"message": "change", "changes": listed, **fields}
        )

    def fork(self, name, **fields):
        result(self.request("POST", "/fork", json={"name": name, **fields}), 201)
        return self.namespace.repo(name)

    def merge(self, source, token=None, **fields):
        return self.request("POST", "/merges", token, json={"source": source, **fields})

    def put_lfs(self, path, content, **fields):
        """Uploads it, and commits its pointer. Returns its oid."""
        stored = result(self.request("POST", "/lfs", content=content), 201)
        result(self.commit({path: stored["pointer"]}, **fields), 201)
        return stored["oid"]

    def read(self, path, ref="HEAD", **query):
        response = self.get("/file", ref=ref, path=path, **query)
        assert response.status_code == 200, response.text
        return response.content

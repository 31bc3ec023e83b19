"""A real agent host in a process of its own, and a scripted model."""

import json
import re
import signal
from contextlib import suppress

import httpx
import psutil

from tests.support.forking import Forked
from tests.support.server import NO_TLS, ROOT, Namespace, bearer, clean_environment, wait_until


class Host:
    def __init__(self, server, folder, namespace, options=(), **settings):
        self.namespace, self.folder, self.options = Namespace(server, namespace), folder, options
        self.token = self.namespace.mint("*", "append")
        self.settings = {"url": server.url, "token": self.token, **settings}
        self.log = folder / "host.log"
        self.process = None

    def start(self):
        settings = {f"ARTIFACTS_{name.upper()}": value for name, value in self.settings.items()}
        with self.log.open("ab") as log:
            self.process = Forked(
                [
                    "agents",
                    "serve",
                    "--port=0",
                    "--namespace",
                    self.namespace.name,
                    "--data",
                    self.folder,
                    *self.options,
                ],
                cwd=ROOT,
                env=clean_environment(LEDGER=self.folder, **settings),
                stderr=log,
                preloaded=("artifacts_server.codemode.host",),
            )
        greeting = self.process.stdout.readline()
        assert greeting.startswith("Serving"), self.log.read_text()
        self.url = greeting.split()[-1]
        self.api = httpx.Client(
            base_url=f"{self.url}/agents", headers=bearer(self.token), timeout=60, verify=NO_TLS
        )
        return self

    def children(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def stop(self, how=signal.SIGTERM):
        self.api.close()
        offspring = self.children()
        self.process.send_signal(how)
        with self.process as process:
            self.process = None
            assert process.wait(30) == (0 if how == signal.SIGTERM else -how), self.log.read_text()
        wait_until(lambda: not any(_is_alive(child) for child in offspring), 10)

    def finish(self):
        if self.process:
            self.stop()
        assert not re.search(r"Traceback|Warning|art_(v1|admin)_", self.log.read_text()), self.log.read_text()


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Agent:
    def __init__(self, host, name):
        self.host, self.name = host, name
        self.repo = host.namespace.repo(f"agent-{name}")

    def post(self, route, **fields):
        return self.host.api.post(f"/{self.name}/{route}", json=fields)

    def get(self, route, **query):
        return self.host.api.get(f"/{self.name}/{route}", params=query).raise_for_status().json()

    def run(self, code, language="js"):
        response = self.host.api.post(f"/{self.name}/execute", params={"language": language}, content=code)
        return response.raise_for_status().json()

    def value(self, code, language="js"):
        outcome = self.run(code, language)
        assert outcome["status"] == "completed", outcome
        return outcome.get("result")

    def decide(self, verb, outcome, **fields):
        return self.post(verb, executionId=outcome["executionId"], **fields)

    def committed(self):
        """Each commit's status, oldest first."""
        rows = self.post("flush").json()
        assert all(row["sha"] for row in rows), rows
        return [run["status"] for run in self.repo.get("/runs").json()["result"]][::-1]

    def ledger(self):
        file = self.host.folder / self.name
        return file.read_text().splitlines() if file.exists() else []


def completion(*calls, content=None):
    """Each call is a tool's name and its arguments."""
    listed = [
        {
            "id": f"c{number}",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for number, (name, given) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": listed or None}
    return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def tool_results(request):
    return [each["content"] for each in request.json()["messages"] if each["role"] == "tool"]


def one_run_then_answer(program):
    """A model that runs `program(question, was_shown_examples)`, and answers with what it returned."""

    def answer(request):
        system, question = (each["content"] for each in request.json()["messages"][:2])
        if not (results := tool_results(request)):
            return completion(("codemode", {"code": program(question, "Unverified example" in system)}))
        outcome = json.loads(results[0])
        return completion(
            ("final_answer", {"answer": outcome["result"], "executionId": outcome["executionId"]})
        )

    return answer

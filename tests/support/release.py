"""What a release promises to keep. `python -m tests.support.release NAME` records it, once for each."""

import base64
import hashlib
import inspect
import json
import random
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click

from artifacts_server import audit, client, codemode
from artifacts_server.cli import artifacts
from artifacts_server.codemode.host import ROUTES
from artifacts_server.codemode.settings import AgentSettings
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.web.rest import ENDPOINTS
from tests.support import traces
from tests.support.agent_host import Agent, Host
from tests.support.server import ROOT, Namespace, Server, result

RELEASES = ROOT / "tests/fixtures/releases"
FIRST_RELEASE, LAST_RELEASE = "90b28f9", "7a5edb9"
LARGE = random.Random(0).randbytes(140_000)
READS = (
    *("/repos", "/runs", "/runs?search=zebra", "/examples", "/tokens?state=all", "/webhooks"),
    *("/events?type=pushed", "/repos/renamed/runs/HEAD", "/repos/renamed/refs", "/repos/fork/log"),
)
# Of the namespace that has what release 0.1.0 could not store.
FLEET_READS = (
    *("/repos", "/runs", "/runs?label=version=B&failed_in=stripe", "/stats?by=model", "/examples"),
    *("/limits", "/tokens", "/issuers", "/events", "/repos/agent/runs/taught", "/repos/project/upstream"),
    *("/judges", "/prices", "/stats?by=error"),
)
_INTERNAL = {
    "Agents": {"declarations", "repo"},
    "Connector": {"is_global"},
    "Drive": {"is_global", "working"},
}


@contextmanager
def source_of(release):
    """A folder with its source, from this repo's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", release, "artifacts_server"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield Path(folder)


def as_far_as_known(now, then):
    """A later release may add fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as_known(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(as_far_as_known, now, then))
    return now


def surface():
    """One line for each thing that a program may rely on."""
    yield from (f"route {each.method} {each.path}" for each in ENDPOINTS)
    yield from (f"agent route {method} /{name}" for method, name in ROUTES)
    for name in Settings.model_fields | AgentSettings.model_fields:
        yield f"setting ARTIFACTS_{name.upper()}"
    for words, command in commands():
        yield " ".join([words, *(each for each in flags(command) if each[0] != "-")])
        yield from (f"{words} {each}" for each in flags(command) if each[0] == "-")
    for module in (audit, client, codemode):
        for name in module.__all__:
            yield from _names(getattr(module, name), f"{module.__name__}.{name}")
    for file in (ROOT / "artifacts_server/server/kernel/storage/cluster/migrations").iterdir():
        yield f"migration {file.name} {hashlib.sha256(file.read_text().encode()).hexdigest()}"


def commands(command=artifacts, words="artifacts"):
    yield words, command
    if isinstance(command, click.Group):
        for name, inner in command.commands.items():
            yield from commands(inner, f"{words} {name}")


def flags(command):
    """Its options, and the names of its arguments."""
    return [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]


def _names(thing, name):
    yield name
    if inspect.isclass(thing):
        for ours in (base for base in thing.__mro__ if base.__module__.startswith("artifacts_server")):
            members = {*vars(ours), *inspect.get_annotations(ours)} - _INTERNAL.get(ours.__name__, set())
            yield from (f"{name}.{member}" for member in members if not member.startswith(("_", "model_")))


class _ServerIn2200(Server):
    """So that nothing in its data has expired when a test opens it."""

    python_arguments = (
        "-c",
        "import time; real = time.time_ns; ahead = 7_258_118_400 * 10**9 - real(); "
        "time.time_ns = lambda: real() + ahead; from artifacts_server.cli import main; main()",
    )


def fill(namespace):
    repo = namespace.create(description="Counts zebras")
    taught = repo.record(code="// zebra", example={"scope": "s", "task": "t", "question": "How many zebras?"})
    result(repo.commit([{"path": "large", "base64": base64.b64encode(LARGE).decode()}]))
    repo.record(trailers={"Codemode-Examples": f"agent@{taught}"}, result={"zebras": 3})
    repo.fork("fork", read_only=True)
    tokens = {"good": repo.mint("append", examples=["s"]), "revoked": repo.mint()}
    revoked = result(
        namespace.server.api.get("/token", headers={"Authorization": f"Bearer {tokens['revoked']}"})
    )
    result(namespace.request("DELETE", f"/tokens/{revoked['id']}"))
    result(namespace.server.api.post("/keys"))
    result(repo.request("PATCH", json={"name": "renamed"}))
    hook = {"url": "http://127.0.0.1:9/never-called", "repo": "nobody-*"}
    result(namespace.request("POST", "/webhooks", json=hook))
    return tokens


def fill_fleet(namespace):
    """Returns a token that is limited to some refs, and a trace's root span that the server still awaits."""
    result(namespace.request("PUT", "/limits", json={"max_repos": 9, "keep_runs_days": 36_500}))
    repo, project = namespace.create(), namespace.create("project", runs_branch="runs")
    context = {"session": "ticket", "model": "small", "labels": {"version": "B"}, "usage": {"cost_usd": 0.5}}
    example = {"scope": "s", "task": "t", "question": "How many refunds?"}
    taught = repo.record(id="taught", example=example, **context)
    failed = {"connector": "stripe", "method": "refund", "state": "error", "error": "declined"}
    repo.record(id="shown", log=[failed], trailers={"Codemode-Examples": f"agent@{taught}"}, **context)
    for run, verdict in (("taught", "right"), ("shown", "wrong")):
        result(repo.request("PUT", f"/runs/{run}/verdict", json={"verdict": verdict, "note": "Checked"}))
    repo.record(id="purged")
    result(repo.request("POST", "/purge", json={"run": "purged", "confirm": True}))
    offered = {"example": example | {"scope": "mail", "question": "What does maria@example.com owe?"}}
    repo.record(id="failed", session="mended", status="error", error="KeyError: 'owed' is not a column")
    repo.record(id="mended", session="mended", code='crm.debt("maria@example.com")', answer="7", **offered)
    ruling = {"verdict": "right", "judge": "checker"}
    result(namespace.request("PUT", "/sessions/mended/verdict", json=ruling))
    result(namespace.request("PUT", "/scopes/mail", json={"holdout": 0.25}))
    result(namespace.request("PUT", "/scopes/s", json={"values": "shown"}))
    result(namespace.request("PUT", "/prices", json={"models": {"small": {"input": 1, "output": 2}}}))
    repo.record(code="hunter2hunter2")
    result(repo.request("POST", "/purge", json={"text": "hunter2hunter2", "confirm": True}))
    project.put_lfs("weights.bin", b"weights")
    result(project.request("PATCH", json={"protected": ["main"]}))
    result(project.request("PUT", "/upstream", json={"url": "https://127.0.0.1:9/x.git", "password": "none"}))
    project.fork("task", ttl=86_400)
    terms = {"issuer": "https://127.0.0.1:9", "audience": "a", "claims": {"sub": "*"}, "repo": "k8s-{sub}"}
    result(namespace.request("POST", "/issuers", json=terms))
    root, *spans = traces.shopping().spans
    traces.send(namespace, spans).raise_for_status()
    return {"token": project.mint(refs=["agent/*"], label="Limited", writes_per_minute=60), "root": root}


def replies(namespace, paths=READS):
    """Without the server's address, which differs each time."""
    found = {path: result(namespace.request("GET", path)) for path in paths}
    return json.loads(json.dumps(found).replace(namespace.server.url, ""))


def _impersonal(member):
    return (
        None if member.name.endswith("/tmp") else member.replace(uid=0, gid=0, uname="", gname="", deep=False)
    )


def record(release, folder):
    release.mkdir(parents=True)
    server = _ServerIn2200(folder, allow_networks="127.0.0.1").start()
    tokens = fill(namespace := Namespace(server))
    agent = Agent(Host(server, folder, "agents").start(), "ada")
    agent.decide("snippets", agent.run("async () => 42"), name="answer").raise_for_status()
    agent.committed()
    agent.host.finish()
    expected = {"tokens": tokens, "replies": replies(namespace)}
    fleet = Namespace(server, "fleet")
    expected["fleet"] = fill_fleet(fleet) | {"replies": replies(fleet, FLEET_READS)}
    server.stop()
    with client.Outbox(folder / "outbox.sqlite", server.url, "unsent") as outbox:
        outbox.record("demo/late", {"code": "async () => 'late'", "status": "completed"})
    with tarfile.open(release / "data.tar.xz", "w:xz") as archive:
        for name in ("namespaces/.state", ".agents", "outbox.sqlite"):
            archive.add(folder / name, name, filter=_impersonal)
    (release / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (release / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(set(surface()))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(RELEASES / sys.argv[1], Path(scratch))

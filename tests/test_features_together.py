"""A seeded mix of all that can happen to runs, checked against a plain model after each step.

MIXED_STEPS and MIXED_SEEDS make it longer. With MIXED_KILLS, that share of the steps has a kill -9 in it.
"""

import os
import random
import threading
from collections import Counter
from functools import partial

import httpx
import pytest

from tests.support import traces
from tests.support.memory import examples, judge, judge_session, offer, purge, totals
from tests.support.server import Namespace, result, wait_until

STEPS = int(os.environ.get("MIXED_STEPS", 70))
SEEDS = int(os.environ.get("MIXED_SEEDS", 2))
KILL_SHARE = float(os.environ.get("MIXED_KILLS", 0))
SETTINGS = {"allow_networks": "127.0.0.1", "trace_settle_seconds": 0.05, "overdue_seconds": 0}
MOST_FORKS = 3


class World:
    """A project, its forks and a mirror, with what the server has acknowledged of them."""

    def __init__(self, new_server, tmp_path, seed):
        self.new_server, self.folder, self.chance = new_server, tmp_path, random.Random(seed)
        self.namespace, self.count = Namespace(new_server(**SETTINGS)), 0
        self.runs_branch = "runs" if seed % 2 else None
        project = self.namespace.create("project", runs_branch=self.runs_branch)
        result(project.commit({"start": "1"}) if self.runs_branch else project.post_run(id="start"))
        self.namespace.create("mirror")
        self.has = {"project": set()}
        """By repo, the runs that it must list."""
        self.purged_runs = {"project": set()}
        self.was_in_project = set()
        self.records, self.verdicts, self.sessions = {}, {}, {}
        self.offered = {}
        """By run, the repo that has its example."""
        self.expired = {}
        self.secrets, self.purged_texts = [], []
        self.may_be_killed = False

    def name(self, kind):
        self.count += 1
        return f"{kind}-{self.count:04}"

    def some_repo(self):
        return self.namespace.repo(self.chance.choice(sorted(self.has)))

    def some_run(self):
        listed = [
            (name, run) for name in sorted(self.has) for run in sorted(self.has[name] & self.records.keys())
        ]
        name, run = self.chance.choice(listed) if listed else (None, None)
        return name and self.namespace.repo(name), run

    def listed(self, name):
        runs, cursor = [], {}
        while True:
            reply = self.namespace.repo(name).get("/runs", limit=200, **cursor)
            runs += result(reply)
            if not (following := reply.json()["result_info"].get("cursor")):
                return {run["execution_id"]: run for run in runs}
            cursor = {"cursor": following}

    def send(self, request, *if_repeated):
        """Sends a request until it is answered. After a kill, a repeat may also get one of these statuses."""
        server = self.namespace.server
        if not self.may_be_killed:
            return result(request())
        self.may_be_killed = False
        killer = threading.Timer(self.chance.expovariate(20), server.process.kill)
        killer.start()
        try:
            reply = request()
        except httpx.TransportError:
            reply = None
        killer.join()
        server.kill()
        server.start()
        if reply is None and (reply := request()).status_code in if_repeated:
            return None
        return result(reply)

    def record(self):
        repo, run, secret = self.some_repo(), self.name("run"), self.name("secret") + "@example.com"
        record = {"id": run, "result": {"mail": secret}, "updatedAt": 1_800_000_000_000 + self.count}
        if self.chance.random() < 0.5:
            record["session"] = self.sessions[run] = f"{repo.name}-{self.chance.randrange(3)}"
        if self.chance.random() < 0.5:
            record["example"], self.offered[run] = offer(run), repo.name
        self.send(partial(repo.post_run, **record))
        self.has[repo.name].add(run)
        self.records[run] = record
        self.secrets.append(secret)

    def trace(self):
        repo, spans, known = self.some_repo(), traces.shopping().spans, {*self.records}
        known |= self.listed(repo.name).keys()
        traces.accepted(traces.send(self.namespace, spans, resource={"artifacts.repo": repo.name}))
        wait_until(lambda: len(self.listed(repo.name).keys() - known) == 2)
        self.has[repo.name] |= self.listed(repo.name).keys() - known

    def judge(self):
        repo, run = self.some_run()
        verdict = self.chance.choice(["right", "wrong", None])
        if run in self.sessions and self.chance.random() < 0.5:
            steps = [each for each in self.listed(repo.name) if self.sessions.get(each) == self.sessions[run]]
            self.send(partial(judge_session, repo, self.sessions[run], verdict))
            self.verdicts |= dict.fromkeys(steps, verdict)
        elif run:
            self.send(partial(judge, repo, run, verdict))
            self.verdicts[run] = verdict

    def opine(self):
        """An automatic judge's verdict, with a note that a purge must reach."""
        repo, run = self.some_run()
        if run:
            body = {"verdict": "wrong", "judge": "rule", "note": self.chance.choice(self.secrets or ["none"])}
            self.send(partial(repo.request, "PUT", f"/runs/{run}/verdict", json=body))

    def resend(self):
        """An old outbox sends a run again, whatever has become of it."""
        if self.records:
            run = self.chance.choice(sorted(self.records))
            for name in sorted(self.has):
                if run in self.purged_runs[name] or run in self.has[name]:
                    assert self.namespace.repo(name).post_run(**self.records[run]).status_code in (200, 409)

    def fork(self):
        if len(self.has) <= MOST_FORKS:
            name, body = self.name("task"), {"default_branch_only": False}
            self.send(
                partial(self.namespace.repo("project").request, "POST", "/fork", json=body | {"name": name}),
                409,
            )
            self.has[name], self.purged_runs[name] = {*self.has["project"]}, {*self.purged_runs["project"]}

    def merge(self):
        project, fork = self.namespace.repo("project"), self.some_repo()
        merge = partial(
            project.merge, "main", source_repo=fork.name, strategy=self.chance.choice(["merge", "squash"])
        )
        # Rewrites and cuts can leave the two sides with no commit in common, or with a purged run.
        if fork.name == "project" or merge(dry_run=True).status_code == 409:
            return
        may_clash = not self.runs_branch and self.purged_runs["project"] != self.purged_runs[fork.name]
        if may_clash and (reply := merge()).status_code == 409:
            assert "by a purge" in reply.text
            return
        self.send(merge)
        own = {
            run for run in self.has[fork.name] if run.startswith("run-") and run not in self.was_in_project
        }
        self.has["project"] |= own
        own |= self.listed("project").keys() | self.expired.keys()
        self.offered |= {run: "project" for run in own if self.offered.get(run) == fork.name}

    def expire(self):
        if (fork := self.some_repo()).name != "project":
            self.send(partial(fork.request, "PATCH", json={"ttl": 1}), 404)
            wait_until(lambda: fork.get().status_code == 404)
            del self.has[fork.name]
            self.offered = {run: name for run, name in self.offered.items() if name != fork.name}

    def sync(self):
        mirror, project = self.namespace.repo("mirror"), self.namespace.repo("project")
        result(mirror.request("PUT", "/upstream", json={"url": project.remote()}))
        if all(
            ref["status"] == "updated" for ref in result(mirror.request("POST", "/sync", json={}))["refs"]
        ):
            assert self.has["project"] <= self.listed("mirror").keys()

    def purge_text(self):
        if self.secrets:
            secret = self.secrets.pop(self.chance.randrange(len(self.secrets)))
            report = self.send(partial(purge, self.namespace, text=secret.upper()))
            assert all("upstream" in each["reason"] for each in report["unreached"])
            self.purged_texts.append(secret)

    def purge_run(self):
        repo, run = self.some_run()
        if run:
            self.send(partial(purge, repo, run=run), 404)
            self.has[repo.name].remove(run)
            self.purged_runs[repo.name].add(run)
            self.offered = {
                each: name for each, name in self.offered.items() if (each, name) != (run, repo.name)
            }

    def undo_a_force_push(self):
        repo, branch = self.some_repo(), self.runs_branch or "main"
        if len(log := result(repo.get("/log", ref=branch, limit=3))) > 1:
            for commit in (log[-1], log[0]):
                repo.server.cli(
                    "ref", "move", repo.full_name, branch, commit["hash"], ARTIFACTS_TOKEN=repo.server.admin
                )

    def retention(self):
        limit = partial(self.namespace.request, "PUT", "/limits")
        self.send(partial(limit, json={"keep_runs_days": 1e-7}))
        self.namespace.server.run_jobs()
        wait_until(lambda: not any(each["removed"] for each in result(self.namespace.get("/retention"))))
        result(limit(json={}))
        for name, runs in self.has.items():
            runs.clear()
            # An example keeps the verdict that its run had when that expired.
            gone = {run for run, holder in self.offered.items() if holder == name} - self.listed(name).keys()
            self.expired |= {run: self.verdicts.get(run) for run in gone - self.expired.keys()}

    def restore(self):
        if not (old := self.namespace.server).is_node:
            new, backup = self.new_server(False, **SETTINGS), self.folder / self.name("backup")
            old.cli("backup", backup)
            old.cli("restore", backup, "--data", new.data)
            old.stop()
            self.namespace = Namespace(new.start())

    def check(self):
        counted = {}
        for name, wanted in self.has.items():
            listed = self.listed(name)
            assert wanted <= listed.keys() and self.purged_runs[name].isdisjoint(listed)
            assert {run: listed[run]["verdict"] for run in wanted} == {
                run: self.verdicts.get(run) for run in wanted
            }, name
            counted = {run: each["verdict"] for run, each in listed.items()} | counted
            if name == "project":
                self.was_in_project |= listed.keys()
        counted, mirrored = Counter(counted.values()), len(self.listed("mirror"))
        assert totals(self.namespace) == (counted.total() + mirrored, counted["right"], counted["wrong"])
        offered = {each["task"]: (each["repo"], each["verdict"]) for each in examples(self.namespace)}
        verdicts = self.verdicts | self.expired
        assert {run: offered.get(run) for run in self.offered} == {
            run: (name, verdicts.get(run)) for run, name in self.offered.items()
        }
        exported = self.namespace.get("/export").raise_for_status().text
        assert [text for text in self.purged_texts if text in exported] == []

    def check_the_disk(self, git):
        for name in [*self.has, "mirror"]:
            stored = git.verified_clone(self.namespace.repo(name))(
                "cat-file", "--batch-all-objects", "--batch"
            )
            assert [text for text in self.purged_texts if text in stored] == []
        server = self.namespace.server
        wait_until(lambda: server.is_node or not any(map(server.files_holding, self.purged_texts)))
        server.cli("check", **server.environment)


WEIGHTS = {
    World.record: 10,
    World.judge: 6,
    World.opine: 2,
    World.fork: 3,
    World.merge: 5,
    World.purge_text: 2,
    World.resend: 2,
    **dict.fromkeys([World.trace, World.sync, World.purge_run, World.undo_a_force_push, World.expire], 1),
    **dict.fromkeys([World.retention, World.restore], 0.6),
}


@pytest.mark.timeout(120 + 3 * STEPS)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_features_keep_their_promises_together(new_server, tmp_path, git, seed):
    world = World(new_server, tmp_path, seed)
    # Every kind of step comes at least once.
    steps = [*WEIGHTS, *world.chance.choices([*WEIGHTS], WEIGHTS.values(), k=STEPS)]
    world.chance.shuffle(steps)
    for number, step in enumerate(steps):
        print(number, step.__name__)
        world.may_be_killed = world.chance.random() < KILL_SHARE
        step(world)
        world.check()
    world.check_the_disk(git)

"""Programs and data from each release still work."""

import json

import pytest

from artifacts_server.client import Outbox
from tests.support import traces
from tests.support.agent_host import Agent, Host
from tests.support.release import LARGE, RELEASES, as_far_as_known, replies, surface
from tests.support.server import Namespace, result

FIRST, *LATER = sorted(RELEASES.iterdir())


def for_each(*releases):
    return pytest.mark.parametrize("release", releases, ids=lambda folder: folder.name)


@for_each(FIRST, *LATER)
def test_nothing_public_has_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface()) == set()


@for_each(FIRST, *LATER)
def test_its_data_opens_whole(release, new_server, git):
    server, expected = new_server(False), json.loads((release / "expected.json").read_text())
    folder, tokens = server.data.parent, expected["tokens"]
    namespace = Namespace(server.unpack(release / "data.tar.xz").start())
    assert as_far_as_known(replies(namespace), expected["replies"]) == expected["replies"]
    server.cli("check")

    repo, query = namespace.repo("renamed"), {"scope": "s", "question": "Zebras?"}
    assert (git.clone(repo).path / "large").read_bytes() == LARGE
    assert [repo.post_run(tokens[kind]).status_code for kind in ("good", "revoked")] == [201, 401]
    [example] = result(namespace.request("POST", "/examples/search", tokens["good"], json=query))
    assert len(result(namespace.get(f"/examples/{example['id']}/descendants"))) == 1

    with Outbox(folder / "outbox.sqlite", server.url, server.admin) as outbox:
        assert outbox.flush(30)
    assert namespace.repo("late").read("run.js") == b"async () => 'late'\n"
    host = Host(server, folder, "agents").start()
    try:
        assert Agent(host, "ada").value('codemode.run("answer")') == 42
    finally:
        host.finish()


@for_each(*LATER)
def test_its_fleets_data_opens_whole(release, new_server):
    expected = json.loads((release / "expected.json").read_text())["fleet"]
    server = new_server(False, trace_settle_seconds=0.3).unpack(release / "data.tar.xz").start()
    fleet, then = Namespace(server, "fleet"), expected["replies"]
    result(fleet.request("PUT", "/scopes/s", json={"values": "shown"}))
    assert as_far_as_known(replies(fleet, then), then) == then

    project = fleet.repo("project")
    assert project.read("weights.bin", lfs=True) == b"weights"
    tries = [project.commit({"a": ""}, expected["token"], branch=name) for name in ("agent/a", "other")]
    assert [each.status_code for each in tries] == [201, 403]
    assert fleet.repo().post_run(id="purged").status_code == 409
    traces.send(fleet, [expected["root"]]).raise_for_status()
    assert [run["status"] for run in traces.runs(fleet, 2, "agent-shopper")] == ["error", "completed"]


@for_each(*LATER[1:])
def test_its_memory_and_its_bans_open_whole(release, new_server):
    fleet = Namespace(new_server(False).unpack(release / "data.tar.xz").start(), "fleet")
    met = {"scope": "mail", "error": "KeyError: 'due' is not a column"}
    [mend] = result(fleet.request("POST", "/examples/search", json=met))
    assert 'crm.debt("<email_1>")' in mend["code"] and mend["evidence"]["judges_right"] == 1
    assert [each["holdout"] for each in result(fleet.get("/scopes"))] == [0.25, 0]
    assert fleet.repo().commit({"a": "hunter2hunter2"}).status_code == 409

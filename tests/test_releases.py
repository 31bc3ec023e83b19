"""Programs and data from each release still work."""

import json

import pytest

from artifacts_server.client import Outbox
from tests.support.agent_host import Agent, Host
from tests.support.release import LARGE, RELEASES, as_far_as_known, replies, surface
from tests.support.server import Namespace, result

pytestmark = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)


def test_nothing_public_has_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface()) == set()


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

"""A cluster that the first release's own code wrote."""

import subprocess

import pytest

from tests.support.release import FIRST_RELEASE, LARGE, as_far_as_known, fill, replies, source_of
from tests.support.server import ROOT, Namespace, result

pytestmark = pytest.mark.deployment


@pytest.fixture
def old_node(new_server, cluster):
    if subprocess.run(["git", "cat-file", "-e", FIRST_RELEASE], cwd=ROOT).returncode:
        pytest.skip("this clone lacks the first release's commit")
    with source_of(FIRST_RELEASE) as source:
        node = new_server(False, cluster, allow_networks="127.0.0.1")
        node.source, node.python_arguments = source, ("-m", "artifacts_server")
        yield node


def test_it_is_upgraded_whole_and_an_old_node_refuses_it_afterwards(old_node, nodes, cluster, git):
    tokens = fill(old := Namespace(old_node.start()))
    before, events = replies(old), result(old.get("/events"))
    old_node.stop()

    one, two = nodes(2)
    assert as_far_as_known(replies(one), before) == before
    repo, query = two.repo("renamed"), {"scope": "s", "question": "Zebras?"}
    assert (git.clone(repo).path / "large").read_bytes() == LARGE
    assert [repo.post_run(tokens[kind]).status_code for kind in ("good", "revoked")] == [201, 401]
    [example] = result(one.request("POST", "/examples/search", tokens["good"], json=query))
    assert len(result(one.get(f"/examples/{example['id']}/descendants"))) == 1
    assert len(result(repo.get("/runs"))) == 3
    now = result(one.get("/events"))
    assert as_far_as_known(now[: len(events)], events) == events and len(now) > len(events)
    one.server.cli("check", **cluster)

    assert "newer format" in old_node.refusal_to_start()

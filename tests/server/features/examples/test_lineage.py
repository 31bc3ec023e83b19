"""A descendant is listed once, whatever has become of the runs between."""

import pytest

from tests.server.features.forgetting.test_rewrites import rewrite
from tests.support.server import Namespace, result, wait_until

EXAMPLE = {"scope": "s", "task": "t", "question": "How many?"}


def shown(repo, sha):
    return {"trailers": {"Codemode-Examples": f"{repo.name}@{sha[:12]}"}}


@pytest.fixture
def line(namespace):
    """Ada's example was shown to Bob, and Bob's to Cy."""
    ada, bob, cy = map(namespace.repo, ("ada", "bob", "cy"))
    ada.record()
    root = result(ada.post_run(example=EXAMPLE))
    bob.record()
    middle = bob.record(id="middle", example=EXAMPLE, **shown(ada, root["sha"]))
    cy.record(id="last", **shown(bob, middle))

    def descendants(token=None):
        found = result(namespace.get(f"/examples/{root['example_id']}/descendants", token))
        return [(each["repo"], each["execution_id"], each["depth"]) for each in found]

    return ada, bob, root["sha"], middle, descendants


@pytest.mark.parametrize(
    "lose",
    [
        lambda bob: bob.request("DELETE"),
        lambda bob: bob.request("PATCH", "/refs/main", json={"target": "main~1"}),
        lambda bob: rewrite(bob, "purge", run="middle"),
        lambda bob: bob.record() and rewrite(bob, "trim", keep=1),
    ],
    ids=["deleted", "force-pushed", "purged", "trimmed"],
)
def test_losing_a_run_hides_none_that_came_after(line, lose):
    _, bob, _, middle, descendants = line
    result(lose(bob))
    wait_until(lambda: bob.get().is_success or not bob.bare.exists())
    bob.namespace.repo("di").record(id="late", **shown(bob, middle))
    assert descendants() == [("cy", "last", 2), ("di", "late", 2)]


def test_a_run_may_cite_an_id_from_before_a_rewrite(line):
    ada, bob, root, _, descendants = line
    for repo in (ada, bob):
        result(rewrite(repo, "trim", keep=1))
    ada.namespace.repo("di").record(id="late", **shown(ada, root))
    assert sorted(descendants()) == [("bob", "middle", 1), ("cy", "last", 2), ("di", "late", 1)]


def test_copies_of_a_run_count_once(line, git):
    _, bob, _, middle, descendants = line
    namespace, fork = bob.namespace, bob.fork("fork")
    result(rewrite(bob.fork("trimmed"), "trim", keep=1))
    git.clone(bob)("push", namespace.repo("mirror").remote(), "main")
    namespace.repo("di").record(id="of-fork", **shown(fork, middle))
    assert sorted(descendants()) == [("bob", "middle", 1), ("cy", "last", 2), ("di", "of-fork", 2)]
    assert descendants(fork.mint("read", examples=["s"])) == [("fork", "middle", 1)]
    result(bob.request("DELETE"))
    assert descendants()[0] == ("fork", "middle", 1) and len(descendants()) == 3


def test_a_fork_in_another_namespace_is_not_shown(line):
    _, bob, _, _, descendants = line
    elsewhere = Namespace(bob.server, f"{bob.namespace.name}-other")
    bob.fork("private", namespace=elsewhere.name)
    result(bob.request("DELETE"))
    assert descendants(bob.namespace.mint("*", "read")) == [("cy", "last", 2)]

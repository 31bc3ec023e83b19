from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.agent_host import Agent, Host
from tests.support.server import ROOT

TOOLS = ("--connector", ROOT / "tests/codemode/agents/tools.py")

_numbers = count()


@pytest.fixture(scope="session")
def host(server, tmp_path_factory):
    shared = Host(
        server, tmp_path_factory.mktemp("host"), "agents", TOOLS, run_seconds=5, run_calls=200
    ).start()
    yield shared
    shared.finish()


@pytest.fixture
def agent(host):
    return Agent(host, f"a{next(_numbers)}")


@pytest.fixture
def new_host(server, tmp_path_factory):
    def make(options=TOOLS, on=server, **settings):
        made = Host(on, tmp_path_factory.mktemp("host"), f"agents{next(_numbers)}", options, **settings)
        hosts.callback(made.finish)
        return made.start()

    with ExitStack() as hosts:
        yield make

from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.git import Git
from tests.support.server import Namespace, Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that need no settings of their own."""
    shared = Server(tmp_path_factory.mktemp("server")).start()
    yield shared
    shared.finish()


@pytest.fixture
def new_server(tmp_path_factory):
    servers = []

    def make(start=True, **settings):
        servers.append(Server(tmp_path_factory.mktemp("server"), **settings))
        return servers[-1].start() if start else servers[-1]

    yield make
    for each in servers:
        each.finish()


@pytest.fixture
def namespace(server):
    return Namespace(server, f"ns{next(_numbers)}")


@pytest.fixture
def repo(namespace):
    return namespace.create()


@pytest.fixture
def git(tmp_path):
    (tmp_path / "home").mkdir()
    return Git(tmp_path, tmp_path / "home")

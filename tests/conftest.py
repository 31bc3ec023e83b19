from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.git import Git
from tests.support.remote import Authority, GitRemote
from tests.support.server import Namespace, Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = count()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def server(tmp_path_factory, authority):
    """Shared by the tests that need no settings of their own. It may call one loopback address."""
    folder, trust = tmp_path_factory.mktemp("server"), {"SSL_CERT_FILE": authority.file}
    shared = Server(folder, trust, allow_networks="127.0.0.1, ::1").start()
    yield shared
    shared.finish()


@pytest.fixture
def new_server(tmp_path_factory):
    def make(start=True, **settings):
        made = Server(tmp_path_factory.mktemp("server"), **settings)
        servers.callback(made.finish)
        return made.start() if start else made

    with ExitStack() as servers:
        yield make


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


@pytest.fixture
def remote(git, authority):
    with GitRemote(git, authority) as serving:
        yield serving

from contextlib import ExitStack, closing
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.git import Git
from tests.support.remote import Authority, GitRemote
from tests.support.server import Namespace, Server
from tests.support.services import S3, Postgres, Services

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = count()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="Give each server PostgreSQL and a bucket.")


def pytest_runtest_setup(item):
    if item.config.getoption("cluster") and item.get_closest_marker("one_machine"):
        pytest.skip("it looks into the data folder")


@pytest.fixture(scope="session")
def services():
    with closing(Postgres()) as postgres, closing(S3()) as s3:
        yield Services(postgres, s3)


@pytest.fixture(scope="session")
def new_storage(request):
    """Gives the environment that decides where a new server keeps its data."""
    return request.getfixturevalue("services").new_cluster if request.config.getoption("cluster") else dict


@pytest.fixture(scope="session")
def server(tmp_path_factory, authority, new_storage):
    """Shared by the tests that need no settings of their own. It may call one loopback address."""
    folder, trust = tmp_path_factory.mktemp("server"), {"SSL_CERT_FILE": authority.file, **new_storage()}
    shared = Server(folder, trust, allow_networks="127.0.0.1, ::1").start()
    yield shared
    shared.finish()


@pytest.fixture
def new_server(tmp_path_factory, new_storage):
    def make(start=True, environment=None, **settings):
        made = Server(tmp_path_factory.mktemp("server"), new_storage() | (environment or {}), **settings)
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

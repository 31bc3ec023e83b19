from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Namespace, Server


@pytest.fixture
def cluster(services):
    return services.new_cluster()


@pytest.fixture
def nodes(new_server, cluster):
    def start(how_many=3, **settings):
        """All at once, as they would race to set up a new database."""
        made = [new_server(False, cluster, allow_networks="127.0.0.1", **settings) for _ in range(how_many)]
        with ThreadPoolExecutor() as pool:
            return [Namespace(server) for server in pool.map(Server.start, made)]

    return start

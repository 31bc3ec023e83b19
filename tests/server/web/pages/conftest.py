from contextlib import ExitStack

import pytest

from tests.support.site import Site


@pytest.fixture
def visit(server):
    def sign_in(token, at=server):
        clients.callback((site := Site(at, token)).close)
        return site

    with ExitStack() as clients:
        yield sign_in


@pytest.fixture
def site(visit, server):
    return visit(server.admin)

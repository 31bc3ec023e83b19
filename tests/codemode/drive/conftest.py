import json
from itertools import count

import pytest

from tests.support.mcp_client import over_stdio
from tests.support.server import Namespace, result

_numbers = count()


@pytest.fixture(scope="session")
def drives(server):
    return Namespace(server, "drives")


@pytest.fixture(scope="session")
def session(drives, tmp_path_factory):
    with over_stdio(drives, tmp_path_factory.mktemp("mcp")) as opened:
        yield opened


class Disk:
    """A repo on the shared drive. In code, `M` is its path and `N` that of a second one."""

    def __init__(self, session, drives):
        self.session = session
        self.repo, self.other = (drives.create(f"m{next(_numbers)}") for _ in range(2))
        self.path = f"/{self.repo.name}"

    def fill(self, files):
        result(self.repo.commit(files), 201)
        return self

    def code(self, body):
        return f"async () => {{ const M = {json.dumps(self.path)}, N = '/{self.other.name}';\n{body} }}"

    def run(self, body):
        return self.session.run(self.code(body))

    def value(self, expression):
        return self.run(f"return {expression}")["value"]

    def refusal(self, body):
        return self.session.refusal("drive_code", code=self.code(body))

    def files(self, repo=None):
        repo = repo or self.repo
        if not result(repo.get("/log")):
            return {}
        entries = result(repo.get("/tree", recursive=True))["entries"]
        return {each["path"]: repo.read(each["path"]) for each in entries if each["type"] != "tree"}


@pytest.fixture
def disk(session, drives):
    return Disk(session, drives)

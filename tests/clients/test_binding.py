import subprocess
from pathlib import Path

import pytest

from tests.support.server import clean_environment, result

pytestmark = pytest.mark.clients


def test_the_module_stands_in_for_the_workers_binding(namespace, git, remote):
    source, server = git.init(), namespace.server
    source.commit({"a/b c.txt": "hello"})
    done = subprocess.run(
        ["node", Path(__file__).with_name("binding.mjs")],
        env=clean_environment(
            URL=server.url, TOKEN=server.admin, NAMESPACE=namespace.name, SOURCE=remote.address(source)
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [each["name"] for each in result(namespace.get("/repos"))] == ["fork", "copy"]

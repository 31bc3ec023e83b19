import json
import subprocess
from pathlib import Path

import pytest

from tests.support.server import clean_environment

pytestmark = pytest.mark.clients


def test_what_codemode_gits_sink_does(namespace, git, tmp_path):
    repo = namespace.repo()
    done = subprocess.run(
        ["node", Path(__file__).with_name("isomorphic.mjs")],
        cwd=tmp_path,
        env=clean_environment(
            URL=repo.server.url, TOKEN=namespace.mint("*", "admin"), NAMESPACE=namespace.name
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    second = seen["pushed"][1]
    assert (seen["whileEmpty"], seen["shown"]) == ([], 'async () => "first"\n')
    assert seen["listed"] == [{"ref": "refs/heads/main", "oid": second}]
    assert seen["listedByV1"][0] == {"ref": "HEAD", "oid": second, "target": "refs/heads/main"}
    assert (seen["cloned"], seen["stalePush"]) == ([second], "refused")
    assert git.verified_clone(repo)("rev-list", "--reverse", "main").split() == seen["pushed"]

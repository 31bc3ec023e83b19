"""The manual's examples of each way in, as they are written."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.frameworks.model import Model, calling
from tests.frameworks.workers import miniflare
from tests.support.manual import blocks
from tests.support.server import BIN, ROOT, Namespace, clean_environment
from tests.support.traces import QUESTION, runs

pytestmark = pytest.mark.frameworks


def run(*command, **environment):
    done = subprocess.run(command, env=clean_environment(**environment), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_way_in(new_server, tmp_path):
    server, page = new_server(trace_settle_seconds=0.3), "docs/recording.md"
    [minting], [tracing] = blocks(page, "sh"), blocks("docs/traces.md", "sh")
    script = f"PATH={BIN}:$PATH\n{tracing}{minting}env".replace(":8418", f":{server.port}")
    printed = run("bash", "-ec", script, ARTIFACTS_DATA=server.data, ARTIFACTS_URL=server.url)
    exported = dict(re.findall(r"(?m)^((?:ARTIFACTS|OTEL)_\w+)=(.*)", printed))
    del exported["ARTIFACTS_DATA"]
    replies = [
        "<code>final_answer(price('lamp') + price('bulb'))</code>",
        *([calling("run_code", code="await price(item='bulb') + 30")], "42"),
        "42",
        *([calling("codemode", code="async () => 12 + (await shop.price({ item: 'lamp' }))")], "42"),
        "<code>final_answer(6 * 7)</code>",
    ]
    with Model(*replies) as model:
        exported |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused", "XDG_STATE_HOME": tmp_path}
        for program in blocks(page, "python") + blocks("docs/traces.md", "python"):
            (tmp_path / "agent.py").write_text(program)
            run(sys.executable, tmp_path / "agent.py", **exported)
        shutil.copy(ROOT / "deploy/artifacts.mjs", tmp_path)
        (tmp_path / "agent.mjs").write_text(*blocks(page, "js"))
        with miniflare(tmp_path, tmp_path / "agent.mjs", **exported) as worker:
            assert worker.post("", content=QUESTION).text == "42"
        run(
            sys.executable,
            "-c",
            *blocks("README.md", "python"),
            **exported | {"ARTIFACTS_TOKEN": server.admin},
        )
    # The last agents have other tools than the first two.
    assert ["Verified example 1" in each for each in model.prompts()] == [False, True, True, *[False] * 4]
    found = runs(Namespace(server), 7)
    assert sorted((each["repo"], each["status"], each["verdict"]) for each in found) == [
        *[("agent-ada", "completed", "right")] * 2,
        *[("agent-bob", "completed", "right")] * 2,
        *[("agent-cy", "completed", "right")] * 2,
        ("agent-dee", "completed", None),
    ]


def test_the_public_names():
    from artifacts_server.integrations import adk, langchain, openai_agents, pydantic_ai, recorder, smolagents

    assert adk.__all__ == langchain.__all__ == openai_agents.__all__ == ["Memory"]
    assert (smolagents.__all__, pydantic_ai.__all__) == (["Memory", "remember"], ["Memory"])
    manual = (ROOT / "docs/recording.md").read_text()
    assert [name for name in recorder.Options.__annotations__ if f"`{name}`" not in manual] == []

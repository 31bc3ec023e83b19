import pytest

from tests.frameworks.model import Model


def pytest_ignore_collect(config):
    """These modules import the frameworks, which `make test` does not install."""
    return None if config.getoption("markexpr") == "frameworks" else True


@pytest.fixture
def environment(namespace, tmp_path):
    """What an agent's process is given, with a token that may only add runs and examples."""
    token = namespace.mint("agent-*", "append", create=True, examples=["shop"])
    own = {"ARTIFACTS_URL": namespace.server.url, "ARTIFACTS_TOKEN": token, "XDG_STATE_HOME": str(tmp_path)}
    return own | {"OPENAI_API_KEY": "unused"}


@pytest.fixture
def in_this_process(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def model():
    with Model() as scripted:
        yield scripted

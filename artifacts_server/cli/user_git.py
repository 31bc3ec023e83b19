"""Running the user's own git, with the user's own config."""

import os
import subprocess
from collections.abc import Mapping

import click


def run(*arguments: str, failure: str, env: Mapping[str, str] = {}) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, env={**os.environ, **env})
    except FileNotFoundError:
        raise click.ClickException("there is no git on PATH") from None
    if done.returncode:
        raise click.ClickException(f"{failure}: {done.stderr.decode('utf-8', 'replace')}")
    return os.fsdecode(done.stdout).strip()


def bearing(token: str) -> dict[str, str]:
    """The environment in which git sends a token, which keeps it off the command line."""
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Bearer {token.strip()}",
        "GIT_TERMINAL_PROMPT": "0",
    }

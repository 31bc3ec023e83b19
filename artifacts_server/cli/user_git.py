"""Running the user's own git, with the user's own config."""

import os
import re
import subprocess
from collections.abc import Mapping

import click

MAX_SHOWN_CHARACTERS = 1000

_REFUSED_REF = re.compile(r"(?m)^ ! \[[^]]*\] +(\S+) -> \S+ \((.*)\)$")


def run(*arguments: str, failure: str, env: Mapping[str, str] = {}, stdin: str | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments],
            input=stdin.encode() if stdin else None,
            capture_output=True,
            env={**os.environ, **env},
        )
    except FileNotFoundError:
        raise click.ClickException("there is no git on PATH") from None
    if done.returncode:
        raise click.ClickException(f"{failure}: {_summary(done.stderr.decode('utf-8', 'replace'))}")
    return os.fsdecode(done.stdout).strip()


def _summary(complaint: str) -> str:
    """Git gives a refused push's reason again for each ref."""
    refused: dict[str, list[str]] = {}
    for ref, reason in _REFUSED_REF.findall(complaint):
        refused.setdefault(reason, []).append(ref)
    if len(refused) > 1:  # These were refused only for the others' sake.
        refused = {reason: refs for reason, refs in refused.items() if "atomic push" not in reason} or refused
    told = [
        f"{reason} ({refs[0]}{f' and {len(refs) - 1:,} more' if refs[1:] else ''})"
        for reason, refs in refused.items()
    ]
    text = "; ".join(told) or complaint
    return (
        text
        if len(text) <= MAX_SHOWN_CHARACTERS
        else f"{text[:MAX_SHOWN_CHARACTERS]}... (the rest is left out)"
    )


def bearing(token: str) -> dict[str, str]:
    """The environment in which git sends a token, which keeps it off the command line."""
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Bearer {token.strip()}",
        "GIT_TERMINAL_PROMPT": "0",
    }

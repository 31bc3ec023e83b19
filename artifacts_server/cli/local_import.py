"""Importing a repo from this machine. One atomic push creates it, so a failure leaves nothing behind."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import own_token

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.repos import Repo

MAX_SHOWN_CHARACTERS = 1000

_REFUSED_REF = re.compile(r"(?m)^ ! \[[^]]*\] +(\S+) -> \S+ \((.*)\)$")
_COPIED = ("refs/heads/", "refs/tags/", "refs/notes/")


def run(*arguments: str, failure: str, env: Mapping[str, str] = {}, stdin: str | None = None) -> str:
    """Runs git and returns its output. If git fails, the error's message starts with `failure`."""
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
    """Shortens git's error output, which repeats a refused push's reason for each ref."""
    refused: dict[str, list[str]] = {}
    for ref, reason in _REFUSED_REF.findall(complaint):
        refused.setdefault(reason, []).append(ref)
    if len(refused) > 1:  # An atomic push also refuses sound refs, which says nothing of the cause.
        refused = {reason: refs for reason, refs in refused.items() if "atomic push" not in reason} or refused
    reasons = [
        f"{reason} ({refs[0]}{f' and {len(refs) - 1:,} more' if refs[1:] else ''})"
        for reason, refs in refused.items()
    ]
    text = "; ".join(reasons) or complaint
    return (
        text
        if len(text) <= MAX_SHOWN_CHARACTERS
        else f"{text[:MAX_SHOWN_CHARACTERS]}... (the rest is left out)"
    )


def token_environment(token: str) -> dict[str, str]:
    """Returns the environment that makes git send a token, which keeps it off the command line."""
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Bearer {token.strip()}",
        "GIT_TERMINAL_PROMPT": "0",
    }


def import_folder(client: "Client", repo: str, folder: str, *, branch: str | None, **fields: Any) -> "Repo":
    # The git directory is named outright, since git would take a plain folder for the repo around it.
    git_dir = Path(folder, ".git") if Path(folder, ".git").exists() else Path(folder)

    def git(*arguments: str, failure: str = f"{folder} is not a git repo", **env: str) -> str:
        return run(f"--git-dir={git_dir}", *arguments, failure=failure, env=env)

    refs = git("for-each-ref", "--format=%(refname)", *_COPIED).split("\n")
    if branch and f"refs/heads/{branch}" not in refs:
        raise click.ClickException(f"{folder} has no branch {branch}")
    if git("rev-parse", "--show-object-format") != "sha1":
        raise click.ClickException(f"{folder} is a SHA-256 repo, and only SHA-1 is supported")
    _require_free(client, repo)
    default = branch or git("branch", "--show-current")
    if refs == [""]:
        client.create_repo(repo, default_branch=default or None)
    else:
        wanted = [f"{prefix}*" for prefix in _COPIED]
        if branch:
            tags = git("for-each-ref", "--format=%(refname)", f"--merged=refs/heads/{branch}", "refs/tags/")
            wanted = [f"refs/heads/{branch}", *filter(None, tags.split("\n"))]
        token = own_token(client)
        git(
            "push",
            "--atomic",
            "--no-verify",
            "--quiet",
            "--recurse-submodules=no",
            f"{client.url}/git/{repo}.git",
            *(f"{name}:{name}" for name in wanted),
            failure="nothing was imported",
            **token_environment(token),
        )
        try:
            _upload_lfs(client, repo, git_dir, wanted)
        except BaseException:
            client.delete_repo(repo)
            raise
    known = default if f"refs/heads/{default}" in refs else None
    return client.update_repo(repo, default_branch=known, **fields)


def _upload_lfs(client: "Client", repo: str, git_dir: Path, refs: list[str]) -> None:
    """Sends the LFS objects that the refs point at. It reads Git LFS's folder, and needs no `git lfs`."""
    from artifacts_server.wire import lfs

    git = partial(run, f"--git-dir={git_dir}", failure="nothing was imported")
    small = (
        "--objects",
        "--no-object-names",
        "--filter=object:type=blob",
        f"--filter=blob:limit={lfs.POINTER_BYTES}",
    )
    tips = git("for-each-ref", "--format=%(objectname)", *(name.removesuffix("*") for name in refs))
    ids = git("rev-list", *small, "--filter-provided-objects", "--stdin", stdin=f"{tips}\n")
    blobs = git("cat-file", "--batch=%(objectname)", stdin=f"{ids}\n") if ids else ""
    pointers = (lfs.read_pointer(os.fsencode(each)) for each in re.split(r"(?m)^[0-9a-f]{40}\n", blobs))
    common = Path(git("rev-parse", "--path-format=absolute", "--git-common-dir"))
    store = common / git("config", "--default=lfs", "lfs.storage") / "objects"
    files = {each.oid: store / each.oid[:2] / each.oid[2:4] / each.oid for each in pointers if each}
    for oid, path in files.items():
        if path.exists():
            with path.open("rb") as file:
                client.upload_lfs_object(repo, file, oid=oid)
    if lacking := sum(not path.exists() for path in files.values()):
        advice = "Run `git lfs fetch --all` in the folder, and then `git lfs push --all` to the new repo"
        click.echo(f"The repo has {lacking:,} LFS pointers without their files. {advice}.", err=True)


def _require_free(client: "Client", repo: str) -> None:
    from artifacts_server.client import ApiError

    if client.get_own_token().scope != "admin":
        raise click.ClickException("Insufficient permissions: an import needs the admin scope")
    try:
        client.get_repo(repo)
    except ApiError as refusal:
        if refusal.status == 404:
            return
        raise
    raise click.ClickException(f"repo already exists: {repo}")

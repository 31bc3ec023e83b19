"""Importing a repo from this machine. One atomic push creates it, so a failure leaves nothing behind."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli import user_git
from artifacts_server.cli.connection import own_token

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.repos import Repo

_COPIED = ("refs/heads/", "refs/tags/", "refs/notes/")


def import_folder(client: "Client", repo: str, folder: str, *, branch: str | None, **fields: Any) -> "Repo":
    # Named outright, or git would take a plain folder for the repo around it.
    git_dir = Path(folder, ".git") if Path(folder, ".git").exists() else Path(folder)

    def git(*arguments: str, failure: str = f"{folder} is not a git repo", **env: str) -> str:
        return user_git.run(f"--git-dir={git_dir}", *arguments, failure=failure, env=env)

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
            *("push", "--atomic", "--no-verify", "--quiet", "--recurse-submodules=no"),
            *(f"{client.url}/git/{repo}.git", *(f"{name}:{name}" for name in wanted)),
            failure="nothing was imported",
            **user_git.bearing(token),
        )
    known = default if f"refs/heads/{default}" in refs else None
    return client.update_repo(repo, default_branch=known, **fields)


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

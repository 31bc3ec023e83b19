"""Copying a repo from an HTTPS remote."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from artifacts_server.errors import NotAGitRemote, NotFound, Refusal, RemoteWantsCredentials, Unavailable
from artifacts_server.git import quarantine
from artifacts_server.git.program import Git, GitFailed
from artifacts_server.settings import Settings
from artifacts_server.tasks import in_thread
from artifacts_server.wire.runs import HIDDEN

_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$IMPORT_USERNAME" "$IMPORT_PASSWORD"; }; f"""


class Remote(NamedTuple):
    url: str
    """Without credentials."""
    origin: str
    """Its scheme, host and port. Only these are given the credentials, wherever a redirect leads."""
    username: str
    password: str


async def clone(
    git: Git,
    settings: Settings,
    remote: Remote,
    proxy: str,
    folder: Path,
    branch: str | None,
    depth: int | None,
) -> None:
    config = {
        "protocol.allow": "never",
        "protocol.https.allow": "always",
        "http.proxy": proxy,
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": str(math.ceil(settings.stall_seconds)),
        "init.defaultBranch": "main",
    }
    env = quarantine.allocation_cap(settings.max_push_objects, settings)
    trace = folder.with_suffix(".trace")
    await in_thread(trace.touch)
    env["GIT_TRACE_PACKET"] = str(trace)
    if authorities := os.environ.get("SSL_CERT_FILE"):
        config["http.sslCAInfo"] = authorities
    if remote.username or remote.password:
        config[f"credential.{remote.origin}.helper"] = _HELPER
        env |= {"IMPORT_USERNAME": remote.username or "x", "IMPORT_PASSWORD": remote.password}
    options = [f"--depth={depth}"] if depth else []
    if branch:
        options += ["--single-branch", f"--branch={branch}"]
    elif not depth:
        options += ["--config=remote.origin.fetch=+refs/notes/*:refs/notes/*"]
    arguments = ("clone", "--bare", "--quiet", "--template=", *options, "--", remote.url, folder.name)
    try:
        await git.run(folder.parent, *arguments, env=env, config=config)
    except GitFailed as failure:
        raise quarantine.explain(failure, settings) or _explain(str(failure), remote) from None
    # Git takes any web page for an empty repo in its "dumb" protocol.
    if not re.search(rb"< (# service=|version 2)", await in_thread(trace.read_bytes)):
        raise _not_a_remote(remote)


def _not_a_remote(remote: Remote) -> Refusal:
    return NotAGitRemote(f"{remote.url} is not a git repo on smart HTTPS", pointer="/url")


def _explain(complaint: str, remote: Remote) -> Refusal:
    if re.search(
        "could not read (Username|Password)|Authentication failed|returned error: 40[13]", complaint
    ):
        wanted = "refused the credentials" if remote.password else "wants credentials, or has no such repo"
        return RemoteWantsCredentials(f"{remote.url} {wanted}")
    if "Remote branch" in complaint:
        return NotFound("Branch not found in the remote", pointer="/branch")
    if re.search(
        "not found|not valid|is this a git repository|not supported|dumb http|error: 4(?!29)", complaint
    ):
        return _not_a_remote(remote)
    if remote.password:
        complaint = complaint.replace(remote.password, HIDDEN)
    return Unavailable(f"the import failed: {complaint}")

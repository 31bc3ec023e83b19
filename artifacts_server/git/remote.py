"""Copying a repo from an HTTPS remote."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import NotAGitRemote, NotFound, Refusal, RemoteWantsCredentials, Unavailable
from artifacts_server.git import quarantine
from artifacts_server.git.program import Git, GitFailed
from artifacts_server.settings import Settings
from artifacts_server.wire.runs import HIDDEN

_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$IMPORT_USERNAME" "$IMPORT_PASSWORD"; }; f"""
_HTTP_STATUS = re.compile(rb"<= Recv header: HTTP/[0-9.]+ ([0-9]{3})")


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
    # Git leaves credentials out of these.
    env |= {"GIT_TRACE_PACKET": str(trace), "GIT_TRACE_CURL": str(trace), "GIT_TRACE_CURL_NO_DATA": "1"}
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
        statuses = _HTTP_STATUS.findall(await in_thread(trace.read_bytes))
        last_status = int(statuses[-1]) if statuses else 0
        raise quarantine.explain(failure, settings) or _explain(str(failure), last_status, remote) from None
    # Git takes any web page for an empty repo in its "dumb" protocol.
    if not re.search(rb"< (# service=|version 2)", await in_thread(trace.read_bytes)):
        raise _not_a_remote(remote)


def _not_a_remote(remote: Remote) -> Refusal:
    return NotAGitRemote(f"{remote.url} is not a git repo on smart HTTPS", pointer="/url")


def _explain(complaint: str, status: int, remote: Remote) -> Refusal:
    """Goes by the last HTTP status and by git's own words. libcurl's change from release to release."""
    if status in (401, 403):
        wanted = "refused the credentials" if remote.password else "wants credentials, or has no such repo"
        return RemoteWantsCredentials(f"{remote.url} {wanted}")
    if "Remote branch" in complaint:
        return NotFound("Branch not found in the remote", pointer="/branch")
    if 300 <= status < 400:
        return NotAGitRemote(f"{remote.url} redirects in a circle, or away from HTTPS", pointer="/url")
    if (400 <= status < 500 and status not in (408, 429)) or re.search("not valid|dumb http", complaint):
        return _not_a_remote(remote)
    if remote.password:
        complaint = complaint.replace(remote.password, HIDDEN)
    return Unavailable(f"the import failed: {complaint}")

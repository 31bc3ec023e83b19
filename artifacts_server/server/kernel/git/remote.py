"""Git as the client of an HTTP remote."""

import math
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import (
    NotAGitRemote,
    NotFound,
    Refusal,
    RemoteWantsCredentials,
    TooLarge,
    Unavailable,
)
from artifacts_server.server.kernel.git import quarantine
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.program import Git, GitFailed
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire.runs import HIDDEN

MAX_LISTING_BYTES = 32 << 20
REFS_PER_PUSH = 200
# A shorter user name is no token, and hiding it would garble a message.
SHORTEST_SECRET_NAME = 16

_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$REMOTE_USERNAME" "$REMOTE_PASSWORD"; }; f"""
_HTTP_STATUS = re.compile(rb"<= Recv header: HTTP/[0-9.]+ ([0-9]{3})")
_PUSHED = re.compile(rb"(?m)^(.)\t\w+:(\S+)\t(.*)")


class Remote(NamedTuple):
    url: str
    """The remote's URL, without credentials."""
    origin: str
    """Its scheme, host and port. Only these are given the credentials, wherever a redirect leads."""
    username: str
    password: str

    @property
    def is_plain(self) -> bool:
        return self.origin.startswith("http:")

    def hidden(self, text: str) -> str:
        """Hides the credentials in a text, since a remote may repeat what it was sent."""
        login = b64encode(f"{self.username or 'x'}:{self.password}".encode()).decode()
        name = self.username if len(self.username) >= SHORTEST_SECRET_NAME else ""
        for secret in filter(None, (login, self.password, name)):
            text = text.replace(secret, HIDDEN)
        return text.replace("\0", "")


class Connection:
    """The git commands that talk to one remote, through a proxy."""

    def __init__(
        self, git: Git, settings: Settings, remote: Remote, proxy: str, workspace: Path, what: str
    ) -> None:
        self._git, self._settings, self.remote, self._what = git, settings, remote, what
        self._trace = workspace / "remote.trace"
        self._config = {
            "protocol.allow": "never",
            "protocol.https.allow": "always",
            "protocol.http.allow": "always" if remote.is_plain else "never",
            "http.proxy": proxy,
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(math.ceil(settings.stall_seconds)),
            "init.defaultBranch": "main",
            "fetch.unpackLimit": "1",
        }
        self._env = quarantine.allocation_cap(settings.max_push_objects, settings)
        # Git leaves credentials out of these.
        self._env |= dict.fromkeys(["GIT_TRACE_PACKET", "GIT_TRACE_CURL"], str(self._trace))
        self._env["GIT_TRACE_CURL_NO_DATA"] = "1"
        if authorities := os.environ.get("SSL_CERT_FILE"):
            self._config["http.sslCAInfo"] = authorities
        if remote.username or remote.password:
            self._config[f"credential.{remote.origin}.helper"] = _HELPER
            self._env |= {"REMOTE_USERNAME": remote.username or "x", "REMOTE_PASSWORD": remote.password}

    async def clone(self, folder: Path, branch: str | None, depth: int | None) -> None:
        options = [f"--depth={depth}"] if depth else []
        if branch:
            options += ["--single-branch", f"--branch={branch}"]
        elif not depth:
            options += ["--config=remote.origin.fetch=+refs/notes/*:refs/notes/*"]
        await self._run(
            folder.parent,
            "clone",
            "--bare",
            "--quiet",
            "--template=",
            *options,
            "--",
            self.remote.url,
            folder.name,
        )

    async def refs(self, repo: Path) -> dict[bytes, str]:
        listing = await self._run(repo, "ls-remote", "--refs", "--", self.remote.url)
        found = {
            name: oid.decode()
            for oid, _, name in (line.partition(b"\t") for line in listing.split(b"\n") if line)
        }
        if any(len(oid) != len(ZERO_ID) for oid in found.values()):
            raise NotAGitRemote(
                f"{self.remote.url} is a SHA-256 repo, and only SHA-1 is supported", pointer="/url"
            )
        return found

    async def fetch(self, repo: Path, names: Iterable[bytes]) -> dict[bytes, str]:
        """Fetches refs, and returns their present targets. Git omits one whose history is cut short."""
        numbered = dict(enumerate(names))
        refspecs = b"".join(b"+%s:refs/fetched/%d\n" % (name, number) for number, name in numbered.items())
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--stdin")
        await self._run(repo, "fetch", *options, "--", self.remote.url, stdin=refspecs)
        listing = await self._git.run(
            repo, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/fetched"
        )
        return {numbered[int(number)]: oid.decode() for number, oid in map(bytes.split, listing.splitlines())}

    async def push(self, repo: Path, targets: Mapping[bytes, str]) -> dict[bytes, str]:
        """Pushes without force, and returns the reason for each ref that was refused."""
        refspecs = [b"%s:%s" % (oid.encode(), name) for name, oid in targets.items()]
        refused = dict.fromkeys(targets, "the upstream did not say")
        for start in range(0, len(refspecs), REFS_PER_PUSH):
            some = refspecs[start : start + REFS_PER_PUSH]
            report = await self._run(repo, "push", "--porcelain", "--", self.remote.url, *some)
            for flag, name, summary in _PUSHED.findall(report):
                if flag == b"!":
                    refused[name] = self.remote.hidden(summary.decode("utf-8", "replace"))[:500]
                else:
                    refused.pop(name, None)
        return refused

    async def _run(self, repo: Path, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        await in_thread(self._trace.write_bytes, b"")
        output, blocks = (
            bytearray(),
            self._git.stream(repo, *arguments, stdin=stdin, env=self._env, config=self._config),
        )
        try:
            async with aclosing(blocks):
                async for block in blocks:
                    output += block
                    if len(output) > MAX_LISTING_BYTES:
                        raise TooLarge.over("the remote's list of refs", MAX_LISTING_BYTES)
        except GitFailed as failure:
            # A push whose report names the refused refs has not failed as a whole.
            if b"\n!\t" not in output or b"[remote failure]" in output:
                statuses = _HTTP_STATUS.findall(await in_thread(self._trace.read_bytes))
                refusal = self._explain(str(failure), int(statuses[-1]) if statuses else 0)
                raise quarantine.explain(failure, self._settings) or refusal from None
        # Git takes any web page for an empty repo in its "dumb" protocol.
        if not re.search(rb"< (# service=|version 2)", await in_thread(self._trace.read_bytes)):
            raise self._not_a_remote()
        return bytes(output)

    def _not_a_remote(self) -> Refusal:
        protocol = "HTTP" if self.remote.is_plain else "HTTPS"
        return NotAGitRemote(f"{self.remote.url} is not a git repo on smart {protocol}", pointer="/url")

    def _explain(self, complaint: str, status: int) -> Refusal:
        """Makes a refusal from the last HTTP status and git's own words. libcurl's vary by release."""
        remote = self.remote
        if status in (401, 403):
            wanted = (
                "refused the credentials" if remote.password else "wants credentials, or has no such repo"
            )
            return RemoteWantsCredentials(f"{remote.url} {wanted}")
        if "Remote branch" in complaint:
            return NotFound("Branch not found in the remote", pointer="/branch")
        if 300 <= status < 400:
            return NotAGitRemote(f"{remote.url} redirects in a circle, or away from HTTPS", pointer="/url")
        if (400 <= status < 500 and status not in (408, 429)) or re.search("not valid|dumb http", complaint):
            return self._not_a_remote()
        return Unavailable(f"{self._what} failed: {remote.hidden(complaint)}")

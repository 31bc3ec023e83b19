"""Merges against `git merge-tree` alone, and Git LFS against nginx. It needs curl and 4 GiB of disk."""

import hashlib
import http.client
import json
import os
import subprocess
import sys
import time
from statistics import median

from tests.benchmarks import content
from tests.benchmarks.contenders import daemon, program
from tests.benchmarks.support import processor, running_server, scratch_folder
from tests.support.git import Git
from tests.support.ports import free_port, listens
from tests.support.server import Namespace, bearer, result, wait_until

MERGES = 40
ROUNDS = 3
MIB = 1 << 20
LFS_MIBS = 1024


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def merges(server, git):
    large, repo = content.large_repo(git), Namespace(server).create()
    large("push", repo.remote(), "main")
    fork, paths = repo.fork("fork"), large("ls-tree", "-r", "--name-only", "main").splitlines()
    connection = http.client.HTTPConnection("127.0.0.1", server.port)

    def post(owner, route, **body):
        connection.request(
            "POST", f"/v1/namespaces/demo/repos/{owner.name}/{route}", json.dumps(body), bearer(server.admin)
        )
        with connection.getresponse() as reply:
            assert reply.status == 201, reply.read()
            reply.read()

    def commit(owner, **fields):
        post(owner, "commits", message="m", changes=[{"path": paths.pop(), "content": "changed"}], **fields)

    for owner, title in ((repo, "a branch"), (fork, "a fork")):
        times = []
        for number in range(MERGES):
            commit(owner, branch=(branch := f"work{number}"))
            committing = seconds(commit, repo)
            large("fetch", repo.remote(), "+main:refs/ours")
            large("fetch", owner.remote(), f"+{branch}:refs/theirs")
            command = ["git", "merge-tree", "--write-tree", "refs/ours", "refs/theirs"]
            alone = seconds(subprocess.check_output, command, cwd=large.path)
            times.append(
                (alone, committing, seconds(post, repo, "merges", source=branch, source_repo=owner.name))
            )
        alone, committing, merging = (median(each) * 1000 for each in zip(*times, strict=True))
        print(
            f"A merge from {title}: {merging:.1f} ms. merge-tree alone takes {alone:.1f} ms and a small "
            f"commit {committing:.1f} ms, so that is {merging / (alone + committing):.1f} times their sum."
        )


def transfers(server, folder):
    file, digest, port = folder / "large", hashlib.sha256(), free_port()
    with file.open("wb") as output:
        for _ in range(LFS_MIBS):
            digest.update(block := os.urandom(MIB))
            output.write(block)
    temporary = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "fastcgi", "proxy", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"{'user root;' * (os.getuid() == 0)} daemon off; pid {folder}/pid; events {{}} http {{ {temporary} "
        f"access_log off; sendfile on; client_max_body_size 0; "
        f"server {{ listen 127.0.0.1:{port}; root {folder}; dav_methods PUT; }} }}"
    )
    (headers := folder / "headers").write_text(f"Authorization: Bearer {server.admin}")

    def curl(url, *options, then=lambda: None):
        os.sync()
        command = ["curl", "-fsS", "-o", os.devnull, "-H", f"@{headers}", *options, url]
        return LFS_MIBS / seconds(lambda: (subprocess.run(command, check=True), then()))

    rates = []
    with daemon([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]):
        wait_until(lambda: listens(port))
        for number in range(ROUNDS):
            repo, theirs = Namespace(server).create(f"lfs{number}"), f"http://127.0.0.1:{port}/stored"
            ours = f"{repo.url}/info/lfs/objects/{digest.hexdigest()}"
            row = []
            for then in (lambda: None, os.sync):
                (folder / "stored").unlink(missing_ok=True)
                row.append(curl(theirs, "-T", file, then=then))
            rates.append((*row, curl(ours, "-T", file), curl(theirs), curl(ours)))
            result(repo.request("DELETE"))
    unsynced, synced, stored, theirs, served = map(median, zip(*rates, strict=True))
    print(f"Storing 1 GiB: {stored:,.0f} MiB/s, {stored / unsynced:.2f} of nginx's {unsynced:,.0f}.", end=" ")
    print(f"With a sync afterwards, nginx does {synced:,.0f}.")
    print(f"Serving it: {served:,.0f} MiB/s, {served / theirs:.2f} of nginx's {theirs:,.0f}.")


if __name__ == "__main__":
    print(f"On {processor()}.")
    with scratch_folder() as scratch, running_server(pack_grace_seconds=0) as running:
        if "merges" in (wanted := sys.argv[1:] or ["merges", "lfs"]):
            merges(running, Git(scratch, scratch))
        if "lfs" in wanted:
            transfers(running, scratch)

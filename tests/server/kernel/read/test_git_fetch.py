import os
import random
import socket
import sys

import pytest

from tests.support import protocol
from tests.support.protocol import packet, packets
from tests.support.server import Namespace, wait_until

versions = pytest.mark.parametrize("version", [0, 1, 2])


@pytest.fixture
def history(repo, git):
    work = git.init()
    commits = [
        work.commit({"file": f"version {number}", f"dir/{number}": f"kept {number}"}) for number in range(5)
    ]
    work("tag", "-a", "v1", "-m", "first", commits[1])
    work("push", repo.remote(), "main", "v1")
    return commits


def speaking(version):
    return "-c", f"protocol.version={version}"


@versions
def test_clone_then_fetch(repo, git, history, version):
    copy = git.clone(repo, *speaking(version))
    assert copy("rev-parse", "HEAD", "v1^{}").split() == [history[-1], history[1]]
    sha = repo.record()
    copy("pull")
    assert copy("rev-parse", "HEAD") == sha
    copy("fsck", "--strict")


@versions
def test_the_requested_protocol_is_the_one_spoken(repo, history, version):
    reply = repo.server.api.get(
        f"{repo.url}/info/refs?service=git-upload-pack", headers={"Git-Protocol": f"version={version}"}
    )
    announced = [line for line in packets(reply.content) if line and line.startswith(b"version")]
    assert announced == ([b"version %d\n" % version] if version else [])
    assert reply.headers["Content-Type"] == "application/x-git-upload-pack-advertisement"


@pytest.mark.one_machine
def test_the_advertisement_lists_what_git_itself_would(repo, git, history):
    git.verified_clone(repo)
    ours = repo.server.api.get(f"{repo.url}/info/refs?service=git-upload-pack").content
    theirs = git.raw("upload-pack", "--stateless-rpc", "--advertise-refs", repo.bare)

    def refs(lines):
        return [line and line.partition(b"\0")[0].strip() for line in lines]

    assert refs(packets(ours))[2:] == refs(packets(theirs))


@versions
def test_shallow_clone_deepens_and_unshallows(repo, git, history, version):
    copy = git.clone(repo, *speaking(version), "--depth", "1", "--no-tags")
    assert copy("rev-list", "--count", "HEAD") == "1"
    copy("fetch", "--deepen", "1")
    assert copy("rev-list", "--count", "HEAD") == "2"
    copy("fetch", "--shallow-exclude", "v1")
    assert copy("rev-list", "--count", "HEAD") == "3"
    copy("fetch", "--unshallow")
    assert copy("rev-list", "HEAD").split() == history[::-1]


@versions
@pytest.mark.parametrize("omitted", ["blob:none", "tree:0"])
def test_partial_clone_fetches_the_rest_on_demand(repo, git, history, version, omitted):
    copy = git.clone(repo, *speaking(version), f"--filter={omitted}")
    assert "?" in copy("rev-list", "--objects", "--missing=print", "HEAD")
    assert copy("show", f"{history[0]}:file") == "version 0"


@versions
def test_fetch_by_id(repo, git, history, version):
    copy = git.init()
    copy(*speaking(version), "fetch", repo.remote(), history[2])
    assert copy("rev-parse", "FETCH_HEAD") == history[2]


def test_another_repos_commit_cannot_be_fetched_by_id(repo, git, history):
    secret = repo.namespace.create("other").record()
    assert "not our ref" in git.init().fails("fetch", repo.remote(), secret)


def test_an_empty_repo_knows_its_default_branch(namespace, git):
    repo = namespace.create(default_branch="trunk")
    assert git.clone(repo)("symbolic-ref", "HEAD") == "refs/heads/trunk"
    assert git(*speaking(0), "ls-remote", repo.remote()) == ""


@versions
def test_a_fetch_of_many_refs_is_gzipped_and_works(repo, git, version):
    work = git.init()
    for number in range(40):
        work.commit()
        work("branch", f"branch-{number}")
    work("push", "--all", repo.remote())
    copy = git.init("--bare")
    done = copy.attempt(*speaking(version), "fetch", repo.remote(), "refs/*:refs/*", GIT_TRACE_CURL=1)
    assert done.returncode == 0 and b"Content-Encoding: gzip" in done.stderr
    assert len(copy("for-each-ref").splitlines()) == 41


def test_the_url_works_without_dot_git_and_in_any_case(repo, git, history):
    for url in (repo.remote().removesuffix(".git"), repo.remote().replace("/agent.git", "/AGENT.git")):
        assert git("ls-remote", url, "HEAD").split()[0] == history[-1]


def test_a_pack_is_not_compressed_again(repo, history):
    request = packet(f"want {history[-1]}\n".encode()) + b"0000" + packet(b"done\n")
    reply = protocol.post(repo, "git-upload-pack", request, Accept_Encoding="gzip")
    assert reply.content.startswith(b"0008NAK\nPACK")
    assert "Content-Encoding" not in reply.headers
    assert reply.headers["Content-Type"] == "application/x-git-upload-pack-result"


@pytest.mark.parametrize("version", [0, 2])
@pytest.mark.parametrize("body", [b"zzzz", b"0003", b"00ffshort", packet(b"command=dance\n") + b"0000"])
def test_a_malformed_fetch_is_refused(repo, history, version, body):
    reply = protocol.post(repo, "git-upload-pack", body, Git_Protocol=f"version={version}")
    assert reply.status_code == 400 and "git" in reply.text


def test_the_dumb_protocol_is_refused(repo):
    reply = repo.server.api.get(f"{repo.url}/info/refs")
    assert reply.status_code == 400 and "smart protocol" in reply.text


def start_unread_clone(repo, tip):
    body = packet(f"want {tip} side-band-64k\n".encode()) + b"0000" + packet(b"done\n")
    connection = socket.create_connection(("127.0.0.1", repo.server.port))
    connection.sendall(
        f"POST /git/{repo.full_name}.git/git-upload-pack HTTP/1.0\r\n"
        f"Authorization: Bearer {repo.server.admin}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        + body
    )
    assert connection.recv(12).endswith(b"200")
    return connection


def push_large(repo):
    objects = protocol.one_commit(random.Random(1).randbytes(24 << 20))
    assert protocol.push_objects(repo, objects) == protocol.ACCEPTED
    return protocol.oid(objects[0])


def test_git_is_killed_when_its_client_leaves_or_stalls(new_server):
    repo = Namespace(new_server(stall_seconds=3)).create()
    tip = push_large(repo)
    with start_unread_clone(repo, tip):
        assert repo.server.children()
    wait_until(lambda: not repo.server.children())
    with start_unread_clone(repo, tip):
        assert repo.server.children()
        wait_until(lambda: not repo.server.children())


@pytest.mark.one_machine
def test_a_running_clone_stays_with_its_repo_when_the_name_is_reused(repo, git):
    with start_unread_clone(repo, tip := push_large(repo)) as connection:
        repo.request("DELETE")
        successor = repo.namespace.create(repo.name)
        sha = successor.record()
        assert git.clone(successor)("rev-list", "HEAD") == sha
        with connection.makefile("rb") as rest:
            reply = rest.read().partition(b"\r\n\r\n")[2]
    copy = git.init()
    bands = (line for line in packets(reply) if line and line.startswith(b"\x01"))
    copy("index-pack", "--stdin", "--strict", input=b"".join(line[1:] for line in bands))
    assert copy("cat-file", "-t", tip) == "commit"
    wait_until(
        lambda: git.attempt("--git-dir", repo.bare, "rev-parse", "main").stdout.decode().strip() == sha
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_pack(new_server, git):
    repo = Namespace(new_server()).create()
    work = git.init()
    work("config", "core.compression", "0")
    (work.path / ".git/info/attributes").write_text("* -delta")
    tip = work.commit({f"{number}.bin": random.Random(number).randbytes(20 << 20) for number in range(5)})
    with repo.server.peak_memory() as growth:
        work("push", repo.remote(), "main")
        assert git.clone(repo, "--bare")("rev-parse", "main") == tip
        assert growth() < 30 << 20


def test_too_many_prefixes_are_ignored_rather_than_matched(repo, history):
    request = packet(b"command=ls-refs") + b"0001" + packet(b"ref-prefix x") * 500_000 + b"0000"
    assert (
        b"refs/tags/v1" in protocol.post(repo, "git-upload-pack", request, Git_Protocol="version=2").content
    )


@pytest.mark.one_machine
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_bare_repo_may_have_another_owner(repo, git):
    sha = repo.record()
    git.clone(repo, "--depth=1")
    os.chown(repo.bare, 12345, 12345)
    assert git.clone(repo, "--filter=blob:none")("rev-parse", "HEAD") == sha

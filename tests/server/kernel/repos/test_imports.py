import random
import socket
from ipaddress import ip_address, ip_network

import pytest

from artifacts_server.server.kernel.outbound.addresses import is_allowed
from tests.support.endpoint import Endpoint
from tests.support.remote import GitRemote
from tests.support.server import Namespace, error, message, result, wait_until

RUN = "Third\n\nCodemode-Execution: third\nCodemode-Status: completed"
RUN += '\nCodemode-Context: {"model":"small"}'


@pytest.fixture
def source(git):
    copy = git.init("--initial-branch=master")
    copy.shas = [copy.commit({"big": random.Random(0).randbytes(200_000)}), copy.commit()]
    copy("branch", "side")
    copy("tag", "-a", "v1", "-m", "release")
    copy.shas.append(copy.commit(message=RUN))
    copy("notes", "add", "-m", "a note")
    return copy


def do_import(repo, url, **fields):
    return repo.request("POST", "/import", json={"url": url, **fields})


def left_nothing(repo):
    state = repo.server.data / ".state"
    return repo.get().status_code == 404 and not repo.bare.exists() and not list(state.glob("tmp/tmp*"))


def test_a_whole_import(namespace, source, remote, git):
    repo = namespace.repo()
    reply = result(do_import(repo, remote.address(source), read_only=True), 201)
    assert git.refs(repo) == dict(line.split()[::-1] for line in source("show-ref").splitlines())
    assert (
        reply["default_branch"]
        == git.clone(repo, token=reply["token"])("branch", "--show-current")
        == "master"
    )
    described = result(repo.get())
    assert (described["source"], described["read_only"]) == (f"git:{remote.address(source)}.git", True)
    assert result(repo.get("/runs/third"))["sha"] == git.verified_clone(repo)("rev-parse", "master")
    assert [each["execution_id"] for each in result(repo.get("/runs", model="small"))] == ["third"]
    assert result(repo.get("/refs", prefix="refs/tags"))[0]["peeledHash"] == source.shas[1]
    assert error(do_import(repo, remote.address(source))) == (409, 10201)
    result(do_import(namespace.repo("empty"), remote.address(git.init())), 201)


@pytest.mark.one_machine
def test_a_shallow_import_stays_whole(new_server, authority, source, remote, git):
    trust = {"SSL_CERT_FILE": authority.file}
    repo = Namespace(new_server(environment=trust, allow_networks="127.0.0.1", compact_after_packs=5)).repo()
    result(do_import(repo, remote.address(source), branch="side", depth=1), 201)
    fork = repo.fork("fork")
    history = [source.shas[1], *(fork.record() for _ in range(10))]
    repo.request("DELETE")
    wait_until(lambda: len(list(fork.server.data.glob(".state/packs/*.pack"))) > 1)
    fork.server.kill()
    fork.server.start()
    for version in (0, 2):
        copy = git.clone(fork, "-c", f"protocol.version={version}")
        assert copy("rev-list", "--reverse", "HEAD").split() == history
        copy("fsck", "--strict")
        history.append(copy.commit())
        copy("push")
    assert [each["hash"] for each in result(fork.get("/log"))] == history[::-1]
    assert result(fork.get("/diff", to=history[0]))["from_hash"] is None
    git.at(fork.bare)("fsck", "--strict")


def test_credentials_are_used_and_never_kept(namespace, source, git, authority):
    password = "s3cret $(x) 'quoted'%41"
    with GitRemote(git, authority, f"ada:{password}".encode()) as remote:
        url, repo = remote.address(source), namespace.repo()
        assert (
            error(do_import(repo, url))
            == error(do_import(repo, url, username="ada", password="no"))
            == (422, 10106)
        )
        assert left_nothing(repo)
        result(do_import(repo, url, username="ada", password=password), 201)
        remote.credentials = b"ada:s3cret"
        result(do_import(namespace.repo("in-url"), url.replace("//", "//ada:s3cret@")), 201)
    stored = [*repo.server.data.glob(".state/catalog*"), repo.server.log]
    assert not any(b"s3cret" in path.read_bytes() for path in stored)


def test_a_redirect_is_followed_without_the_credentials(namespace, source, remote, authority):
    def redirect(request):
        return 302, b"", {"Location": remote.url + request.path}

    with Endpoint(redirect, authority.tls()) as front:
        url = f"{front.url}/{source.path.name}"
        result(do_import(namespace.repo(), url, password="for-the-front"), 201)
        remote.credentials = b"x:for-the-front"
        assert error(do_import(namespace.repo("other"), url, password="for-the-front")) == (422, 10106)
    assert not any("authorization" in each.headers for each in remote.received)


def test_failures_leave_nothing(namespace, source, remote, git, authority):
    repo, url = namespace.repo(), remote.address(source)
    hostile = git.init()
    hostile_tree = hostile("mktree", input=f"100644 blob {hostile('hash-object', '-w', '--stdin')}\t.git\n")
    hostile("update-ref", "HEAD", hostile("commit-tree", "-m", "x", hostile_tree))
    with socket.socket() as closed, Endpoint(lambda _: (200, b"<html>"), authority.tls()) as page:
        closed.bind(("127.0.0.1", 0))
        for response, expected in [
            (do_import(repo, url, branch="missing"), (404, 10200)),
            (do_import(repo, url, branch="v1"), (404, 10200)),
            (do_import(repo, url, branch="fix/é+1"), (404, 10200)),
            (do_import(repo, remote.address(git.init()), depth=1), (404, 10200)),
            (do_import(repo, url, branch="--upload-pack=x"), (400, 10100)),
            (do_import(repo, f"{remote.url}/missing"), (400, 10104)),
            (do_import(repo, page.url), (400, 10104)),
            (do_import(repo, remote.address(hostile)), (400, 10100)),
            (do_import(repo, f"https://127.0.0.1:{closed.getsockname()[1]}/x"), (503, 10401)),
            (do_import(repo, url.replace("https", "http")), (400, 10100)),
            (do_import(repo, str(source.path)), (400, 10100)),
            (do_import(repo, f"file://{source.path}"), (400, 10100)),
        ]:
            assert error(response) == expected, response.request.content
    assert left_nothing(repo) and error(namespace.get()) == (404, 10200)


def test_limits(new_server, authority, source, remote):
    server = new_server(
        environment={"SSL_CERT_FILE": authority.file}, allow_networks="127.0.0.1", max_push_bytes=100_000
    )
    repo = Namespace(server).repo()
    assert "ARTIFACTS_MAX_PUSH_BYTES" in message(do_import(repo, remote.address(source)))
    server.restart(max_push_bytes="1GB", max_file_bytes=100_000)
    assert "ARTIFACTS_MAX_FILE_BYTES" in message(do_import(repo, remote.address(source)))
    assert left_nothing(repo)


def test_loopback_is_refused_unless_allowed(new_server, authority, source, remote):
    repo = Namespace(new_server(environment={"SSL_CERT_FILE": authority.file})).repo()
    for url in (remote.address(source), remote.address(source).replace("127.0.0.1", "localhost")):
        assert "ARTIFACTS_ALLOW_NETWORKS" in message(do_import(repo, url))
        assert "ARTIFACTS_ALLOW_NETWORKS" in message(
            repo.namespace.request("POST", "/webhooks", json={"url": url})
        )
    assert remote.received == []


def test_a_redirect_meets_the_same_rule(namespace, authority):
    with socket.create_server(("127.0.0.2", 0)) as guarded:
        guarded.setblocking(False)
        for scheme, cause in (("https", "ARTIFACTS_ALLOW_NETWORKS"), ("http", "HTTPS")):
            location = {
                "Location": f"{scheme}://127.0.0.2:{guarded.getsockname()[1]}/info/refs?service=git-upload-pack"
            }
            with Endpoint(lambda _, to=location: (302, b"", to), authority.tls()) as front:
                assert cause in message(do_import(namespace.repo(), front.url))
        with pytest.raises(BlockingIOError):
            guarded.accept()


def test_the_rule_on_addresses():
    inside = """
        0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254
        100.64.0.1 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1
        ff02::1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
    """
    outside = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"
    assert [text for text in inside.split() if is_allowed(ip_address(text), [])] == []
    assert [text for text in outside.split() if not is_allowed(ip_address(text), [])] == []
    allowed = [ip_network("10.0.0.0/8")]
    assert [text for text in inside.split() if is_allowed(ip_address(text), allowed)] == [
        "10.1.2.3",
        "::ffff:10.0.0.1",
    ]


def test_the_cli_imports_remotes_and_folders(namespace, source, remote, git):
    cli, repo = namespace.server.cli, namespace.repo()
    remote.credentials = b"x:secret"
    cli(
        "repo",
        "import",
        f"{namespace.name}/far",
        remote.address(source),
        "--password-stdin",
        input="secret\r\n",
    )
    source("branch", "main", "side")
    cli("repo", "import", repo.full_name, source.path, "--read-only")
    assert git.refs(repo) == git.refs(namespace.repo("far")) | {"refs/heads/main": source.shas[1]}
    assert (result(repo.get())["default_branch"], result(repo.get())["read_only"]) == ("master", True)
    assert "already exists" in cli("repo", "import", repo.full_name, source.path, check=False).stderr
    cli("repo", "import", f"{namespace.name}/side", source.path, "--branch=side")
    assert list(git.refs(namespace.repo("side"))) == ["refs/heads/side", "refs/tags/v1"]
    failed = namespace.repo("failed")
    git("clone", "--depth=1", f"file://{source.path}", "shallow")
    (source.path / "plain").mkdir()
    for folder, cause in ((git.path / "shallow", "unshallow"), (source.path / "plain", "not a git repo")):
        assert cause in cli("repo", "import", failed.full_name, folder, check=False).stderr
    assert left_nothing(failed)


def test_a_refused_folder_gives_its_reason_once(new_server, git):
    server, source = new_server(max_file_bytes=1000), git.init()
    sha = source.commit({"large": "x" * 2000})
    source(
        "update-ref", "--stdin", input="".join(f"create refs/tags/v{number} {sha}\n" for number in range(300))
    )
    told = server.cli("repo", "import", "demo/copy", source.path, check=False).stderr
    assert told.count("MAX_FILE_BYTES") == 1 and "and 300 more" in told and len(told) < 300

import gzip
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import protocol
from tests.support.protocol import (
    ACCEPTED,
    ZERO,
    blob,
    commit,
    oid,
    one_commit,
    pack,
    push,
    push_objects,
    tree,
)
from tests.support.server import result

MAIN = "refs/heads/main"


@pytest.mark.parametrize("version", [0, 1, 2])
def test_branches_tags_notes_and_any_ref_round_trip(repo, git, version):
    work = git.init()
    tip = work.commit()
    work("tag", "light")
    work("tag", "-a", "annotated", "-m", "text")
    work("tag", "a-file", f"{tip}:counter")
    work("notes", "add", "-m", "a note")
    work("update-ref", "refs/agents/ada/checkpoint", tip)
    work("-c", f"protocol.version={version}", "push", "--mirror", repo.remote())
    assert git.verified_clone(repo)("show-ref", "-d") == work("show-ref", "-d")


def test_force_push_and_delete(repo, git):
    work = git.init()
    first, _ = work.commit(), work.commit()
    work("push", repo.remote(), "main", "main:side")
    work("push", "--force", repo.remote(), f"{first}:main", ":side")
    assert git.refs(repo) == {MAIN: first}
    work("push", repo.remote(), ":main")
    assert git.refs(repo) == {}


@pytest.mark.parametrize("how", ["basic", "bearer", "helper"])
def test_a_chunked_push_with_each_kind_of_credential(repo, git, how):
    token = repo.mint()
    work = git.init()
    tip = work.commit({"big": random.Random(0).randbytes(3 << 20)})
    config, url = {
        "basic": ("x.y=z", repo.remote(token)),
        "bearer": (f"http.extraHeader=Authorization: Bearer {token}", repo.url),
        "helper": (f"credential.helper=!f() {{ echo username=x; echo 'password={token}'; }}; f", repo.url),
    }[how]
    done = work.attempt("-c", config, "push", url, "main", GIT_TRACE_CURL=1, GIT_TRACE_CURL_NO_DATA=1)
    assert done.returncode == 0 and b"Transfer-Encoding: chunked" in done.stderr
    assert git.verified_clone(repo)("rev-parse", "main") == tip


def test_only_a_lone_flush_needs_no_credential(repo):
    for url in (repo.url, repo.namespace.repo("missing").url):
        probe = httpx.post(f"{url}/git-receive-pack", content=b"0000")
        assert (probe.status_code, probe.content) == (200, b"")
        assert httpx.post(f"{url}/git-receive-pack", content=b"0001").status_code == 401
    assert protocol.post(repo, "git-receive-pack", b"0000").status_code == 200
    assert protocol.post(repo, "git-receive-pack", b"0000", token="wrong").status_code == 401


def test_a_gzipped_push(repo, git):
    objects = one_commit(b"text")
    body = gzip.compress(protocol.push_body([(ZERO, oid(objects[0]), MAIN)], pack(objects)))
    assert protocol.report(protocol.post(repo, "git-receive-pack", body, Content_Encoding="gzip")) == ACCEPTED
    assert git.refs(repo) == {MAIN: oid(objects[0])}


@pytest.mark.parametrize("size", [2_000, 400_000])
def test_a_thin_push(repo, git, size):
    work = git.init()
    text = random.Random(0).randbytes(size).hex()
    first = work.commit({"file": text})
    work("push", repo.remote(), "main")
    second = work.commit({"file": text + "more"})
    thin = work.raw("pack-objects", "--thin", "--revs", "--stdout", input=f"{second}\n^{first}\n")
    assert len(thin) < 1000
    assert push(repo, [(first, second, MAIN)], thin) == ACCEPTED
    assert git.verified_clone(repo)("show", "main:file") == text + "more"


def test_a_push_from_a_shallow_clone_needs_the_history_to_be_here(repo, git):
    repo.record(), repo.record()
    shallow = git.clone(repo, "--depth", "1")
    tip = shallow.commit()
    shallow("push")
    assert git.verified_clone(repo)("rev-parse", "main") == tip
    elsewhere = repo.namespace.create("elsewhere")
    assert "shallow update not allowed" in shallow.fails("push", elsewhere.remote(), "main")
    assert git.refs(elsewhere) == {}


def test_atomic_is_all_or_none_and_a_plain_push_is_per_ref(repo, git):
    start = repo.record()
    objects = one_commit(b"new", start)
    updates = [(ZERO, oid(objects[0]), "refs/heads/side"), ("1" * 40, oid(objects[0]), MAIN)]
    stale = f"ng {MAIN} stale ref: it has changed, fetch first"
    atomic = push(repo, updates, pack(objects), capabilities=b"report-status atomic")
    assert atomic == ["unpack ok", "ng refs/heads/side atomic push failed", stale]
    assert git.refs(repo) == {MAIN: start}
    assert push(repo, updates, pack(objects)) == ["unpack ok", "ok refs/heads/side", stale]
    assert git.refs(repo) == {MAIN: start, "refs/heads/side": oid(objects[0])}


@pytest.mark.parametrize("exists", [True, False])
def test_of_racing_pushes_exactly_one_wins(namespace, git, exists):
    repo = namespace.repo()
    parents = [repo.record()] if exists else []
    rivals = [one_commit(b"rival %d" % number, *parents) for number in range(12)]
    with ThreadPoolExecutor(len(rivals)) as pool:
        reports = list(pool.map(lambda objects: push_objects(repo, objects, *parents), rivals))
    assert reports.count(ACCEPTED) == 1
    assert git.verified_clone(repo)("rev-parse", "main") == oid(rivals[reports.index(ACCEPTED)][0])


def broken_pushes():
    objects = one_commit(b"contents")
    good, tip = pack(objects), oid(objects[0])
    yield "no pack", tip, b""
    yield "an empty pack", tip, pack([])
    yield "cut short", tip, good[:-25]
    yield "a flipped bit", tip, good[:40] + bytes([good[40] ^ 1]) + good[41:]
    yield "a wrong checksum", tip, good[:-1] + bytes([good[-1] ^ 1])
    yield "junk at the end", tip, good + b"junk"
    yield "a missing blob", tip, pack(objects[:2])
    yield "a missing tree", tip, pack(objects[:1])
    yield "a delta with no base", tip, pack([*objects, protocol.ref_delta("2" * 40, b"\x01\x01\x01x")])
    yield "a blob as a branch", oid(objects[2]), good
    orphan = one_commit(b"contents", "3" * 40)
    yield "a missing parent", oid(orphan[0]), pack(orphan)
    file = blob(b"x")
    for name, entries in {
        ".git": [(b"100644", b".git", file)],
        ".GIT on NTFS": [(b"100644", b"GIT~1", file)],
        "..": [(b"100644", b"..", file)],
        "a slash": [(b"100644", b"a/b", file)],
        "a repeated name": [(b"100644", b"a", file), (b"100644", b"a", file)],
        "a blob as a tree": [(b"40000", b"a", file)],
    }.items():
        root = tree(*entries)
        yield name, oid(commit(root)), pack([commit(root), root, file])


@pytest.mark.parametrize(("tip", "data"), [pytest.param(*case, id=name) for name, *case in broken_pushes()])
def test_a_corrupt_or_unconnected_pack_changes_nothing(repo, git, tip, data):
    before = result(repo.get())
    assert push(repo, [(ZERO, tip, MAIN)], data)[1].startswith(f"ng {MAIN} ")
    assert result(repo.get()) == before
    assert git.refs(repo) == {}
    unborn = repo.namespace.repo("unborn")
    assert push(unborn, [(ZERO, tip, MAIN)], data)[1].startswith(f"ng {MAIN} ")
    assert unborn.get().status_code == 404


def test_the_objects_of_a_refused_push_cannot_be_used_later(repo):
    objects = one_commit(b"refused")
    assert push_objects(repo, objects, old="1" * 40)[1].startswith("ng")
    assert push(repo, [(ZERO, oid(objects[0]), MAIN)], pack([]))[1] == f"ng {MAIN} missing necessary objects"


@pytest.mark.parametrize(
    "who",
    [
        b"Test <test@example.com> 1313584730 +051800",
        b"Test <test@example.com>1313584730 +0000",
        b"Test<test@example.com> 1313584730 +0000",
        b"Test 1313584730 +0000",
        b"Test <test@example.com> 01313584730 +0000",
    ],
)
def test_old_histories_with_harmless_faults_are_accepted(repo, git, who):
    file = blob(b"old")
    inner = tree((b"100664", b"file", file))
    root = tree((b"040000", b"dir", inner))
    objects = [commit(root, who=who), root, inner, file]
    assert push_objects(repo, objects) == ACCEPTED
    repo.record()
    assert git.clone(repo)("show", "HEAD:dir/file") == "old"
    if not repo.server.is_node:
        git.at(repo.bare)("fsck")


@pytest.mark.parametrize(
    "name", ["HEAD", "main", "refs/heads", "refs/heads/a..b", "refs/heads/x.lock", "refs/heads/" + "x" * 300]
)
def test_a_bad_ref_name_is_refused(repo, git, name):
    assert "ref name" in push_objects(repo, one_commit(b"x"), ref=name)[1]
    assert git.refs(repo) == {}


def test_a_ref_cannot_be_both_a_file_and_a_folder(repo, git):
    tip = repo.record()
    assert "cannot exist beside" in push(repo, [(ZERO, tip, f"{MAIN}/sub")], pack([]))[1]
    both = push(repo, [(ZERO, tip, "refs/heads/a/b"), (ZERO, tip, "refs/heads/a")], pack([]))
    assert both[1:] == ["ok refs/heads/a/b", "ng refs/heads/a cannot exist beside refs/heads/a/b"]
    swap = push(repo, [(ZERO, tip, "refs/heads/a"), (tip, ZERO, "refs/heads/a/b")], pack([]))
    assert swap[1:] == ["ok refs/heads/a", "ok refs/heads/a/b"]


def test_a_first_push_repoints_a_dangling_head_and_later_ones_do_not(repo, git):
    work = git.init()
    work.commit({"file": "here"})
    work("push", repo.remote(), "main:refs/heads/dev", "main:refs/heads/master")
    assert result(repo.get())["default_branch"] == "master"
    assert (git.clone(repo).path / "file").read_text() == "here"
    work("push", repo.remote(), "main")
    assert result(repo.get())["default_branch"] == "master"


def test_a_branch_name_that_is_not_utf8(repo, git):
    name = b"refs/heads/caf\xe9".decode(errors="surrogateescape")
    work = git.init()
    tip = work.commit()
    work("push", repo.remote(), f"main:{name}")
    assert git.refs(repo) == {name: tip}
    assert result(repo.get())["default_branch"] == r"caf\xe9"
    assert git.clone(repo)("symbolic-ref", "HEAD") == name


def test_the_report_is_framed_as_negotiated(repo):
    tip = repo.record()

    def reply(branch, capabilities):
        body = protocol.push_body([(ZERO, tip, f"refs/heads/{branch}")], pack([]), capabilities)
        return protocol.post(repo, "git-receive-pack", body)

    assert reply("a", b"report-status").content == b"000eunpack ok\n0014ok refs/heads/a\n0000"
    banded = reply("b", b"report-status side-band-64k")
    assert banded.content == b"002b\x01000eunpack ok\n0014ok refs/heads/b\n00000000"
    assert banded.headers["Content-Type"] == "application/x-git-receive-pack-result"
    assert reply("c", b"").content == b""


@pytest.mark.parametrize(
    "body", [b"", b"zzzz", b"0009hello0000", b"00ff", protocol.packet(b"a b c") + b"0000"]
)
def test_a_malformed_push_is_refused(repo, body):
    reply = protocol.post(repo, "git-receive-pack", body)
    assert reply.status_code == 400 and "malformed git request" in reply.text


def test_a_body_that_is_not_really_gzip_is_refused(repo):
    assert protocol.post(repo, "git-receive-pack", b"not gzip", Content_Encoding="gzip").status_code == 400


def test_a_read_only_repo_refuses_writes(namespace, git):
    repo = namespace.create(read_only=True)
    work = git.init()
    work.commit()
    assert "read-only" in work.fails("push", repo.remote(), "main")
    assert repo.post_run().status_code == 403


def test_git_need_not_send_the_empty_tree(repo, git):
    assert push_objects(repo, [commit(tree(), text=b"a NUL \0 is only a warning")]) == ACCEPTED
    assert repo.record() == git.clone(repo)("rev-parse", "HEAD")


def test_git_says_what_is_wrong_with_a_sha256_repo(repo, git):
    work = git.init("--object-format=sha256")
    work.commit()
    assert "--object-format=sha1" in work.fails("push", repo.remote(), "main")
    repo.record()
    assert "hash algorithm" in work.fails("push", repo.remote(), "main:other")

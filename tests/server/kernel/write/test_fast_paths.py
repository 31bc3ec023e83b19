"""What is done without a git process must agree with git."""

import hashlib
import os
import random
import zlib
from contextlib import suppress

import pytest

from artifacts_server.server.kernel.git import plain_packs
from artifacts_server.server.kernel.git.objects import GitObject, Kind
from tests.support import protocol
from tests.support.protocol import ACCEPTED, blob, commit, oid, one_commit, packet, push_objects, tree, varint
from tests.support.server import Namespace, Server, result, wait_until

CASES = int(os.environ.get("FUZZ_EXAMPLES", 12)) * 60
BASE = blob(b"a file that the repo already has\n" * 4)
NAMES = [
    b"a",
    b"a.b",
    b"a0",
    b"b",
    b".gitignore",
    b"\xff",
    b".",
    b"..",
    b".git",
    b".GIT",
    b"git~1",
    b".gitmodules",
]
NAMES += [b"a/b", b"", b".g\xe2\x80\x8cit", b"x\\.git", b"gitmod~1", b".git ", b".gitattributes"]
MODES = [b"100644"] * 8 + [b"100755", b"120000", b"40000", b"040000", b"160000", b"100664", b"0"]
PEOPLE = [b"A <a@b> 1 +0000"] * 12 + [b"A <a@b> 01 +0000", b"<a@b> 1 +0000", b"A <a@b>", b"A\n <> 1 +0000"]


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """Nothing else starts a git process on it."""
    server = Server(tmp_path_factory.mktemp("server"), clone_cache_bytes="3MB").start()
    yield server
    server.finish()


def processes_for(server, action):
    before = server.metrics()["artifacts_git_processes_total"]
    action()
    return server.metrics()["artifacts_git_processes_total"] - before


def mutated(chance, data):
    start = chance.randrange(len(data) + 1)
    inserted = chance.choice(
        [b"", b"\0", b"\n", b" ", b"\x80", chance.randbytes(1), data[start : start + 30]]
    )
    return data[:start] + inserted + data[start + chance.choice([0, 1, 1, 5]) :]


def random_objects(chance):
    """Near the edge of what git accepts, on either side."""

    def maybe(data, share=0.08):
        return mutated(chance, data) if chance.random() < share else data

    file = blob(chance.choice([b"x", b'[submodule "../x"]\nurl = -x\npath = x\n', b"a" * 3000]))
    inner = tree((b"100644", b"f", BASE))
    delta = varint(len(BASE[1])) + varint(12) + b"\x91\x02\x0a\x02hi"
    rebuilt = blob(BASE[1][2:12] + b"hi")
    names = [
        chance.choice(NAMES[:6] if chance.random() < 0.8 else NAMES) for _ in range(chance.randint(0, 3))
    ]
    entries = []
    for name in sorted(names) if chance.random() < 0.9 else names:
        mode = chance.choice(MODES)
        fitting = inner if mode.endswith(b"40000") else chance.choice([file, BASE, rebuilt])
        entries.append(
            (mode, name, fitting if chance.random() < 0.95 else chance.choice([inner, file, blob(b"absent")]))
        )
    root = ("tree", maybe(tree(*entries)[1]))
    tip = (
        "commit",
        maybe(commit(root, who=chance.choice(PEOPLE), text=b"%d\n" % chance.getrandbits(60))[1], 0.2),
    )
    extra = [chance.choice([file, BASE])] if chance.random() < 0.1 else []
    pack = protocol.pack([tip, root, inner, file, protocol.ref_delta(oid(BASE), maybe(delta, 0.2)), *extra])
    body = maybe(pack[:-20], 0.15)
    return oid(tip), body + hashlib.sha1(body).digest()


def test_the_small_push_path_accepts_only_what_git_accepts(quiet, git):
    repo, oracle = Namespace(quiet, "differential").create(), git.init("--bare")
    start = [commit(root := tree((b"100644", b"base", BASE))), root, BASE]
    assert push_objects(repo, start) == ACCEPTED
    oracle("index-pack", "--stdin", input=protocol.pack(start))
    chance, fast, refused = random.Random(0), 0, 0
    for number in range(CASES // 3):
        tip, pack = random_objects(chance)
        reports = []
        update = (protocol.ZERO, tip, f"refs/heads/case{number}")
        spawned = processes_for(quiet, lambda: reports.extend(protocol.push(repo, [update], pack)))  # noqa: B023
        if reports[-1].startswith("ok"):
            # Git's own verdict, with no check relaxed where the push took the fast path.
            oracle("index-pack", "--stdin", "--fix-thin", *["--strict"] * (not spawned), input=pack)
            fast += not spawned
        refused += not reports[-1].startswith("ok")
    assert fast > CASES // 20 and refused > CASES // 20
    assert len(git.clone(repo, "--mirror")("for-each-ref").splitlines()) == CASES // 3 - refused + 1


def test_the_parser_reads_what_git_reads(git):
    oracle, chance, accepted = git.init("--bare"), random.Random(1), 0
    oracle("hash-object", "-w", "--stdin", input=BASE[1])

    def find_base(wanted, _):
        return GitObject(Kind.BLOB, BASE[1]) if wanted == oid(BASE) else None

    for _ in range(CASES):
        pack = random_objects(chance)[1]
        with suppress(plain_packs.NotPlain):
            objects = plain_packs.read(pack, 1 << 17, find_base)
            kinds = {oid(BASE): Kind.BLOB} | {key: each.source.kind for key, each in objects.items()}
            if all(kinds.get(key) == kind for each in objects.values() for key, kind in each.needs):
                name = oracle("index-pack", "--stdin", "--fix-thin", "--strict", input=pack).split()[1]
                index = (oracle.path / f"objects/pack/pack-{name}.idx").read_bytes()
                assert set(oracle("show-index", input=index).split()[1::3]) == set(kinds)
                assert all(each.packed.unpack() == each.source for each in objects.values())
                accepted += 1
    assert accepted > CASES // 10


def test_a_delta_cannot_inflate_past_its_room():
    base = bytes(0x10000)
    delta = varint(len(base)) + varint(len(base) * 1000) + b"\x80" * 1000
    understated = protocol.entry_header(3, 10) + zlib.compress(bytes(1 << 26))
    for entries in ([blob(base), protocol.ref_delta(oid(blob(base)), delta)], [understated]):
        with pytest.raises(plain_packs.NotPlain):
            plain_packs.read(protocol.pack(entries), 1 << 17, lambda *_: None)


def test_damaged_requests_never_break_the_server(repo):
    sha, chance = repo.record().encode(), random.Random(0)
    objects = one_commit(b"x")
    v2 = {"Git_Protocol": "version=2"}
    requests = [
        ("git-upload-pack", packet(b"want %s side-band-64k\n" % sha) + b"0000" + packet(b"done\n"), {}),
        (
            "git-upload-pack",
            packet(b"command=fetch") + b"0001" + packet(b"want " + sha) + packet(b"done") + b"0000",
            v2,
        ),
        ("git-upload-pack", packet(b"command=ls-refs") + b"0001" + packet(b"ref-prefix refs/") + b"0000", v2),
        (
            "git-receive-pack",
            protocol.push_body([(protocol.ZERO, oid(objects[0]), "refs/heads/x")], protocol.pack(objects)),
            {},
        ),
    ]
    for _ in range(CASES // 2):
        service, body, headers = chance.choice(requests)
        response = protocol.post(repo, service, mutated(chance, body), **headers)
        assert response.status_code in (200, 400, 413) and b"Internal error" not in response.content


@pytest.mark.parametrize("version", [0, 1, 2])
def test_everyday_pushes_and_clones_start_no_git(quiet, git, version):
    repo, option = Namespace(quiet, f"everyday{version}").create(), f"protocol.version={version}"
    copies = []

    def everyday():
        copies.append(copy := git.init())
        for number in range(3):
            copy.commit({"dir/file": "line\n" * 300 + str(number), ".gitignore": "x"})
            copy.commit(message=f"Run\n\nCodemode-Execution: {number}\nCodemode-Status: error")
            copy("-c", option, "push", repo.remote(), "main")
        repo.record(id="3")
        copies.append(git.clone(repo, "-c", option))

    assert processes_for(quiet, everyday) == 0
    copies[1]("fsck", "--strict")
    assert copies[1]("rev-parse", "HEAD~1") == copies[0]("rev-parse", "HEAD")
    assert [each["execution_id"] for each in result(repo.get("/runs"))] == ["3", "2", "1", "0"]


def test_a_small_clone_holds_exactly_what_is_reachable(repo, git):
    push_objects(repo, one_commit(b"force-pushed away"))
    repo.request("DELETE", "/refs/main")
    for code in ("a", "b", "a"):
        repo.record(code=code)
    copy = git.clone(repo, "--bare")
    reachable = {line[:40] for line in copy("rev-list", "--objects", "--all").splitlines()}
    assert f"in-pack: {len(reachable)}\n" in copy("count-objects", "-v")
    copy("tag", "-a", "-m", "release", "v1", "main~1")
    copy("push", repo.remote(), "v1")
    assert git.clone(repo, "--single-branch")("tag") == "v1"


def test_repeated_clones_come_from_a_bounded_cache(quiet, git):
    namespace = Namespace(quiet, "cached")
    repos = [namespace.create(f"r{number}") for number in range(4)]
    for number, repo in enumerate(repos):
        push_objects(repo, one_commit(random.Random(number).randbytes(900_000)))
        assert [processes_for(quiet, lambda repo=repo: git.verified_clone(repo)) for _ in range(3)] == [
            1,
            1,
            0,
        ]
    assert processes_for(quiet, lambda: git.verified_clone(repos[0])) == 1
    newest = repos[3].record()
    assert git.verified_clone(repos[3])("rev-parse", "main") == newest
    token = repos[0].mint("read")
    namespace.request("DELETE", f"/tokens/{result(repos[0].get('/tokens'))[0]['id']}")
    assert "Authentication failed" in git.fails("clone", repos[0].remote(token))
    wait_until(lambda: not list(quiet.data.glob(".state/tmp/tmp*")))


def test_a_kept_reply_is_the_same_and_is_an_event_only_with_a_pack(quiet):
    repo = Namespace(quiet, "kept").create()
    push_objects(repo, objects := one_commit(random.Random(0).randbytes(1_400_000)))
    want = packet(f"want {oid(objects[0])} side-band-64k shallow\n".encode())
    only_depth, whole = want + packet(b"deepen 1\n") + b"0000", want + b"0000" + packet(b"done\n")
    hits = quiet.metrics()["artifacts_clone_cache_hits_total"]
    for request in (only_depth, whole):
        _, filling, kept = (protocol.post(repo, "git-upload-pack", request).content for _ in range(3))
        assert kept == filling and (b"PACK" in kept) == (request is whole)
    assert quiet.metrics()["artifacts_clone_cache_hits_total"] == hits + 2
    repo.record()  # The events of reads are written with it, if not before.
    assert len(result(repo.namespace.get("/events", type="cloned"))) == 3

"""Seeded property tests of the parsers and the write path."""

import asyncio
import io
import json
import random
import zlib
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.git import pktline, refs
from artifacts_server.server.kernel.git.advertisement import RefListing
from artifacts_server.server.kernel.git.objects import GitObject, Kind
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles, SmallPack
from artifacts_server.server.kernel.git.requests import PushRequest
from artifacts_server.wire import js_json, run_message
from artifacts_server.wire.runs import (
    CONNECTORS_TRAILER,
    EXECUTION_TRAILER,
    STATUS_TRAILER,
    RunRecord,
)
from tests.support.protocol import ZERO, oid, one_commit, pack, packet, push
from tests.support.server import Namespace

any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from("\n\r:/#- "))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.floats(-1e15, 1e15) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers().map(str), inner),
    max_leaves=20,
)


@given(json_values)
def test_json_survives_being_written(value):
    assert json.loads(js_json.compact(value)) == json.loads(js_json.indented(value, 1 << 20)) == value


@given(any_text, st.none() | any_text, st.lists(any_text, max_size=3), any_text)
def test_a_message_is_always_a_subject_and_its_own_trailers(code, intent, connectors, note):
    record = RunRecord(
        code=code, status="error", intent=intent, connectors=connectors, trailers={"Note": note}
    )
    message = run_message.build_message(record, "id")
    assert message == run_message.read(message.text)
    subject, trailers = message.text.split("\n\n")
    assert subject.strip(" \t") and not {"\n", "\r", "\0"} & set(subject.encode().decode())
    keys = [line.partition(": ")[0] for line in trailers.encode().decode().splitlines()]
    assert keys[:2] == [EXECUTION_TRAILER, STATUS_TRAILER]
    assert keys[2:] in ([], [CONNECTORS_TRAILER], ["Note"], [CONNECTORS_TRAILER, "Note"])


@given(
    st.lists(
        st.sampled_from([b"\\", b"x", b"5c", b"e9", b"\xe9", "é".encode(), b"\\x"]) | st.binary(max_size=2)
    )
)
def test_any_name_survives_being_text(parts):
    name = b"".join(parts)
    assert refs.name_from_text(refs.name_to_text(name).encode().decode()) == name


class Stream:
    def __init__(self, data):
        self.data = io.BytesIO(data)

    async def read(self, count):
        return self.data.read(count)


LINES = [f"{ZERO} {'1' * 40} refs/heads/a\0atomic".encode(), b"shallow x", b"command=ls-refs", b"ref-prefix "]
requests = st.lists(
    st.sampled_from([b"0000", b"0001", *map(packet, LINES)]) | st.binary(max_size=6) | st.binary().map(packet)
).map(b"".join)


@given(requests)
def test_any_request_is_parsed_or_refused(data):
    with suppress(InvalidInput):
        parsed = asyncio.run(PushRequest.read(Stream(data)))
        assert len(list(pktline.lines(parsed.refusal("no")))) == parsed.wants_report * (
            1 + len(parsed.updates)
        )
    with suppress(InvalidInput):
        assert RefListing.parse(data).answer(b"refs/heads/main", []).endswith(b"0000")


@given(st.lists(st.binary(max_size=3000), min_size=1))
def test_packs_give_back_their_objects(tmp_path_factory, bodies):
    objects = [GitObject(Kind.BLOB, body) for body in bodies]
    small = SmallPack.from_objects(map(PackedObject.from_object, objects))
    assert {each.unpack() for each in small.objects()} == set(objects)
    files = PackFiles(tmp_path_factory.mktemp("pack") / "test.pack")
    files.write(map(PackedObject.from_object, objects))
    assert files.pack.read_bytes() == small.data
    with closing(PackReader(files)) as reader:
        assert [reader.read(each.id) for each in objects] == objects


@pytest.mark.parametrize("options", [["--delta-base-offset"], []])
def test_packs_are_read_as_git_reads_them(git, options):
    chance, copy = random.Random(0), git.init("--bare")
    script, lines = b"", [chance.randbytes(20).hex().encode() for _ in range(300)]
    large = chance.randbytes(3 << 20)  # More than one read, and than the reader keeps of bases.
    for number in range(60):
        lines[chance.randrange(len(lines))] = chance.randbytes(20).hex().encode()
        script += b"commit refs/heads/main\ncommitter A <a@example.com> %d +0000\ndata 0\n" % number
        files = {b"text": b"\n".join(lines), b"empty": b""} | (
            {b"large": large + lines[0] * number} if number < 3 else {}
        )
        script += b"".join(b"M 100644 inline %s\ndata %d\n%s\n" % (n, len(b), b) for n, b in files.items())
    copy("fast-import", "--quiet", input=script)
    checksum = copy("pack-objects", "--all", "--no-reuse-delta", *options, "made")
    files = PackFiles(copy.path / f"made-{checksum}.pack")
    assert "chain length = 3:" in copy("verify-pack", "--verbose", files.idx)
    listed = copy("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    chance.shuffle(listed)
    with closing(PackReader(files)) as reader:
        assert sorted(reader.ids()) == sorted(line[:40] for line in listed)
        for name, kind, size in map(str.split, listed):
            assert reader.read(name).id == name
            assert reader.describe(name) == (Kind[kind.upper()], int(size))
        assert reader.read(ZERO) is reader.describe(ZERO) is None


@given(st.integers(12, 900), st.integers(1, 255))
def test_a_damaged_pack_never_gives_another_body(tmp_path_factory, position, flip):
    source = GitObject(Kind.BLOB, random.Random(0).randbytes(1000))
    files = PackFiles(tmp_path_factory.mktemp("pack") / "test.pack")
    files.write([PackedObject.from_object(source)])
    damaged = bytearray(files.pack.read_bytes())
    damaged[position] ^= flip
    files.pack.write_bytes(damaged)
    with closing(PackReader(files)) as reader, suppress(LookupError, ValueError, zlib.error, OSError):
        assert reader.read(source.id).body == source.body


def test_ref_names_are_judged_as_git_judges_them(git):
    chance = random.Random(0)
    parts = [*"aaab//.@{*[~^: \\\x7fé-", ".lock", ".."]
    for _ in range(200):
        name = "refs/heads/" + "".join(chance.choices(parts, k=chance.randint(1, 4)))
        assert (refs.name_problem(name.encode()) is None) == (
            git.attempt("check-ref-format", name).returncode == 0
        )


@pytest.mark.parametrize("seed", range(2))
def test_random_writes_leave_exactly_what_was_acknowledged(new_server, git, seed):
    chance = random.Random(seed)
    repo = Namespace(new_server(compact_after_packs=15, pack_grace_seconds=0)).create()
    model, known = {"refs/heads/main": repo.record()}, []
    for step in range(80):
        known += model.values()
        name = chance.choice(["refs/heads/main", "refs/heads/a", "refs/heads/a/b", "refs/tags/t"])
        old = model.get(name, ZERO) if chance.random() < 0.8 else chance.choice(known)
        objects = one_commit(chance.randbytes(chance.choice([10, 10, 200_000])), chance.choice(known))
        new = ZERO if name != "refs/heads/main" and chance.random() < 0.3 else oid(objects[0])
        clashes = new != ZERO and any(
            each.startswith(name + "/") or name.startswith(each + "/") for each in model
        )
        accepted = push(repo, [(old, new, name)], pack(objects))[1] == f"ok {name}"
        assert accepted == (old == model.get(name, ZERO) and not clashes)
        if accepted:
            model = {ref: target for ref, target in {**model, name: new}.items() if target != ZERO}
        if chance.random() < 0.4:
            model["refs/heads/main"] = repo.record(result=step)
        if step == 40:
            repo.server.kill()
            repo.server.start()
    assert git.refs(repo) == model
    git.verified_clone(repo)
    repo.server.stop()
    if not repo.server.is_node:
        git.at(repo.bare)("fsck", "--strict")

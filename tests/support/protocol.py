"""Git's protocol by hand, for requests that real git would not send."""

import hashlib
import struct
import zlib

import httpx

from tests.support.server import bearer

ZERO = "0" * 40
KINDS = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}


def packet(data):
    return b"%04x%s" % (len(data) + 4, data)


def packets(data):
    """None stands for a flush or a delimiter."""
    start = 0
    while start < len(data):
        length = int(data[start : start + 4], 16)
        yield data[start + 4 : start + length] if length >= 4 else None
        start += max(length, 4)


def oid(item):
    kind, body = item
    return hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(body), body)).hexdigest()


def blob(body):
    return "blob", body


def tree(*entries):
    """Each entry is a mode, a name and an object, kept in the order given."""
    return "tree", b"".join(
        b"%s %s\0%s" % (mode, name, bytes.fromhex(oid(item))) for mode, name, item in entries
    )


def commit(root, *parents, who=b"Test <test@example.com> 1700000000 +0000", text=b"change\n"):
    lines = [b"tree " + oid(root).encode(), *(b"parent " + parent.encode() for parent in parents)]
    return "commit", b"\n".join([*lines, b"author " + who, b"committer " + who, b"", text])


def one_commit(contents, *parents, **options):
    """A commit, its tree and its one file."""
    file = blob(contents)
    root = tree((b"100644", b"file", file))
    return [commit(root, *parents, **options), root, file]


def entry_header(kind, size):
    header, size = [kind << 4 | size & 15], size >> 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def ref_delta(base_id, delta):
    return entry_header(7, len(delta)) + bytes.fromhex(base_id) + zlib.compress(delta)


def pack(objects):
    """An object is a kind and a body, or an entry that is already encoded."""
    entries = [
        each
        if isinstance(each, bytes)
        else entry_header(KINDS[each[0]], len(each[1])) + zlib.compress(each[1])
        for each in objects
    ]
    body = struct.pack(">4sII", b"PACK", 2, len(entries)) + b"".join(entries)
    return body + hashlib.sha1(body).digest()


def push_body(updates, data, capabilities=b"report-status"):
    lines = [f"{old} {new} {name}".encode(errors="surrogateescape") for old, new, name in updates]
    lines[0] += b"\0" + capabilities
    return b"".join(map(packet, lines)) + b"0000" + data


def post(repo, service, body, token=None, **headers):
    headers = {**bearer(token or repo.server.admin), **{k.replace("_", "-"): v for k, v in headers.items()}}
    return repo.server.api.post(f"{repo.url}/{service}", content=body, headers=headers)


def report(response: httpx.Response):
    assert response.status_code == 200, response.text
    return [line.decode(errors="replace").strip() for line in packets(response.content) if line]


def push(repo, updates, data, token=None, capabilities=b"report-status"):
    return report(post(repo, "git-receive-pack", push_body(updates, data, capabilities), token))


def push_objects(repo, objects, old=ZERO, ref="refs/heads/main", token=None):
    """Points `ref` at the first object."""
    return push(repo, [(old, oid(objects[0]), ref)], pack(objects), token)


ACCEPTED = ["unpack ok", "ok refs/heads/main"]

"""How the first release turned a record into a commit, with no native writer and no short cut.

It is the oracle for commit ids and digests, which must never change. Do not edit it to make a test pass.
"""

import hashlib
import json
import re

from artifacts_server.server.kernel.git.objects import (
    FILE_MODE,
    Commit,
    GitObject,
    Kind,
    Person,
    TreeEntry,
    build_commit,
    build_tree,
)
from artifacts_server.wire import js_json, run_message
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_message import SPACE

_BREAKS = re.compile(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]+")
_SNIPPET = re.compile(r"""codemode\.run\(\s*(["'`])([^"'`\n]{1,256})\1""")
_CALL_KEYS = ("seq", "connector", "method", "args", "result", "requiresApproval", "ephemeral", "state")


def digest(record):
    sent = {name: getattr(record, name) for name in record.model_fields_set}
    canonical = json.dumps(
        sent,
        sort_keys=True,
        separators=(",", ":"),
        default=lambda model: model.model_dump(exclude={"earlier"}),
    )
    return hashlib.sha256(canonical.encode()).digest()[:16]


def files(record):
    calls = [{key: call[key] for key in _CALL_KEYS if key in call} | call for call in record.log or []]
    outcome = {"status": record.status}
    outcome |= {"result": record.result} if "result" in record.model_fields_set else {}
    outcome |= {name: value for name in ("error", "logs") if (value := getattr(record, name)) is not None}
    code = record.code if record.code.endswith("\n") else record.code + "\n"
    return {
        b"run.py" if record.language == "python" else b"run.js": well_formed(code).encode(),
        b"calls.jsonl": js_json.to_bytes("".join(js_json.compact(call) + "\n" for call in calls)),
        b"result.json": js_json.to_bytes(js_json.indented(outcome, 1 << 30) + "\n"),
    }


def message(record):
    trailers = {
        "Codemode-Execution": record.id,
        "Codemode-Status": record.status,
        "Codemode-Connectors": record.connectors or [],
        "Codemode-Snippets": dict.fromkeys(match[2] for match in _SNIPPET.finditer(record.code)),
        **(record.trailers or {}),
    }
    lines = ""
    for key, value in trailers.items():
        text = well_formed(value if isinstance(value, str) else ", ".join(value))
        lines += f"{key}: {line}\n" if (line := _BREAKS.sub(" ", text).strip(SPACE)) else ""
    return f"{run_message.subject(record)}\n\n{lines}".encode()


def commit_id(record, parent, root):
    """`root` has the entries of the parent's tree."""
    entries = {name: entry for name, entry in root.items() if name not in (b"run.js", b"run.py")}
    entries |= {
        name: TreeEntry(FILE_MODE, GitObject(Kind.BLOB, body).id) for name, body in files(record).items()
    }
    author = Person(b"codemode", b"codemode@codemode-git.local", int(record.updated_at) // 1000)
    return build_commit(Commit(build_tree(entries).id, [parent], author, author, message(record))).id

"""Whatever writes a record's JSON, it gets the commit id and the digest that the first release gave it."""

import json
import os

from hypothesis import example, given, settings
from hypothesis import strategies as st

from artifacts_server.server.features.runs import planning, rendering
from artifacts_server.server.features.runs.tips import Tip, Tips
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import ADMIN
from artifacts_server.server.kernel.git.objects import EXECUTABLE_MODE, FILE_MODE, FOLDER_MODE, TreeEntry
from artifacts_server.server.kernel.git.refs import DEFAULT_HEAD
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.web import inputs
from artifacts_server.wire.runs import RunRecord
from tests.support import plain_renderer

SETTINGS = Settings(redact=False)
REDACTOR = Redactor(SETTINGS, "")
PARENT = "1" * 40

ascii_text = st.text(st.characters(max_codepoint=127), max_size=12)
text = ascii_text | st.text(
    st.characters(exclude_categories=()) | st.sampled_from("\ud83d\u2028é"), max_size=6
)
near_a_bound = st.sampled_from(
    [1e-4, 9.9e-5, 1e-7, 1e15 - 0.5, 1e16, 1e21, 0.0, -0.0, 2**63, -(2**63), 10**21]
)
numbers = st.integers() | st.floats() | st.floats(1e-4, 1e6) | near_a_bound
keys = ascii_text | text | st.sampled_from(["1", "02", "\xb2", "seq", "result", "connector"])
values = st.recursive(
    st.none() | st.booleans() | numbers | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
records = st.fixed_dictionaries(
    {
        "id": st.just("exec"),
        "code": text | st.just("codemode.run('a'); codemode.run(`b`); codemode.run('a')"),
        "status": st.sampled_from(["completed", "error"]),
        "updatedAt": st.sampled_from([0, 1e-7, 1798268326500, 1798268326500.25]),
    },
    optional={
        "log": st.lists(st.dictionaries(keys, values, max_size=3), max_size=2),
        "result": values,
        "logs": st.lists(text, max_size=2),
        "error": st.none() | text,
        "connectors": st.lists(text, max_size=2),
        "language": st.just("python"),
        "trailers": st.fixed_dictionaries({"Note": text | st.lists(text, max_size=2)}),
        "example": st.just({"task": "t", "scope": "s", "question": "q"}),
    },
)
# Git sorts a folder as if its name ended in a slash, so these fall on both sides of a run's own files.
names = st.sampled_from(
    ["a", "calls", "calls.jsonl", "calls.jsonl.x", "result.json", "run", "run.js", "run.js-x", "run.py", "z"]
)
modes = st.sampled_from([FILE_MODE, EXECUTABLE_MODE, FOLDER_MODE])
roots = st.dictionaries(names.map(str.encode), modes.map(lambda mode: TreeEntry(mode, "2" * 40)), max_size=5)
PLAIN = {"id": "e", "code": "1", "status": "completed", "updatedAt": 5}


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 30)) * 10)
@given(records, roots, st.booleans())
@example(PLAIN | {"result": {"a": [], "b": {}, "c": [[{}], 0.1, "\x1f\x7f\\/"]}}, {}, False)
@example(PLAIN | {"result": [["x"] * 10] * 2000}, {}, False)
def test_commit_ids_and_digests_never_change(fields, root, escapes):
    body = json.dumps(fields, ensure_ascii=escapes).encode("utf-8", "backslashreplace")
    as_before = RunRecord.model_validate(json.loads(body))
    run = rendering.render(RunRecord.model_validate(inputs.parsed(body, 200)), SETTINGS, REDACTOR)
    assert {name: blob.unpack().body for name, blob in run.files.items()} == plain_renderer.files(as_before)
    assert run.facts.digest == plain_renderer.digest(as_before)
    request = planning.Request(Destination(Address(ADMIN, "n", "r"), None), [run], False)
    plan = planning.plan(request, Tips().moved(DEFAULT_HEAD, Tip.from_root(PARENT, root)), None)
    assert plan.moved[DEFAULT_HEAD] == plain_renderer.commit_id(as_before, PARENT, root)

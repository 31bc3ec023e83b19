"""Whatever a tool's schemas are, its declaration parses in both languages."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts_server.codemode import Connector, declarations, names
from artifacts_server.codemode.connectors import Tool

WORDS = [
    "a",
    "b",
    "from",
    "page-size",
    "new",
    "class",
    "__debug__",
    "é",
    "\ufb01",
    "",
    '"',
    "\\",
    "1x",
    "self",
]
TEXTS = st.lists(
    st.sampled_from([*WORDS, '"""', "*/", "*", "/", "\n", "\r", "\0", "\ud800", "\\N", "\u2028"]), max_size=4
).map("".join)
KINDS = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object", "file"])
REFS = [
    "#",
    "#/$defs/a",
    "#/properties/a",
    "#/properties/a/items",
    "#/anyOf/0",
    "#/anyOf/x",
    "#a",
    "other.json",
    "%",
    "//[",
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)


def _schemas(inner):
    several, named = st.lists(inner, max_size=3), st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
    keywords = {
        "type": KINDS | st.lists(KINDS, max_size=3),
        "$ref": st.sampled_from(REFS),
        "enum": st.lists(JUNK, max_size=3),
        "required": st.lists(st.sampled_from(WORDS), max_size=3),
        **dict.fromkeys(["const", "nullable", "$id", "$anchor"], JUNK),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], several),
        **dict.fromkeys(["items", "additionalProperties"], inner),
        "description": TEXTS,
        "$defs": named,
        "properties": named,
    }
    pairs = st.sampled_from([*keywords, *["properties"] * 4]).flatmap(
        lambda key: st.tuples(st.just(key), st.one_of(keywords[key], keywords[key], JUNK))
    )
    return st.lists(pairs, max_size=4).map(dict)


SCHEMAS = _schemas(
    st.recursive(st.booleans() | KINDS.map(lambda kind: {"type": kind}), _schemas, max_leaves=8)
)
TOOLS = st.dictionaries(TEXTS, st.tuples(SCHEMAS, SCHEMAS, TEXTS), max_size=2)


def declared(tools, language, name="shop"):
    made = [
        Tool(
            name=usable,
            input_schema=tools[own][0],
            output_schema=tools[own][1],
            description=tools[own][2],
            call=None,
        )
        for own, usable in names.for_tools(tools).items()
    ]
    return declarations.declare(
        [Connector(names.for_connectors([name])[name], *made, description=name)], language
    )


@settings(max_examples=300)
@given(TOOLS, TEXTS)
def test_python_parses(tools, name):
    compile(declared(tools, "python", name).encode(), "declarations", "exec")


@pytest.mark.clients
def test_typescript_parses():
    texts = []

    @settings(max_examples=300)
    @given(TOOLS, TEXTS)
    def collect(tools, name):
        texts.append(declared(tools, "js", name))

    collect()
    check = "for (const text of JSON.parse(fs.readFileSync(0))) require('module').stripTypeScriptTypes(text)"

    def parses(listed):
        return subprocess.run(["node", "-e", check], input=json.dumps(listed), capture_output=True, text=True)

    assert (done := parses(texts)).returncode == 0, done.stderr
    assert parses(["declare const shop: { get(a-b: string): void };"]).returncode


PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CITY, TEXT = "{ city: string }", {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "parameters"),
    [
        (
            {"properties": {"a": PLACE, "b": {"$ref": "#/properties/a"}}},
            f"args?: {{ a?: {CITY}; b?: {CITY} }}",
        ),
        ({"$ref": "#/definitions/a~1b", "definitions": {"a/b": PLACE}}, f"args: {CITY}"),
        ({"allOf": [PLACE, {"properties": {"zip": TEXT}}]}, "args: { city: string; zip?: string }"),
        (
            {"properties": {"a": {"allOf": [{"$ref": "#/$defs/p"}]}}, "$defs": {"p": PLACE}},
            f"args?: {{ a?: {CITY} }}",
        ),
        ({"anyOf": [PLACE, {"properties": {"zip": TEXT}}]}, f"args: {CITY} | {{ zip?: string }}"),
        (
            {"properties": {"a": TEXT}, "oneOf": [{"required": ["a"]}, {}]},
            "args: { a: string } | { a?: string }",
        ),
        ({"properties": {"a": {"type": ["string", "null"]}}}, "args?: { a?: string | null }"),
        ({"properties": {"a": {"$ref": "#"}}}, "args?: { a?: { a?: unknown } }"),
        ({"type": "object", "additionalProperties": TEXT}, "args: Record<string, string>"),
        ({"type": "object", "properties": {}}, ""),
        ({}, ""),
    ],
)
def test_schemas_that_servers_publish(schema, parameters):
    assert f"get({parameters}): Promise<unknown>;" in declared({"get": (schema, {}, "")}, "js")


def test_definitions_that_spell_millions_of_types_stay_small():
    levels = {
        str(at): {"properties": {f"p{n}": {"$ref": f"#/$defs/{at + 1}"} for n in range(20)}}
        for at in range(9)
    }
    assert len(declared({"get": ({"$ref": "#/$defs/0", "$defs": levels}, {}, "")}, "js")) < 50_000

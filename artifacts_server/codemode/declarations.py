"""Connectors as the model sees them: declarations in the language that it writes."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from artifacts_server.codemode.connectors import Connector, Schema, Tool
from artifacts_server.wire.runs import Language

MAX_DEPTH = 8

_WORDS: dict[Language, dict[str, str]] = {
    "js": {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
    | {"bytes": "Uint8Array", "any": "unknown", "array": "Array<{}>", "object": "Record<string, {}>"},
    "python": {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
    | {"bytes": "bytes", "any": "Any", "array": "list[{}]", "object": "dict[str, {}]"},
}


def declare(connectors: Iterable[Connector], language: Language) -> str:
    return "\n\n".join((_typescript if language == "js" else _python)(each) for each in connectors)


def _typescript(connector: Connector) -> str:
    lines = []
    for tool in connector.tools.values():
        takes = ", ".join(_typescript_parameters(tool))
        lines += [
            *_comment(_notes(tool)),
            f"{tool.name}({takes}): Promise<{_type(tool.output_schema, 'js')}>;",
        ]
    body = textwrap.indent("\n".join(lines), "  ")
    return "\n".join([*_comment(connector.description), f"declare const {connector.name}: {{", body, "};"])


def _typescript_parameters(tool: Tool) -> Iterator[str]:
    schema = tool.input_schema
    named, required = dict(schema.get("properties", {})), schema.get("required", ())
    for name in tool.positional:
        spelled = "replacement" if name == "new" else name
        yield f"{spelled}{'' if name in required else '?'}: {_type(named.pop(name), 'js', schema)}"
    if named:
        optional = "" if named.keys() & set(required) else "?"
        rest = _type({**schema, "properties": named}, "js")
        yield f"{'options' if tool.positional else 'args'}{optional}: {rest}"


def _comment(text: str) -> list[str]:
    return ["/** " + text.replace("*/", "* /") + " */"] if text else []


def _python(connector: Connector) -> str:
    lines = _docstring(connector.description)
    for tool in connector.tools.values():
        schema = tool.input_schema
        parameters = [
            f"{name}: {_type(each, 'python', schema)}"
            + ("" if name in schema.get("required", ()) else " = ...")
            for name, each in schema.get("properties", {}).items()
        ]
        by_position, by_name = parameters[: len(tool.positional)], parameters[len(tool.positional) :]
        takes = ", ".join([*by_position, *["*"] * bool(by_name), *by_name])
        lines.append(f"async def {tool.name}({takes}) -> {_type(tool.output_schema, 'python')}:")
        lines.append(textwrap.indent("".join(_docstring(_notes(tool))) or "...", "    "))
    return f"class {connector.name}:\n" + textwrap.indent("\n".join(lines), "    ")


def _docstring(text: str) -> list[str]:
    return ['"""' + text.replace('"""', "'''").removesuffix('"') + '"""'] if text else []


def _notes(tool: Tool) -> str:
    described = tool.input_schema.get("properties", {}).items()
    parameters = [
        f"{name}: {each['description']}"
        for name, each in described
        if isinstance(each, dict) and "description" in each
    ]
    approval = ["A person must approve each call, and the run pauses until then."] * tool.requires_approval
    return "\n".join(filter(None, [tool.description, *parameters, *approval]))


def _type(schema: Any, language: Language, root: Schema | None = None, depth: int = 0) -> str:
    words = _WORDS[language]
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return words["any"]
    root = root or schema

    def inner(child: Any) -> str:
        return _type(child, language, root, depth + 1)

    kind = schema.get("type")
    if "$ref" in schema:
        return inner(
            (root.get("$defs") or root.get("definitions") or {}).get(schema["$ref"].rpartition("/")[2])
        )
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return (
            " | ".join(map(json.dumps, choices))
            if language == "js"
            else f"Literal[{', '.join(map(repr, choices))}]"
        )
    if isinstance(kind, list):
        return inner({"anyOf": [{**schema, "type": each} for each in kind]})
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(inner, options)))
    if properties := schema.get("properties"):
        fields = [
            (name, name in schema.get("required", ()), inner(each)) for name, each in properties.items()
        ]
        return _record(fields, language)
    if kind in ("array", "object"):
        return words[kind].format(inner(schema.get("items" if kind == "array" else "additionalProperties")))
    return words["bytes"] if schema.get("format") == "binary" else words.get(str(kind), words["any"])


def _record(fields: list[tuple[str, bool, str]], language: Language) -> str:
    if language == "python":
        parts = (
            f"{name!r}: {kind if required else f'NotRequired[{kind}]'}" for name, required, kind in fields
        )
        return "TypedDict[{" + ", ".join(parts) + "}]"
    parts = (
        f"{name if name.isidentifier() else json.dumps(name)}{'' if required else '?'}: {kind}"
        for name, required, kind in fields
    )
    return "{ " + "; ".join(parts) + " }"

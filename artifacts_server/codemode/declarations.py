"""The connectors as a model is shown them, and as a program searches them."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from artifacts_server.codemode import schemas
from artifacts_server.codemode.connectors import Connector, Tool
from artifacts_server.codemode.sandboxes.bridge import Reply
from artifacts_server.codemode.schemas import Constants, Container, Field, Record, Type, Union
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.runs import Language

Snippets = Mapping[str, Mapping[str, Any]]
MAX_RESULTS = 20
_WORDS: dict[Language, dict[str, str]] = {
    "js": {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
    | {"bytes": "Uint8Array", "any": "unknown", "never": "never"}
    | {"array": "Array<{}>", "object": "Record<string, {}>"},
    "python": {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
    | {"bytes": "bytes", "any": "Any", "never": "Never", "array": "list[{}]", "object": "dict[str, {}]"},
}
_IDENTIFIER = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")


def declare(connectors: Iterable[Connector], language: Language) -> str:
    """Writes the connectors as TypeScript declarations or Python stubs."""
    text = "\n\n".join((_typescript if language == "js" else _python)(each) for each in connectors)
    return well_formed(text).replace("\0", "")


def outline(connector: Connector) -> str:
    """Lists each method with only the names of its arguments, for where there is little room."""

    def signature(tool: Tool) -> str:
        options = [name for name in tool.input_schema.get("properties", ()) if name not in tool.positional]
        return (
            f"{tool.name}({', '.join([*tool.positional, *['{' + ', '.join(options) + '}'] * bool(options)])})"
        )

    return ", ".join(map(signature, connector.tools.values()))


def _typescript(connector: Connector) -> str:
    lines = []
    for tool in connector.tools.values():
        given, gives = schemas.read(tool.input_schema), _spelled(schemas.read(tool.output_schema), "js")
        name = '"new"' if tool.name == "new" else tool.name  # A bare `new` declares a constructor.
        takes = ", ".join(_typescript_parameters(tool, given))
        lines += [*_comment(_notes(tool, given)), f"{name}({takes}): Promise<{gives}>;"]
    body = textwrap.indent("\n".join(lines), "  ")
    return "\n".join([*_comment(connector.description), f"declare const {connector.name}: {{", body, "};"])


def _typescript_parameters(tool: Tool, given: Type) -> Iterator[str]:
    if not isinstance(given, Record):
        yield from [f"args: {_spelled(given, 'js')}"] * _takes_something(tool, given)
        return
    named = dict(given.fields)
    for name in tool.positional:
        field, spelled = named.pop(name), "replacement" if name == "new" else name
        yield f"{spelled}{'' if field.is_required else '?'}: {_spelled(field.type, 'js')}"
    if named:
        optional = "" if any(field.is_required for field in named.values()) else "?"
        yield f"{'options' if tool.positional else 'args'}{optional}: {_record(named, 'js')}"


def _takes_something(tool: Tool, given: Type) -> bool:
    """Says whether a tool without named parameters takes an argument.

    Servers spell "none" as an object about which they say nothing.
    """
    is_open = tool.input_schema.get("additionalProperties", False) is not False
    return isinstance(given, Union) or (is_open and isinstance(given, Container))


def _comment(text: str) -> list[str]:
    return ["/** " + text.replace("\0", "").replace("*/", "* /") + " */"] if text else []


def _python(connector: Connector) -> str:
    lines = _docstring(connector.description)
    for tool in connector.tools.values():
        given, gives = schemas.read(tool.input_schema), _spelled(schemas.read(tool.output_schema), "python")
        lines.append(f"async def {tool.name}({_python_parameters(tool, given)}) -> {gives}:")
        lines.append(textwrap.indent("".join(_docstring(_notes(tool, given))) or "...", "    "))
    return f"class {connector.name}:\n" + textwrap.indent("\n".join(lines) or "...", "    ")


def _python_parameters(tool: Tool, given: Type) -> str:
    if not isinstance(given, Record) and not _takes_something(tool, given):
        return ""
    if not isinstance(given, Record) or not all(map(_can_name_a_parameter, given.fields)):
        return f"args: {_spelled(given, 'python')}, /"
    parameters = [
        f"{name}: {_spelled(field.type, 'python')}{'' if field.is_required else ' = ...'}"
        for name, field in given.fields.items()
    ]
    by_position, by_name = parameters[: len(tool.positional)], parameters[len(tool.positional) :]
    return ", ".join([*by_position, *["*"] * bool(by_name), *by_name])


def _can_name_a_parameter(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name)) and not keyword.iskeyword(name)


def _docstring(text: str) -> list[str]:
    escaped = re.sub(r'\\|"(?="|\Z)', r"\\\g<0>", text.replace("\0", ""))
    return [f'"""{escaped}"""'] if text else []


def _notes(tool: Tool, given: Type) -> str:
    records = [
        each for each in (given.options if isinstance(given, Union) else [given]) if isinstance(each, Record)
    ]
    described = {
        f"{name}: {field.description}": None
        for each in records
        for name, field in each.fields.items()
        if field.description
    }
    approval = ["A person must approve each call, and the run pauses until then."] * tool.requires_approval
    return "\n".join(filter(None, [tool.description, *described, *approval]))


def _spelled(kind: Type, language: Language) -> str:
    match kind:
        case Record(fields):
            return _record(fields, language)
        case Container(name, item):
            return _WORDS[language][name].format(_spelled(item, language))
        case Union(options):
            return " | ".join(dict.fromkeys(_spelled(each, language) for each in options))
        case Constants(listed) if language == "js":
            return " | ".join(map(json.dumps, listed))
        case Constants(listed):
            return f"Literal[{', '.join(map(repr, listed))}]"
        case _:
            return _WORDS[language][kind]


def _record(fields: Mapping[str, Field], language: Language) -> str:
    typed = [(name, field.is_required, _spelled(field.type, language)) for name, field in fields.items()]
    if language == "python":
        parts = (
            f"{name!r}: {kind if required else f'NotRequired[{kind}]'}" for name, required, kind in typed
        )
        return "TypedDict[{" + ", ".join(parts) + "}]"
    parts = (
        f"{name if _IDENTIFIER.fullmatch(name) else json.dumps(name)}{'' if required else '?'}: {kind}"
        for name, required, kind in typed
    )
    return "{ " + "; ".join(parts) + " }"


def search(connectors: Mapping[str, Connector], snippets: Snippets, query: str) -> list[dict[str, str]]:
    """Finds methods and snippets for `codemode.search`, those with the most of the query's words first."""
    found = [
        *(
            {"path": f"{name}.{tool.name}", "kind": "method", "description": tool.description}
            for name, connector in connectors.items()
            for tool in connector.tools.values()
        ),
        *(
            {"path": name, "kind": "snippet", "description": each["description"]}
            for name, each in snippets.items()
        ),
    ]
    words = set(re.findall(r"\w+", query[:1000].lower()))

    def score(item: dict[str, str]) -> int:
        return sum(map(f"{item['path']} {item['description']}".lower().__contains__, words))

    return sorted((each for each in found if score(each) or not words), key=score, reverse=True)[:MAX_RESULTS]


def describe(connectors: Mapping[str, Connector], snippets: Snippets, path: str, language: Language) -> Reply:
    """Answers `codemode.describe` for a connector, a method or a snippet."""
    name, _, method = path.partition(".")
    if (connector := connectors.get(name)) and (not method or method in connector.tools):
        shown = Connector(name, connector.tools[method]) if method else connector
        return Reply(declare([shown], language))
    if path in snippets:
        return Reply(snippets[path])
    return Reply(error=f"NOT_FOUND: there is no connector, method or snippet {path[:256]}")

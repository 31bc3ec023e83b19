"""Makes a script or a module the body of an async function that returns the program's result.

It runs in the sandbox's own process, and imports nothing of the package.
"""

from collections import Counter
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

RESULT, DEFAULT = "__result", "__default"

_PARSER = Parser(Language(tree_sitter_javascript.language()))
_DECLARED_FUNCTIONS = ("function_declaration", "generator_function_declaration")
_FUNCTION_VALUES = ("arrow_function", "function_expression", "generator_function")
_VARIABLES = ("lexical_declaration", "variable_declaration", "using_declaration")
_OWN_SCOPES = (*_DECLARED_FUNCTIONS, *_FUNCTION_VALUES, "method_definition", "class_body")
_WITHOUT_VALUE = (
    *_DECLARED_FUNCTIONS,
    *_VARIABLES,
    "class_declaration",
    "export_statement",
    "empty_statement",
)
_HOLD_STATEMENTS = (
    "statement_block",
    "else_clause",
    "catch_clause",
    "switch_body",
    "switch_case",
    "switch_default",
)
_WORK = ("expression_statement", "return_statement", "await_expression")
_NAMES = ("identifier", "shorthand_property_identifier")


class _Refused(Exception):
    pass


def function_body(code: str) -> str:
    source = code.encode("utf-8", "surrogatepass")
    root = _PARSER.parse(source).root_node
    if root.has_error:  # The engine names the mistake. If it finds none, only the last value is unknown.
        return f"{code}\n;throw new Error('the result could not be found: give it with `return`')"
    try:
        return _Program(source, root).body().decode("utf-8", "surrogatepass")
    except _Refused as refusal:
        return f"throw new Error({str(refusal)!r})"
    except RecursionError:
        return "throw new Error('its statements nest too deeply')"


class _Program:
    def __init__(self, source: bytes, root: Node) -> None:
        self._source, self._root = source, root
        self._edits: list[tuple[int, int, str]] = []
        self._default: str | None = None
        """The name that holds the default export."""

    def body(self) -> bytes:
        statements = []
        for node in self._root.named_children:
            if node.type == "hash_bang_line":
                self._replace(node.start_byte, node.end_byte, "")
            elif node.type != "comment":
                statements.append(node)
        declarations = [self._declaration(each) for each in statements]
        with_value = [each for each in statements if each.type not in _WITHOUT_VALUE]
        if with_value and _is_object(last := with_value[-1]):
            self._assign(last, last, RESULT)
        elif with_value and not (len(statements) > 1 and _is_directive(last)):
            self._keep_value(last)
        result = self._result([name for each in declarations for name in _functions(each)])
        is_module = any(each.type == "export_statement" for each in statements)
        pieces, position = [b'"use strict";'] * is_module, 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._source[position:start], text.encode()]
            position = end
        ending = f"\n;var {RESULT}, {DEFAULT}; return {result}"
        return b"".join([*pieces, self._source[position:], ending.encode()])

    def _replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def _assign(self, statement: Node, value: Node, name: str) -> None:
        self._replace(statement.start_byte, value.start_byte, f"{{{name} = (")
        self._replace(value.end_byte, statement.end_byte, ");}")

    def _declaration(self, node: Node) -> Node:
        """Takes `export` off a statement and returns what it declares. Refuses an import."""
        if node.type == "import_statement" or (
            node.type == "export_statement" and node.child_by_field_name("source")
        ):
            raise _Refused("there are no imports: the APIs are globals, so leave the import out")
        if node.type != "export_statement":
            return node
        if value := node.child_by_field_name("value"):
            self._assign(node, value, DEFAULT)
            self._default = _text(value) if value.type == "identifier" else DEFAULT
        elif declared := node.child_by_field_name("declaration"):
            self._replace(node.start_byte, declared.start_byte, ";")
            if any(child.type == "default" for child in node.children):
                self._default = _text(declared.child_by_field_name("name"))
            return declared
        else:
            self._replace(node.start_byte, node.end_byte, ";")
            for each in _walk(node):
                if each.type == "export_specifier" and _text(each.child_by_field_name("alias")) == "default":
                    self._default = _text(each.child_by_field_name("name"))
        return node

    def _keep_value(self, node: Node) -> None:
        """Keeps a statement's value. As in `eval`, a block, branch or loop has its last expression's."""
        inner = [each for each in node.named_children if each.type != "comment"]
        if node.type == "expression_statement":
            self._assign(node, inner[0], RESULT)
        elif node.type.endswith("_statement") or node.type in _HOLD_STATEMENTS:
            for each in inner:
                self._keep_value(each)

    def _result(self, functions: list[str]) -> str:
        """Picks the expression to return. If that is a function, it is then called."""
        at_top = [*_walk(self._root, _OWN_SCOPES)]
        calls = [each for each in at_top if each.type == "call_expression"]
        if self._default:
            is_called = any(_text(each.child_by_field_name("function")) == self._default for each in calls)
            return RESULT if is_called else self._default
        uses = Counter(
            _text(each) for each in _walk(self._root) if each.type in _NAMES and not _is_exported(each)
        )
        unused = [name for name in functions if uses[name] == 1]
        if "main" in unused:
            return f"{RESULT} === undefined ? main : {RESULT}"
        does_work = any(each.type in _WORK and not _is_directive(each) for each in at_top)
        if (
            not unused
            or does_work
            or any(_text(each.child_by_field_name("function")) in functions for each in calls)
        ):
            return RESULT
        if len(unused) > 1:
            raise _Refused(f"it defines {' and '.join(unused[:5])}, but calls nothing: end it with a call")
        return unused[0]


def _functions(declaration: Node) -> Iterator[str]:
    if declaration.type in _DECLARED_FUNCTIONS:
        yield _text(declaration.child_by_field_name("name"))
    elif declaration.type in _VARIABLES:
        for each in declaration.named_children:
            if (value := each.child_by_field_name("value")) and value.type in _FUNCTION_VALUES:
                yield _text(each.child_by_field_name("name"))


def _is_object(node: Node) -> bool:
    """Says whether a block, such as `{ a, b }` at the end, was meant as an object."""
    inside = _text(node).encode("utf-8", "surrogatepass") if node.type == "statement_block" else b""
    if not inside or not node.named_children or _PARSER.parse(b"(%s)" % inside).root_node.has_error:
        return False
    return node.named_children[0].type in ("expression_statement", "labeled_statement", "comment")


def _is_exported(name: Node) -> bool:
    return bool(name.parent and name.parent.type == "export_specifier")


def _is_directive(node: Node) -> bool:
    return _text(node).rstrip(";")[1:-1] == "use strict"


def _walk(root: Node, not_into: tuple[str, ...] = ()) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        if node.type not in not_into:
            waiting += node.named_children


def _text(node: Node | None) -> str:
    return (node.text or b"").decode("utf-8", "surrogatepass") if node else ""

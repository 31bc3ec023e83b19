"""Fits a program to Monty and the prelude. Every edit keeps the lines where they are."""

import ast
import sys
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from artifacts_server.codemode.sandboxes.bridge import Program
from artifacts_server.codemode.values import CodeFailed

_FILE = "<program>"
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_SUPPLIED = {
    "asyncio.gather": "_gather",
    "asyncio.create_task": "_create_task",
    "asyncio.ensure_future": "_create_task",
    "asyncio.wait": "_wait",
    "asyncio.wait_for": "_wait_for",
    "datetime.datetime.utcnow": "_utcnow",
}

# A program's warnings, such as for "\d" in a string, are not the host's to log.
warnings.filterwarnings("ignore", module=_FILE)


def prepared(program: Program) -> str | None:
    """Rewrites a program for Monty.

    Returns None if this Python cannot parse it. Monty then names the mistake, or knows the newer syntax.
    """
    first = next((line for line in program.code.splitlines() if line.strip()), "")
    code = textwrap.dedent(program.code) if first[:1].isspace() else program.code
    try:
        return _Edits(program, code.encode(), ast.parse(code, _FILE)).applied()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _Edits:
    def __init__(self, program: Program, source: bytes, tree: ast.Module) -> None:
        self._connectors, self._source, self._tree = program.connectors, source, tree
        self._line_starts = [0, *accumulate(map(len, source.splitlines(keepends=True)))]
        self._edits: list[tuple[int, int, str]] = []
        self._imported: dict[str, str] = {}
        """What each name stands for, such as "asyncio.gather"."""
        self._spans: set[tuple[int, int]] = set()
        self._quoted: set[ast.AST] = set()
        """The nodes inside f-strings, where no quotes can be added."""
        self._nodes = [*self._located(tree)]

    def applied(self) -> str:
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node)
        entry_point = self._entry_point()
        for statement in self._tree.body:
            for node in _at_top(statement):
                if isinstance(node, ast.Return) and node.value:
                    self._wrap(node.value, "await _finish((", "))")
        if not (entry_point and _names_a_function(self._tree.body)):
            self._keep_value(self._tree.body)
        for node in self._nodes:
            self._rewrite_for_monty(node)
        self._watch_coroutines()
        result = f"{entry_point} if _result is None else _result" if entry_point else "_result"
        pieces, position = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._source[position:start], text.encode()]
            position = end
        return b"".join([*pieces, self._source[position:]]).decode() + f"\nawait _finish({result})"

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        starts = self._line_starts
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def _replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        start, end = self._span(node)
        breaks = "\n" * ((node.end_lineno or 0) - node.lineno)
        self._edits.append(
            (start, end, f"({text}{breaks})" if isinstance(node, ast.expr) else f"{text}; ({breaks})")
        )

    def _wrap(self, node: ast.expr | ast.stmt, before: str, after: str) -> None:
        start, end = self._span(node)
        self._edits += [(start, start, before), (end, end, after)]

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Rewrites an import of a connector, or of something that the prelude supplies, as assignments."""
        module = node.module or "" if isinstance(node, ast.ImportFrom) else None
        methods, parts, is_changed = self._connectors.get(module or ""), [], False
        for each in node.names:
            bound, full = each.asname or each.name, f"{module}.{each.name}" if module else each.name
            self._imported[bound] = full
            if module is None and each.name in self._connectors:
                parts += [f"{bound} = {each.name}", *self._module_attributes(each.name, bound)]
            elif methods and (each.name in methods or each.name == "*"):
                parts += [
                    f"{name if each.name == '*' else bound} = {module}.{name}"
                    for name in methods
                    if each.name in (name, "*")
                ]
            elif full in _SUPPLIED:
                parts.append(f"{bound} = {_SUPPLIED[full]}")
            else:
                parts.append(f"{f'from {module} ' if module else ''}import {ast.unparse(each)}")
                continue
            is_changed = True
        if is_changed:
            self._replace(node, "; ".join(parts))

    def _module_attributes(self, connector: str, bound: str) -> list[str]:
        """Gives a connector that has a module's name what the program wants of that module."""
        attributes = (each for each in ast.walk(self._tree) if isinstance(each, ast.Attribute))
        used = {
            each.attr for each in attributes if isinstance(each.value, ast.Name) and each.value.id == bound
        }
        wanted = sorted(used - {*self._connectors[connector]})
        if not wanted or connector not in sys.stdlib_module_names:
            return []
        return [f"import {connector} as _module", *(f"{bound}.{name} = _module.{name}" for name in wanted)]

    def _dotted_name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted_name(node.value)}.{node.attr}"
        return self._imported.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _rewrite_for_monty(self, node: ast.AST) -> None:
        """Rewrites a use of asyncio, a regex, a generator or a missing name into a form that Monty runs."""
        if isinstance(node, ast.Attribute) and (supplied := _SUPPLIED.get(self._dotted_name(node))):
            self._replace(node, supplied)
        elif isinstance(node, ast.Await) and b"asyncio" in self._source:
            self._wrap(node.value, " _seen(", ")")
        elif isinstance(node, ast.Call) and any(
            each.partition(".")[0] == "re" for each in self._imported.values()
        ):
            self._mend_regex(node)
        elif isinstance(node, ast.GeneratorExp):  # Monty makes a list of it, which `next` refuses.
            self._wrap(node, "(_iter(", "))")

    def _keep_value(self, body: Sequence[ast.stmt]) -> None:
        match body[-1:]:
            case [ast.Expr() as last]:
                self._wrap(last, "_result = (", ")")
            case [ast.If(body=then, orelse=otherwise)]:
                self._keep_value(then)
                self._keep_value(otherwise)
            case [ast.Try(body=tried, handlers=handlers, orelse=otherwise)]:
                for branch in (otherwise or tried, *(each.body for each in handlers)):
                    self._keep_value(branch)

    def _entry_point(self) -> str:
        """Writes the call of a function that the program defines as its work, but does not call."""
        body = self._tree.body
        functions = {each.name: each for each in body if isinstance(each, _Function)}
        uses = Counter(each.id for each in ast.walk(self._tree) if isinstance(each, ast.Name))
        unused = [name for name in functions if not uses[name] and not functions[name].decorator_list]
        at_top = [node for each in body for node in _at_top(each)]
        does_work = any(
            isinstance(node, ast.Await | ast.Return)
            or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
            or (isinstance(node, ast.Name) and node.id in functions)
            for node in at_top
        )
        match body[-1:]:
            case [ast.Expr(value=ast.Name(id=name))] if name in functions:
                unused = [name]
            case _ if "main" in unused:
                unused = ["main"]
            case [ast.Expr()]:
                return ""
            case _ if does_work or not unused:
                return ""
        if len(unused) > 1:
            raise CodeFailed(f"it defines {' and '.join(unused[:5])}, but calls nothing: end it with a call")
        parameters = functions[unused[0]].args
        return f"{unused[0]}({'input' if len(parameters.args) > len(parameters.defaults) else ''})"

    def _watch_coroutines(self) -> None:
        """Wraps calls of the program's async functions, so that the prelude can report one never awaited."""
        names = {each.name for each in self._nodes if isinstance(each, ast.AsyncFunctionDef)}
        awaited = {each.value for each in self._nodes if isinstance(each, ast.Await)}
        for node in self._nodes:
            match node:
                case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in names:
                    if node not in awaited and node not in self._quoted:
                        self._wrap(node, f"_watched({name!r}, ", ")")

    def _mend_regex(self, call: ast.Call) -> None:
        meaning = self._dotted_name(call.func)
        name = call.func.attr if isinstance(call.func, ast.Attribute) else meaning.removeprefix("re.")
        is_of_module = meaning.startswith("re.")
        given = [each for each in call.args if not isinstance(each, ast.Starred)]
        if is_of_module and name != "escape" and given:
            self._wrap(given[0], "_pattern(", ")")
        is_a_tools = isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) in self._connectors
        if name in ("sub", "subn") and len(given) > is_of_module and not is_a_tools:
            self._wrap(given[is_of_module], "_template(", ")")

    def _located(self, node: ast.AST, is_quoted: bool = False) -> Iterator[ast.AST]:
        """Yields the nodes, outer ones first, but not the parts of f-strings that Python 3.11 misplaces."""
        if isinstance(node, ast.FormattedValue):
            text = self._source[slice(*(span := self._span(node.value)))]
            if span not in self._spans and _parses_as(text, node.value):
                self._spans.add(span)
                yield from self._located(node.value, True)
            return
        self._quoted |= {node} if is_quoted else set()
        yield node
        for child in ast.iter_child_nodes(node):
            yield from self._located(child, is_quoted)


def _names_a_function(body: Sequence[ast.stmt]) -> bool:
    names = [each.name for each in body if isinstance(each, _Function)]
    return (
        isinstance(last := body[-1], ast.Expr) and isinstance(last.value, ast.Name) and last.value.id in names
    )


def _parses_as(text: bytes, node: ast.expr) -> bool:
    try:
        return ast.dump(ast.parse(text, _FILE, "eval").body) == ast.dump(node)
    except (SyntaxError, ValueError):
        return False


def _at_top(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _Function | ast.ClassDef | ast.Lambda):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _at_top(child)

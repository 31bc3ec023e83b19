"""Programs do what Node and CPython would, or fail and say what to do instead."""

import ast
import asyncio
import inspect
import json
import random
import subprocess
import warnings
from types import SimpleNamespace

import pytest

from tests.codemode.agents import forms
from tests.support.server import result

ID = 725000000000000123
IN_NODE = """
import { readFileSync } from "node:fs";
globalThis.test = { echo: async ({ value }) => value, fail: () => Promise.reject(new Error()) };
const { scripts = [], functions = [], modules = [] } = JSON.parse(readFileSync(0, "utf8"));
const session = new (await import("node:inspector/promises")).Session();
session.connect();
const found = [];
// As at Node's prompt, each in a block of its own.
for (const code of scripts) {
  const { result } = await session.post("Runtime.evaluate", { expression: `{${code}\\n}`, replMode: true });
  const read = { objectId: result.objectId, awaitPromise: true, returnByValue: true };
  read.functionDeclaration = "async function () { return this }";
  found.push((result.objectId ? (await session.post("Runtime.callFunctionOn", read)).result : result).value);
}
for (const code of [...functions.map((each) => `export default ${each}`), ...modules]) {
  const given = (await import(`data:text/javascript,${encodeURIComponent(code)}`)).default;
  found.push(typeof given === "function" ? await given() : given);
}
console.log(JSON.stringify(found));
"""


def in_node(**programs):
    command = ["node", "--input-type=module", "--eval", IN_NODE]
    return json.loads(subprocess.check_output(command, input=json.dumps(programs), text=True))


def in_cpython(code):
    async def echo(value):
        return value

    async def fail():
        raise RuntimeError("as asked")

    with warnings.catch_warnings(action="ignore"):
        *body, last = ast.parse(code).body
    body.append(ast.copy_location(ast.Assign([ast.Name("_", ast.Store())], last.value), last))
    module, names = (
        ast.fix_missing_locations(ast.Module(body, [])),
        {"test": SimpleNamespace(echo=echo, fail=fail)},
    )
    with warnings.catch_warnings(action="ignore"):
        if inspect.iscoroutine(
            running := eval(compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        ):
            asyncio.run(running)
    return names["_"]


@pytest.mark.parametrize("code", forms.JS_SCRIPTS + forms.JS_FUNCTIONS + forms.JS_MODULES + forms.JS_OTHERS)
def test_javascript_as_models_write_it(agent, code):
    assert agent.value(code) == 7


@pytest.mark.clients
def test_node_agrees():
    found = in_node(scripts=forms.JS_SCRIPTS, functions=forms.JS_FUNCTIONS, modules=forms.JS_MODULES)
    assert found == [7] * len(forms.JS_SCRIPTS + forms.JS_FUNCTIONS + forms.JS_MODULES)


@pytest.mark.parametrize("code", forms.PYTHON_SCRIPTS + forms.PYTHON_OTHERS)
def test_python_as_models_write_it(agent, code):
    assert agent.value(code, "python") == (in_cpython(code) if code in forms.PYTHON_SCRIPTS else 7) == 7


@pytest.mark.clients
def test_sorting_and_numbers_are_as_in_node(agent):
    chance = random.Random(0)
    words = [
        "".join(chance.choices("aAbBzZéÉèüñçøoŁl_-\u2013' .,019€ийИя中文α", k=chance.randrange(5)))
        for _ in range(300)
    ]
    numbers = [
        round(chance.uniform(-10, 10), chance.randrange(6)) * 10 ** chance.randrange(-4, 9)
        for _ in range(200)
    ]
    programs = [
        f"{json.dumps(words)}.map((word, at, all) => word.localeCompare(all.at(at - 1), [], {options}))"
        for options in ("{}", "{numeric: true}", "{sensitivity: 'base'}", "{sensitivity: 'accent'}")
    ]
    programs.append(f"{json.dumps(words)}.sort((one, other) => one.localeCompare(other))")
    styles = ["{}", "{maximumFractionDigits: 2}", "{minimumFractionDigits: 4}", "{style: 'percent'}"]
    styles += ["{style: 'currency', currency: 'USD', useGrouping: false}"]
    listed = json.dumps([*numbers, 1.005, 0.5, 2.5, 1e21, 1e-7])
    programs += [
        f"[...{listed}, -0, 10n ** 25n].map((each) => each.toLocaleString('en-US', {style}))"
        for style in styles
    ]
    assert [*map(agent.value, programs)] == in_node(scripts=programs)


THROWING = "async function main() { await test.echo({}); throw new Error('boom') }\n"


@pytest.mark.parametrize(
    ("language", "code", "said"),
    [
        ("js", f"{THROWING}main();\nconsole.log('done')", "boom (in a call that was not awaited)"),
        ("js", f"{THROWING}const kept = main();\n1", "boom"),
        ("js", "async () => { [1].forEach(async () => { throw new Error('boom') }) }", "boom"),
        ("js", "async () => { test.fail({code: 'GONE'}); return 1 }", "GONE: as asked"),
        ("js", "test.echo({}).then(() => nothing); 1", "nothing is not defined"),
        ("js", "import fs from 'node:fs';\n1", "leave the import out"),
        ("js", "function one() {}\nfunction two() {}", "end it with a call"),
        ("js", "export default { async fetch() {} }", '"fetch" is a function'),
        ("js", "const count: number = 1", "SyntaxError"),
        ("js", "await new Promise((resolve) => setTimeout(resolve, 1))", "go on without waiting"),
        ("js", "(1234.5).toLocaleString('de-DE')", "use toFixed"),
        ("js", "(1234.5).toLocaleString('en-US', {notation: 'compact'})", "use toFixed"),
        ("js", "new Date(0).toLocaleDateString('en-US')", "use toISOString"),
        ("js", "'ä'.localeCompare('z', 'sv')", "compare with <"),
        ("js", "'한'.localeCompare('z')", "compare with <"),
        ("js", "'i'.toLocaleUpperCase('tr')", "use toUpperCase"),
        ("js", "({average: 0 / 0})", "NaN has no JSON form"),
        ("js", "new Date('never')", "invalid date"),
        ("js", "new Map().keys()", "into an array"),
        ("js", "[test.echo({})]", "put `await` before it"),
        ("js", f"test.echo({{value: {ID}}})", "keep it as a BigInt"),
        ("python", "[lamps.get(id=1)]", "never awaited"),
        ("python", "f'{lamps.get(id=1)}'", "lamps.get was never awaited"),
        ("python", "test.fail()\n1", "test.fail was never awaited"),
        (
            "python",
            "async def work(): pass\nwork()\n1",
            "work was never awaited",
        ),
        ("python", "async def work(): pass\nawait test.echo(value=[work()])", "never awaited"),
        ("python", "import asyncio\nasyncio.create_task(test.fail(code='GONE'))\n1", "GONE: as asked"),
        ("python", "async def work(n): pass\n[work(n) for n in range(2)]\n1", "work was never awaited"),
        ("python", "class A:\n    async def go(self): pass\nkept = A().go()\n1", "go was never awaited"),
        ("js", "(await test.odd({kind: 'numbers'}))[0] / 1e9", "use Number(it)"),
        ("js", "export default () => { Object.freeze({}).a = 1 }", "TypeError"),
        ("python", "def one(): pass\ndef two(): pass", "end it with a call"),
        (
            "python",
            "from asyncio import (\n  gather,\n)\nawait test.fail(code='GONE')",
            "GONE: as asked (line 4)",
        ),
        ("python", "def each():\n    yield 1\nlist(each())", "subset of Python"),
        ("python", "import pandas", "subset of Python"),
        ("python", "[float('nan')]", "nan, which has no JSON form"),
        ("python", "{1: 'a', '1': 'b'}", "two keys"),
        ("python", "[lambda: 1]", "a function cannot leave"),
        ("python", "await test.odd(kind='inf')", "the result of test.odd holds inf"),
        ("js", "test.odd({kind: 'object'})", "convert that to plain data"),
    ],
)
def test_what_would_be_a_wrong_value_is_an_error(agent, language, code, said):
    outcome = agent.run(code, language)
    assert said in outcome.get("error", ""), outcome


def test_work_that_nobody_awaits_is_finished(agent):
    outcome = agent.run(
        "async function main() {\n"
        "for (const value of [1, 2]) console.log(await test.echo({value})) }\nmain();\n0"
    )
    assert (outcome["result"], outcome["logs"]) == (0, ["1", "2"])


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "const value = await test.odd({kind: 'numbers'});\nawait test.echo({value})"),
        ("python", "await test.echo(value=await test.odd(kind='numbers'))"),
    ],
)
def test_numbers_cross_unchanged(agent, language, code):
    numbers = [ID, -ID, 2**53 + 1, 2**53 - 1, 10**30 + 1, 1e18, 0.1, 5]
    outcome = agent.run(code, language)
    agent.committed()
    stored = result(agent.repo.get("/runs/HEAD"))
    assert outcome["result"] == stored["result"]["result"] == stored["calls"][1]["args"]["value"] == numbers
    agent.host.namespace.server.cli("run", "replay", agent.repo.full_name)


def test_long_integers_and_other_values_in_javascript(agent):
    code = f"const id = await test.echo({{value: {ID}n}});\n"
    code += "console.log({id}, [NaN]);\n[`${id}`, JSON.stringify({id})]"
    outcome = agent.run(code)
    assert (outcome["result"], outcome["logs"]) == ([str(ID), f'{{"id":{ID}}}'], [f'{{"id":{ID}}} ["NaN"]'])
    assert agent.value("[new Float64Array([1.5]), /a/g, new Date(0)]") == [
        [1.5],
        "/a/g",
        "1970-01-01T00:00:00.000Z",
    ]
    assert agent.value("[range(2), {'a': 1}.keys(), map(str, [1])]", "python") == [[0, 1], ["a"], ["1"]]


def test_other_habits_of_models(agent):
    outcome = agent.run(
        "console.assert(true); console.log('%s has %d', 'a', 3);\nconst a = 1, b = 2;\n{ a, b }"
    )
    assert (outcome["result"], outcome["logs"]) == ({"a": 1, "b": 2}, ["a has 3"])
    assert agent.value("JSON.parse(JSON.stringify(await test.odd({kind: 'numbers'})))[0]") == ID


def test_a_replay_gives_python_what_a_commit_respells(agent):
    assert agent.value("str(await test.echo(value={'2': 100.0, '1': 0}))", "python") == "{'2': 100.0, '1': 0}"
    agent.committed()
    agent.host.namespace.server.cli("run", "replay", agent.repo.full_name)

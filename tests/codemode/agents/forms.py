"""Programs as models write them. Each gives 7, with `test.echo` as its only tool."""

ECHO = "test.echo({ value: 7 })"
MAIN = f"async function main() {{ return await {ECHO} }}"
ROW = "const row = await test.echo({ value: { id: 7 } })"

JS_SCRIPTS = [
    f"{ROW};\nrow.id",
    f"{ROW}\nrow.id; // The id\n\n",
    f"{MAIN}\nawait main();",
    f"{MAIN}\nmain()",
    f"await main();\n{MAIN}",
    f"'use strict';\n{ROW};\n({{ ...row }}).id",
    f"{ROW};\nif (row.id > 1) row.id; else 0",
    f"{ROW};\nif (!row) {{ 0 }} else if (row.id) {{ /* so */ row.id }}",
    f"try {{ await {ECHO} }} catch {{ 0 }} finally {{ 1 }}",
    "try { await test.fail() } catch (error) { 7 }",
    "let sum = 0\nfor (const value of [3, 4]) sum += await test.echo({ value })",
    f"switch (await {ECHO}) {{ case 7: 7; break; default: 0 }}",
    f"(async () => {{ return await {ECHO} }})();",
    "const text = `const n = 1;\nexport default n;\n`;\n(await test.echo({ value: text })).length - 24",
    "const text = '\\`\\`\\`js';\n// export default\n/export default;/.source.length - 8",
    "const é = await test.echo({ value: '\N{ELECTRIC LIGHT BULB}' });\r\né.length + 5\r\n",
    "class Seven { value = 7 }\nawait new Seven().value",
    "const failing = test.fail();\ntry { await failing } catch { 7 }",
    "(await Promise.allSettled([test.fail(), test.echo({ value: 7 })]))[1].value",
]
JS_FUNCTIONS = [
    f"async () => {ECHO}",
    f"// Why\nasync () => {{ return {ECHO} }}; // done\n",
    f"async function () {{ return {ECHO} }};",
    MAIN,
    f"(async () => await {ECHO});",
    "async ({ limit = 7 } = {}) => limit",
]
JS_MODULES = [
    f"export default {MAIN}",
    f"export default async () => {ECHO};",
    f"export default async function () {{ return {ECHO} }}",
    f"{ROW};\nexport default row.id;",
    "export const seven = 7\nexport function get() { return seven }\nexport default get",
    f"{MAIN}\nexport {{ main as default }};",
    f"#!/usr/bin/env node\nexport default await {ECHO}",
    "export default () => `\nexport default n;`.length - 11",
]
# Node has no counterpart for these.
JS_OTHERS = [
    f"{ROW};\nreturn row.id",
    f"const seven = 7;\n{MAIN}",
    f"export {MAIN}",
    f"{MAIN}\nexport {{ main }};",
    "'use strict';\nconst most = Math.max(1, 7);\nconst solve = async () => most;",
    "function main() { return 0 }\n3 + 4",
    f"const get = () => {ECHO};\nconst run = async () => get();",
    f"{MAIN}\nmodule.exports = main;",
    "let calls = 0;\nexport default function main() { return 6 + ++calls }\nawait main();",
    f"\ufeff```js\r\n{MAIN}\r\n```\r\n",
    f"Here is the program:\n\n```javascript title\n{ROW};\nrow.id\n```\n\nIt gives the id.",
    f"~~~\n{MAIN}\n~~~",
    f"```ts\n{MAIN}",
    f"```js\n{MAIN}```",
    f"```async () => {ECHO}```",
    "````js\nconst text = `\n\\`\\`\\`\n`;\ntext.length + 2\n````",
]

PY_MAIN = "async def main():\n    return await test.echo(value=7)\n"
PYTHON_SCRIPTS = [
    "row = await test.echo(value={'id': 7})\nrow['id']  # The id\n",
    f"{PY_MAIN}\nawait main()",
    f"import asyncio\n{PY_MAIN}asyncio.run(main())",
    "import asyncio\nsum(await asyncio.gather(*(test.echo(value=n) for n in (3, 4))))",
    "import asyncio\nbad, good = await asyncio.gather(\n"
    "  test.fail(), test.echo(value=7), return_exceptions=True)\n"
    "good if isinstance(bad, Exception) else 0",
    "from asyncio import (\n    gather as both,\n    sleep,\n)\n"
    "(await both(test.fail(), sleep(0, 7), return_exceptions=True))[1]",
    "import asyncio as aio\ntask = aio.create_task(test.fail())\n"
    "try:\n    await task\nexcept Exception:\n    seven = 7\nseven",
    "from datetime import datetime\n7 if datetime.utcnow().tzinfo is None else 0",
    "import datetime as dt\n7 if dt.datetime.utcnow().year > 2000 else 0",
    "next(n for n in range(9) if n > 6)",
    "é = '\N{ELECTRIC LIGHT BULB}'; len(é) + next((n for n in [6]), 0)",
    'text = """\n```python\n1\n```\n"""\nlen(await test.echo(value=text)) - 10',
    "import re\nint(re.sub('\\D', '', 'a7'))",
    "import re\nlen(re.sub(r'(\\d+)', r'\\1px\\n$', '1')) + len(re.findall(r'[$]|\\d+$', '$ 12\\n'))",
    "from re import compile\nint(compile(r'(?P<a>\\d) (\\d)').sub(r'\\2_\\g<a>', '7 0'))",
    "int(f'{next(n for n in [0])}{next(n for n in [7])}')",
    "def main():\n    print('unused')\nseven = 7\nseven",
    "import asyncio\ntry:\n    await asyncio.wait_for(asyncio.create_task(test.fail()), 5)\n"
    "except RuntimeError:\n    seven = await asyncio.wait_for(test.echo(value=7), timeout=5)\nseven",
    "sum(map(int, ['3', '4']))\r\n",
]
PYTHON_OTHERS = [
    PY_MAIN,
    f"{PY_MAIN}main()",
    f"{PY_MAIN}main",
    "def seven():\n    return 7",
    "import re\nDIGIT = re.compile('7')\nasync def solve():\n    return int(DIGIT.pattern)",
    "from dataclasses import dataclass\n@dataclass\nclass Row:\n    ids: object\n"
    "len((await test.echo(value=Row(range(7))))['ids'])",
    f"import asyncio\n{PY_MAIN}if __name__ == '__main__':\n    asyncio.run(main())\n",
    "if await test.echo(value=True):\n    return 7\n0",
    "import test\nfrom test import echo as same\nawait same(value=await test.echo(value=7))",
    "    seven = 7\n    seven",
    f"Sure:\n```python\n{PY_MAIN}```",
    'row = {\'id\': 7}\nint(f"{row["id"]}")',
    "sum(await test.echo(value={'a': 3, 'b': 4}.values()))",
]

import json

import pytest

PROGRAM = """async () => {
  const at = await codemode.step("now", () => Date.now());
  const [one, two] = await Promise.all([lamps.get({ id: 1 }), lamps.get({ id: 2 })]);
  const refused = await lamps.get({ id: "x" }).catch((error) => error.code);
  return { at, waxes: [one.wax, two.wax], refused };
}"""


def replay(agent, code=None, *, same):
    agent.committed()
    edited = ["--code", "-"] if code else []
    done = agent.repo.server.cli(
        "run", "replay", agent.repo.full_name, "--json", *edited, input=code, check=same
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        (PROGRAM, "js"),
        ("await lamps.get({ id: 1 }); throw new Error('boom')", "js"),
        (
            "import asyncio\n[each['wax'] for each in await asyncio.gather(lamps.get(id=1), "
            "lamps.get(id=2))]",
            "python",
        ),
    ],
)
def test_a_run_repeats(agent, code, language):
    calls = agent.run(code, language)["calls"]
    replayed = replay(agent, same=True)
    assert (replayed["matched_calls"], replayed["difference"]) == (len(calls), None)


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("id: 2", "id: 3", ("call", 2, "$.args.id")),
        ("lamps.get({ id: 1 })", "lamps.wall()", ("call", 1, "$.tool")),
        ("const refused = await", "const refused = 1 ||", ("call", 3, None)),
        ("return {", "await lamps.wall(); return {", ("call", 4, None)),
        ("two.wax", "two.row", ("result", None, "$.result.waxes[1]")),
        ("const at", "await codemode.run('snippet'); const at", ("unrecorded", None, None)),
    ],
)
def test_an_edited_copy_shows_its_first_difference(agent, old, new, difference):
    agent.run(PROGRAM)
    found = replay(agent, PROGRAM.replace(old, new), same=False)["difference"]
    assert (found["kind"], found["seq"], found["path"]) == difference


def test_no_real_tool_is_called_and_hidden_text_matches(agent):
    agent.run("await bank.hold({ amount: 2 }); return test.echo({ value: 'key sk-' + 'a'.repeat(30) })")
    ledger = agent.ledger()
    assert replay(agent, same=True)["matched_calls"] == 2 and agent.ledger() == ledger != []

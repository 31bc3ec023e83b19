"""A few hundred runs that look like a fleet's, for the pages' tests and screenshots."""

import random
import time

from tests.support.server import result

NAMES = ["ada", "bob", "cleo", "dev", "eve", "finn"]
WAXES = ["red", "orange", "yellow", "green", "blue", "purple", "pink"]
CODE = """async () => {
  // Page through the wall, since it gives 12 lamps at a time
  let count = 0, cursor;
  do {
    const page = await lamps.wall({ wax: "%s", cursor });
    count += page.lamps.filter((lamp) => lamp.status === "%s").length;
    cursor = page.nextCursor;
  } while (cursor);
  console.log("counted", count);
  return count;
}"""


def _record(chance, at):
    wax, state = chance.choice(WAXES), chance.choice(["flowing", "warming", "off"])
    status = chance.choices(["completed", "error", "rejected", "rolled_back"], [20, 4, 1, 1])[0]
    lamp = {"id": 7, "wax": wax, "status": state}
    log = [
        {
            "seq": seq,
            "connector": "lamps",
            "method": "wall",
            "args": {"wax": wax, "cursor": cursor},
            "state": "applied",
            "result": {"lamps": [lamp], "nextCursor": "12"},
        }
        for seq, cursor in enumerate([None, "12", "24"])
    ]
    ending = {"result": (count := chance.randint(1, 15)), "logs": [f"counted {count}"]}
    if status == "error":
        log[-1] = {
            **{key: value for key, value in log[-1].items() if key != "result"},
            "state": "executing",
            "error": "TIMEOUT: lamps.wall took more than 30 s",
        }
        ending = {"error": "Code execution failed: TIMEOUT: lamps.wall took more than 30 s"}
    intent = f"How many {wax} lamps are {state}?"
    return {
        "code": CODE % (wax, state),
        "status": status,
        "intent": intent,
        "log": log,
        "updatedAt": at,
        **ending,
    }


def _context(chance, number, record):
    """Three runs make a session. A few say nothing of themselves."""
    if number % 17 == 16:
        return {}
    model, rate = chance.choice([("small", 2e-7), ("large", 3e-6)])
    tokens = chance.randint(800, 6000)
    if number % 5 == 0:
        mail = {"connector": "mail", "method": "send", "args": {"to": "ops"}, "state": "applied"}
        record["log"].append(
            mail | ({"state": "error", "error": "550 mailbox full"} if number % 20 == 0 else {})
        )
    return {
        "session": f"ticket-{number // 3}",
        "question": record["intent"] if number % 3 == 0 else None,
        "answer": f"There are {record.get('result', 'no')} such lamps." if number % 3 == 2 else None,
        "model": model,
        "usage": {"input_tokens": tokens, "output_tokens": tokens // 9, "cost_usd": tokens * rate},
        "duration_ms": chance.randint(300, 1500) * (3 if model == "large" else 1),
        "labels": {"version": "AB"[number > 170], "customer": f"c{chance.randrange(40)}"},
    }


def fill(namespace, runs=300):
    """Returns the first example. Later runs descend from it."""
    chance, now, offered = random.Random(4), time.time() * 1000, []
    times = sorted(now - chance.triangular(0, 46, 6) * 3_600_000 for _ in range(runs))
    for number, at in enumerate(times):
        record, repo = _record(chance, int(at)), namespace.repo(f"agent-{chance.choice(NAMES)}")
        record |= _context(chance, number, record)
        if offered and number % 25 in (0, 12):
            record["trailers"] = {"Codemode-Examples": chance.choice(offered)[0]}
        if number % 25 == 0 and record["status"] == "completed":
            record["example"] = {"scope": "lamps", "task": f"t{number}", "question": record["intent"]}
        receipt = result(repo.post_run(**record))
        if number % 4 == 0:
            verdict = {"verdict": "right" if number % 3 else "wrong"} if number % 25 else {"verdict": "right"}
            result(repo.request("PUT", f"/runs/{receipt['sha']}/verdict", json=verdict))
        if receipt["example_id"]:
            offered.append((f"{repo.name}@{receipt['sha'][:12]}", receipt["example_id"]))
    return offered[0][1]


def hold_out(namespace, sessions=80):
    """Adds judged sessions on both sides of a holdout. Those that get examples are mostly right."""
    result(namespace.request("PUT", "/scopes/lamps", json={"holdout": 0.5}))
    repo, question = namespace.repo("agent-ada"), "How many red lamps are flowing?"
    for number in range(sessions):
        asked = {"scope": "lamps", "question": question, "repo": repo.name, "session": f"trial-{number}"}
        is_shown = bool(result(namespace.request("POST", "/examples/search", json=asked)))
        verdict = "right" if (number % 10 > 0) == is_shown else "wrong"
        code = CODE % (WAXES[number % 7], "flowing")
        repo.record(session=asked["session"], question=question, code=code, answer="12", verdict=verdict)

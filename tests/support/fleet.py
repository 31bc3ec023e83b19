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


def fill(namespace, runs=300):
    """Returns the first example. Later runs descend from it."""
    chance, now, offered = random.Random(4), time.time() * 1000, []
    times = sorted(now - chance.triangular(0, 46, 6) * 3_600_000 for _ in range(runs))
    for number, at in enumerate(times):
        record, repo = _record(chance, int(at)), namespace.repo(f"agent-{chance.choice(NAMES)}")
        if offered and number % 25 in (0, 12):
            record["trailers"] = {"Codemode-Examples": chance.choice(offered)[0]}
        if number % 25 == 0 and record["status"] == "completed":
            record["example"] = {"scope": "lamps", "task": f"t{number}", "question": record["intent"]}
        receipt = result(repo.post_run(**record))
        if receipt["example_id"]:
            offered.append((f"{repo.name}@{receipt['sha'][:12]}", receipt["example_id"]))
    return offered[0][1]

"""What the benchmarks store: runs of about 3 KB, all different, and a large repo."""

import json
import random
import subprocess
from itertools import count

from tests.support import protocol

_chance = random.Random(0)
_WORDS = ["".join(_chance.choices("etaoinshrdlucmfw", k=_chance.randint(3, 9))) for _ in range(3000)]
_TEXT = " ".join(_chance.choices(_WORDS, k=400_000))
_numbers = count()


def text(length):
    start = _chance.randrange(len(_TEXT) - length)
    return _TEXT[start : start + length]


def run():
    number = next(_numbers)
    call = {"connector": "lamps", "method": "wall", "requiresApproval": False, "state": "applied"}
    return {
        "id": f"exec_{number:016d}",
        "code": f"// {text(40)}\nasync () => lamps.wall({{ note: '{text(800)}', run: {number} }})\n",
        "status": "completed",
        "connectors": ["lamps", "history"],
        "log": [
            {"seq": seq, **call, "args": {"cursor": str(number)}, "result": {"note": text(400), "count": seq}}
            for seq in range(3)
        ],
        "result": {"run": number, "note": text(300)},
    }


def context():
    number = next(_numbers)
    return {
        "session": f"session-{number // 10}",
        "question": text(120),
        "answer": text(200),
        "model": _chance.choice(["small", "medium", "large"]),
        "usage": {
            "input_tokens": _chance.randrange(9000),
            "output_tokens": 300,
            "cost_usd": _chance.randrange(1, 999) / 1e4,
        },
        "duration_ms": _chance.randrange(20_000),
        "labels": {"version": _chance.choice("AB"), "customer": f"c{_chance.randrange(5000)}"},
    }


def pushed_run(parent):
    """The five objects that codemode-git pushes for a run, its commit first."""
    record = run()
    files = {
        b"calls.jsonl": "".join(json.dumps(call) + "\n" for call in record["log"]),
        b"result.json": json.dumps({"status": "completed", "result": record["result"]}),
        b"run.js": record["code"],
    }
    blobs = {name: protocol.blob(body.encode()) for name, body in files.items()}
    root = protocol.tree(*((b"100644", name, blob) for name, blob in blobs.items()))
    message = f"{record['code'][3:43]}\n\nCodemode-Execution: {record['id']}\nCodemode-Status: completed\n"
    parents = [] if parent == protocol.ZERO else [parent]
    return [protocol.commit(root, *parents, text=message.encode()), root, *blobs.values()]


def large_repo(git, commits=5000):
    """Each commit rewrites a few lines in 3 of 500 files. It packs to about 12 MB."""
    copy = git.init("--bare")
    files = {f"dir{n % 25}/file{n}.txt": [text(60) for _ in range(100)] for n in range(500)}
    names = list(files)
    with subprocess.Popen(
        ["git", "fast-import", "--quiet"], cwd=copy.path, stdin=subprocess.PIPE, text=True
    ) as fill:
        for number in range(commits):
            fill.stdin.write(
                f"commit refs/heads/main\ncommitter A <a@example.com> {1700000000 + number} +0000\n"
            )
            fill.stdin.write(f"data 40\n{text(40)}\n")
            for name in _chance.sample(names, 3) if number else names:
                start = _chance.randrange(90)
                files[name][start : start + 10] = [text(30) + _chance.randbytes(15).hex() for _ in range(10)]
                body = "\n".join(files[name])
                fill.stdin.write(f"M 100644 inline {name}\ndata {len(body)}\n{body}\n")
    copy("repack", "-adfq", "--no-write-bitmap-index")
    return copy

"""Describing an example as an attempt at its question: who made it, how it ended, and what it copied."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from artifacts_server.server.features.examples import steps
from artifacts_server.server.features.examples.recall import programs, questions
from artifacts_server.server.features.examples.sql import example_features
from artifacts_server.server.features.examples.sql.example_features import Attempt, Origin
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.examples.steps import RecordedStep
from artifacts_server.server.kernel.catalog import tokens
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import js_json

COPIED_FROM = 0.5
"""The share of its token triples that a copy has in common with the program that it was shown."""
COMPARED_CHARACTERS = 100_000

_WORD = re.compile(r"-?\d+\.\d+|-?\w+")


def describe(tx: Transaction, example: Example, recorded: Sequence[RecordedStep]) -> Attempt:
    parts = [step for step in recorded if step.is_part]
    own = next(step for step in parts if step.sha == example.sha)
    calls = [
        (steps.name_of(call), _words(call.get("args")), call.get("result"))
        for step in parts
        for call in step.calls
    ]
    results = [step.outcome.get("result") for step in parts if step.outcome.get("result") is not None]
    result = results[-1] if results else calls[-1][2] if calls else None
    answers = [step.context["answer"] for step in parts if "answer" in step.context]
    asked = own.context.get("question")
    failures = sum(step.failures for step in recorded if step.context.get("question") in (None, asked))
    repeats = len(calls) - len({call[:2] for call in calls})
    model = own.context.get("model")
    code = "\n".join(step.code or "" for step in parts)
    signature = programs.signature(code, own.language or example.language, example.question)
    attempt = Attempt(
        question=digest(_words(questions.in_context(example.question, example.earlier))),
        run=digest(example.sha),
        witness=digest(_witness(tx, example, model)),
        author=digest(model or example.repo_id),
        program=digest(signature.hex()),
        tools=digest(*dict.fromkeys(name for name, _, _ in calls)),
        outcomes=(
            digest(_words(answers[-1])) if answers else 0,
            # A query's rows may come in any order, and under any names.
            digest(*sorted(_words(each) for each in _values(result))),
            digest(*sorted({f"{name} {args}" for name, args, _ in calls if name == calls[-1][0]})),
        ),
        trouble=failures + repeats + (result in ([], {})),
    )
    return _with_origin(tx, attempt, signature, example.repo_id, [step.sha for step in recorded])


def digest(*texts: str) -> int:
    """Hashes texts to a number that is too short to give them away. No text at all gives 0."""
    return zlib.crc32("\n".join(texts).encode(errors="replace"))


def _words(value: Any) -> str:
    """Spells a value so that case, spacing, the order of keys and a number's last digits do not matter."""
    if isinstance(value, dict):
        return " ".join(sorted(f"{key} {_words(js_json.compact(each))}" for key, each in value.items()))
    text = value if isinstance(value, str) else js_json.compact(value)
    words = _WORD.findall(text[:COMPARED_CHARACTERS].casefold())
    return " ".join(f"{float(word):.7g}" if "." in word else word for word in words)


def _values(result: Any) -> Iterator[Any]:
    waiting = [result]
    for _ in range(COMPARED_CHARACTERS):
        if not waiting:
            return
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield value


def _witness(tx: Transaction, example: Example, model: str | None) -> str:
    """Names who vouches for an attempt. The tokens that one token has made are all that token.

    The `admin` scope can make any number of tokens, so its attempts are told apart by repo and model.
    """
    made_by = tokens.ancestry(tx, example.offered_by) if example.offered_by else []
    limited = [token for each in made_by if (token := tokens.get(tx, each)) and token.scope != "admin"]
    if not limited:
        return f"{example.repo_id} {model}"
    first = limited[-1]
    # An issuer gives one workload a new token at each exchange.
    is_issued = first.minted_by != made_by[-1] and not tokens.get(tx, first.minted_by)
    return f"{first.minted_by} {first.pattern}" if is_issued else first.id


def _with_origin(
    tx: Transaction, attempt: Attempt, signature: bytes, repo_id: str, shas: Sequence[str]
) -> Attempt:
    """Notes whether the attempt followed an example that its session was shown."""
    if not (shown := example_features.shown_to(tx, repo_id, shas)):
        return attempt

    def likeness(other: example_features.Shown) -> float:
        if other.attempt and other.attempt.question == attempt.question:
            pairs = zip(attempt.outcomes, other.attempt.outcomes, strict=True)
            if any(ours and ours == theirs for ours, theirs in pairs):
                return 1
        if not (signature and other.program):
            return COPIED_FROM  # What cannot be compared may have been copied.
        ours, theirs = (np.frombuffer(each, programs.STORED_AS) for each in (signature, other.program))
        return float((ours == theirs).mean())

    closest = max(shown, key=likeness)
    if likeness(closest) < COPIED_FROM:
        return attempt._replace(origin=Origin.ADVISED)
    source = (closest.attempt and closest.attempt.source) or closest.example_id
    return attempt._replace(origin=Origin.COPIED, source=source)

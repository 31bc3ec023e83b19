"""Connectors for the tests, loaded by the host as a user's file is."""

import asyncio
import os
import time
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from artifacts_server.codemode import Connector, RunContext, ToolError, lamps, tool

__all__ = ["lamps"]


def _note(agent, line):
    with Path(os.environ["LEDGER"], agent).open("a") as ledger:
        ledger.write(f"{line}\n")


def refund(args, result):
    if Path(os.environ["LEDGER"], "frozen").exists() and args["amount"] == 1:
        raise RuntimeError("the bank is shut")
    _note(result["agent"], f"refund {args['amount']}")


@tool(requires_approval=True, undo=refund)
def pay(context: RunContext, amount: Annotated[int, Field(description="In cents")]) -> dict[str, str]:
    """Send money."""
    _note(context.agent, f"pay {amount}")
    return {"agent": context.agent}


@tool(undo=refund)
def hold(context: RunContext, amount: int) -> dict[str, str]:
    _note(context.agent, f"hold {amount}")
    return {"agent": context.agent}


@tool(ephemeral=True)
def peek(context: RunContext) -> str:
    _note(context.agent, "peek")
    return "not for the record"


async def echo(value: Any = None, seconds: float = 0) -> Any:
    await asyncio.sleep(seconds)
    return value


def reverse(data: bytes) -> bytes:
    return data[::-1]


class Dated(BaseModel):
    day: date


def next_day(given: Dated, schema: str = "") -> Dated:
    return Dated(day=date.fromordinal(given.day.toordinal() + 1))


def fail(code: str | None = None) -> None:
    raise ToolError(code, "as asked") if code else KeyError("oops")


@tool(timeout=0.1)
def hang() -> None:
    time.sleep(600)  # The host must still be able to stop.


def exhausted() -> None:
    next(iter([]))


async def called_off() -> None:
    raise asyncio.CancelledError


def text(length: int) -> str:
    return "x" * length


def odd(kind: str) -> Any:
    import numpy

    numbers = [
        725000000000000123,
        -725000000000000123,
        2**53 + 1,
        2**53 - 1,
        10**30 + 1,
        1e18,
        0.1,
        numpy.int64(5),
    ]
    return {"numbers": numbers, "inf": [float("inf")], "object": object()}[kind]


bank = Connector("bank", pay, hold, peek, description="Money.")
test = Connector("test", echo, reverse, next_day, fail, hang, exhausted, called_off, text, odd)

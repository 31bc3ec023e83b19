"""The messages of a reply: in its envelope, or in a header when it has none."""

import json
from collections.abc import Sequence
from typing import Any

from artifacts_server.wire.base import MESSAGE_CODE, MESSAGES_HEADER

# Proxies allow a reply's headers about 4 KiB in all.
MAX_HEADER_BYTES = 2000


def to_wire(messages: Sequence[str]) -> list[dict[str, Any]]:
    return [{"code": MESSAGE_CODE, "message": text.encode("utf-8", "replace").decode()} for text in messages]


def as_header(messages: Sequence[str]) -> dict[str, str]:
    shown = list(messages)
    rest: list[str] = []
    while len(value := json.dumps(to_wire(shown + rest))) > MAX_HEADER_BYTES:
        shown.pop()
        rest = [f"{len(messages) - len(shown)} more messages did not fit"]
    return {MESSAGES_HEADER: value} if messages else {}

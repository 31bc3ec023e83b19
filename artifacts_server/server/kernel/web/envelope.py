"""Cloudflare's envelope around every JSON reply."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from artifacts_server.wire.base import MESSAGE_CODE, MESSAGES_HEADER, Page, iso

# Proxies allow a reply's headers about 4 KiB in all.
MAX_HEADER_BYTES = 2000


def wire_messages(messages: Sequence[str]) -> list[dict[str, Any]]:
    return [{"code": MESSAGE_CODE, "message": text.encode("utf-8", "replace").decode()} for text in messages]


def messages_header(messages: Sequence[str]) -> dict[str, str]:
    shown = list(messages)
    rest: list[str] = []
    while len(value := json.dumps(wire_messages(shown + rest))) > MAX_HEADER_BYTES:
        shown.pop()
        rest = [f"{len(messages) - len(shown)} more messages did not fit"]
    return {MESSAGES_HEADER: value} if messages else {}


def success(
    result: BaseModel | list[Any] | dict[str, Any] | Page[Any] | None, status: int, told: Sequence[str]
) -> web.Response:
    if result is None:
        return web.Response(status=204, headers=messages_header(told))
    envelope: dict[str, Any] = {
        "result": result,
        "success": True,
        "errors": [],
        "messages": wire_messages(told),
    }
    if isinstance(result, Page):
        envelope |= {"result": result.items, "result_info": _result_info(result)}
    body = _ENCODER.encode(envelope).encode() + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


def _plain(value: BaseModel | datetime) -> Any:
    """Converts one level for JSON. pydantic's own dump would copy recorded values, and limit their depth."""
    if isinstance(value, datetime):
        return iso(value)
    return {alias: getattr(value, name) for name, alias in _aliases(type(value))}


@cache
def _aliases(model: type[BaseModel]) -> list[tuple[str, str]]:
    return [(name, field.alias or name) for name, field in model.model_fields.items()]


_ENCODER = json.JSONEncoder(default=_plain, check_circular=False)


def _result_info(page: Page[Any]) -> dict[str, Any]:
    info: dict[str, Any] = {"per_page": page.per_page, "count": len(page.items)}
    if page.cursor:
        info["cursor"] = page.cursor
    if page.total is not None:
        info |= {"page": page.page, "total_pages": -(-page.total // page.per_page), "total_count": page.total}
    return info

"""The rendering of pages, in which nothing that a user or an agent wrote can be more than text."""

import hashlib
import re
import shlex
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import hdrs, web
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pygments.formatters import HtmlFormatter

from artifacts_server.common.clock import now_ms
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.web import listings
from artifacts_server.server.kernel.web.caller import SERVICES
from artifacts_server.wire import run_context
from artifacts_server.wire.base import commit_datetime, from_epoch_ms, iso

_THEMES = {"light": "xcode", "dark": "github-dark"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    hdrs.CACHE_CONTROL: "no-store",
}
# Controls, those that reorder text, and halves of surrogate pairs are shown as escapes.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_AGES = ((86_400, "d"), (3600, "h"), (60, "min"))


@cache
def style_sheet() -> bytes:
    parts = [files(__package__).joinpath("site.css").read_text(encoding="utf-8")]
    for scheme, theme in _THEMES.items():
        rules = HtmlFormatter(style=theme).get_token_style_defs(".code")  # type: ignore[no-untyped-call]
        # Code that a lexer cannot follow is not an error of the agent's.
        kept = "\n".join(rule for rule in rules if not rule.startswith(".code .err"))
        parts.append(f"@media (prefers-color-scheme: {scheme}) {{\n{kept}\n}}")
    return "\n".join(parts).encode()


def style_version() -> str:
    return hashlib.sha256(style_sheet()).hexdigest()[:12]


def link(request: web.Request, /, *parts: str, **query: object) -> str:
    """Makes a link to a page. It is relative, so that the site works under any path that a proxy gives."""
    root = "../" * (request.rel_url.raw_path.count("/") - 2) or "./"
    given = query_string(**query)
    return root + "/".join(quote(part, safe="", errors="replace") for part in parts) + (given and f"?{given}")


def query_string(**query: object) -> str:
    kept = {
        name: "true" if each is True else each for name, each in query.items() if each or type(each) is int
    }
    return urlencode(kept, doseq=True, errors="replace", safe=":@")


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={**HEADERS, hdrs.LOCATION: location})


async def render(request: web.Request, template: str, status: int = 200, /, **values: Any) -> web.Response:
    def fill() -> bytes:
        page = _templates().get_template(f"{template}.html").render(link=partial(link, request), **values)
        return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), page).encode()

    body = await request.app[SERVICES].storage.catalog.threads.run(fill)
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8", headers=HEADERS)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader([*Path(__file__).parents[2].glob("*/*/templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "listings": listings,
        "style_version": style_version(),
    }
    templates.tests["list"] = lambda value: isinstance(value, list)
    templates.filters |= {
        "iso": iso,
        "from_epoch_ms": from_epoch_ms,
        "commit_datetime": commit_datetime,
        "age": _age,
        "number": "{:,}".format,
        "dollars": listings.dollars,
        "duration": listings.duration,
        "label": run_context.label_text,
        "patterns": ref_patterns.listed,
        "cut": listings.cut,
        "quoted": shlex.quote,
        "percent": "{:.0%}".format,
        "file_name": _file_name,
        "count": lambda number, noun: f"{number:,.10g} {noun}{'' if number == 1 else 's'}",
    }
    return templates


def _file_name(name: str) -> str:
    shown = name.replace("\n", r"\n").replace("\t", r"\t")
    return shown if shown == shown.strip() else f'"{shown}"'


def _age(time: datetime) -> str:
    seconds = now_ms() // 1000 - int(time.timestamp())
    if abs(seconds) > 14 * 86_400:
        return f"{time.day} {time:%b} {time.year}"
    rounded = ((round(abs(seconds) / size), unit) for size, unit in _AGES if abs(seconds) >= size * 0.99)
    span = next((f"{number} {unit}" for number, unit in rounded), None)
    return "just now" if not span else f"{span} ago" if seconds > 0 else f"in {span}"

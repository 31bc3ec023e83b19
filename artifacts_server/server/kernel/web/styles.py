"""The one style sheet: ours, and Pygments' colours for light and for dark."""

import hashlib
from functools import cache
from importlib.resources import files

from pygments.formatters import HtmlFormatter

_THEMES = {"light": "xcode", "dark": "github-dark"}


@cache
def sheet() -> bytes:
    parts = [files(__package__).joinpath("site.css").read_text(encoding="utf-8")]
    for scheme, theme in _THEMES.items():
        rules = HtmlFormatter(style=theme).get_token_style_defs(".code")  # type: ignore[no-untyped-call]
        # Code that a lexer cannot follow is not an error of the agent's.
        kept = "\n".join(rule for rule in rules if not rule.startswith(".code .err"))
        parts.append(f"@media (prefers-color-scheme: {scheme}) {{\n{kept}\n}}")
    return "\n".join(parts).encode()


def version() -> str:
    return hashlib.sha256(sheet()).hexdigest()[:12]

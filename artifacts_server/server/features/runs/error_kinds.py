"""The kind of an error: its message without the values that differ from one time to the next."""

import re

from artifacts_server.wire.run_queries import ERROR_KIND_CHARACTERS

VALUE = "*"
NO_MESSAGE = "(no message)"
READ_CHARACTERS = 2000

_TRACEBACK = "Traceback (most recent call last):"
# smolagents quotes the failing statement, which may have many lines.
_QUOTED_CODE = re.compile(r"(?s)(?<=failed at line ').*(?=' due to:)")
_VALUES = re.compile(
    r"""
    (?P<kept>\b(?:HTTP(?:\s?Error)?|status(?:[\s_]code)?|error\scode)['":=\s]{1,4}[1-5]\d\d\b
        | ^(?:Error:\s)?[45]\d\d(?=\s(?-i:[A-Z]))
        | (?<=['"]:)\s?['"](?=[^'"]{0,300}\s) | ['"]\w+['"](?=:\s?[{\['"\d]))
    | (?P<named>\b(?:no\ssuch|unknown|ambiguous|invalid|missing)\s[a-z\s]{1,24}:\s)[\w.$-]+(?=\s*$|\s*[(,;)])
    | (?<!\w)(?:'[^']{0,300}'|"[^"]{0,300}"|`[^`]{0,300}`|\u201c[^\u201d]{0,300}\u201d)(?!\w)
    | \b[a-z][a-z0-9+]{1,15}://\S+
    | (?<![\w.+-])[\w.+-]+@[\w.-]+\w
    | (?<![\w/])(?:~|\.{1,2}|[a-z]:)?(?:[/\\][\w.@%-]+)+/?
    | (?<![\w$.])[\w$.]+(?=\sis\snot\s(?:defined|a\sfunction|iterable))
    | (?<![\w-])[-#$]?(?=[\w-]*\d)(?:[\w-]|(?<=\d)[.,:/+](?=\d))+
    | \b[a-f]{8,}\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SEVERAL = re.compile(r"\*(?:[\s,]+\*)+")


def of(message: str) -> str:
    """Gives an error's kind. Quoted texts, numbers, ids, paths and addresses count as values."""
    if _TRACEBACK in message:
        lines = [line for line in message.rpartition(_TRACEBACK)[2].splitlines() if line[:1].strip()]
    else:
        lines = _QUOTED_CODE.sub("", message[: READ_CHARACTERS * 5], 1).strip().splitlines()
    # A first line such as "Execution failed:" only announces the cause.
    said = " ".join(lines[: 2 if lines and lines[0].rstrip().endswith(":") else 1])[:READ_CHARACTERS]
    kind = _VALUES.sub(lambda found: found["kept"] or (found["named"] or "") + VALUE, " ".join(said.split()))
    return _SEVERAL.sub(VALUE, kind)[:ERROR_KIND_CHARACTERS].strip() or NO_MESSAGE

"""The kind of an error: its message without the values that differ from one time to the next."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse

ERROR_KIND_CHARACTERS = 200
VALUE = "*"
NO_MESSAGE = "(no message)"
READ_CHARACTERS = 2000

_TRACEBACK = "Traceback (most recent call last):"
# smolagents quotes the failing statement, which may have many lines.
_QUOTED_CODE = re.compile(r"(?s)(?<=failed at line ').*(?=' due to:)")
# Thai, Chinese, Japanese and Korean are left out, since they put no space around a value.
_LETTER = r"[^\W\u0e00-\u0e7f\u3040-\ud7af]"
_VALUES = re.compile(
    r"""
    (?P<kept>\b(?:HTTP(?:\s?Error)?|status(?:[\s_]code)?|error\scode)['":=\s]{1,4}[1-5]\d\d\b
        | ^(?:Error:\s)?[45]\d\d(?=\s(?-i:[A-Z]))
        | (?:\(\d+,|(?<!Key)Error:|Exception:)\s['"](?=\S+\s\S+\s\S)
        | ['"]\w*?(?:message|msg|error|detail|reason|description|title)s?['"]:\s?['"](?=[^'"]{0,300}\s)
        | ['"]\w+['"](?=:\s?[{\['"\d]))
    | (?P<named>\b(?:no\ssuch|unknown|unrecognized|ambiguous|invalid|missing|misuse)\s[a-z\s]{1,24}:\s)
        [\w.$-]+(?=\s*$|\s*[(,;)]|\sat\s)
    | <[a-z]+_\d+>(?:[:/\\][\w.@%-]+)*/?
    | (?<![\w$.:-])[\w$:-]+\.[\w$.-]+(?=\s(?:was\s)?not\sfound)
    | (?<!LETTER)
        (?:'[^']{0,300}'|"[^"]{0,300}"|`[^`]{0,300}`|\u201c[^\u201d]{0,300}\u201d|\u300c[^\u300d]{0,300}\u300d)
        (?!LETTER)
    | (?<=:\s)[^\s:]+(?=:\s(?:no\ssuch\sfile|permission\sdenied
        |(?:command\s)?not\sfound|(?:is|not)\sa\sdirectory))
    | (?<![\w$.-])[\w$.-]+(?=\s(?:does\snot|doesn't)\sexist)(?<!file)(?<!user)(?<!table)(?<!path)(?<!\sit)
    | (?<![\w./-])[\w./-]+\.(?:py|[jt]sx?|jsonl?|txt|md|csv|ya?ml|toml|sql|sh|rs|go|html)\b(?![.(]\w)
    | \b[a-z][a-z0-9+]{1,15}://\S+
    | (?<![\w.+-])[\w.+-]+@[\w.-]+\w
    | (?<![\w/])(?:~|\.{1,2}|[a-z]:)?(?:[/\\][\w.@%-]+)+/?
    | (?<![\w$.])[\w$.]+(?=\sis\snot\s(?:defined|a\sfunction|iterable))
    | (?<!LETTER|-)[-#$]?(?=(?:LETTER|-)*?\d)(?:LETTER|-|(?<=\d)[.,:/+](?=\d))+
    | \b[a-f]{8,}\b
    """.replace("LETTER", _LETTER),
    re.VERBOSE | re.IGNORECASE,
)
_ANNOUNCES = re.compile(r"(?::|error line \d+ at position \d+)\s*$")
_INVALID_FIELDS = re.compile(r"\d validation errors? for ")
_EXIT_CODE = re.compile(r"\s*Exit code:? -?\d+[ \r]*\n(?=\s*\S)")
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?tool_use_error>")
# A command's output names its cause in the first line that fits the first of these, or else at its end.
_CAUSES = (
    re.compile(r"(?i)(?:error|exception|fatal|panic)(?:\[\w+\]| \w+\d)?: *\S"),
    re.compile(r"^E {2,}\S|^npm (?:error|ERR!) (?!code )\S"),
    re.compile(r"(?i)cannot|can't|denied|not found|no such|unknown|undefined|invalid|refused|timed out"),
)
_SAYS_IT_FAILED = re.compile(rf"{_CAUSES[-1].pattern}|^(?!npm ).*(?:error|exception|fail|\bnot?\b)")
# Build tools and test runners end every failure alike.
_FOOTER = re.compile(
    r"(?i)\W*(?:g?make(?:\[\d+\])?: (?:\*\*\* .*Error \d|Leaving)|npm \S+ A complete log|collect2: "
    r"|(?:found )?\d+ (?:failed|passed|failing|errors?|problems?)\b|(?:tests|test suites|time|snapshots): +\d"
    r"|ran (?:all|\d+) test|failed \(|fail(?:\t|$)|build failed(?!:)|exit status \d|elifecycle|info visit"
    r"|error command failed|for more information)"
)
_WRAPPERS = re.compile(
    r"(?i)(?:(?:code )?execution failed(?: at line \S* due to)?:"
    r"|error(?: executing tool \S+)?:|\w*error:(?= \w+error:)|E(?= )) *"
)
_VAGUE = frozenset(
    "error exception exit code failed failure it command shell tool no message unknown assert".split()
)
_SEVERAL = re.compile(r"\*(?:[\s,]+\*)+")


def of(message: str) -> str:
    """Gives an error's kind. Quoted texts, numbers, ids, paths and addresses count as values."""
    kind = _VALUES.sub(lambda found: found["kept"] or (found["named"] or "") + VALUE, cause_of(message))
    return _SEVERAL.sub(VALUE, kind)[:ERROR_KIND_CHARACTERS].strip() or NO_MESSAGE


def cause_of(message: str) -> str:
    """Picks the line of an error that names its cause."""
    message = _MARKUP.sub("", message)
    if exited := _EXIT_CODE.match(message):
        message = _cause_in(message[exited.end() :]) or exited[0]
    if _TRACEBACK in message:
        lines = [line for line in message.rpartition(_TRACEBACK)[2].splitlines() if line[:1].strip()]
    else:
        lines = _QUOTED_CODE.sub("", message[: READ_CHARACTERS * 5], 1).strip().splitlines()
    # A first line such as "Execution failed:" only announces the cause. Pydantic's next line names a field.
    first = lines[0] if lines else ""
    count = 3 if _INVALID_FIELDS.search(first) else 2 if _ANNOUNCES.search(first) else 1
    # A command's output may come without its exit code.
    if count == 1 and not _SAYS_IT_FAILED.search(first) and _TRACEBACK not in message:
        lines = [*_named_causes(lines, _CAUSES[:2]), *lines]
    said = " ".join(lines[:count])[:READ_CHARACTERS].partition(" [type=")[0]
    return " ".join(said.split())


def _cause_in(output: str) -> str:
    if _TRACEBACK in output:
        return output
    lines = [line[:READ_CHARACTERS] for line in output.splitlines() if line.strip()]
    lines = [*filterfalse(_FOOTER.match, lines)]
    return next(_named_causes(lines, _CAUSES), lines[-1] if lines else "")


def _named_causes(lines: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> Iterator[str]:
    return (line for pattern in patterns for line in lines if pattern.search(line))


def to_match(message: str) -> str:
    """Gives the kind without what a framework puts before it, or "" if it is too vague to match another."""
    kind = of(message)
    while wrapper := _WRAPPERS.match(kind):
        kind = kind[wrapper.end() :]
    return "" if _VAGUE.issuperset(re.findall(r"[^\W\d]+", kind.lower())) else kind.lower().rstrip(". ")


def both_ends(text: str, limit: int) -> str:
    """Cuts the middle out of a long text, since either end may name an error's cause."""
    half = limit // 2 - 1
    return text if len(text) <= limit else f"{text[:half]}\n{text[-half:]}"

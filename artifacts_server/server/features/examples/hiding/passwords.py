"""Finding passwords and tokens by their place: in a command, a setting, a login call or a sentence.

Redaction at ingest goes by a secret's shape, and a password has none.
"""

from collections.abc import Iterator

import regex

from artifacts_server.server.features.examples.hiding import people
from artifacts_server.server.kernel.redaction.secret_rules import PLACEHOLDER

_NAME = (
    r"(?i:pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pwd?)|secret|token"
    r"|(?:api|access|private|secret)[_-]?key)"
)
_QUOTED = r"""(?:"(?P<value>[^"\n]{3,200}+)"|'(?P<value>[^'\n]{3,200}+)')"""
_BARE = r"""(?P<value>[^\s"'`;&|,(){}<>\[\]\\=-][^\s"'`;&|,(){}<>\[\]\\]{2,200}+)"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_OPTION = rf"--(?!-)[\w-]{{0,30}}?{_NAME}"
_LATER = r"\b[^\n;&|]{0,200}? "
"""What may stand between a command's name and one of its options."""

# Whatever stands in these places is a password, even a plain word.
_IN_COMMANDS = regex.compile(
    rf"\b(?:mysql|mariadb)\w{{0,10}}{_LATER}-p{_VALUE}"
    rf"|\b(?:sshpass |(?:mongo(?:sh|dump|restore)|(?:docker|podman|az|oc) login){_LATER})-p ?{_VALUE}"
    rf"|\bredis-cli{_LATER}-a {_VALUE}|\b(?:sqlcmd|zip|unzip){_LATER}-P {_VALUE}"
    rf"|(?i:\bidentified (?:with \w{{1,40}} )?by ){_QUOTED}"
    rf"|{_OPTION}={_VALUE}|(?=[A-Z]){_NAME}(?<=[A-Z]{{2}})={_VALUE}(?=[\s;]|$)"
)
_IN_LOGINS = regex.compile(
    rf"(?i:\b(?:log_?in|sign_?in|authenticate)|basic_?auth|digest_?auth|\bauth ?= ?)"
    rf"\([^(),\n]{{1,200}}+,\s*+{_QUOTED}\s*+[,)]"
)
# A plain word in these places is more likely a variable, a column or the rest of a sentence.
_IN_SETTINGS = regex.compile(
    rf"{_NAME}={_BARE}(?![(\[,)])|{_OPTION} {_VALUE}"
    rf"|(?i:\bwith (?:the )?password ){_VALUE}|(?i:\bpassword to )(?![a-z]++\b[ .?!]?+(?:[a-z]|$)){_VALUE}"
)
_IN_ARGUMENTS = regex.compile(
    rf"""{_NAME}(?:["']?\])?["'](?:,\s*+{_QUOTED}\s*+\)|\)\.(?:fill|type|send_?[kK]eys)\({_QUOTED})"""
    rf"""|["']{_OPTION}["'],\s*+{_QUOTED}"""
    rf"|(?i:(?:set|change|reset|update|check|verify|hash)_?password)"
    rf"\((?:[^(),\n]{{1,200}}+,\s*+){{0,2}}{_QUOTED}\)"
)
_REFERENCE = regex.compile(r"[$%{<]|[~.]*/")
_CODE = regex.compile(rf"None|True|False|\d{{1,5}}|(?:[\w.]*[._])?{_NAME}")
_LOWER_CASE_WORDS = regex.compile(r"[a-z]++(?:[_.][a-z]++)*+")


def in_code(code: str) -> Iterator[str]:
    """Yields the passwords that a program passes by position."""
    yield from _values(_IN_LOGINS, code, takes_words=True)
    yield from _values(_IN_ARGUMENTS, code, takes_words=False)


def in_text(text: str) -> Iterator[str]:
    """Yields the passwords in a question or a string, which may hold a command or a program."""
    yield from _values(_IN_COMMANDS, text, takes_words=True)
    yield from _values(_IN_SETTINGS, text, takes_words=False)
    yield from in_code(text)


def _values(places: regex.Pattern[str], text: str, *, takes_words: bool) -> Iterator[str]:
    for match in places.finditer(text):
        value = match["value"].rstrip(".?")
        if PLACEHOLDER.fullmatch(value) or _REFERENCE.match(value):
            continue
        is_plain = _LOWER_CASE_WORDS.fullmatch(value) and any(
            map(people.looks_english, regex.split("[_.]", value))
        )
        if takes_words or not (is_plain or _CODE.fullmatch(value)):
            yield value

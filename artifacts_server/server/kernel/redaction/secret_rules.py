"""What a secret looks like in plain text. `readings` undoes escapes and colour codes before these look."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

Span = tuple[int, int]


class Rule(NamedTuple):
    hints: Sequence[str]
    """Texts of which every match holds one, a lower-case one in any case. With none, it is always tried."""
    find: Callable[[str], Iterator[Span]]


def matching(
    pattern: re.Pattern[str], text: str, is_secret: Callable[[re.Match[str]], bool] = bool
) -> Iterator[Span]:
    """Finds the spans of the pattern's group `secret`, or of the whole match if it has no such group."""
    group: str | int = "secret" if "secret" in pattern.groupindex else 0
    return (match.span(group) for match in pattern.finditer(text) if match[group] and is_secret(match))


def _rule(hints: str, pattern: str, is_secret: Callable[[re.Match[str]], bool] = bool) -> Rule:
    return Rule(hints.split("|"), partial(matching, re.compile(pattern, re.ASCII), is_secret=is_secret))


# This matches what stands for a secret in code and in manuals, or where one has been hidden.
PLACEHOLDER = re.compile(
    r"[$#]?\{[^{}]*\}|\{\{.*\}\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|\$[a-z_][A-Za-z_]*|<[^<>]*>|\[[A-Za-z_ -]*\]"
    r"|%(?:\(\w+\))?[sv]|%[A-Z_]+%|[*.xX\u2026]+|(?i:your)[_-][A-Za-z_-]+"
)


# Keys, which are known by their prefixes.

# A word starts here, perhaps after a colour code that has lost its ESC.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\[\dm)|(?<=[\[;]\d\dm))"
_BASE64_RUNS = (re.compile(r"[A-Za-z0-9+/]*"), re.compile(r"[A-Za-z0-9_-]*"))
_CONTEXT_CHARACTERS = 120
_SHORTEST_BASE64_LINE = 60


def _is_not_inside_base64(match: re.Match[str]) -> bool:
    """Says whether a match lies outside base64 data, which holds any short prefix by chance.

    Unlike a path, such data is rich in capitals.
    """
    text, (start, end) = match.string, match.span()
    for alphabet in _BASE64_RUNS:
        if alphabet.fullmatch(match[0]):
            sides = (
                text[max(0, start - _CONTEXT_CHARACTERS) : start].replace("\\/", "/")[::-1],
                text[end : end + _CONTEXT_CHARACTERS].replace("\\/", "/"),
            )
            before, after = (alphabet.findall(side)[0] for side in sides)
            if sides[0].startswith(";base64,"[::-1], len(before)):  # A data URL says what it holds.
                return False
            around = before + after
            is_long = len(around) >= 16 and len(around) + end - start >= _SHORTEST_BASE64_LINE
            is_a_name = len(around) < _SHORTEST_BASE64_LINE and around.isupper() and "_" in around
            capitals = sum(map(str.isupper, around)) + 3 * around.count("///")
            if is_long and not is_a_name and capitals * 5 >= len(around):
                return False
    return True


def _key(hints: str, pattern: str) -> Rule:
    return _rule(hints, _START + pattern, _is_not_inside_base64)


_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_KEYS = [
    _rule(
        "private key",
        rf"(?s)-----BEGIN {_KEY_LABEL}(?:(?:(?!-----).){{32,}}+-----END {_KEY_LABEL}"
        r"|\s*+[A-Za-z0-9+/=]{20}[A-Za-z0-9+/=]*+(?:\r?\n[A-Za-z0-9+/=]++)*+)",
    ),
    _rule("art_", r"(?<![a-z])art_(?:v\d|admin)_[\w.-]{16,}+(?:\?expires=\d+)?"),
    _rule("art_", r"art_(?:admin_[0-9a-f]{64}|v\d_(?:\w{1,4}_)?eyJ[\w.-]{16,}+)"),
    _rule("eyJ", rf"(?<![_-]){_START}eyJ[\w-]{{8,}}+\.eyJ[\w-]{{8,}}+\.[\w-]{{16,}}+"),
    _key("sk-", r"sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{16,}+|[A-Za-z0-9]{20,}+[\w-]*+)"),
    _key("k_live_|k_test_|whsec_", r"(?:[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+|whsec_[A-Za-z0-9+/=]{24,}+)"),
    _key("ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", r"(?:gh[pousr]_|github_pat_)\w{30,}+"),
    _key("glpat-", r"glpat-[\w-]{20,}+"),
    _key("xox|xapp-", r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}+"),
    _rule("hooks.slack.com", r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,}+)"),
    _key("AKIA|ASIA", r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _rule(
        "secret_access_key|secretaccesskey",
        r"""(?i)secret_?access_?key[\s"':=]{1,12}(?P<secret>[A-Za-z0-9/+]{40})""",
    ),
    _key("AIza", r"AIza[\w-]{30,50}+(?![\w-])"),
    _key("ya29.", r"ya29\.[\w-]{30,}+"),
    _key("hf_|npm_|gsk_|xai-", r"(?:hf_|npm_|gsk_|xai-)[A-Za-z0-9]{30,}+"),
    _key("pypi-", r"pypi-AgE[\w-]{40,}+"),
    _key("SG.", r"SG\.[\w-]{22}\.[\w-]{43}"),
]


# Logins in URLs, whose passwords are seldom escaped as they should be.

_LOGIN = re.compile(
    r"""://(?P<user>[^\s/:"'`\[\x1b]{0,256}+):(?P<password>[^\s@\x1b]{0,256}+)(?P<rest>@[^\s\x1b]{1,512})"""
)
_HOST = re.compile(r"(?:git@)?[\w-]+\.[\w.-]+|localhost")
_PORT = re.compile(r"(?:[0-9]{1,5}|port|PORT|[$#]?\{[^{}]*\}|\$\w+|<\w+>|%[sd])?[/?,;)\]]")
_SELDOM_WITH_LOGIN = ("http", "https", "ws", "wss", "ssh", "git", "docker")
_STRING_ENDS = re.compile(r"""^\d*["'`]|["'`]\\*[,:)\]}]""")
_HOST_END = re.compile(r"""@(?:[\w-]+[.:][\w.:-]*+(?![^\s/?,"'`]*@)|[\w-]+(?=["'`,;)]|/[^@]*[?=]))""")


def _is_no_login(login: re.Match[str]) -> bool:
    """Says whether a match only looks like a login, as a host and its port do if an @ comes later."""
    user, password = login.group("user", "password")
    if _STRING_ENDS.search(password) or login["rest"].startswith("@sha256:"):
        return True
    is_host = bool(_HOST.fullmatch(user))
    seldom = login.string.endswith(_SELDOM_WITH_LOGIN, 0, login.start())
    if _PORT.match(password):
        return seldom or is_host or "=" in password
    return seldom and is_host and "/" in password


def _url_passwords(text: str) -> Iterator[Span]:
    position = 0
    while login := _LOGIN.search(text, position):
        position = login.start("password")
        if _is_no_login(login):
            continue
        # The password ends at the first @ that a real host follows, or else at the last.
        host = _HOST_END.search(login["rest"])
        end = login.start("rest") + (host.start() if host else login["rest"].rindex("@"))
        if end - position >= 3 and not PLACEHOLDER.fullmatch(text, position, end):
            yield position, end
        position = end


def _is_not_a_placeholder(match: re.Match[str]) -> bool:
    return not PLACEHOLDER.fullmatch(match["secret"])


# Headers, and the settings that are named like them.

_SECRET_NAMES = [
    "authorization",
    "cookie",
    *(
        first + joint + last
        for last, firsts in {
            "key": "api auth functions master secret secret_access secretaccess subscription",
            "token": "access api auth circle csrf deploy figma job private refresh security session vault "
            "xsrf",
            "secret": "api client",
        }.items()
        for first in firsts.split()
        for joint in ("-", "_", "")
    ),
]
_FIRST_PAIRS = "".join(f"[{''.join({name[at] for name in _SECRET_NAMES})}]" for at in (0, 1))
# The lookahead only spares most letters a try of every name.
_SECRET_NAME = rf"(?={_FIRST_PAIRS})(?:{'|'.join(_SECRET_NAMES)})(?:(?<=cookie)s)?"
HEADER_NAME = re.compile(rf"\s*[\w.-]{{0,40}}?{_SECRET_NAME}\s*", re.IGNORECASE | re.ASCII)
_SCHEMES = r"(?:bearer|basic|token|apikey|api-key|key|bot|negotiate|ntlm|dpop|oauth|ssws)"
_OPAQUE = r"(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}+"
# This takes a placeholder's brackets or a quoted parameter whole, but no punctuation that follows it.
_CREDENTIAL = r"""(?:[$#]?\{[^{}\s]*+\}|<[^<>]*+>|\[[A-Z_]++\]|="[^"\s]++"|[^\s"'`\\<>,;)\]}&\x00-\x1f])++"""
_LITERAL = re.compile(r"""[^\s"'`\\\x00-\x1f]++(?=["'`]|\Z)""")
_COOKIE_NAME = r"[\w.#$%*+^|~-]{1,128}+"
_COOKIE = rf"""(?:{_COOKIE_NAME};[ ]?){{0,4}}+{_COOKIE_NAME}=(?!>)""" + (
    r"""(?:\{"[^\s;]*\}|"[^"\s]++"|[^\s;"'`\\\x00-\x1f]*+)"""
)
_PARAMETER = r"""\w++=(?:"[^"\r\n]*+"(?![\w{\[])|[^\s,"'`\\]*+)"""
_VALUE = re.compile(
    rf"(?P<parameters>(?:digest|oauth|hawk|signature|aws4-hmac-sha256)[ ]{_PARAMETER}(?:,[ ]?{_PARAMETER})*+)"
    rf"|(?:(?P<scheme>{_SCHEMES}|[A-Z][\w-]{{2,24}}(?=[ ]{_OPAQUE}))[ ]{{1,8}}+)?(?P<secret>{_CREDENTIAL})",
    re.IGNORECASE | re.ASCII,
)
_COOKIES = re.compile(rf"{_COOKIE}(?:;[ ]?{_COOKIE})*+")
_NEXT_IN_LIST = re.compile(r"""[^"'\n]{0,200}+(["']),\s{0,64}+\1""")
# A value is checked by its start. Reading each to its end would take quadratic time in a text of names.
_CHECKED_CHARACTERS = 200
# This matches from a header's name to its value, as programs and their logs write that.
_HEADER = re.compile(
    rf"""(?P<name>{_SECRET_NAME})(?P<closed>[ ]?["'`])?[ ]?\]?\s{{0,8}}+"""
    r"""(?:=>|:=|[:=]|(?(closed),|(?!)))(?:\s{0,64}+["']?values?["']?[ ]?[:=])?"""
    r"""(?:[ \t]|(?(closed)\s|(?!))|\[\]string\{|[\[(](?![A-Z_]+\])){0,64}+(?P<quote>[bf]?["'`])?[ ]{0,8}+""",
    re.IGNORECASE | re.ASCII,
)
_WORDS = re.compile(r"[A-Za-z][a-z]*+(?:[-_][A-Z]?[a-z]++)*+[.:!?]?")
_REFERENCE = re.compile(r"[A-Z]{2,4}-?[0-9][0-9-]{0,11}")
_CODE = re.compile(
    r"[A-Za-z_]++\d{0,3}+[A-Za-z]*+(?:\??[._]++[A-Za-z]*+\d{0,3}+[A-Za-z]*+)*+\.?|[^(\[]*+[(\[].*"
)
_HUMP = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_PROSE_GOES_ON = re.compile(r"[,;]? [A-Za-z]")
_LOOKS_RANDOM = re.compile(
    r"(?=.*[0-9])(?=.*[A-Za-z]).{6}|.*[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z]|[0-9]{8}|[^-_./]{24}"
)


COOKIE_JAR = "cookie jar"
"""A stand-in for a header's name, for a value that may be one cookie's alone."""


def header_secret(name: str, text: str, start: int = 0, *, is_literal: bool = True) -> Span | None:
    """Finds the secret in the value at `start`. A value that is not a string literal may be code or prose."""
    checked_end = start + _CHECKED_CHARACTERS
    if "cookie" in name.lower():
        cookies = _COOKIES.match(text, start, checked_end)
        values = [each.partition("=")[2] for each in cookies[0].split(";")] if cookies else []
        if cookies and any(each and not PLACEHOLDER.match(each) for each in values):
            return (_COOKIES.match(text, start) or cookies).span()
        if name != COOKIE_JAR:
            return None
    if not (value := _VALUE.match(text, start, checked_end)):
        return None
    if value["parameters"]:
        return (_VALUE.match(text, start) or value).span()
    first = value.start("secret")
    literal = _LITERAL.match(text, first, checked_end) if is_literal else None
    if not _is_secret(name, literal[0] if literal else value["secret"], value, is_literal):
        return None
    whole = _LITERAL.match(text, first) if literal else None
    return first, (whole or _VALUE.match(text, start) or value).end()


def _is_secret(name: str, secret: str, value: re.Match[str], is_literal: bool) -> bool:
    is_placeholder = PLACEHOLDER.fullmatch(secret.rstrip(".")) or secret.startswith(("${", "{"))
    if len(secret) < 4 or is_placeholder or not secret.strip("."):
        return False
    if value["scheme"]:
        is_word = _WORDS.fullmatch(secret) and (len(secret) < 14 or value["scheme"].lower() != "bearer")
        return not (is_word and (secret[-1] in ".:!?" or _PROSE_GOES_ON.match(value.string, value.end())))
    if "://" in secret or (not is_literal and "-" not in name and _is_code(secret)):
        return False
    if is_literal and "-" in name and not _WORDS.fullmatch(secret):
        return True
    return bool(_LOOKS_RANDOM.match(secret) and not _REFERENCE.fullmatch(secret))


def _is_code(text: str) -> bool:
    """Says whether a text looks like code: a name has words, but a key changes case every letter or two."""
    is_random = len(text) >= 16 and text.isalnum() and len(_HUMP.findall(text)) * 3.5 > len(text)
    return len(text) < 64 and bool(_CODE.fullmatch(text)) and not is_random


def _header_secrets(text: str) -> Iterator[Span]:
    position = 0
    while header := _HEADER.search(text, position):
        position, start = header.end("name"), header.end()
        while span := header_secret(header["name"], text, start, is_literal=bool(header["quote"])):
            yield span
            position = span[1]
            if "[" not in header[0] or not (following := _NEXT_IN_LIST.match(text, position)):
                break
            start = following.end()


def _is_not_a_word(match: re.Match[str]) -> bool:
    return not _WORDS.fullmatch(match["secret"]) and _is_not_a_placeholder(match)


_COMMAND_ENDS = re.compile(r"&&|[;|] |(?<![\\\r])\r?\n")


def _is_an_option_of_curl(match: re.Match[str]) -> bool:
    _, curl, options = match.string[max(0, match.start() - 400) : match.start() + 1].rpartition("curl ")
    return bool(curl) and not _COMMAND_ENDS.search(options) and _is_not_a_placeholder(match)


HEADERS = Rule(_SECRET_NAMES, _header_secrets)
BUILT_IN = [
    *_KEYS,
    HEADERS,
    _rule("bearer", rf"(?i){_START}bearer[ +]{{1,8}}+(?P<secret>{_OPAQUE})", _is_not_inside_base64),
    # This finds a header as YAML lays it out.
    _rule(
        "authorization",
        r"(?i)authorization\W{1,64}+(?:values?\W{1,64}+)?(?:basic|bearer) (?P<secret>[\w.~+/=-]{8,}+)",
        _is_not_a_word,
    ),
    Rule(["://", ":\\/", ":\\\\", "%3a%2f", "%3a/", "%253a", "u002f", "&#x2f;"], _url_passwords),
    _rule("://", r"://(?P<secret>(?=[A-Za-z]{0,64}\d)[A-Za-z0-9]{20,128}+)@"),
    _rule(
        "curl ",
        r"""\s(?:-u ?|--user[ =])["']?[^\s:"']{0,256}+:(?P<secret>[^\s"']{3,256}+)""",
        _is_an_option_of_curl,
    ),
    _rule(
        "curl ",
        rf"""\s(?:-b|--cookie) ["']?{_COOKIE_NAME}=(?P<secret>[^\s;"']{{3,}}+(?:; ?{_COOKIE})*+)""",
        _is_an_option_of_curl,
    ),
]

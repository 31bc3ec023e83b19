"""Deciding whether one string or number is somebody's data, by its key and its form."""

import re

from artifacts_server.common.readings import folded
from artifacts_server.server.features.examples.hiding import identifiers, keys, people, word_lists

# Values that stand under a person's key, and are nobody.
_NOBODY = frozenset(
    "me all any none null self admin root system assistant unknown count size first last sum min max "
    "mean nunique "
    "current default asc desc str string text int object required optional".split()
)
_PATTERN = re.compile(r"[{}$^*\\?\[\]<>|]|%[a-zA-Z](?![a-zA-Z])")
_QUERY = re.compile(r"(?i)\bselect\b.*\bfrom\b|[=(]")


def private_kind(key_kind: str, value: str) -> str | None:
    """Decides from what its key says whether a value is private, and of which kind."""
    value = value.strip(" %")
    if (
        key_kind == keys.THING
        or not value
        or len(value) > 300
        or (key_kind != "secret" and _PATTERN.search(value))
    ):
        return None
    # A field's name, as in a list of columns or a renaming, is no value.
    if value.lower() in _NOBODY or (
        not re.search(r"[\d@]", value)
        and keys.kind_of(value) not in (keys.THING, keys.UNKNOWN)
        and key_kind != "secret"
    ):
        return None
    if key_kind in (keys.NAME, keys.UNKNOWN):
        is_plain = not re.search(r"[\d_/=:@]", value) and value.count(" ") < (
            8 if people.is_uncased(value) else 5
        )
        is_proper = (
            value[0].isupper() and not value.isupper() and folded(value) not in word_lists.load().common
        )
        is_likely = key_kind == keys.NAME and (is_proper or people.is_uncased(value))
        return "person" if is_plain and (is_likely or people.is_known(value)) else None
    if key_kind == "email":
        return key_kind if "@" in value else None
    if key_kind == "person":
        if "@" in value:
            return "email"
        return key_kind if not value.isdecimal() else "id" if len(value) > 2 else None
    return (
        key_kind
        if len(value) > 2 and (key_kind in ("secret", "id", "address") or any(map(str.isdecimal, value)))
        else None
    )


def is_a_figure(number: str) -> bool:
    """Says whether a number is too particular to be in a tool's result and in the code by chance."""
    is_a_year = re.fullmatch(r"(19|20)\d\d", number)
    return not is_a_year and len(number.replace(".", "").strip("0")) >= 3


def is_data(value: str, key_kind: str) -> bool:
    """Says whether a string from a tool's result is a record's own, and no column's name or enum's value."""
    words = value.split()
    has_id = (
        sum(map(str.isdecimal, value)) >= 3
        and not identifiers.is_date(value)
        and not re.fullmatch(r"\D*(19|20)\d\d(-\d\d)?", value)
    )
    is_proper = key_kind != keys.THING and len(words) > 1 and all(word[0].isupper() for word in words)
    is_a_code = len(words) == 1 and len(value) > 4 and re.search(r"[A-Za-z]\d+[A-Za-z]", value)
    return bool(
        has_id
        or is_a_code
        or (len(words) > 3 and not _QUERY.search(value[:1000]))
        or (is_proper and not all(map(people.looks_english, folded(value).split())))
    )

"""Names, places and common words in some eighty languages, from Faker's lists. Each is folded."""

import importlib
import pkgutil
import re
from collections.abc import Container, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from artifacts_server.common.readings import folded

# Faker's other word lists are pseudo-Latin or random syllables.
_OTHER_LANGUAGES = ("de_DE", "fr_FR", "es_ES", "it_IT", "nl_BE", "pl_PL", "ru_RU", "da_DK")
# Words of programs and reports that are somebody's name too.
_ALSO_COMMON = (
    "max min sum mean avg true false none null nan str int len var val col row tab tag job log dev "
    "prod api sql "
    "front back pro plus mini ultra net date timestamp score qty amount von van der den ten ter del "
    "della bin ibn "
    "red green blue white black brown gray grey gold silver amber rose ruby olive ivory violet visa lamp wax"
)


class WordLists(NamedTuple):
    given_names: frozenset[str]
    family_names: frozenset[str]
    common: frozenset[str]
    places: frozenset[str]
    street_kinds: frozenset[str]

    def is_name(self, word: str) -> bool:
        return word in self.given_names or word in self.family_names


def _listed(kind: str, attribute: str, locales: Container[str] | None = None) -> Iterator[str]:
    """Yields the words in each attribute of Faker's providers of that kind whose name fits a pattern."""
    package = importlib.import_module(f"faker.providers.{kind}")
    for module in pkgutil.iter_modules(package.__path__):
        if locales is None or module.name in locales:
            provider = importlib.import_module(f"{package.__name__}.{module.name}").Provider
            for name in filter(re.compile(attribute).fullmatch, dir(provider)):
                yield from _words(getattr(provider, name))


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value.lower() if value.isascii() else folded(value)
    elif isinstance(value, tuple | list | set | Mapping):
        for each in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _words(each)


@cache
def load() -> WordLists:
    """Loads the lists. The first call takes about half a second, so keep it off the event loop."""
    english = ("en", "en_US", "en_GB")
    cities = importlib.import_module("faker.providers.geo").Provider.land_coords
    common = {*_listed("lorem", "word_list|parts_of_speech", ["en_US"]), *_ALSO_COMMON.split()}
    # Those lists hold a few names, such as Maria.
    common |= {*_listed("lorem", "word_list", _OTHER_LANGUAGES)} - {
        *_listed("person", "(first|last)_names", english)
    }
    return WordLists(
        frozenset(_listed("person", r"\w*(first|middle)_\w*names\w*")),
        frozenset(_listed("person", r"\w*last_\w*names\w*")),
        frozenset(common),
        frozenset([*_listed("address", "countries|states", english), *_words([each[2] for each in cities])]),
        frozenset(_listed("address", "street_suffixes", english)),
    )

"""What the name of a field, an argument or a function says about its value."""

import re

_PEOPLE = frozenset(
    "customer client user person people patient employee owner author recipient sender assignee assigned "
    "contact member student instructor teacher holder cardholder manager participant attendee guest "
    "passenger who payee payer buyer tenant doctor candidate applicant subscriber beneficiary reporter "
    "kunde cliente клиент".split()
)
_PARTS_OF_A_NAME = frozenset("first last full given family middle display maiden legal real nick sur".split())
_QUANTIFIERS = frozenset("max min num n total count ordered sorted grouped filtered".split())
_NAMES = frozenset("name nom nombre nome naam имя 姓名 名前 이름".split())
_WHOLE = {
    "person": "firstname lastname fullname surname lname username nickname login vorname nachname prenom "
    "apellido",
    "address": "street addr adresse direccion indirizzo zip zipcode postcode адрес 地址 住所 주소",
    "phone": "phone mobile tel telephone telefon telefono",
    "email": "email mail",
    "secret": "password passwd pwd pw pass passcode passphrase pin otp cvv cvc secret token apikey",
    "id": "ssn passport iban nino mrn vin plate pnr",
    "position": "lat lon lng latitude longitude",
    "birthday": "dob birthday birthdate birth",
}
_KINDS = {word: kind for kind, words in _WHOLE.items() for word in words.split()} | {"address": "address"}
_PAIRS = {
    **dict.fromkeys(("api key", "access key", "private key", "secret key"), "secret"),
    **dict.fromkeys(("postal code", "zip code"), "address"),
    "birth date": "birthday",
}
_OWNERS_OF_IDS = _PEOPLE | frozenset(
    "account card tax national license licence passport phone plate reservation booking insurance".split()
)
_SAYING_NOTHING = frozenset("query q search term text value to from cc by for with filter arg args x".split())

NAME, UNKNOWN, THING = "name", "unknown", "thing"
"""A bare `name` may be a person's or a thing's. An unknown key says nothing, and any other is a thing's."""


def _words(key: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key)
    return [
        word if word in _KINDS or word.endswith("ss") else word.removesuffix("s") or word
        for word in re.findall(r"[^\W_\d]+", spaced.lower())
    ]


def kind_of(key: str) -> str:
    """Gives the kind of private value that a key stands for, or else `NAME`, `UNKNOWN` or `THING`."""
    *before, last = _words(key) or ["value"]
    if before[:1] and before[0] in _QUANTIFIERS:
        return THING
    if last in ("id", "number", "no", "num", "nr"):
        return "id" if _OWNERS_OF_IDS.intersection(before) else UNKNOWN
    if last in _NAMES:
        return "person" if (_PEOPLE | _PARTS_OF_A_NAME).intersection(before) else THING if before else NAME
    if last == "line" and ("address" in before or key in ("line1", "line2")):
        return "address"
    if last in ("first", "last", "given", "family") and not before:
        return NAME
    if last in _PEOPLE or (last in ("to", "by") and before and before[-1].endswith("ed")):
        return "person"
    if before and (kind := _PAIRS.get(f"{before[-1]} {last}")):
        return kind
    return _KINDS.get(last) or (UNKNOWN if last in _SAYING_NOTHING and not before else THING)


def kind_of_argument(function: str) -> str:
    """Gives `NAME` or `UNKNOWN` for the first argument of a function, such as `find_customer`."""
    return NAME if _PEOPLE.intersection(_words(function)) else UNKNOWN

"""Finding what is known by its form: mail addresses, phone, card and identity numbers, streets and passwords.

A number is hidden unless it is plainly a date or a constant. A checksum would let a mistyped one through.
"""

import re
from collections.abc import Iterator

import regex

from artifacts_server.server.features.examples.hiding import passwords, word_lists

FEWEST_DIGITS = 7

Found = tuple[str, str]
"""A kind of value, which names its placeholder, and the value."""

_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}\d"
_EMAIL = regex.compile(
    rf"(?<![{_LETTER}_.+-])(?:[oOdD]')?[{_LETTER}_][{_LETTER}_.+-]{{0,63}}+@[{_LETTER}-]++(?:\.[{_LETTER}-]++)++"
)
_SPELLED_EMAIL = re.compile(
    r"(?i)(?<![\w.+-])[\w.+-]{1,64}+(?: dot \w{1,64}+){0,3}"
    r"(?: ?[(\[]at[)\]] ?[\w-]++(?:(?:\.| dot )\w++)++| at [\w-]++(?: dot \w++)++)"
)
# The accounts that are left out are nobody's, and a sandbox's files may lie there.
HOME = re.compile(
    r"(?:(?<![\w.~/-])(?:/home|(?<!:)/Users)/|\b[A-Z]:[\\/]++Users[\\/]++)"
    r"(?!(?:user|ubuntu|runner|node|app|agent|sandbox|jovyan|me|Shared|Public)(?![\w.-]))[^\W\d][\w.-]*\w"
)
# A path that goes on after a GitHub account names a project.
_PROFILE = regex.compile(
    r"\b(?:linkedin\.com/in|(?:facebook|instagram|twitter|tiktok)\.com|(?<![.-])(?:x\.com|t\.me))"
    r"/@?(?P<account>[\w.-]{3,100}+)|(?<![\w.-])github\.com/(?P<account>[\w-]{3,100}+)(?!/\w)"
)
# A year or a round number is more likely a period or a count.
_NUMBERED_PERSON = re.compile(
    r"(?i)\b(?:customer|client|patient|user|employee|student|member|account) #?"
    r"(?!(?:19|20)\d\d\b|\d+00\b)(\d{3,6})(?![.,]?\w)"
)
_IP_ADDRESS = re.compile(
    r"(?i)(?<![\w.])(?!127\.|0\.|255\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
    r"|(?<![\w:])(?:[23][\da-f]{3}(?::[\da-f]{0,4}){3,7}|[\da-f]{2}(?::[\da-f]{2}){5})(?![\w:])"
)
_PLAIN_ADDRESS = re.compile(
    r"\b\d{1,4}[a-z]? [a-z]{3,20} (?:street|road|avenue)\b|\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"
)
_IBAN = re.compile(r"(?a)\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_BRITISH_ID = re.compile(r"\b[A-Z]{2}(?: ?\d\d){3} ?[A-Z]\b")
_DIGITS = re.compile(
    r"(?<![A-Za-z\d_])[+(]{0,2}\d(?:[ .()/-]{0,2}\d){5,30}+(?: ?(?:x|ext\.? ?)\d{1,6})?(?![A-Za-z\d_])"
)
_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{6,200}+")
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"(?<![\d+])(?<!\d[-./])(?:{_YEAR}([-./]){_MONTH}\1{_DAY}|{_DAY}([-./]){_DAY}\2{_YEAR}"
    rf"|{_YEAR} ?[-/] ?{_YEAR}|{_YEAR}(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01]))(?:[T ]\d\d?:[\d:.]++Z?)?(?![-.]?\d)"
)
_CONSTANT = re.compile(
    r"\d++\.\d++|[1-9]\d{0,4}0{3,}|1[5-9]\d{8}(?:\d{3})?|[1-9]\d{0,2}(?:([ .])\d{3})?(?:[ .]000)++|9++"
)
_AFTER_A_WORD = {
    "secret": r"pass(?:word|code|phrase|wort)|pwd|mot de passe|contraseña|пароль|密码"
    r"|pin|otp|cv[vc]|secret|api[ _-]?key",
    "id": r"ssn|mrn|passport|(?:licen[cs]e|number) plate|user ?name|login"
    r"|(?:account|card|member|customer|patient|user|tax|employee|student|booking|reservation)"
    r"[ _-]?(?:id|number|no\.?|ending(?: in)?|ends (?:in|with))",
    "birthday": r"born(?: on)?|birth(?:day|date)?|dob|geboren(?: am)?|née? le",
}
_VALUE = (
    r"(?:(?: is| ist| est| es|:| ?=) ?(?P<stated>[^\s\"'`,;(){}]{3,200}+)"
    r"|(?: is|:| ?=)? ?[\"'“](?P<quoted>[^\"'”\n]{3,200})[\"'”]"
    r"| #?(?P<bare>(?=[^\s,;]{0,40}\d)[^\s\"'`,;(){}]{3,200}+))"
)
_CUES = {kind: re.compile(rf"(?i)(?<![a-z])(?:{words}){_VALUE}") for kind, words in _AFTER_A_WORD.items()}
_WRITTEN_BIRTHDAY = re.compile(rf"(?i)(?:{_AFTER_A_WORD['birthday']})(?: is|:)? ((?:\w+[ ,.]+){{2}}{_YEAR})")
_CALLED_BIRTHDAY = re.compile(
    rf"(?i)(?:{_AFTER_A_WORD['birthday']})[\"'\]]* ?[:=]+ ?(?:new )?[\w.]*date\w*\(({_YEAR}, ?\d\d?, ?\d\d?)"
)
_OTHER_DATE = re.compile(
    rf"{_YEAR}, ?{_MONTH}, ?{_DAY}\b|\b(?:{_DAY} [A-Z][a-z]{{2,8}}|[A-Z][a-z]{{2,8}} {_DAY},?) {_YEAR}"
)
_CAPITALISED = r"\p{Lu}[\p{L}'.-]++"
_NUMBER = r"\d{1,5}(?:[A-Za-z]\b|[/-]\d{1,4})?"
_TOWN = (
    r"(?:,? (?:Apt|Suite|Unit|Flat)\.? ?\w++)?"
    rf"(?:[,\n] ?(?:{_CAPITALISED} ?){{1,3}},? (?:[A-Z]{{2}} )?\d{{4,5}}|[,\n] ?\d{{4,5}} {_CAPITALISED})?"
)
_NUMBER_FIRST = regex.compile(
    rf"\b{_NUMBER} (?:(?:{_CAPITALISED}|\d++(?:st|nd|rd|th)) ){{1,4}}(?P<kind>\p{{L}}++){_TOWN}"
)
_STREET = regex.compile(
    rf"(?:\b{_CAPITALISED}[ -])?\b\p{{Lu}}[\p{{L}}-]*?(?i:stra(?:ß|ss)e|str\.|weg|platz|gasse|allee|ring"
    rf"|straat|laan|gatan|vägen|gata|veien|vej|gade|katu|tie) {_NUMBER}{_TOWN}"
    rf"|\b{_NUMBER},? (?i:rue|avenue|boulevard|chemin|impasse|allée|place|quai) "
    rf"(?:(?:de|du|des|la|le) |[dl]'){{0,2}}\p{{L}}[\p{{L}}-]++(?: {_CAPITALISED}){{0,3}}{_TOWN}"
    rf"|\b(?:Calle|Avenida|Av\.|Paseo|Plaza|Via|Viale|Piazza|Corso|Rua|Travessa|[uU]l\."
    rf"|ул\.|улица|пр\.|проспект|пер\.)(?: [\p{{L}}'.-]++){{1,5}},? (?:д\. ?)?{_NUMBER}{_TOWN}"
    rf"|\p{{Han}}{{2,12}}[路街道巷]\d++号(?:\d++[室楼])?|\p{{Han}}{{2,12}}\d++(?:丁目[\d番号-]*+|-\d++-\d++)"
    rf"|\p{{Hangul}}++[로길] ?\d++(?:-\d++)?"
)
_SHORT_STREET_KINDS = {"st", "rd", "ave", "blvd", "dr", "ln", "ct", "pl", "sq", "boulevard", "close"}


def is_constant(number: str) -> bool:
    """Says whether some digits are about nobody: a fraction, a round number, a time or a power of two."""
    if number.isdecimal() and len(number) < 22 and (value := int(number)):
        return bool(_CONSTANT.fullmatch(number)) or 0 in (value & (value - 1), value & (value + 1))
    return bool(_CONSTANT.fullmatch(number))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def birthdays_in_code(code: str) -> list[str]:
    """Finds the arguments of a call that makes a birthday, such as `dob=date(1980, 5, 3)`."""
    return _CALLED_BIRTHDAY.findall(code)


def other_spellings(birthday: str, text: str) -> Iterator[str]:
    """Yields the dates in a text that have a birthday's year, and so are likely to be that day."""
    if len(birthday) > 4 and (year := re.search(_YEAR, birthday)):
        yield from (
            each[0] for form in (_DATE, _OTHER_DATE) for each in form.finditer(text) if year[0] in each[0]
        )


def kind_of_number(number: str) -> str | None:
    """Names what a long number is taken for, or returns None if it need not be hidden."""
    if (count := sum(map(str.isdecimal, number))) < FEWEST_DIGITS or is_constant(number) or is_date(number):
        return None
    if number[0] in "+(":
        return "phone"
    return "card" if 14 <= count <= 16 and number[0] != "0" else "number"


def find(text: str, *, is_prose: bool) -> Iterator[Found]:
    """Yields the identifiers in a text. With `is_prose`, it also takes a bare word after a cue like "pin"."""
    if "@" in text:
        yield from (("email", each) for each in _EMAIL.findall(text))
    yield from (("email", each) for each in _SPELLED_EMAIL.findall(text))
    yield from (("home", each) for each in HOME.findall(text))
    yield from (("id", each) for each in _PROFILE.findall(text))
    yield from (("secret", each) for each in passwords.in_text(text))
    for kind, cue in _CUES.items():
        for match in cue.finditer(text):
            value = (match["stated"] or match["quoted"] or match["bare"]).rstrip(".?!")
            is_a_word = value.isalpha() and value.lower() in word_lists.load().common
            if (
                (match["quoted"] or is_prose or not value.isalpha())
                and not is_a_word
                and value[:1] not in "%$?:<"
            ):
                yield kind, value
    if not any(map(str.isdecimal, text)):
        return
    yield from (("birthday", each) for each in _WRITTEN_BIRTHDAY.findall(text))
    yield from (("account", each) for each in _IBAN.findall(text) if sum(map(str.isdecimal, each)) >= 8)
    yield from (("address", each) for form in (_IP_ADDRESS, _PLAIN_ADDRESS) for each in form.findall(text))
    yield from (("id", each) for form in (_BRITISH_ID, _NUMBERED_PERSON) for each in form.findall(text))
    yield from (("address", each[0]) for each in _STREET.finditer(text))
    kinds = word_lists.load().street_kinds | _SHORT_STREET_KINDS
    for street in _NUMBER_FIRST.finditer(text):
        words = street[0].split(",")[0].lower().replace(".", "").split()
        if ends := [place for place, word in enumerate(words[2:], 3) if word in kinds]:
            is_whole = street["kind"].lower() in kinds
            yield "address", street[0] if is_whole else " ".join(street[0].split()[: ends[-1]])
    undated = _DATE.sub("\n", text)
    for number in _DIGITS.findall(undated):
        number = number if ")" in number else number.lstrip("(")
        # In a sentence, ten digits are more often a phone's number than a time.
        if (
            named := "phone"
            if is_prose and re.fullmatch(r"\d{3}\.?\d{4}[1-9]\d\d", number)
            else kind_of_number(number)
        ):
            yield named, number
    for token in _TOKEN.findall(undated):
        digits = sum(map(str.isdecimal, re.sub(rf"(?<!\d){_YEAR}(?!\d)", "", token)))
        is_a_code = digits >= 3 and len(token) >= 10 and token.isalnum() and token.isupper()
        if (digits >= 5 or is_a_code) and any(map(str.isalpha, token)):
            yield "id", token

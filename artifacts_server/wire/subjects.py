"""The line that says what a run was for."""

FALLBACK_SUBJECT = "codemode run"
SUBJECT_UNITS = 72

# What JavaScript's trim() removes, which is not what Python's strip() does.
SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))


def subject_of(code: str, language: str, intent: str | None) -> str:
    given = (intent or "").lstrip("\r\n").partition("\n")[0]
    return given if given.strip(SPACE) else _from_code(code, language)


def _from_code(code: str, language: str) -> str:
    marker = "#" if language == "python" else "//"
    first_line = ""
    for raw in code.split("\n"):
        line = raw.strip(SPACE)
        if not line.startswith(marker):
            first_line = first_line or line
        elif comment := line[len(marker) :].lstrip(SPACE):
            return _shortened(comment)
    return _shortened(first_line or FALLBACK_SUBJECT)


def _shortened(text: str) -> str:
    """Length is counted as JavaScript counts it, in UTF-16 code units."""
    if len(text) <= SUBJECT_UNITS and text.isascii():
        return text
    units = text[: SUBJECT_UNITS + 1].encode("utf-16-le", "surrogatepass")
    if len(units) <= 2 * SUBJECT_UNITS:
        return text
    return units[: 2 * (SUBJECT_UNITS - 3)].decode("utf-16-le", "replace") + "..."

"""Amounts as people read them."""

_DURATIONS = ((3_600_000, "h"), (60_000, "min"), (1000, "s"))


def dollars(amount: float) -> str:
    if 0 < amount < 0.1:
        return f"${amount:.4f}" if amount >= 0.0001 else "under $0.0001"
    return f"${amount:,.2f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "none"
    return next(
        (f"{milliseconds / size:,.1f} {unit}" for size, unit in _DURATIONS if milliseconds >= size),
        f"{milliseconds:.3g} ms",
    )

"""Reading how long another service asks us to stay away."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def seconds(headers: Mapping[str, str], at_most: int) -> int | None:
    """Reads the wait from Retry-After, which is a number of seconds or a date."""
    text = headers.get("Retry-After", "")
    try:
        wanted = mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else float(text)
        return max(1, math.ceil(min(wanted, at_most)))
    except (ValueError, OverflowError):
        return None

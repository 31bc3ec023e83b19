"""What tokens cost: a namespace's own prices, and else those of the `genai-prices` table.

Runs are priced when they are read, so that a new price changes no commit and no row.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import ROWS_AT_ONCE, Transaction

MAX_MODELS = 5000
"""The most models of a namespace that are looked up. The runs of any others count as unpriced."""
# So few tokens stay in every model's lowest tier. A run's tokens may be the sum of many small requests.
_SAMPLE_TOKENS = 1000
_BYTEWISE = ' COLLATE "C"'


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    cached: float
    output: float

    def of(self, fresh: int, cached: int, output: int) -> float:
        return (fresh * self.input + cached * self.cached + output * self.output) / 1e6


def fresh_tokens(input_tokens: int, cached_tokens: int) -> int:
    """Counts the input that was not cached. Cached tokens are part of the input, unless they exceed it."""
    return input_tokens - cached_tokens if cached_tokens <= input_tokens else input_tokens


# These read a run that is joined to `table`, and do what the two functions above do.
JOIN = "LEFT JOIN given ON column1 = runs.model"
HAS_TOKENS = "coalesce(input_tokens, 0) + coalesce(output_tokens, 0) + coalesce(cached_tokens, 0) > 0"
_FRESH = "coalesce(input_tokens - CASE WHEN cached_tokens <= input_tokens THEN cached_tokens ELSE 0 END, 0)"
_ESTIMATE = (
    f"({_FRESH} * column2 + coalesce(cached_tokens, 0) * column3 + coalesce(output_tokens, "
    f"0) * column4) / 1e6"
)
COST = f"sum(coalesce(cost_usd, CASE WHEN {HAS_TOKENS} THEN {_ESTIMATE} END))"
ESTIMATED = f"count(*) FILTER (WHERE cost_usd IS NULL AND column1 IS NOT NULL AND {HAS_TOKENS})"
UNPRICED = f"count(*) FILTER (WHERE cost_usd IS NULL AND column1 IS NULL AND {HAS_TOKENS})"


def own(tx: Transaction, namespace: str) -> dict[str, Price]:
    sql = "SELECT model, input, cached, output FROM prices WHERE namespace = ? ORDER BY model"
    return {model: Price(*price) for model, *price in tx.rows(sql, namespace)}


def replace(tx: Transaction, namespace: str, new: Mapping[str, Price]) -> None:
    tx.run("DELETE FROM prices WHERE namespace = ?", namespace)
    tx.insert_all("prices", [(namespace, model, *price) for model, price in new.items()])


def table(tx: Transaction, namespace: str) -> list[tuple[str, float, float, float]]:
    """Gives the prices of the models whose runs state no cost, as the rows that `JOIN` reads."""
    chosen = own(tx, namespace)
    known = ((model, *price) for model in _models(tx, namespace) if (price := of_model(model, chosen)))
    return [*islice(known, ROWS_AT_ONCE)] or [("", 0.0, 0.0, 0.0)]


def _models(tx: Transaction, namespace: str) -> Iterator[str]:
    """Yields the models by stepping through an index, since a namespace has few models and many runs."""
    after = (
        "SELECT min(model) FROM runs WHERE namespace = ? AND model IS NOT NULL AND cost_usd IS NULL "
        "AND model > name"
    )
    steps = (
        f"SELECT CAST('' AS TEXT){'' if tx.is_sqlite else _BYTEWISE} UNION ALL SELECT ({after}) "
        f"FROM models WHERE name IS NOT NULL"
    )
    sql = f"WITH RECURSIVE models (name) AS ({steps}) SELECT name FROM models LIMIT ?"
    return (name for (name,) in tx.rows(sql, namespace, MAX_MODELS + 1) if name)


def of_model(model: str, chosen: Mapping[str, Price]) -> Price | None:
    return chosen.get(model) or _built_in(model, datetime.now(UTC).date())


@lru_cache(2 * MAX_MODELS)
def _built_in(model: str, day: date) -> Price | None:
    """Looks a model up in the table that is installed. Its name may start with a provider's."""
    from genai_prices import Usage, calc_price

    noon = datetime.combine(day, time(12), UTC)  # Some prices depend on the hour.
    samples = (
        Usage(input_tokens=_SAMPLE_TOKENS),
        Usage(input_tokens=_SAMPLE_TOKENS, cache_read_tokens=_SAMPLE_TOKENS),
        Usage(output_tokens=_SAMPLE_TOKENS),
    )
    prefix, rest = [*re.split("[/:]", model, maxsplit=1), ""][:2]
    readings = [(model, None), (rest, prefix), (model, "aws")]
    # A model that runs on the user's own machine does not cost what its maker's service does.
    readings += [] if prefix.startswith(("ollama", "hosted_vllm", "lm_studio")) else [(rest, None)]
    for name, provider in readings:
        with suppress(LookupError, ValueError):
            found = [
                calc_price(each, name, provider_id=provider, genai_request_timestamp=noon) for each in samples
            ]
            if any(each.total_price for each in found):  # The table lists some models with no price.
                return Price(*(float(each.total_price * 1_000_000 / _SAMPLE_TOKENS) for each in found))
    return None

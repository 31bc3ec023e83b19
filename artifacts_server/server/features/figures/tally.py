"""Counting each namespace's runs, verdicts, tokens and cost for the metrics, since this process started."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily

from artifacts_server.server.features.runs.sql import prices
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change

MAX_NAMESPACES = 1000
MAX_MODELS = 100
OTHERS = "_others"
"""The label of all namespaces after the first `MAX_NAMESPACES`. No namespace can have this name."""

# Each counter's meaning, with its second label and that label's values if it has one.
_COUNTERS = {
    "runs": ("Runs recorded or pushed", "", [""]),
    "failed_runs": ("Runs whose status is error", "", [""]),
    "failed_calls": ("Tool calls that failed", "", [""]),
    "verdicts": ("Verdicts given", "verdict", ["right", "wrong"]),
    "tokens": ("Tokens used", "kind", ["input", "cached", "output"]),
    "cost_usd": ("Dollars, stated by runs or estimated from their tokens", "", [""]),
    "unpriced_runs": ("Runs with tokens and no known cost", "", [""]),
}


class Tally:
    def __init__(self) -> None:
        self._counts: dict[str, defaultdict[tuple[str, str], float]] = {}
        self._to_price: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
        """The tokens that have come since the last scrape, by namespace and model."""

    def _label(self, namespace: str) -> str:
        label = namespace if namespace in self._counts or len(self._counts) < MAX_NAMESPACES else OTHERS
        self._counts.setdefault(label, defaultdict(float))
        return label

    def note_verdict(self, namespace: str, verdict: str | None) -> None:
        self._counts[self._label(namespace)]["verdicts", verdict or ""] += 1

    def note_change(self, namespace: str, change: Change) -> None:
        """Counts a change's new runs. Those that a merge brings were counted when they first came."""
        for run in () if change.merges or change.rewrites else change.entries_of(NewRun):
            if not run.is_merged and run.status != "rolled_back":
                self._note_run(self._label(namespace), run)

    def _note_run(self, label: str, run: NewRun) -> None:
        counts = self._counts[label]
        known = (
            run.details._asdict()
            if run.details
            else {**run.pushed_context, **run.pushed_context.get("usage", {})}
        )
        counts["runs", ""] += 1
        counts["failed_runs", ""] += run.status == "error"
        counts["failed_calls", ""] += known.get("failed_calls", 0)
        tokens = {kind: known.get(f"{kind}_tokens") or 0 for kind in ("input", "cached", "output")}
        for kind, count in tokens.items():
            counts["tokens", kind] += count
        if (cost := known.get("cost_usd")) is not None:
            counts["cost_usd", ""] += cost
        elif any(tokens.values()):
            waiting, model = self._to_price[label], known.get("model") or ""
            sums = waiting.setdefault(
                model if model in waiting or len(waiting) < MAX_MODELS else "", Counter()
            )
            sums.update(tokens, runs=1, fresh=prices.fresh_tokens(tokens["input"], tokens["cached"]))

    async def price(self, catalog: Catalog) -> None:
        """Adds the cost of the tokens that have come since it was last called."""
        wanted = {label: [*models] for label, models in self._to_price.items() if models}

        def read(tx: Transaction) -> dict[tuple[str, str], prices.Price | None]:
            own = {label: prices.own(tx, label) for label in wanted}
            return {
                (label, model): prices.of_model(model, own[label])
                for label in wanted
                for model in wanted[label]
            }

        for (label, model), price in (await catalog.read(read)).items():
            sums = self._to_price[label].pop(model, Counter())
            if price:
                self._counts[label]["cost_usd", ""] += price.of(sums["fresh"], sums["cached"], sums["output"])
            else:
                self._counts[label]["unpriced_runs", ""] += sums["runs"]

    def families(self) -> Iterator[CounterMetricFamily]:
        """Yields the counters. It runs in a thread, and so only looks values up."""
        for name, (meaning, second, values) in _COUNTERS.items():
            labels = ["namespace", second] if second else ["namespace"]
            family = CounterMetricFamily(f"artifacts_namespace_{name}", meaning, labels=labels)
            for label, counts in [*self._counts.items()]:
                for value in values:
                    family.add_metric([label, value], counts.get((name, value), 0))
            yield family

"""What calls did, and what hits saved."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from cachedllm._support.clock import span
from cachedllm._support.display import dollars, html_table
from cachedllm.scope import Scope

Status = Literal["hit", "miss", "bust", "bypass"]

# Prices step up at multiples of this many input tokens. Within a band they are linear, so hits
# can be summed by band and priced only when someone asks.
_PRICE_BAND = 1000


@dataclass(frozen=True, slots=True)
class CallInfo:
    """One finished call. It is a `"hit"` if nothing was paid for, whether or not the function ran.

    `age` is that of the oldest stored answer that a hit used, and `seconds` is how long the call
    took. Of the call's own model requests, `requests` were sent and `replayed` were not.
    """

    status: Status
    key: str | None
    age: float | None
    seconds: float
    function: str
    namespace: str
    scope: Scope | None
    ran: bool = False
    requests: int = 0
    replayed: int = 0


@dataclass(repr=False, slots=True)
class Stats:
    """Counts of calls, and what the stored answers that they used would have cost.

    >>> ask.cache_info().hits
    """

    hits: int = 0
    misses: int = 0
    bypassed: int = 0
    errors: int = 0
    seconds_saved: float = 0.0
    tokens_saved: int = 0
    _usage: dict[tuple[str, int], list[int]] = field(default_factory=dict)

    def count(self, status: Status, seconds: float, usage: Iterable[Sequence[Any]]) -> None:
        """One call, with the time and tokens that it saved."""
        if status == "hit":
            self.hits += 1
        elif status == "bypass":
            self.bypassed += 1
        else:
            self.misses += 1
        self.seconds_saved += seconds
        for model, tokens_in, tokens_out, cache_read, cache_write in usage:
            self.tokens_saved += tokens_in + tokens_out
            total = self._usage.setdefault((model, (tokens_in - 1) // _PRICE_BAND), [0] * 5)
            total[0] += 1
            total[1] += tokens_in
            total[2] += tokens_out
            total[3] += cache_read
            total[4] += cache_write

    def count_error(self) -> None:
        self.errors += 1

    @property
    def cost_saved(self) -> float | None:
        """Dollars, over the hits whose price is known. None if there are none."""
        prices = [_price(model, *total) for (model, _), total in list(self._usage.items())]
        known = [price for price in prices if price is not None]
        return sum(known) if known else None

    def snapshot(self) -> Self:
        return replace(self, _usage={band: total[:] for band, total in list(self._usage.items())})

    def __repr__(self) -> str:
        cost = self.cost_saved
        return (
            f"Stats(hits={self.hits}, misses={self.misses}, bypassed={self.bypassed}, "
            f"errors={self.errors}, seconds_saved={self.seconds_saved:.3f}, "
            f"tokens_saved={self.tokens_saved}, cost_saved={cost and round(cost, 6)})"
        )

    def _repr_html_(self) -> str:
        cost = self.cost_saved
        row = {
            "hits": f"{self.hits:,}",
            "misses": f"{self.misses:,}",
            "bypassed": f"{self.bypassed:,}",
            "errors": f"{self.errors:,}",
            "time saved": span(self.seconds_saved),
            "tokens saved": f"{self.tokens_saved:,}",
            "cost saved": "unknown" if cost is None else dollars(cost),
        }
        return html_table(list(row), [list(row.values())])


def _price(model: str, calls: int, *tokens: int) -> float | None:
    if not any(tokens):  # the provider did not report them
        return None
    try:
        from genai_prices import Usage, calc_price
    except ImportError:  # the `cost` extra
        return None
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    mean: dict[str, Any] = {name: count / calls for name, count in zip(names, tokens, strict=True)}
    try:
        return float(calc_price(Usage(**mean), model).total_price) * calls
    except (LookupError, ValueError):
        return None

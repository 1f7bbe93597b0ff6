"""A tariff is the unit prices that a run pays. Records have it as text, so that a store can add up runs by it."""

from collections.abc import Mapping
from decimal import Decimal

# For each price in the policy, the figure whose hours it is the price of.
PRICED_FIGURES = {
    "core_hour": "core_seconds",
    "gpu_hour": "gpu_seconds",
    "memory_gib_hour": "memory_gib_seconds",
    "hs23_hour": "hs23_seconds",
}
# The tariff of a run whose hosts have different prices. Each of its shares then has its own.
MIXED = "mixed"
_FREE = "free"


def tariff_of(prices: Mapping[str, float]) -> str:
    """Text such as `core_hour=0.05 gpu_hour=1.2`. A price of 0 is left out."""
    return " ".join(f"{name}={float(prices[name])!r}" for name in PRICED_FIGURES if prices.get(name)) or _FREE


def prices_in(tariff: str) -> dict[str, Decimal]:
    """The prices above 0 in a tariff other than MIXED, with the digits that the policy gave them."""
    pairs = (word.partition("=") for word in tariff.split() if word != _FREE)
    return {name: Decimal(price) for name, _, price in pairs}

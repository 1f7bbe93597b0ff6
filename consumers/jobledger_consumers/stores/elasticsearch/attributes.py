"""Making the ad searchable without letting it grow the mapping, or get a document refused.

`ad` itself is stored and not indexed. Beside it, `ad_terms` has `name=value` for each scalar that describes the job,
and `ad_typed` has the listed attributes, converted here to their listed types.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from math import isfinite
from typing import Any

from jobledger_consumers.ledger.limits import possible_time

# In characters: a term may have 32,766 bytes.
LONGEST_TERM = 8191
_SCALARS = frozenset({str, int, float, bool})
_BOOLEANS = ("false", "true")


def _as_text(value: Any) -> str | None:
    if type(value) is bool:
        return _BOOLEANS[value]
    return str(value) if type(value) in _SCALARS else None


def _as_double(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if isfinite(number) and not isinstance(value, bool) else None


def _as_long(value: Any) -> int | None:
    if type(value) is not int:
        number = _as_double(value)
        if number is None or not number.is_integer():
            return None
        value = int(number)
    return int(value) if -(2**63) <= value < 2**63 else None


def _as_boolean(value: Any) -> bool | None:
    return {"true": True, "false": False, "1": True, "0": False}.get((_as_text(value) or "").lower())


def _as_date(value: Any) -> datetime | None:
    if type(value) is int:
        return datetime.fromtimestamp(value, UTC) if possible_time(value) else None
    seconds = _as_double(value)
    if seconds is None and isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
    # Schedulers write 0 for never.
    return datetime.fromtimestamp(seconds, UTC) if seconds is not None and possible_time(int(seconds)) else None


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "keyword": _as_text,
    "long": _as_long,
    "double": _as_double,
    "boolean": _as_boolean,
    "date": _as_date,
}


def terms_of(ad: dict[str, Any], descriptive: int) -> list[str]:
    """Names are in small letters, because one name can be spelt differently from job to job."""
    terms = [
        f"{name}={_BOOLEANS[value] if type(value) is bool else value}"
        for name, value in zip(map(str.lower, islice(ad, descriptive)), ad.values(), strict=False)
        if type(value) in _SCALARS
    ]
    return terms if sum(map(len, terms)) <= LONGEST_TERM else [term for term in terms if len(term) <= LONGEST_TERM]


class TypedAttributes:
    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types
        self._listed = {name.lower(): (name, CONVERTERS[kind]) for name, kind in types.items()}
        # Jobs of one kind have the same names.
        self._listed_among = lru_cache(maxsize=256)(self._find_listed)

    def values_in(self, ad: dict[str, Any]) -> dict[str, Any]:
        """A value that does not fit its type is left out; it is still in the ad."""
        return {
            listed: converted
            for name, listed, convert in self._listed_among(tuple(ad))
            if (converted := convert(ad[name])) is not None
        }

    def _find_listed(self, names: tuple[str, ...]) -> list[tuple[str, str, Callable[[Any], Any]]]:
        return [(name, *listed) for name in names if (listed := self._listed.get(name.lower()))]

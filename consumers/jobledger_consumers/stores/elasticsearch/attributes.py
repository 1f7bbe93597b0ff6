"""Making the ad searchable without letting it grow the mapping, or get a document refused.

`ad` itself is stored and not indexed. Beside it, `ad_terms` has `name=value` for each scalar that describes the job,
and `ad_typed` has the listed attributes, converted here to their listed types.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from math import isfinite
from typing import Any

from jobledger_consumers.ledger.limits import possible_time

# In characters: a term may have 32,766 bytes.
LONGEST_TERM = 8191


def _as_text(value: Any) -> str | None:
    if value is True or value is False:
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int | float) else None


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
    terms = []
    for name, value in islice(ad.items(), descriptive):
        text = _as_text(value)
        if text is not None and len(name) + len(text) < LONGEST_TERM:
            terms.append(f"{name.lower()}={text}")
    return terms


class TypedAttributes:
    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types
        self._listed = {name.lower(): (name, CONVERTERS[kind]) for name, kind in types.items()}

    def values_in(self, ad: dict[str, Any]) -> dict[str, Any]:
        """A value that does not fit its type is left out; it is still in the ad."""
        typed = {}
        for name, value in ad.items():
            if (listed := self._listed.get(name.lower())) and (converted := listed[1](value)) is not None:
                typed[listed[0]] = converted
        return typed

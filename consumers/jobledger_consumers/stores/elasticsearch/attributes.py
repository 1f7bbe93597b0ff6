"""Makes the ad searchable without letting it grow the mapping, or get a document refused.

`ad` itself is stored and not indexed. Beside it, `ad_terms` has `name=value` for each scalar that describes the job,
and `ad_typed` has the listed attributes, converted here to their listed types.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from jobledger_consumers.ledger.limits import possible_time

# In characters: a term may have 32,766 bytes.
MAX_TERM_LENGTH = 8191
_SCALARS = frozenset({str, int, float, bool})


def _as_text(value: Any) -> str | None:
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) in _SCALARS else None


def _as_double(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if isfinite(number) and type(value) is not bool else None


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


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "keyword": _as_text,
    "long": _as_long,
    "double": _as_double,
    "boolean": _as_boolean,
    "date": _as_date,
}


def terms_of(attributes: Mapping[str, Any]) -> list[str]:
    """Returns `ad_terms`. Names are in lower case, because one name can be spelt differently from job to job."""
    terms = (f"{name.lower()}={_as_text(value)}" for name, value in attributes.items() if type(value) in _SCALARS)
    return [term for term in terms if len(term) <= MAX_TERM_LENGTH]


class TypedAttributes:
    """Picks the attributes that have a listed type from an ad, in any spelling, and converts them."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self._listed = {name.lower(): (name, _CONVERTERS[type_name]) for name, type_name in types.items()}

    def values_in(self, ad: dict[str, Any]) -> dict[str, Any]:
        """Returns `ad_typed`. A value that does not fit its type is left out; it is still in the ad."""
        values = {}
        for name in sorted(name for name in ad if name.lower() in self._listed):
            listed_name, convert = self._listed[name.lower()]
            if (value := convert(ad[name])) is not None:
                values[listed_name] = value
        return values

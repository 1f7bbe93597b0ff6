"""Making the ad searchable without letting it grow the mapping, or get a document refused.

`ad` itself is stored and not indexed. Beside it, `ad_terms` has `name=value` for each scalar that describes the job,
and `ad_typed` has the listed attributes, converted here to their listed types.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from math import isfinite
from operator import itemgetter
from typing import Any, NamedTuple

from jobledger_consumers.ledger.limits import possible_time

# In characters: a term may have 32,766 bytes.
LONGEST_TERM = 8191
_SCALARS = frozenset({str, int, float, bool})
_AS_IT_IS = {"keyword": str, "boolean": bool}
_MAX_NAMES = 2000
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
        f"{name.lower()}={value if type(value) is not bool else _BOOLEANS[value]}"
        for name, value in islice(ad.items(), descriptive)
        if type(value) in _SCALARS
    ]
    return terms if len("".join(terms)) <= LONGEST_TERM else [term for term in terms if len(term) <= LONGEST_TERM]


class _Spellings(NamedTuple):
    seen: frozenset[str] = frozenset()
    # Of those, the listed ones: each with the listed spelling, the type that it may keep as it is, and its converter.
    listed: tuple[tuple[str, str, type | None, Callable[[Any], Any]], ...] = ()


class TypedAttributes:
    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types
        self._listed = {name.lower(): (name, _AS_IT_IS.get(kind), CONVERTERS[kind]) for name, kind in types.items()}
        self._spellings = _Spellings()

    def values_in(self, ad: dict[str, Any]) -> dict[str, Any]:
        """A value that does not fit its type is left out; it is still in the ad."""
        spellings = self._spellings
        if not spellings.seen.issuperset(ad):
            spellings = self._spellings = self._with_names_of(ad, spellings)
        values = {}
        for name, listed, ready, convert in spellings.listed:
            value = ad.get(name)
            if type(value) is ready or (value is not None and (value := convert(value)) is not None):
                values[listed] = value
        return values

    def _with_names_of(self, ad: dict[str, Any], known: _Spellings) -> _Spellings:
        if len(known.seen) > _MAX_NAMES:
            known = _Spellings()
        new = ((name, *listed) for name in ad.keys() - known.seen if (listed := self._listed.get(name.lower())))
        return _Spellings(known.seen.union(ad), tuple(sorted((*known.listed, *new), key=itemgetter(0))))

"""Builds a job's document, which holds its record and its state, and shrinks one that a proxy refuses for its size.

The ad is searchable, but cannot grow the mapping or get a document refused. `ad` itself is stored and not indexed.
`ad_terms` has `name=value` for each scalar that describes the job, and `ad_typed` has the listed attributes, converted
here to their listed types. Shrinking leaves out no run and no usage.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from itertools import accumulate
from math import isfinite
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.state import encode_state
from jobledger_consumers.stores.protocols import JobWrite
from jobledger_schemas.events import Ad
from jobledger_schemas.terms import Flag

# In characters: a term may have 32,766 bytes.
MAX_TERM_LENGTH = 8191
_SCALARS = frozenset({str, int, float, bool})
# Room for the scheduler's own attributes, from which a policy may take the job's group at each later event.
_SMALL_AD_BYTES = 16 * 1024
_SUMMARIES_KEPT = 16

# By an attribute's name in lower case: its name in `ad_typed`, and what converts a value to its type.
TypedAttributes = Mapping[str, tuple[str, Callable[[Any], Any]]]


def typed_attributes(types: Mapping[str, str]) -> TypedAttributes:
    return {name.lower(): (name, _CONVERTERS[kind]) for name, kind in types.items()}


def job_document(write: JobWrite, version: int, types: TypedAttributes, *, searchable_ad: bool = True) -> Any:
    """Returns the document, ready to encode. An alias has `alias` in place of a record, so no search finds it."""
    state, record = write.state, write.record
    extras: dict[str, Any] = {"revision": version, "fold": Raw(encode_state(state))}
    if record is None:
        return extras | {"alias": state.id}
    if searchable_ad:
        extras["ad_terms"] = _terms(state.descriptive_attributes())
        extras["ad_typed"] = _typed_values(record.ad, types)
    else:
        record = replace(record, flags=tuple(sorted({*record.flags, Flag.AD_NOT_INDEXED.value})))
    # The two JSON objects, joined into one.
    return Raw(msgspec.json.encode(record)[:-1] + b"," + msgspec.json.encode(extras)[1:])


def with_small_ad(write: JobWrite) -> JobWrite:
    """Returns the job with only the shortest values of its ad, and flagged if that is not all of them."""
    state, record = write.state, write.record
    state = replace(
        state, end_observations=[replace(end, ad=end.ad and _shortened(end.ad)) for end in state.end_observations]
    )
    ad = state.split_ad()
    if ad and (short_ad := _shortened(ad)) is not ad:
        state.replace_ad(short_ad)
        record = record and replace(record, ad=state.ad, flags=tuple(sorted({*record.flags, Flag.AD_TRUNCATED.value})))
    return write._replace(state=state, record=record)


def with_few_summaries(write: JobWrite) -> JobWrite:
    """Returns the job with only its owner's latest sample summaries, of which any worker node can send megabytes."""
    state = write.state
    owner = state.description.job.owner if state.description else None
    own = [summary for summary in state.sample_summaries if owner in (None, summary.owner)]
    latest = sorted(own, key=attrgetter("time"))[-_SUMMARIES_KEPT:]
    return write._replace(state=replace(state, sample_summaries=[summary for summary in own if summary in latest]))


def _shortened(ad: Ad) -> Ad:
    """Drops the longest values until the rest fit. An ad that fits already is returned itself."""
    sizes = {name: len(msgspec.json.encode((name, value))) for name, value in (ad.attributes | ad.bookkeeping).items()}
    names = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[name] for name in names)
    dropped = {name for name, total in zip(names, totals, strict=True) if total > _SMALL_AD_BYTES}
    if not dropped:
        return ad
    attributes = {name: value for name, value in ad.attributes.items() if name not in dropped}
    bookkeeping = {name: value for name, value in ad.bookkeeping.items() if name not in dropped}
    return replace(ad, attributes=attributes, bookkeeping=bookkeeping, truncated=True)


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


_CONVERTERS = {"keyword": _as_text, "long": _as_long, "double": _as_double, "boolean": _as_boolean, "date": _as_date}


def _terms(attributes: Iterable[tuple[str, Any]]) -> list[str]:
    """Returns `ad_terms`. Names are in lower case, because one name can be spelt differently from job to job."""
    terms = (f"{name.lower()}={_as_text(value)}" for name, value in attributes if type(value) in _SCALARS)
    return [term for term in terms if len(term) <= MAX_TERM_LENGTH]


def _typed_values(ad: Mapping[str, Any], types: TypedAttributes) -> dict[str, Any]:
    """Returns `ad_typed`, whatever the ad's spelling. A value that does not fit its type is left out."""
    values = {}
    for name, value in ad.items():
        if listed := types.get(name.lower()):
            listed_name, convert = listed
            if (converted := convert(value)) is not None:
                values[listed_name] = converted
    return values

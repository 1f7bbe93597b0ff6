"""Making a job's document smaller, where a proxy refuses it for its size. No run and no usage is left out."""

from itertools import accumulate, islice
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from jobledger_consumers.stores.protocols import JobWrite
from jobledger_schemas.events import Ad
from jobledger_schemas.terms import Flag

# Room for the scheduler's own attributes, from which a policy may take the job's group at each later event.
_AD_BYTES = 16 * 1024
_WATCHES_KEPT = 16


def with_small_ad(write: JobWrite) -> JobWrite:
    """The job with only the shortest values of its ad, and flagged if that is not all."""
    state, record = write.state, write.record
    views = [replace(view, ad=view.ad and _small(view.ad)) for view in state.end_views]
    state = replace(state, end_views=views)
    if state.ad_source and len(ad := _shortest(state.ad)) < len(state.ad):
        descriptive = sum(name in ad for name in islice(state.ad, state.ad_source.descriptive))
        state = replace(state, ad=ad, ad_source=replace(state.ad_source, descriptive=descriptive, truncated=True))
        record = record and replace(record, ad=ad, flags=tuple(sorted({*record.flags, Flag.AD_TRUNCATED.value})))
    return write._replace(state=state, record=record)


def with_few_watches(write: JobWrite) -> JobWrite:
    """The job with only its owner's latest sample totals, of which any worker node can send megabytes."""
    state = write.state
    owner = state.description.job.owner if state.description else None
    own = [watch for watch in state.watches if owner in (None, watch.owner)]
    latest = sorted(own, key=attrgetter("time"))[-_WATCHES_KEPT:]
    return write._replace(state=replace(state, watches=[watch for watch in own if watch in latest]))


def _small(ad: Ad) -> Ad:
    kept = _shortest(ad.attributes | ad.bookkeeping)
    attributes, bookkeeping = (
        {name: half[name] for name in half if name in kept} for half in (ad.attributes, ad.bookkeeping)
    )
    is_cut = (attributes, bookkeeping) != (ad.attributes, ad.bookkeeping)
    return replace(ad, attributes=attributes, bookkeeping=bookkeeping, truncated=ad.truncated or is_cut)


def _shortest(ad: dict[str, Any]) -> dict[str, Any]:
    sizes = {name: len(msgspec.json.encode((name, value))) for name, value in ad.items()}
    names = sorted(ad, key=sizes.__getitem__)
    kept = {
        name for name, total in zip(names, accumulate(map(sizes.__getitem__, names)), strict=True) if total <= _AD_BYTES
    }
    return {name: value for name, value in ad.items() if name in kept}

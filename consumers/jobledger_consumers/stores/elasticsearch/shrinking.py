"""Makes a job's document smaller, where a proxy refuses it for its size. No run and no usage is left out."""

from itertools import accumulate
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from jobledger_consumers.stores.protocols import JobWrite
from jobledger_schemas.events import Ad
from jobledger_schemas.terms import Flag

# Room for the scheduler's own attributes, from which a policy may take the job's group at each later event.
_AD_BYTES = 16 * 1024
_SUMMARIES_KEPT = 16


def with_small_ad(write: JobWrite) -> JobWrite:
    """Returns the job with only the shortest values of its ad, and flagged if that is not all of them."""
    state, record = write.state, write.record
    state = replace(state, end_views=[replace(end, ad=end.ad and _shortened(end.ad)) for end in state.end_views])
    ad = state.split_ad()
    if ad and (short_ad := _shortened(ad)) is not ad:
        state.replace_ad(short_ad)
        record = record and replace(record, ad=state.ad, flags=tuple(sorted({*record.flags, Flag.AD_TRUNCATED.value})))
    return write._replace(state=state, record=record)


def with_few_summaries(write: JobWrite) -> JobWrite:
    """Returns the job with only its owner's latest sample summaries, of which any worker node can send megabytes."""
    state = write.state
    owner = state.description.job.owner if state.description else None
    own = [summary for summary in state.watches if owner in (None, summary.owner)]
    latest = sorted(own, key=attrgetter("time"))[-_SUMMARIES_KEPT:]
    return write._replace(state=replace(state, watches=[summary for summary in own if summary in latest]))


def _shortened(ad: Ad) -> Ad:
    """Drops the longest values until the rest fit. An ad that fits already is returned itself."""
    sizes = {name: len(msgspec.json.encode((name, value))) for name, value in (ad.attributes | ad.bookkeeping).items()}
    names = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[name] for name in names)
    dropped = {name for name, total in zip(names, totals, strict=True) if total > _AD_BYTES}
    if not dropped:
        return ad
    attributes = {name: value for name, value in ad.attributes.items() if name not in dropped}
    bookkeeping = {name: value for name, value in ad.bookkeeping.items() if name not in dropped}
    return replace(ad, attributes=attributes, bookkeeping=bookkeeping, truncated=True)

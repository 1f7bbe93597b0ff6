"""Bytes moved for a run. BytesRecvd is input and BytesSent output, and each counts on over all of a job's runs."""

from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_schemas.events import EarlierRuns, Run


class Counters(NamedTuple):
    """The bytes moved for a job so far."""

    input: int = 0
    output: int = 0


NOTHING = Counters()


def counters(ad: JobAd) -> Counters:
    return Counters(ad.integer("bytesrecvd") or 0, ad.integer("bytessent") or 0)


def totals_of(runs: EarlierRuns) -> Counters:
    return Counters(runs.input_bytes or 0, runs.output_bytes or 0)


def of_run(run: Run, ad: JobAd, before: Counters, *, complete: bool) -> Run:
    """The run with its bytes. Unless the counters are `complete` for it, one that has stood still tells nothing."""

    def moved(key: str, start: int) -> int | None:
        now = ad.integer(key)
        return None if now is None or now < start or (now == start and not complete) else now - start

    return replace(run, input_bytes=moved("bytesrecvd", before.input), output_bytes=moved("bytessent", before.output))


def cover(known: EarlierRuns, earlier: EarlierRuns) -> bool:
    """Whether the runs that were seen, with their bytes, are all of the earlier runs."""
    return known.count == earlier.count and known.input_bytes is not None


def of_earlier(earlier: EarlierRuns, ad: JobAd, known: EarlierRuns | None) -> EarlierRuns:
    """The earlier runs with their bytes. `known` are the totals of the runs that were seen.

    Unless those are all, nothing tells the last run's part from the rest. It goes with them, to keep the total right.
    """
    if known and cover(known, earlier):
        return replace(earlier, input_bytes=known.input_bytes, output_bytes=known.output_bytes)
    counted = (ad.integer("bytesrecvd"), ad.integer("bytessent"))
    input_bytes, output_bytes = (None if count is None or count < 0 else count for count in counted)
    return replace(earlier, input_bytes=input_bytes, output_bytes=output_bytes)


def add(first: int | None, second: int | None) -> int | None:
    """The sum, within 64 bits. It is unknown only if both are."""
    return None if first is None and second is None else min((first or 0) + (second or 0), 2**62)

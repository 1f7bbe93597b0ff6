"""This module builds the report `pool`. Pools are never added together: each has its own rows and charts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import chain, pairwise
from typing import NamedTuple

from jobledger_consumers.amounts import duration
from jobledger_consumers.reports.building import rounded
from jobledger_consumers.reports.periods import cut_into_steps, period_in_words
from jobledger_consumers.reports.pool.levels import Stretch, figures_of, stretches_by_step
from jobledger_consumers.reports.report import Column, Report, Row, Unit
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import MAX_READING_SECONDS
from jobledger_schemas.records import ReadingRecord

POOL = "pool"
STEPS = ("hour", "day", "month")
_LONG_PERIOD_SECONDS = 400 * 86_400
# A reading is on its way for a moment, and a restart may cost one. Neither is worth a warning.
_WATCHED_ENOUGH = 0.99
_HOW_TO_WATCH = "`jobledger produce collector` takes them, and so does `run` with a [collector] section."

_CORES = (
    Column("cores", "cores", Unit.MEAN),
    Column("mean_used_cores", "mean used", Unit.MEAN),
    Column("peak_used_cores", "peak used", Unit.COUNT),
)
_WANTED = (
    Column("mean_wanted_cores", "mean wanted", Unit.MEAN),
    Column("peak_wanted_cores", "peak wanted", Unit.COUNT),
)
_GPUS = (
    Column("gpus", "GPUs", Unit.MEAN),
    Column("mean_used_gpus", "mean GPUs", Unit.MEAN),
    Column("peak_used_gpus", "peak GPUs", Unit.COUNT),
)
_MEMORY = (
    Column("memory_bytes", "memory", Unit.BYTES),
    Column("mean_used_memory_bytes", "mean memory", Unit.BYTES),
    Column("peak_used_memory_bytes", "peak memory", Unit.BYTES),
)
_ASIDE = (Column("mean_drained_cores", "drained", Unit.MEAN), Column("mean_backfill_cores", "backfill", Unit.MEAN))
_FIGURES = [
    Column("watched_fraction", "watched", Unit.SHARE),
    *(*_CORES, Column("used_fraction", "share used", Unit.SHARE), *_WANTED),
    *(Column("mean_idle_jobs", "idle jobs", Unit.MEAN), *_ASIDE, *_GPUS, *_MEMORY),
]
CORE_CHARTS = {"cores": _CORES, "idle jobs' cores": _WANTED}


class PoolRequest(NamedTuple):
    """The report that is wanted. Times are seconds since 1970, and None leaves that end of the period open."""

    # One of STEPS, or None for the period as a whole.
    every: str | None
    start: int | None
    end: int | None
    zone: tzinfo
    # If there are none, all that have a reading in the period.
    pools: Sequence[str] = ()


def parse_step(by: Sequence[str]) -> str | None:
    """Returns the step that --by names. Raises ValueError."""
    words = {word.strip().lower() for each in by for word in each.split(",")} - {POOL}
    if len(words) > 1 or not words.issubset(STEPS):
        raise ValueError("For the report `pool`, --by takes one of hour, day and month.")
    return min(words, default=None)


def build_pool_report(store: Store, request: PoolRequest, now: int) -> Report:
    store.require_undamaged(["readings"])
    readings = _readings_by_pool(store, request, now)
    start, end = _span(request, list(chain.from_iterable(readings.values())), now)
    edges, names = [start, end], [""]
    if request.every or start >= end:
        edges, names = cut_into_steps(start, end, request.every or "day", request.zone)
    # A period that nobody watched still has its rows.
    pools: Sequence[str | None] = sorted({*readings, *request.pools}) or [None]
    steps = {pool: stretches_by_step(readings.get(pool or "", ()), edges) for pool in pools}
    rows: list[Row] = [
        {
            **({request.every: names[step]} if request.every else {}),
            POOL: pool,
            **rounded(figures_of(steps[pool].get(step, ()), until - since), _FIGURES),
        }
        for step, (since, until) in enumerate(pairwise(edges))
        for pool in pools
    ]
    whole = {pool: list(chain.from_iterable(steps[pool].values())) for pool in pools}
    scope = period_in_words(request.start, request.end, request.zone)
    return Report(
        title=f"Capacity and use by {request.every or POOL}",
        scope=f"{scope}; pool is {' or '.join(request.pools)}" if request.pools else scope,
        keys=[
            *([Column(request.every, request.every, Unit.PERIOD)] if request.every else []),
            Column(POOL, POOL, Unit.TEXT),
        ],
        figures=_FIGURES,
        charted=[],
        levels=CORE_CHARTS | {"GPUs": _GPUS, "memory": _MEMORY},
        rows=rows,
        total=rounded(figures_of(whole[pools[0]], end - start), _FIGURES) if rows and len(pools) == 1 else {},
        warnings=[text for pool in pools if rows for text in _warnings(pool, whole[pool], end - start)],
        period=(request.start, request.end),
        zone=request.zone,
        created_time=now,
        if_empty=f"There are no readings of a pool in this period. {_HOW_TO_WATCH}",
    )


def without_unused_figures(report: Report) -> Report:
    """For people: leaves out the GPUs, draining and backfill if no pool had any."""
    unused = {each for each in _ASIDE if not any(row[each.name] for row in report.rows)}
    unused |= set() if any(row["gpus"] for row in report.rows) else set(_GPUS)
    return report._replace(
        figures=[each for each in report.figures if each not in unused],
        levels={title: figures for title, figures in report.levels.items() if unused.isdisjoint(figures)},
    )


def _readings_by_pool(store: Store, request: PoolRequest, now: int) -> dict[str, list[ReadingRecord]]:
    start, end = request.start or 0, min(request.end or now, now)
    readings = defaultdict(list)
    for each in store.readings(max(start - MAX_READING_SECONDS, 0), end):
        if _end_of(each) > start and (each.pool in request.pools or not request.pools):
            readings[each.pool].append(each)
    return readings


def _span(request: PoolRequest, readings: Sequence[ReadingRecord], now: int) -> tuple[int, int]:
    """Returns the part of the period that gets rows. With no period, that is from the first reading to the last."""
    start, end = request.start or 0, min(request.end or now, now)
    if not start or end - start > _LONG_PERIOD_SECONDS:
        start = max(start, min((int(each.start_time.timestamp()) for each in readings), default=end))
    if not (request.start or request.end):
        end = min(end, max(map(_end_of, readings), default=end))
    return start, end


def _end_of(reading: ReadingRecord) -> int:
    return int(reading.start_time.timestamp()) + reading.interval_seconds


def _warnings(pool: str | None, stretches: Sequence[Stretch], length: int) -> Iterator[str]:
    watched = sum(each.seconds for each in stretches)
    if not watched:
        yield f"There are no readings of {pool or 'a pool'} in this period. {_HOW_TO_WATCH}"
    elif watched < _WATCHED_ENOUGH * length:
        yield f"Nobody watched {pool} for {duration(length - watched)}. Its means and peaks are of the other time."
    if unknown := sum(seconds for reading, seconds in stretches if reading.wanted_cores is None):
        yield (
            f"For {duration(unknown)}, {pool} did not tell how many cores its idle jobs wanted. "
            "`jobledger doctor collector` says why."
        )

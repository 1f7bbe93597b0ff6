"""This module defines each kind of report: what it asks of the store, and what it computes from the sums."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from jobledger_consumers.ledger.figures import HOST_FIGURES, ratio
from jobledger_consumers.reports.queues import Queues, wait_so_far
from jobledger_consumers.reports.report import Column, Unit
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.queries import IS_IN_QUEUE, Bucket, Condition, Exists, In, LessThan, time_in_key
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.terms import RunEnding, State, Waste

_FAST_SECONDS = 300
_RUNS_THAT_MUST_FIT = 0.95
_NODE_FAILURES = (RunEnding.LOST, RunEnding.NOT_STARTED)

# The sums and peaks of one row, or of all. A name such as `owner=alice` counts one value of a field.
Sums = Mapping[str, float]
# A row's figures before they are rounded. None is unknown.
RawRow = Mapping[str, float | None]


class ReportKind(NamedTuple):
    """The definition of one kind of report: its columns, its queries and its order."""

    title: str
    figures: list[Column]
    charted: list[str]
    # Its buckets have the selection's key, then one member for each of `extra_keys`.
    query: Callable[[Selection], Iterator[Bucket]]
    # Computes the figures that are more than sums.
    derive: Callable[[Sums], RawRow] = lambda _sums: {}
    # Rows go by this, the greatest first. It need not be a column.
    ranked_by: str = "core_seconds"
    extra_keys: tuple[str, ...] = ()
    # Figures that have no total, because one job can be in several rows.
    without_total: tuple[str, ...] = ()
    # For a warning: each reason for which it leaves runs out, with the conditions that find them.
    left_out: Sequence[tuple[str, Sequence[Condition]]] = ()
    # The kind of record that it adds up.
    reads: str = "runs"


REPORT_KINDS: dict[str, ReportKind] = {}

_CORE = Column("core_seconds", "core hours", Unit.HOURS)
_CPU = Column("cpu_seconds", "CPU hours", Unit.HOURS)
_WALL = Column("wall_seconds", "wall hours", Unit.HOURS)
_GPU = Column("gpu_seconds", "GPU hours", Unit.HOURS)
_HS23 = Column("hs23_seconds", "HS23 hours", Unit.HOURS)
_RUNS = Column("run_count", "runs", Unit.COUNT)
_JOBS = Column("job_count", "jobs", Unit.COUNT)
_WASTED = Column("wasted_core_seconds", "wasted core hours", Unit.HOURS)
_CAUSES = [Column(f"{cause}_core_seconds", str(cause), Unit.HOURS) for cause in Waste]

_USAGE_SUMS = (*HOST_FIGURES, "cpu_seconds", "wall_seconds", "run_count", "first")
REPORT_KINDS["usage"] = ReportKind(
    "Usage",
    [_JOBS, _RUNS, _CORE, _CPU, _WALL, _GPU, _HS23, Column("cost", "cost", Unit.MONEY)],
    charted=["core_seconds"],
    query=lambda selection: selection.prorated_totals(_USAGE_SUMS),
    derive=lambda sums: {"job_count": sums.get("first", 0)},
)


def _waste(selection: Selection) -> Iterator[Bucket]:
    """A run with a cause of waste has wasted its core time, except what a checkpoint saved."""
    for bucket in selection.prorated_totals(["core_seconds", "saved_core_seconds"], also_by=["waste"]):
        sums = {"core_seconds": bucket.sums["core_seconds"]}
        if cause := bucket.key[-1]:
            wasted = bucket.sums["core_seconds"] - bucket.sums.get("saved_core_seconds", 0.0)
            sums |= {"wasted_core_seconds": wasted, f"{cause}_core_seconds": wasted}
        yield bucket._replace(key=bucket.key[:-1], sums=sums)


def _waste_row(sums: Sums) -> RawRow:
    wasted = {column.name: sums.get(column.name, 0.0) for column in (_WASTED, *_CAUSES)}
    return wasted | {"wasted_fraction": ratio(wasted["wasted_core_seconds"], sums.get("core_seconds"))}


REPORT_KINDS["waste"] = ReportKind(
    "Waste",
    [_CORE, _WASTED, Column("wasted_fraction", "share wasted", Unit.SHARE), *_CAUSES],
    charted=[cause.name for cause in _CAUSES],
    query=_waste,
    derive=_waste_row,
    ranked_by="wasted_core_seconds",
)


def _efficiency(selection: Selection) -> Iterator[Bucket]:
    for bucket in selection.totals("runs", Exists("cpu_efficiency"), sums=["cpu_seconds", "core_seconds"]):
        yield bucket._replace(sums=bucket.sums | {"run_count": bucket.records})
    request, peak, suggested = "memory_requested_bytes", "memory_peak_bytes", "memory_suggested_bytes"
    measured = Exists("memory_efficiency"), Exists("ended")
    for bucket in selection.totals("runs", *measured, also_by=[suggested], sums=[request, peak], peaks=[peak]):
        requested, used = bucket.sums[request], bucket.sums[peak]
        sums = {"requested": requested, "used": used, "unused": requested - used}
        yield bucket._replace(key=bucket.key[:-1], sums=sums | {f"fits={bucket.key[-1]}": bucket.records})


def _efficiency_row(sums: Sums) -> RawRow:
    runs_by_size = {int(size): runs for size, runs in _counts_by_value(sums, "fits").items()}
    measured = sum(runs_by_size.values())
    sizes = sorted(runs_by_size)
    runs_that_fit = list(accumulate(runs_by_size[size] for size in sizes))
    return {
        "cpu_efficiency": ratio(sums.get("cpu_seconds"), sums.get("core_seconds")),
        "memory_run_count": measured,
        "memory_requested_bytes": ratio(sums.get("requested"), measured),
        "memory_efficiency": ratio(sums.get("used"), sums.get("requested")),
        "memory_suggested_bytes": sizes[bisect_left(runs_that_fit, _RUNS_THAT_MUST_FIT * measured)] if sizes else None,
    }


REPORT_KINDS["efficiency"] = ReportKind(
    "Efficiency",
    [
        *(_RUNS, _CORE, _CPU),
        Column("cpu_efficiency", "CPU efficiency", Unit.SHARE),
        Column("memory_run_count", "runs with a peak", Unit.COUNT),
        Column("memory_requested_bytes", "mean request", Unit.BYTES),
        Column("memory_peak_bytes", "highest peak", Unit.BYTES),
        Column("memory_efficiency", "memory efficiency", Unit.SHARE),
        Column("memory_suggested_bytes", "suggested request", Unit.BYTES),
    ],
    charted=["memory_efficiency"],
    query=_efficiency,
    derive=_efficiency_row,
    ranked_by="unused",
)


def _waits(selection: Selection) -> Iterator[Bucket]:
    wait = "queue_wait_seconds"
    for bucket in selection.totals("runs", Exists(wait), sums=[wait], peaks=[wait], time_field="start_time"):
        sums = bucket.sums | {"job_count": bucket.records}
        yield bucket._replace(sums=sums, peaks={"longest_queue_wait_seconds": bucket.peaks[wait]})
    yield from _still_waiting(selection)


def _still_waiting(selection: Selection) -> Iterator[Bucket]:
    """Finds the idle jobs that have never started. Each is in the step in which it was last known to wait."""
    start, end = selection.edges[0], selection.edges[-1]
    # Such a job has no host yet.
    if any(getattr(each, "field", None) == "host" for each in selection.where):
        return
    by = [name for name in selection.by if name != "host"]
    queues = Queues(selection.store, selection.open_runs.present.time)
    waiting = IS_IN_QUEUE, In("state", (State.IDLE.value,)), LessThan("run_count", 1), LessThan("submit_time", end)
    facts = ("submit_time", "hold_count", "held_seconds")
    of_any_time = selection._replace(by=by, edges=(0, END_OF_TIME))
    own = [] if "scheduler" in by else ["scheduler"]
    for bucket in of_any_time.totals("jobs", *waiting, also_by=[*own, *facts]):
        values: dict[str, Any] = dict(zip([*by, *own, *facts], bucket.key, strict=True))
        if (until := min(queues.seen_until(values["scheduler"]), end - 1)) >= start:
            waited = wait_so_far(
                time_in_key(values["submit_time"]), values["hold_count"], values["held_seconds"], until
            )
            peaks = {} if waited is None else {"longest_waiting_seconds": waited}
            key, step = tuple(map(values.get, selection.by)), bisect_right(selection.edges, until) - 1
            yield Bucket(key, step, bucket.records, {"waiting_job_count": bucket.records}, peaks)


REPORT_KINDS["waits"] = ReportKind(
    "Waiting in the queue",
    [
        _JOBS,
        Column("mean_queue_wait_seconds", "mean wait", Unit.DURATION),
        Column("longest_queue_wait_seconds", "longest wait", Unit.DURATION),
        Column("waiting_job_count", "still waiting", Unit.COUNT),
        Column("longest_waiting_seconds", "longest so far", Unit.DURATION),
    ],
    charted=["mean_queue_wait_seconds"],
    query=_waits,
    derive=lambda sums: {"mean_queue_wait_seconds": ratio(sums.get("queue_wait_seconds"), sums["job_count"])},
    ranked_by="mean_queue_wait_seconds",
    left_out=[("whose job's wait is unknown", [In("first", (True,)), Exists("queue_wait_seconds", is_present=False)])],
)


def _failures(selection: Selection) -> Iterator[Bucket]:
    failed = Exists("failure_class")
    for bucket in selection.totals("jobs", failed, also_by=["failure_class"], sums=["wasted_core_seconds"]):
        yield bucket._replace(sums=bucket.sums | {"job_count": bucket.records, "affected": bucket.records})
    for bucket in selection.totals("jobs", Exists("hold_classes"), also_by=["hold_classes"]):
        yield bucket._replace(sums={"held_job_count": bucket.records, "affected": bucket.records})


REPORT_KINDS["failures"] = ReportKind(
    "Failures and holds",
    [_JOBS._replace(heading="jobs that ended so"), _WASTED, Column("held_job_count", "jobs held so", Unit.COUNT)],
    charted=["job_count"],
    query=_failures,
    ranked_by="affected",
    extra_keys=("failure_class",),
    without_total=("held_job_count",),
    reads="jobs",
)


def _hosts(selection: Selection) -> Iterator[Bucket]:
    def has_failed(waste: object, ended: object) -> bool:
        return waste == Waste.FAILED or ended in _NODE_FAILURES

    on_a_host = Exists("host"), Exists("ended")
    for bucket in selection.totals("runs", *on_a_host, also_by=["waste", "ended"]):
        failed = bucket.records if has_failed(*bucket.key[-2:]) else 0
        yield bucket._replace(key=bucket.key[:-2], sums={"run_count": bucket.records, "failed_run_count": failed})
    fast = Exists("waste"), Exists("wall_seconds"), LessThan("wall_seconds", _FAST_SECONDS)
    for bucket in selection.totals("runs", *on_a_host, *fast, also_by=["owner", "waste", "ended"]):
        if has_failed(*bucket.key[-2:]):
            sums = {"fast_failure_count": bucket.records, f"owner={bucket.key[-3]}": 1.0}
            yield bucket._replace(key=bucket.key[:-3], sums=sums)


REPORT_KINDS["hosts"] = ReportKind(
    "Runs that fail fast",
    [
        _RUNS,
        Column("failed_run_count", "failed", Unit.COUNT),
        Column("fast_failure_count", f"failed in under {_FAST_SECONDS // 60} min", Unit.COUNT),
        Column("fast_failure_fraction", "share of its runs", Unit.SHARE),
        Column("fast_failure_owner_count", "owners hit", Unit.COUNT),
    ],
    charted=["fast_failure_count"],
    query=_hosts,
    derive=lambda sums: {
        "fast_failure_fraction": ratio(sums["fast_failure_count"], sums["run_count"]),
        "fast_failure_owner_count": len(_counts_by_value(sums, "owner")),
    },
    ranked_by="fast_failure_count",
)


def _counts_by_value(sums: Sums, field: str) -> dict[str, float]:
    return {name.partition("=")[2]: count for name, count in sums.items() if name.startswith(f"{field}=")}

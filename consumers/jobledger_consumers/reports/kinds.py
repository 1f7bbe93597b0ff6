"""What each report asks of the store, and what it makes of the answers."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from jobledger_consumers.ledger.figures import share
from jobledger_consumers.reports.report import Column, Unit
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.queries import Bucket, Condition, Exists, In, LessThan
from jobledger_schemas.terms import RunEnding, Waste

_FAST_SECONDS = 300
_RUNS_THAT_MUST_FIT = 0.95
_NODE_FAILURES = (RunEnding.LOST, RunEnding.NOT_STARTED)

# Sums and peaks by name, of one row or of all. A name such as `owner=alice` counts one value of a field.
Added = Mapping[str, float]
Row = dict[str, float | None]


class Kind(NamedTuple):
    title: str
    figures: list[Column]
    charted: list[str]
    # Its steps have the selection's key, then one member for each of `more_keys`.
    gather: Callable[[Selection], Iterator[Bucket]]
    # The figures that are more than sums.
    work_out: Callable[[Added], Row] = lambda _added: {}
    # Rows go by this, the greatest first. It need not be a column.
    ranked_by: str = "core_seconds"
    more_keys: tuple[str, ...] = ()
    # Sums that are 0, not unknown, where nothing adds to them.
    counts: tuple[str, ...] = ()
    # Those in which one job can be in several rows.
    without_total: tuple[str, ...] = ()
    # The runs that it must leave out, and why.
    left_out: tuple[tuple[Condition, ...], str] | None = None


def _usage(selection: Selection) -> Iterator[Bucket]:
    usage = ("core_seconds", "cpu_seconds", "wall_seconds", "gpu_seconds", "hs23_seconds", "cost")
    return selection.shares((*usage, "run_count", "first"))


def _waste(selection: Selection) -> Iterator[Bucket]:
    for step in selection.shares(["core_seconds", "saved_core_seconds"], also_by=["waste"]):
        used, saved = step.sums["core_seconds"], step.sums.get("saved_core_seconds", 0.0)
        names = ("wasted_core_seconds", f"{step.key[-1]}_core_seconds") if step.key[-1] else ()
        yield step._replace(key=step.key[:-1], sums={"core_seconds": used} | dict.fromkeys(names, used - saved))


def _efficiency(selection: Selection) -> Iterator[Bucket]:
    for step in selection.totals("runs", Exists("cpu_efficiency"), sums=["cpu_seconds", "core_seconds"]):
        yield step._replace(sums=step.sums | {"run_count": step.records})
    memory = ["memory_requested_bytes", "memory_peak_bytes"]
    measured = Exists("memory_efficiency"), Exists("ended")
    for step in selection.totals("runs", *measured, also_by=["memory_suggested_bytes"], sums=memory, peaks=memory[1:]):
        requested, used = (step.sums[name] for name in memory)
        sums = {"requested": requested, "used": used, "unused": requested - used, f"fits={step.key[-1]}": step.records}
        yield step._replace(key=step.key[:-1], sums=sums)


def _efficiency_row(added: Added) -> Row:
    fits = sorted((int(request), runs) for request, runs in _counted(added, "fits").items())
    measured = sum(runs for _, runs in fits)
    enough = (
        size
        for (size, _), runs in zip(fits, accumulate(runs for _, runs in fits), strict=True)
        if runs >= _RUNS_THAT_MUST_FIT * measured
    )
    return {
        "cpu_efficiency": share(added.get("cpu_seconds"), added.get("core_seconds")),
        "memory_run_count": measured,
        "memory_requested_bytes": share(added.get("requested"), measured),
        "memory_efficiency": share(added.get("used"), added.get("requested")),
        "memory_suggested_bytes": next(enough, None),
    }


def _waits(selection: Selection) -> Iterator[Bucket]:
    wait = "queue_wait_seconds"
    for step in selection.totals("runs", Exists(wait), sums=[wait], peaks=[wait], time_field="start_time"):
        sums = step.sums | {"job_count": step.records}
        yield step._replace(sums=sums, peaks={"longest_queue_wait_seconds": step.peaks[wait]})


def _failures(selection: Selection) -> Iterator[Bucket]:
    for step in selection.totals(
        "jobs", Exists("failure_class"), also_by=["failure_class"], sums=["wasted_core_seconds"]
    ):
        yield step._replace(sums=step.sums | {"job_count": step.records, "troubled": step.records})
    for step in selection.totals("jobs", Exists("hold_classes"), also_by=["hold_classes"]):
        yield step._replace(sums={"held_job_count": step.records, "troubled": step.records})


def _hosts(selection: Selection) -> Iterator[Bucket]:
    def has_failed(waste: object, ended: object) -> bool:
        return waste == Waste.FAILED or ended in _NODE_FAILURES

    on_a_host = Exists("host"), Exists("ended")
    for step in selection.totals("runs", *on_a_host, also_by=["waste", "ended"]):
        failed = step.records if has_failed(*step.key[-2:]) else 0
        yield step._replace(key=step.key[:-2], sums={"run_count": step.records, "failed_run_count": failed})
    fast = Exists("waste"), Exists("wall_seconds"), LessThan("wall_seconds", _FAST_SECONDS)
    for step in selection.totals("runs", *on_a_host, *fast, also_by=["owner", "waste", "ended"]):
        if has_failed(*step.key[-2:]):
            yield step._replace(
                key=step.key[:-3], sums={"fast_failure_count": step.records, f"owner={step.key[-3]}": 1}
            )


def _counted(added: Added, field: str) -> dict[str, float]:
    return {name.partition("=")[2]: count for name, count in added.items() if name.startswith(f"{field}=")}


_CORE = Column("core_seconds", "core hours", Unit.HOURS)
_CPU = Column("cpu_seconds", "CPU hours", Unit.HOURS)
_RUNS = Column("run_count", "runs", Unit.COUNT)
_JOBS = Column("job_count", "jobs", Unit.COUNT)
_WASTED = Column("wasted_core_seconds", "wasted core hours", Unit.HOURS)
_CAUSES = [Column(f"{cause}_core_seconds", str(cause), Unit.HOURS) for cause in Waste]

KINDS = {
    "usage": Kind(
        "Usage",
        [
            *(_JOBS, _RUNS, _CORE, _CPU),
            Column("wall_seconds", "wall hours", Unit.HOURS),
            Column("gpu_seconds", "GPU hours", Unit.HOURS),
            Column("hs23_seconds", "HS23 hours", Unit.HOURS),
            Column("cost", "cost", Unit.MONEY),
        ],
        ["core_seconds"],
        _usage,
        lambda added: {"job_count": added.get("first", 0)},
        counts=("run_count",),
    ),
    "waste": Kind(
        "Waste",
        [_CORE, _WASTED, Column("wasted_fraction", "share wasted", Unit.SHARE), *_CAUSES],
        [cause.name for cause in _CAUSES],
        _waste,
        lambda added: {"wasted_fraction": share(added.get("wasted_core_seconds", 0), added.get("core_seconds"))},
        ranked_by="wasted_core_seconds",
        counts=tuple(column.name for column in (_WASTED, *_CAUSES)),
    ),
    "efficiency": Kind(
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
        ["memory_efficiency"],
        _efficiency,
        _efficiency_row,
        ranked_by="unused",
        counts=("run_count",),
    ),
    "waits": Kind(
        "Waiting in the queue",
        [
            _JOBS,
            Column("mean_queue_wait_seconds", "mean wait", Unit.DURATION),
            Column("longest_queue_wait_seconds", "longest wait", Unit.DURATION),
        ],
        ["mean_queue_wait_seconds"],
        _waits,
        lambda added: {"mean_queue_wait_seconds": share(added.get("queue_wait_seconds"), added.get("job_count"))},
        ranked_by="mean_queue_wait_seconds",
        counts=("job_count",),
        left_out=(
            (In("first", (True,)), Exists("queue_wait_seconds", is_present=False)),
            "whose job's wait is unknown",
        ),
    ),
    "failures": Kind(
        "Failures and holds",
        [
            Column("job_count", "jobs that ended so", Unit.COUNT),
            _WASTED,
            Column("held_job_count", "jobs held so", Unit.COUNT),
        ],
        ["job_count"],
        _failures,
        ranked_by="troubled",
        more_keys=("failure_class",),
        counts=("job_count", "held_job_count"),
        without_total=("held_job_count",),
    ),
    "hosts": Kind(
        "Runs that fail fast",
        [
            _RUNS,
            Column("failed_run_count", "failed", Unit.COUNT),
            Column("fast_failure_count", f"failed in under {_FAST_SECONDS // 60} min", Unit.COUNT),
            Column("fast_failure_fraction", "share of its runs", Unit.SHARE),
            Column("fast_failure_owner_count", "owners hit", Unit.COUNT),
        ],
        ["fast_failure_count"],
        _hosts,
        lambda added: {
            "fast_failure_fraction": share(added.get("fast_failure_count", 0), added.get("run_count")),
            "fast_failure_owner_count": len(_counted(added, "owner")),
        },
        ranked_by="fast_failure_count",
        counts=("run_count", "failed_run_count", "fast_failure_count"),
    ),
}

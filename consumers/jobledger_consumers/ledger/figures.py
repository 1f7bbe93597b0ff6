"""What follows from a run's usage: efficiency, waste, benchmark time and cost. docs/figures.md defines each."""

from collections.abc import Sequence
from math import fsum
from typing import Any

from jobledger_consumers.ledger.policy import Policy, Price
from jobledger_schemas.events import Run
from jobledger_schemas.records import Rates, RunRecord, WasteRecord
from jobledger_schemas.terms import Flag, Outcome, RunEnding, Waste

_GIB = 1024**3
_SMALLEST_REQUEST = 32 * 1024**2
_HEADROOM = 1.2
_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)
_WASTE_OF_LAST_RUN = {Outcome.FAILED: Waste.FAILED, Outcome.KILLED: Waste.FAILED, Outcome.LOST: Waste.EVICTED}


def waste_of(run: Run, outcome: Outcome | None, *, is_last: bool) -> Waste | None:
    if run.ended is None or (is_last and outcome is Outcome.SUCCEEDED):
        return None
    if run.ended is RunEnding.REMOVED:
        return Waste.REMOVED
    if run.ended is RunEnding.KILLED or run.ended is RunEnding.SIGNALLED or (run.ended in _BY_ITSELF and run.exit_code):
        return Waste.FAILED
    if run.ended is RunEnding.EXITED or (is_last and run.ended is RunEnding.UNKNOWN):
        # Nothing was wrong with the run itself, so its job's fate decides.
        if outcome is Outcome.REMOVED:
            return Waste.REMOVED
        return _WASTE_OF_LAST_RUN.get(outcome) if is_last and outcome else None
    return Waste.EVICTED


def charged_figures(
    run: Run, memory_bytes: int | None, waste: Waste | None, policy: Policy, flags: set[str]
) -> dict[str, Any]:
    """The fields of a chargeable run's record. It adds to `flags`."""
    score = policy.score(run.start_time, run.hosts, run.machine)
    if score is None and policy.has_scores:
        flags.add(Flag.SCORE_MISSING.value)
    price = policy.price(run.start_time)
    if price is None and policy.has_prices:
        flags.add(Flag.COST_INCOMPLETE.value)
    per_wall_second = {
        "wall_seconds": 1.0,
        "core_seconds": run.cores,
        "gpu_seconds": run.gpus,
        "hs23_seconds": _product(run.cores, score),
        "cost": _hourly_cost(price, run, memory_bytes, flags) / 3600 if price else None,
    }
    figures = {name: _product(rate, run.wall_seconds) for name, rate in per_wall_second.items()}
    span = (run.end_time or run.start_time) - run.start_time
    if run.ended is None:
        rates = {name: _product(rate, 1.0) for name, rate in per_wall_second.items()}
    else:
        rates = {name: share(figure, span) for name, figure in (figures | {"cpu_seconds": run.cpu_seconds}).items()}
    del figures["wall_seconds"]
    return figures | {
        "rates": Rates(**rates),
        "hs23_score": score,
        "waste": waste,
        "wasted_core_seconds": figures["core_seconds"] if waste else None if run.ended is None else 0.0,
        "cpu_efficiency": share(run.cpu_seconds, figures["core_seconds"]),
        "memory_efficiency": share(run.memory_peak_bytes or None, memory_bytes),
        "memory_suggested_bytes": suggested_request(run.memory_peak_bytes) if run.memory_peak_bytes else None,
    }


def free_figures(policy: Policy) -> dict[str, Any]:
    """The same for a job that only stands for others."""
    return {
        "core_seconds": 0.0,
        "gpu_seconds": 0.0,
        "wasted_core_seconds": 0.0,
        "hs23_seconds": 0.0 if policy.has_scores else None,
        "cost": 0.0 if policy.has_prices else None,
    }


def cpu_efficiency(runs: Sequence[RunRecord]) -> float | None:
    measured = [run for run in runs if run.cpu_efficiency is not None]
    return share(fsum(run.cpu_seconds or 0 for run in measured), fsum(run.core_seconds or 0 for run in measured))


def waste_by_cause(runs: Sequence[RunRecord]) -> WasteRecord:
    wasted = [run for run in runs if run.waste]
    causes = {run.waste for run in wasted}
    return WasteRecord(
        **{
            f"{cause}_core_seconds": fsum(run.core_seconds or 0 for run in wasted if run.waste is cause)
            for cause in causes
        }
    )


def suggested_request(peak_bytes: int) -> int:
    """Room to spare, rounded up to 32, 48, 64, 96 MiB and so on: few values, which a report can count exactly."""
    request = _SMALLEST_REQUEST
    while request * 1.5 < peak_bytes * _HEADROOM:
        request *= 2
    return min(request if request >= peak_bytes * _HEADROOM else request * 3 // 2, 2**62)


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole and whole > 1e-6 else None


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first * second)


def _hourly_cost(price: Price, run: Run, requested_bytes: int | None, flags: set[str]) -> float:
    gibibytes = share(run.memory_allocated_bytes or requested_bytes, _GIB)
    parts = ((run.cores, price.core_hour), (run.gpus, price.gpu_hour), (gibibytes, price.memory_gib_hour))
    if any(amount is None and each for amount, each in parts):
        flags.add(Flag.COST_INCOMPLETE.value)
    return fsum((amount or 0) * each for amount, each in parts)

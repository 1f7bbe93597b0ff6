"""What follows from a run's usage: efficiency, waste, benchmark time and cost. docs/figures.md defines each."""

from collections.abc import Sequence
from math import fsum

from msgspec import Struct

from jobledger_consumers.ledger.policy import Policy, Price
from jobledger_consumers.ledger.shares import holdings_of
from jobledger_schemas.events import Run
from jobledger_schemas.records import Rates, RunRecord, WasteRecord
from jobledger_schemas.terms import Flag, Outcome, RunEnding, Waste

NO_RATES = Rates()
_NO_WASTE = WasteRecord()
_GIB = 1024**3
_SMALLEST_REQUEST = 32 * 1024**2
_HEADROOM = 1.2
_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)
_WASTE_OF_LAST_RUN = {Outcome.FAILED: Waste.FAILED, Outcome.KILLED: Waste.FAILED, Outcome.LOST: Waste.EVICTED}


class RunFigures(Struct):
    """Fields of a run's record."""

    core_seconds: float | None
    gpu_seconds: float | None
    wasted_core_seconds: float | None
    hs23_seconds: float | None
    cost: float | None
    rates: Rates = NO_RATES
    hs23_score: float | None = None
    waste: Waste | None = None
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None
    memory_suggested_bytes: int | None = None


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
) -> RunFigures:
    """Of a chargeable run. It adds to `flags`."""
    score = price = None
    if policy.has_scores and (score := policy.score(run.start_time, run.hosts, run.machine)) is None:
        flags.add(Flag.SCORE_MISSING.value)
    if policy.has_prices and (price := policy.price(run.start_time)) is None:
        flags.add(Flag.COST_INCOMPLETE.value)
    wall, cpu, peak = run.wall_seconds, run.cpu_seconds, run.memory_peak_bytes
    hs23_rate = _product(run.cores, score)
    cost_rate = _hourly_cost(price, run, memory_bytes, flags) / 3600 if price else None
    held = holdings_of(run, memory_bytes)
    core = _total([_product(each.cores, each.seconds(wall)) for each in held])
    gpu = _total([_product(each.gpus, each.seconds(wall)) for each in held])
    hs23, cost = _product(hs23_rate, wall), _product(cost_rate, wall)
    if run.ended is None:
        rates = _rates((1.0, None, run.cores, run.gpus, hs23_rate, cost_rate), 1)
    else:
        rates = _rates((wall, cpu, core, gpu, hs23, cost), (run.end_time or run.start_time) - run.start_time)
    return RunFigures(
        core_seconds=core,
        gpu_seconds=gpu,
        wasted_core_seconds=core if waste else None if run.ended is None else 0.0,
        hs23_seconds=hs23,
        cost=cost,
        rates=rates,
        hs23_score=score,
        waste=waste,
        cpu_efficiency=share(cpu, core),
        memory_efficiency=share(peak or None, memory_bytes),
        memory_suggested_bytes=suggested_request(peak) if peak else None,
    )


def free_figures(policy: Policy) -> RunFigures:
    """Of a job that only stands for others."""
    return RunFigures(0.0, 0.0, 0.0, 0.0 if policy.has_scores else None, 0.0 if policy.has_prices else None)


def cpu_efficiency(runs: Sequence[RunRecord]) -> float | None:
    if len(runs) == 1:
        return runs[0].cpu_efficiency
    measured = [run for run in runs if run.cpu_efficiency is not None]
    return share(fsum(run.cpu_seconds or 0 for run in measured), fsum(run.core_seconds or 0 for run in measured))


def waste_by_cause(runs: Sequence[RunRecord]) -> WasteRecord:
    wasted: dict[str, list[float]] = {}
    for run in runs:
        if run.waste:
            wasted.setdefault(f"{run.waste}_core_seconds", []).append(run.core_seconds or 0)
    return WasteRecord(**{name: fsum(amounts) for name, amounts in wasted.items()}) if wasted else _NO_WASTE


def suggested_request(peak_bytes: int) -> int:
    """Room to spare, rounded up to 32, 48, 64, 96 MiB and so on: few values, which a report can count exactly."""
    request = _SMALLEST_REQUEST
    while request * 1.5 < peak_bytes * _HEADROOM:
        request *= 2
    return min(request if request >= peak_bytes * _HEADROOM else request * 3 // 2, 2**62)


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole and whole > 1e-6 else None


def _rates(figures: tuple[float | None, ...], seconds: int) -> Rates:
    if seconds <= 0:
        return NO_RATES
    wall, cpu, core, gpu, hs23, cost = [None if figure is None else figure / seconds for figure in figures]
    return Rates(wall_seconds=wall, cpu_seconds=cpu, core_seconds=core, gpu_seconds=gpu, hs23_seconds=hs23, cost=cost)


def _total(parts: list[float | None]) -> float | None:
    return None if None in parts else fsum(part or 0 for part in parts)


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first * second)


def _hourly_cost(price: Price, run: Run, requested_bytes: int | None, flags: set[str]) -> float:
    gibibytes = share(run.memory_allocated_bytes or requested_bytes, _GIB)
    parts = ((run.cores, price.core_hour), (run.gpus, price.gpu_hour), (gibibytes, price.memory_gib_hour))
    if any(amount is None and each for amount, each in parts):
        flags.add(Flag.COST_INCOMPLETE.value)
    return fsum((amount or 0) * each for amount, each in parts)

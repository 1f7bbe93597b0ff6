"""What follows from a run's usage: efficiency, waste, benchmark time and cost."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from math import fsum, inf
from typing import NamedTuple

from msgspec import Struct

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.policy import Policy, Price
from jobledger_consumers.ledger.shares import Holding, holdings_of
from jobledger_schemas.events import Run
from jobledger_schemas.records import Rates, RunRecord, ShareRecord, WasteRecord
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
    saved_core_seconds: float | None = None
    shares: tuple[ShareRecord, ...] = ()
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None
    memory_suggested_bytes: int | None = None


class _Usage(NamedTuple):
    """The figures that follow from holding hardware: for a time, or for each second."""

    core_seconds: float | None
    gpu_seconds: float | None
    hs23_seconds: float | None
    cost: float | None

    def times(self, seconds: float | None) -> "_Usage":
        return _Usage(*(_product(figure, seconds) for figure in self))

    @staticmethod
    def total(parts: list["_Usage"]) -> "_Usage":
        return parts[0] if len(parts) == 1 else _Usage(*map(_total, zip(*parts, strict=True)))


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
    price = policy.price(run.start_time)
    holdings = holdings_of(run, run.memory_allocated_bytes or memory_bytes)
    scores = [policy.score(run.start_time, each.host, run.machine) for each in holdings]
    if policy.has_scores and None in scores:
        flags.add(Flag.SCORE_MISSING.value)
    if policy.has_prices and (price is None or any(_lacks_a_priced_amount(price, each) for each in holdings)):
        flags.add(Flag.COST_INCOMPLETE.value)
    per_second = [_per_second(each, score, price) for each, score in zip(holdings, scores, strict=True)]
    wall, cpu, peak = run.wall_seconds, run.cpu_seconds, run.memory_peak_bytes
    parts = [rates.times(each.seconds(wall)) for each, rates in zip(holdings, per_second, strict=True)]
    usage, whole_per_second = _Usage.total(parts), _Usage.total(per_second)
    saved = _saved_core_seconds(run, usage.core_seconds) if waste is Waste.EVICTED else None
    wasted = usage.core_seconds and usage.core_seconds - (saved or 0)
    if run.ended is None:
        rates = _rates((1.0, None, *whole_per_second, None), 1)
    else:
        rates = _rates((wall, cpu, *usage, saved), (run.end_time or run.start_time) - run.start_time)
    is_divided = len(holdings) > 1 or holdings[0].released_after is not None
    return RunFigures(
        core_seconds=usage.core_seconds,
        gpu_seconds=usage.gpu_seconds,
        wasted_core_seconds=wasted if waste else None if run.ended is None else 0.0,
        hs23_seconds=usage.hs23_seconds,
        cost=usage.cost,
        rates=rates,
        hs23_score=scores[0] if len(set(scores)) == 1 else share(whole_per_second.hs23_seconds, run.cores),
        waste=waste,
        saved_core_seconds=saved,
        shares=tuple(map(partial(_share_record, run), holdings, parts, per_second)) if is_divided else (),
        cpu_efficiency=share(cpu, usage.core_seconds),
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
            wasted.setdefault(f"{run.waste}_core_seconds", []).append(run.wasted_core_seconds or 0)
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
    """The figures are in the order of its fields."""
    if seconds <= 0:
        return NO_RATES
    per_second = (None if figure is None else figure / seconds for figure in figures)
    return Rates(**dict(zip(Rates.__struct_fields__, per_second, strict=True)))


def _total(parts: Sequence[float | None]) -> float | None:
    return None if None in parts else fsum(part or 0 for part in parts)


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first * second)


def _per_second(holding: Holding, score: float | None, price: Price | None) -> _Usage:
    cost = fsum((amount or 0) * each for amount, each in _priced_amounts(price, holding)) / 3600 if price else None
    return _Usage(holding.cores, holding.gpus, _product(holding.cores, score), cost)


def _priced_amounts(price: Price, holding: Holding) -> tuple[tuple[float | None, float], ...]:
    gibibytes = share(holding.memory_bytes, _GIB)
    return (holding.cores, price.core_hour), (holding.gpus, price.gpu_hour), (gibibytes, price.memory_gib_hour)


def _lacks_a_priced_amount(price: Price, holding: Holding) -> bool:
    return any(amount is None and each for amount, each in _priced_amounts(price, holding))


def _saved_core_seconds(run: Run, core_seconds: float | None) -> float | None:
    """The work up to a checkpoint is not done again."""
    if not (core_seconds and run.wall_seconds and (saved := run.saved_seconds or 0) > 0):
        return None
    return core_seconds * min(saved, run.wall_seconds) / run.wall_seconds


def _share_record(run: Run, holding: Holding, part: _Usage, per_second: _Usage) -> ShareRecord:
    released, rates = holding.released_after, per_second._asdict() if run.ended is None else {}
    is_early = (
        released is not None and released < (run.wall_seconds or inf) and possible_time(run.start_time + released)
    )
    return ShareRecord(
        host=holding.host,
        cores=holding.cores,
        gpus=holding.gpus,
        release_time=datetime.fromtimestamp(run.start_time + round(released or 0), UTC) if is_early else None,
        rates={name: rate for name, rate in rates.items() if rate is not None},
        **part._asdict(),
    )

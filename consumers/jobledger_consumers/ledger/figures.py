"""Works out what follows from usage: core time, benchmark time, cost, waste and efficiency.

Each figure is worked out for each host of a run, and added up for the run. A job's is the sum over its runs.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import fsum, inf
from typing import NamedTuple

from msgspec import Struct

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.policy import Policy, Price
from jobledger_consumers.ledger.shares import HostAllocation, holdings_of
from jobledger_schemas.events import Run
from jobledger_schemas.records import Rates, RunRecord, ShareRecord, WasteRecord
from jobledger_schemas.terms import Flag, Outcome, RunEnding, Waste

NO_RATES = Rates()
_GIB = 1024**3
_MIN_SUGGESTED_BYTES = 32 * 1024**2
_HEADROOM = 1.2
_WASTE_OF_LAST_RUN: dict[Outcome | None, Waste] = {
    Outcome.FAILED: Waste.FAILED,
    Outcome.KILLED: Waste.FAILED,
    Outcome.LOST: Waste.EVICTED,
}


class RunFigures(Struct, kw_only=True):
    """The fields of a `RunRecord` that are worked out here. The defaults are those of a run that is not charged."""

    core_seconds: float | None = 0.0
    gpu_seconds: float | None = 0.0
    wasted_core_seconds: float | None = 0.0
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
    """The figures that follow from holding hardware, for a time or for each second."""

    core_seconds: float | None
    gpu_seconds: float | None
    hs23_seconds: float | None
    cost: float | None


class _HostCharge(NamedTuple):
    """What a run is charged for what it held on one host."""

    allocation: HostAllocation
    score: float | None
    per_second: _Usage
    usage: _Usage


def uncharged_figures(policy: Policy) -> RunFigures:
    """The figures of a run whose job only stands for others, as a DAGMan job does."""
    return RunFigures(hs23_seconds=0.0 if policy.has_scores else None, cost=0.0 if policy.has_prices else None)


def charged_figures(
    run: Run, requested_bytes: int | None, waste: Waste | None, policy: Policy, flags: set[str]
) -> RunFigures:
    """The figures of a chargeable run. Adds a flag to `flags` for each that cannot be worked out in full."""
    price = policy.price(run.start_time)
    allocations = holdings_of(run, run.memory_allocated_bytes or requested_bytes)
    hosts = [_charge_for_host(run, allocation, price, policy) for allocation in allocations]
    flags |= _usage_flags(run) | _policy_flags(hosts, price, policy)
    usage = _added_up([host.usage for host in hosts])
    per_second = _added_up([host.per_second for host in hosts])
    saved = _saved_core_seconds(run, usage.core_seconds) if waste is Waste.EVICTED else None
    peak = run.memory_peak_bytes or None
    return RunFigures(
        **usage._asdict(),
        waste=waste,
        wasted_core_seconds=_wasted_core_seconds(run, waste, usage.core_seconds, saved),
        saved_core_seconds=saved,
        rates=_rates(run, usage, per_second, saved),
        hs23_score=_mean_score(run, hosts, per_second),
        shares=_share_records(run, hosts),
        cpu_efficiency=share(run.cpu_seconds, usage.core_seconds),
        memory_efficiency=share(peak, requested_bytes),
        memory_suggested_bytes=suggested_request(peak) if peak else None,
    )


def _charge_for_host(run: Run, allocation: HostAllocation, price: Price | None, policy: Policy) -> _HostCharge:
    score = policy.score(run.start_time, allocation.host, run.machine)
    cost = None
    if price:
        cost = fsum((amount or 0) * hourly for amount, hourly in _priced_amounts(allocation, price)) / 3600
    per_second = _Usage(allocation.cores, allocation.gpus, _product(allocation.cores, score), cost)
    seconds = allocation.seconds(run.wall_seconds)
    return _HostCharge(allocation, score, per_second, _Usage(*(_product(rate, seconds) for rate in per_second)))


def _priced_amounts(allocation: HostAllocation, price: Price) -> tuple[tuple[float | None, float], ...]:
    """Pairs of an amount and its price for an hour."""
    gibibytes = share(allocation.memory_bytes, _GIB)
    return (allocation.cores, price.core_hour), (allocation.gpus, price.gpu_hour), (gibibytes, price.memory_gib_hour)


def _usage_flags(run: Run) -> set[str]:
    flags = set()
    if run.cores is None:
        flags.add(Flag.CORES_MISSING.value)
    if run.ended is not None and run.wall_seconds is None:
        flags.add(Flag.WALL_MISSING.value)
    if run.ended is not None and run.cpu_seconds is None:
        flags.add(Flag.CPU_MISSING.value)
    return flags


def _policy_flags(hosts: list[_HostCharge], price: Price | None, policy: Policy) -> set[str]:
    flags = set()
    if policy.has_scores and any(host.score is None for host in hosts):
        flags.add(Flag.SCORE_MISSING.value)
    if policy.has_prices and (price is None or any(_lacks_a_priced_amount(host.allocation, price) for host in hosts)):
        flags.add(Flag.COST_INCOMPLETE.value)
    return flags


def _lacks_a_priced_amount(allocation: HostAllocation, price: Price) -> bool:
    return any(amount is None and hourly for amount, hourly in _priced_amounts(allocation, price))


def _mean_score(run: Run, hosts: list[_HostCharge], per_second: _Usage) -> float | None:
    if len({host.score for host in hosts}) == 1:
        return hosts[0].score
    return share(per_second.hs23_seconds, run.cores)


def _rates(run: Run, usage: _Usage, per_second: _Usage, saved_core_seconds: float | None) -> Rates:
    """The run's figures for each second from its start to its end, or for each second that it goes on."""
    if run.ended is None:
        return Rates(wall_seconds=1.0, **per_second._asdict())
    span = (run.end_time or run.start_time) - run.start_time
    if span <= 0:
        return NO_RATES
    return Rates(
        wall_seconds=share(run.wall_seconds, span),
        cpu_seconds=share(run.cpu_seconds, span),
        saved_core_seconds=share(saved_core_seconds, span),
        **{name: share(figure, span) for name, figure in usage._asdict().items()},
    )


def _share_records(run: Run, hosts: list[_HostCharge]) -> tuple[ShareRecord, ...]:
    """A record for each host; or none, if one host gave everything until the end."""
    if len(hosts) == 1 and hosts[0].allocation.released_after is None:
        return ()
    return tuple(_share_record(run, host) for host in hosts)


def _share_record(run: Run, host: _HostCharge) -> ShareRecord:
    rates = host.per_second._asdict() if run.ended is None else {}
    return ShareRecord(
        host=host.allocation.host,
        cores=host.allocation.cores,
        gpus=host.allocation.gpus,
        release_time=_early_release_time(run, host.allocation.released_after),
        rates={name: rate for name, rate in rates.items() if rate is not None},
        **host.usage._asdict(),
    )


def _early_release_time(run: Run, seconds: float | None) -> datetime | None:
    if seconds is not None and seconds < (run.wall_seconds or inf) and possible_time(run.start_time + seconds):
        return datetime.fromtimestamp(run.start_time + round(seconds), UTC)
    return None


def waste_of(run: Run, outcome: Outcome | None, *, is_last: bool) -> Waste | None:
    """Why the run was wasted, or None if it was not. `outcome` is its job's. The first rule that fits decides."""
    if run.ended is None or (is_last and outcome is Outcome.SUCCEEDED):
        return None
    if run.ended is RunEnding.REMOVED:
        return Waste.REMOVED
    if _has_failed(run):
        return Waste.FAILED
    if run.ended is RunEnding.EXITED or (is_last and run.ended is RunEnding.UNKNOWN):
        # Nothing was wrong with the run itself, so its job's outcome decides.
        if outcome is Outcome.REMOVED:
            return Waste.REMOVED
        return _WASTE_OF_LAST_RUN.get(outcome) if is_last else None
    return Waste.EVICTED


def _has_failed(run: Run) -> bool:
    if run.ended is RunEnding.EXITED:
        return bool(run.exit_code)
    return run.ended in (RunEnding.SIGNALLED, RunEnding.KILLED)


def _saved_core_seconds(run: Run, core_seconds: float | None) -> float | None:
    """The work up to the run's last checkpoint, which is not done again."""
    saved = run.saved_seconds or 0
    if core_seconds and run.wall_seconds and saved > 0:
        return core_seconds * min(saved, run.wall_seconds) / run.wall_seconds
    return None


def _wasted_core_seconds(
    run: Run, waste: Waste | None, core_seconds: float | None, saved: float | None
) -> float | None:
    if waste is None:
        return None if run.ended is None else 0.0
    return None if core_seconds is None else core_seconds - (saved or 0)


def waste_by_cause(runs: Sequence[RunRecord]) -> WasteRecord:
    wasted: dict[str, list[float]] = {}
    for run in runs:
        if run.waste:
            wasted.setdefault(f"{run.waste}_core_seconds", []).append(run.wasted_core_seconds or 0)
    return WasteRecord(**{name: fsum(amounts) for name, amounts in wasted.items()})


def job_total(runs: Sequence[RunRecord], name: str) -> float | None:
    """A field's sum over the runs that have it. It is 0 for a job that never ran, but None if no run has the field."""
    known = [figure for run in runs if (figure := getattr(run, name)) is not None]
    return fsum(known) if known or not runs else None


def cpu_efficiency(runs: Sequence[RunRecord]) -> float | None:
    """CPU time over core time, each summed over the runs that have both."""
    measured = [run for run in runs if run.cpu_efficiency is not None]
    return share(job_total(measured, "cpu_seconds"), job_total(measured, "core_seconds"))


def suggested_request(peak_bytes: int) -> int:
    """The peak with room to spare, rounded up to 32, 48, 64, 96 MiB and so on: few values, which reports can count."""
    request = _MIN_SUGGESTED_BYTES
    while request * 1.5 < peak_bytes * _HEADROOM:
        request *= 2
    return min(request if request >= peak_bytes * _HEADROOM else request * 3 // 2, 2**62)


def share(part: float | None, whole: float | None) -> float | None:
    """`part / whole`; or None if either is unknown, or the whole is as good as 0."""
    return part / whole if part is not None and whole and whole > 1e-6 else None


def _added_up(usages: list[_Usage]) -> _Usage:
    """A figure is unknown if it is unknown for any host."""
    return _Usage(*(None if None in figures else fsum(figures) for figures in zip(*usages, strict=True)))


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first * second)

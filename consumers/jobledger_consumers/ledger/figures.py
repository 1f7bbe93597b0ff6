"""Works out what follows from usage: core time, benchmark time, cost, waste and efficiency.

Each figure is worked out for each host of a run, and added up for the run. A job's is the sum over its runs.
Every `policy` here is the version for that run, as `Policy.at` gives it.
"""

from collections.abc import Sequence
from math import fsum, inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobledger_consumers.ledger.limits import possible_datetime
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.policy.prices import UnitPrices
from jobledger_consumers.ledger.shares import HostAllocation, host_allocations
from jobledger_consumers.ledger.tariff import MIXED, PRICED_FIGURES
from jobledger_schemas.events import Run
from jobledger_schemas.records import Rates, RunRecord, ShareRecord, WasteRecord
from jobledger_schemas.terms import Flag, Outcome, RunEnding, Waste

# The figures that follow from holding hardware, and that each host of a run therefore has.
HOST_FIGURES = ("core_seconds", "gpu_seconds", "hs23_seconds", "memory_gib_seconds", "cost")
_JOB_SUMS = (
    "core_seconds",
    "gpu_seconds",
    "hs23_seconds",
    "cost",
    "wall_seconds",
    "cpu_seconds",
    "wasted_core_seconds",
)
_MAX_INTEGER = 2**63 - 1
_GIB = 1024**3
_MIN_SUGGESTED_BYTES = 32 * 1024**2
_HEADROOM = 1.2
_WASTE_OF_EARLIER_RUN: dict[Outcome | None, Waste] = {Outcome.REMOVED: Waste.REMOVED}
_WASTE_OF_LAST_RUN = _WASTE_OF_EARLIER_RUN | {
    Outcome.FAILED: Waste.FAILED,
    Outcome.KILLED: Waste.FAILED,
    Outcome.LOST: Waste.EVICTED,
}

# Each of HOST_FIGURES by name. None is unknown.
_Figures = dict[str, float | None]


class _HostCharge(NamedTuple):
    """What a run is charged for what it held on one host."""

    allocation: HostAllocation
    score: float | None
    tariff: str | None
    is_fully_priced: bool
    per_second: _Figures
    usage: _Figures


def uncharged(record: RunRecord, policy: Policy) -> RunRecord:
    """The record with the figures of a run whose job only stands for others, as a DAGMan job does."""
    return replace(record, core_seconds=0.0, gpu_seconds=0.0, wasted_core_seconds=0.0, **_free_of_charge(policy))


def _free_of_charge(policy: Policy) -> _Figures:
    """A site without scores or prices has no such figure, not even 0."""
    settings = policy.settings
    return {"hs23_seconds": 0.0 if settings.scores else None, "cost": 0.0 if settings.prices else None}


def charged(record: RunRecord, run: Run, waste: Waste | None, policy: Policy) -> RunRecord:
    """The record with the run's figures, and a flag for each that cannot be worked out in full."""
    allocations = host_allocations(run, run.memory_allocated_bytes or record.memory_requested_bytes)
    hosts = _charges(run, record.group, allocations, policy)
    usage = _added_up([host.usage for host in hosts])
    per_second = _added_up([host.per_second for host in hosts])
    saved = _saved_core_seconds(run, usage["core_seconds"]) if waste is Waste.EVICTED else None
    peak = run.memory_peak_bytes or None
    record = replace(
        record,
        **usage,
        tariff=hosts[0].tariff if len({host.tariff for host in hosts}) == 1 else MIXED,
        waste=waste,
        wasted_core_seconds=_wasted_core_seconds(run, waste, usage["core_seconds"], saved),
        saved_core_seconds=saved,
        rates=_rates(run, usage, per_second, saved) if record.start_time else Rates(),
        hs23_score=_mean_score(run, hosts, per_second),
        cpu_efficiency=ratio(run.cpu_seconds, usage["core_seconds"]),
        memory_efficiency=ratio(peak, record.memory_requested_bytes),
        memory_suggested_bytes=suggested_request(peak) if peak else None,
        flags=tuple(sorted({*record.flags, *_flags(run, hosts, policy)})),
    )
    return _with_shares(record, run, hosts)


def _charges(run: Run, group: str | None, allocations: list[HostAllocation], policy: Policy) -> list[_HostCharge]:
    """A priced quantity is known for all hosts or for none, so that the run's record shows all that it pays for."""
    gpu_type = run.gpu_type if run.gpus else None
    prices = [policy.prices(run.start_time, group, gpu_type, each.host) for each in allocations]
    scores = [policy.score(run.start_time, each.host, run.machine) for each in allocations]
    priced = {name for each in prices if each for name in each.hourly}
    if "hs23_hour" in priced and None in scores:
        scores = [None] * len(scores)
    if "memory_gib_hour" not in priced:
        allocations = [each._replace(memory_bytes=None) for each in allocations]
    return [_charge_for_host(run, *each) for each in zip(allocations, scores, prices, strict=True)]


def _charge_for_host(
    run: Run, allocation: HostAllocation, score: float | None, prices: UnitPrices | None
) -> _HostCharge:
    per_second = {
        "core_seconds": allocation.cores,
        "gpu_seconds": allocation.gpus,
        "hs23_seconds": _product(allocation.cores, score),
        "memory_gib_seconds": ratio(allocation.memory_bytes, _GIB),
        "cost": None,
    }
    is_fully_priced = False
    if prices:
        priced = [(per_second[PRICED_FIGURES[name]], hourly) for name, hourly in prices.hourly.items()]
        per_second["cost"] = fsum((amount or 0) * hourly for amount, hourly in priced) / 3600
        holds_unpriced = any(getattr(allocation, hardware) for hardware in prices.unpriced)
        is_fully_priced = not holds_unpriced and all(amount is not None for amount, _ in priced)
    seconds = allocation.seconds(run.wall_seconds)
    usage = {name: _product(rate, seconds) for name, rate in per_second.items()}
    return _HostCharge(allocation, score, prices.tariff if prices else None, is_fully_priced, per_second, usage)


def _flags(run: Run, hosts: list[_HostCharge], policy: Policy) -> list[str]:
    applies = {
        Flag.CORES_MISSING: run.cores is None,
        Flag.WALL_MISSING: run.ended is not None and run.wall_seconds is None,
        Flag.CPU_MISSING: run.ended is not None and run.cpu_seconds is None,
        Flag.SCORE_MISSING: bool(policy.settings.scores) and any(host.score is None for host in hosts),
        Flag.COST_INCOMPLETE: bool(policy.settings.prices) and not all(host.is_fully_priced for host in hosts),
    }
    return [flag.value for flag in applies if applies[flag]]


def _mean_score(run: Run, hosts: list[_HostCharge], per_second: _Figures) -> float | None:
    if len({host.score for host in hosts}) == 1:
        return hosts[0].score
    return ratio(per_second["hs23_seconds"], run.cores)


def _rates(run: Run, usage: _Figures, per_second: _Figures, saved: float | None) -> Rates:
    """The run's figures for each second from its start to its end, or for each second that it goes on."""
    if run.ended is None:
        return Rates(wall_seconds=1.0, **per_second)
    span = (run.end_time or run.start_time) - run.start_time
    totals = usage | {"wall_seconds": run.wall_seconds, "cpu_seconds": run.cpu_seconds, "saved_core_seconds": saved}
    return Rates(**{name: ratio(total, span) for name, total in totals.items()})


def _with_shares(record: RunRecord, run: Run, hosts: list[_HostCharge]) -> RunRecord:
    """Adds each host's part, unless one host gave everything until the end."""
    if len(hosts) == 1 and hosts[0].allocation.released_after is None:
        return record
    shares = tuple(_share_record(run, host) for host in hosts)
    first_release = min((share.release_time for share in shares if share.release_time), default=None)
    return replace(record, shares=shares, share_count=len(shares), release_time=first_release)


def _share_record(run: Run, charge: _HostCharge) -> ShareRecord:
    host, cores, gpus, _, released_after = charge.allocation
    release_time = None
    if released_after is not None and released_after < (run.wall_seconds or inf):
        release_time = possible_datetime(run.start_time + round(released_after))
    rates = {} if run.ended else {name: rate for name, rate in charge.per_second.items() if rate is not None}
    return ShareRecord(
        host=host, cores=cores, gpus=gpus, release_time=release_time, rates=rates, tariff=charge.tariff, **charge.usage
    )


def waste_of(run: Run, outcome: Outcome | None, *, is_last: bool) -> Waste | None:
    """Why the run was wasted, or None if it was not. `outcome` is its job's. The first rule that fits decides."""
    if run.ended is None or (is_last and outcome is Outcome.SUCCEEDED):
        return None
    if run.ended is RunEnding.REMOVED:
        return Waste.REMOVED
    if run.ended in (RunEnding.SIGNALLED, RunEnding.KILLED) or (run.ended is RunEnding.EXITED and run.exit_code):
        return Waste.FAILED
    if run.ended is RunEnding.EXITED or (is_last and run.ended is RunEnding.UNKNOWN):
        # Nothing was wrong with the run itself, so its job's outcome decides.
        return (_WASTE_OF_LAST_RUN if is_last else _WASTE_OF_EARLIER_RUN).get(outcome)
    return Waste.EVICTED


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


def job_totals(runs: Sequence[RunRecord], policy: Policy) -> dict[str, Any]:
    """The fields of a job's record that add up its runs."""
    totals: dict[str, Any] = {name: _total(runs, name) for name in _JOB_SUMS}
    for name in ("run_count", "input_bytes", "output_bytes"):
        total = _total(runs, name)
        totals[name] = None if total is None else min(round(total), _MAX_INTEGER)
    if not runs:
        totals |= _free_of_charge(policy)
    measured = [run for run in runs if run.cpu_efficiency is not None]
    totals["cpu_efficiency"] = ratio(_total(measured, "cpu_seconds"), _total(measured, "core_seconds"))
    return totals | {"wasted": _waste_by_cause(runs)}


def _waste_by_cause(runs: Sequence[RunRecord]) -> WasteRecord:
    causes = {run.waste for run in runs if run.waste}
    wasted = {cause: fsum(run.wasted_core_seconds or 0 for run in runs if run.waste is cause) for cause in causes}
    return WasteRecord(**{f"{cause}_core_seconds": seconds for cause, seconds in wasted.items()})


def _total(runs: Sequence[RunRecord], name: str) -> float | None:
    """A field's sum over the runs that have it. It is 0 for a job that never ran, but None if no run has the field."""
    known = [figure for run in runs if (figure := getattr(run, name)) is not None]
    return fsum(known) if known or not runs else None


def suggested_request(peak_bytes: int) -> int:
    """The peak with room to spare, rounded up to 32, 48, 64, 96 MiB and so on: few values, which reports can count."""
    request = _MIN_SUGGESTED_BYTES
    while request * 1.5 < peak_bytes * _HEADROOM:
        request *= 2
    return min(request if request >= peak_bytes * _HEADROOM else request * 3 // 2, 2**62)


def ratio(part: float | None, whole: float | None) -> float | None:
    """`part / whole`; or None if either is unknown, or the whole is as good as 0."""
    return part / whole if part is not None and whole and whole > 1e-6 else None


def _added_up(hosts: list[_Figures]) -> _Figures:
    """A figure is unknown if it is unknown for any host. But the hosts that have a price are paid for."""
    totals: _Figures = {}
    for name in HOST_FIGURES:
        known = [figure for host in hosts if (figure := host[name]) is not None]
        totals[name] = fsum(known) if len(known) == len(hosts) or (known and name == "cost") else None
    return totals


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first * second)

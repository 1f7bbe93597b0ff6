"""Billed months that no store made."""

from jobledger_consumers.billing.months import Adjustment, BilledMonth, Cause, UsageLine
from jobledger_consumers.ledger.tariff import PRICED_FIGURES, prices_in

HOUR = 3600
TARIFF = "core_hour=0.05 gpu_hour=1.2"


def line(group, owner="alice", tariff=TARIFF, **figures):
    if tariff:
        costs = (float(price) * figures.get(PRICED_FIGURES[name], 0) for name, price in prices_in(tariff).items())
        figures["cost"] = sum(costs) / HOUR
    fields = {name: value for name, value in (("group", group), ("owner", owner)) if value is not None}
    return UsageLine(fields=fields, tariff=tariff, figures=figures)


def adjustment(usage, cause=Cause.LATE_USAGE, month="2026-09"):
    return Adjustment(fields=usage.fields, tariff=usage.tariff, figures=usage.figures, month=month, cause=cause)


def billed(*lines, closed_time=1_793_606_400, problems=(), currency="EUR"):
    return BilledMonth(
        month="2026-10",
        start=1_790_805_600,
        end=1_793_487_600,
        timezone="Europe/Berlin",
        currency=currency,
        closed_time=closed_time,
        problems=list(problems),
        lines=[each for each in lines if not isinstance(each, Adjustment)],
        adjustments=[each for each in lines if isinstance(each, Adjustment)],
    )


LINES = (
    line("physics", core_seconds=4_444_444, gpu_seconds=45_000, job_count=12, run_count=14),
    line("physics", "bob", core_seconds=100),
    line("physics.cms", "carol", "core_hour=0.04 memory_gib_hour=0.0025", core_seconds=7200, memory_gib_seconds=28_800),
    line("biology", "dave", None, core_seconds=9000, cost=4.7),
    line(None, "erin", "free", core_seconds=19),
    adjustment(line("physics", core_seconds=-36_000, gpu_seconds=-HOUR), Cause.POLICY_CHANGE),
    adjustment(
        line("physics", "alice", "core_hour=0.04 gpu_hour=1.2", core_seconds=36_000, gpu_seconds=HOUR),
        Cause.POLICY_CHANGE,
    ),
    adjustment(line("physics.cms", "carol", core_seconds=72_000, job_count=1), month="2026-08"),
    adjustment(line("chemistry", "frank", cpu_seconds=50), Cause.CORRECTED_USAGE),
)

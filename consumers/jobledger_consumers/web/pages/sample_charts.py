"""Lays out a run's CPU and memory against what it asked for: the columns of `show`, on the axes of a report."""

from datetime import datetime, timedelta, tzinfo
from statistics import fmean

from jobledger_consumers.amounts import counted, size
from jobledger_consumers.reports.charts import Bar, BarChart, LegendEntry, Mark, Timeline, value_ticks
from jobledger_consumers.reports.report import Unit, format_cell
from jobledger_consumers.show.chart import columns
from jobledger_consumers.show.details import JobDetails
from jobledger_schemas.records import JobRecord, RunRecord
from jobledger_schemas.terms import Series

_MAX_COLUMNS = 120
_USED, _LIMIT = "0", "limit"


def charts_of_run(details: JobDetails, run: RunRecord | None, zone: tzinfo) -> list[Timeline]:
    """With no run, it draws the last samples, which are then of a run that nobody observed."""
    run_id = run.id if run else next((sample.run for sample in reversed(details.samples)), None)
    samples = [sample for sample in details.samples if sample.run == run_id]
    if not samples:
        return []
    start, end, count = samples[0].timestamp, samples[-1].timestamp, min(len(samples), _MAX_COLUMNS)
    times = [(start + (end - start) * step / count).astimezone(zone) for step in range(count + 1)]
    cores, memory = (run or details.job).cores, (run or details.job).memory_requested_bytes
    # A job's request can be edited, so of an earlier run only what it was given is known.
    verb = "given" if run and run.number < details.runs[-1].number else "requested"
    charts = []
    # CPU is a rate, so a column shows its mean; of memory it shows the peak.
    if values := columns(samples, Series.CPU_CORES, fmean, count):
        charts.append(_chart("CPU cores", Unit.AMOUNT, values, times, cores, f"{counted(cores or 0, 'core')} given"))
    if values := columns(samples, Series.MEMORY_BYTES, max, count):
        charts.append(_chart("Memory", Unit.BYTES, values, times, memory, f"{size(memory or 0)} {verb}"))
    return charts


def gauges_of(job: JobRecord) -> BarChart | None:
    """Draws the totals, for a job that has no samples."""
    shares = {"CPU, on average": job.cpu_efficiency, "Memory, at its peak": job.memory_efficiency}
    bars = [
        Bar([name], format_cell(share, Unit.SHARE), round(100 * share, 2), [Mark(_USED, name, width=100)])
        for name, share in shares.items()
        if share is not None
    ]
    return (
        BarChart("", [], bars, "It has no samples from its worker node, so there is no chart over time.")
        if bars
        else None
    )


def _chart(
    title: str, unit: Unit, values: list[float], times: list[datetime], limit: int | None, limit_name: str
) -> Timeline:
    """Column `n` lasts from `times[n]` to `times[n + 1]`."""
    ticks = value_ticks(max(*values, limit or 0), unit)
    layout = "%H:%M" if times[-1] - times[0] < timedelta(1) else "%m-%d %H:%M"

    def y_of(value: float) -> float:
        return round(100 - 100 * max(value, 0) / max(ticks), 3)

    width = 100 / len(values)
    blocks = []
    for column, (time, value) in enumerate(zip(times, values, strict=False)):
        box = (round(each, 3) for each in (column * width, y_of(value), width, 100 - y_of(value)))
        blocks.append(Mark(_USED, f"{time:{layout}}: {format_cell(value, unit)}", *box))
    middle = times[0] + (times[-1] - times[0]) / 2
    return Timeline(
        title=title,
        legend=[LegendEntry("used", _USED), *([LegendEntry(limit_name, _LIMIT)] if limit else [])],
        values=[(y_of(value), label) for value, label in ticks.items()],
        dates=[(x, f"{time:{layout}}") for x, time in ((0, times[0]), (50, middle), (100, times[-1]))],
        blocks=blocks,
        lines=[[Mark(_LIMIT, limit_name, x, y_of(limit)) for x in (0, 100)]] if limit else [],
        note="",
    )

"""Chooses what the hook writes into the job's ad: as little as possible, as each change reaches the schedd's log."""

from jobledger_producers.htcondor.node.runs.monitor import RunMonitor
from jobledger_schemas.terms import Series

STALLED = "ChirpJobledgerStalled"
# A chirped value stays in the ad when the job runs again, so this says which run is meant.
STALLED_RUN = "ChirpJobledgerStalledRun"
# A run may chirp 100 names, and the job may want some.
_MAX_SCRIPT_VALUES = 16


def stall_attributes(monitor: RunMonitor, *, ad_says_stalled: bool) -> dict[str, str]:
    """The attributes that flag a stalled job, or that take the flag back."""
    if monitor.run and monitor.stalled:
        return {STALLED_RUN: str(monitor.run.start_time), STALLED: "true"}
    return {STALLED_RUN: "0", STALLED: "false"} if ad_says_stalled or monitor.totals.ever_stalled else {}


def summary_attributes(monitor: RunMonitor) -> dict[str, str]:
    """The attributes that put the run's totals into the ad, for `[node] chirp_summary`."""
    assert monitor.run is not None
    series = monitor.totals.series
    figures: dict[str, float] = {"Samples": monitor.totals.samples, "Run": monitor.run.start_time}
    for name, figure in ((Series.CPU_CORES, "CpuCores"), (Series.MEMORY_BYTES, "MemoryBytes")):
        if totals := series.get(name):
            figures |= {f"{figure}Mean": totals.total / totals.count, f"{figure}Peak": totals.peak}
    for name, figure in ((Series.READ_BYTES, "ReadBytes"), (Series.WRITTEN_BYTES, "WrittenBytes")):
        if totals := series.get(name):
            figures[figure] = totals.last
    latest = {name: totals.last for name, totals in monitor.totals.scripts.items()} | monitor.script_values
    figures |= {f"Script_{name}": value for name, value in list(latest.items())[:_MAX_SCRIPT_VALUES]}
    return {f"ChirpJobledger{figure}": f"{value:.12g}" for figure, value in figures.items()}

"""What the hook writes into the job's ad. Each change reaches the schedd's log, so nothing is written without need."""

from jobledger_producers.htcondor.node.runs.monitor import Watch
from jobledger_schemas.terms import Series

STALLED = "ChirpJobledgerStalled"
# A chirped value stays in the ad when the job runs again, so the rules compare this with JobCurrentStartDate.
STALLED_RUN = "ChirpJobledgerStalledRun"
# A run may chirp 100 names, and the job may want some.
_MAX_SCRIPT_VALUES = 16


def stall_attributes(watch: Watch, *, ad_says_stalled: bool) -> dict[str, str]:
    if watch.stalled:
        return {STALLED_RUN: str(watch.claim.run_start_time), STALLED: "true"}
    return {STALLED_RUN: "0", STALLED: "false"} if ad_says_stalled or watch.totals.ever_stalled else {}


def summary_attributes(watch: Watch) -> dict[str, str]:
    series = watch.totals.series
    figures: dict[str, float] = {"Samples": watch.totals.samples, "Run": watch.claim.run_start_time}
    for name, word in ((Series.CPU_CORES, "CpuCores"), (Series.MEMORY_BYTES, "MemoryBytes")):
        if totals := series.get(name):
            figures |= {f"{word}Mean": totals.total / totals.count, f"{word}Peak": totals.peak}
    for name, word in ((Series.READ_BYTES, "ReadBytes"), (Series.WRITTEN_BYTES, "WrittenBytes")):
        if totals := series.get(name):
            figures[word] = totals.last
    latest = {name: totals.last for name, totals in watch.totals.scripts.items()} | watch.script_values
    figures |= {f"Script_{name}": value for name, value in list(latest.items())[:_MAX_SCRIPT_VALUES]}
    return {f"ChirpJobledger{word}": f"{value:.12g}" for word, value in figures.items()}

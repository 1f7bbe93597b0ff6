"""Samples the pool's runs, as the agents on its worker nodes would."""

import random
from collections.abc import Iterator

from examples.demo.pool import DAY, DOMAIN, MEMORY_HOG, Cluster, Pool, Run
from examples.demo.queue_log import job_id
from jobledger_producers.htcondor.node.runs.totals import SampleTotals
from jobledger_schemas.events import Sample

# Few days and few samples, to keep the demo quick.
_SAMPLED_SECONDS = 3 * DAY
_SAMPLES_OF_A_RUN = 24
_SHORTEST_INTERVAL = 60


def samples(pool: Pool, now: int) -> Iterator[Sample]:
    for cluster in pool.clusters:
        for proc, runs in enumerate(cluster.jobs):
            for run in runs:
                if run.node and run.end > now - _SAMPLED_SECONDS:
                    yield from _of_run(cluster, proc, run, now)


def _of_run(cluster: Cluster, proc: int, run: Run, now: int) -> Iterator[Sample]:
    work, between, totals = cluster.work, random.Random(run.start).uniform, SampleTotals()
    until = min(run.end, now)
    interval = max((until - run.start) // _SAMPLES_OF_A_RUN, _SHORTEST_INTERVAL)
    for time in reversed(range(until, run.start, -interval)):
        progress = (time - run.start) / (run.end - run.start)
        # The hog leaks. The others load their data, and then stay level.
        filled = 0.2 + 0.8 * progress if work.owner == MEMORY_HOG.owner else min(progress * 8, between(0.92, 1))
        values = {
            "cpu_seconds": run.busy_cores * (time - run.start),
            "cpu_cores": min(run.busy_cores * between(0.9, 1.1), work.cores),
            "memory_bytes": run.peak_gib * 2**30 * filled,
        }
        if work.gpus:
            values["gpus_busy"] = work.gpus * between(0.7, 0.95)
        totals.add(time, values, {})
        summary = totals.summarise({}, final=time == run.end) if time == until else None
        host = f"{run.node}.{DOMAIN}"
        yield Sample(job_id(cluster, proc), run.start, time, host, "slot1", work.owner, values, summary=summary)

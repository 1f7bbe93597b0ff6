"""Reads how full the pool is, as the producer for its collector would."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from examples.demo.pool import DAY, DAYS, DOMAIN, HOUR, Pool
from jobledger_schemas.events import Reading

# Few, to keep the demo quick.
_INTERVAL = 900
_NODE_CORES = 32


def readings(pool: Pool, now: int) -> Iterator[Reading]:
    changes = _changes(pool)
    levels: Counter[str] = Counter()
    history = {}
    for interval in range((now - DAYS * DAY) // _INTERVAL, now // _INTERVAL + 1):
        levels.update(changes[interval])
        history[interval * _INTERVAL] = dict(levels)
    # The made-up jobs know no limit, so the pool is as large as their busiest moment.
    cores = -(-max(each.get("used_cores", 0) for each in history.values()) // _NODE_CORES) * _NODE_CORES
    gpus = max(each.get("used_gpus", 0) for each in history.values())
    for time, level in history.items():
        # For one night, nobody watched.
        if not 0 <= now - 4 * DAY - time < 7 * HOUR:
            figures = dict.fromkeys(("used_cores", "used_gpus", "used_memory_bytes", "idle_jobs", "wanted_cores"), 0)
            size = {"cores": cores, "gpus": gpus, "memory_bytes": cores * 8 * 2**30}
            yield Reading(f"cm.{DOMAIN}", time, _INTERVAL, **size, **figures | level)


def _changes(pool: Pool) -> dict[int, Counter[str]]:
    """By the number of the first interval whose reading shows them."""
    changes: dict[int, Counter[str]] = defaultdict(Counter)

    def add(start: int, end: int | None, **amounts: int) -> None:
        changes[-(-start // _INTERVAL)].update(amounts)
        if end is not None:
            changes[-(-end // _INTERVAL)].subtract(amounts)

    for cluster in (each for each in pool.clusters if not each.nodes):
        work = cluster.work
        for runs in cluster.jobs:
            if not runs:
                add(cluster.time, None, idle_jobs=1, wanted_cores=work.cores)
            for since, run in zip([cluster.time, *(run.end for run in runs)], runs, strict=False):
                add(since, run.start, idle_jobs=1, wanted_cores=work.cores)
                memory = work.asked_gib * 2**30
                add(run.start, run.end, used_cores=work.cores, used_gpus=work.gpus, used_memory_bytes=memory)
    return changes

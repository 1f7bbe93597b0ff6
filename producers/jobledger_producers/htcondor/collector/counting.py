"""Makes one reading of a collector's ads.

A partitionable slot's own ad has its size and what its children hold. So the children's ads are not needed, and one
that lingers after its job cannot count.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jobledger_producers.htcondor.collector.settings import CollectorSettings
from jobledger_producers.htcondor.settings import is_scheduler_name
from jobledger_schemas.events import Reading

Ad = Mapping[str, object]

# For each of HTCondor's resources: our field, and how many of our units make one of its own.
_RESOURCES = {"Cpus": ("cores", 1), "GPUs": ("gpus", 1), "Memory": ("memory_bytes", 2**20)}
CONSTRAINT = 'stringListIMember(MyType, "Machine,Slot,Submitter,Scheduler,Collector") && DynamicSlot =!= true'
# A collector's ad has no DaemonStartTime. Each of these is a time, and the collector's age at that time.
_AGES = {"StatsLastUpdateTime": "StatsLifetime", "MonitorSelfTime": "MonitorSelfAge"}
ATTRIBUTES = [
    *(*_AGES, *_AGES.values()),
    *("MyType", "Name", "Machine", "MyAddress", "LastHeardFrom", "Offline", "Absent"),
    *("State", "PartitionableSlot", "DynamicSlot", "BackfillSlot", "Draining", "SlotWeight"),
    *(f"{prefix}{resource}" for resource in _RESOURCES for prefix in ("", "TotalSlot", "Child")),
    *("ScheddName", "IdleJobs", "WeightedIdleJobs"),
]
_CLAIMED = ("Claimed", "Preempting")
_USUAL_PORT = "9618"
_PORT = re.compile(r":([0-9]+)[?>]")
# Beyond any machine or queue. One ad with nonsense must not make the sums too large to store.
_MAX_AMOUNT = 2**32


class IncompleteError(Exception):
    """The collector's answer is not that of the whole pool."""


def reading_of(ads: Iterable[Ad], settings: CollectorSettings, now: int) -> Reading:
    """Raises IncompleteError rather than give a figure that is too low."""
    by_type = _current_ads(ads)
    collectors = by_type["collector"]
    if not collectors:
        raise IncompleteError("its answer lacks its own ad, as it does just after its start")
    started = max(map(_start_of, collectors))
    if settings.warm_up_seconds and now - started < settings.warm_up_seconds:
        raise IncompleteError("it has only just started, and may not know every machine yet")
    slots = by_type["machine"] + by_type["slot"]
    totals: Counter[str] = Counter()
    for slot in slots:
        totals.update(_figures_of(slot))
    idle_jobs, weight = _demand(by_type["submitter"]) if by_type["submitter"] or by_type["scheduler"] else (None, None)
    return Reading(
        settings.pool or min(map(_name_of, collectors)),
        now,
        settings.interval_seconds,
        **{name: totals[name] for field, _ in _RESOURCES.values() for name in (field, f"used_{field}")},
        drained_cores=totals["drained_cores"],
        backfill_cores=totals["backfill_cores"],
        idle_jobs=idle_jobs,
        wanted_cores=weight if idle_jobs == 0 or all(map(_weighs_its_cores, slots)) else None,
    )


def _current_ads(ads: Iterable[Ad]) -> Mapping[str, list[Ad]]:
    """By their type. A daemon that came back at another address has two ads for a while, and the later counts."""
    in_order = sorted(ads, key=lambda ad: _amount(ad.get("LastHeardFrom")) or 0)
    latest = {tuple(str(ad.get(name)).lower() for name in ("MyType", "Name", "ScheddName")): ad for ad in in_order}
    by_type = defaultdict(list)
    for (ad_type, *_), ad in latest.items():
        # The collector keeps the ads of machines that sleep or have vanished.
        if not any(ad.get(name) is True for name in ("Offline", "Absent", "DynamicSlot")):
            by_type[ad_type].append(ad)
    return by_type


def _figures_of(slot: Ad) -> dict[str, int]:
    figures: dict[str, int] = {}
    for resource, (field, unit) in _RESOURCES.items():
        size, used = _size_and_use(slot, resource)
        figures |= {field: size * unit, f"used_{field}": used * unit}
    if slot.get("BackfillSlot") is True:
        # It offers the other slots' hardware a second time.
        return {"backfill_cores": figures["used_cores"]}
    if slot.get("Draining") is True or slot.get("State") == "Drained":
        figures["drained_cores"] = figures["cores"] - figures["used_cores"]
    return figures


def _size_and_use(slot: Ad, resource: str) -> tuple[int, int]:
    own, total = _amount(slot.get(resource)), _amount(slot.get(f"TotalSlot{resource}"))
    if slot.get("PartitionableSlot") is not True:
        size = (total or 0) if own is None else own
        return size, size if slot.get("State") in _CLAIMED else 0
    # What is not free need not be a child's: a backfill slot also lacks what the primary slots use.
    children = slot.get(f"Child{resource}")
    if isinstance(children, list):
        used = sum(_amount(each) or 0 for each in children)
    else:
        used = 0 if own is None else max((total or 0) - own, 0)
    return max((own or 0) + used if total is None else total, used), used


def _demand(submitters: Sequence[Ad]) -> tuple[int, int | None]:
    """The idle jobs and their weight. The scheduler of parallel jobs advertises no weight, and is left out."""
    waiting = [
        (jobs, _amount(each.get("WeightedIdleJobs")))
        for each in submitters
        if (jobs := _amount(each.get("IdleJobs"))) and not str(each.get("Name")).startswith("DedicatedScheduler@")
    ]
    weights = [weight for _, weight in waiting if weight is not None]
    return sum(jobs for jobs, _ in waiting), sum(weights) if len(weights) == len(waiting) else None


def _weighs_its_cores(slot: Ad) -> bool:
    """Schedds weigh idle jobs by SLOT_WEIGHT, which is the number of cores only by default."""
    weight = slot.get("SlotWeight", "Cpus")
    return weight == slot.get("Cpus") or str(weight).lower() in ("cpus", "my.cpus")


def _start_of(collector: Ad) -> int:
    """0 if its ad does not tell."""
    pairs = ((_amount(collector.get(time)), _amount(collector.get(age))) for time, age in _AGES.items())
    return next((time - age for time, age in pairs if time and age is not None), 0)


def _name_of(collector: Ad) -> str:
    """From the collector's own ad, so that producers agree however each of them spells its address."""
    host, port = str(collector.get("Machine", "")).lower(), _PORT.search(str(collector.get("MyAddress")))
    name = f"{host}:{port[1]}" if port and port[1] != _USUAL_PORT else host
    if not (host and is_scheduler_name(name)):
        raise IncompleteError("its ad has no host name, so [collector] pool must name the pool")
    return name


def _amount(value: object) -> int | None:
    return round(value) if isinstance(value, int | float) and 0 <= value < _MAX_AMOUNT else None

"""Cores, GPUs, memory and hosts: what a job asks for, and what a run is given."""

from collections import Counter

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import PARALLEL_UNIVERSE
from jobledger_schemas.events import Resources, Share

MAX_HOSTS = 1000
_MIB = 1024 * 1024
_LARGEST = 2**62


def requested(ad: JobAd) -> Resources:
    """What a job asks for over all nodes. A parallel job's first proc runs those of all its procs, and pays."""
    if ad.universe != PARALLEL_UNIVERSE:
        return _per_node(ad)
    procs = [ad, *(proc for proc in ad.procs.values() if ad.proc_id == 0 and proc.proc_id != 0)]
    parts = [(_per_node(proc), _nodes(proc)) for proc in procs]
    return Resources(
        cores=_total([(part.cores, nodes) for part, nodes in parts]),
        gpus=_total([(part.gpus, nodes) for part, nodes in parts]),
        memory_bytes=_total([(part.memory_bytes, nodes) for part, nodes in parts]),
    )


def allocated(ad: JobAd, fresh: frozenset[str] | set[str] | None = None) -> Resources:
    """What the slot has, else the request. Only attributes in `fresh` are known to be of this run; None is all."""
    if ad.universe == PARALLEL_UNIVERSE and len(ad.procs) <= 1 and len(_slots(ad)) > _nodes(ad):
        # It has other procs, which the schedd leaves out of history, so their nodes' sizes are unknown.
        return Resources()

    def from_slot(least: int, *candidates: str) -> int | None:
        counts = (ad.integer(key) for key in candidates if fresh is None or key in fresh)
        return next((count for count in counts if count is not None and count >= least), None)

    nodes = _like_nodes(ad)
    cores = _total([(from_slot(1, "cpusprovisioned", "machineattrcpus0", "match_exp_job_glidein_cpus"), nodes)])
    gpus = _total([(from_slot(0, "gpusprovisioned"), nodes)])
    memory = _total([(_bytes(from_slot(1, "memoryprovisioned"), _MIB), nodes)])
    if cores is None or gpus is None:
        request = requested(ad)
        return Resources(cores or request.cores, request.gpus if gpus is None else gpus, memory)
    return Resources(cores, gpus, memory)


def hosts_of(ad: JobAd) -> tuple[str, ...]:
    """The machines that the job runs on, or last ran on."""
    return tuple(dict.fromkeys(filter(None, map(_machine, _slots(ad)))))[:MAX_HOSTS]


def shares_of(ad: JobAd, given: Resources) -> tuple[Share, ...]:
    """What each host gave to a parallel run. Empty if all gave alike."""
    if ad.universe != PARALLEL_UNIVERSE or not given.cores:
        return ()
    shares = _shares_by_host(ad, given)
    sizes = {(share.cores, share.gpus, share.memory_bytes) for share in shares}
    are_alike = len(sizes) == 1 and all(share.host is not None for share in shares)
    return () if are_alike or sum(share.cores for share in shares) != given.cores else tuple(shares)


def _shares_by_host(ad: JobAd, given: Resources) -> list[Share]:
    machines, listed = list(map(_machine, _slots(ad))), set(hosts_of(ad))
    nodes = _sizes_of_nodes(ad, given, len(machines))
    cores, gpus, memory = Counter[str | None](), Counter[str | None](), Counter[str | None]()
    for machine, node in zip(machines, nodes, strict=False):
        host = machine if machine in listed else None
        cores[host] += node.cores or 0
        gpus[host] += node.gpus or 0
        memory[host] += node.memory_bytes or 0
    return [Share(host, cores[host], gpus[host], min(memory[host], _LARGEST) or None) for host in cores]


def _like_nodes(ad: JobAd) -> int | None:
    """How many slots the one that the ad describes stands for. None if the nodes may differ in size."""
    if ad.universe != PARALLEL_UNIVERSE:
        return 1
    return None if len(ad.procs) > 1 else len(_slots(ad)) or _nodes(ad)


def _sizes_of_nodes(ad: JobAd, given: Resources, count: int) -> list[Resources]:
    """Each node's size, in the order of AllRemoteHosts, which is that of the procs."""
    if len(ad.procs) <= 1:
        each = (
            None if total is None else total // (count or 1) for total in (given.cores, given.gpus, given.memory_bytes)
        )
        return [Resources(*each)] * count
    procs = [ad.procs[number] for number in sorted(ad.procs)]
    if sum(map(_nodes, procs)) != count:
        return []
    return [size for proc in procs for size in [_per_node(proc)] * _nodes(proc)]


def _machine(slot: str) -> str:
    return slot.strip().rpartition("@")[2][:255]


def memory_peak_bytes(ad: JobAd) -> int | None:
    # 0 means that the starter never got to measure it.
    return _bytes(ad.integer("residentsetsize_raw") or ad.integer("residentsetsize"), 1024) or None


def _per_node(ad: JobAd) -> Resources:
    cores = ad.integer("requestcpus") if _is_set(ad, "requestcpus") else 1
    gpus = ad.integer("requestgpus") if _is_set(ad, "requestgpus") else 0
    return Resources(
        # A slot has at least one core, whatever is asked.
        cores=None if cores is None else max(cores, 1),
        gpus=None if gpus is None else max(gpus, 0),
        memory_bytes=_bytes(ad.number("requestmemory"), _MIB),
    )


def _is_set(ad: JobAd, key: str) -> bool:
    attribute = ad.get(key)
    return attribute is not None and attribute.value is not None


def _nodes(ad: JobAd) -> int:
    return max(ad.integer("origmaxhosts") or ad.integer("maxhosts") or 1, 1)


def _slots(ad: JobAd) -> list[str]:
    if ad.universe == PARALLEL_UNIVERSE and (slots := ad.text("allremotehosts")):
        return slots.split(",")
    slot = ad.text("remotehost") or ad.text("lastremotehost")
    return [slot] if slot and ad.universe != PARALLEL_UNIVERSE else []


def _bytes(amount: float | None, unit: int) -> int | None:
    return round(amount * unit) if amount is not None and 0 <= amount * unit < _LARGEST else None


def _total(parts: list[tuple[int | None, int | None]]) -> int | None:
    total = 0
    for each, nodes in parts:
        if each is None or nodes is None:
            return None
        total += each * nodes
    return total if total < _LARGEST else None

"""The hardware that a job asked for and was given, over all of its nodes."""

import re
from functools import lru_cache

from jobledger_producers.openpbs.values import Fields, number, size_in_bytes, words
from jobledger_schemas.events import Resources

_AMOUNT = re.compile(r":(ncpus|ngpus|mem)=([0-9]{1,18}[A-Za-z]{0,2})(?=[:+)]|\Z)")
_SLOTS = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?(?:\*([0-9]{1,6}))?")
_NODES = re.compile(r"([0-9]{1,6})(?=:|\Z)")
_PER_NODE = re.compile(r":(ppn|gpus)=([0-9]{1,6})")
_MOST_HOSTS = 5000


def requested(fields: Fields) -> Resources:
    cores, gpus = number(fields, "Resource_List.ncpus"), number(fields, "Resource_List.ngpus")
    if gpus is None:
        gpus = number(fields, "Resource_List.gpu")
    if "Resource_List.select" not in fields and (nodes := words(fields, "Resource_List.nodes")):
        cores_of_nodes, gpus_of_nodes = _of_nodes(nodes)
        cores, gpus = max(cores or 0, cores_of_nodes), gpus or gpus_of_nodes
    return Resources(cores, 0 if gpus is None and cores is not None else gpus, number(fields, "Resource_List.mem"))


def allocated(fields: Fields, request: Resources) -> tuple[tuple[str, ...], Resources]:
    """A resource that the scheduler does not place on nodes, as `ngpus` at some sites, is only in the request."""
    hosts, slots = _of_hosts(words(fields, "exec_host") or "")
    placed = _of_vnodes(words(fields, "exec_vnode") or "")
    cores = slots or request.cores if placed.cores is None else placed.cores
    gpus = request.gpus if placed.gpus is None else placed.gpus
    return hosts, Resources(cores, 0 if gpus is None and cores is not None else gpus, placed.memory_bytes)


@lru_cache(maxsize=1024)
def _of_vnodes(exec_vnode: str) -> Resources:
    sums: dict[str, int] = {}
    for name, amount in _AMOUNT.findall(exec_vnode):
        sums[name] = min(sums.get(name, 0) + (size_in_bytes(amount) or 0), 2**60)
    return Resources(sums.get("ncpus"), sums.get("ngpus"), sums.get("mem"))


@lru_cache(maxsize=1024)
def _of_hosts(exec_host: str) -> tuple[tuple[str, ...], int]:
    """`a/0*4+b/0*4`; or, from older servers, `a/0+a/1` and `a/0-3,8`."""
    chunks = [chunk.partition("/") for chunk in exec_host.split("+") if chunk]
    slots = (slot for _, _, listed in chunks for slot in _SLOTS.findall(listed))
    count = sum(int(times) if times else max(int(last or first) - int(first), 0) + 1 for first, last, times in slots)
    return tuple(dict.fromkeys(host[:255] for host, _, _ in chunks))[:_MOST_HOSTS], count


def _of_nodes(nodes: str) -> tuple[int, int]:
    """The older form of a request: `2:ppn=8:gpus=1+bignode:ppn=4`."""
    cores = gpus = 0
    for part in nodes.split("+"):
        count, each = int(found[1]) if (found := _NODES.match(part)) else 1, dict(_PER_NODE.findall(part))
        cores += count * int(each.get("ppn", 1))
        gpus += count * int(each.get("gpus", 0))
    return cores, gpus

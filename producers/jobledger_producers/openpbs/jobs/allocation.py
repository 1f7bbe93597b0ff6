"""Works out the hardware that a job asked for and was given, in all and on each of its hosts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from jobledger_producers.openpbs.jobs.values import Fields, number, size_in_bytes, text_of
from jobledger_schemas.events import Resources, Share

MAX_HOSTS = 5000
ASSIGNED = ("resource_assigned.ncpus", "resource_assigned.ngpus", "resource_assigned.mem")
_AMOUNT = re.compile(r":(ncpus|ngpus|mem)=([0-9]{1,18}[A-Za-z]{0,2})(?=[:+)]|\Z)")
_SLOTS = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?(?:\*([0-9]{1,6}))?")
_COUNT = re.compile(r"^(?:tasks=)?([0-9]{1,6})(?=:|\Z)")
_CORES_EACH = re.compile(r"(?:^|:)(?:ppn|lprocs|ncpus)=([0-9]{1,6})")
_GPUS_EACH = re.compile(r"(?:^|:)n?gpus?=([0-9]{1,6})")
_GPUS_AS_GRES = re.compile(r"(?:^|[+%])gpus?[:=]([0-9]{1,6})")
_IN_CHUNKS = ("Resource_List.nodes", "Resource_Request_2.0")
_ALSO_WITH_GPUS = ("Resource_List.select", "Resource_List.neednodes", "Resource_List.nodect")


class Amounts(NamedTuple):
    """An amount of hardware, in which unknown is 0."""

    cores: int = 0
    gpus: int = 0
    memory_bytes: int = 0


ByHost = Mapping[str, Amounts]


class Allocation(Struct, frozen=True, omit_defaults=True):
    """What a run was given at its start."""

    hosts: tuple[str, ...]
    total: Resources
    shares: tuple[Share, ...] = ()
    # It had its nodes to itself, and no record has told how large they are.
    is_understated: bool = False


def requested(fields: Fields) -> Resources:
    cores, gpus = number(fields, "Resource_List.ncpus"), number(fields, "Resource_List.ngpus")
    if gpus is None:
        gpus = number(fields, "Resource_List.gpu")
    if "Resource_List.select" not in fields:
        cores_of_torque, gpus_of_torque = _of_torque(fields)
        cores = max(cores or 0, cores_of_torque) or cores
        gpus = gpus or gpus_of_torque or gpus
    if gpus is None:
        gpus = _gpus_in_chunks(fields)
    return _resources(cores, gpus, number(fields, "Resource_List.mem"))


def allocated(fields: Fields, request: Resources) -> Allocation:
    by_host, total = placed(fields)[0], _total(fields, request)
    shares: tuple[Share, ...] = ()
    if len(by_host) > MAX_HOSTS or len(set(by_host.values())) > 1:
        held = _spread_over_hosts(total, by_host, {})
        if len(held) > MAX_HOSTS or len(set(held.values())) > 1:
            shares = with_others_summed(as_shares(held), islice(held, MAX_HOSTS))
    is_understated = ASSIGNED[0] not in fields and "excl" in text_of(fields, "Resource_List.place")
    return Allocation(tuple(islice(by_host, MAX_HOSTS)), total, shares, is_understated=is_understated)


def held_by_host(fields: Fields, at_least: ByHost) -> dict[str, Amounts]:
    """What the run holds on each host, which on exclusive nodes is more than was placed there."""
    return _spread_over_hosts(_total(fields, requested(fields)), placed(fields)[0], at_least)


def placed(fields: Fields) -> tuple[ByHost, Resources]:
    """What the scheduler put on each host, and the sums. A sum is None if no host names that resource."""
    return _placed(text_of(fields, "exec_host"), text_of(fields, "exec_vnode"), text_of(fields, "exec_gpus"))


def holds_more_than_placed(fields: Fields) -> bool:
    sums = placed(fields)[1]
    stated = zip(ASSIGNED, (sums.cores, sums.gpus, sums.memory_bytes), strict=True)
    return any((number(fields, name) or 0) > (amount or 0) for name, amount in stated)


def as_shares(by_host: ByHost) -> list[Share]:
    return [Share(host, *amounts) for host, amounts in by_host.items()]


def with_others_summed(shares: Sequence[Share], hosts: Iterable[str]) -> tuple[Share, ...]:
    """The shares of these hosts, then the sums of the others under no host."""
    named = set(hosts)
    others: dict[float | None, list[Share]] = {}
    for share in shares:
        if share.host not in named:
            others.setdefault(share.seconds, []).append(share)
    rest = (Share(None, *sum_of(parts), seconds) for seconds, parts in others.items())
    return (*(share for share in shares if share.host in named), *rest)


def sum_of(parts: Iterable[Share | Amounts]) -> Amounts:
    rows = ((each.cores, each.gpus or 0, each.memory_bytes or 0) for each in parts)
    return Amounts(*map(sum, zip(*rows, strict=True)))


def _total(fields: Fields, request: Resources) -> Resources:
    """A resource that the scheduler does not place on nodes, as `ngpus` at some sites, is only in the request."""
    sums = placed(fields)[1]
    cores = _larger(request.cores if sums.cores is None else sums.cores, number(fields, ASSIGNED[0]))
    gpus = _larger(request.gpus if sums.gpus is None else sums.gpus, number(fields, ASSIGNED[1]))
    memory = _larger(sums.memory_bytes, number(fields, ASSIGNED[2]))
    return _resources(cores, gpus, memory)


def _resources(cores: int | None, gpus: int | None, memory_bytes: int | None) -> Resources:
    """A job that names its cores and no GPUs has none."""
    return Resources(cores, 0 if gpus is None and cores is not None else gpus, memory_bytes)


def _larger(amount: int | None, assigned: int | None) -> int | None:
    return assigned if assigned and assigned > (amount or 0) else amount


def _spread_over_hosts(total: Resources, by_host: ByHost, at_least: ByHost) -> dict[str, Amounts]:
    """Only the sum of exclusive nodes is stated, so they are taken to be as near alike as their chunks allow."""
    columns = [
        _levelled(amount or 0, [max(own[index], at_least.get(host, Amounts())[index]) for host, own in by_host.items()])
        for index, amount in enumerate((total.cores, total.gpus, total.memory_bytes))
    ]
    return dict(zip(by_host, map(Amounts, *columns), strict=True))


def _levelled(total: int, least: list[int]) -> list[int]:
    """Divides the total as evenly as it can, giving each part at least its own minimum."""
    amounts = least.copy()
    for done, index in enumerate(sorted(range(len(least)), key=lambda index: -least[index])):
        amounts[index] = max(least[index], total // (len(least) - done))
        total -= amounts[index]
    return amounts


# A job's lists of hosts are asked for many times, and can be long.
@lru_cache(maxsize=16)
def _placed(exec_host: str, exec_vnode: str, exec_gpus: str) -> tuple[ByHost, Resources]:
    slots_by_chunk = _slots_of(exec_host)
    hosts, amounts = _amounts_of_vnodes(exec_vnode, [host for host, _ in slots_by_chunk])
    cores, gpus, memory = amounts.values()
    if not cores:
        for host, slots in slots_by_chunk:
            if slots:
                cores[host] += slots
    for device, slots in _slots_of(exec_gpus):
        gpus[device.removesuffix("-gpu")] += slots
    sums = (min(each.total(), 2**60) if each else None for each in (cores, gpus, memory))
    return {host: Amounts(cores[host], gpus[host], min(memory[host], 2**60)) for host in hosts}, Resources(*sums)


def _amounts_of_vnodes(exec_vnode: str, hosts: list[str]) -> tuple[list[str], dict[str, Counter[str]]]:
    """The host of each chunk, and each resource's amounts by host. `hosts` are those of `exec_host`."""
    amounts: dict[str, Counter[str]] = {"ncpus": Counter(), "ngpus": Counter(), "mem": Counter()}
    if not exec_vnode:
        return hosts, amounts
    # A chunk is in parentheses, may span several vnodes of its host, and has the same place in both lists.
    chunks = exec_vnode.split(")+(" if "(" in exec_vnode else "+")
    if len(chunks) != len(hosts):
        hosts = [re.split(r"[:\[]", chunk.lstrip("("), maxsplit=1)[0][:255] for chunk in chunks]
    for host, chunk in zip(hosts, chunks, strict=True):
        for name, amount in _AMOUNT.findall(chunk):
            amounts[name][host] += size_in_bytes(amount) or 0
    return hosts, amounts


def _slots_of(text: str) -> list[tuple[str, int]]:
    """`a/0*4+b/0*4`; or, from Torque and older servers, `a/0+a/1` and `a/0-3,8`."""
    chunks = (chunk.partition("/") for chunk in text.split("+") if chunk)
    return [(host[:255], sum(_count_of(*slot) for slot in _SLOTS.findall(slots))) for host, _, slots in chunks]


def _count_of(first: str, last: str, times: str) -> int:
    return int(times) if times else max(int(last or first) - int(first), 0) + 1


def _gpus_in_chunks(fields: Fields) -> int | None:
    texts = (text_of(fields, name) for name in _ALSO_WITH_GPUS)
    return next((_of_chunks(text).gpus for text in texts if "gpu" in text), None)


def _of_torque(fields: Fields) -> tuple[int, int]:
    """Cores and GPUs. GPUs that are asked for beside `procs` or `nodes` are for each of those."""
    chunks = next(filter(None, (str(fields.get(name, "")) for name in _IN_CHUNKS)), "")
    cores, gpus, _ = _of_chunks(chunks)
    procs, gres = number(fields, "Resource_List.procs") or 0, text_of(fields, "Resource_List.gres")
    each = number(fields, "Resource_List.gpus") or _first_number(_GPUS_AS_GRES, gres, 0)
    nodes = sum(_first_number(_COUNT, part, 1) for part in chunks.split("+"))
    return cores + procs, gpus or each * (procs or nodes)


@lru_cache(maxsize=16)
def _of_chunks(text: str) -> Amounts:
    """`2:ppn=8:gpus=1+bignode:ppn=4`, or `tasks=2:lprocs=8:gpus=1`."""
    cores = gpus = 0
    for part in filter(None, text.split("+")):
        count = _first_number(_COUNT, part, 1)
        cores += count * _first_number(_CORES_EACH, part, 1)
        gpus += count * _first_number(_GPUS_EACH, part, 0)
    return Amounts(cores, gpus)


def _first_number(pattern: re.Pattern[str], text: str, otherwise: int) -> int:
    return int(found[1]) if (found := pattern.search(text)) else otherwise

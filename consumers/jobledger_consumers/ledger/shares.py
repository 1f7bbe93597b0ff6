"""Works out what each host gave to a run, and for how long."""

from collections import defaultdict
from collections.abc import Iterable
from math import fsum
from operator import sub
from typing import NamedTuple

from jobledger_schemas.events import Run, Share

# The cores, GPUs and bytes of memory in a share.
_Hardware = tuple[int, ...]


class HostAllocation(NamedTuple):
    """Hardware on one host that a run held from its start. Amounts are fractions where hosts share alike."""

    host: str | None
    cores: float | None
    gpus: float | None
    memory_bytes: float | None
    # The wall time until it was given back; None if it was held to the end.
    released_after: float | None = None

    def seconds(self, wall_seconds: float | None) -> float | None:
        """How long it was held, in a run of this wall time."""
        if wall_seconds is None or self.released_after is None:
            return wall_seconds
        return min(self.released_after, wall_seconds)


def host_allocations(run: Run, memory_bytes: int | None) -> list[HostAllocation]:
    """Divides the run's cores and GPUs, and this memory, among its hosts: by its shares if they add up, else alike."""
    if not _do_shares_add_up(run):
        hosts: tuple[str | None, ...] = run.hosts or (None,)
        alike = [None if total is None else total / len(hosts) for total in (run.cores, run.gpus, memory_bytes)]
        return [HostAllocation(host, *alike) for host in hosts]
    cores = [share.cores for share in run.shares]
    gpus = _divided(run.gpus, [share.gpus for share in run.shares], cores)
    memory = _divided(memory_bytes, [share.memory_bytes for share in run.shares], cores)
    return [
        HostAllocation(share.host, share.cores, share_gpus, share_memory, share.seconds)
        for share, share_gpus, share_memory in zip(run.shares, gpus, memory, strict=True)
    ]


def _do_shares_add_up(run: Run) -> bool:
    is_possible = all(share.cores >= 0 and (share.seconds or 0) >= 0 for share in run.shares)
    return bool(run.cores) and is_possible and sum(share.cores for share in run.shares) == run.cores


def _divided(total: int | None, stated: list[int | None], cores: list[int]) -> list[float | None]:
    """Divides the total as the shares state it, or by their cores if they do not."""
    weights = [max(amount or 0, 0) for amount in stated]
    weights = weights if any(weights) else cores
    whole = fsum(weights)
    return [None if total is None else total * weight / whole for weight in weights]


def shares_after_releases(run: Run, observations: Iterable[Run]) -> tuple[Share, ...]:
    """The run's shares, split wherever any of the observations shows that a host gave something back early."""
    releases = _releases_by_host(observations)
    if not releases:
        return run.shares
    shares = []
    for host, parts in _by_host(run.shares or _equal_shares(run)).items():
        held = _total(parts)
        for seconds, at_most in sorted(releases.get(host, ())):
            left = tuple(map(min, held, at_most))
            if left != held:
                cores, gpus, memory_bytes = map(sub, held, left)
                shares.append(Share(host, cores, gpus, memory_bytes, seconds))
            held = left
        if any(held):
            shares.append(Share(host, *held))
    return tuple(shares)


def _releases_by_host(observations: Iterable[Run]) -> dict[str | None, list[tuple[float, _Hardware]]]:
    """For each host, pairs of a wall time and the most that the host gave from then on. All of them hold together."""
    releases = defaultdict(list)
    for observation in observations:
        for host, parts in _by_host(observation.shares).items():
            for seconds in {part.seconds for part in parts if part.seconds is not None}:
                kept = [part for part in parts if part.seconds is None or part.seconds > seconds]
                releases[host].append((seconds, _total(kept)))
    return releases


def _equal_shares(run: Run) -> list[Share]:
    """Cores that do not divide evenly go to the first hosts."""
    count = max(len(run.hosts), 1)
    cores, spare_cores = divmod(run.cores or 0, count)
    gpus = (run.gpus or 0) // count
    memory_bytes = (run.memory_allocated_bytes or 0) // count
    return [Share(host, cores + (index < spare_cores), gpus, memory_bytes) for index, host in enumerate(run.hosts)]


def _by_host(shares: Iterable[Share]) -> dict[str | None, list[Share]]:
    parts = defaultdict(list)
    for share in shares:
        parts[share.host].append(share)
    return parts


def _total(shares: list[Share]) -> _Hardware:
    return tuple(sum(getattr(share, name) or 0 for share in shares) for name in ("cores", "gpus", "memory_bytes"))

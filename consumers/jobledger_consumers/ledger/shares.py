"""What each host gave to a run, and for how long."""

from math import fsum
from typing import NamedTuple

from jobledger_schemas.events import Run, Share


class Holding(NamedTuple):
    """Hardware on one host that a run held from its start. Amounts are fractions where hosts share alike."""

    host: str | None
    cores: float | None
    gpus: float | None
    memory_bytes: float | None
    # The wall time until it was given back; None if it was held to the end.
    released_after: float | None = None

    def seconds(self, wall_seconds: float | None) -> float | None:
        if wall_seconds is None or self.released_after is None:
            return wall_seconds
        return min(self.released_after, wall_seconds)


def holdings_of(run: Run, memory_bytes: int | None) -> list[Holding]:
    """They add up to the run's cores and GPUs, and to that memory."""
    if not _add_up(run.shares, run.cores):
        hosts: tuple[str | None, ...] = run.hosts or (None,)
        alike = (_alike(total, len(hosts)) for total in (run.cores, run.gpus, memory_bytes))
        return list(map(Holding, hosts, *alike))
    cores = [share.cores for share in run.shares]
    gpus = _divided(run.gpus, [share.gpus for share in run.shares], cores)
    memory = _divided(memory_bytes, [share.memory_bytes for share in run.shares], cores)
    return [
        Holding(share.host, share.cores, share_gpus, share_memory, share.seconds)
        for share, share_gpus, share_memory in zip(run.shares, gpus, memory, strict=True)
    ]


def _add_up(shares: tuple[Share, ...], cores: int | None) -> bool:
    is_possible = all(share.cores >= 0 and (share.seconds or 0) >= 0 for share in shares)
    return bool(cores) and is_possible and sum(share.cores for share in shares) == cores


def _alike(total: int | None, hosts: int) -> list[float | None]:
    return [None if total is None else total / hosts] * hosts


def _divided(total: int | None, stated: list[int | None], cores: list[int]) -> list[float | None]:
    """As the shares state it; where they do not, by their cores."""
    weights = [max(amount or 0, 0) for amount in stated]
    weights = weights if any(weights) else cores
    whole = fsum(weights)
    return [None if total is None else total * weight / whole for weight in weights]

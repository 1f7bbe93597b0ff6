"""Follows a run between its start and its end: suspensions, and nodes that it gives back.

At a release the server writes a `u` for the phase that is over and a `c` for the next; an `s` if it drops spare nodes
at the start; and an `e` for the last phase. The E then has the first allocation, but an R and the hook have the last.
"""

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.openpbs.jobs import allocation
from jobledger_producers.openpbs.jobs.allocation import Allocation, Amounts, held_by_host, placed, sum_of
from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_producers.openpbs.jobs.wall_time import SAMPLING_SECONDS
from jobledger_schemas.events import Resources, Share

_HOSTS_NAMED_AT_A_RELEASE = 20


class RunPhases(Struct, omit_defaults=True):
    """The suspensions and releases of one run. Methods take `first`, the fields of its earliest record read."""

    # Without its S record, a suspension may have been missed.
    is_start_seen: bool = False
    suspended_seconds: int = 0
    suspended_at: int | None = None
    released: list[Share] = field(default_factory=list)
    # The record that opened the present phase, unless that is the first.
    present: Fields | None = None
    # The `u` or `e` that has just closed it.
    closing: Fields | None = None

    def suspend(self, time: int) -> None:
        self.suspended_at = self.suspended_at or time

    def resume(self, time: int) -> None:
        self.suspended_seconds = self.suspended_until(time)
        self.suspended_at = None

    def suspended_until(self, time: int) -> int:
        return self.suspended_seconds + max(time - (self.suspended_at or time), 0)

    def open_next(self, first: Fields, following: Fields, time: int) -> bool:
        """Begins a phase at this time, and returns whether it has less hardware than the one before."""
        began = int(self.released[-1].seconds or 0) if self.released else 0
        by_clock = max(time - (number(first, "stime") or time) - self.suspended_until(time), began)
        # The node's own figure is the last sample, and only of this phase; in a later one it can be far off.
        by_node = began + (number(self.closing or {}, "resources_used.walltime") or 0)
        is_node_usable = self.is_start_seen and self.closing and by_node >= began
        seconds = by_node if is_node_usable and abs(by_node - by_clock) <= SAMPLING_SECONDS else by_clock
        self.closing = None
        return self._release(first, following, seconds)

    def allocation_at_end(self, first: Fields, last: Fields) -> Allocation:
        """All that the run was given. `last` has the fields of its end."""
        if not self.is_start_seen and sum_of(placed(last)[0].values()) > sum_of(placed(first)[0].values()):
            # The reading began after a release, and only the E has the first allocation.
            return RunPhases(closing=self.closing).allocation_at_end(last, last)
        # An `e` shows when the job was down to its last nodes, even if no release was read.
        whole = number(last, "resources_used.walltime") or 0
        last_phase = number(self.closing or {}, "resources_used.walltime")
        if self.closing and last_phase is not None and 0 <= last_phase < whole:
            self._release(first, self.closing, whole - last_phase)
        return self._allocation(first)

    def _allocation(self, first: Fields) -> Allocation:
        given = allocation.allocated(first, allocation.requested(first))
        if self.present is None:
            return given
        shares = allocation.as_shares(held_by_host(self.present, {})) + self.released
        cores, gpus, memory = sum_of(shares)
        hosts = dict.fromkeys((*given.hosts, *(share.host for share in shares if share.host)))
        named = tuple(hosts)[: allocation.MAX_HOSTS]
        total = Resources(cores, gpus, memory or None)
        return replace(given, hosts=named, total=total, shares=allocation.with_others_summed(shares, named))

    def latest_release(self, first: Fields) -> Allocation:
        """The allocation after it, naming few other hosts, so that a job's state does not grow by all each time."""
        given, latest = self._allocation(first), self.released[-1].seconds
        changed = {share.host for share in self.released if share.seconds == latest}
        hosts = (*given.hosts[:_HOSTS_NAMED_AT_A_RELEASE], *filter(changed.__contains__, given.hosts))
        named = dict.fromkeys(hosts)
        shares = [share if share.host in named else replace(share, seconds=None) for share in given.shares]
        return replace(given, hosts=tuple(named), shares=allocation.with_others_summed(shares, named))

    def _release(self, first: Fields, following: Fields, seconds: int) -> bool:
        present = self.present or first
        before, after = placed(present)[0], placed(following)[0]
        if not after or after == before or not after.keys() <= before.keys():
            return False
        if allocation.ASSIGNED[0] not in following:
            # An exclusive host stays whole for as long as the job has any of it.
            held = held_by_host(present, {})
            kept = sum_of(own if held[host].cores == before[host].cores else held[host] for host, own in after.items())
            following = following | dict(zip(allocation.ASSIGNED, kept, strict=True))
        remaining = held_by_host(following, {})
        known = len(self.released)
        for host, amounts in held_by_host(present, remaining).items():
            freed = Amounts(*(had - has for had, has in zip(amounts, remaining.get(host, Amounts()), strict=True)))
            if any(freed):
                self.released.append(Share(host, *freed, float(seconds)))
        self.present = following
        return len(self.released) > known

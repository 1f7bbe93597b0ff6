"""The `[[policy.prices]]` entries, and which of them a run pays.

Entries for the same group, GPU type and host follow one another in time. Those for different ones never replace each
other: a run pays for its cores, its GPUs and its memory each by the narrowest entry that gives a price for them.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, tzinfo
from functools import lru_cache
from itertools import pairwise, product
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from jobledger_consumers.ledger.policy.patterns import check_group_pattern, is_in_group, is_like, narrowness
from jobledger_consumers.ledger.tariff import PRICED_FIGURES, tariff_of

# The prices for each kind of hardware. Both for cores come from one entry, so that no core is paid twice by mistake.
_PRICES_OF = {"cores": ("core_hour", "hs23_hour"), "gpus": ("gpu_hour",), "memory": ("memory_gib_hour",)}


class Dated(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """An entry that is in force from a date on."""

    since: Annotated[
        date | None,
        Meta(
            description="The entry is in force from midnight on this date, in the setting `timezone`. "
            "Without a date it has always been in force. What was in force when a run started holds for all of "
            "that run. To make a change that touches no earlier run, add an entry and leave the old one."
        ),
    ] = None


def midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


class Price(Dated, frozen=True, omit_defaults=True):
    """One `[[policy.prices]]` table gives the prices of an hour of hardware.

    It is a special price if it has `groups`, `gpu_types` or `hosts`, and is then for the runs that fit all of those.
    Otherwise it is a general price. What a special price leaves out is paid as if that entry were not there.
    """

    core_hour: Annotated[float | None, Meta(description="The price of one core for an hour.")] = None
    gpu_hour: Annotated[float | None, Meta(description="The price of one GPU for an hour.")] = None
    memory_gib_hour: Annotated[
        float | None,
        Meta(
            description="The price for an hour of each GiB of memory that the run was given. "
            "Where that is unknown, the job's last run pays for the request."
        ),
    ] = None
    hs23_hour: Annotated[
        float | None,
        Meta(
            description="The price of one HS23 hour, which is core hours times the score. A run takes this and "
            "`core_hour` from the same entry, and pays both only if that entry has both. A run without a score "
            "pays no HS23 hours, and gets the flag `cost_incomplete`."
        ),
    ] = None
    groups: Annotated[
        tuple[str, ...],
        Meta(description="The groups that it is for, after the rules. `physics.*` is physics with its subgroups."),
    ] = ()
    gpu_types: Annotated[
        tuple[str, ...],
        Meta(
            description="The values of a run's `gpu_type` that it is for, as patterns with `*` and `?`, in any case, "
            "such as `*A100*`. In HTCondor, add `GPUs_DeviceName CUDADeviceName` to the schedd's "
            "`SYSTEM_JOB_MACHINE_ATTRS`. OpenPBS needs a resource named `gpu_type`, `gpu_model` or `gputype`. "
            "The type is unknown for a run with several types, a reconstructed run, and HTCondor's parallel and grid "
            "runs. Such a run pays the general `gpu_hour`, so make that the highest. If it is 0 or missing, the run "
            "gets the flag `cost_incomplete`."
        ),
    ] = ()
    hosts: Annotated[
        tuple[str, ...],
        Meta(
            description="The hosts that it is for, as patterns with `*` and `?`, in any case. Each host of a parallel "
            "run has its own price. A reconstructed run has no host, so no such entry fits it."
        ),
    ] = ()
    until: Annotated[
        date | None,
        Meta(
            description="Ends a special price: runs that start on this date or later pay as if neither this entry nor "
            "those before it for the same groups, GPU types and hosts were there."
        ),
    ] = None

    def __post_init__(self) -> None:
        if not all(0 <= price < 1e12 for price in self.given.values()):
            raise ValueError("a price must be a number, 0 or more")
        for pattern in self.groups:
            check_group_pattern(pattern)
        if "" in (*self.gpu_types, *self.hosts):
            raise ValueError("a pattern for hosts or gpu_types cannot be empty")
        if self.is_special and not self.given:
            raise ValueError(f"give one of {', '.join(PRICED_FIGURES)}; to end a special price, give that one an until")
        if self.until and not self.is_special:
            raise ValueError("until is only for an entry with groups, gpu_types or hosts; add one with a later since")
        if self.until and self.until <= (self.since or date.min):
            raise ValueError("until must be after since")

    @property
    def is_special(self) -> bool:
        return bool(self.groups or self.gpu_types or self.hosts)

    @property
    def given(self) -> dict[str, float]:
        """The prices that the entry names, even as 0."""
        return {name: price for name in PRICED_FIGURES if (price := getattr(self, name)) is not None}

    def given_for(self, hardware: str) -> dict[str, float]:
        return {name: price for name, price in self.given.items() if name in _PRICES_OF[hardware]}


class _Scope(NamedTuple):
    """One pattern from each list of an entry. An empty one stands for a list that it does not have."""

    group: str
    gpu_type: str
    host: str

    def fits(self, group: str | None, gpu_type: str | None, host: str | None) -> bool:
        return (
            (not self.group or is_in_group(group, self.group))
            and (not self.gpu_type or is_like(gpu_type, self.gpu_type))
            and (not self.host or is_like(host, self.host))
        )

    def rank(self) -> tuple[list[bool], list[tuple[bool, int]]]:
        """Of two that fit a run, the higher is paid. The order of the fields is the order in which they count."""
        return [bool(pattern) for pattern in self], [narrowness(pattern) for pattern in self]

    def __str__(self) -> str:
        return " and ".join(f"{name} {pattern}" for name, pattern in self._asdict().items() if pattern)


def _histories(entries: Sequence[Price]) -> dict[_Scope, list[Price]]:
    """The entries for each scope, earliest first."""
    histories = defaultdict(list)
    for entry in sorted(entries, key=lambda each: each.since or date.min):
        gpu_types, hosts = ([pattern.lower() for pattern in each] for each in (entry.gpu_types, entry.hosts))
        for patterns in dict.fromkeys(product(entry.groups or [""], gpu_types or [""], hosts or [""])):
            histories[_Scope(*patterns)].append(entry)
    return histories


def check_prices(entries: Sequence[Price]) -> None:
    """Refuses two entries for the same runs from the same day, and one that drops a price without saying so."""
    for scope, history in _histories(entries).items():
        whose = f" for {scope}" if any(scope) else ""
        for before, entry in pairwise(history):
            if before.since == entry.since:
                raise ValueError(f"two of the prices{whose} have the same since")
            if omitted := _omitted(before, entry):
                raise ValueError(
                    f"the price{whose} since {entry.since} leaves out {' and '.join(omitted)}, which the one before it "
                    f"has: repeat the price, or write {' and '.join(f'{name} = 0' for name in omitted)} if it is free"
                )


def _omitted(before: Price, entry: Price) -> list[str]:
    if before.until and entry.since and before.until <= entry.since:
        return []
    # A special price of 0 matters too: without it the run would pay the general price.
    return [name for name, price in before.given.items() if (price or before.is_special) and name not in entry.given]


class UnitPrices(NamedTuple):
    """What a run pays on one host."""

    # The prices above 0, by their names in the settings.
    hourly: dict[str, float]
    tariff: str
    # `cores` or `gpus`, if other runs pay for them and no entry says that they are free for this one.
    unpriced: frozenset[str]


class PriceList:
    """Finds the unit prices of runs. The entries' dates begin at midnight in `zone`."""

    def __init__(self, entries: Sequence[Price], zone: tzinfo) -> None:
        self._histories = _histories(entries)
        # The days on which any price changes. The first stands for all time before the others.
        self._days = [date.min, *sorted({day for entry in entries for day in (entry.since, entry.until) if day})]
        self._midnights = [midnight(day, zone) for day in self._days[1:]]
        self._on_day = lru_cache(maxsize=65_536)(self._find)

    def for_run(self, start_time: int, group: str | None, gpu_type: str | None, host: str | None) -> UnitPrices | None:
        """None if no entry fits the run."""
        if not self._histories:
            return None
        return self._on_day(self._days[bisect_right(self._midnights, start_time)], group, gpu_type, host)

    def _in_force(self, day: date) -> dict[_Scope, Price]:
        in_force = {}
        for scope, history in self._histories.items():
            latest = next((entry for entry in reversed(history) if (entry.since or date.min) <= day), None)
            if latest and (latest.until is None or day < latest.until):
                in_force[scope] = latest
        return in_force

    def _find(self, day: date, group: str | None, gpu_type: str | None, host: str | None) -> UnitPrices | None:
        in_force = self._in_force(day)
        scopes = [scope for scope in in_force if scope.fits(group, gpu_type, host)]
        if not scopes:
            return None
        scopes.sort(key=lambda scope: (scope.rank(), in_force[scope].since or date.min), reverse=True)
        hourly: dict[str, float] = {}
        unpriced = set()
        for hardware in _PRICES_OF:
            paid = next((in_force[scope] for scope in scopes if in_force[scope].given_for(hardware)), Price())
            hourly |= {name: price for name, price in paid.given_for(hardware).items() if price}
            if _is_unpriced(hardware, paid, list(in_force.values()), gpu_type):
                unpriced.add(hardware)
        return UnitPrices(hourly, tariff_of(hourly), frozenset(unpriced))


def _is_unpriced(hardware: str, paid: Price, in_force: Sequence[Price], gpu_type: str | None) -> bool:
    """Whether the hardware would be free for want of an entry. Memory may be: many sites count it in with the cores."""
    charging = [entry for entry in in_force if any(entry.given_for(hardware).values())]
    if hardware == "memory" or not charging:
        return False
    if hardware == "gpus" and gpu_type is None and paid.gpu_hour == 0 and not paid.is_special:
        return any(entry.gpu_types for entry in charging)
    return not paid.given_for(hardware)

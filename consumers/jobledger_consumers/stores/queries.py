"""Defines what a report or a list of jobs asks of a store, and what it gets back.

Fields have their names in the records, and times are seconds since 1970.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from jobledger_schemas.records import Rates

# A group's values of the fields in a query's `by`.
Key = tuple[str | int | None, ...]
# By the name of the field. Where no record has a value there is no entry.
Figures = dict[str, float]


class In(NamedTuple):
    """Matches the records whose field has one of these values. Of a list, one member is enough."""

    field: str
    values: Sequence[str | bool]


class StartsWith(NamedTuple):
    """Matches the records whose text field begins with the prefix."""

    field: str
    prefix: str


class LessThan(NamedTuple):
    """Matches the records whose field is below the limit, or has no value."""

    field: str
    limit: float


class AtLeast(NamedTuple):
    """Matches the records that `LessThan` does not."""

    field: str
    limit: float


class Exists(NamedTuple):
    """Matches the records whose field has a value, or those where it has none. An empty list is no value."""

    field: str
    is_present: bool = True


class AnyOf(NamedTuple):
    """Matches the records that meet at least one of the conditions. With no condition, it matches none."""

    conditions: Sequence["Condition"]


class AllOf(NamedTuple):
    """Matches the records that meet every one of the conditions."""

    conditions: Sequence["Condition"]


Condition = In | StartsWith | LessThan | AtLeast | Exists | AnyOf | AllOf
# A job has an outcome exactly when it has finished.
IS_IN_QUEUE = Exists("outcome", is_present=False)


class Place(NamedTuple):
    """Where a job stands in a list. Lists begin with the greatest, and a job keeps its place while it changes."""

    # 0 if it is unknown.
    submit_time: int
    id: str


class JobQuery(NamedTuple):
    """Asks for the jobs that meet all conditions and were in the queue at some time from `start` up to `end`."""

    where: Sequence[Condition] = ()
    start: int | None = None
    end: int | None = None
    # The list goes on with the first job below this place.
    after: Place | None = None
    # If there are any, a job must have a run on one of them.
    hosts: Sequence[str] = ()

    def conditions(self) -> list[Condition]:
        """Returns `where` with the conditions of the period. A finished job's latest time is that of its end."""
        conditions = list(self.where)
        if self.start is not None:
            conditions.append(AnyOf((AtLeast("@timestamp", self.start), IS_IN_QUEUE)))
        if self.end is not None:
            conditions.append(LessThan("submit_time", self.end))
        return conditions


class JobTraits(NamedTuple):
    """A job's place, and the few fields that tell it from the other jobs of its cluster."""

    submit_time: int
    id: str
    owner: str | None
    memory_peak_bytes: int | None
    # From here on, the fields say what became of it and why.
    state: str
    outcome: str | None
    exit_code: int | None
    exit_signal: int | None
    failure_class: str | None
    hold_class: str | None
    hold_code: int | None
    cores: int | None
    gpus: int | None
    memory_requested_bytes: int | None
    hold_reason: str | None
    end_reason: str | None
    flags: tuple[str, ...]

    @property
    def cause(self) -> tuple[object, ...]:
        return self[4:]

    @property
    def place(self) -> Place:
        return Place(self.submit_time, self.id)


class RunUsage(NamedTuple):
    """The few fields of a run that say what it used."""

    number: int
    start_time: int | None
    latest_time: int
    cores: int | None
    wall_seconds: float | None
    cpu_seconds: float | None
    core_seconds: float | None
    hs23_seconds: float | None
    hs23_score: float | None
    # How many hosts it lists.
    nodes: int


class FinishedJob(NamedTuple):
    """A job that has ended, with its runs in order of start."""

    id: str
    scheduler: str
    owner: str | None
    vo: str | None
    # Its latest time, if its end was not seen.
    end_time: int
    runs: list[RunUsage]


class AggregateQuery(NamedTuple):
    """Asks for the sums and peaks of one kind of record, by group and by step in time."""

    kind: str
    # A record is in one group for each member of a list.
    by: Sequence[str]
    where: Sequence[Condition]
    # A step is the time from one of these up to the next.
    edges: Sequence[int]
    sums: Sequence[str] = ()
    peaks: Sequence[str] = ()
    # What puts a record in a step.
    time_field: str = "@timestamp"


class Bucket(NamedTuple):
    """The totals of one group in one step."""

    key: Key
    # The position of the step, from 0.
    number: int
    records: int
    sums: Figures
    peaks: Figures


class UnderWay(NamedTuple):
    """The totals of one group's runs that had started before a moment, and had not ended before it."""

    key: Key
    # The number of an edge; or None for now, and then only those that are running.
    edge: int | None
    # Of a sum that has a rate, the part before that moment. Of any other, all.
    sums: Figures


class Present(NamedTuple):
    """The present time, and the schedulers whose open runs are known to be running at that time."""

    time: int
    schedulers: Collection[str]


class Split(NamedTuple):
    """The totals of ended runs by step, and of the runs in progress at each edge, both read at one moment.

    A run that is still running is in no step. If its scheduler is live, it is in progress at the edges up to now.
    """

    steps: list[Bucket]
    under_way: list[UnderWay]


def in_groups(patterns: Sequence[str]) -> Condition:
    """Matches the records of these groups, where `physics.*` is physics with all groups beneath it."""
    subgroups = [StartsWith("group", each.removesuffix("*")) for each in patterns if each.endswith(".*")]
    return AnyOf((In("group", [each.removesuffix(".*") for each in patterns]), *subgroups))


def rate_of(field: str) -> str | None:
    """Returns the field that has this figure for each second of a run, if there is one."""
    return f"rates.{field}" if field in Rates.__struct_fields__ else None


def time_in_key(value: str | int | None) -> datetime | None:
    """Reads a time by which a query has grouped. SQLite gives text, and a search server milliseconds."""
    if value is None:
        return None
    return datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value / 1000, UTC)

"""Defines what a report asks of a store, and what it gets back.

Fields have their names in the records, and times are seconds since 1970.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jobledger_schemas.records import Rates

# A group's values of the fields in a query's `by`.
Key = tuple[str | int | None, ...]
# By the name of the field. Where no record has a value there is no entry.
Figures = dict[str, float]


class In(NamedTuple):
    """Matches the records whose field has one of these values."""

    field: str
    values: Sequence[str | bool]


class LessThan(NamedTuple):
    """Matches the records whose field is below the limit, or has no value."""

    field: str
    limit: float


class Exists(NamedTuple):
    """Matches the records whose field has a value, or those where it has none. An empty list is no value."""

    field: str
    is_present: bool = True


Condition = In | LessThan | Exists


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


def rate_of(field: str) -> str | None:
    """Returns the field that has this figure for each second of a run, if there is one."""
    return f"rates.{field}" if field in Rates.__struct_fields__ else None

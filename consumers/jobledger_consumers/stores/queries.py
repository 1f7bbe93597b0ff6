"""What a report asks of a store. Fields have their names in the records, and times are seconds since 1970."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jobledger_schemas.records import Rates

Key = tuple[str | int | None, ...]
# By the name of the field. Where no record has a value there is no entry.
Figures = dict[str, float]


class In(NamedTuple):
    field: str
    values: Sequence[str | bool]


class LessThan(NamedTuple):
    """Or without a value."""

    field: str
    limit: float


class Exists(NamedTuple):
    """A list must have a member."""

    field: str
    is_present: bool = True


Condition = In | LessThan | Exists


class AggregateQuery(NamedTuple):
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
    key: Key
    number: int
    records: int
    sums: Figures
    peaks: Figures


class UnderWay(NamedTuple):
    """The runs that had started before a moment and had not ended before it."""

    key: Key
    # The number of an edge; or None for now, and then only those that are running.
    edge: int | None
    # Of a sum that has a rate, the part before that moment. Of any other, all.
    sums: Figures


class Present(NamedTuple):
    """Now, and the schedulers whose running runs are known to be going now."""

    time: int
    schedulers: Collection[str]


class Split(NamedTuple):
    """Both as of one moment. Running runs are in no step; those of the present are under way at the edges up to now."""

    steps: list[Bucket]
    under_way: list[UnderWay]


def rate_of(field: str) -> str | None:
    return f"rates.{field}" if field in Rates.__struct_fields__ else None

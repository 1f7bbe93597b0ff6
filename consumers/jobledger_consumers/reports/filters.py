"""This module holds a report's filters against the values that the store has."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jobledger_consumers.ledger.policy import is_in_group
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import In
from jobledger_runtime.suggestions import did_you_mean
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import SchedulerRecord

_WITH_SUBGROUPS = ".*"


class KnownValues:
    """The values that each field has in a store's jobs or runs, of any time. Each is read when first needed."""

    def __init__(self, store: Store, kind: str, open_runs: OpenRuns) -> None:
        self._everything = Selection(store, (), (), (0, END_OF_TIME), open_runs)
        self._kind = kind
        self._values: dict[str, set[str]] = {}

    def of(self, field: str) -> set[str]:
        if field not in self._values:
            self._values[field] = set(self._read(field))
        return self._values[field]

    def _read(self, field: str) -> Iterator[str]:
        # A run's other hosts have a bucket only for their part of a sum.
        sums = ["core_seconds"] if field == "host" else []
        buckets = self._everything._replace(by=[field]).totals(self._kind, sums=sums)
        yield from (str(bucket.key[0]) for bucket in buckets if bucket.key[0] is not None)
        if field == "scheduler":
            yield from (heartbeat.scheduler for heartbeat in self._everything.store.records(SchedulerRecord))


def matches(field: str, wanted: str, value: str) -> bool:
    """Only a group can be written with `.*`."""
    return is_in_group(value, wanted) if field == "group" else value == wanted


def matching(field: str, wanted: str, values: Iterable[str]) -> list[str]:
    return sorted(value for value in values if matches(field, wanted, value))


def conditions_of(filters: Mapping[str, Sequence[str]], known: KnownValues) -> list[In]:
    """Returns the filters as a store takes them, with the subgroups that it has in place of `physics.*`."""
    conditions = []
    for field, values in filters.items():
        patterns = [each for each in values if field == "group" and each.endswith(_WITH_SUBGROUPS)]
        groups = (group for pattern in patterns for group in matching(field, pattern, known.of(field)))
        conditions.append(In(field, list(dict.fromkeys([*values, *groups]))))
    return conditions


def unmatched_warnings(filters: Mapping[str, Sequence[str]], known: KnownValues, *, has_rows: bool) -> Iterator[str]:
    """Warns of each value that no record has, with the nearest that one has."""
    for field, values in filters.items():
        # Rows prove that a lone value matches, which saves reading the whole store.
        if has_rows and len(values) == 1:
            continue
        for value in dict.fromkeys(values):
            if not matching(field, value, known.of(field)):
                yield f"No job has the {field} {value!r}.{suggestion(field, value, known.of(field))}"


def suggestion(field: str, wanted: str, values: Collection[str]) -> str:
    """Returns a question to follow a sentence, or "". For a group that has subgroups, it may offer `physics.*`."""
    if field != "group":
        return did_you_mean(wanted, values)
    parents = {group[:place] for group in values for place, letter in enumerate(group) if letter == "."}
    if wanted in parents:
        return f" Did you mean {wanted}{_WITH_SUBGROUPS}?"
    if wanted.endswith("*"):
        return did_you_mean(wanted, (f"{each}{_WITH_SUBGROUPS}" for each in (*values, *parents)))
    return did_you_mean(wanted, [*values, *(f"{each}{_WITH_SUBGROUPS}" for each in parents)])

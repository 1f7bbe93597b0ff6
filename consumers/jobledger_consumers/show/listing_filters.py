"""This module parses which jobs a list is of, from flags or query parameters, and says why a list is empty."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple, Self

from jobledger_consumers.amounts import local_time
from jobledger_consumers.reports.filters import suggestion
from jobledger_consumers.reports.requests import parse_filters
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    AllOf,
    AnyOf,
    Condition,
    In,
    JobQuery,
    JobTraits,
    StartsWith,
    in_groups,
)
from jobledger_runtime.suggestions import did_you_mean
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.terms import FailureClass, Flag, Outcome, State

FILTERS = (
    "owner",
    "group",
    "scheduler",
    "host",
    "state",
    "outcome",
    "failure_class",
    "flag",
    "name",
    "label",
    "cluster",
)
# The filters that take only these words.
CHOICES = {
    name: tuple(map(str, terms))
    for name, terms in {"state": State, "outcome": Outcome, "failure_class": FailureClass, "flag": Flag}.items()
}
# In all. Each becomes up to two clauses of a search, or variables of a statement, and both are limited.
MAX_VALUES = 200
_SUGGESTED = ("owner", "group", "scheduler", "host")
# Suggestions come from the last week of records, because reading them all is slow.
_SUGGESTION_SECONDS = 7 * 86_400


class JobFilters(NamedTuple):
    """A job must have one of the values of each filter, and have been in the queue between `start` and `end`."""

    # By the filter's name, which for a label is `labels.NAME`.
    values: Mapping[str, Sequence[str]] = {}
    start: int | None = None
    end: int | None = None

    @classmethod
    def parse(
        cls,
        given: Mapping[str, Sequence[str]],
        period: tuple[int | None, int | None] = (None, None),
        labels: Sequence[str] = (),
    ) -> Self:
        """Takes the FILTERS from `given`. `labels` are those in the settings. Raises ValueError with a sentence."""
        values = parse_filters({name: given.get(name, ()) for name in FILTERS}, labels)
        if sum(map(len, values.values())) > MAX_VALUES:
            raise ValueError(f"The filters have more than {MAX_VALUES} values.")
        for name, words in values.items():
            for word in words:
                _check(name, word)
        return cls(values, *period)

    def query(self) -> JobQuery:
        where = [_condition(name, words) for name, words in self.values.items() if name != "host"]
        return JobQuery(where, self.start, self.end, hosts=self.values.get("host", ()))


def why_empty(store: Store, filters: JobFilters, zone: tzinfo) -> str:
    """Returns a line for a list that has no job, which names the filter or the period that is to blame."""
    newest = _newest(store, JobFilters())
    if newest is None:
        return "There are no jobs yet."
    has_period = filters.start is not None or filters.end is not None
    if has_period and (outside := _newest(store, JobFilters(filters.values))):
        when = f" The newest was submitted at {local_time(outside.submit_time, zone)}." if outside.submit_time else ""
        return f"No {'such ' if filters.values else ''}job was in the queue in that period.{when}"
    unmatched = _unmatched(store, filters, max(newest.submit_time - _SUGGESTION_SECONDS, 0))
    return " ".join(unmatched) or "Each filter matches some job, but no job matches them all."


def _unmatched(store: Store, filters: JobFilters, since: int) -> Iterator[str]:
    for name, words in filters.values.items():
        if len(filters.values) > 1 and _newest(store, JobFilters({name: words})):
            continue
        hint = ""
        if name in _SUGGESTED:
            buckets = store.totals(AggregateQuery("runs", [name], (), (since, END_OF_TIME)))
            known = {str(bucket.key[0]) for bucket in buckets if bucket.key[0] is not None}
            hint = next(filter(None, (suggestion(name, word, known) for word in words)), "")
        noun = name.replace("labels.", "label ") if name.startswith("labels.") else name.replace("_", " ")
        yield f"No job {'ran on' if name == 'host' else 'has'} the {noun} {' or '.join(map(repr, words))}.{hint}"


def _newest(store: Store, filters: JobFilters) -> JobTraits | None:
    return next(store.newest_traits(filters.query()), None)


def _check(name: str, word: str) -> None:
    if name == "cluster" and not re.fullmatch("[0-9]{1,20}", word):
        raise ValueError(f"--cluster takes a number such as 12, not {word!r}.")
    if name in CHOICES and word not in CHOICES[name]:
        other = next((each for each, words in CHOICES.items() if word in words), None)
        hint = f" Did you mean {_flag(other)} {word}?" if other else did_you_mean(word, CHOICES[name])
        raise ValueError(f"For {_flag(name)}, {word!r} is none of {', '.join(CHOICES[name])}.{hint}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _condition(name: str, words: Sequence[str]) -> Condition:
    match name:
        case "group":
            return in_groups(words)
        case "flag":
            return In("flags", words)
        case "failure_class":
            is_held_for_it = AllOf((In("state", (State.HELD.value,)), In("hold_class", words)))
            return AnyOf((In(name, words), is_held_for_it))
        case "cluster":
            return AnyOf([StartsWith("job_id", word + mark) for word in words for mark in ".["])
        case _:
            return In(name, words)

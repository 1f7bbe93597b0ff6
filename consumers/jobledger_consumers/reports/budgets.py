"""This module reports on budgets: what is used, what is left, and the day on which each runs out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from enum import StrEnum, auto
from functools import cache, partial
from itertools import accumulate
from math import fsum
from typing import NamedTuple

from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.ledger.erasure.records import Erasure
from jobledger_consumers.ledger.policy import Budget
from jobledger_consumers.ledger.policy.hidden_names import as_hidden_in
from jobledger_consumers.reports.filters import KnownValues, matches, matching, suggestion
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.periods import cut_into_steps
from jobledger_consumers.reports.report import Column, Report, Row, Unit
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.reports.warnings import missing_record_warnings
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, Exists, In, Key
from jobledger_runtime.timezones import start_of_day

_DAY_SECONDS = 86_400
_RATE_DAYS = 30
_DECIMALS = 4


class _Resource(NamedTuple):
    """What a budget can limit: its heading, the figure of a run that uses it, and how much of that figure is one."""

    heading: str
    figure: str
    size: int


# By the name of the setting.
_RESOURCES = {
    "core_hours": _Resource("core hours", "core_seconds", 3600),
    "gpu_hours": _Resource("GPU hours", "gpu_seconds", 3600),
    "cost": _Resource("cost", "cost", 1),
}


class BudgetStatus(StrEnum):
    """How a limit stands. Rows are in this order, the most urgent first."""

    RAN_OUT = auto()
    RUNS_OUT = auto()
    # There are runs, and none has a price.
    UNKNOWN = auto()
    LASTS = auto()
    NOT_BEGUN = auto()
    # The period is over, and something was left.
    ENDED = auto()


_OUTLOOKS = {
    BudgetStatus.RAN_OUT: "ran out {}",
    BudgetStatus.RUNS_OUT: "runs out {}",
    BudgetStatus.UNKNOWN: "unknown",
    BudgetStatus.LASTS: "lasts",
    BudgetStatus.NOT_BEGUN: "not begun",
    BudgetStatus.ENDED: "ended",
}
_KEYS = [Column(name, name, Unit.TEXT) for name in ("group", "project", "since", "until", "resource")]
_FIGURES = [
    *(Column(name, name, Unit.AMOUNT) for name in ("budget", "used", "left")),
    Column("used_fraction", "share used", Unit.SHARE),
    Column("daily_rate", "rate a day", Unit.AMOUNT),
]


class BudgetRequest(NamedTuple):
    """The budgets, the zone of their dates, and the groups and projects that are wanted, if not all are."""

    budgets: Sequence[Budget]
    filters: Mapping[str, Sequence[str]]
    zone: tzinfo
    currency: str | None = None
    # The erasures whose pseudonyms may stand in the budgets' names.
    hidden: Sequence[Erasure] = ()


class _Account(NamedTuple):
    """A budget in a store's terms. Its period is in seconds since 1970, and `end` is left out."""

    budget: Budget
    field: str
    name: str
    start: int
    end: int
    hidden: Sequence[Erasure]

    @classmethod
    def of(cls, budget: Budget, zone: tzinfo, hidden: Sequence[Erasure]) -> "_Account":
        field = "project" if budget.group is None else "group"
        start, end = (max(start_of_day(day, zone), 0) for day in (budget.since, budget.until))
        name = getattr(budget, field)
        return cls(budget, field, name, start, end, [each for each in hidden if each.pseudonym in name])

    def has(self, key: Key) -> bool:
        if key[0] is None:
            return False
        value = str(key[0])
        for erasure in self.hidden:
            value = as_hidden_in(value, [self.name], erasure)
        return matches(self.field, self.name, value)


class _Usage:
    """What budgets have used so far. Those with the same period share one query, so that hundreds cost little."""

    def __init__(self, store: Store, zone: tzinfo, now: int) -> None:
        self._store, self._zone, self._now = store, zone, now
        self.open_runs = OpenRuns(store, now)
        self._totals = cache(self._query_totals)
        self._unpriced = cache(self._query_unpriced)

    def rows(self, account: _Account) -> Iterator[Row]:
        budget = account.budget
        for name, resource in _RESOURCES.items():
            if (limit := getattr(budget, name)) is not None:
                keys = budget.group, budget.project, str(budget.since), str(budget.until), name
                used, rate = self._used_and_rate(account, resource)
                status, day = self._outlook(account, resource, limit, used, rate)
                left, share = (None, None) if used is None else (limit - used, used / limit)
                figures = (each and round(each, _DECIMALS) + 0.0 for each in (limit, used, left, share, rate))
                row: Row = dict(zip((each.name for each in (*_KEYS, *_FIGURES)), (*keys, *figures), strict=True))
                yield row | {"status": status, "runs_out_day": day}

    def buckets(self, account: _Account) -> list[Bucket]:
        """The last step holds the days of which the rate is taken."""
        return [each for each in self._totals(account.field, self._edges(account)) if account.has(each.key)]

    def unpriced_runs(self, account: _Account) -> int:
        counts = self._unpriced(account.field, self._edges(account))
        return sum(count for key, count in counts.items() if account.has(key))

    def _edges(self, account: _Account) -> tuple[int, ...]:
        """A budget that has not begun has no steps."""
        end = min(account.end, self._now + 1)
        if end <= account.start:
            return ()
        recent = self._now - _RATE_DAYS * _DAY_SECONDS
        return (account.start, recent, end) if account.start < recent < end else (account.start, end)

    def _used_and_rate(self, account: _Account, resource: _Resource) -> tuple[float | None, float | None]:
        """The rate is for a day. Only a budget whose period holds now has one."""
        buckets = self.buckets(account)
        if resource.figure == "cost" and buckets and not any("cost" in each.sums for each in buckets):
            return None, None
        used = _amount(buckets, resource)
        if not account.start <= self._now < account.end:
            return used, None
        edges = self._edges(account)
        recent = _amount((each for each in buckets if each.number == len(edges) - 2), resource)
        return used, recent * _DAY_SECONDS / max(self._now - edges[-2], 1)

    def _outlook(
        self, account: _Account, resource: _Resource, limit: float, used: float | None, rate: float | None
    ) -> tuple[BudgetStatus, str | None]:
        if used is None:
            return BudgetStatus.UNKNOWN, None
        if _has_reached(used, limit):
            return BudgetStatus.RAN_OUT, self._day_it_ran_out(account, resource, limit)
        if rate is None:
            return BudgetStatus.NOT_BEGUN if self._now < account.start else BudgetStatus.ENDED, None
        if rate > 0 and (moment := self._now + round((limit - used) / rate * _DAY_SECONDS)) < account.end:
            return BudgetStatus.RUNS_OUT, str(datetime.fromtimestamp(moment, self._zone).date())
        return BudgetStatus.LASTS, None

    def _day_it_ran_out(self, account: _Account, resource: _Resource, limit: float) -> str:
        start = max(account.start, self._store.first_time() or 0)
        edges, days = cut_into_steps(start, self._edges(account)[-1], "day", self._zone)
        names = In(account.field, sorted({str(each.key[0]) for each in self.buckets(account)}))
        by_day = defaultdict(list)
        for bucket in Selection(self._store, (), [names], edges, self.open_runs).prorated_totals([resource.figure]):
            by_day[bucket.number].append(bucket)
        so_far = accumulate(_amount(by_day[number], resource) for number in range(len(days)))
        # The days may add up to a hair less than the whole did.
        return next((day for day, used in zip(days, so_far, strict=True) if _has_reached(used, limit)), days[-1])

    def _query_totals(self, field: str, edges: tuple[int, ...]) -> list[Bucket]:
        figures = [resource.figure for resource in _RESOURCES.values()]
        return (
            list(Selection(self._store, [field], (), edges, self.open_runs).prorated_totals(figures)) if edges else []
        )

    def _query_unpriced(self, field: str, edges: tuple[int, ...]) -> Counter[Key]:
        selection = Selection(self._store, [field], (), edges, self.open_runs)
        return selection.count_runs(Exists("rates.cost", is_present=False)) if edges else Counter()


def _amount(buckets: Iterable[Bucket], resource: _Resource) -> float:
    return fsum(bucket.sums.get(resource.figure, 0) for bucket in buckets) / resource.size


def _has_reached(used: float, limit: float) -> bool:
    return used > 0 and round(limit - used, _DECIMALS) <= 0


def build_budget_report(store: Store, request: BudgetRequest, now: int) -> Report:
    """Returns a row for each limit of each budget, in the units of its setting."""
    store.require_undamaged(["runs", "gaps", "schedulers"])
    zone, filters = request.zone, request.filters
    every = [_Account.of(budget, zone, request.hidden) for budget in request.budgets]
    accounts = [each for each in every if not filters or any(_selects(*wanted, each) for wanted in _pairs(filters))]
    usage = _Usage(store, zone, now)
    rows = [row for account in accounts for row in usage.rows(account)]
    rows.sort(key=partial(_urgency, today=str(datetime.fromtimestamp(now, zone).date())))

    warnings = [*_selection_warnings(every, filters)]
    if begun := [each for each in accounts if each.start <= now]:
        period = min(each.start for each in begun), max(each.end for each in begun)
        warnings += dict.fromkeys(_usage_warnings(begun, usage, KnownValues(store, "runs", usage.open_runs)))
        warnings += missing_record_warnings(store, period, now, (), zone)
    scope = (
        f"As of {local_time(now // 60 * 60, zone)}, {zone} time",
        f"the rate is that of the last {_RATE_DAYS} days, or of the period so far if that is shorter",
        *(f"{field} is {' or '.join(values)}" for field, values in filters.items()),
    )
    return Report(
        title="Budgets",
        scope="; ".join(scope),
        keys=_KEYS,
        figures=[*_FIGURES, Column("status", "status", Unit.TEXT), Column("runs_out_day", "runs out", Unit.TEXT)],
        charted=["used_fraction"],
        rows=rows,
        total={},
        warnings=warnings,
        currency=request.currency,
        period=(min(each.start for each in accounts), max(each.end for each in accounts)) if accounts else (None, None),
        zone=zone,
        created_time=now,
        full_bar=1,
        if_empty="There are no such budgets.",
    )


def _urgency(row: Row, today: str) -> tuple[bool, int, str]:
    """Ended budgets go last, even those that ran out."""
    return (
        str(row["until"]) <= today,
        list(BudgetStatus).index(BudgetStatus(str(row["status"]))),
        str(row["runs_out_day"]),
    )


def _pairs(filters: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str]]:
    return ((field, value) for field, values in filters.items() for value in values)


def _selects(field: str, wanted: str, account: _Account) -> bool:
    """`physics` also selects the budget of `physics.*`, which its jobs use."""
    return field == account.field and (matches(field, wanted, account.name) or account.has((wanted,)))


def _selection_warnings(accounts: Sequence[_Account], filters: Mapping[str, Sequence[str]]) -> Iterator[str]:
    if not accounts:
        yield "No budget is set. Add a [[policy.budgets]] table to the settings."
        return
    for field, wanted in _pairs(filters):
        if not any(_selects(field, wanted, each) for each in accounts):
            names = [each.name for each in accounts if each.field == field]
            yield f"No budget is for the {field} {wanted!r}.{suggestion(field, wanted, names)}"


def _usage_warnings(accounts: Iterable[_Account], usage: _Usage, known: KnownValues) -> Iterator[str]:
    for account in accounts:
        field, name = account.field, account.name
        if not usage.buckets(account) and not matching(field, name, known.of(field)):
            yield f"No job has the {field} {name!r}.{suggestion(field, name, known.of(field))}"
        if account.budget.cost is not None and (count := usage.unpriced_runs(account)):
            period = _period_of(account.budget.since, account.budget.until)
            yield f"Left out of the cost of the {field} {name}, {period}: {counted(count, 'run')} with no price."


def for_people(report: Report) -> Report:
    """Returns the report with fewer, wordier columns, for a table or a page."""
    rows = []
    for row in report.rows:
        resource = _RESOURCES[str(row["resource"])].heading
        words = {
            "name": f"project {row['project']}" if row["group"] is None else f"group {row['group']}",
            "period": _period_of(date.fromisoformat(str(row["since"])), date.fromisoformat(str(row["until"]))),
            "resource": f"cost ({report.currency})" if resource == "cost" and report.currency else resource,
            "outlook": _OUTLOOKS[BudgetStatus(str(row["status"]))].format(row["runs_out_day"]),
        }
        rows.append({**row, **words})
    keys = [
        Column("name", "holder", Unit.TEXT),
        Column("resource", "resource", Unit.TEXT),
        Column("period", "period", Unit.TEXT),
    ]
    return report._replace(keys=keys, figures=[*_FIGURES, Column("outlook", "outlook", Unit.TEXT)], rows=rows)


def _period_of(since: date, until: date) -> str:
    return f"{since} to {until - timedelta(1)}"

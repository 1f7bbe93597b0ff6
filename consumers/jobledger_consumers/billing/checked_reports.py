"""Makes a report as people get it: in the store's currency, with the warnings about its policy and closed months."""

from collections.abc import Iterable, Mapping, Sequence

from jobledger_consumers.billing.closing import closed_month_warnings
from jobledger_consumers.ledger.policy import Budget, Policy
from jobledger_consumers.reports.budgets import BudgetRequest, build_budget_report
from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_consumers.reports.report import Report
from jobledger_consumers.stores.policies import policy_warning, stored_policy
from jobledger_consumers.stores.protocols import Store


def record_report(store: Store, request: ReportRequest, now: int, *, compares_closed_months: bool) -> Report:
    """Only a store that has the whole site's records can be compared with the closed months."""
    report = build_report(store, request._replace(currency=currency_of(store)), now)
    closed = []
    if compares_closed_months and request.kind == "usage":
        closed = closed_month_warnings(store, request.period, now, (*request.by, *request.filters))
    return _warned(report, [policy_warning(store, store.settings_policy), *closed])


def budgets_of(store: Store) -> Sequence[Budget]:
    return _policy_with_budgets(store).settings.budgets


def budget_report(store: Store, budgets: Sequence[Budget], filters: Mapping[str, Sequence[str]], now: int) -> Report:
    """Reports on some or all of `budgets_of` the store."""
    policy = _policy_with_budgets(store)
    request = BudgetRequest(budgets, filters, policy.zone, currency_of(store), policy.hidden)
    return _warned(build_budget_report(store, request, now), [policy_warning(store, store.settings_policy)])


def currency_of(store: Store) -> str | None:
    return stored_policy(store).settings.currency or store.settings_policy.settings.currency


def _policy_with_budgets(store: Store) -> Policy:
    """The budgets are those in the settings, or else the store's."""
    own, stored = store.settings_policy, stored_policy(store)
    return stored if stored.settings.budgets and not own.settings.budgets else own.hidden_like(stored)


def _warned(report: Report, warnings: Iterable[str | None]) -> Report:
    return report._replace(warnings=[*filter(None, warnings), *report.warnings])

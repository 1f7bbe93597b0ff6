"""Closes a month, and gives any month as it was closed or as a draft.

A month's adjustments are, for each month that was closed before it, the usage now less all that has been billed for
that month. So all statements together equal all usage, whatever has happened to the records.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from math import fsum

from jobledger_consumers.amounts import counted
from jobledger_consumers.billing.adjustments import adjustments_of, differences
from jobledger_consumers.billing.calendar import CLOSING, Closing, closings_in, edges_of, month_after
from jobledger_consumers.billing.documents import BILLING_VERSION, read_parts, write_parts
from jobledger_consumers.billing.erasing import add_bill
from jobledger_consumers.billing.live import LiveUsage
from jobledger_consumers.billing.months import BILLED_FIELDS, Adjustment, BilledMonth, UsageLine
from jobledger_consumers.billing.problems import problems_of
from jobledger_consumers.billing.usage import Usage
from jobledger_consumers.stores.erasures import finished_erasures
from jobledger_consumers.stores.policies import (
    policy_for_reading,
    policy_versions,
    unfinished_versions,
    versions_for_writing,
)
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import pruned_before
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_schemas.records import GapRecord

_HOURS = {"core_seconds": "core", "cpu_seconds": "CPU", "gpu_seconds": "GPU", "hs23_seconds": "HS23"}


class NotReadyError(JobledgerError):
    """The month has problems, and was not closed."""

    def __init__(self, month: str, problems: Sequence[str]) -> None:
        super().__init__(
            f"{month} was not closed. {' '.join(problems)}",
            "Put that right, or give --force to close it anyway and say so on the statement.",
        )
        self.problems = problems


def closed_months(store: Store) -> list[str]:
    return [closing.month for closing in closings_in(store)]


def billed_month(store: Store, month: str, zone: tzinfo, now: int) -> BilledMonth:
    """Returns the month as it was closed, or else a draft of it."""
    closings = closings_in(store)
    if closing := next((each for each in closings if each.month == month), None):
        return _as_closed(store, closing)
    store.require_undamaged(["runs", "gaps", "schedulers"])
    return _draft(store, month, closings, zone, now)


def close_month(store: Store, month: str, zone: tzinfo, now: int, *, force: bool) -> bool:
    """Closes the month. Returns False if it was closed already. Raises NotReadyError unless `force` is given."""
    while True:
        closings = closings_in(store)
        if any(each.month == month for each in closings):
            return False
        if reason := _out_of_order(month, closings):
            raise SettingsError(reason, "Months close in order, even with --force.")
        if now < edges_of([month], closings, zone)[0]:
            raise SettingsError(f"{month} has not begun, so it is not over", "Not even --force closes such a month.")
        store.require_undamaged(["runs", "gaps", "schedulers"])
        erasures = finished_erasures(store)
        store.refresh()
        policy_version = _applied_policy_version(store)
        draft = _draft(store, month, closings, zone, now)
        if draft.problems and not force:
            raise NotReadyError(month, draft.problems)
        # A closing is a write too, and what comes late must be priced as the month was.
        policy_version = policy_version if policy_versions(store) else len(versions_for_writing(store))
        if add_bill(store, CLOSING, len(closings) + 1, partial(_closing, store, draft, now, policy_version), erasures):
            return True


def _closing(store: Store, draft: BilledMonth, now: int, policy_version: int) -> Closing:
    """Stores the draft's lines, and returns the document that names them."""
    return Closing(
        version=BILLING_VERSION,
        month=draft.month,
        start=draft.start,
        end=draft.end,
        timezone=draft.timezone,
        currency=draft.currency,
        closed_time=now,
        problems=draft.problems,
        line_parts=write_parts(store, draft.lines),
        adjustment_parts=write_parts(store, draft.adjustments),
        policy_version=policy_version,
    )


def closed_month_warnings(store: Store, period: tuple[int, int], now: int, fields: Collection[str] = ()) -> list[str]:
    """Returns a sentence for each closed month in the period whose usage now differs from its statement.

    It compares the usage by group and owner, and by any of these fields that a statement has.
    """
    closings = [each for each in closings_in(store) if each.start < period[1] and period[0] < each.end]
    if not closings:
        return []
    by = [name for name in BILLED_FIELDS if name in ("group", "owner", *fields)]
    live = LiveUsage(store, now, by)
    warnings = []
    for closing in closings:
        stated = Usage(read_parts(store, closing.line_parts, UsageLine))
        usage = live.of(closing.month, closing.start, closing.end)
        if changes := list(differences(usage, stated.merged(by), merged_lines=len(stated.totals))):
            warnings.append(
                f"{closing.month} is closed, and the site's usage in it now differs from its statement "
                f"{_in_words(changes, closing.currency)}. A later statement has that as an adjustment."
            )
    cutoff = pruned_before(store.records(GapRecord)).get("runs", 0)
    if pruned := [each.month for each in closings if each.start < cutoff]:
        months = pruned[0] if len(pruned) == 1 else f"{pruned[0]} to {pruned[-1]}"
        warnings.append(f"For {months}, `jobledger statement` still has the usage that was pruned after closing.")
    return warnings


def _as_closed(store: Store, closing: Closing) -> BilledMonth:
    return BilledMonth(
        month=closing.month,
        start=closing.start,
        end=closing.end,
        timezone=closing.timezone,
        currency=closing.currency,
        closed_time=closing.closed_time,
        problems=closing.problems,
        lines=list(read_parts(store, closing.line_parts, UsageLine)),
        adjustments=list(read_parts(store, closing.adjustment_parts, Adjustment)),
    )


def _draft(store: Store, month: str, closings: Sequence[Closing], zone: tzinfo, now: int) -> BilledMonth:
    out_of_order = _out_of_order(month, closings)
    follows_closed = bool(closings) and not out_of_order
    start, end = edges_of([month], closings, zone)
    live = LiveUsage(store, now)
    lines = live.of(month, start, end).billed_lines()
    adjustments = list(_adjustments(store, closings, live)) if follows_closed else []
    # After the usage, so that a prune or a reprocess that began meanwhile is among them.
    problems = list(problems_of(store, month, (start, end), zone, now, is_first=not follows_closed))
    currency = policy_for_reading(store).settings.currency
    problems += _adjustment_problems(closings, adjustments, currency)
    return BilledMonth(
        month=month,
        start=start,
        end=end,
        timezone=str(zone),
        currency=currency,
        closed_time=None,
        problems=[out_of_order, *problems] if out_of_order else problems,
        lines=lines,
        adjustments=adjustments,
    )


def _adjustments(store: Store, closings: Sequence[Closing], live: LiveUsage) -> Iterator[Adjustment]:
    earlier: dict[str, Usage] = defaultdict(Usage)
    for closing in closings:
        for adjustment in read_parts(store, closing.adjustment_parts, Adjustment):
            earlier[adjustment.month].add_lines([adjustment])
    for closing in closings:
        billed = earlier.pop(closing.month, Usage())
        billed.add_lines(read_parts(store, closing.line_parts, UsageLine))
        usage = live.of(closing.month, closing.start, closing.end)
        new_versions = policy_versions(store)[closings[-1].policy_version :]
        has_new_policy = any((version.policy.since or 0) < closing.end for version in new_versions)
        yield from adjustments_of(closing.month, usage, billed, has_new_policy=has_new_policy)


def _adjustment_problems(
    closings: Sequence[Closing], adjustments: Sequence[Adjustment], currency: str | None
) -> Iterator[str]:
    if (runs := round(fsum(each.figures.get("run_count", 0) for each in adjustments))) < 0:
        yield f"The closed months have {counted(-runs, 'run')} fewer than were billed, as after a restore in part."
    adjusted = {each.month for each in adjustments if each.figures.get("cost")}
    for closing in closings:
        if closing.month in adjusted and closing.currency not in (None, currency):
            yield f"{closing.month} was billed in {closing.currency}, and its adjustments are not converted from that."


def _out_of_order(month: str, closings: Sequence[Closing]) -> str | None:
    """Says why this open month is not the next to close, if it is not."""
    if not closings or month == (following := month_after(closings[-1].month)):
        return None
    if month > following:
        return f"{following} must be closed before {month}."
    return f"{month} is before {closings[0].month}, the first month that was closed, so it is on no closed statement."


def _applied_policy_version(store: Store) -> int:
    versions = policy_versions(store)
    return min((each.number - 1 for each in unfinished_versions(store, versions)), default=len(versions))


def _in_words(changes: Sequence[UsageLine], currency: str | None) -> str:
    def total(name: str) -> float:
        return fsum(line.figures.get(name, 0.0) for line in changes)

    amounts = {f"{word} hours": total(name) / 3600 for name, word in _HOURS.items()}
    amounts[currency or "in cost"] = total("cost")
    words = [f"{amount:+,.2f} {unit}" for unit, amount in amounts.items() if round(amount, 2)]
    if jobs := round(total("job_count")):
        words.insert(0, f"{jobs:+,} {'job' if abs(jobs) == 1 else 'jobs'}")
    return f"by {', '.join(words)}" if words else "in who pays for what, but hardly or not at all in total"

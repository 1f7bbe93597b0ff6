"""Exports one month for APEL, unless that would replace good figures with those of incomplete records."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from typing import NamedTuple

from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.grid.messages import Summary, messages_of
from jobledger_consumers.grid.reconciliation import Reconciliation, table_of
from jobledger_consumers.grid.sent import Sendings
from jobledger_consumers.grid.settings import ApelSettings
from jobledger_consumers.grid.summaries import MonthTotals
from jobledger_consumers.reports.queues import SILENT_SECONDS
from jobledger_consumers.reports.warnings import gap_warnings, silence_warnings
from jobledger_consumers.stores.policies import policy_warning
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import pruned_before
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.timezones import month_period
from jobledger_schemas.records import GapRecord, SchedulerRecord


class IncompleteMonthError(JobledgerError):
    """Records of the month are missing, so its figures may be smaller than those that APEL has."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Load the missing jobs with `jobledger ingest`, or give --force to export it as it is.")


class ApelExport(NamedTuple):
    """What is exported from which store, and where it goes."""

    store: Store
    site: str
    settings: ApelSettings
    # That of `report`.
    zone: tzinfo
    now: int
    write: Callable[[str], None]
    remembers: bool
    force: bool = False
    names_all: bool = False

    def month(self, month: str) -> list[str]:
        """Writes the month's messages, and returns the lines that tell a person about them."""
        period = month_period(month, UTC)
        # Before the jobs are read, so that a sending which is added meanwhile is noticed.
        sendings = Sendings(self.store, self.site, month)
        totals = MonthTotals(self.settings, self.now, names_all=self.names_all)
        reconciliation = Reconciliation(self.store, month, self.now)
        for job in self.store.finished_jobs(*period):
            totals.add(job)
            reconciliation.add(job)
        table = list(table_of(reconciliation.terms(totals, self.zone)))
        summaries = totals.summaries()
        # After the jobs are read, because `prune` leaves its mark before it drops any.
        pruned, gaps = self._missing_records(period)
        warnings = [*pruned, *gaps, *self._doubts(period)]
        while True:
            lowered = _lowering(sendings, summaries)
            if not self.force and lowered and (pruned or gaps):
                raise IncompleteMonthError(f"{month} is not exported. {lowered} {(pruned or gaps)[0]}")
            if not self.force and pruned and not sendings.latest:
                raise IncompleteMonthError(f"{month} is not exported. {pruned[0]}")
            corrected = sendings.corrected_by(summaries)
            if not self.remembers or sendings.remember(corrected, self.now):
                break
            sendings.read_on()
        self._write(month, corrected)
        # Another process may have written a later sending before we wrote ours, and the last one holds.
        while self.remembers and sendings.read_on():
            self._write(month, sendings.latest)
        heading = self._heading(month, summaries, len(corrected) - len(summaries))
        return [heading, *table, *totals.notes(), *filter(None, [lowered]), *warnings]

    def _write(self, month: str, summaries: Sequence[Summary]) -> None:
        for message in messages_of(self.site, month, summaries):
            self.write(message)

    def _heading(self, month: str, summaries: Sequence[Summary], zeros: int) -> str:
        so_far = " so far" if self.now < month_period(month, UTC)[1] else ""
        jobs = counted(sum(each.jobs for each in summaries), "job")
        corrections = f", and {counted(zeros, 'record')} of zeros for what was sent before and is gone" if zeros else ""
        return f"{self.site}, {month}{so_far}: {jobs} in {counted(len(summaries), 'summary record')}{corrections}."

    def _missing_records(self, period: tuple[int, int]) -> tuple[list[str], list[str]]:
        """Words what is pruned of the period, and its gaps."""
        gaps = list(self.store.records(GapRecord))
        pruned = [
            f"The {kind} that ended before {local_time(cutoff, UTC)} UTC are pruned."
            for kind, cutoff in pruned_before(gaps).items()
            if period[0] < cutoff
        ]
        return pruned, list(gap_warnings((gap for gap in gaps if self._is_of_site(gap.scheduler)), period, self.zone))

    def _doubts(self, period: tuple[int, int]) -> Iterator[str]:
        heartbeats = (each for each in self.store.records(SchedulerRecord) if self._is_of_site(each.scheduler))
        yield from silence_warnings(heartbeats, min(period[1], self.now - SILENT_SECONDS), self.zone)
        if warning := policy_warning(self.store, self.store.settings_policy):
            yield warning

    def _is_of_site(self, scheduler: str | None) -> bool:
        return scheduler is None or not self.settings.schedulers or scheduler in self.settings.schedulers


def _lowering(sendings: Sendings, summaries: Sequence[Summary]) -> str | None:
    """Says so if any summary is smaller than it was sent."""
    if not (count := sendings.lowered_by(summaries)):
        return None
    before, now = (counted(sum(each.jobs for each in some), "job") for some in (sendings.latest, summaries))
    return f"Smaller than last sent: {counted(count, 'summary record')}. The month had {before}, and now has {now}."

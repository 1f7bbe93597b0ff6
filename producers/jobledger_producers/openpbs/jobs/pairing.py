"""Joins the log's and the hook's reports of one end. An end is announced once, so the first waits for the other."""

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.openpbs.jobs.reports import JobChange, JobReport, ReportRank

_MAX_WAITING = 5000
_FROM_ONE_SOURCE_ONLY = (ReportRank.LEFT_WHILE_QUEUED, ReportRank.REPEAT, ReportRank.PRESUMED)


class PendingReport(Struct):
    """A report that has been read and not sent yet, with the input that it came from and when."""

    report: JobReport
    source: str
    since: float
    # The input whose events had all been given before this was read. It means nothing after a restart.
    bytes_before: int = 0


class ReportPairer:
    """Holds the report of a run's end until the other input has one too, or for at most about that many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.waiting: dict[str, PendingReport] = {}

    def offer(self, offered: PendingReport) -> list[PendingReport]:
        """Takes a report, and returns those that may be sent now."""
        report = offered.report
        if report.change not in (JobChange.REQUEUED, JobChange.ENDED) or report.rank in _FROM_ONE_SOURCE_ONLY:
            return [offered]
        key = f"{report.key}#{report.fields.get('stime') or 0}#{report.change}"
        first = self.waiting.pop(key, None)
        if first is None or not _is_same_run(first.report, report):
            self.waiting[key] = offered
            return [first] if first else []
        if first.source == offered.source:
            self.waiting[key] = replace(first, report=_merged(first.report, report))
            return []
        both = _merged(first.report, report)
        # After a crash, neither knows as much as the hook's call before it.
        if ReportRank.HOOK_WITHOUT_USAGE not in (first.report.rank, report.rank):
            both.rank = ReportRank.BOTH
        return [replace(offered, report=both)]

    def overdue(self, now: float, behind: dict[str, int]) -> list[PendingReport]:
        """Gives up on those that have waited long enough. `behind` has the latest time of each input with more."""
        due = []
        for index, (key, each) in enumerate(self.waiting.items()):
            other = next((time for source, time in behind.items() if source != each.source), None)
            if other is None:
                is_due = abs(now - each.since) >= self._seconds
            else:
                is_due = other > each.report.time + max(self._seconds, 60)
            if is_due or index < len(self.waiting) - _MAX_WAITING:
                due.append(key)
        return [self.waiting.pop(key) for key in due]


def _is_same_run(first: JobReport, second: JobReport) -> bool:
    return len({first.fields.get("run_count"), second.fields.get("run_count")} - {None}) < 2


def _merged(first: JobReport, second: JobReport) -> JobReport:
    lesser, greater = sorted((second, first), key=lambda report: report.rank)
    return replace(
        greater,
        fields=lesser.fields | greater.fields,
        time=min(first.time, second.time),
        earlier=tuple(sorted(lesser.earlier + greater.earlier, key=lambda run: run.start_time)),
        ambiguous=first.ambiguous or second.ambiguous,
        order=max(first.order, second.order),
        allocation=greater.allocation or lesser.allocation,
        suspended_seconds=lesser.suspended_seconds if greater.suspended_seconds is None else greater.suspended_seconds,
    )

"""A job's end is announced once, so the first word of it waits a little for the other source's."""

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.openpbs.jobs.reports import Report, Step, Trust

_MAX_WAITING = 5000
_ONLY_ONE_SOURCE_TELLS = (Trust.LEFT_WHILE_QUEUED, Trust.REPEAT, Trust.PRESUMED)


class Waiting(Struct):
    report: Report
    source: str
    since: float
    # The input whose events had all been given before this was read. It means nothing after a restart.
    bytes_before: int = 0


class Pairing:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.waiting: dict[str, Waiting] = {}

    def offer(self, offered: Waiting) -> list[Waiting]:
        """What may be sent now."""
        report, fields = offered.report, offered.report.fields
        if report.step not in (Step.REQUEUED, Step.ENDED) or report.trust in _ONLY_ONE_SOURCE_TELLS:
            return [offered]
        key = f"{report.id}#{fields['ctime']}#{fields.get('stime') or 0}#{report.step}"
        first = self.waiting.pop(key, None)
        if first is None or not _is_same_run(first.report, report):
            self.waiting[key] = offered
            return [first] if first else []
        if first.source == offered.source:
            self.waiting[key] = replace(first, report=_together(first.report, report))
            return []
        both = _together(first.report, report)
        # After a crash, neither knows as much as the hook's call before it.
        if Trust.HOOK_WITHOUT_USAGE not in (first.report.trust, report.trust):
            both.trust = Trust.BOTH
        return [replace(offered, report=both)]

    def overdue(self, now: float, read_up_to: dict[str, float]) -> list[Waiting]:
        """`read_up_to` has, for each source, the time of its latest report; or infinity if it has no more."""
        due = []
        for index, (key, each) in enumerate(self.waiting.items()):
            other = min(time for source, time in read_up_to.items() if source != each.source)
            if other == float("inf"):
                is_due = abs(now - each.since) >= self._seconds
            else:
                is_due = other > each.report.time + max(self._seconds, 60)
            if is_due or index < len(self.waiting) - _MAX_WAITING:
                due.append(key)
        return [self.waiting.pop(key) for key in due]


def _is_same_run(first: Report, second: Report) -> bool:
    return len({first.fields.get("run_count"), second.fields.get("run_count")} - {None}) < 2


def _together(first: Report, second: Report) -> Report:
    lesser, greater = sorted((second, first), key=lambda report: report.trust)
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

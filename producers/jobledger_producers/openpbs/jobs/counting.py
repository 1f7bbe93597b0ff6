"""The number of jobs that a log tells of, in memory that does not grow with it."""

from jobledger_producers.openpbs.jobs.reports import Report, Step

# An end can be told twice, as by an abort and then an E, but not this many ends apart.
_ENDS_REMEMBERED = 10_000


class CountedJobs:
    def __init__(self) -> None:
        self._open: set[int] = set()
        self._ended: set[int] = set()
        self._ended_before: set[int] = set()

    def is_new(self, report: Report) -> bool:
        key = hash((report.id, report.fields["ctime"]))
        is_known = key in self._open or key in self._ended or key in self._ended_before
        if report.step is Step.ENDED:
            self._open.discard(key)
            self._ended.add(key)
            if len(self._ended) > _ENDS_REMEMBERED:
                self._ended_before, self._ended = self._ended, set()
        else:
            self._open.add(key)
        return not is_known

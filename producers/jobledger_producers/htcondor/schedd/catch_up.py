"""Over a gap in the queue log: the jobs that history can tell of, and a record of what even it cannot."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor.history.source import HistorySource, latest_with_dags
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Event, Finished, Gap
from jobledger_schemas.terms import Outcome

_log = logging.getLogger(__name__)


class CatchUp:
    def __init__(
        self,
        history_files: Callable[[], Sequence[Path]],
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        stats: SourceStats,
    ) -> None:
        """`history_files` lists them oldest first."""
        self._history_files = history_files
        self._settings = name, labels, attributes
        self._tally = stats
        # A gap that history seemed to cover, and the jobs known before it that history had no word of.
        self._unconfirmed: Gap | None = None
        self._not_in_history: set[str] = set()
        # The others, each with the attempt at which it ended.
        self._ended: dict[str, int] = {}

    def recall(self, rescues: Rescues) -> Iterator[Sequence[Event]]:
        """At a first start: the DAGs that failed before the log begins, and may yet be continued. It gives no event."""
        with closing(HistorySource(latest_with_dags(self._history_files()), *self._settings, (), rescues)) as history:
            yield from history.survey()
        rescues.forget_oldest()

    def events(
        self, known: list[KnownJob], rescues: Rescues, gap: Gap | None, *, none_left_before: bool = False
    ) -> Iterator[Sequence[Event]]:
        """All of history: jobs that are recorded already do not change, and no time in an ad is safe to skip by.

        `gap` follows, narrowed, unless history covers it.
        """
        paths = self._history_files()
        history = HistorySource(paths, *self._settings, known, rescues)
        known_ids, self._ended = {each.job.id for each in known}, {}
        for batch in iter(history.read, None):
            self._ended |= {event.job.id: event.status.attempt for event in batch if event.job.id in known_ids}
            yield batch
        rescues.forget_oldest()
        self._tally.damaged_lines += history.stats.damaged_lines
        self._tally.failed_jobs += history.stats.failed_jobs
        if paths:
            _log.info("Read %d jobs from %d history files", history.stats.jobs, history.stats.files)
        if gap is None:
            return
        if not (paths and history.stats.is_whole):
            yield [self._report(gap)]
        elif (begins := history.begins or gap.end_time) <= (gap.start_time or 0) or (
            none_left_before and len(paths) == 1
        ):
            # A history that was empty before the gap, and has never been rotated, cannot reach back but lacks nothing.
            self._unconfirmed, self._not_in_history = gap, known_ids - self._ended.keys()
        else:
            yield [self._report(replace(gap, end_time=min(gap.end_time, begins)))]

    def checking(self, snapshot_events: Iterable[Sequence[Event]]) -> Iterator[Sequence[Event]]:
        """Those events, except that a job whose true end history has just told is not called unknown after it.

        A job that is in neither history nor the snapshot shows that history did not cover the gap after all.
        """
        for events in snapshot_events:
            vanished = [each for each in events if isinstance(each, Finished) and each.end.outcome is Outcome.UNKNOWN]
            told = [each for each in vanished if self._ended.get(each.job.id, -1) >= each.status.attempt]
            yield [event for event in events if event not in told]
            if (gap := self._unconfirmed) and any(each.job.id in self._not_in_history for each in vanished):
                self._unconfirmed, self._not_in_history = None, set()
                yield [self._report(gap)]

    def _report(self, gap: Gap) -> Gap:
        self._tally.gaps += 1
        _log.error(
            "Jobs that left the queue between %s and %s may be missing: neither its log nor history has them. "
            "Check [schedd] history, and raise MAX_JOB_QUEUE_LOG_ROTATIONS.",
            *(_in_words(gap.start_time), _in_words(gap.end_time)),
        )
        return replace(gap, end_time=max(gap.end_time, gap.start_time or 0))


def _in_words(seconds: int | None) -> str:
    return "an unknown time" if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
